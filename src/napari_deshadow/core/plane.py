"""`Plane`: one 2-D image with its channels, its intensity range and its transfer curve."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_deshadow.core.levels import encode_srgb
from napari_deshadow.core.resampling import downsample_mean, map_strips
from napari_deshadow.core.types import Array, Floats, Mask, Window, get_full_window
from napari_deshadow.core.windowed import reduce_tiles, subsample_array


@dataclass(frozen=True, eq=False)
class Plane:
    source: Any
    """(rows, columns, channels) in the input's dtype: an array, masked or not, or windowed."""
    black: float
    white: float
    linear: bool = False
    """Whether the values are proportional to light. The networks see them gamma-encoded."""
    color_index: int | None = None
    """0, 1 or 2 if this single-channel plane is the red, green or blue band of an image."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape[0], self.source.shape[1]

    @property
    def pixels(self) -> Array:
        """The samples of a plane in memory, as a plain array."""
        return np.asarray(self.source)

    @property
    def color_count(self) -> int:
        return 1 if self.source.shape[2] < 3 else 3

    @property
    def colors(self) -> Array:
        """`pixels` without the alpha channel."""
        return self.pixels[..., : self.color_count]

    def crop(self, window: Window | slice) -> "Plane":
        """Return a window, or a range of rows, in memory."""
        return replace(self, source=self.source[window])

    def subsample(self, step: int) -> "Plane":
        return replace(self, source=subsample_array(self.source, step))

    def replace_pixels(self, pixels: Array) -> "Plane":
        """Return a plane that shares memory with `pixels`, and has this plane's masked samples."""
        if np.ma.isMaskedArray(self.source):
            pixels = np.ma.MaskedArray(pixels, np.ma.getmask(self.source))
        return replace(self, source=pixels)

    def find_missing(self) -> Mask | None:
        """Return the transparent, masked and non-finite pixels, or None if there are none."""
        pixels, masks = self.pixels, []
        if pixels.shape[2] in (2, 4):
            masks.append(pixels[..., -1] == 0)
        if pixels.dtype.kind == "f" and not (is_finite := np.isfinite(pixels)).all():
            masks.append(~is_finite.all(-1))
        if np.ma.is_masked(self.source):
            masks.append(self.source.mask[..., : self.color_count].all(-1))
        return missing if masks and (missing := np.logical_or.reduce(masks)).any() else None

    def reduce_channels(self, log_gain: Floats) -> Floats:
        """Return the channels of an RGB `log_gain` that apply to this plane."""
        if log_gain.shape[-1] == self.color_count:
            return log_gain
        if self.color_index is None:
            return np.asarray(log_gain.mean(-1, keepdims=True))
        return log_gain[..., self.color_index, None]

    def downsample(self, factor: int, window: Window | None = None) -> tuple[Floats, Mask]:
        """Return block means as gamma-encoded RGB in 0..1, and the blocks that have no data."""
        window = window or get_full_window(self.shape)
        rgb, missing = reduce_tiles(
            self.source, window, factor, lambda tile: self.crop(tile)._average_blocks(factor)
        )
        return rgb, missing

    def _average_blocks(self, factor: int) -> tuple[Floats, Mask]:
        shape = [-(-size // factor) for size in self.shape]
        rgb, is_empty = np.empty((*shape, 3), np.float32), np.zeros(shape, bool)

        def process_strip(rows: slice) -> None:
            strip = self.crop(slice(rows.start * factor, rows.stop * factor))
            values = strip.colors.astype(np.float32)
            if self.black:
                values -= self.black
            if self.source.dtype != np.uint8:  # so that a hot pixel does not dominate its block
                np.clip(values, 0, self.white - self.black, out=values)
            if (missing := strip.find_missing()) is None:
                means = downsample_mean(values, factor)
            else:
                values[missing] = 0
                fraction = downsample_mean((~missing).astype(np.float32), factor)
                means = downsample_mean(values, factor) / np.maximum(fraction, 1e-6)[..., None]
                is_empty[rows] = fraction == 0
            np.clip(means / np.float32(self.white - self.black), 0, 1, out=rgb[rows])
            if self.linear:
                rgb[rows] = encode_srgb(rgb[rows])

        map_strips(shape[0], shape[1] * factor**2, process_strip)
        return rgb, is_empty
