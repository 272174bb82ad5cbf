"""PNG. Pillow handles the metadata, and imagecodecs the 16-bit color that Pillow lacks."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, PngImagePlugin

from napari_deshadow.core.photo import Photo
from napari_deshadow.io.codecs import pillow
from napari_deshadow.io.metadata import icc

_XMP_KEY = "XML:com.adobe.xmp"
_RAW_PROFILE = "Raw profile type "
"""The prefix of the text keys under which ImageMagick and GIMP store metadata blocks in hex."""
_COLOR_CHUNK_LENGTHS = {b"gAMA": 4, b"cHRM": 32, b"sRGB": 1, b"cICP": 4}
_METADATA_CHUNKS = (*_COLOR_CHUNK_LENGTHS, b"iCCP", b"eXIf", b"tEXt", b"zTXt", b"iTXt", b"pHYs")
_SIGNATURE_LENGTH, _HEADER_LENGTH, _BIT_DEPTH_OFFSET = 8, 33, 24


def read_file(path: Path) -> Photo:
    data = path.read_bytes()
    chunks = list(_iterate_valid_chunks(data))
    color_chunks = {name: bytes(x[8:-4]) for name, x in chunks if name in _COLOR_CHUNK_LENGTHS}
    data = b"".join([data[:_SIGNATURE_LENGTH], *(chunk for _, chunk in chunks)])
    del chunks
    with (
        pillow.override_attribute(PngImagePlugin, "MAX_TEXT_CHUNK", PngImagePlugin.MAX_TEXT_MEMORY),
        pillow.open_image(data, "PNG") as image,
    ):
        text = {key: value for key, value in image.text.items() if key != _XMP_KEY}
        is_16_bit = data[_BIT_DEPTH_OFFSET] == 16
        pixels = imagecodecs.png_decode(data) if is_16_bit else pillow.decode_pixels(image)
        photo = pillow.create_photo(image, pixels, "PNG")
    # These can hold thumbnails, so they move to the fields that are cleaned on writing.
    exif, app1, xmp, resources = (
        _decode_raw_profile(text.pop(_RAW_PROFILE + name, ""))
        for name in ("exif", "APP1", "xmp", "8bim")
    )
    is_gray = np.atleast_3d(pixels).shape[-1] < 3
    return replace(
        photo,
        exif=photo.exif or exif or app1,
        xmp=photo.xmp or xmp,
        photoshop=resources,
        implied_profile=_create_implied_profile(color_chunks, is_gray),
        codec_options={"text": text, "color_chunks": color_chunks},
    )


def _iterate_valid_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's name and bytes, skipping corrupt metadata chunks as libpng does."""
    offset, name = _SIGNATURE_LENGTH, b""
    while name != b"IEND" and offset < len(data):
        length, name = int.from_bytes(data[offset : offset + 4]), data[offset + 4 : offset + 8]
        chunk = memoryview(data)[offset : offset + length + 12]
        if name not in _METADATA_CHUNKS or (
            zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
            and length == _COLOR_CHUNK_LENGTHS.get(name, length)
        ):
            yield name, chunk
        offset += length + 12


def _decode_raw_profile(text: str) -> bytes | None:
    with suppress(ValueError):
        return bytes.fromhex("".join(text.split()[2:])) or None
    return None


def _create_implied_profile(chunks: dict[bytes, bytes], is_gray: bool) -> bytes | None:
    if b"cICP" in chunks:
        return icc.create_cicp_profile(chunks[b"cICP"][0], chunks[b"cICP"][1], is_gray)
    if b"sRGB" in chunks or not chunks:
        return None
    points = [value / 1e5 for (value,) in struct.iter_unpack(">I", chunks.get(b"cHRM", b""))]
    exponent = int.from_bytes(chunks.get(b"gAMA", b"")) / 1e5
    return icc.create_profile(points, 1 / exponent if exponent else None, is_gray)


def write_file(path: Path, photo: Photo, quality: int | None) -> None:
    info = PngImagePlugin.PngInfo()
    for key, value in photo.codec_options.get("text", {}).items():
        info.add_text(key, value)
    if block := photo.photoshop:
        info.add_text(f"{_RAW_PROFILE}8bim", f"\n8bim\n{len(block):8}\n{block.hex()}\n")
    if photo.xmp:
        info.add_itxt(_XMP_KEY, photo.xmp)
    for name, payload in photo.codec_options.get("color_chunks", {}).items():
        info.add(name, payload)
    options = pillow.get_save_options(photo, ("icc_profile", "exif", "dpi"))
    placeholder = pillow.encode_image(Image.new("L", (1, 1)), "PNG", pnginfo=info, **options)
    metadata_chunks = placeholder[_HEADER_LENGTH : placeholder.rindex(b"IDAT") - 4]
    data = bytes(imagecodecs.png_encode(np.ascontiguousarray(photo.pixels), level=3))
    path.write_bytes(data[:_HEADER_LENGTH] + metadata_chunks + data[_HEADER_LENGTH:])
