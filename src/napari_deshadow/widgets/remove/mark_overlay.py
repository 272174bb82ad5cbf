"""The layer that outlines each mark on the photo, and the hit test for deleting one."""

import math
from typing import Any

import cv2
import numpy as np
from napari.layers import Image

from napari_deshadow.core.types import Array, Index, Point
from napari_deshadow.editing.marks import Mark, Tool
from napari_deshadow.widgets.shared.grids import ImageGrid
from napari_deshadow.widgets.shared.layers import KEY, preserve_selection

MARK_COLORS = {
    Tool.ADD: (0, 220, 60),
    Tool.KEEP: (255, 40, 40),
    Tool.PAINT: (0, 220, 60),
    Tool.ERASE: (255, 40, 40),
    Tool.HEAL: (255, 220, 0),
}
_FILL_ALPHAS = {Tool.ADD: 150, Tool.KEEP: 150, Tool.PAINT: 50, Tool.ERASE: 50}
"""A Heal mark is only outlined, so that its effect stays visible."""
_MAX_SIDE_LENGTH = 1000
_HIT_TOLERANCE = 8
"""In screen pixels."""


def _find_contours(mark: Mark) -> list[Array]:
    """Return the outlines of `mark` as (x, y) polygons in the photo's coordinates."""
    mask, offset = mark.decode_mask().view(np.uint8), mark.box[1::-1]
    return list(cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=offset)[0])


class MarkOverlay:
    """The layer is added to the viewer with the first mark."""

    def __init__(self, grid: ImageGrid) -> None:
        self._grid, self._viewer = grid, grid.viewer
        self._layer: Any = None
        self._drawn_key: object = None
        self._contours: dict[Mark, list[Array]] = {}

    @property
    def layers(self) -> list[Any]:
        return [self._layer] if self._layer in self._viewer.layers else []

    def show_marks(self, marks: tuple[Mark, ...], plane_index: Index, visible: bool) -> None:
        """Draw those of `marks` that apply to `plane_index`."""
        marks = tuple(x for x in marks if x.plane in (None, plane_index) and x.box[2])
        key = marks, visible, self._grid.plane_shape, self._grid.layer.name
        if key == self._drawn_key or not (marks or self.layers):
            return
        self._drawn_key = key
        step = math.ceil(max(self._grid.plane_shape) / _MAX_SIDE_LENGTH)
        image = self._draw_marks(marks, step)
        if not self.layers:
            self._layer = self._grid.create_plane_layer(
                Image,
                image,
                step,
                rgb=True,
                interpolation2d="linear",
                metadata={KEY: {"role": "marks"}},
            )
            with preserve_selection(self._viewer):
                self._viewer.add_layer(self._layer)
        self._grid.set_plane_data(self._layer, image, step)
        self._layer.name, self._layer.opacity = f"{self._grid.layer.name} marks", float(visible)

    def _draw_marks(self, marks: tuple[Mark, ...], step: int) -> Array:
        """Return an RGBA image that is `step` times smaller than the photo."""
        self._contours = {x: self._contours.get(x) or _find_contours(x) for x in marks}
        image = np.zeros((*(math.ceil(x / step) for x in self._grid.plane_shape), 4), np.uint8)
        for mark in marks:
            color, contours = MARK_COLORS[mark.tool], [x // step for x in self._contours[mark]]
            if alpha := _FILL_ALPHAS.get(mark.tool):
                cv2.drawContours(image, contours, -1, (*color, alpha), cv2.FILLED)
            cv2.drawContours(image, contours, -1, (0, 0, 0, 130), 2)  # contrast on white
            cv2.drawContours(image, contours, -1, (*color, 255), 1)
        return image

    def find_mark(self, marks: tuple[Mark, ...], point: Point) -> int | None:
        """Return the index of the smallest mark at `point`, or else of the nearest one close by."""
        zoom = self._viewer.scene.camera.zoom * self._grid.get_pixel_size()
        tolerance, plane_index = _HIT_TOLERANCE / zoom, self._grid.get_plane_index()
        hits = []
        for index, mark in enumerate(marks):
            if mark.plane in (None, plane_index) and mark.box[2]:
                offsets = np.argwhere(mark.decode_mask()) + mark.box[:2] - point
                hits.append((np.hypot(*offsets.T).min(), len(offsets), -index))
        return -min(hits)[2] if hits and min(hits)[0] <= tolerance else None
