"""AVIF. Pillow reads the metadata and 8 bits; 10 and 12 bits need imagecodecs and OpenCV."""

import re
import struct
from dataclasses import replace
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
from PIL import Image

from napari_deshadow.core.photo import Photo, expand_bit_depth
from napari_deshadow.io.codecs import pillow
from napari_deshadow.io.metadata import exif, icc

_DEFAULT_QUALITY = 90
_CODES = re.compile(rb"(?<=colrnclx)....", re.DOTALL)
"""The code points of the primaries and the transfer curve."""


def read_file(path: Path) -> Photo:
    data = path.read_bytes()
    with pillow.open_image(data, "AVIF") as image:
        flags = data[data.index(b"av1C") + 6]  # of the codec's configuration
        bits = 8 if not flags & 0x40 else 12 if flags & 0x20 else 10
        pixels = imagecodecs.avif_decode(data) if bits > 8 else pillow.decode_pixels(image)
        if pixels.dtype == np.uint8:  # the first configuration may be a gain map's
            photo, bits = pillow.create_photo(image, pixels, "AVIF"), 8
        else:
            photo = replace(
                pillow.create_photo(image, expand_bit_depth(pixels, bits), "AVIF"),
                levels=(0, 65535),
            )
    codes = _CODES.search(data)
    primaries, transfer = struct.unpack(">HH", codes[0]) if codes else (1, 13)
    return replace(
        photo,
        implied_profile=icc.create_cicp_profile(primaries, transfer, not photo.has_channels),
        codec_options={"bits": bits, "codes": codes and codes[0]},
    )


def write_file(path: Path, photo: Photo, quality: int | None) -> None:
    pixels, quality = photo.pixels, quality or _DEFAULT_QUALITY
    if photo.has_channels and pixels.shape[-1] == 2:
        pixels = pixels[..., [0, 0, 0, 1]]
    if pixels.dtype == np.uint8:
        options = pillow.get_save_options(photo, ("icc_profile", "exif", "xmp"))
        data = pillow.encode_image(
            Image.fromarray(pixels),
            "AVIF",
            quality=quality,
            subsampling="4:4:4" if photo.has_channels else "4:0:0",
            **options,
        )
    else:
        bits = 10 if photo.codec_options.get("bits") == 10 else 12
        samples = np.rint(pixels * np.float32((2**bits - 1) / 65535)).astype(np.uint16)
        blocks = {
            cv2.IMAGE_METADATA_EXIF: (photo.exif or b"").removeprefix(exif.PREFIX),
            cv2.IMAGE_METADATA_XMP: photo.xmp,
            cv2.IMAGE_METADATA_ICCP: photo.icc_profile,
        }
        is_encoded, buffer = cv2.imencodeWithMetadata(
            ".avif",
            samples[..., [2, 1, 0, 3][: samples.shape[-1]]] if photo.has_channels else samples,
            [block_type for block_type, block in blocks.items() if block],
            [np.frombuffer(block, np.uint8) for block in blocks.values() if block],
            [cv2.IMWRITE_AVIF_DEPTH, bits, cv2.IMWRITE_AVIF_QUALITY, quality],
        )
        if not is_encoded:
            raise ValueError("the AVIF encoder failed; save it as PNG or TIFF")
        data = buffer.tobytes()
    if codes := photo.codec_options.get("codes"):  # neither encoder has a parameter for them
        data = _CODES.sub(lambda _: codes, data, count=1)
    path.write_bytes(data)
