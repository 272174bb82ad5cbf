"""Log-gain arithmetic, resampling and filters on (N, C, H, W) tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

OFFSET = 0.03
"""Added to sRGB in 0..1 before the logarithm, so that black has a finite gain."""


def to_log(image: Tensor) -> Tensor:
    return torch.log(image + OFFSET)


def apply_gain(image: Tensor, gain: Tensor) -> Tensor:
    return (image + OFFSET) * gain.exp() - OFFSET


def resize(field: Tensor, shape: Sequence[int]) -> Tensor:
    return F.interpolate(field, tuple(shape), mode="bilinear")


def resize_like(field: Tensor, like: Tensor) -> Tensor:
    return resize(field, like.shape[-2:])


def compute_local_mean(field: Tensor, size: int) -> Tensor:
    for window in [(size, size)] if size <= 3 else [(size, 1), (1, size)]:
        padding = window[0] // 2, window[1] // 2
        field = F.avg_pool2d(field, window, 1, padding, count_include_pad=False)
    return field


def compute_local_max(field: Tensor, size: int) -> Tensor:
    return F.max_pool2d(field, size, 1, size // 2)


def push_pull_fill(values: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Interpolate `values` from where `weight` is high. Return the field and the weighted mean."""
    pyramid = [torch.cat([values * weight, weight], 1)]
    while min(pyramid[-1].shape[-2:]) > 2:
        pyramid.append(F.avg_pool2d(compute_local_mean(pyramid[-1], 3), 2, ceil_mode=True))
    total = pyramid[0].mean((2, 3), keepdim=True)
    field = mean = total[:, :-1] / (total[:, -1:] + 1e-5)
    for level in reversed(pyramid[1:]):
        field = (level[:, :-1] + 0.1 * resize_like(field, level)) / (level[:, -1:] + 0.1)
    return resize_like(field, values), mean


def estimate_boundary_step(log_image: Tensor, shadow: Tensor) -> tuple[Tensor, Tensor]:
    """Estimate the log ratio of lit to shadowed pixels at the boundary, and interpolate it.

    Both inputs are at quarter resolution. Return the field and its global mean.
    """
    means, weights = [], []
    for side in (1 - shadow, shadow):
        interior = (5 * (0.2 - compute_local_max(1 - side, 3))).clamp(0, 1)
        sums = compute_local_mean(torch.cat([log_image * interior, interior], 1), 7)
        means.append(sums[:, :3] / (sums[:, 3:] + 1e-4))
        weights.append(sums[:, 3:])
    return push_pull_fill(means[0] - means[1], (12 * weights[0] * weights[1]).clamp(max=1))
