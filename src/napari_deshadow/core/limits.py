"""Size limits, which are checked before any allocation."""

import math
from typing import Any

from napari_deshadow.core.errors import InputError
from napari_deshadow.core.types import is_lazy

MAX_PIXELS = 300_000_000
"""In one plane that is held in memory."""
MAX_LAZY_PIXELS = 30_000_000_000
LARGE_PLANE_PIXELS = 100_000_000
"""A larger plane is detected in tiles, and its masks are never held at full size."""
CHUNKED_MIN_PIXELS = 32_000_000
"""A lazy plane with more pixels is processed chunk by chunk."""
MAX_FILE_BYTES = 8 * 2**30
"""Of one file's pixels, decoded, over all its pages."""
MAX_ITERATIONS = 16
MAX_LABELS = 249
"""Shadow labels are uint8, and the viewer draws marks with the remaining values."""


def is_large(plane_shape: tuple[int, ...]) -> bool:
    return math.prod(plane_shape) > LARGE_PLANE_PIXELS


def is_chunked(data: Any, plane_shape: tuple[int, ...]) -> bool:
    """Return whether the planes of `data` are processed chunk by chunk."""
    return is_lazy(data) and math.prod(plane_shape) > CHUNKED_MIN_PIXELS


def check_plane_size(rows: int, columns: int, *, lazy: bool = False) -> None:
    if rows * columns > (limit := MAX_LAZY_PIXELS if lazy else MAX_PIXELS):
        raise InputError(
            f"{columns}x{rows} is {rows * columns / 1e6:.0f} megapixels; the limit is "
            f"{limit // 10**6} a plane. Crop the image or shrink it."
            + (" The command takes larger tiled TIFFs, and scripts dask arrays." * (not lazy))
        )
