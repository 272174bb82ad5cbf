"""Augment crops into a training batch, on the training device."""

from typing import NamedTuple

import torch
from torch import Tensor

from napari_deshadow.datasets.augmentation_config import AugmentationConfig
from napari_deshadow.datasets.batch_rng import BatchRNG, blur_images
from napari_deshadow.datasets.camera import simulate_camera
from napari_deshadow.datasets.grading import grade_colors, vary_shadow_tone
from napari_deshadow.datasets.mask_simulation import (
    perturb_masks,
    select_dark_regions,
    simulate_strokes,
    simulate_threshold_masks,
)
from napari_deshadow.datasets.synthetic_shadows import (
    cast_shadow,
    compute_penumbra,
    generate_shapes,
    generate_speckles,
    generate_stains,
)
from napari_deshadow.models.fields import apply_gain, to_log


class Crops(NamedTuple):
    """`pixels` is uint8 (N, 8, S, S): image, target, mask and ignore weight.

    The first `pair_count` samples are real pairs. The rest get synthetic shadows.
    """

    pixels: Tensor
    pair_count: int
    seed: int


class Batch(NamedTuple):
    """float32 in 0..1. Images are (N, 3, S, S) and masks (N, 1, S, S)."""

    image: Tensor
    target: Tensor
    true_mask: Tensor
    mask: Tensor
    """The network's input: `true_mask` with simulated errors."""
    strokes: Tensor
    ignore_weight: Tensor
    """From 0 to 1: how much the losses ignore a pixel outside `true_mask`, which may be shaded."""
    seed: int
    """Seeds the random numbers of the loss."""

    def select_samples(self, samples: slice) -> "Batch":
        return Batch._make([*(x[samples] for x in self[:-1]), self.seed])


_LOOKALIKE_IGNORE_WEIGHT = 0.1
"""The ignore weight of stains and pasted objects, which are lit unless a stroke marks them."""


def augment_crops(crops: Crops, config: AugmentationConfig, device: torch.device) -> Batch:
    generator = torch.Generator(device).manual_seed(crops.seed)
    pixels = crops.pixels.to(device, non_blocking=True).contiguous() / 255
    return augment_pixels(pixels, crops.pair_count, config, generator)._replace(seed=crops.seed + 1)


def augment_pixels(
    pixels: Tensor,
    pair_count: int,
    config: AugmentationConfig,
    generator: torch.Generator | None,
    intensity: Tensor | None = None,
) -> Batch:
    """Augment float crops (N, 8, S, S), with static shapes and no host synchronization.

    The samples after the first `pair_count` get synthetic shadows. `intensity` (N, 1, 1, 1)
    scales each sample's probability of the augmentations that change its appearance.
    """
    image, target, true_mask, ignore_weight = pixels.split([3, 3, 1, 1], 1)
    true_mask, texture = (true_mask > 0.5).float(), target.roll(max(1, len(target) // 2), 0).flip(2)
    intensity = torch.ones_like(pixels[:, :1, :1, :1]) if intensity is None else intensity
    pairs, synthetic = slice(pair_count), slice(pair_count, None)
    groups = [[x[pairs] for x in (image, target, true_mask, ignore_weight)]]
    if config.color_jitter_probability and pair_count:
        rng = BatchRNG(generator, image[pairs])
        probability = config.color_jitter_probability * intensity[pairs]
        groups[0][:2] = _vary_pairs(image[pairs], target[pairs], texture[pairs], probability, rng)
    if pair_count < len(image):
        rng = BatchRNG(generator, image[synthetic])
        scene = _vary_scenes(target[synthetic], texture[synthetic], config, rng)
        *synthetic_pair, distractor_mask = _synthesize_pairs(
            scene, true_mask[synthetic], config, rng
        )
        groups.append([*synthetic_pair, ignore_weight[synthetic].maximum(distractor_mask)])
    image, target, true_mask, ignore_weight = (torch.cat(x) for x in zip(*groups, strict=True))
    rng = BatchRNG(generator, image)
    if config.grading_probability:
        image = vary_shadow_tone(image, target, config.grading_probability * intensity, rng)
    if config.stain_probability:
        stain_factor = generate_stains(target, config.stain_probability * intensity, rng)
        image, target = image * stain_factor, target * stain_factor
        ignore_weight = ignore_weight.maximum(
            _LOOKALIKE_IGNORE_WEIGHT * (stain_factor[:, 1:2] < 0.8)
        )
    if config.occlusion_probability:
        alpha, material = _draw_object(texture, config.occlusion_probability * intensity, rng)
        # The object may cover at most half of the shadow and half of the lit region.
        for region in (true_mask, 1 - true_mask):
            alpha = alpha * ((alpha * region).sum((2, 3), True) <= 0.5 * region.sum((2, 3), True))
        image, target = image.lerp(material, alpha), target.lerp(material, alpha)
        true_mask = true_mask * (alpha < 0.5)
        ignore_weight = torch.where(alpha < 0.5, ignore_weight, _LOOKALIKE_IGNORE_WEIGHT)
    if config.shaded_object_probability:
        alpha, material = _draw_object(
            texture, config.shaded_object_probability * intensity, rng, solid_color_probability=0
        )
        alpha = alpha * (alpha.mean((2, 3), True) < 0.4)
        dimming = rng.draw_uniform(0.2, 0.8) * (1 + 0.3 * rng.draw_field(4)).relu()
        image = image.lerp(material * torch.exp(-dimming), alpha)
        target, true_mask = target.lerp(material, alpha), true_mask.maximum(alpha.round())
    if config.grading_probability:
        image, target = grade_colors(image, target, config.grading_probability * intensity, rng)
    gray = rng.draw_bernoulli(0.12 * config.color_jitter_probability * intensity)
    image, target = (x.lerp(x.mean(1, keepdim=True), gray.float()) for x in (image, target))
    if config.camera_probability:
        image, target = simulate_camera(image, target, config.camera_probability * intensity, rng)
    mask = true_mask
    if config.mask_noise_probability:
        threshold_mask = simulate_threshold_masks(image, target, true_mask, rng)
        mask = torch.where(rng.draw_bernoulli(0.3), threshold_mask, true_mask)
        mask = perturb_masks(mask, config.mask_noise_probability, rng)
    if config.false_positive_probability:
        false_positives = select_dark_regions(target, true_mask, rng) * (
            ignore_weight < 2 * _LOOKALIKE_IGNORE_WEIGHT
        )
        mask = mask.maximum(
            false_positives * rng.draw_bernoulli(config.false_positive_probability * intensity)
        )
    strokes = (
        simulate_strokes(true_mask, config.stroke_probability, rng)
        if config.stroke_probability
        else torch.zeros_like(true_mask)
    )
    return Batch(image, target, true_mask, mask, strokes, ignore_weight * (1 - true_mask), 0)


def _draw_tint(rng: BatchRNG) -> Tensor:
    return torch.exp(rng.draw_normal(0.18) + rng.draw_normal(0.09, 3))


def _vary_pairs(
    image: Tensor, target: Tensor, texture: Tensor, probability: Tensor, rng: BatchRNG
) -> tuple[Tensor, Tensor]:
    """Randomize the tone curve, albedo and shadow depth of real pairs."""
    enabled = rng.draw_bernoulli(probability)
    # Another camera's tone curve: vary the shoulder and the black level.
    has_curve = enabled & rng.draw_bernoulli(0.7)
    curvature, lift = (
        rng.draw_uniform(-0.2, 0.55) * has_curve,
        rng.draw_uniform(-0.01, 0.1) * has_curve,
    )
    image, target = (
        (lift + (1 - lift) * x * (1 - 0.75 * curvature) / (1 - curvature * x)).clamp(0, 1)
        for x in (image, target)
    )
    log_ratio = to_log(image) - to_log(target)
    depth = torch.where(enabled, rng.draw_uniform(0.55, 1.2) + rng.draw_normal(0.035, 3), 1)
    pattern = torch.log((texture + 0.1) / (texture.mean((2, 3), keepdim=True) + 0.1))
    albedo = _draw_tint(rng) * torch.exp(
        pattern * rng.draw_uniform(0.2, 0.8) * rng.draw_bernoulli(0.45)
    )
    lit = apply_gain(target, albedo.log() * enabled).clamp(0, 1)
    return apply_gain(lit, log_ratio * depth).clamp(0, 1), lit


def _draw_object(
    texture: Tensor,
    probability: float | Tensor,
    rng: BatchRNG,
    solid_color_probability: float = 0.25,
) -> tuple[Tensor, Tensor]:
    """Return an object's alpha, nonzero with `probability`, and its material."""
    alpha = blur_images(generate_shapes(rng), rng.draw_log_uniform(0.28, 1.0)) * rng.draw_bernoulli(
        probability
    )
    solid_color = rng.draw_uniform(0.1, 0.7) + rng.draw_normal(0.1, 3) + 0.04 * rng.draw_field(4)
    material = torch.where(
        rng.draw_bernoulli(1 - solid_color_probability), texture, solid_color
    ) * rng.draw_log_uniform(0.3, 1.8)
    return alpha, material.clamp(0, 1)


def _vary_scenes(
    scene: Tensor, texture: Tensor, config: AugmentationConfig, rng: BatchRNG
) -> Tensor:
    """Tint `scene`, and paste in an object as a hard negative for detection."""
    alpha, material = _draw_object(texture, 0.15 * config.color_jitter_probability, rng)
    if config.speckle_probability:  # stones, dots and holes
        alpha = alpha.maximum(
            generate_speckles(rng) * rng.draw_bernoulli(0.4 * config.speckle_probability)
        )
    tint = torch.where(rng.draw_bernoulli(config.color_jitter_probability), _draw_tint(rng), 1)
    return (torch.lerp(scene, material, alpha) * tint).clamp(0, 1)


def _synthesize_pairs(
    scene: Tensor, silhouette: Tensor, config: AugmentationConfig, rng: BatchRNG
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the image, the target, the shadow's mask and the distractor shadow's mask."""
    is_usable = (silhouette.mean((2, 3), keepdim=True) - 0.4).abs() < 0.38
    shape = torch.where(is_usable & rng.draw_bernoulli(0.45), silhouette, generate_shapes(rng))
    occlusion = compute_penumbra(shape, rng)
    if config.speckle_probability:
        occlusion = torch.where(
            rng.draw_bernoulli(config.speckle_probability), generate_speckles(rng), occlusion
        )
    shadowed = ~rng.draw_bernoulli(config.no_shadow_probability)
    shape, occlusion = shape * shadowed, occlusion * shadowed
    distractor = torch.zeros_like(shape)
    if config.distractor_probability:
        is_distant = blur_images(shape, rng.draw_uniform(2, 6)) < 0.02
        distractor = (
            generate_shapes(rng) * is_distant * rng.draw_bernoulli(config.distractor_probability)
        )
        scene = cast_shadow(scene, compute_penumbra(distractor, rng), rng)
    image = (
        cast_shadow(scene, occlusion, rng)
        + rng.draw_noise() * rng.draw_uniform(-0.004, 0.003).relu()
    )
    # A thin shadow's occlusion stays below 1, so the threshold is relative.
    max_occlusion = occlusion.amax((2, 3), keepdim=True).clamp(min=0.3)
    true_mask = (occlusion > max_occlusion * rng.draw_uniform(0.42, 0.6)).float()
    return (image.clamp(0, 1) * 255).round() / 255, scene, true_mask, distractor
