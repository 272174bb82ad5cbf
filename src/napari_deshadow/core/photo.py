"""A decoded image file, and the pixel conversions that all formats share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_deshadow.core.levels import Levels

Array = NDArray[Any]

# By EXIF orientation: whether to transpose, and then the row step and the column step.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


@dataclass
class Photo:
    """A decoded image with its metadata, as `read_photo` returns it.

    Parameters
    ----------
    pixels : array
        Upright pixels at the file's bit depth, of shape ([pages...,] rows, columns[, channels]).
        A masked array if the file marks samples as no-data.
    has_channels : bool
        Whether the last axis of `pixels` holds channels.
    format : str
        "JPEG", "PNG", "TIFF", "WEBP", "BMP", "HEIC", "AVIF" or "RAW".
    orientation : int
        The EXIF orientation that was applied to the stored pixels.
    icc_profile, exif, xmp : bytes, optional
        The file's metadata blocks.
    dpi : (float, float), optional
        The horizontal and vertical resolution of the stored pixels.
    background : tuple of int, optional
        The color at index 0 of the file's palette.
    codec_options : dict
        Encoder options that apply only to `format`.
    cmyk : array, optional
        The stored samples of a CMYK file, whose `pixels` are RGB.
    nodata : float, optional
        The GeoTIFF no-data value.
    path : Path, optional
        The file that was read.
    levels : (float, float), optional
        The black and white levels, if the file defines them. Otherwise they are estimated.
    linear : bool
        Whether the values are proportional to light, as opposed to gamma-encoded.
    has_bands : bool
        Whether the axis before the rows holds spectral bands of one image.
    color_bands : (int, int, int), optional
        The indices of the red, green and blue bands, if the file's tags identify them.
    implied_profile : bytes, optional
        An ICC profile equivalent to the file's other color tags.
    photoshop : bytes, optional
        Photoshop image resources, which hold IPTC captions and keywords.
    georeference_files : dict of Path to bytes
        The content of the world file, ``.prj`` and ``.aux.xml`` that accompany the file.

    Examples
    --------
    >>> import numpy as np
    >>> from napari_deshadow import Photo
    >>> photo = Photo(np.zeros((4, 6, 3), np.uint16), True, "TIFF", linear=True)
    >>> photo.plane_shape, photo.is_multipage
    ((4, 6), False)
    """

    pixels: Array
    has_channels: bool
    format: str
    orientation: int = 1
    icc_profile: bytes | None = None
    exif: bytes | None = None
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None
    background: tuple[int, ...] | None = None
    codec_options: dict[str, Any] = field(default_factory=dict)
    cmyk: Array | None = None
    nodata: float | None = None
    path: Path | None = None
    levels: Levels | None = None
    linear: bool = False
    has_bands: bool = False
    color_bands: tuple[int, int, int] | None = None
    implied_profile: bytes | None = None
    photoshop: bytes | None = None
    georeference_files: dict[Path, bytes] = field(default_factory=dict)

    @property
    def plane_shape(self) -> tuple[int, ...]:
        """The row count and the column count."""
        return self.pixels.shape[-3:-1] if self.has_channels else self.pixels.shape[-2:]

    @property
    def is_multipage(self) -> bool:
        """Whether `pixels` has an axis of pages or bands before the rows."""
        return self.pixels.ndim > 2 + self.has_channels


def apply_orientation(
    pixels: Array, orientation: int, has_channels: bool, *, inverse: bool = False
) -> Array:
    """Transform stored pixels to upright ones by their EXIF `orientation`, or the `inverse`."""
    if orientation not in _ORIENTATIONS:
        return pixels
    is_transposed, row_step, column_step = _ORIENTATIONS[orientation]
    if is_transposed:
        pixels = pixels.swapaxes(-2 - has_channels, -1 - has_channels)
        if inverse:
            row_step, column_step = column_step, row_step
    steps = np.s_[::row_step, ::column_step, :][: 2 + has_channels]
    return pixels[(..., *steps)].copy()


def expand_bit_depth(pixels: Array, bit_depth: int) -> Array:
    """Scale unsigned samples of `bit_depth` bits to the full range of their dtype."""
    lookup_table = np.linspace(0, np.iinfo(pixels.dtype).max, 2**bit_depth).round()
    return np.asarray(lookup_table.astype(pixels.dtype)[pixels])


def divide_by_alpha(samples: Array, color_count: int, alpha_index: int) -> Array:
    """Convert the first `color_count` samples from premultiplied to straight alpha."""
    alpha = samples[..., [alpha_index]]
    color = samples[..., :color_count] / np.where(alpha > 0, alpha, 1).astype(np.float32)
    if samples.dtype.kind != "f":
        color = np.rint(color.clip(0, 1) * float(np.iinfo(samples.dtype).max))
    return np.concatenate([color.astype(samples.dtype), samples[..., color_count:]], -1)


def convert_cmyk_to_rgb(cmyk: Array) -> Array:
    """Convert without a color profile. A fifth channel is preserved as alpha."""
    max_value = np.iinfo(cmyk.dtype).max
    brightness = (max_value - cmyk[..., 3:4]) / np.float32(max_value)
    rgb = np.rint((max_value - cmyk[..., :3]) * brightness).astype(cmyk.dtype)
    return np.concatenate([rgb, cmyk[..., 4:]], -1)


def convert_rgb_to_cmyk(pixels: Array, original_cmyk: Array) -> Array:
    """Invert `convert_cmyk_to_rgb`, preserving unchanged pixels and the fraction of black ink."""
    rgb, alpha, original_cmyk = pixels[..., :3], pixels[..., 3:], original_cmyk[..., :4]
    max_value = np.iinfo(original_cmyk.dtype).max
    original_rgb, brightest = convert_cmyk_to_rgb(original_cmyk), rgb.max(-1, keepdims=True)
    gain = (brightest + np.float32(1)) / (original_rgb.max(-1, keepdims=True) + np.float32(1))
    brightness = (max_value - original_cmyk[..., 3:]) * gain
    brightness = np.clip(brightness, np.maximum(brightest, 1), max_value).round()
    cmyk = np.concatenate([max_value - rgb * (max_value / brightness), max_value - brightness], -1)
    is_unchanged = (original_rgb == rgb).all(-1, keepdims=True)
    cmyk = np.where(is_unchanged, original_cmyk, cmyk.round().astype(original_cmyk.dtype))
    return np.concatenate([cmyk, alpha], -1)
