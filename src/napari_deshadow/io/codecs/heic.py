"""HEIC, through the optional pillow-heif."""

import io
from pathlib import Path
from types import ModuleType

import numpy as np

from napari_deshadow.core.limits import check_plane_size
from napari_deshadow.core.photo import Photo, divide_by_alpha
from napari_deshadow.io.metadata import icc

_MAX_UNTILED_SIDE, _TILE_SIZE = 8192, 640
"""HEVC limits the size of a picture, so a larger image is stored as a grid."""


def _import_pillow_heif() -> ModuleType:
    try:
        import pillow_heif
    except ImportError:
        raise ValueError("HEIC needs the heic extra: napari-deshadow[heic]") from None
    return pillow_heif


def read_file(path: Path) -> Photo:
    """Read the primary image. The decoder applies the orientation and expands depth to 16 bits."""
    file = _import_pillow_heif().open_heif(path.read_bytes(), convert_hdr_to_8bit=False)
    check_plane_size(*file.size)
    _import_pillow_heif().set_orientation(file.info)
    pixels = np.array(file)
    if file.premultiplied_alpha:
        pixels = divide_by_alpha(pixels, pixels.shape[-1] - 1, -1)
    codes = file.info.get("nclx_profile") or {}
    return Photo(
        pixels,
        has_channels=pixels.ndim == 3,
        format="HEIC",
        icc_profile=file.info.get("icc_profile"),
        exif=file.info.get("exif"),
        xmp=file.info.get("xmp"),
        codec_options={"nclx_profile": codes},
        levels=(0, 65535) if pixels.dtype == np.uint16 else None,
        implied_profile=icc.create_cicp_profile(
            codes.get("color_primaries", 1),
            codes.get("transfer_characteristics", 13),
            is_gray=pixels.ndim == 2,
        ),
    )


def write_file(path: Path, photo: Photo, quality: int | None) -> None:
    pixels = photo.pixels
    mode = ("L", "LA", "RGB", "RGBA")[pixels.shape[-1] - 1 if photo.has_channels else 0]
    file = _import_pillow_heif().from_bytes(
        mode + (";16" if pixels.itemsize == 2 else ""), pixels.shape[1::-1], pixels.tobytes()
    )
    metadata = {
        "icc_profile": photo.icc_profile,
        "exif": photo.exif,
        "xmp": photo.xmp,
        **photo.codec_options,
    }
    file.info.update({key: value for key, value in metadata.items() if value})
    tile_size = _TILE_SIZE if max(photo.plane_shape) > _MAX_UNTILED_SIDE else 0
    file.save(buffer := io.BytesIO(), quality=quality or 90, tile_size=tile_size)
    path.write_bytes(buffer.getvalue())
