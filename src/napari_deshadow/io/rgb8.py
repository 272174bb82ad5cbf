"""Convert photos to gamma-encoded 8-bit RGB, for training, evaluation and thumbnails."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from napari_deshadow.core.errors import ImageFileError
from napari_deshadow.core.levels import Levels, estimate_levels, normalize_pixels
from napari_deshadow.core.photo import Array, Photo


def get_color_channels(photo: Photo) -> Array:
    """Return an array of shape (rows, columns, 3) in which no-data samples are 0."""
    pixels = np.ma.filled(photo.pixels, 0)
    if photo.has_bands and pixels.ndim == 3:
        pixels = np.moveaxis(pixels, 0, -1)
    elif photo.is_multipage:
        raise ImageFileError(f"{photo.path} has several pages; a dataset needs one image per file.")
    pixels = np.atleast_3d(pixels)
    if photo.color_bands:
        return pixels[..., list(photo.color_bands)]
    return pixels[..., :3] if pixels.shape[-1] > 2 else pixels[..., [0, 0, 0]]


def estimate_shared_levels(photos: Sequence[Photo]) -> dict[np.dtype, Levels]:
    """Return, for each dtype, the range that spans all the photos without `levels` of their own."""
    shared_levels: dict[np.dtype, Levels] = {}
    for photo in photos:
        if photo.levels is None and (dtype := photo.pixels.dtype) != np.uint8:
            black, white = estimate_levels(get_color_channels(photo)[::4, ::4], stretch=False)
            min_black, max_white = shared_levels.get(dtype, (black, white))
            shared_levels[dtype] = min(black, min_black), max(white, max_white)
    return shared_levels


def quantize_pixels(pixels: Array, levels: Levels, linear: bool, dtype: str = "uint8") -> Array:
    """Map `levels` to the full range of the unsigned `dtype`, gamma-encoded. NaN becomes 0."""
    values = np.nan_to_num(normalize_pixels(pixels, levels, linear), copy=False).clip(0, 1)
    return np.ascontiguousarray(np.rint(np.iinfo(dtype).max * values), dtype)


def convert_to_rgb8(photo: Photo, shared_levels: dict[np.dtype, Levels]) -> Array:
    """Scale by `photo.levels`, or else by `shared_levels`, or else by estimated levels."""
    pixels = get_color_channels(photo)
    if pixels.dtype == np.uint8 and not photo.linear:
        return np.ascontiguousarray(pixels)
    levels_by_dtype = estimate_shared_levels([photo]) | shared_levels
    levels = photo.levels or levels_by_dtype.get(pixels.dtype, (0, 255))
    return quantize_pixels(pixels, levels, photo.linear)


def create_thumbnail(photo: Photo, max_side: int) -> Array:
    """Return the first page as 8-bit RGB, with a longer side of at most `max_side` pixels."""
    pixels, scale = photo.pixels, min(1, max_side / max(photo.plane_shape))
    while pixels.ndim > 2 + (photo.has_channels or photo.has_bands):
        pixels = pixels[0]
    rgb = convert_to_rgb8(replace(photo, pixels=pixels), {})
    size = [max(1, round(side * scale)) for side in rgb.shape[1::-1]]
    return np.asarray(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA))
