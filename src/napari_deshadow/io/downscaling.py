"""Downscale pixels of any dtype by area averaging, one tile at a time."""

from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from napari_deshadow.core.photo import Array

_TILE_SIZE = 2048


def downscale_pixels(
    pixels: Any,
    shape: tuple[int, int],
    has_channels: bool = False,
    has_alpha: bool = False,
    nodata: float | None = None,
) -> Array:
    """Resize each plane to `shape`, excluding transparent, non-finite and `nodata` samples.

    A lazy array is computed one strip at a time.
    """
    pixels = pixels if has_channels else pixels[..., None]
    result = np.empty((*pixels.shape[:-3], *shape, pixels.shape[-1]), pixels.dtype)
    row_slices, column_slices = map(_split_axis, pixels.shape[-3:-1], shape)
    for index in np.ndindex(pixels.shape[:-3]):
        for source_rows, target_rows in row_slices:
            strip = np.asarray(pixels[index][source_rows])
            for source_columns, target_columns in column_slices:
                target = result[index][target_rows, target_columns]
                target[:] = _downscale_tile(strip[:, source_columns], target, has_alpha, nodata)
    return result if has_channels else result[..., 0]


def _split_axis(source_length: int, target_length: int) -> list[tuple[slice, slice]]:
    """Return corresponding slices of the source and the target axis."""
    scale = source_length / target_length
    bounds = [*range(0, target_length, max(1, int(_TILE_SIZE / scale))), target_length]
    return [
        (slice(round(start * scale), round(stop * scale)), slice(start, stop))
        for start, stop in pairwise(bounds)
    ]


def _downscale_tile(tile: Array, target: Array, has_alpha: bool, nodata: float | None) -> Array:
    def average_area(values: Array) -> Array:
        averages = cv2.resize(values, target.shape[1::-1], interpolation=cv2.INTER_AREA)
        return np.asarray(averages).reshape(*target.shape[:2], -1)

    values = tile.astype(np.result_type(tile.dtype, np.float32), order="C")
    is_valid = np.isfinite(values) if nodata is None else np.isfinite(values) & (tile != nodata)
    if is_valid.all() and not has_alpha:
        averages = average_area(values)
    else:
        values[~is_valid] = 0
        weights = is_valid.astype(values.dtype)
        if has_alpha:
            weights[..., :-1] *= values[..., -1:]
        averages = average_area(values * weights) / np.maximum(average_area(weights), 1e-12)
        if not is_valid.all():
            coverage = average_area(is_valid.astype(np.float32))
            averages[coverage < 0.5] = np.nan if nodata is None else nodata
    return averages if tile.dtype.kind == "f" else np.rint(averages)
