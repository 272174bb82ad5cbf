"""File formats: their suffixes, signatures and capabilities."""

import re
from pathlib import Path
from typing import NamedTuple

FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG"),
    ".png": "PNG",
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    ".webp": "WEBP",
    ".bmp": "BMP",
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIC"),
    ".avif": "AVIF",
}
"""The format of each writable suffix."""
RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".iiq", ".nef"),
    *(".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".srw"),
)
IMAGE_SUFFIXES = (*FORMATS, *RAW_SUFFIXES)

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "WEBP": rb"RIFF....WEBP",
    "AVIF": rb"....ftyp(....)*?avi[fs]",
    "HEIC": rb"....ftyp(hei[cxms]|hev[cx]|mif1|msf1)",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM",
}


class Capabilities(NamedTuple):
    """What a format's encoder can write and its decoder can read back."""

    dtypes: tuple[str, ...]
    alpha_channel_counts: tuple[int, ...]
    max_side: int
    max_pixels: int = 2**30


CAPABILITIES = {
    "JPEG": Capabilities(("uint8",), (), 65_500),
    "PNG": Capabilities(("uint8", "uint16"), (2, 4), 1_000_000),
    "WEBP": Capabilities(("uint8",), (2, 4), 16_383),
    "BMP": Capabilities(("uint8",), (4,), 2**30),
    "HEIC": Capabilities(("uint8", "uint16"), (2, 4), 32_768),
    "AVIF": Capabilities(("uint8", "uint16"), (2, 4), 32_768, 2**28),
}
"""TIFF is omitted, because it holds any pixels."""


def detect_format(path: Path) -> str | None:
    """Detect the format by signature. RAW is detected by suffix, since most have that of TIFF."""
    with path.open("rb") as file:
        header = file.read(40)
    matches = (name for name, regex in _SIGNATURES.items() if re.match(regex, header, re.DOTALL))
    name = next(matches, None)
    return "RAW" if name in ("TIFF", None) and path.suffix.lower() in RAW_SUFFIXES else name


def get_result_name(path: Path) -> str:
    """Return the file name of `path`, with the suffix ".tif" if it is a RAW file."""
    return f"{path.stem}.tif" if path.suffix.lower() in RAW_SUFFIXES else path.name
