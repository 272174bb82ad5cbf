"""Combine automatic detection, strokes and keep marks; in tiles if the plane is large."""

import math
import zlib
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from napari_deshadow.core.cache import LruCache
from napari_deshadow.core.morphology import (
    dilate_mask,
    erode_mask,
    measure_components,
    select_components,
)
from napari_deshadow.core.resampling import downsample_mask, upsample_nearest
from napari_deshadow.core.types import (
    Mask,
    Window,
    downscale_window,
    get_full_window,
    get_window_shape,
    intersect_windows,
    offset_window,
    pad_window,
    upscale_window,
)
from napari_deshadow.core.windowed import PlaneMask, WindowedArray, unpack_window
from napari_deshadow.pipeline.detection.detector import ShadowDetector
from napari_deshadow.pipeline.estimation.planning import MAX_SMALL_SIZE, SMALL_CELL_SIZE

OUTLINE_JITTER = 0.004
"""As a fraction of the long side: how far an outline moves between two detections."""
OVERVIEW_PIXELS = 4_000_000
"""The large shadows of a large plane are detected on a copy of at most this size."""
TILE_SIZE = 4096
"""Its small shadows are detected in tiles of this side, which overlap by `MAX_SMALL_SIZE`."""


@dataclass(frozen=True)
class Detection:
    mask: PlaneMask | None = None
    kept_objects: PlaneMask | None = None
    """The pixels of `mask` that the keep marks deselect."""
    tile_mask: PlaneMask | None = None
    """The small shadows of a large plane, which are detected on demand."""


def detect_prompted(
    detector: ShadowDetector,
    strokes: Mask | None,
    keep: Mask | None,
    sensitivity: float,
    stroked_only: bool,
) -> tuple[Mask, Mask | None]:
    """Return the detected shadows, and the objects among them that `keep` deselects."""
    strokes, keep = (x if x is not None and x.any() else None for x in (strokes, keep))
    if stroked_only:
        mask = np.zeros(detector.plane.shape, bool)
    else:
        mask = detector.detect_mask(sensitivity=sensitivity)
    if strokes is not None:  # separately, so that a stroke changes nothing far from it
        mask |= detector.detect_mask(strokes, None, sensitivity, True)
    if keep is None or not mask.any():
        return mask, None
    remaining = detector.detect_mask(strokes, keep, sensitivity, stroked_only)
    return mask, _find_kept_objects(mask, remaining, keep)


def _find_kept_objects(mask: Mask, remaining: Mask, keep: Mask) -> Mask:
    """Return what left `mask` around `keep`, without the slivers along other outlines."""
    deselected, radius = mask & ~remaining, max(1, round(OUTLINE_JITTER * max(mask.shape)))
    interior = select_components(erode_mask(deselected, radius) | keep, keep)
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    is_removed = np.zeros(count, bool)
    is_removed[labels[keep]] = True
    is_removed[labels[remaining]] = False
    return deselected & (dilate_mask(interior, 2 * radius) | is_removed[labels])


def detect_in_tiles(
    detector: ShadowDetector,
    strokes: PlaneMask | None,
    keep: PlaneMask | None,
    sensitivity: float,
    stroked_only: bool,
) -> Detection:
    """Run `detect_prompted` on an overview now, and on each tile when it is first read."""
    plane, shape = detector.plane, detector.plane.shape
    factor = math.ceil(math.sqrt(math.prod(shape) / OVERVIEW_PIXELS))
    overview_strokes, overview_keep = (
        None if x is None else downsample_mask(x, factor) for x in (strokes, keep)
    )
    overview_mask, kept_objects = detect_prompted(
        detector.downsample(factor), overview_strokes, overview_keep, sensitivity, stroked_only
    )
    if detector.predictor:  # Otsu's threshold is global, and has no tile pass
        labels, starts, stops = measure_components(overview_mask)
        overview_mask &= ((stops - starts).max(1) * factor > MAX_SMALL_SIZE)[labels]
    tile_cache: LruCache[bytes] = LruCache()

    def upsample_grid(grid: Mask) -> WindowedArray:
        return WindowedArray(shape, lambda window: upsample_nearest(grid, factor, window))

    def detect_tile(tile: Window, padded: Window) -> bytes:
        """Return the small shadows whose center is in `tile`, as compressed bits of `padded`."""
        tile_strokes, tile_keep = (None if x is None else x[padded] for x in (strokes, keep))
        if stroked_only and (tile_strokes is None or not tile_strokes.any()):
            return b""
        mask, kept = detect_prompted(
            ShadowDetector(plane.crop(padded), detector.predictor),
            tile_strokes,
            tile_keep,
            sensitivity,
            stroked_only,
        )
        mask &= ~upsample_nearest(overview_mask, factor, padded)
        if kept is not None:
            mask &= ~kept
        labels, starts, stops = measure_components(downsample_mask(mask, SMALL_CELL_SIZE))
        is_owned = (stops - starts).max(1) * SMALL_CELL_SIZE <= MAX_SMALL_SIZE
        centers = (starts + stops).T * SMALL_CELL_SIZE // 2
        for positions, span in zip(centers, offset_window(tile, padded), strict=True):
            is_owned &= (span.start <= positions) & (positions < span.stop)
        mask &= upsample_nearest(is_owned[labels], SMALL_CELL_SIZE, get_full_window(mask.shape))
        return zlib.compress(np.packbits(mask, -1).data, 1) if mask.any() else b""

    def read_tile_mask(window: Window) -> Mask:
        mask = np.zeros(get_window_shape(window), bool)
        rows, columns = downscale_window(pad_window(window, MAX_SMALL_SIZE // 2, shape), TILE_SIZE)
        for row in range(rows.start, rows.stop):
            for column in range(columns.start, columns.stop):
                tile = upscale_window(np.s_[row : row + 1, column : column + 1], TILE_SIZE, shape)
                padded = pad_window(tile, MAX_SMALL_SIZE, shape)
                data = tile_cache.get_or_compute((row, column), partial(detect_tile, tile, padded))
                if data and (overlap := intersect_windows(window, padded)):
                    bits = np.frombuffer(zlib.decompress(data), np.uint8)
                    bits = bits.reshape(get_window_shape(padded)[0], -1)
                    mask[offset_window(overlap, window)] |= unpack_window(
                        bits, offset_window(overlap, padded)
                    )
        return mask

    return Detection(
        upsample_grid(overview_mask),
        None if kept_objects is None else upsample_grid(kept_objects),
        WindowedArray(shape, read_tile_mask) if detector.predictor else None,
    )
