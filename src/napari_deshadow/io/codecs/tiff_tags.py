"""Read and write the descriptive and georeferencing tags of a TIFF."""

import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import TiffImagePlugin

from napari_deshadow.core.photo import Photo
from napari_deshadow.io.metadata import exif, georeference, photoshop

_COLOR_MAP, _XMP, _IPTC, _PHOTOSHOP, _NODATA = 320, 700, 33723, 34377, 42113
# Tags that the writer sets itself, or that describe how the old pixels were stored.
_REWRITTEN_TAGS = {
    *(254, 255, 266, 270, 274, 280, 281, 282, 283, 296, 305, 320, 340, 341, 347, 34675),
    *(513, 514, 529, 530, 531, 532, _XMP, _PHOTOSHOP, _NODATA, *tifffile.TIFF.TAG_FILTERED),
    37724,  # Photoshop's layers, which it would display instead of the result
}
_GDAL_METADATA = 42112
_BAND_NAME = re.compile(
    rb'sample="(\d+)" role="(?:colorinterp|description)">(red|green|blue)<', re.I
)
_SHAPE_KEYS = "shape", "axes", "truncated"
_RATIONALS = {5: "I", 10: "i"}


def read_metadata(file: tifffile.TiffFile, page: Any, path: Path) -> Photo:
    """Return a `Photo` with the metadata of `page` and no pixels."""
    codec_options: dict[str, Any] = {
        "byteorder": file.byteorder,  # the tags below are raw bytes in that order
        "bigtiff": file.is_bigtiff,
        "extratags": [_copy_tag(tag, file) for tag in page.tags if tag.code not in _REWRITTEN_TAGS],
        "resolution": page.resolution,
        "resolutionunit": page.resolutionunit,
        "software": page.software.encode() or None,
    }
    if _COLOR_MAP in page.tags and page.photometric != tifffile.PHOTOMETRIC.PALETTE:
        table = _read_tag_bytes(page, _COLOR_MAP)  # ImageJ's lookup table for 16-bit pixels
        codec_options["extratags"].append((_COLOR_MAP, "H", None, table, True))
    if file.is_shaped:  # tifffile writes its own shape and axes again, beside any caption
        shaped = (file.shaped_metadata or [{}])[0]
        codec_options["metadata"] = {k: v for k, v in shaped.items() if k not in _SHAPE_KEYS}
        captions = (
            x for x in (page.description, page.description1) if x != page.shaped_description
        )
        codec_options["description"] = next(captions, "").encode() or None
    elif page.description:  # which for ImageJ and OME gives the axes
        codec_options |= {"description": page.description.encode(), "metadata": None}
    tags = exif.read_tags(path)
    if file.is_shaped or file.is_imagej or "<OME" in page.description:  # not a caption
        tags.pop(exif.DESCRIPTION, None)
    if page.software == "tifffile.py":
        tags.pop(exif.SOFTWARE, None)
    resources = _read_tag_bytes(page, _PHOTOSHOP) or b""
    if _IPTC in page.tags and not photoshop.get_iptc(resources):
        resources += photoshop.serialize_resource(
            photoshop.IPTC, _read_tag_bytes(page, _IPTC) or b""
        )
    nodata, orientation = None, page.tags.valueof(exif.ORIENTATION)
    with suppress(ValueError):
        nodata = float(str(page.tags.valueof(_NODATA)).replace(",", "."))
    return Photo(
        np.empty(0),
        has_channels=True,
        format="TIFF",
        orientation=int(orientation) if orientation in range(2, 9) else 1,
        icc_profile=page.iccprofile,
        exif=exif.serialize_tags(tags),
        xmp=_read_tag_bytes(page, _XMP),
        photoshop=resources or None,
        dpi=page.get_resolution("inch") if page.resolutionunit > 1 else None,
        codec_options=codec_options,
        nodata=nodata,
        color_bands=_find_color_bands(_read_tag_bytes(page, _GDAL_METADATA) or b""),
    )


def _find_color_bands(gdal_metadata: bytes) -> tuple[int, int, int] | None:
    """Return the bands whose GDAL color interpretation or description is red, green and blue."""
    bands = {name.lower(): int(index) for index, name in _BAND_NAME.findall(gdal_metadata)}
    return (bands[b"red"], bands[b"green"], bands[b"blue"]) if len(bands) == 3 else None


def _read_tag_bytes(page: Any, code: int) -> bytes | None:
    """Return the raw bytes of tag `code`, regardless of its data type."""
    if code not in page.tags:
        return None
    tag, handle = page.tags[code], page.parent.filehandle
    handle.seek(tag.valueoffset)
    return bytes(handle.read(tag.valuebytecount))


def _copy_tag(tag: Any, file: tifffile.TiffFile) -> tuple[Any, ...]:
    """Return `tag` as an extratag. Rationals are unpacked, since tifffile miscounts their bytes."""
    code, data_type, count, value, write_once = tag.astuple()
    if code == _GDAL_METADATA:
        return code, "s", 0, georeference.remove_statistics(value), write_once
    if data_type in _RATIONALS:
        value = struct.unpack(f"{file.byteorder}{2 * count}{_RATIONALS[data_type]}", value)
    return code, data_type, count, value, write_once


def add_metadata(photo: Photo, options: dict[str, Any]) -> tuple[dict[str, Any], dict[int, Any]]:
    """Return `options` with the metadata of `photo`, and the directories to append afterwards."""
    exif_tags = exif.read_tags(photo.exif)
    directories = {code: exif_tags.pop(code) for code in (exif.EXIF, exif.GPS) if code in exif_tags}
    # tifffile cannot write these directories, so placeholder tags reserve their entries.
    tags: list[tuple[Any, ...]] = [(code - 1, "I", 1, 0, True) for code in directories]
    blocks = {_XMP: photo.xmp, _PHOTOSHOP: photo.photoshop}
    extra_tags = options.get("extratags", ())
    if all(tag[0] != _IPTC for tag in extra_tags):
        blocks[_IPTC] = photoshop.get_iptc(photo.photoshop)
    if "byteorder" not in options:  # from another format; a TIFF's own are among its extra tags
        for code, name in ((exif.DESCRIPTION, "description"), (exif.SOFTWARE, "software")):
            if isinstance(text := exif_tags.pop(code, None), str) and text.strip("\0 "):
                options = options | {name: _encode_text(text), "metadata": None}
        tags += [tag for code, value in exif_tags.items() if (tag := _convert_tag(code, value))]
    tags += [(code, "B", len(block), block, True) for code, block in blocks.items() if block]
    if photo.orientation in range(2, 9):  # this tag and the next apply to each page
        tags.append((exif.ORIENTATION, "H", 1, photo.orientation, False))
    if photo.nodata is not None:
        tags.append((_NODATA, "s", 0, repr(photo.nodata).removesuffix(".0"), False))
    tags = [*extra_tags, *tags]
    return options | {"extratags": tags, "iccprofile": photo.icc_profile}, directories


def _encode_text(text: str) -> bytes:
    """Recover the bytes of a tag's text, which Pillow decodes as Latin-1."""
    return text.encode("latin-1", "replace")


def _convert_tag(code: int, value: Any) -> tuple[Any, ...] | None:
    """Convert a tag value from Pillow's representation to a tifffile extratag."""
    if isinstance(value, str | bytes):
        data_type, data = ("s", _encode_text(value)) if isinstance(value, str) else ("B", value)
        return (code, data_type, len(data), data, True) if data else None
    values = value if isinstance(value, tuple) else (value,)
    if all(isinstance(v, TiffImagePlugin.IFDRational) and not float(v) < 0 for v in values):
        return code, 5, len(values), [n for v in values for n in (v.numerator, v.denominator)], True
    if all(isinstance(v, int) and 0 <= v < 2**16 for v in values):
        return code, "H", len(values), values, True
    return None


def append_directory(path: Path, code: int, entries: dict[int, Any]) -> None:
    """Append the IFD `code` to the file, and point its placeholder tag at it."""
    with tifffile.TiffFile(path) as tiff:
        order, is_bigtiff, entry = (
            tiff.byteorder,
            tiff.is_bigtiff,
            tiff.pages.first.tags[code - 1].offset,
        )
    with path.open("rb+") as file:
        directory = TiffImagePlugin.ImageFileDirectory_v2(
            file.read(16 if is_bigtiff else 8), group=code
        )
        directory.update(entries)
        file.write(b"\0" * (file.seek(0, 2) % 2))
        start = file.tell()
        file.write(directory.tobytes(start))
        file.seek(entry)
        file.write(
            struct.pack(
                order + ("HHQQ" if is_bigtiff else "HHII"), code, 16 if is_bigtiff else 4, 1, start
            )
        )
