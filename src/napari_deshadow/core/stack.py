"""`Stack`: an input array of any dtype and shape, as a sequence of planes.

In a multispectral image, the last leading axis holds bands. The planes that differ only in their
band form one *frame*, which has one selection. Otherwise each plane is a frame.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from napari_deshadow.core import limits
from napari_deshadow.core.cache import LruCache
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.levels import Levels, estimate_levels
from napari_deshadow.core.options import DEFAULT_OPTIONS, RemovalOptions
from napari_deshadow.core.photo import Photo
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.types import Array, Index, Window, get_full_window, is_lazy
from napari_deshadow.core.windowed import WindowedArray, load_array, subsample_array

_MAX_TRAILING_BANDS = 15
_SAMPLE_SIDE = 256
"""Black and white are estimated from about this many pixels squared."""


class Stack:
    """Validates an image's dtype and shape without reading its pixels."""

    def __init__(self, image: Any, options: RemovalOptions = DEFAULT_OPTIONS) -> None:
        """`image` is an array, or a `Photo`, whose metadata are the defaults of `options`."""
        photo = image if isinstance(image, Photo) else None
        pixels = photo.pixels if photo else image
        self.input_data = self.data = pixels if is_lazy(pixels) else load_array(pixels)
        shape, dtype = self.data.shape, np.dtype(self.data.dtype)
        if dtype.kind not in "iuf" or len(shape) < 2:
            raise InputError(
                "The image must be an array of integers or floats with rows and columns; got "
                f"{type(pixels).__name__} of {dtype} with shape {shape}."
            )
        if 0 in shape:
            raise InputError(f"The image is empty: its shape is {shape}.")
        self.linear = bool(photo and photo.linear) if options.linear is None else options.linear
        self._levels: Levels | None = options.data_range or (photo.levels if photo else None)
        if not self._levels and dtype == np.uint8:
            self._levels = 0.0, 255.0
        rgb = False if options.rgb is None and photo and not photo.has_channels else options.rgb
        self.color_bands = options.bands or (photo.color_bands if photo else None)
        self.has_bands = bool(options.bands or (photo and photo.has_bands and len(shape) > 2))
        self.has_trailing_bands = bool(options.bands) and _has_short_last_axis(shape, rgb)
        if self.has_trailing_bands:
            self.data = np.moveaxis(_to_dask(self.data) if is_lazy(pixels) else self.data, -1, -3)
        self.has_channels = not self.has_bands and _has_channel_axis(shape, rgb)
        self.shape: tuple[int, ...] = self.data.shape[: len(shape) - self.has_channels]
        """Leading axes, rows and columns."""
        self.plane_shape, self.leading_shape = self.shape[-2:], self.shape[:-2]
        self.frame_shape = self.leading_shape[: len(self.leading_shape) - self.has_bands]
        """The leading axes without the band axis."""
        self.band_count = self.leading_shape[-1] if self.has_bands and len(shape) > 2 else 1
        if self.has_bands and self.color_bands and max(self.color_bands) >= self.band_count:
            raise InputError(
                f"The color bands include band {max(self.color_bands) + 1} (index "
                f"{max(self.color_bands)}), but an image of shape {shape} has {self.band_count}."
            )
        limits.check_plane_size(*self.plane_shape, lazy=is_lazy(self.data))
        self.is_chunked = limits.is_chunked(self.data, self.plane_shape)
        self._planes: LruCache[Plane] = LruCache(2 + self.has_bands)

    def get_frame_index(self, index: Index) -> Index:
        return index[: len(self.frame_shape)]

    def get_band(self, index: Index) -> int | None:
        """Return the band of a plane that needs a correction of its own, and otherwise None."""
        return index[-1] if self.has_bands and index[-1] not in (self.color_bands or ()) else None

    def get_plane(self, index: Index) -> Plane:
        """Return the plane at `index`: in memory, or windowed if the stack `is_chunked`."""
        if self.has_bands and self.color_bands and index[-1] in self.color_bands:
            channel, rgb = self.color_bands.index(index[-1]), self.get_frame_plane(index[:-1])
            source = self._open_source(1, lambda x: self._read_window(index, x))
            return replace(rgb, source=source, color_index=channel)
        channel_count = self.data.shape[-1] if self.has_channels else 1
        return self._open_plane(index, channel_count, lambda x: self._read_window(index, x))

    def get_frame_plane(self, frame_index: Index) -> Plane:
        """Return the plane that the detector sees: the color bands, or the mean of all bands."""
        if not self.has_bands:
            return self.get_plane(frame_index)

        def read_window(window: Window) -> Array:
            if self.color_bands:
                bands = [self._read_window((*frame_index, x), window) for x in self.color_bands]
                is_masked = np.ma.isMaskedArray(bands[0])
                return np.asanyarray((np.ma if is_masked else np).concatenate(bands, -1))
            samples = load_array(self.data, (*frame_index, slice(None), *window))
            with np.errstate(invalid="ignore"):  # infinities stay missing
                return np.asanyarray(samples.mean(0).astype(samples.dtype))[..., None]

        return self._open_plane(frame_index, 3 if self.color_bands else 1, read_window)

    def get_estimation_plane(self, frame_index: Index, band: int | None) -> Plane:
        """Return the plane on which a correction is estimated. `band` is from `get_band`."""
        if band is None:
            return self.get_frame_plane(frame_index)
        return self.get_plane((*frame_index, band))

    def merge_band_masks(self, masks: Any) -> Any:
        """Reduce the band axis of `masks` if the input has its bands last, like channels."""
        return masks.max(-3) if self.has_trailing_bands else masks

    def _read_window(self, index: Index, window: Window) -> Array:
        pixels = load_array(self.data, (*index, *window))
        return pixels if self.has_channels else pixels[..., None]

    def _open_source(self, channel_count: int, read_window: Callable[[Window], Array]) -> Any:
        if self.is_chunked:
            return WindowedArray((*self.plane_shape, channel_count), read_window)
        return read_window(get_full_window(self.plane_shape))

    def _open_plane(
        self, key: Index, channel_count: int, read_window: Callable[[Window], Array]
    ) -> Plane:
        def create_plane() -> Plane:
            source = self._open_source(channel_count, read_window)
            return Plane(source, *self._levels or self._estimate_levels(source), self.linear)

        return self._planes.get_or_compute(key, create_plane)

    def _estimate_levels(self, source: Any) -> Levels:
        step = max(1, int(math.sqrt(math.prod(self.plane_shape)) / _SAMPLE_SIDE))
        filled = WindowedArray(source.shape, lambda window: np.ma.filled(source[window], 0))
        sample = Plane(subsample_array(filled, step), 0, 1)
        missing = sample.find_missing()
        values = sample.colors if missing is None else sample.colors[~missing]
        return estimate_levels(values.ravel(), self.linear)


def _to_dask(data: Any) -> Any:
    import dask.array as da

    return da.asarray(data)


def _has_short_last_axis(shape: tuple[int, ...], rgb: bool | None) -> bool:
    if rgb is False or len(shape) < 3:
        return False
    return shape[-1] <= 4 or shape[-1] < min(_MAX_TRAILING_BANDS + 1, *shape[-3:-1])


def _has_channel_axis(shape: tuple[int, ...], rgb: bool | None) -> bool:
    is_short = _has_short_last_axis(shape, rgb)
    if rgb and not (is_short and shape[-1] in (3, 4)):
        raise InputError(f"rgb=True needs a last axis of 3 or 4, but the shape is {shape}.")
    if is_short and shape[-1] > 4:
        raise InputError(
            f"An image of shape {shape} has a last axis of {shape[-1]}, which is neither gray nor "
            "color. If those are bands, pass bands=(red, green, blue). Otherwise pass rgb=False, "
            "which takes the last two axes as rows and columns."
        )
    return is_short
