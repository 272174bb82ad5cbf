"""Tiled TIFFs that are too large for memory, as dask arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from napari_deshadow.core import limits
from napari_deshadow.core.errors import ImageFileError
from napari_deshadow.core.types import Array, get_full_window, split_window

_TILE_SIZE = 512
_BLOCK_SIZE = 4 * _TILE_SIZE


def list_lazy_pages(file: tifffile.TiffFile) -> list[Any] | None:
    """Return the image page and its mask pages, or None if the file is not read lazily."""
    page: Any = file.pages.first
    if not (
        page.is_tiled
        and page.imagelength * page.imagewidth > limits.LARGE_PLANE_PIXELS
        and page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
        and page.bitspersample == 8 * page.dtype.itemsize
    ):
        return None
    pages = [x for x in (other.aspage() for other in file.pages) if not x.is_reduced]
    return pages if all(x.is_mask for x in pages[1:]) else None


@dataclass(frozen=True)
class _LazyPage:
    """An array-like TIFF page. It holds no file handle, so it is picklable."""

    path: Path
    index: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, selection: Any) -> Array:
        try:
            return np.asarray(tifffile.imread(self.path, key=self.index, selection=selection))
        except (OSError, ValueError, RuntimeError, IndexError) as error:
            raise ImageFileError(f"Cannot read {self.path}: {error}") from error


def open_lazy_samples(path: Path, page: Any) -> Any:
    """Return `page` as a dask array of shape (rows, columns, channels)."""
    import dask.array as da

    samples = da.from_array(
        _LazyPage(path, page.index, page.shape, page.dtype),
        [-1 if axis == "S" else _BLOCK_SIZE // 2 for axis in page.axes],
        name=False,
        meta=np.empty((0,) * page.ndim, page.dtype),
    )
    return (
        da.moveaxis(samples, page.axes.index("S"), -1) if "S" in page.axes else samples[..., None]
    )


def get_data_options(
    pixels: Any, planarconfig: str | None = None, spool_directory: Path | None = None
) -> dict[str, Any]:
    """Return tifffile's data options. A lazy array is computed one block at a time."""
    if not hasattr(pixels, "dask"):
        return {"data": pixels}

    def iterate_tiles() -> Iterator[Array]:
        for index in np.ndindex(pixels.shape[: -3 if planarconfig else -2]):
            plane = pixels[index]
            if planarconfig == "separate":
                yield from _iterate_spooled_tiles(plane, spool_directory)
            else:
                for top in range(0, len(plane), _BLOCK_SIZE):
                    strip = plane[None, top : top + _BLOCK_SIZE]
                    yield from _iterate_spooled_tiles(strip, spool_directory)

    tile = _TILE_SIZE, _TILE_SIZE
    return {"data": iterate_tiles(), "shape": pixels.shape, "dtype": pixels.dtype, "tile": tile}


def _iterate_spooled_tiles(bands: Any, spool_directory: Path | None) -> Iterator[Array]:
    """Yield the tiles of (bands, rows, columns[, channels]) in that order.

    They are spooled to disk, so that each block is computed once and only one is in memory.
    """
    import dask

    # With dask's thread pool, each thread's heap would grow to the peak of one block.
    scheduler = dask.config.get("scheduler", "synchronous")
    with TemporaryFile(dir=spool_directory) as file:
        offsets = {}
        for rows, columns in split_window(get_full_window(bands.shape[1:]), _BLOCK_SIZE):
            block = np.asarray(bands[:, rows, columns].compute(scheduler=scheduler))
            for band, tile in product(
                range(len(block)), split_window(get_full_window(block.shape[1:]), _TILE_SIZE)
            ):
                key = band, rows.start + tile[0].start, columns.start + tile[1].start
                offsets[key] = file.tell()
                np.save(file, np.ascontiguousarray(block[band][tile]))
        for key in sorted(offsets):
            file.seek(offsets[key])
            yield np.load(file)
