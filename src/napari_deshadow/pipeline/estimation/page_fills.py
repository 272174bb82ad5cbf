"""Give each printed fill one color: whatever varies inside it is light."""

from dataclasses import replace

import cv2
import numpy as np
from scipy import sparse
from skimage import measure

from napari_deshadow.core.types import Array, Floats, Mask
from napari_deshadow.pipeline.estimation.page_edges import (
    MIN_STEP,
    SEAM_RADIUS,
    Boundaries,
    average_channels,
    compute_region_means,
    find_rectangles,
    get_stroke_width,
    label_regions,
    measure_boundaries,
)
from napari_deshadow.pipeline.estimation.page_paper import OPEN_PENUMBRA_WIDTH
from napari_deshadow.pipeline.inpainting import inpaint_field

_PAPER_LABEL = 1


def refine_over_fills(
    reflectance: Floats,
    light: Floats,
    paper: Mask,
    tables: Mask,
    noise: Floats,
    print_edge_width: float,
) -> tuple[Floats, Mask]:
    """Return a correction to `light` that gives each fill one color, and the fills' interiors.

    `reflectance` is the stroke-free image minus `light`. Light is continuous across the edge of a
    fill, so the step there is the difference between two inks. The colors are the least-squares
    solution of all steps, with the paper at 0.
    """
    labels = label_regions(reflectance, noise, margin=3)
    enclosed = measure.label(labels * ~paper, connectivity=1)
    if not enclosed.any():
        return np.zeros_like(light), enclosed > 0
    labels = np.where(enclosed > 0, enclosed + _PAPER_LABEL, labels > 0)
    boundaries = measure_boundaries(reflectance, labels, paper)
    # `light` is least accurate near a penumbra.
    kernel = np.ones((4 * SEAM_RADIUS - 1,) * 2, np.uint8)
    penumbra_depth = cv2.morphologyEx(average_channels(light), cv2.MORPH_GRADIENT, kernel)
    certainty = (1 + 0.3 * penumbra_depth / MIN_STEP) ** -2
    is_fill, colors = _find_fills(reflectance, labels, boundaries, certainty)

    is_penumbra = boundaries.has_shadow_color
    is_penumbra &= boundaries.width > OPEN_PENUMBRA_WIDTH * print_edge_width
    light_edges = cv2.morphologyEx(average_channels(light), cv2.MORPH_GRADIENT, np.ones((5, 5)))
    # Where `light` falls short of a hard shadow, a gray step remains along its own edge.
    light_step = compute_region_means(boundaries.point_rows, light_edges[tuple(boundaries.points)])
    is_gray = np.ptp(boundaries.step, axis=-1) < 2 * MIN_STEP
    is_penumbra |= is_gray & (light_step > 3 * np.abs(boundaries.step).max(-1))
    in_table = compute_region_means(labels, tables) > 0.5
    is_cell = in_table | find_rectangles(labels, boundaries)
    is_penumbra &= is_cell[boundaries.source] & is_cell[boundaries.target]
    boundaries = replace(boundaries, step=boundaries.step * ~is_penumbra[:, None])
    weight = compute_region_means(boundaries.point_rows, certainty[tuple(boundaries.points)])
    weight *= boundaries.length * (is_fill[boundaries.source] & is_fill[boundaries.target])
    colors = _solve_colors(boundaries, weight, colors, np.where(in_table, 1e-3, 1))
    fills = is_fill[labels] & ~paper
    correction = (reflectance - colors[labels]) * fills[..., None]
    return inpaint_field(correction, ~fills & ~paper), fills


def _find_fills(
    reflectance: Floats, labels: Array, boundaries: Boundaries, certainty: Floats
) -> tuple[Mask, Array]:
    """Return for each label whether it is a fill or the paper, and its mean color.

    A fill is uniform. A rectangle of one hue is a fill too, even if a shadow ends inside it.
    """
    selected = labels > _PAPER_LABEL
    members, values, weight = labels[selected], reflectance[selected], certainty[selected]
    totals = np.stack([np.bincount(members, weight * channel) for channel in values.T], -1)
    colors = totals / np.bincount(members, weight).clip(1e-6)[:, None]
    deviation = values - colors[members]
    variance = compute_region_means(members, weight * (deviation**2).sum(-1) / 3)
    shading_variance = compute_region_means(members, weight * (deviation.sum(-1) / 3) ** 2)

    is_cell = find_rectangles(labels, boundaries) & (shading_variance > 0.9 * variance)
    stroke_width = get_stroke_width(labels.shape)
    is_fill = ((variance < MIN_STEP**2) | is_cell) & (np.bincount(members) > stroke_width**2)
    is_fill[_PAPER_LABEL] = True
    return is_fill, colors


def _solve_colors(
    boundaries: Boundaries, weight: Array, prior: Array, prior_weight: Array
) -> Floats:
    """Return the color of each label that best explains the steps, by reweighted least squares.

    `prior` decides the color of a region that has no neighbor.
    """
    source, target, count = boundaries.source, boundaries.target, len(prior)
    is_paper, robust_weight = np.arange(count) == _PAPER_LABEL, weight
    for _ in range(4):
        diagonal = np.bincount(target, robust_weight, count) + np.where(is_paper, 1e9, prior_weight)
        adjacency = sparse.coo_array((robust_weight, (target, source)), (count, count))
        totals = prior_weight[:, None] * prior
        np.add.at(totals, target, robust_weight[:, None] * boundaries.step)
        colors = sparse.linalg.spsolve((sparse.diags_array(diagonal) - adjacency).tocsc(), totals)
        error = np.abs(colors[target] - colors[source] - boundaries.step).max(-1)
        robust_weight = weight / (1 + (3 * error / MIN_STEP) ** 2)
        is_paper |= np.abs(colors).max(-1) < MIN_STEP
    return colors.astype(np.float32)
