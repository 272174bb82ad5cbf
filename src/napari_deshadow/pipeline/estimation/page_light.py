"""Continue the illumination that bare paper shows over fills, pictures and the desk."""

import cv2
import numpy as np

from napari_deshadow.core.resampling import downsample_mean, resize_array
from napari_deshadow.core.types import Floats, Mask
from napari_deshadow.pipeline.estimation.page_edges import (
    MIN_STEP,
    average_channels,
    compute_gradient,
    remove_sharp_edges,
)
from napari_deshadow.pipeline.inpainting import inpaint_field

EDGE_COST = 1.8
"""The weight of the illumination's total variation; that of the reflectance has weight 1."""
TABLE_EDGE_COST = 0.2
"""Below 1, so that every soft gradient in a table counts as light."""
GUIDE_GAIN = 1.6
"""The guide is the weakest channel's gradient, so a shadow may exceed it by this factor."""
ITERATION_COUNT = 50
PRIMAL_STEP = 0.004
_OFFSET_WINDOWS = (np.s_[8:], np.s_[:-8]), (np.s_[:, 8:], np.s_[:, :-8])


def interpolate_illumination(
    background: Floats, paper: Mask, print_edges: Mask, tables: Mask
) -> Floats:
    """Return a log illumination that equals `background` on `paper`.

    Elsewhere, a shadow that enters from the paper follows the gradients of `background`, except
    for the sharp ones at `print_edges`. The result varies nowhere else, so pictures keep their
    own shading.
    """
    guide, guide_gain = [], np.where(tables, 1.2, GUIDE_GAIN).astype(np.float32)
    edge_cost = np.where(tables, TABLE_EDGE_COST, EDGE_COST).astype(np.float32)
    for axis, derivative in enumerate(compute_gradient(background)):
        # Light changes every channel in the same direction.
        channels = cv2.split(derivative)
        shared = np.minimum.reduce(channels).clip(min=0) + np.maximum.reduce(channels).clip(max=0)
        guide.append(
            guide_gain * np.where(print_edges, remove_sharp_edges(shared, axis, 7), shared)
        )
    values, known, small_guide = _halve_problem(background, paper, np.stack(guide))
    brightness = average_channels(values)
    # A shadow has a color: regress each channel on the brightness, across the penumbrae.
    steps = np.concatenate(
        [(values[a] - values[b])[known[a] & known[b]] for a, b in _OFFSET_WINDOWS]
    )
    depths = steps.sum(-1) / 3
    slopes = depths**3 @ steps / ((depths**4).sum() + MIN_STEP)
    light = _minimize_variation(brightness, known, small_guide, edge_cost)[..., None]
    light = light * (slopes + 1 - slopes.mean())
    light += inpaint_field(values - light, ~known)
    return np.where(paper[..., None], background, _double_size(light, paper.shape))


def _halve_problem(values: Floats, known: Mask, guide: Floats) -> tuple[Floats, Mask, Floats]:
    weight = np.atleast_3d(known).astype(np.float32)
    coverage = downsample_mean(weight, 2)
    means = downsample_mean(np.atleast_3d(values) * weight, 2) / coverage.clip(1e-6)
    return means, coverage[..., 0] > 0, np.stack([2 * downsample_mean(part, 2) for part in guide])


def _double_size(image: Floats, shape: tuple[int, ...]) -> Floats:
    return resize_array(image, (2 * image.shape[0], 2 * image.shape[1]))[: shape[0], : shape[1]]


def _minimize_variation(
    values: Floats, known: Mask, guide: Floats, edge_cost: Floats, level: int = 0
) -> Floats:
    """Minimize |grad(x) - guide| + edge_cost |grad(x)|, with x = `values` where `known`.

    This is Chambolle and Pock's primal-dual algorithm, from coarse to fine.
    """
    edge_cost = resize_array(edge_cost, known.shape)
    if min(known.shape) > 24:
        means, small_known, small_guide = _halve_problem(values, known, guide)
        coarse = _minimize_variation(means[..., 0], small_known, small_guide, edge_cost, level + 1)
        light = np.where(known, values, _double_size(coarse, known.shape))
    else:
        light = inpaint_field(values[..., None], ~known)[..., 0]
    # `guide` holds central differences, and the solver uses forward differences.
    guide = np.stack(
        [cv2.blur(guide[0], (1, 2), anchor=(0, 0)), cv2.blur(guide[1], (2, 1), anchor=(0, 0))]
    )
    step = PRIMAL_STEP * 2**level
    primal_step, dual_step = ~known * np.float32(step), 1 / (16 * step)
    gradient, reflectance_dual, light_dual = np.zeros((3, *guide.shape), np.float32)
    extrapolated = light
    for _ in range(ITERATION_COUNT * (1 + level)):
        np.subtract(extrapolated[1:], extrapolated[:-1], out=gradient[0, :-1])
        np.subtract(extrapolated[:, 1:], extrapolated[:, :-1], out=gradient[1, :, :-1])
        reflectance_dual += dual_step * (gradient - guide)
        reflectance_dual /= np.maximum(cv2.magnitude(*reflectance_dual), 1)
        light_dual += dual_step * gradient
        light_dual /= np.maximum(cv2.magnitude(*light_dual) / edge_cost, 1)
        flux = reflectance_dual + light_dual
        flux[0, -1] = flux[1, :, -1] = 0
        change = flux[0] + flux[1]
        change[1:] -= flux[0, :-1]
        change[:, 1:] -= flux[1, :, :-1]
        change *= primal_step
        light = light + change
        extrapolated = light + change
    return light
