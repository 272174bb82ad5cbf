"""Simulate painted, thresholded and detected masks from the true ones."""

import torch
from torch import Tensor

from napari_deshadow.datasets.batch_rng import BatchRNG, blur_images
from napari_deshadow.datasets.synthetic_shadows import generate_shapes
from napari_deshadow.models.fields import to_log


def perturb_masks(true_mask: Tensor, probability: float, rng: BatchRNG) -> Tensor:
    """With `probability`, replace a mask by a simulated brushed or detected one."""
    brushed = rng.draw_bernoulli(0.62)
    sigma = torch.where(brushed, rng.draw_uniform(1.5, 5.5), rng.draw_uniform(0.8, 3))
    sigma = torch.where(
        brushed & rng.draw_bernoulli(0.15), rng.draw_uniform(6, 20), sigma
    )  # a wide brush
    # The outline's distance from the true edge, in sigmas; outwards is positive.
    boundary_noise = rng.draw_field(true_mask.shape[-1] // 24 + 2)
    offset = torch.where(
        brushed, rng.draw_uniform(0.5, 1.3) + 0.5 * boundary_noise, 0.5 * boundary_noise
    )
    perturbed = blur_images(true_mask, sigma) > torch.special.ndtr(-offset.clamp(-1.0, 2.2))
    false_positives = (
        (generate_shapes(rng) > 0) & (rng.draw_field(4) > 0.5) & rng.draw_bernoulli(0.3)
    )
    false_negatives = (rng.draw_field(9) > 1.3) & ~brushed & rng.draw_bernoulli(0.4)
    return torch.where(
        rng.draw_bernoulli(probability),
        ((perturbed | false_positives) & ~false_negatives).float(),
        true_mask,
    )


def simulate_threshold_masks(
    image: Tensor, target: Tensor, true_mask: Tensor, rng: BatchRNG
) -> Tensor:
    """Threshold the pair's noisy log ratio, as datasets do to derive their masks."""
    ratio = to_log(target.mean(1, True)) - to_log(image.mean(1, True))
    mean_ratio = (ratio * true_mask).sum((2, 3), True) / (true_mask.sum((2, 3), True) + 1)
    ratio = blur_images(
        ratio + rng.draw_noise() * rng.draw_uniform(-0.3, 0.3).relu(), rng.draw_uniform(0.4, 0.9)
    )
    return (ratio > (mean_ratio * rng.draw_uniform(0.35, 0.7)).clamp(min=0.05)).float()


def select_dark_regions(target: Tensor, true_mask: Tensor, rng: BatchRNG) -> Tensor:
    """Return dark, lit regions that a detector or a wide brush may include by mistake."""
    gray = blur_images(to_log(target.mean(1, True)), rng.draw_log_uniform(0.5, 3))
    dark = gray < blur_images(gray, rng.draw_log_uniform(8, 60)) - rng.draw_uniform(0.05, 0.5)
    is_near_shadow = blur_images(true_mask, rng.draw_uniform(5, 20)) > 0.1
    is_sampled = rng.draw_field(4) > rng.draw_uniform(-0.2, 1.2)
    return (dark & torch.where(rng.draw_bernoulli(0.5), is_near_shadow, is_sampled)).float()


def simulate_strokes(true_mask: Tensor, probability: float, rng: BatchRNG) -> Tensor:
    """Return strokes inside `true_mask` with `probability`, and zeros otherwise."""
    inside = blur_images(true_mask, rng.draw_uniform(1.5, 4))
    ridge = inside - blur_images(inside, rng.draw_uniform(2, 4)) > rng.draw_uniform(0.1, 0.2)
    lines = rng.draw_field(5).abs() < rng.draw_uniform(0.05, 0.16)
    strokes = (lines & (inside > 0.85)) | (
        ridge & (inside < 0.8) & (true_mask > 0) & (rng.draw_field(8) > 0)
    )
    # Keep a random subset, from a few pixels to most of the strokes.
    priority = rng.draw_field(5)
    peak = (priority - 9 * ~strokes).amax((2, 3), keepdim=True)
    return (
        strokes
        & (priority > peak - rng.draw_log_uniform(0.05, 8))
        & rng.draw_bernoulli(probability)
    ).float()
