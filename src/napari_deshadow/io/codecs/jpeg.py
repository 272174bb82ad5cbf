"""JPEG, through Pillow. A result is encoded with its input's quantization tables."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, JpegImagePlugin

from napari_deshadow.core.photo import Photo
from napari_deshadow.io.codecs import pillow
from napari_deshadow.io.metadata import exif, xmp

_MAX_QUANTIZATION_STEP = 8
"""The input's steps reproduce unchanged blocks, but coarse ones degrade a brightened shadow."""
_PHOTOSHOP_PREFIX = b"Photoshop 3.0\0"
_MAX_SEGMENT_BYTES = 65_533


def read_file(path: Path) -> Photo:
    with pillow.open_image(path.read_bytes(), "JPEG") as image:
        pixels = np.asarray(image)
        app1, app13 = ([x for name, x in image.applist if name == key] for key in ("APP1", "APP13"))
        options = {key: image.info[key] for key in ("comment", "progressive") if key in image.info}
        options["qtables"] = [
            [min(step, _MAX_QUANTIZATION_STEP) for step in table]
            for table in image.quantization.values()
        ]
        return replace(
            pillow.create_photo(image, pixels, "JPEG"),
            xmp=xmp.join_segments(app1),
            photoshop=b"".join(x.removeprefix(_PHOTOSHOP_PREFIX) for x in app13) or None,
            codec_options=options | {"subsampling": JpegImagePlugin.get_sampling(image)},
            cmyk=pixels if image.mode == "CMYK" else None,
        )


def _split_segments(prefix: bytes, payload: bytes | None) -> list[bytes]:
    payload, size = (payload or b"").removeprefix(prefix), _MAX_SEGMENT_BYTES - len(prefix)
    return [prefix + payload[offset : offset + size] for offset in range(0, len(payload), size)]


def write_file(path: Path, photo: Photo, quality: int | None) -> None:
    options = {"subsampling": 0, **photo.codec_options}
    if quality or "qtables" not in options:
        options |= {"quality": quality or 95, "qtables": None}
    segments = {
        0xE1: _split_segments(exif.PREFIX, photo.exif) + xmp.split_segments(photo.xmp),
        0xED: _split_segments(_PHOTOSHOP_PREFIX, photo.photoshop),
    }
    options["extra"] = b"".join(
        bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload
        for marker, payloads in segments.items()
        for payload in payloads
    )
    options |= pillow.get_save_options(photo, ("icc_profile", "dpi"))
    if photo.cmyk is None:
        image = Image.fromarray(photo.pixels)
    else:
        image = Image.frombytes("CMYK", photo.pixels.shape[1::-1], photo.pixels.tobytes())
    path.write_bytes(pillow.encode_image(image, "JPEG", **options))
