"""The Labels layer that shows the selection, and converts what is drawn on it to marks."""

import math
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from napari.layers import Labels
from napari.utils import DirectLabelColormap
from psygnal import Signal
from qtpy.QtCore import QTimer

from napari_deshadow.core.limits import MAX_LABELS, check_plane_size
from napari_deshadow.core.types import Array, Index
from napari_deshadow.editing.marks import Mark, Tool
from napari_deshadow.widgets.remove.mark_overlay import MARK_COLORS
from napari_deshadow.widgets.shared.grids import ImageGrid
from napari_deshadow.widgets.shared.layers import KEY, preserve_selection

TOOL_LABELS = {tool: MAX_LABELS + 1 + tool.value for tool in Tool}
"""The label that each tool paints with. `show_labels` overwrites those pixels."""
_PALETTE = ("#0078ff", "#009e5a", "#0096b4", "#9b4dff")
"""Each has a contrast ratio of at least 3 against both white and black, as has the next."""
_SELECTED_COLOR = "#f05a00"
MAX_CONTOUR_PIXELS = 1_000_000
"""Above this size, napari draws a Labels layer's contours too slowly."""
_OUTLINE_LAYER_PIXELS = 400_000
_COMPARISON_ROW_COUNT = 32
"""Rows per comparison, so that its temporary array stays in the processor's cache."""
_MAX_CLICK_DISTANCE = 7
"""In screen pixels, between press and release."""


class SelectionLayer:
    """Marks are found by diffing the data, so napari's bucket, polygon and eraser work too."""

    marks_drawn = Signal(list)
    clicked = Signal(tuple)
    """The (row, column) of a click in pan mode."""

    def __init__(self, grid: ImageGrid) -> None:
        self._grid, self._viewer, self._image = grid, grid.viewer, grid.layer
        check_plane_size(*grid.plane_shape)
        self.labels: Array = np.zeros(grid.plane_shape, np.uint8)
        """The argument of the last `show_labels`."""
        self.mark_plane: Index | None = None
        """The plane that new marks apply to, or None for every plane."""
        self.has_tool = False
        self._baseline = self.labels.copy()
        """The layer's data when marks were last collected."""
        self._is_dragging = self._has_deferred_labels = False
        self._style_key: tuple[int, bool, bool, int] | None = None
        self._outline_layer: Any = None
        self.layer = layer = grid.create_plane_layer(
            Labels,
            self.labels.copy(),
            name=f"{grid.layer.name} shadow mask",
            metadata={KEY: {"role": "selection"}},
            opacity=1.0,
        )
        layer.mouse_drag_callbacks.insert(0, self._on_drag)
        for emitter in (layer.events.paint, layer.events.data):
            emitter.connect(self._on_paint)
        layer.events.mode.connect(self._on_mode_changed)
        self.set_outline_style(True, 0)

    def release_layer(self) -> None:
        """Disconnect from the layer, leaving an ordinary Labels layer."""
        layer = self.layer
        layer.colormap = _create_colormap(True, 0)
        del layer.metadata[KEY]
        layer.mouse_drag_callbacks.remove(self._on_drag)
        for emitter in (layer.events.paint, layer.events.data):
            emitter.disconnect(self._on_paint)
        layer.events.mode.disconnect(self._on_mode_changed)

    def add_layer(self) -> None:
        if self.layer not in self._viewer.layers:
            with preserve_selection(self._viewer):
                self._viewer.add_layer(self.layer)

    @property
    def layers(self) -> list[Any]:
        """Those that are in the viewer, from the bottom up."""
        return [x for x in (self._outline_layer, self.layer) if x in self._viewer.layers]

    def show_labels(self, labels: Array) -> None:
        """Replace the layer's data. During a drag, that is deferred until the release."""
        self.labels, self._has_deferred_labels = labels, self._is_dragging
        self.layer.name = f"{self._image.name} shadow mask"
        if self._is_dragging or np.array_equal(labels, self._baseline):
            return
        self._baseline = labels.copy()
        if labels.size > MAX_CONTOUR_PIXELS:
            self.layer.contour = 0
        with self.layer.events.data.blocker(self._on_paint):
            self._grid.set_plane_data(self.layer, labels.copy())
        with preserve_selection(self._viewer):
            self._update_outline_layer(labels)

    def _update_outline_layer(self, labels: Array) -> None:
        """Above `MAX_CONTOUR_PIXELS`, a second layer outlines a downsampled copy of `labels`."""
        layers = self._viewer.layers
        if labels.size <= MAX_CONTOUR_PIXELS:
            if self._outline_layer in layers:
                layers.remove(self._outline_layer)
            return
        step = math.ceil(math.sqrt(labels.size / _OUTLINE_LAYER_PIXELS))
        downsampled = labels[::step, ::step].copy()
        if self._outline_layer in layers:
            self._grid.set_plane_data(self._outline_layer, downsampled, step)
        else:
            layer = self._grid.create_plane_layer(
                Labels, downsampled, step, metadata={KEY: {"role": "outlines"}}, opacity=1.0
            )
            self._outline_layer, self._style_key = self._viewer.add_layer(layer), None
            layer.contour, layer.editable = 1, False
        self._outline_layer.name = f"{self._image.name} outlines"

    def set_outline_style(self, visible: bool, selected_label: int) -> None:
        """Outlines are hidden through the colormap, since a hidden layer cannot be painted on."""
        is_small = self.labels.size <= MAX_CONTOUR_PIXELS
        if self._style_key == (key := (selected_label, is_small, visible, self.labels.size)):
            return
        if self._style_key is None or self._style_key[1] != is_small:
            self.layer.colormap = _create_colormap(False, 0)
        # A contour of one pixel has gaps once the photo is larger than the canvas.
        width = is_small * (1 + (self.labels.size > _OUTLINE_LAYER_PIXELS))
        if self.layer.contour != width:
            self.layer.contour = width
        if outlined_layer := (self.layer if is_small else self._outline_layer):
            outlined_layer.colormap = _create_colormap(visible, selected_label)
        self._style_key = key

    def set_tool(self, tool: Tool | None, brush_size: int) -> None:
        """Put the layer in paint mode for `tool`, or in pan mode if it is None."""
        self.has_tool = True
        self.layer.mode = "pan_zoom" if tool is None else "paint"
        if tool is not None:
            self.layer.selected_label = TOOL_LABELS[tool]
        self.layer.brush_size = brush_size

    def collect_marks(self) -> None:
        """Emit `marks_drawn` for the pixels that changed since the last call."""
        data = self._grid.get_plane_data(self.layer)
        if self._is_dragging or data.shape != self._baseline.shape:
            return
        blocks = (
            slice(x, x + _COMPARISON_ROW_COUNT) for x in range(0, len(data), _COMPARISON_ROW_COUNT)
        )
        if not (
            changed_blocks := [x for x in blocks if not np.array_equal(data[x], self._baseline[x])]
        ):
            return
        row_slice = slice(changed_blocks[0].start, changed_blocks[-1].stop)
        is_changed = data[row_slice] != self._baseline[row_slice]
        left, _, width, _ = cv2.boundingRect(is_changed.view(np.uint8))
        window = row_slice, slice(left, left + width)
        values, is_changed = data[window], is_changed[:, window[1]]
        self._baseline[window], self._has_deferred_labels = values, False
        masks = {tool: values == label for tool, label in TOOL_LABELS.items()}
        masks[Tool.ERASE] |= values == 0
        masks[Tool.PAINT] |= (values != 0) & ~np.isin(values, list(TOOL_LABELS.values()))
        origin = row_slice.start, left
        marks = [Mark.from_mask(x, masks[x] & is_changed, self.mark_plane, origin) for x in masks]
        self.marks_drawn.emit([mark for mark in marks if mark.box[2]])

    def _on_paint(self, _: object) -> None:
        """Outside a drag, napari emits `paint` before it writes the data."""
        QTimer.singleShot(0, lambda: self.collect_marks() if KEY in self.layer.metadata else None)

    def _on_release(self) -> None:
        if self._has_deferred_labels:
            self.collect_marks()
        if self._has_deferred_labels:  # the drag drew nothing
            self.show_labels(self.labels)

    def _on_mode_changed(self, _: object) -> None:
        """napari's eraser changes no data outside the selection, where a correction reaches too."""

        def replace_eraser() -> None:
            if self.layer.mode == "erase":
                self.layer.mode, self.layer.selected_label = "paint", TOOL_LABELS[Tool.ERASE]

        QTimer.singleShot(0, replace_eraser)

    def _on_drag(self, layer: Any, event: Any) -> Iterator[None]:
        self._is_dragging, press_position = True, np.array(event.pos)
        row, column = self._grid.get_pixel(event.position)
        try:
            yield
            while event.type == "mouse_move":
                yield
        finally:
            self._is_dragging = False
            QTimer.singleShot(0, self._on_release)
        is_inside = 0 <= row < self.labels.shape[0] and 0 <= column < self.labels.shape[1]
        is_click = np.hypot(*(event.pos - press_position)) < _MAX_CLICK_DISTANCE
        if layer.mode == "pan_zoom" and is_inside and is_click:
            self.clicked.emit((row, column))


def _create_colormap(visible: bool, selected_label: int) -> DirectLabelColormap:
    colors: dict[Any, Any] = {}
    if visible:
        colors = {x: _PALETTE[x % len(_PALETTE)] for x in range(MAX_LABELS + 1)}
        colors[selected_label] = _SELECTED_COLOR
    colors |= {TOOL_LABELS[tool]: np.divide((*rgb, 255), 255) for tool, rgb in MARK_COLORS.items()}
    return DirectLabelColormap(color_dict=colors | {0: "transparent", None: "transparent"})
