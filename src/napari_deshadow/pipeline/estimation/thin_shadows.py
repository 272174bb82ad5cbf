"""Thin shadows, such as a cable's: too long for one fine window, and lost in a coarse one."""

import math
from dataclasses import replace

import cv2
import numpy as np

from napari_deshadow.core.morphology import dilate_mask, erode_mask, measure_components
from napari_deshadow.core.types import (
    Floats,
    Mask,
    get_window_shape,
    offset_window,
    upscale_window,
)
from napari_deshadow.pipeline.estimation.planning import InferenceWindow

TILE_SIDE = 96
"""In IDB pixels, including an overlap of a sixth on each side."""
TARGET_WIDTH = 3
"""The width of a thin shadow in a tile, in IDB pixels."""
MIN_LENGTH = 16
"""In the parent window's IDB pixels. Shorter components are a larger shadow's rough outline."""
MIN_FRINGE_STEP = 4
"""Below this step, tiles do not improve the thin fringes of a larger shadow."""
MAX_TILES = 400
"""With more, the tiles' step is increased."""


def split_thin_shadows(
    window: InferenceWindow, coverage: Floats, occupied: Mask
) -> tuple[Mask, list[InferenceWindow]]:
    """Return the pixels that are too thin for `window`, and the tiles that handle them instead.

    `coverage` is the masked fraction of each IDB pixel, and `occupied` whether it is nonzero.
    """
    no_tiles: tuple[Mask, list[InferenceWindow]] = np.zeros_like(occupied), []
    if window.step == 1 or window.blend_weight is not None or max(coverage.shape) <= TILE_SIDE:
        return no_tiles
    is_thick = dilate_mask(erode_mask(coverage >= 0.5, 1), 2)
    labels, starts, stops = measure_components(occupied & ~is_thick)
    is_long = (stops - starts).max(1) >= MIN_LENGTH
    is_long[0] = False
    thin = is_long[labels]
    if not thin.any() or (window.step < MIN_FRINGE_STEP and thin.sum() < occupied.sum() / 2):
        return no_tiles
    outlines, _ = cv2.findContours(thin.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    length = sum(cv2.arcLength(outline, True) for outline in outlines) / 2
    width = window.step * float(coverage[thin].sum()) / length
    # Tiles also cover the junctions with thick shadows, which the coarse window handles poorly.
    owned_cells = dilate_mask(thin, 2) & occupied
    min_step = 2 * math.ceil(3 * window.step / TILE_SIDE) if window.step > TILE_SIDE // 6 else 1
    for step in range(max(min_step, int(width / TARGET_WIDTH)), window.step):
        step -= step % 2 * (step > 1)  # so that the upsampler can double it
        if len(tiles := _plan_tiles(window, owned_cells, step)) <= MAX_TILES:
            if step % 4 == 0 and len(tiles) <= MAX_TILES / 4:
                tiles = [replace(tile, factor=step // 4, doublings=2) for tile in tiles]
            return thin, tiles
    return no_tiles


def _split_axis(size: int, side: int) -> list[tuple[slice, Floats]]:
    """Return overlapping spans of `side`, with weights that sum to 1 at every position."""
    overlap = side // 6
    stride, spans = side - 2 * overlap, []
    for start in range(0, size, stride):
        span = slice(max(0, start - overlap), min(size, start + stride + overlap))
        centers = np.arange(span.start, span.stop, dtype=np.float32) + 0.5
        before = centers - start if start else np.inf
        after = start + stride - centers if start + stride < size else np.full_like(centers, np.inf)
        spans.append((span, (np.minimum(before, after) / overlap + 0.5).clip(0, 1)))
    return spans


def _plan_tiles(window: InferenceWindow, owned_cells: Mask, step: int) -> list[InferenceWindow]:
    side, is_near, tiles = TILE_SIDE * step // window.step, dilate_mask(owned_cells, 1), []
    doublings, shape = int(step > 1), get_window_shape(window.region)
    scale = step >> doublings, doublings, min(window.max_distance, 9 * step), window.step
    column_spans = _split_axis(owned_cells.shape[1], side)
    for rows, row_weights in _split_axis(len(owned_cells), side):
        for columns, column_weights in column_spans:
            if not (owned := owned_cells[rows, columns]).any():
                continue
            weights = np.outer(row_weights, column_weights)
            if weights[is_near[rows, columns]].any():
                region = upscale_window((rows, columns), window.step, shape)
                region = offset_window(region, window.region, 1)
                tiles.append(InferenceWindow(region, *scale, owned, weights))
    return tiles
