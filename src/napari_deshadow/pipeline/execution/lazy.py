"""Dask arrays whose planes, or chunks of planes, are computed on demand."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np

from napari_deshadow.core.cache import LruCache
from napari_deshadow.core.types import Array, Index, Window, upscale_window

Layout = tuple[tuple[int, ...], Any]
"""An output's axes after the columns, and its dtype."""


@dataclass(eq=False)
class _BlockSource:
    """Computes one block at a time, which bounds memory, and caches the last two."""

    compute: Callable[[Index, Window], Sequence[Array]]
    plane_shape: tuple[int, ...]
    chunk_size: int
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    cache: LruCache[Sequence[Array]] = field(default_factory=lambda: LruCache(2))

    def __call__(self, block_id: Index) -> Array:
        """Return the outputs of one chunk, as the only element of an object array."""
        *index, row, column = block_id
        cells = np.s_[row : row + 1, column : column + 1]
        window = upscale_window(cells, self.chunk_size, self.plane_shape)
        block = np.empty((1,) * len(block_id), object)
        block.flat[0] = self.cache.get_or_compute(
            block_id, lambda: self.compute(tuple(index), window)
        )
        return block

    def __dask_tokenize__(self) -> str:
        return self.token

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_source, (self.compute, self.plane_shape, self.chunk_size, self.token)


_restored_sources: LruCache[_BlockSource] = LruCache(4)


def _restore_source(*fields: Any) -> _BlockSource:
    """A worker unpickles the source for each task. One instance keeps the estimated correction."""
    return _restored_sources.get_or_compute(fields[-1], lambda: _BlockSource(*fields))


def create_lazy_stacks(
    compute: Callable[[Index, Window], Sequence[Array]],
    shape: tuple[int, ...],
    layouts: Sequence[Layout],
    chunk_size: int | None = None,
) -> list[Any]:
    """Return a dask array of `shape`, (planes..., rows, columns), for each output of `compute`.

    A chunk is a whole plane, or a square of `chunk_size`.
    """
    size, leading_count = chunk_size or max(shape[-2:]), len(shape) - 2
    chunks = da.core.normalize_chunks((1,) * leading_count + (size, size), shape)
    source = _BlockSource(compute, shape[-2:], size)

    def extract_output(block: Array, position: int) -> Array:
        return np.asanyarray(block.flat[0][position][(None,) * leading_count].copy())

    blocks = da.map_blocks(
        source,
        chunks=tuple((1,) * len(x) for x in chunks),
        meta=np.empty((0,) * len(shape), object),
        name=f"deshadow-{source.token}",
    )
    return [
        blocks.map_blocks(
            extract_output,
            position,
            chunks=(*chunks, *((x,) for x in channels)),
            new_axis=range(len(shape), len(shape) + len(channels)) or None,
            meta=np.empty((0,) * (len(shape) + len(channels)), dtype),
            name=f"deshadow-output-{uuid.uuid4().hex}",
        )
        for position, (channels, dtype) in enumerate(layouts)
    ]
