"""Lazy images too large for memory: edited on an overview, and rendered lazily at full size."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_deshadow.core.photo import Photo
from napari_deshadow.core.request import RemovalRequest
from napari_deshadow.core.resampling import upsample_nearest
from napari_deshadow.core.types import Array, Index, Mask
from napari_deshadow.core.windowed import create_mask, load_array
from napari_deshadow.editing.state import EditRequest
from napari_deshadow.widgets.shared.grids import ImageGrid
from napari_deshadow.widgets.shared.mask_layers import LazyMask

if TYPE_CHECKING:
    from napari_deshadow.editing.rendering import Renderer, Rendering

MAX_OVERVIEW_PIXELS = 6_000_000

_check_cancelled: ContextVar[Callable[[], None]] = ContextVar("check", default=lambda: None)


@dataclass(frozen=True)
class _UpscaledRequest(EditRequest):
    """A request whose marks and points are on an overview, for the full-size image."""

    overview_step: int = 1

    def to_removal_request(self, plane_shape: tuple[int, ...], step: int = 1) -> RemovalRequest:
        factor = self.overview_step
        request = super().to_removal_request(tuple(max(1, x // factor) for x in plane_shape))

        def upscale_reader(read_mask: Callable[[Index], Mask]) -> Callable[[Index], Any]:
            def read_upscaled_mask(index: Index) -> Any:
                # The overview lacks the last, partial row and column of blocks.
                mask = np.pad(read_mask(index), ((0, 1), (0, 1)), "edge")
                return create_mask(plane_shape, lambda x: upsample_nearest(mask, factor, x))

            return read_upscaled_mask

        prompts, adjustments = request.prompts.map_masks(upscale_reader), request.adjustments
        if isinstance(self.input_mask, LazyMask) and self.input_mask.source.is_aligned:
            prompts = replace(prompts, mask=self.input_mask.source.get_full_size_plane)
        per_shadow = tuple(
            ((row * factor + factor // 2, column * factor + factor // 2), adjustment)
            for (row, column), adjustment in adjustments.per_shadow
        )
        heal = adjustments.heal and upscale_reader(adjustments.heal)
        adjustments = replace(adjustments, per_shadow=per_shadow, heal=heal)
        return replace(request, prompts=prompts, adjustments=adjustments)


class LargeImage:
    """Creating one reads no pixels. It sets `grid.overview_step`."""

    def __init__(self, photo: Photo, grid: ImageGrid) -> None:
        import dask.array as da

        pixels = da.asarray(photo.pixels)
        self.photo = replace(photo, pixels=pixels.map_blocks(_pass_block, meta=pixels._meta))
        exponent = math.ceil(math.log2(math.prod(photo.plane_shape) / MAX_OVERVIEW_PIXELS) / 2)
        self._step = grid.overview_step = 2 ** max(1, exponent)
        factor = 1
        if grid.layer.multiscale and not (
            np.ma.isMaskedArray(pixels._meta) or grid.orientation > 1
        ):
            factor, level = self._find_pyramid_level(grid)
            pixels = da.asarray(level)
        stride = self._step // factor
        samples = (np.s_[(stride - 1) // 2 : size * stride : stride] for size in grid.plane_shape)
        key = (*[slice(None)] * (len(grid.shape) - 2), *samples)
        self.overview = replace(photo, pixels=pixels[key])

    def _find_pyramid_level(self, grid: ImageGrid) -> tuple[int, Any]:
        """Return the coarsest level that the overview can be sampled from, and its factor."""
        levels = {}
        for level in map(grid.roll_axes, grid.layer.data):
            shape = level.shape[: len(grid.shape)]
            factor = round(grid.full_shape[-1] / shape[-1])
            errors = np.subtract(shape[-2:], np.floor_divide(grid.full_shape[-2:], factor))
            if shape[:-2] == grid.shape[:-2] and self._step % factor == 0 and {*errors} <= {0, 1}:
                levels[factor] = level
        return max(levels), levels[max(levels)]

    @cached_property
    def _renderer(self) -> "Renderer":
        from napari_deshadow.editing.rendering import Renderer

        return Renderer(self.photo)

    def render(self, request: EditRequest) -> "Rendering":
        """Return lazy full-size arrays for a request on the overview. For a worker thread."""
        return self._renderer.render(_UpscaledRequest(**vars(request), overview_step=self._step))


def compute_cancellably(array: Any, check_cancelled: Callable[[], None]) -> Array:
    """Compute part of a `LargeImage`'s result, calling `check_cancelled` at each chunk read."""
    token = _check_cancelled.set(check_cancelled)
    try:
        return load_array(array)
    finally:
        _check_cancelled.reset(token)


def _pass_block(block: Array) -> Array:
    _check_cancelled.get()()
    return block
