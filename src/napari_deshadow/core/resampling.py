"""Resampling by integer factors, in strips that fit the CPU cache and need no full-size copy."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from napari_deshadow.core.types import (
    Array,
    Floats,
    Mask,
    Window,
    downscale_window,
    get_full_window,
    intersect_windows,
    offset_window,
    pad_window,
)
from napari_deshadow.core.windowed import PlaneMask, WindowedArray, reduce_tiles

_STRIP_PIXELS = 2**17


def map_strips(row_count: int, row_pixels: int, process: Callable[[slice], None]) -> None:
    """Call `process` on consecutive row slices; on a thread pool if there are at least four."""
    step = max(1, _STRIP_PIXELS // row_pixels)
    strips = [slice(start, min(row_count, start + step)) for start in range(0, row_count, step)]
    if len(strips) < 4:
        for rows in strips:
            process(rows)
        return
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        list(pool.map(process, strips))


def copy_pixels(source: Array) -> Array:
    """Copy on several threads, since the page faults of a new array cost more than the copy."""
    output = np.empty(source.shape, source.dtype)
    map_strips(len(source), 1 + source.shape[1] // 16, lambda x: np.copyto(output[x], source[x]))
    return output


def resize_array(array: Array, shape: tuple[int, ...], method: int = cv2.INTER_LINEAR) -> Array:
    """Resize to (rows, columns). Unlike ``cv2.resize``, it keeps a channel axis of length 1."""
    resized = cv2.resize(array, (shape[1], shape[0]), interpolation=method)
    return resized.reshape(*shape[:2], *array.shape[2:])


def downsample_mean(array: Array, factor: int) -> Array:
    """Return the mean of each square block. The last row and column pad incomplete blocks."""
    if factor == 1:
        return array
    rows, columns = (-(-size // factor) for size in array.shape[:2])
    if array.shape[:2] != (rows * factor, columns * factor):
        padding = 0, rows * factor - array.shape[0], 0, columns * factor - array.shape[1]
        padded = cv2.copyMakeBorder(array, *padding, cv2.BORDER_REPLICATE)
        array = padded.reshape(rows * factor, -1, *array.shape[2:])
    return resize_array(array, (rows, columns), cv2.INTER_AREA)


def downsample_mask(mask: PlaneMask, factor: int) -> Mask:
    """Return whether each square block contains a set pixel."""
    if isinstance(mask, WindowedArray):
        return mask.downsampled.get_or_compute(
            factor,
            lambda: reduce_tiles(
                mask,
                get_full_window(mask.shape),
                factor,
                lambda x: [downsample_mask(mask[x], factor)],
            )[0],
        )
    if factor == 1:
        return mask
    merged_rows = mask[::factor].copy()
    for offset in range(1, factor):
        rows = mask[offset::factor]
        merged_rows[: len(rows)] |= rows
    return np.logical_or.reduceat(merged_rows, range(0, mask.shape[1], factor), axis=1)


def upsample_nearest(grid: Array, factor: int, window: Window) -> Array:
    """Return `window` of `grid` with each element repeated `factor` times along both axes."""
    blocks = grid[downscale_window(window, factor)]
    rows, columns = (slice(x.start % factor, x.start % factor + x.stop - x.start) for x in window)
    return blocks.repeat(factor, 1)[:, columns].repeat(factor, 0)[rows]


def upsample_bilinear(field: Array, factor: int, shape: tuple[int, ...]) -> Array:
    """Upsample by exactly `factor`, and crop to the rows and columns of `shape`."""
    upsampled = resize_array(field, (len(field) * factor, field.shape[1] * factor))
    return upsampled[: shape[0], : shape[1]]


def sample_bilinear(field: Floats, rows: Array, columns: Array) -> Floats:
    """Interpolate at the grid of ascending fractional indices `rows` x `columns`."""
    first_column = max(0, int(columns[0]))
    field = field[:, first_column : int(columns[-1]) + 2]
    for axis, positions in enumerate((rows, columns - first_column)):
        positions = positions.clip(0, field.shape[axis] - 1)
        lower = positions.astype(int)
        weight = (positions - lower).astype(np.float32).reshape(-1, *[1] * (field.ndim - axis - 1))
        start = field.take(lower, axis)
        field = start + weight * (field.take(lower + 1, axis, mode="clip") - start)
    return field


def map_upsampled_strips(
    field: Floats,
    factor: int,
    field_window: Window,
    window: Window,
    process: Callable[[Window, Floats], None],
    transform: Callable[[Floats], Floats] = lambda values: values,
) -> None:
    """Upsample `field`, which covers `field_window`, and call ``process(strip, values)``.

    Only `window` is visited, and each strip is relative to it. Regions where `field` is zero are
    skipped. `transform` is applied before interpolation.
    """
    if not (overlap := intersect_windows(field_window, window)):
        return
    target = offset_window(overlap, field_window)
    cell_rows, cell_columns = downscale_window(target, factor)
    halo = int(factor > 1)

    def process_strip(strip: slice) -> None:
        rows = slice(cell_rows.start + strip.start, cell_rows.start + strip.stop)
        cells = pad_window((rows, cell_columns), halo, field.shape)
        values = field[cells]
        nonzero = np.flatnonzero(values.any(0).reshape(values.shape[1], -1).any(1))
        if not nonzero.size:
            return
        first, last = max(0, int(nonzero[0]) - halo), int(nonzero[-1]) + 1 + halo
        values = transform(values[:, first:last])
        if halo:
            values = resize_array(values, (len(values) * factor, values.shape[1] * factor))
        left = (cells[1].start + first) * factor
        columns = slice(left, left + values.shape[1])
        own_rows = slice(rows.start * factor, rows.stop * factor)
        if visible := intersect_windows((own_rows, columns), target):
            origin = slice(cells[0].start * factor, None), columns
            absolute = offset_window(visible, field_window, 1)
            process(offset_window(absolute, window), values[offset_window(visible, origin)])

    row_pixels = (cell_columns.stop - cell_columns.start) * factor**2
    map_strips(cell_rows.stop - cell_rows.start, row_pixels, process_strip)
