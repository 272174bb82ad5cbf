"""Write photos as the JPEG-compressed pages of one PDF."""

import io
import math
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms
from PIL.PdfParser import PdfName, PdfParser

from napari_deshadow.core.errors import InputError
from napari_deshadow.core.photo import Photo
from napari_deshadow.io.codecs.pillow import encode_image
from napari_deshadow.io.rgb8 import convert_to_rgb8

PAPER_SIZES = {"A4": (595.28, 841.89), "Letter": (612.0, 792.0)}
"""Width and height in points."""
DPI = 200
QUALITY = 70
MAX_ASPECT = 2.0
"""A longer page, such as a receipt, keeps the width that it would have at this aspect ratio."""
MAX_PAGE_POINTS = 14_400
"""The longest side that PDF viewers accept."""


def convert_pages(photo: Photo) -> Iterator[Image.Image]:
    """Yield each page in sRGB, composited on white, with square pixels."""
    for index in np.ndindex(photo.pixels.shape[: -2 - (photo.has_channels or photo.has_bands)]):
        pixels = photo.pixels[index]
        page = Image.fromarray(convert_to_rgb8(replace(photo, pixels=pixels), {}))
        if (profile := photo.icc_profile or photo.implied_profile) and not photo.linear:
            source = page.convert("L") if profile[16:20] == b"GRAY" else page
            srgb = ImageCms.createProfile("sRGB")
            with suppress(ImageCms.PyCMSError):  # a damaged profile does not block the page
                converted = ImageCms.profileToProfile(
                    source, io.BytesIO(profile), srgb, outputMode="RGB"
                )
                page = converted or page
        if photo.has_channels and pixels.shape[-1] in (2, 4):
            opaque = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
            alpha = np.rint((pixels[..., -1] / np.float32(opaque)).clip(0, 1) * 255)
            white = Image.new("RGB", page.size, "white")
            page = Image.composite(page, white, Image.fromarray(alpha.astype(np.uint8)))
        if photo.dpi and min(photo.dpi) > 0:
            x_dpi, y_dpi = photo.dpi[:: -1 if photo.orientation > 4 else 1]
            scale = math.sqrt(y_dpi / x_dpi)
            page = _resize_page(page, page.width * scale, page.height / scale)
        yield page


def _resize_page(page: Image.Image, width: float, height: float) -> Image.Image:
    return page.resize((max(1, round(width)), max(1, round(height))), reducing_gap=2)


def _find_page_breaks(page: Image.Image, axis: int, max_length: int) -> list[int]:
    """Return 0, the indices along `axis` at which to cut `page` between lines, and its length."""
    length, breaks = page.size[1 - axis], [0]
    if length > max_length:
        ink = np.ptp(np.asarray(page.convert("L")), axis=1 - axis) // 32
        while (limit := breaks[-1] + max_length) < length:
            breaks.append(limit - int(ink[limit : limit - max_length // 10 - 1 : -1].argmin()))
    return [*breaks, length]


class PdfWriter:
    """Streams pages to a temporary file, so that memory does not grow with their count.

    With no `paper`, each page has its photo's aspect ratio and the length of A4.
    """

    def __init__(self, title: str, paper: str | None = None) -> None:
        if paper not in (None, *PAPER_SIZES):
            raise InputError(f"paper must be one of {', '.join(PAPER_SIZES)}, not {paper!r}.")
        self._paper_size = PAPER_SIZES[paper] if paper else None
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._pdf = PdfParser(f=self._file)
        self._pdf.start_writing()
        self._pdf.write_header()
        self._pdf.info["Title"] = title
        self._pdf.pages_ref = self._pdf.next_object_id(0)

    def add_photo(self, photo: Photo) -> None:
        for page in convert_pages(photo):
            self._add_page(page)

    def save_document(self, path: Path) -> None:
        """Finish the document and write it to `path`. No page can be added afterwards."""
        pdf = self._pdf
        pdf.write_obj(pdf.pages_ref, Type=PdfName("Pages"), Count=len(pdf.pages), Kids=pdf.pages)
        pdf.write_xref_and_trailer(
            pdf.write_obj(None, Type=PdfName("Catalog"), Pages=pdf.pages_ref)
        )
        self._file.seek(0)
        with path.open("wb") as output:
            shutil.copyfileobj(self._file, output)

    def _add_page(self, page: Image.Image) -> None:
        """A long page continues on further sheets, where one sheet cannot hold it."""
        is_landscape, is_long = (
            page.width > page.height,
            max(page.size) > MAX_ASPECT * min(page.size),
        )
        sheet: Sequence[float]
        if self._paper_size:
            sheet = self._paper_size[:: -1 if is_landscape else 1]
            scales = [side / pixels for side, pixels in zip(sheet, page.size, strict=True)]
            scale = max(scales) if is_long else min(scales)
        else:
            scale = PAPER_SIZES["A4"][1] / min(max(page.size), MAX_ASPECT * min(page.size))
            sheet = [min(side * scale, MAX_PAGE_POINTS) for side in page.size]
        tile_width, tile_height = (round(side / scale) for side in sheet)
        for top, bottom in pairwise(_find_page_breaks(page, 0, tile_height)):
            for left, right in pairwise(_find_page_breaks(page, 1, tile_width)):
                self._draw_sheet(page.crop((left, top, right, bottom)), sheet, scale)

    def _draw_sheet(self, image: Image.Image, sheet: Sequence[float], scale: float) -> None:
        """Center `image` horizontally at the top of `sheet`, at `scale` points per pixel."""
        width, height = (side * scale for side in image.size)
        if scale * DPI < 72:
            image = _resize_page(image, width * DPI / 72, height * DPI / 72)
        jpeg = self._pdf.write_obj(
            None,
            stream=encode_image(image, "JPEG", quality=QUALITY),
            Type=PdfName("XObject"),
            Subtype=PdfName("Image"),
            Width=image.width,
            Height=image.height,
            Filter=PdfName("DCTDecode"),
            BitsPerComponent=8,
            ColorSpace=PdfName("DeviceRGB"),
        )
        matrix = width, height, (sheet[0] - width) / 2, sheet[1] - height
        contents = self._pdf.write_obj(None, stream=b"q %f 0 0 %f %f %f cm /image Do Q" % matrix)
        page = self._pdf.write_page(
            None,
            MediaBox=[0, 0, *sheet],
            Resources={"XObject": {"image": jpeg}},
            Contents=contents,
        )
        self._pdf.pages.append(page)
