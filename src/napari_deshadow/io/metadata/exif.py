"""Parse and edit EXIF blocks."""

import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from napari_deshadow.io.metadata.icc import create_profile

PREFIX = b"Exif\0\0"
EXIF, GPS, ORIENTATION = 34665, 34853, 274
DESCRIPTION, SOFTWARE = 270, 305
PARSE_ERRORS = (
    *(SyntaxError, struct.error, ValueError, TypeError, OSError, ArithmeticError, AttributeError),
    UserWarning,
)
"""What Pillow raises for a corrupt tag, which must not prevent reading or writing the image."""
_DESCRIPTIVE_TAGS = (
    *(269, DESCRIPTION, 271, 272, SOFTWARE, 306, 315, 316, 318, 319, 18246, 18249, 33432),
    *range(40091, 40096),
)
"""The tags of IFD0 that describe the image, as opposed to its encoding."""
_INTEROPERABILITY, _WHITE_POINT, _PRIMARIES, _GAMMA = 40965, 318, 319, 42240
_MAKER_NOTE, _WIDTH, _HEIGHT = 37500, 40962, 40963
_THUMBNAIL_TAGS = ((513, 514), (273, 279))  # offsets and byte counts, of a JPEG or of strips
_JPEG = re.compile(rb"\xff\xd8\xff[\xc0\xc4\xdb\xe0-\xef\xfe].*?(\xff\xd9|\Z)", re.DOTALL)


class _BlockEditor:
    """Edits a block in place, because a maker note refers to it by absolute offsets."""

    def __init__(self, block: bytes) -> None:
        self.data = bytearray(block.removeprefix(PREFIX))
        self._byte_order = "<" if self.data[:2] == b"II" else ">"

    def unpack_values(self, layout: str, offset: int) -> tuple[int, ...]:
        return struct.unpack_from(self._byte_order + layout, self.data, offset)

    def read_directory(self, pointer_offset: int = 4) -> tuple[dict[int, int], int]:
        """Return the offset of each tag's entry, and that of the pointer to the next directory."""
        start = self.unpack_values("I", pointer_offset)[0]
        end = start + 2 + 12 * self.unpack_values("H", start)[0]
        return {self.unpack_values("H", x)[0]: x for x in range(start + 2, end, 12)}, end

    def read_integers(self, entry_offset: int) -> tuple[int, ...]:
        _, data_type, count, pointer = self.unpack_values("HHII", entry_offset)
        layout = f"{count}{'H' if data_type == 3 else 'I'}"
        is_inline = struct.calcsize(layout) <= 4
        return self.unpack_values(layout, entry_offset + 8 if is_inline else pointer)

    def write_integer(self, entry_offset: int, value: int) -> None:
        layout, data_type = ("HIHxx", 3) if value < 2**16 else ("HII", 4)
        struct.pack_into(
            self._byte_order + layout, self.data, entry_offset + 2, data_type, 1, value
        )

    def zero_bytes(self, offset: int, length: int) -> None:
        self.data[offset : offset + length] = bytes(len(self.data[offset : offset + length]))


def clean_block(block: bytes | None, reset_orientation: bool) -> bytes | None:
    """Remove the thumbnails, which show the unedited image, and optionally the orientation."""
    editor = _BlockEditor(block or b"")
    if len(editor.data) < 8 or editor.data[:4] not in (b"II*\0", b"MM\0*"):
        return None
    with suppress(struct.error):  # a corrupt block is cleaned as far as it can be parsed
        entries, next_pointer = editor.read_directory()
        if reset_orientation and ORIENTATION in entries:
            editor.write_integer(entries[ORIENTATION], 1)
        if editor.unpack_values("I", next_pointer)[0]:
            try:
                entries = editor.read_directory(next_pointer)[0]
            finally:
                editor.zero_bytes(next_pointer, 4)
            for codes in _THUMBNAIL_TAGS:
                if all(code in entries for code in codes):
                    offsets, lengths = (editor.read_integers(entries[code]) for code in codes)
                    for offset, length in zip(offsets, lengths, strict=False):
                        editor.zero_bytes(offset, length)
    for preview in _JPEG.finditer(bytes(editor.data)):  # maker notes hold larger previews
        editor.zero_bytes(preview.start(), len(preview[0]))
    return PREFIX + bytes(editor.data)


def set_dimensions(block: bytes | None, shape: tuple[int, ...]) -> bytes | None:
    """Set the width and height tags that `block` has to `shape`, which is (rows, columns)."""
    if not block:
        return None
    editor = _BlockEditor(block)
    with suppress(struct.error, KeyError):
        entries = editor.read_directory()[0]
        for code in entries.keys() & {256, 257}:
            editor.write_integer(entries[code], shape[code == 256])
        entries = editor.read_directory(entries[EXIF] + 8)[0]
        for code in entries.keys() & {_WIDTH, _HEIGHT}:
            editor.write_integer(entries[code], shape[code == _WIDTH])
    return PREFIX + bytes(editor.data)


def strip_location(block: bytes | None, orientation: int) -> bytes | None:
    """Rebuild `block` without its GPS directory, or the maker note, which can hold a location."""
    tags = read_tags(block)
    tags.pop(GPS, None)
    tags.get(EXIF, {}).pop(_MAKER_NOTE, None)
    return serialize_tags(tags | ({ORIENTATION: orientation} if orientation in range(2, 9) else {}))


def read_tags(source: bytes | Path | None) -> dict[int, Any]:
    """Return the descriptive tags of a block or a TIFF file, with EXIF and GPS as dictionaries."""
    parser, tags = Image.Exif(), {}

    def collect_tags() -> None:
        for code in (*_DESCRIPTIVE_TAGS, EXIF, GPS):
            with suppress(*PARSE_ERRORS):
                if code in parser:
                    tags[code] = dict(parser.get_ifd(code)) if code in (EXIF, GPS) else parser[code]
        tags.get(EXIF, {}).pop(_INTEROPERABILITY, None)

    with suppress(*PARSE_ERRORS):
        if isinstance(source, Path):
            with source.open("rb") as file:
                header = file.read(16)
                parser.endian = "<" if header[:2] == b"II" else ">"
                parser.bigtiff = b"+" in header[2:4]
                layout = parser.endian + ("8xQ" if parser.bigtiff else "4xI")
                parser.load_from_fp(file, struct.unpack_from(layout, header)[0])
                collect_tags()
        elif source:
            parser.load(source)
            collect_tags()
    return _drop_unwritable_tags(tags)


def _drop_unwritable_tags(tags: dict[int, Any], directory: int | None = None) -> dict[int, Any]:
    """Return `tags` without the values that do not fit their tag's standard type."""
    writable_tags = {}
    for code, value in tags.items():
        if isinstance(value, dict):
            writable_tags[code] = _drop_unwritable_tags(value, code)
            continue
        with suppress(*PARSE_ERRORS):
            serialize_tags({directory: {code: value}} if directory else {code: value})
            writable_tags[code] = value
    return writable_tags


def serialize_tags(tags: dict[int, Any]) -> bytes | None:
    exif = Image.Exif()
    exif.update(tags)
    return exif.tobytes() if tags else None


def create_implied_profile(tags: dict[int, Any]) -> bytes | None:
    """Build an ICC profile from the chromaticity tags, by which cameras declare Adobe RGB."""
    with suppress(KeyError, *PARSE_ERRORS):
        gamma = float(tags.get(EXIF, {}).get(_GAMMA, 0))
        return create_profile((*tags[_WHITE_POINT], *tags[_PRIMARIES]), gamma)
    return None
