"""The draggable corners of a sheet, and the straightened result beside the photo."""

from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Image, Points
from qtpy.QtCore import QEvent, QObject, Qt

from napari_deshadow.core.corners import check_corners, is_convex
from napari_deshadow.core.types import Array, Index, is_lazy
from napari_deshadow.widgets.remove.controller import EditController
from napari_deshadow.widgets.remove.registry import ControllerRegistry
from napari_deshadow.widgets.shared.layer_files import to_layer_pixels
from napari_deshadow.widgets.shared.layers import KEY, move_to_top, preserve_selection
from napari_deshadow.widgets.shared.panel import Panel

HANDLE_COLOR = "#f05a00"
HIT_RADIUS, HANDLE_DIAMETER, DOT_DIAMETER = 16, 16, 4
"""In screen pixels."""
_DOTS_PER_SIDE = 60
_GAP_FRACTION = 0.04
"""The gap between the photo and the straightened result, relative to the photo's width."""
_PRESS_EVENTS = QEvent.Type.MouseButtonPress, QEvent.Type.MouseButtonDblClick


class CornerEditor(QObject):
    """Filters the canvas's mouse events, so that a corner can be dragged with any tool active."""

    def __init__(self, panel: Panel, controllers: ControllerRegistry) -> None:
        super().__init__(panel)
        self._panel, self._viewer, self._controllers = panel, panel.viewer, controllers
        self._controller: EditController | None = None
        """The controller whose corners are shown."""
        self._layers: dict[str, Any] = {}
        self._rendering: object = None
        self._plane_index: Index = ()
        self._corners = np.empty((0, 2))
        self._dragged_index: int | None = None
        self._drag_offset = np.zeros(2)
        self._viewer.window._qt_viewer.canvas.native.installEventFilter(self)
        controllers.changed.connect(self.update_view)
        panel.cleanup.callback(self._disconnect)

    def get_layer(self, role: str) -> Any:
        """Return the "corners" or "straightened" layer, or None if it is not in the viewer."""
        layer = self._layers.get(role)
        return layer if layer in self._viewer.layers else None

    def update_view(self) -> None:
        controller = self._controllers.active_controller
        if controller and not controller.edit.state.options.straighten:
            controller = None
        if controller is not self._controller:
            self._controller, self._dragged_index, self._rendering = controller, None, None
            for role in list(self._layers):
                self._remove_layer(role)
        if controller is None or self._dragged_index is not None:
            return
        rendering = controller.rendering
        corners = controller.edit.state.corners or (rendering and rendering.corners)
        frame = np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) * controller.grid.plane_shape - 0.5
        # A layer that the user deleted returns with the next result, and not before.
        is_new = rendering is not self._rendering or controller.plane_index != self._plane_index
        self._rendering, self._plane_index = rendering, controller.plane_index
        if is_new:
            self._show_result(controller)
        if is_new or self.get_layer("corners"):
            self._draw_outline(controller, np.array(corners) if corners else frame)

    def eventFilter(self, watched: Any, event: Any) -> bool:
        controller, index = self._controller, self._dragged_index
        if controller is None or not self.get_layer("corners"):
            return False
        if event.type() in _PRESS_EVENTS and event.button() == Qt.MouseButton.LeftButton:
            return self._start_drag(controller, event)
        if index is not None and event.type() == QEvent.Type.MouseMove:
            corners, shape = self._corners.copy(), np.array(controller.grid.plane_shape)
            point = self._get_grid_point(controller, event) + self._drag_offset
            corners[index] = point.clip(-shape / 4, 5 * shape / 4).round(1)
            if is_convex(corners):
                self._draw_outline(controller, corners)
            return True
        if index is not None and event.type() == QEvent.Type.MouseButtonRelease:
            self._dragged_index, edit = None, controller.edit
            moved = check_corners(self._corners)
            self._panel.catch_errors(
                lambda: edit.commit_state(replace(edit.state, corners=moved))
            )()
            return True
        return False

    def _start_drag(self, controller: EditController, event: Any) -> bool:
        """Return whether the press is on a handle."""
        if self._viewer.dims.ndisplay != 2 or not self.get_layer("corners").visible:
            return False
        offsets = self._corners - self._get_grid_point(controller, event)
        zoom = self._viewer.scene.camera.zoom * controller.grid.get_pixel_size()
        distances = zoom * np.hypot(*offsets.T)
        if distances.min() > HIT_RADIUS:
            return False
        self._dragged_index = int(distances.argmin())
        self._drag_offset = offsets[self._dragged_index]
        return True

    def _get_grid_point(self, controller: EditController, event: Any) -> Array:
        camera, dims = self._viewer.scene.camera, self._viewer.dims
        offset = np.array([event.position().y(), event.position().x()])
        offset -= np.divide(self._viewer.canvas.size, 2)
        offset *= np.where([str(x) in ("down", "right") for x in camera.orientation2d], 1, -1)
        position = np.array(dims.point, float)
        position[list(dims.displayed)] = camera.center[-2:] + offset / camera.zoom
        return controller.grid.to_grid_point(position)[-2:]

    def _draw_outline(self, controller: EditController, corners: Array) -> None:
        grid, layer = controller.grid, self.get_layer("corners")
        if is_new := layer is None:
            layer = grid.create_vector_layer(
                Points,
                face_color=HANDLE_COLOR,
                border_color=HANDLE_COLOR,
                canvas_size_limits=(DOT_DIAMETER, HANDLE_DIAMETER),
            )
            self._add_layer("corners", layer, len(self._viewer.layers))
            layer.editable = False
        layer.name = f"{grid.layer.name} corners"
        if is_new or not np.array_equal(corners, self._corners):
            self._corners = corners
            dots = np.linspace(corners, np.roll(corners, -1, 0), _DOTS_PER_SIDE, endpoint=False)
            layer.data = grid.to_layer_points(dots.reshape(-1, 2))
            # `canvas_size_limits` clamps both sizes, so that they do not depend on the zoom.
            is_handle = np.arange(len(layer.data)) < 4
            layer.size = np.where(is_handle, max(grid.plane_shape) / 10, 1e-3)
        images = [x for x in controller.outputs.get_all_layers() if x.visible]
        if any(self._viewer.layers.index(x) > self._viewer.layers.index(layer) for x in images):
            move_to_top(self._viewer, layer)

    def _show_result(self, controller: EditController) -> None:
        """Show the straightened plane to the right of the photo, and fit both in the view."""
        rendering, grid, source = controller.rendering, controller.grid, controller.source
        layer = self.get_layer("straightened")
        if not (rendering and rendering.corners) or is_lazy(rendering.image):
            return self._remove_layer("straightened")
        pixels = to_layer_pixels(rendering.image, controller.edit.photo)[controller.plane_index]
        if is_new := layer is None:
            scale = 257 if (source.dtype, pixels.dtype) == (np.uint8, np.uint16) else 1
            layer = grid.create_plane_layer(
                Image,
                pixels,
                rgb=source.rgb,
                colormap=source.colormap,
                contrast_limits=[scale * float(limit) for limit in source.contrast_limits],
                interpolation2d="linear",
            )
            self._add_layer("straightened", layer, self._viewer.layers.index(source) + 1)
        step = min(np.divide(grid.plane_shape, pixels.shape[:2]))
        left = round((1 + _GAP_FRACTION) * grid.plane_shape[1] / step)
        grid.set_plane_data(layer, pixels, step, (0, left))
        layer.name = f"{source.name} straightened"
        if is_new:
            self._panel.fit_camera(source, layer)

    def _add_layer(self, role: str, layer: Any, index: int) -> None:
        self._layers[role], layer.metadata[KEY] = layer, {"role": role}
        with preserve_selection(self._viewer):
            self._viewer.layers.insert(index, layer)

    def _remove_layer(self, role: str) -> None:
        if layer := self.get_layer(role):
            with preserve_selection(self._viewer):
                self._viewer.layers.remove(layer)
        self._layers.pop(role, None)

    def _disconnect(self) -> None:
        self._controllers.changed.disconnect(self.update_view)
        self._controller = None
