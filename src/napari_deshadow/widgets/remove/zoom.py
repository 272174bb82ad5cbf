"""The key that zooms to 100% and back."""

import math
from typing import Any

from qtpy.QtGui import QCursor

from napari_deshadow.widgets.remove.registry import ControllerRegistry
from napari_deshadow.widgets.shared.grids import ImageGrid
from napari_deshadow.widgets.shared.panel import Panel

ZOOM_KEY = "0"


class ZoomToggle:
    """At 100%, one pixel of the image covers one physical pixel of the screen."""

    def __init__(self, panel: Panel, controllers: ControllerRegistry) -> None:
        self._panel, self._viewer, self._choices = panel, panel.viewer, controllers.choices
        self._previous_camera: tuple[Any, float, tuple[float, ...]] | None = None
        """The image's extent, the zoom and the center from before the last zoom to 100%."""
        self.button = panel.create_button(
            f"100% ({ZOOM_KEY})", "Zoom to 100% at the pointer, and back.", self.toggle_zoom
        )
        panel.bind_keys({ZOOM_KEY: self.toggle_zoom})

    def toggle_zoom(self) -> None:
        image, camera = self._choices.image, self._viewer.scene.camera
        pixel_size = ImageGrid(self._viewer, image).get_pixel_size()
        full_zoom = 1 / (pixel_size * self._panel.devicePixelRatioF())
        extent = image.extent.world.tolist()
        previous, self._previous_camera = self._previous_camera, None
        if not math.isclose(camera.zoom, full_zoom, rel_tol=1e-3):
            self._previous_camera = extent, camera.zoom, camera.center
            center = self._get_zoomed_center(camera.zoom / full_zoom)
            camera.zoom, camera.center = full_zoom, center
        elif previous and previous[0] == extent:
            _, camera.zoom, camera.center = previous
        else:
            self._viewer.reset_view()

    def _get_zoomed_center(self, zoom_ratio: float) -> tuple[float, ...]:
        """Return the camera center that keeps the point under the pointer in place."""
        viewer, center = self._viewer, self._viewer.scene.camera.center[-2:]
        canvas = viewer.window._qt_viewer.canvas.native
        if not canvas.rect().contains(canvas.mapFromGlobal(QCursor.pos())):
            return tuple(center)
        pointer = [viewer.cursor.position[axis] for axis in viewer.dims.displayed[-2:]]
        return tuple(p + (c - p) * zoom_ratio for p, c in zip(pointer, center, strict=True))
