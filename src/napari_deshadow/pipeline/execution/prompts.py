"""Validate a request's masks against a stack, and read them one frame at a time."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from napari_deshadow.core import limits
from napari_deshadow.core.cache import LruCache
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.masks import binarize_mask
from napari_deshadow.core.photo import Photo
from napari_deshadow.core.request import MaskSource
from napari_deshadow.core.stack import Stack
from napari_deshadow.core.types import Index, is_lazy
from napari_deshadow.core.windowed import (
    PlaneMask,
    WindowedArray,
    create_mask,
    load_array,
    unpack_window,
    wrap_lazy_plane,
)

MaskReader = Callable[[Index], PlaneMask]
"""Returns the mask of the frame at an index. Callers must not modify it."""


def create_mask_reader(stack: Stack, source: MaskSource) -> MaskReader:
    """A mask with one plane per band gives the union of those planes."""
    if callable(source):
        read_plane, axis_count = source, len(stack.leading_shape)
    else:
        array = _check_mask(stack, source)
        read_plane, axis_count = _snapshot_planes(array, is_lazy(stack.data)), array.ndim - 2
    cache: LruCache[PlaneMask] = LruCache(2)

    def binarize_planes(index: Index) -> PlaneMask:
        indices = [index]
        if axis_count > len(stack.frame_shape):
            indices = [(*index, band) for band in range(stack.band_count)]
        planes = [_binarize_plane(read_plane(x)) for x in indices]
        return create_mask(
            stack.plane_shape, lambda window: reduce(np.logical_or, (x[window] for x in planes))
        )

    return lambda index: cache.get_or_compute(
        index[:axis_count], lambda: binarize_planes(index[:axis_count])
    )


def _check_mask(stack: Stack, source: Any) -> Any:
    """Return `source` as an array with one plane, or one per frame or plane of `stack`."""
    if isinstance(source, Photo):
        source = binarize_mask(source)
    mask = source if is_lazy(source) else load_array(source)
    if np.dtype(mask.dtype).kind not in "biuf":
        raise InputError(f"The mask must be an array of booleans or numbers, not of {mask.dtype}.")
    shapes = [stack.plane_shape, (*stack.frame_shape, *stack.plane_shape), stack.shape]
    if mask.shape not in shapes and mask.shape[:-1] in shapes and mask.shape[-1] <= 4:
        return binarize_mask(mask, has_channels=True)
    if mask.shape not in shapes:
        expected = " or ".join(map(str, dict.fromkeys(shapes)))
        raise InputError(f"The mask's shape is {mask.shape}, but this image needs {expected}.")
    return mask


def _binarize_plane(plane: Any) -> Any:
    if is_lazy(plane) and limits.is_large(plane.shape):
        return wrap_lazy_plane(binarize_mask(plane))
    return plane if isinstance(plane, WindowedArray) else binarize_mask(load_array(plane))


def _pack_plane(plane: Any) -> WindowedArray:
    """Return a private copy of a mask, at one bit per pixel."""
    bits = np.packbits(binarize_mask(load_array(plane)), -1)
    return WindowedArray(plane.shape, lambda window: unpack_window(bits, window))


def _snapshot_planes(mask: Any, is_deferred: bool) -> Callable[[Index], Any]:
    """Return a reader of planes. If `is_deferred`, it ignores later edits to `mask`."""
    if hasattr(mask, "dask") or (is_lazy(mask) and limits.is_large(mask.shape[-2:])):
        import dask.array as da

        mask = da.asarray(mask).copy()  # copies the graph; these pixels are too many to copy
    elif is_deferred:
        return {x: _pack_plane(mask[x]) for x in np.ndindex(mask.shape[:-2])}.__getitem__
    return lambda index: mask[index]
