"""Read and write image files, for scripts, batches, training, evaluation and the widgets."""

import math
import os
import struct
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from napari_deshadow.core import limits
from napari_deshadow.core.atomic import write_atomically
from napari_deshadow.core.errors import (
    DeshadowError,
    ImageFileError,
    InputError,
    OutputExists,
    is_out_of_memory,
)
from napari_deshadow.core.export import ExportOptions
from napari_deshadow.core.masks import binarize_mask
from napari_deshadow.core.photo import Array, Photo, apply_orientation, convert_cmyk_to_rgb
from napari_deshadow.io.codecs import avif, heic, jpeg, png, raw, tiff, webp_bmp
from napari_deshadow.io.discovery import get_file_id
from napari_deshadow.io.export import prepare_photo
from napari_deshadow.io.formats import FORMATS, detect_format
from napari_deshadow.io.metadata import exif, georeference, icc, xmp
from napari_deshadow.io.rgb8 import convert_to_rgb8, estimate_shared_levels

if TYPE_CHECKING:
    from napari_deshadow.pipeline.result import Result

PathLike = str | os.PathLike[str]

_CODECS = {
    "JPEG": jpeg,
    "PNG": png,
    "TIFF": tiff,
    "WEBP": webp_bmp,
    "BMP": webp_bmp,
    "HEIC": heic,
    "AVIF": avif,
    "RAW": raw,
}
_ENCODER_ERRORS = (OSError, ValueError, RuntimeError, EOFError, SyntaxError, struct.error)
_DEFAULT_EXPORT = ExportOptions()


def read_photo(path: PathLike, *, lazy: bool = False) -> Photo:
    """Read an image file upright, at its own bit depth, with all its pages and metadata.

    Parameters
    ----------
    path : path
        A JPEG, PNG, TIFF, WebP, BMP, HEIC, AVIF or camera RAW file.
    lazy : bool
        Return the pixels of a tiled TIFF of over 100 megapixels as a dask array.

    Returns
    -------
    Photo
        The pixels and the metadata. Pass it to `remove_shadows`, and to `write_photo` as `like`.

    Raises
    ------
    DeshadowError
        If the file is missing, corrupt, unsupported or too large.

    Examples
    --------
    >>> import numpy as np
    >>> from napari_deshadow import read_photo, write_photo
    >>> write_photo("deep.png", np.zeros((4, 6, 3), np.uint16))
    >>> photo = read_photo("deep.png")
    >>> photo.format, photo.pixels.shape, photo.pixels.dtype.name
    ('PNG', (4, 6, 3), 'uint16')
    """
    path = Path(path)
    try:
        if not path.stat().st_size:
            raise ValueError("the file is empty")
        if (file_format := detect_format(path)) is None:
            raise ValueError(f"its format is none of {', '.join(_CODECS)}")
        lazy_photo = tiff.read_lazily(path) if lazy and file_format == "TIFF" else None
        photo: Photo = lazy_photo or _CODECS[file_format].read_file(path)
        georeference_files = georeference.read_files(path)
    except MemoryError:
        raise
    except Exception as error:  # each decoder has its own exception types for a corrupt file
        raise ImageFileError(f"Cannot read {path}: {_get_reason(error)}") from error
    pixels = photo.pixels if photo.cmyk is None else convert_cmyk_to_rgb(photo.cmyk)
    if photo.has_channels and not (photo.icc_profile or photo.implied_profile):
        photo.implied_profile = exif.create_implied_profile(exif.read_tags(photo.exif))
    return replace(
        photo,
        pixels=apply_orientation(pixels, photo.orientation, photo.has_channels),
        linear=icc.is_linear(photo.icc_profile or photo.implied_profile),
        path=path,
        georeference_files=georeference_files,
    )


def read_mask(path: PathLike, *, lazy: bool = False) -> Array:
    """Read a mask file as booleans, by the rule that also applies to arrays and layers.

    Parameters
    ----------
    path : path
        An image of 0/1, 0/255, labels, probabilities, or paint on black, white or transparency.
    lazy : bool
        Return a tiled TIFF of over 100 megapixels as a dask array.

    Returns
    -------
    array of bool
        True in shadow, with shape ([pages...,] rows, columns).

    Examples
    --------
    >>> import numpy as np
    >>> from napari_deshadow import read_mask, write_photo
    >>> white, red = (255, 255, 255), (255, 0, 0)
    >>> write_photo("mask.png", np.uint8([[white, red, white]]))
    >>> read_mask("mask.png").tolist()
    [[False, True, False]]
    """
    photo = read_photo(path, lazy=lazy)
    try:
        return binarize_mask(photo)
    except InputError as error:
        raise ImageFileError(f"Cannot read {path}: {error}") from error


def write_photo(
    path: PathLike,
    pixels: "Array | Result",
    like: Photo | None = None,
    *,
    rgb: bool | None = None,
    overwrite: bool = False,
    quality: int | None = None,
    max_size: int | None = None,
    strip_location: bool = False,
) -> None:
    """Write an image atomically, in the format that the suffix of `path` names.

    Parameters
    ----------
    path : path
        An existing file is replaced, except the one that `like` was read from.
    pixels : Result or array
        Upright pixels. A `Result` also stores its record in the file's XMP.
    like : Photo, optional
        The photo that the pixels were made from. Its metadata is kept.
    rgb : bool, optional
        Whether the last axis holds channels. By default as in `like`, or if its length is 2 to 4.
    overwrite : bool
        Allow replacing the file that `like` was read from.
    quality : int, optional
        From 1 to 100, for JPEG, WebP, HEIC and AVIF. It also allows reducing the bit depth, and
        compositing transparency on white, if the format requires that.
    max_size : int, optional
        Downscale so that the longer side has at most this many pixels.
    strip_location : bool
        Remove GPS data, place names and georeferencing from the metadata.

    Returns
    -------
    None

    Raises
    ------
    DeshadowError
        If `path` is `like`'s own file, or the format cannot hold the pixels.

    Examples
    --------
    >>> from napari_deshadow import read_photo, write_photo
    >>> from skimage.data import astronaut
    >>> write_photo("original.png", astronaut())
    >>> photo = read_photo("original.png")
    >>> write_photo("web.jpg", photo.pixels, photo, quality=80, max_size=128, strip_location=True)
    >>> read_photo("web.jpg").pixels.shape
    (128, 128, 3)
    """
    if like and like.path and not overwrite and get_file_id(like.path) == get_file_id(Path(path)):
        raise OutputExists(f"{path} is the original photo. Pass overwrite=True to replace it.")
    try:
        export = ExportOptions(quality=quality, max_size=max_size, strip_location=strip_location)
    except ValidationError as error:
        detail = error.errors()[0]
        raise InputError(f"{detail['loc'][0]}={detail['input']!r}: {detail['msg']}.") from None
    array: Any = getattr(pixels, "image", pixels)
    save_pixels(path, array, like, rgb=rgb, record=getattr(pixels, "record", None), export=export)


def save_pixels(
    path: PathLike,
    pixels: Array,
    like: Photo | None = None,
    *,
    rgb: bool | None = None,
    overwrite: bool = True,
    record: dict[str, Any] | None = None,
    export: ExportOptions = _DEFAULT_EXPORT,
) -> None:
    """Implement `write_photo`, for callers that apply their own output policy.

    Without `overwrite`, any file at `path` raises `OutputExists`. `record` is stored in the XMP.
    """
    path = Path(path)
    file_format = FORMATS.get(path.suffix.lower())
    if like and like.path and like.path.suffix.lower() == path.suffix.lower():
        # A file whose suffix does not match its content keeps its format, unless one is requested.
        file_format = file_format if export.format else like.format
    if file_format is None or file_format == "RAW":
        raise ImageFileError(f"Cannot write {path}: its suffix must be one of {' '.join(FORMATS)}")
    if rgb is None:
        rgb = like.has_channels if like else pixels.ndim > 2 and 2 <= pixels.shape[-1] <= 4
    is_large = math.prod(pixels.shape[-2 - rgb :][:2]) > limits.CHUNKED_MIN_PIXELS
    is_streamed = file_format == "TIFF" and (pixels.ndim == 2 + rgb or is_large)
    if not (hasattr(pixels, "dask") and (is_streamed or export.max_size)):
        pixels = np.asarray(pixels)
    try:
        photo = prepare_photo(Photo(pixels, rgb, file_format, path=path), like, export)
        if record:
            photo.xmp = xmp.set_record(photo.xmp, record)
        with write_atomically(path, overwrite) as temporary_path:
            _CODECS[file_format].write_file(temporary_path, photo, export.quality)
            if like:
                georeference.write_files(photo.georeference_files, path, like, overwrite)
    except _ENCODER_ERRORS as error:
        if isinstance(error, DeshadowError) or is_out_of_memory(error):
            raise
        raise ImageFileError(f"Cannot write {path}: {_get_reason(error)}") from error


def write_soft_mask(
    path: PathLike, soft_mask: Array, *, overwrite: bool = True, max_size: int | None = None
) -> None:
    """Write values in [0, 1] with 16 bits to PNG or TIFF, and with 8 bits to other formats."""
    dtype = np.uint16 if FORMATS.get(Path(path).suffix.lower()) in ("PNG", "TIFF") else np.uint8
    pixels = (np.clip(soft_mask, 0, 1) * np.iinfo(dtype).max + 0.5).astype(dtype)
    save_pixels(
        path, pixels, rgb=False, overwrite=overwrite, export=ExportOptions(max_size=max_size)
    )


def _get_reason(error: Exception) -> object:
    return getattr(error, "strerror", None) or error


def read_rgb8_group(*paths: Path) -> list[Array]:
    """Read images of one scene as 8-bit RGB, with the same black and white levels for all."""
    photos = [read_photo(path) for path in paths]
    levels = estimate_shared_levels(photos)
    return [convert_to_rgb8(photo, levels) for photo in photos]


def read_rgb8(path: Path) -> Array:
    """Read a single-page image as 8-bit RGB, the input type of training and evaluation."""
    return read_rgb8_group(path)[0]
