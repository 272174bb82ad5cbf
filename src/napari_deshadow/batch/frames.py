"""Process a directory of frames as one series, with only a few frames in memory."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dask.base
import numpy as np

from napari_deshadow.core.errors import ImageFileError, InputError
from napari_deshadow.core.photo import Photo
from napari_deshadow.core.types import Array, Index, Window, is_lazy
from napari_deshadow.io.discovery import get_natural_sort_key
from napari_deshadow.io.photos import read_photo
from napari_deshadow.pipeline.execution.lazy import create_lazy_stacks
from napari_deshadow.pipeline.result import Result

MaskReader = Callable[..., Array | None]
"""Takes a path and the keyword `photo`."""


def is_single_frame(photo: Photo) -> bool:
    """Return whether `photo` is one image in memory. A multi-page file is a series of its own."""
    axis_count = 2 + (photo.has_channels or photo.has_bands)
    return photo.pixels.ndim == axis_count and not is_lazy(photo.pixels)


class FrameSeries:
    """Each directory's files in natural order. A frame of another shape or dtype is a scene cut."""

    def __init__(
        self,
        paths: Iterable[Path],
        mask_readers: Sequence[MaskReader],
        process_frames: Callable[[Photo, Any, Any], Result],
    ) -> None:
        """`process_frames` takes a lazy stack of frames, and one for each of `mask_readers`."""
        self._paths = sorted(paths, key=get_natural_sort_key)
        self._mask_readers, self._process_frames = mask_readers, process_frames
        self._series: tuple[object, dict[Path, int], Result] | None = None
        self._decoded_pixels: dict[Path, Array] = {}

    def compute_frame(self, path: Path, photo: Photo, masks: Sequence[Array | None]) -> Result:
        """Return the result of `photo`, which was read from `path` and is not decoded again."""
        pixels = photo.pixels
        self._decoded_pixels = {path: pixels}
        mask_shapes = [None if mask is None else mask.shape for mask in masks]
        key = path.parent, pixels.shape, pixels.dtype, photo.levels, photo.linear, mask_shapes
        if not (self._series and self._series[0] == key):
            paths = [other for other in self._paths if other.parent == path.parent]
            frames = replace(photo, pixels=_stack_files(paths, pixels, self._read_pixels))
            mask_stacks = (
                None if mask is None else _stack_files(paths, mask, partial(read, photo=photo))
                for mask, read in zip(masks, self._mask_readers, strict=True)
            )
            indices = {other: index for index, other in enumerate(paths)}
            self._series = key, indices, self._process_frames(frames, *mask_stacks)
        _, indices, result = self._series
        planes = [array[indices[path]] for array in (result.image, result.soft_mask, result.mask)]
        image, soft_mask, mask = dask.base.compute(*planes, scheduler="synchronous")
        return replace(result, image=image, soft_mask=soft_mask, mask=mask)

    def _read_pixels(self, path: Path) -> Array:
        pixels = self._decoded_pixels.get(path)
        return read_photo(path).pixels if pixels is None else pixels


def _stack_files(
    paths: Sequence[Path], template: Array, read_file: Callable[[Path], Array | None]
) -> Any:
    """Stack the files lazily. One that is unreadable or does not match `template` gives zeros."""
    shape, dtype = template.shape, template.dtype

    def read_frame(index: Index, _: Window) -> list[Array]:
        try:
            pixels = read_file(paths[index[0]])
        except (ImageFileError, InputError):  # reported when the batch reaches that file
            pixels = None
        if pixels is None or (pixels.shape, pixels.dtype) != (shape, dtype):
            pixels = np.zeros(shape, dtype)
        return [pixels]

    return create_lazy_stacks(read_frame, (len(paths), *shape[:2]), [(shape[2:], dtype)])[0]
