"""Simulate the Add and Keep clicks with which a user corrects the detector."""

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_deshadow.datasets.batch_rng import BatchRNG, blur_images

_CELL_SIZE = 4
_FLOOD_STEPS = 48


def _draw_click(score: Tensor, rng: BatchRNG) -> Tensor:
    """Return a disk at each image's maximum `score`, or zeros if no score is positive."""
    max_score, index = score.flatten(2).max(2)
    coordinates = torch.arange(rng.size, device=score.device)
    row_offsets, column_offsets = (
        coordinates - x[..., None] for x in (index // rng.size, index % rng.size)
    )
    disk = (
        row_offsets[..., None].square() + column_offsets[:, :, None].square()
        <= rng.draw_uniform(1.5, 5).square()
    )
    return (disk & (max_score[..., None, None] > 0)).float()


def _draw_interior_click(region: Tensor, rng: BatchRNG) -> Tensor:
    """Return a click near the center of a large component of `region`."""
    depth = blur_images(region, rng.draw_log_uniform(2, 10)) * region
    return _draw_click(depth * (1 + 0.15 * rng.draw_field(8)), rng) * region


def _flood_fill(seeds: Tensor, regions: Tensor) -> Tensor:
    """Return the components of `regions` that contain `seeds`, computed on a coarse grid."""
    filled, inside = (
        F.max_pool2d(seeds, _CELL_SIZE),
        F.avg_pool2d(regions, _CELL_SIZE).gt(0.4).float(),
    )
    for _ in range(_FLOOD_STEPS):
        filled = F.max_pool2d(filled * inside, 3, 1, 1)
    return F.interpolate(filled, scale_factor=_CELL_SIZE) * regions


def simulate_region_overrides(
    true_mask: Tensor, ignore_weight: Tensor, rng: BatchRNG
) -> tuple[Tensor, Tensor, Tensor]:
    """Randomly add an ambiguous region to `true_mask`, or remove a shadow from it.

    Return the expected mask, the remaining ignore weight, and the Add and Keep marks.
    """
    regions = torch.cat([(ignore_weight > 0.05).float(), true_mask], 1)
    is_overridden = torch.cat([rng.draw_bernoulli(0.45), rng.draw_bernoulli(0.1)], 1)
    marks = (
        torch.cat([_draw_interior_click(region, rng) for region in regions.split(1, 1)], 1)
        * is_overridden
    )
    added, kept = _flood_fill(marks, regions).split(1, 1)
    return true_mask - kept + added, ignore_weight * (1 - added), marks


def simulate_corrections(
    detected: Tensor, expected: Tensor, ignore_weight: Tensor, rng: BatchRNG
) -> Tensor:
    """Return Add and Keep marks (N, 2, S, S) of up to three clicks on the largest errors."""
    errors = ((detected != expected) & (ignore_weight < 0.9)).float()
    clicks = torch.zeros_like(errors)
    for probability in (0.85, 0.5, 0.3):
        clicks = clicks.maximum(_draw_interior_click(errors, rng) * rng.draw_bernoulli(probability))
        errors = errors * (blur_images(clicks, rng.draw_uniform(6, 14)) < 1e-3)
    return torch.cat([clicks * expected, clicks * (1 - expected)], 1)
