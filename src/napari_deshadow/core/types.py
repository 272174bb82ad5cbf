"""Type aliases for arrays and regions, and the arithmetic of rectangular windows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
Index = tuple[int, ...]
"""The index of a plane in a stack; empty for a single image."""
Point = tuple[int, int]
"""(row, column)."""
Window = tuple[slice, slice]
"""A row slice and a column slice, each with an explicit start and stop."""
Progress = Callable[[float], object]
"""Receives the completed fraction, from 0 to 1. It may raise to cancel."""


def ignore_progress(fraction: float) -> None:
    """The default `Progress` callback."""


def is_lazy(data: Any) -> bool:
    """Return whether `data` is a dask, zarr or other chunked array."""
    return getattr(data, "chunks", None) is not None


def get_full_window(shape: Sequence[int]) -> Window:
    return slice(0, shape[0]), slice(0, shape[1])


def get_window_shape(window: Window) -> tuple[int, int]:
    return window[0].stop - window[0].start, window[1].stop - window[1].start


def intersect_windows(first: Window, second: Window) -> Window | None:
    """Return the intersection, or None if it is empty."""
    rows, columns = (
        slice(max(a.start, b.start), min(a.stop, b.stop))
        for a, b in zip(first, second, strict=True)
    )
    return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None


def offset_window(window: Window, parent: Window, sign: int = -1) -> Window:
    """Return `window` relative to the corner of `parent`. `sign=1` is the inverse."""
    rows, columns = (
        slice(x.start + sign * origin.start, x.stop + sign * origin.start)
        for x, origin in zip(window, parent, strict=True)
    )
    return rows, columns


def pad_window(window: Window, padding: int, shape: Sequence[int]) -> Window:
    """Extend `window` by `padding` pixels on each side, clipped to `shape`."""
    rows, columns = (
        slice(max(0, x.start - padding), min(size, x.stop + padding))
        for x, size in zip(window, shape, strict=False)
    )
    return rows, columns


def downscale_window(window: Window, factor: int) -> Window:
    """Return the indices of the `factor` x `factor` blocks that `window` intersects."""
    rows, columns = (slice(x.start // factor, -(-x.stop // factor)) for x in window)
    return rows, columns


def upscale_window(blocks: Window, factor: int, shape: Sequence[int]) -> Window:
    """Return the pixels of `factor` x `factor` blocks, clipped to `shape`."""
    rows, columns = (
        slice(x.start * factor, min(size, x.stop * factor))
        for x, size in zip(blocks, shape, strict=False)
    )
    return rows, columns


def split_window(window: Window, tile_size: int) -> Iterator[Window]:
    """Yield the square tiles of `window`, in row-major order."""
    rows, columns = (
        [slice(i, min(x.stop, i + tile_size)) for i in range(x.start, x.stop, tile_size)]
        for x in window
    )
    return product(rows, columns)
