"""The encoding options of an exported result."""

from typing import Literal

from pydantic import Field

from napari_deshadow.core.options import OptionSet

FormatName = Literal["jpeg", "png", "tiff", "webp", "avif", "heic", "bmp"]


class ExportOptions(OptionSet, frozen=True):
    """The defaults keep the input's format, quality, size and metadata."""

    format: FormatName | None = Field(
        default=None, description="The file format. By default, each photo's own."
    )
    quality: int | None = Field(
        default=None, ge=1, le=100, description="The quality of a lossy format, from 1 to 100."
    )
    max_size: int | None = Field(
        default=None, gt=0, description="Downscale to at most this many pixels on the longer side."
    )
    strip_location: bool = Field(default=False, description="Remove GPS data from EXIF and XMP.")
