"""Planes and masks that are read one window at a time, and never held whole."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from napari_deshadow.core import limits
from napari_deshadow.core.cache import LruCache
from napari_deshadow.core.types import (
    Array,
    Index,
    Mask,
    Window,
    downscale_window,
    get_full_window,
    get_window_shape,
    intersect_windows,
    offset_window,
    split_window,
)

TILE_SIZE = 2048
"""The side of the tiles in which a `WindowedArray` is read, and of a chunked result's chunks."""


@dataclass(frozen=True, eq=False)
class WindowedArray:
    """An array of shape (rows, columns[, channels]) that can be indexed only with a `Window`."""

    shape: tuple[int, ...]
    read_window: Callable[[Window], Array]
    downsampled: LruCache[Array] = field(default_factory=lambda: LruCache(4))
    """Downsampled copies of the whole array, by factor."""

    def __getitem__(self, window: Window) -> Array:
        return self.read_window(window)


PlaneMask = Mask | WindowedArray
"""The mask of one plane. It is a `WindowedArray` only if the plane `is_large`."""


def load_array(data: Any, key: tuple[Any, ...] = ()) -> Array:
    """Return ``data[key]`` in memory. A masked array keeps its mask."""
    data = data[key] if key else data
    if hasattr(data, "dask"):  # the caller may be a dask task, which must not wait for a worker
        data = data.compute(scheduler="synchronous")
    return data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)


def wrap_lazy_plane(data: Any, index: Index = ()) -> WindowedArray:
    return WindowedArray(data.shape[len(index) :], lambda x: load_array(data, (*index, *x)))


def create_mask(shape: tuple[int, ...], read_window: Callable[[Window], Mask]) -> PlaneMask:
    """Evaluate `read_window` on demand for a large plane, and otherwise at once."""
    if limits.is_large(shape):
        return WindowedArray(shape, read_window)
    return read_window(get_full_window(shape))


def preload_window(array: Any, window: Window, loaded: Array) -> Any:
    """Return a view of `array` that serves reads inside `window` from `loaded`, its contents."""
    if not isinstance(array, WindowedArray):
        return array

    def read_window(requested: Window) -> Array:
        is_inside = intersect_windows(requested, window) == requested
        return loaded[offset_window(requested, window)] if is_inside else array[requested]

    return WindowedArray(array.shape, read_window)


def reduce_tiles(
    array: Any, window: Window, factor: int, reduce: Callable[[Window], Sequence[Array]]
) -> Sequence[Array]:
    """Return ``reduce(window)``, which downsamples by `factor`; in tiles if `array` is windowed."""
    tile_size, shape = factor * math.ceil(TILE_SIZE / factor), get_window_shape(window)
    if not isinstance(array, WindowedArray) or max(shape) <= tile_size:
        return reduce(window)
    outputs: list[Array] = []
    reduced_shape = [-(-size // factor) for size in shape]
    for tile in split_window(window, tile_size):
        blocks = reduce(tile)
        outputs = outputs or [np.empty((*reduced_shape, *x.shape[2:]), x.dtype) for x in blocks]
        for output, block in zip(outputs, blocks, strict=True):
            output[downscale_window(offset_window(tile, window), factor)] = block
    return outputs


def subsample_array(array: Any, step: int, window: Window | None = None) -> Array:
    """Return a contiguous copy of ``array[window][::step, ::step]``."""
    window = window or get_full_window(array.shape)
    return reduce_tiles(array, window, step, lambda x: [array[x][::step, ::step].copy()])[0]


def unpack_window(bits: Array, window: Window) -> Mask:
    """Return `window` of a mask whose rows were packed with ``np.packbits``."""
    rows, columns = window
    unpacked = np.unpackbits(bits[rows, columns.start // 8 : -(-columns.stop // 8)], -1)
    return unpacked[:, columns.start % 8 :][:, : columns.stop - columns.start].view(bool)
