"""Tone and color variation that cameras add and the training pairs lack."""

import torch
from torch import Tensor

from napari_deshadow.datasets.batch_rng import BatchRNG, blur_images
from napari_deshadow.models.fields import apply_gain, to_log


def vary_shadow_tone(image: Tensor, target: Tensor, probability: Tensor, rng: BatchRNG) -> Tensor:
    """Tint the shadow, or lift its interior as a phone's local tone mapping does."""
    depth = (to_log(target) - to_log(image)).mean(1, keepdim=True).relu()
    blue = rng.draw_uniform(-0.14, 0.32)
    tint = torch.cat([-blue, 0.1 * blue, blue], 1) + rng.draw_normal(0.04, 3)
    tint = tint * rng.draw_bernoulli(0.6 * probability)
    smooth = blur_images(depth, rng.draw_log_uniform(0.015, 0.12) * rng.size)
    lift = smooth.minimum(depth + rng.draw_uniform(-0.2, 0.3).relu() * smooth)
    lift = lift * rng.draw_uniform(0.05, 0.35) * rng.draw_bernoulli(0.4 * probability)
    return apply_gain(image, tint * depth + lift).clamp(0, 1)


def grade_colors(
    image: Tensor, target: Tensor, probability: Tensor, rng: BatchRNG
) -> tuple[Tensor, Tensor]:
    """Apply one random gamma, black level and channel order to both images."""
    enabled = rng.draw_bernoulli(probability)
    gamma = ((rng.draw_normal(0.16) + rng.draw_normal(0.06, 3)) * enabled).exp()
    black = (rng.draw_uniform(-0.02, 0.05) + rng.draw_normal(0.018, 3)) * enabled
    permuted = rng.draw_bernoulli(0.08 * probability)

    def apply_grade(x: Tensor) -> Tensor:
        x = (black + (1 - black) * x.clamp(min=1e-5) ** gamma).clamp(0, 1)
        return torch.where(permuted, x.roll(1, 1), x)

    return apply_grade(image), apply_grade(target)
