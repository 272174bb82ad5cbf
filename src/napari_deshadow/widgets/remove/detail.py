"""The full-resolution result for the region of a large image that is in view."""

import math
from itertools import product
from typing import Any

import numpy as np

from napari_deshadow.core.types import Window, get_window_shape, intersect_windows
from napari_deshadow.widgets.remove.large_images import compute_cancellably
from napari_deshadow.widgets.remove.registry import ControllerRegistry
from napari_deshadow.widgets.shared.grids import ImageGrid
from napari_deshadow.widgets.shared.panel import Panel

_DELAY_MS = 300
_MAX_WINDOW_PIXELS = 64_000_000
"""A larger region takes too long, and is left to the overview."""


class DetailView:
    def __init__(self, panel: Panel, controllers: ControllerRegistry) -> None:
        self._controllers, self._runner = controllers, panel.create_runner()
        self._submitted: tuple[Any, object, Window] | None = None
        """The rendering, the plane index with the step, and the window of the last task."""
        self.schedule_update = panel.debounce(_DELAY_MS, self._update_detail)
        camera = panel.viewer.scene.camera
        for emitter in (camera.events.zoom, camera.events.center, panel.viewer.dims.events.point):
            panel.connect_event(emitter, self._on_view_changed)
        controllers.changed.connect(self._on_view_changed)

    def _on_view_changed(self, _: object = None) -> None:
        controller = self._controllers.active_controller
        if controller and controller.large_image and controller.is_current:
            self.schedule_update()
        else:
            self._cancel_task()

    def _cancel_task(self) -> None:
        if self._runner.is_busy:
            self._runner.cancel_task()
            self._runner.on_progress(None)
        self._submitted = None

    def _update_detail(self) -> None:
        controller = self._controllers.active_controller
        if not (controller and controller.large_image and controller.is_current):
            return
        if not (region := _get_region_in_view(controller.grid)):
            return self._cancel_task()
        (window, step), index = region, controller.plane_index
        large_image, request = controller.large_image, controller.edit.request
        rendering, last = controller.rendering, self._submitted
        is_same_source = last and last[0] is rendering and last[1] == (index, step)
        if last and is_same_source and intersect_windows(window, last[2]) == window:
            return
        self._submitted = rendering, (index, step), window
        key = (*index, *(slice(x.start, x.stop, step) for x in window))
        origin = tuple(x.start // step for x in window)
        scale = step / controller.grid.overview_step
        self._runner.submit_task(
            lambda task: compute_cancellably(
                large_image.render(request).image[key], task.check_cancelled
            ),
            lambda pixels: controller.show_detail(pixels, index, scale, origin),
        )


def _get_region_in_view(grid: ImageGrid) -> tuple[Window, int] | None:
    """Return the full-size window in view and the step that the zoom needs.

    Returns None if the overview has enough resolution, or the window is empty or too large.
    """
    viewer, factor = grid.viewer, grid.overview_step
    if viewer.dims.ndisplay != 2 or not grid.is_displayed:
        return None
    camera, position, corners = viewer.scene.camera, np.array(viewer.dims.point, float), []
    for signs in product((-0.5, 0.5), repeat=2):
        offset = np.multiply(signs, viewer.canvas.size) / camera.zoom
        position[list(viewer.dims.displayed)] = camera.center[-2:] + offset
        corners.append((grid.to_grid_point(position)[-2:] + 0.5) * factor)
    step = 2 ** max(0, math.floor(math.log2(factor / (grid.get_pixel_size() * camera.zoom))))
    starts = np.floor(np.min(corners, 0) / step).clip(0).astype(int) * step
    stops = np.minimum(np.ceil(np.max(corners, 0)).astype(int), grid.full_shape[-2:])
    window = slice(int(starts[0]), int(stops[0])), slice(int(starts[1]), int(stops[1]))
    is_feasible = (starts < stops).all() and math.prod(
        get_window_shape(window)
    ) <= _MAX_WINDOW_PIXELS
    return (window, step) if step < factor and is_feasible else None
