"""Cancel the step and the rim that a gain leaves along a shadow's boundary, by a Poisson solve."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_deshadow.models import fields

REFERENCE_SIDE = 840
"""Lengths below are in pixels of an image with this long side."""
MIN_SLOPE = 0.004
"""The log gain per pixel from which a pixel counts as boundary; from twice this, fully."""
MAX_TEXTURE = 0.07
"""The RMS log contrast at which texture hides a seam, and nothing is corrected."""
MAX_RESIDUAL = 0.5
"""A gradient above this fraction of the gain's own slope is a material edge, and stays."""
DECAY_LENGTH = 40
MARGIN = 24
MIN_SIDE = 128
"""Windows that the IDB sees with a shorter side, of small and thin shadows, are not corrected."""
MAX_PIXELS = 2**20
"""The correction is computed at the largest level of a pyramid that has at most this size."""


def blur_field(field: Tensor, sigma: float) -> Tensor:
    """Gaussian blur as a sum of shifts, which on a CPU is faster than a depthwise convolution."""
    radius = math.ceil(2.5 * sigma)
    weights = [math.exp(-0.5 * (offset / sigma) ** 2) for offset in range(-radius, radius + 1)]
    field = F.pad(field, [radius] * 4, "replicate")
    for axis in (2, 3):
        shifts = field.unfold(axis, len(weights), 1).unbind(-1)
        field = torch.zeros_like(shifts[0])
        for shifted, weight in zip(shifts, weights, strict=True):
            field.add_(shifted, alpha=weight / sum(weights))
    return field


def compute_gradients(field: Tensor) -> tuple[Tensor, Tensor]:
    """Return forward differences along rows and columns, zero at the last of each."""
    return F.pad(field.diff(dim=2), (0, 0, 0, 1)), F.pad(field.diff(dim=3), (0, 1))


def solve_poisson(row_gradient: Tensor, column_gradient: Tensor, decay_length: float) -> Tensor:
    """Integrate by least squares, screened at `decay_length` pixels, with zero padding."""
    rows, columns = row_gradient.shape[2:]
    divergence = F.pad(row_gradient, (0, 0, 1, 0)).diff(dim=2)
    divergence += F.pad(column_gradient, (1, 0)).diff(dim=3)
    shape = [64 * math.ceil(side / 64 + 1) for side in (rows, columns)]
    row_terms, column_terms = (
        2 * torch.cos(torch.arange(count, device=divergence.device) * (2 * math.pi / side)) - 2
        for count, side in ((shape[0], shape[0]), (shape[1] // 2 + 1, shape[1]))
    )
    spectrum = torch.fft.rfft2(divergence, shape)
    spectrum *= 1 / (row_terms[:, None] + column_terms - decay_length**-2)
    solution: Tensor = torch.fft.irfft2(spectrum, shape)
    return solution[..., :rows, :columns]


def fill_field(values: Tensor, weight: Tensor) -> Tensor:
    """Return a smooth continuation of `values` from where `weight` is high."""
    sums = F.avg_pool2d(torch.cat([values * weight, weight], 1), 4, ceil_mode=True)
    means = sums[:, :-1] / (sums[:, -1:] + 1e-6)
    return fields.resize_like(fields.push_pull_fill(means, sums[:, -1:])[0], values)


def compute_seam_correction(image: Tensor, gain: Tensor) -> Tensor:
    """Return the log gain that cancels the result's gradients that run parallel to `gain`'s.

    `image` and the log `gain` are (N, 3, H, W). Only the bounding box of `gain` is processed.
    """
    scale = min(max(0.5, max(image.shape[2:]) / REFERENCE_SIDE), 1.3)
    correction, is_nonzero = torch.zeros_like(gain), gain.abs().amax((0, 1)) > 0
    rows, columns = (is_nonzero.any(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
    if rows:
        spans = [slice(max(0, x[0] - MARGIN), x[-1] + MARGIN) for x in (rows, columns)]
        box = ..., spans[0], spans[1]
        correction[box] = _solve_correction(image[box].contiguous(), gain[box].contiguous(), scale)
    return correction


def _solve_correction(image: Tensor, gain: Tensor, scale: float) -> Tensor:
    depth = gain.mean(1, keepdim=True)
    gradients = compute_gradients(blur_field(depth, 3 * scale))
    slope = torch.hypot(*gradients)
    normal = [x / (slope + 1e-6) for x in gradients]
    boundary = (slope * (scale / MIN_SLOPE) - 1).clamp(0, 1)

    result = blur_field(fields.to_log(image) + gain, 0.8 * scale)
    gray = result.mean(1, keepdim=True)
    texture = fill_field((gray - blur_field(gray, 4 * scale)).square(), 1 - boundary).sqrt()
    plainness = (2 - 2 * texture / MAX_TEXTURE).clamp(0, 1)

    row_gradient, column_gradient = compute_gradients(result)
    residual = (row_gradient * normal[0]).addcmul_(column_gradient, normal[1])
    magnitude = blur_field(residual.abs().amax(1, keepdim=True), 2 * scale)
    ratio = magnitude / (MAX_RESIDUAL * slope + MIN_SLOPE / scale)
    residual *= -boundary * plainness / (1 + ratio**4)
    correction = solve_poisson(residual * normal[0], residual * normal[1], DECAY_LENGTH * scale)

    changed = blur_field((depth.abs() > 0.02).float(), 1.5 * scale)
    return (correction - fill_field(correction, 1 - changed)) * changed
