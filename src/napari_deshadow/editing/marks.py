"""The strokes that a user has drawn on a photo."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from napari_deshadow.core.morphology import find_bounding_box
from napari_deshadow.core.resampling import downsample_mask
from napari_deshadow.core.types import Array, Index, Mask, get_window_shape


class Tool(IntEnum):
    ADD = 1
    """Select the whole shadow that contains the mark."""
    KEEP = 2
    """Protect the whole detected object that contains the mark."""
    PAINT = 3
    """Select exactly the marked pixels."""
    ERASE = 4
    """Protect exactly the marked pixels."""
    HEAL = 5
    """Give the marked pixels the tone of their surroundings."""


@dataclass(frozen=True)
class Mark:
    """The pixels of one stroke, compressed so that a long undo history stays small."""

    tool: Tool
    box: tuple[int, int, int, int]
    """Top, left, row count and column count."""
    bits: bytes
    plane: Index | None = None
    """None applies to every plane."""

    @classmethod
    def from_mask(
        cls, tool: Tool, mask: Mask, plane: Index | None = None, origin: Index = (0, 0)
    ) -> "Mark":
        """`origin` is the position of `mask[0, 0]` in the plane."""
        rows, columns = find_bounding_box(mask) or np.s_[0:0, 0:0]
        box = origin[0] + rows.start, origin[1] + columns.start, *get_window_shape((rows, columns))
        return cls(tool, box, zlib.compress(np.packbits(mask[rows, columns]).data, 1), plane)

    def decode_mask(self) -> Mask:
        """Return the stroke's pixels inside `box`."""
        rows, columns = self.box[2:]
        packed = zlib.decompressobj().decompress(self.bits, rows * columns // 8 + 1)
        bits = np.unpackbits(np.frombuffer(packed, np.uint8))[: rows * columns]
        return bits.view(bool).reshape(rows, columns)


def rasterize_marks(marks: Iterable[Mark], shape: Index, index: Index, step: int = 1) -> Array:
    """Return the last tool used on each pixel of plane `index`, at 1/`step` size: `shape`."""
    canvas = np.zeros(shape, np.uint8)
    for mark in marks:
        if mark.plane in (None, index) and mark.box[2]:
            top, left = mark.box[:2]
            aligned = np.pad(mark.decode_mask(), ((top % step, 0), (left % step, 0)))
            mask = downsample_mask(aligned, step)
            target = canvas[top // step :, left // step :][: len(mask), : mask.shape[1]]
            np.copyto(target, np.uint8(mark.tool), where=mask)
    return canvas
