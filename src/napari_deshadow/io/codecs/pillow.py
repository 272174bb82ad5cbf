"""Functions shared by the codecs that use Pillow."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from napari_deshadow.core.limits import check_plane_size
from napari_deshadow.core.photo import Array, Photo
from napari_deshadow.io.metadata import exif

_override_lock = threading.RLock()


@contextmanager
def override_attribute(module: object, name: str, value: object) -> Iterator[None]:
    """Set a library's global option for the duration of the block, under a lock."""
    with _override_lock:
        previous_value = getattr(module, name)
        setattr(module, name, value)
        try:
            yield
        finally:
            setattr(module, name, previous_value)


def open_image(data: bytes, file_format: str) -> Any:
    """Parse the header, and check the size against this package's limit instead of Pillow's."""
    with override_attribute(Image, "MAX_IMAGE_PIXELS", None):
        try:
            image = Image.open(io.BytesIO(data), formats=[file_format])
        except Image.UnidentifiedImageError:
            raise ValueError(f"it is a corrupt {file_format} file") from None
    check_plane_size(image.height, image.width)
    # A phone's JPEG is often an MPO, whose other frames are previews and depth maps.
    if file_format != "JPEG" and getattr(image, "n_frames", 1) > 1:
        raise ValueError("it is an animation; save its frames as a multi-page TIFF")
    return image


def decode_pixels(image: Image.Image) -> Array:
    if image.mode in ("P", "PA") or "transparency" in image.info:
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    return np.asarray(image.convert("L") if image.mode == "1" else image)


def create_photo(image: Image.Image, pixels: Array, file_format: str) -> Photo:
    """Combine `pixels` with the metadata of `image`."""
    exif_block, orientation, dpi = image.info.get("exif"), 1, image.info.get("dpi")
    with suppress(*exif.PARSE_ERRORS):
        orientation = int(image.getexif().get(exif.ORIENTATION, 1))
    return Photo(
        pixels,
        has_channels=pixels.ndim == 3,
        format=file_format,
        orientation=orientation,
        icc_profile=image.info.get("icc_profile"),
        exif=exif_block if isinstance(exif_block, bytes) else None,
        xmp=image.info.get("xmp"),
        dpi=dpi and (float(dpi[0]), float(dpi[1])),
        background=tuple((image.getpalette() or ())[:3]) or None,
    )


def get_save_options(
    photo: Photo, names: tuple[str, ...] = ("icc_profile", "exif", "xmp", "dpi")
) -> dict[str, Any]:
    """Return the non-empty attributes among `names`, as keywords for `Image.save`."""
    options = {name: value for name in names if (value := getattr(photo, name))}
    max_dpi = 65_535 if photo.format == "JPEG" else 5e7  # the width of the header field
    if not all(0 < value <= max_dpi for value in options.get("dpi", ())):
        del options["dpi"]
    return options


def encode_image(image: Image.Image, file_format: str, **options: Any) -> bytes:
    """Encode in memory, since Pillow does not detect a partial write to a full disk."""
    # A progressive JPEG must fit in one buffer, and Pillow's estimate is too small for noise.
    buffer_size = min(8 * image.width * image.height + 2**24, 2**31 - 1)
    larger_buffer = override_attribute(ImageFile, "MAXBLOCK", buffer_size)
    with larger_buffer if "progressive" in options else nullcontext():
        image.save(buffer := io.BytesIO(), file_format, **options)
    return buffer.getvalue()
