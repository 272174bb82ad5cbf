"""Read a TIFF's pages as one array, in file order, if they all have the same layout."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tifffile

from napari_deshadow.core.limits import MAX_FILE_BYTES, check_plane_size
from napari_deshadow.core.photo import Array
from napari_deshadow.io.metadata.exif import ORIENTATION

_MAX_TRAILING_BANDS = 15


def read_samples(file: tifffile.TiffFile) -> tuple[Array, Any, list[Array], bool]:
    """Return the samples (..., rows, columns, samples), the first page, and GDAL's masks.

    The last value is whether ImageJ or OME metadata declares the axis before the rows as channels.
    """
    segments = _list_segments(file)
    segments = [x for x in segments if not x.keyframe.is_reduced] or segments
    images = [x for x in segments if not x.keyframe.is_mask]
    page, axes = images[0].keyframe, images[0].axes
    check_plane_size(page.imagelength, page.imagewidth)
    if sum(x.nbytes for x in images) > MAX_FILE_BYTES:
        raise ValueError(f"its pages take over {MAX_FILE_BYTES >> 30} GB; split it")
    _check_same_layout(images)
    for segment in segments:
        if segment.keyframe.is_tiled:
            check_data_offsets(file, segment if hasattr(segment, "levels") else [segment])
    samples = images[0].asarray()
    _check_page_chain(file, samples.size // page.size)
    if len(images) > 1:
        samples, axes = np.stack([samples, *(x.asarray() for x in images[1:])]), "I" + axes
    samples = np.moveaxis(samples, axes.index("S"), -1) if "S" in axes else samples[..., None]
    if axes.endswith("XQ") and samples.shape[-2] == 1:  # written from shape (rows, columns, 1)
        samples = samples[..., 0, :]
    elif axes == "QYX" and 1 < samples.shape[2] <= _MAX_TRAILING_BANDS < min(samples.shape[:2]):
        samples = samples[..., 0]  # written from shape (rows, columns, bands)
    masks = [x.asarray() for x in segments if x.keyframe.is_mask]
    return samples, page, masks, axes.endswith("CYX")


def check_data_offsets(file: tifffile.TiffFile, pages: Iterable[Any]) -> None:
    """Raise if a tile ends past the end of the file, before any tile is decoded."""
    for page in pages:
        if max(map(operator.add, page.dataoffsets, page.databytecounts)) > file.filehandle.size:
            raise ValueError("it is truncated: some of its tiles are missing")


def _list_segments(file: tifffile.TiffFile) -> list[Any]:
    """Return the series that the file's metadata declares, or else its pages.

    Without metadata, tifffile groups pages by their encoding and treats smaller ones as overviews.
    """
    if file.series[0].kind in ("generic", "uniform"):
        return [page.aspage() for page in file.pages]
    if file.is_ome and any(page is None for series in file.series for page in series.pages):
        raise ValueError("it is truncated: its OME-XML declares planes that it does not hold")
    if file.is_shaped:
        return [x for series in file.series for x in series.levels if not x.keyframe.is_subifd]
    return file.series


def _check_same_layout(images: Sequence[Any]) -> None:
    def describe_layout(image: Any) -> dict[str, object]:
        page = image.keyframe
        return {
            "size or type": (image.shape, image.dtype, page.bitspersample),
            "photometric interpretation": (page.photometric, page.extrasamples),
            "palette": None if page.colormap is None else page.colormap.tobytes(),
            "orientation": page.tags.valueof(ORIENTATION, 1),
        }

    for name, code in (("color profile", 34675), ("no-data value", 42113)):
        # Some writers store these only in the first page.
        if len({image.keyframe.tags.valueof(code) for image in images} - {None}) > 1:
            raise ValueError(f"its pages differ in {name}; save them as separate files")
    expected = describe_layout(images[0])
    for image in images[1:]:
        for name, value in describe_layout(image).items():
            if value != expected[name]:
                raise ValueError(f"its pages differ in {name}; save them as separate files")


def _check_page_chain(file: tifffile.TiffFile, plane_count: int) -> None:
    """tifffile only logs a truncated chain of pages, and returns those before the break."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    is_terminated = not any(file.filehandle.read(file.tiff.offsetsize))
    declared_count = (file.imagej_metadata or {}).get("images", 0)
    if not is_terminated or declared_count > plane_count * file.pages.first.samplesperpixel:
        raise ValueError("it is truncated: some of its pages are missing")
