"""An `Edit` in the viewer: the tasks that render it, and the layers that show the result."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_deshadow.core.types import Array, Index, Point, is_lazy
from napari_deshadow.editing.edit import Edit
from napari_deshadow.editing.state import EditRequest
from napari_deshadow.widgets.remove.large_images import LargeImage
from napari_deshadow.widgets.remove.mark_overlay import MarkOverlay
from napari_deshadow.widgets.remove.outputs import (
    DETAIL,
    SOFT_MASK_PREVIEW,
    LayerUpdate,
    OutputLayers,
)
from napari_deshadow.widgets.remove.selection import SelectionLayer
from napari_deshadow.widgets.shared.grids import ImageGrid
from napari_deshadow.widgets.shared.layer_files import to_layer_pixels
from napari_deshadow.widgets.shared.layers import RESULT, SOFT_MASK, move_to_top
from napari_deshadow.widgets.shared.panel import Panel
from napari_deshadow.widgets.shared.tasks import BackgroundTask

if TYPE_CHECKING:
    from napari_deshadow.editing.rendering import Rendering

MAX_PIXELS_WITHOUT_PREVIEW = 1_000_000
FULL_RENDER_DELAY_MS = 350
"""After a preview, the full-size render waits this long for another change."""
PlaneInView = tuple[Index, Array, tuple[Array, Array] | None]
"""The index and the labels of a plane, and its pixels and soft mask if the result is lazy."""


class EditController:
    def __init__(
        self,
        panel: Panel,
        grid: ImageGrid,
        edit: Edit,
        on_change: Callable[["EditController"], object],
        on_click: Callable[["EditController", Point], object],
    ) -> None:
        """`on_change` is called after each command and after each result."""
        self._panel, self._viewer, self.grid, self.source = panel, panel.viewer, grid, grid.layer
        self._notify_change = partial(on_change, self)
        self.outputs, self.mark_overlay = OutputLayers(grid), MarkOverlay(grid)
        self.selection = SelectionLayer(grid)
        self.selection.marks_drawn.connect(lambda marks: self.edit.add_marks(*marks))
        self.selection.clicked.connect(lambda point: on_click(self, point))
        self._preview_runner, self._full_runner = panel.create_runner(), panel.create_runner()
        self._schedule_render = panel.debounce(FULL_RENDER_DELAY_MS, self.render_full_size)
        self._is_render_scheduled = False
        self._submitted_request: EditRequest | None = None
        self.rendering: Rendering | None = None
        self._rendered_request: EditRequest | None = None
        self._labels_index: Index = ()
        """The plane whose labels the selection layer shows."""
        self.large_image: LargeImage | None = None
        """Set if the edit's photo is only an overview of the layer."""
        self.from_file = False
        """Whether the edit was read from a file, so that the layer only displays its photo."""
        self.shows_unchanged_result = False
        """Whether result layers are added even if nothing is selected."""
        self.edit: Edit = edit
        self.attach_edit(edit)

    def attach_edit(self, edit: Edit) -> None:
        """Show `edit` in the same layers. The previous edit's tasks are cancelled."""
        self.cancel_tasks()
        self.edit.changed.disconnect(self.update_result)
        self.edit, self.rendering, self._rendered_request = edit, None, None
        edit.changed.connect(self.update_result)

    @property
    def plane_index(self) -> Index:
        return self.grid.get_plane_index()

    @property
    def is_current(self) -> bool:
        """Whether the layers hold the result of the edit's latest request."""
        return self._rendered_request == self.edit.request

    @property
    def is_busy(self) -> bool:
        return (
            self._preview_runner.is_busy or self._full_runner.is_busy or self._is_render_scheduled
        )

    @property
    def selected_label(self) -> int:
        point = self.edit.selected_point
        return int(self.selection.labels[point]) if point else 0

    def get_annotation_layers(self) -> list[Any]:
        """Return the selection and mark layers that are in the viewer, from the bottom up."""
        return [*self.selection.layers, *self.mark_overlay.layers]

    def get_owned_layers(self) -> list[Any]:
        return [*self.get_annotation_layers(), *self.outputs.get_owned_layers()]

    def cancel_tasks(self) -> None:
        self._cancel_scheduled_render()
        self._preview_runner.cancel_task()
        self._full_runner.cancel_task()

    def _cancel_scheduled_render(self) -> None:
        self._schedule_render.cancel()
        self._is_render_scheduled = False

    def close(self) -> None:
        self.cancel_tasks()
        self.edit.changed.disconnect(self.update_result)
        self.selection.release_layer()
        self._schedule_render.deleteLater()
        self._panel.release_runners(self._preview_runner, self._full_runner)

    def update_overlays(self, visible: bool) -> None:
        """Redraw the outlines and marks. They are hidden while the original is shown."""
        self.outputs.update_visibility()
        visible = visible and not self.outputs.show_original
        self.selection.set_outline_style(visible, self.selected_label)
        self.mark_overlay.show_marks(self.edit.state.marks, self.plane_index, visible)

    def update_result(self) -> None:
        """Render the latest request. If only adjustments changed, a running task finishes first."""
        request, photo, submitted = self.edit.request, self.edit.photo, self._submitted_request
        self.outputs.mark_stale()
        self.outputs.show_original = False
        self._cancel_scheduled_render()
        is_adjustment = submitted and submitted.strip_adjustments() == request.strip_adjustments()
        is_lazy_stack = is_lazy(photo.pixels) and photo.is_multipage
        pixel_count = math.prod(photo.pixels.shape[: self.source.ndim])
        if is_lazy_stack or pixel_count <= MAX_PIXELS_WITHOUT_PREVIEW:
            if not (is_adjustment and self._full_runner.task_kind == "render"):
                self.render_full_size()
        elif not (is_adjustment and self._preview_runner.task_kind == "preview"):
            self._full_runner.cancel_task()
            self._render_preview()
        self._notify_change()

    def _render_preview(self) -> None:
        edit, request, index = self.edit, self.edit.request, self.plane_index

        def compute_preview(task: BackgroundTask) -> tuple[Array, int]:
            renderer = edit.get_renderer()
            task.check_cancelled()  # the first call above takes seconds
            pixels = renderer.render_preview(request, index, task.report_progress)
            return to_layer_pixels(pixels, edit.photo), renderer.step

        def on_done(preview: tuple[Array, int]) -> None:
            self.outputs.show_preview(*preview, index)
            self._raise_annotation_layers()
            if request == edit.request:
                self._is_render_scheduled = True
                self._schedule_render()
            else:
                self._render_preview()

        self._submitted_request = request
        self._preview_runner.submit_task(compute_preview, on_done, "preview")

    def render_full_size(self) -> None:
        edit, request, index = self.edit, self.edit.request, self.plane_index

        large_image = self.large_image

        def compute_result(task: BackgroundTask) -> Any:
            rendering = edit.get_renderer().render(request, task.report_progress)
            result = rendering.uncropped
            if large_image:  # which can hold shadows that are too small for its overview
                rendering, result = replace(rendering, unchanged=False), large_image.render(request)
            arrays = {
                RESULT: to_layer_pixels(result.image, edit.photo),
                SOFT_MASK: result.soft_mask,
            }
            arrays |= {f"SAB mask ({site})": mask for site, mask in result.sab_masks.items()}
            plane = _compute_plane(rendering, index, is_lazy(result.image))
            return rendering, self.outputs.prepare_updates(arrays), plane

        self.cancel_tasks()
        self._submitted_request = request
        self._full_runner.submit_task(
            compute_result, lambda x: self._show_result(request, *x), "render"
        )

    def flush_render(self) -> None:
        """Start the full-size render now, skipping the preview and the delay after it."""
        self.selection.collect_marks()
        if self._is_render_scheduled or self._preview_runner.task_kind == "preview":
            self.render_full_size()

    def _show_result(
        self,
        request: EditRequest,
        rendering: "Rendering",
        updates: dict[str, LayerUpdate | None],
        plane: PlaneInView,
    ) -> None:
        self.rendering, self._rendered_request = rendering, request
        if not rendering.unchanged or self.shows_unchanged_result or self.outputs.get_all_layers():
            details = {
                "device": rendering.device,
                "seconds": rendering.seconds,
                "source": self.source.name,
            }
            photo = (self.large_image or self.edit).photo
            self.outputs.show_result(updates, rendering.record | details, photo)
        if request.input_mask is None or not rendering.unchanged:
            self.selection.add_layer()
        self._show_plane(plane)
        self._panel.show_status(_describe_rendering(rendering, request))
        if not self.is_current:
            self.update_result()
        elif plane[0] != self.plane_index:
            self.update_plane()
        self._notify_change()

    def update_plane(self) -> None:
        """Show the labels, and the pixels of a lazy result, for the plane in view."""
        rendering, index = self.rendering, self.plane_index
        if rendering and is_lazy(rendering.image) and index != self._labels_index:
            self.selection.collect_marks()
            self.selection.show_labels(np.zeros(self.grid.plane_shape, np.uint8))
        if rendering and index and self.is_current and self._full_runner.task_kind != "render":
            self._full_runner.submit_task(
                lambda _: _compute_plane(rendering, index, is_lazy(rendering.image)),
                self._show_plane,
                "plane",
            )

    def _show_plane(self, plane: PlaneInView) -> None:
        index, labels, lazy_planes = plane
        self._labels_index = index
        if lazy_planes:
            self.outputs.show_preview(lazy_planes[0], 1, index)
            self.outputs.show_plane(SOFT_MASK_PREVIEW, lazy_planes[1], index)
        self.selection.collect_marks()
        if self.is_current or not self.edit.state.marks:  # stale labels would hide a new stroke
            self.selection.show_labels(labels)
        if not self.selected_label:
            self.edit.selected_point = None
        self._raise_annotation_layers()

    def show_detail(self, pixels: Array, index: Index, step: float, origin: Index) -> None:
        """Show a region of a large image's result. See `ImageGrid.set_plane_data`."""
        pixels = to_layer_pixels(pixels, self.edit.photo)
        self.outputs.show_plane(DETAIL, pixels, index, step, origin)
        self._notify_change()

    def match_color(self, lit_point: Point) -> None:
        """Adjust the selected shadow, or else the nearest, to the color at `lit_point`."""
        edit, request, index = self.edit, self.edit.request, self.plane_index
        shadow_point = edit.selected_point

        def compute_match(task: BackgroundTask) -> Any:
            renderer = edit.get_renderer()
            task.check_cancelled()  # the first call above takes seconds
            return renderer.match_color(
                request, index, lit_point, shadow_point, task.report_progress
            )

        def on_done(match: Any) -> None:
            edit.selected_point, adjustment = match
            edit.set_adjustment(edit.selected_point, adjustment)
            self._notify_change()

        self.flush_render()
        self._preview_runner.submit_task(compute_match, on_done, "match")

    def _raise_annotation_layers(self) -> None:
        layers = self.get_annotation_layers()
        if list(self._viewer.layers)[-len(layers) :] != layers:
            for layer in layers:
                move_to_top(self._viewer, layer)


def _compute_plane(rendering: "Rendering", index: Index, with_pixels: bool) -> PlaneInView:
    """Compute one plane of `rendering`. For a background task, since it may be lazy."""
    result = rendering.uncropped
    pixels, soft_mask = (np.asarray(x[index]) for x in (result.image, result.soft_mask))
    lazy_planes = (pixels, soft_mask) if with_pixels else None
    return index, np.asarray(rendering.labels[index]), lazy_planes


def _describe_rendering(rendering: "Rendering", request: EditRequest) -> str:
    from napari_deshadow.models.devices import describe_cuda_failure

    if request.state.options.straighten and rendering.corners is None:
        return "No sheet was found, so the photo is left whole. Drag the corners onto the sheet."
    if not rendering.unchanged:
        note = describe_cuda_failure() if request.device == "auto" else ""
        return f"Removed on {rendering.device} in {rendering.seconds:.2f} s. {note}".strip()
    if request.input_mask is not None:
        return "The mask is empty, so nothing was changed."
    advice = ", or raise the sensitivity" * (request.state.options.method != "otsu")
    return f"No shadow is selected. Click one with Add{advice}."
