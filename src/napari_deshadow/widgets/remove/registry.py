"""One `EditController` for each edited image layer, kept in step with the viewer's layers."""

import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from psygnal import Signal

from napari_deshadow.core.limits import is_chunked
from napari_deshadow.core.photo import Photo, apply_orientation
from napari_deshadow.core.types import Index, Point, is_lazy
from napari_deshadow.editing.edit import Edit
from napari_deshadow.editing.marks import Mark, Tool
from napari_deshadow.editing.state import EditRequest, InputMask
from napari_deshadow.widgets.remove.choices import LayerChoices
from napari_deshadow.widgets.remove.controller import EditController
from napari_deshadow.widgets.remove.large_images import LargeImage
from napari_deshadow.widgets.remove.selection import MAX_CONTOUR_PIXELS
from napari_deshadow.widgets.shared.grids import TRANSFORM_EVENTS, ImageGrid
from napari_deshadow.widgets.shared.layer_files import read_layer_photo
from napari_deshadow.widgets.shared.layers import get_full_data, move_to_top
from napari_deshadow.widgets.shared.mask_layers import LazyMask, MaskSource
from napari_deshadow.widgets.shared.panel import Panel

_MAX_CHECKSUM_BYTES = 2**29


@dataclass
class _Entry:
    controller: EditController
    loaded_edit: Edit
    """The edit whose photo the layer's data was last known to match."""
    checksum: int | None
    is_data_replaced: bool = False
    previous_mask: tuple[Edit, InputMask] | None = None
    """The input mask that an edit had before a mask layer replaced it."""
    connections: ExitStack = field(default_factory=ExitStack)


class ControllerRegistry:
    changed = Signal()
    """Another image was selected, or a controller's state or layers changed."""

    def __init__(
        self,
        panel: Panel,
        choices: LayerChoices,
        create_request: Callable[[], EditRequest],
        on_change: Callable[[EditController], object],
        on_click: Callable[[EditController, Point], object],
    ) -> None:
        self._panel, self._viewer, self.choices = panel, panel.viewer, choices
        self._create_request, self._on_change, self._on_click = create_request, on_change, on_click
        self._entries: dict[Any, _Entry] = {}
        self._suspended_edits: dict[tuple[Any, Index], Edit] = {}
        """By image layer and plane axes: edits that were made with other dimensions displayed."""
        # Deferred, since napari's Rotate layers action transforms the layers one at a time.
        self._schedule_update = panel.debounce(10, self._follow_layers)
        self.soft_mask_button = panel.create_toggle(
            "Soft mask", "Tint the photo where it was corrected.", self._on_soft_mask_toggled
        )
        choices.image_changed.connect(self.changed.emit)
        choices.mask_changed.connect(panel.catch_errors(self._apply_mask_layer))
        choices.mask_edited.connect(lambda: self._schedule_update())
        panel.connect_event(self._viewer.layers.events.removed, self._on_layer_removed)
        for emitter in (self._viewer.dims.events.point, self._viewer.dims.events.order):
            panel.connect_event(emitter, self._on_dims_changed)
        panel.cleanup.callback(self._release_layers)

    def get_controller(self, image: Any) -> EditController | None:
        entry = self._entries.get(image)
        return entry.controller if entry else None

    @property
    def active_controller(self) -> EditController | None:
        """The controller of the selected image, if it has one."""
        return self.get_controller(self.choices.image_box.value)

    @property
    def is_busy(self) -> bool:
        return any(x.controller.is_busy or x.is_data_replaced for x in self._entries.values())

    def add_controller(
        self, image: Any, edit: Edit, grid: ImageGrid | None = None
    ) -> EditController:
        grid = grid or ImageGrid(self._viewer, image)
        controller = EditController(
            self._panel, grid, edit, self._on_controller_changed, self._on_click
        )
        controller.outputs.show_soft_mask = self.soft_mask_button.native.isChecked()
        entry = self._entries[image] = _Entry(controller, edit, None)
        for name in ("data", *TRANSFORM_EVENTS):
            emitter, callback = getattr(image.events, name), partial(self._on_image_event, entry)
            emitter.connect(callback)
            entry.connections.callback(emitter.disconnect, callback)
        return controller

    def ensure_controller(self, image: Any, *, reload: bool = True) -> EditController:
        """Return the controller of `image`, updated with what the layers hold now.

        With `reload`, the edit moves to the displayed axes, data too large for a checksum is
        assumed to have been edited in place, and a mask layer that is still empty is applied.
        """
        entry = self._entries.get(image)
        if entry is None or entry.is_data_replaced:
            self._load_image(image, use_displayed_axes=reload)
        elif reload and not entry.controller.grid.is_displayed:
            self._load_image(image, use_displayed_axes=True)
        elif not entry.controller.from_file:
            checksum = _compute_checksum(image)
            if checksum != entry.checksum or (reload and checksum is None):
                self._load_image(image, use_displayed_axes=False)
        controller = self._entries[image].controller
        controller.grid.update_transforms()
        self.flush_marks(controller, accept_empty_mask=reload)
        return controller

    def _load_image(self, image: Any, *, use_displayed_axes: bool) -> None:
        """Give the layer's pixels to its edit. The marks stay if the shape is unchanged."""
        entry, plane_axes = self._entries.get(image), None
        if entry:
            entry.is_data_replaced = False
            if entry.controller.grid.is_valid and not use_displayed_axes:
                plane_axes = entry.controller.grid.plane_axes
        photo, grid = _read_image(self._viewer, image, plane_axes)
        large_image = None
        if is_chunked(photo.pixels, photo.plane_shape):
            large_image = LargeImage(photo, grid)
            photo = large_image.overview
        if entry is None or not _can_reuse(entry.controller, grid, photo):
            edit = self._suspended_edits.pop((image, grid.plane_axes), None)
            if edit is None or edit.photo.pixels.shape != photo.pixels.shape:
                edit = Edit(photo, self._create_request())
            if entry:
                self._suspend_edit(entry.controller)
            self.add_controller(image, edit, grid)
        entry = self._entries[image]
        entry.checksum, controller = _compute_checksum(image), entry.controller
        controller.large_image = large_image
        controller.edit.replace_photo(photo)
        controller.attach_edit(controller.edit)
        if controller.outputs.get_all_layers():
            controller.update_result()

    def _suspend_edit(self, controller: EditController) -> None:
        self._suspended_edits[controller.source, controller.grid.plane_axes] = controller.edit
        layers = controller.get_owned_layers()
        self.remove_controller(controller.source)
        for layer in layers:
            self._viewer.layers.remove(layer)

    def flush_marks(self, controller: EditController, accept_empty_mask: bool = False) -> None:
        """Pass to the edit what has been drawn on the selection and mask layers."""
        controller.selection.collect_marks()
        if controller is self.active_controller and self.choices.mask is not None:
            self._apply_mask_layer(accept_empty_mask)

    def flush_pending(self) -> None:
        """Start every deferred update and render now."""
        self._schedule_update.flush()
        for entry in self._entries.values():
            entry.controller.flush_render()

    def cancel_tasks(self) -> None:
        self._schedule_update.flush()
        for entry in self._entries.values():
            entry.controller.cancel_tasks()

    def remove_controller(self, image: Any) -> None:
        if entry := self._entries.pop(image, None):
            entry.connections.close()
            entry.controller.close()

    def _release_layers(self) -> None:
        for entry in self._entries.values():
            entry.connections.close()
            entry.controller.selection.release_layer()
        self._entries.clear()

    def _follow_layers(self) -> None:
        """Apply the changes to the image and mask layers since the last call."""
        for image, entry in list(self._entries.items()):
            if entry.is_data_replaced:
                controller = self.ensure_controller(image, reload=False)
                controller.update_result()
            else:
                entry.controller.grid.update_transforms()
        if self.choices.mask is not None:
            self._apply_mask_layer()

    def _apply_mask_layer(self, accept_empty_mask: bool = False) -> None:
        """Set the edit's input mask from the selected mask layer, or restore the previous one.

        A layer replaces the previous mask once it is not empty, or with `accept_empty_mask`.
        """
        entry, layer = self._entries.get(self.choices.image_box.value), self.choices.mask
        if entry is None or entry.is_data_replaced:
            return
        edit, previous = entry.controller.edit, entry.previous_mask
        if layer is None:
            entry.previous_mask = None
            if previous:
                edit.update_request(input_mask=previous[1])
            return
        source = MaskSource.from_layer(layer, entry.controller.grid)
        mask = _read_input_mask(source)
        is_empty = isinstance(mask, tuple) and not any(mark.box[2] for mark in mask)
        if previous or accept_empty_mask or not is_empty or edit.request.input_mask == ():
            entry.previous_mask = previous or (edit, edit.request.input_mask)
            edit.update_request(input_mask=mask)

    def _on_image_event(self, entry: _Entry, event: Any) -> None:
        controller = entry.controller
        if event.type == "units":
            controller.grid.update_units()
        elif event.type == "data":
            is_edit_photo = get_full_data(controller.source) is controller.edit.photo.pixels
            if is_edit_photo and controller.edit is not entry.loaded_edit:  # the queue set it
                entry.loaded_edit, entry.previous_mask = controller.edit, None
                return
            entry.is_data_replaced = True
            controller.attach_edit(controller.edit)
            controller.outputs.hide_layers()
        self._schedule_update()

    def _on_dims_changed(self, _: object) -> None:
        for entry in list(self._entries.values()):
            entry.controller.grid.update_plane_layers()
            entry.controller.outputs.update_visibility()

    def _on_soft_mask_toggled(self) -> None:
        for entry in self._entries.values():
            entry.controller.outputs.show_soft_mask = self.soft_mask_button.native.isChecked()
            entry.controller.outputs.update_visibility()

    def _on_controller_changed(self, controller: EditController) -> None:
        mask = self.choices.mask
        is_active = controller is self.active_controller
        if mask is not None and is_active and controller.outputs.get_all_layers():
            _reveal_result(self._viewer, mask)
        self._on_change(controller)
        self.changed.emit()

    def _on_layer_removed(self, event: Any) -> None:
        self.remove_controller(event.value)
        for key in [key for key in self._suspended_edits if key[0] is event.value]:
            del self._suspended_edits[key]
        self.changed.emit()


def _read_image(viewer: Any, image: Any, plane_axes: Index | None) -> tuple[Photo, ImageGrid]:
    """Return the photo that an edit of `image` works on, and how it maps to the layer."""
    photo, orientation = read_layer_photo(image)
    grid = ImageGrid(viewer, image, orientation, plane_axes)
    if grid.is_rolled:  # the file's orientation and bands refer to other axes
        pixels = apply_orientation(photo.pixels, orientation, photo.has_channels, inverse=True)
        photo = replace(photo, pixels=grid.roll_axes(pixels), orientation=1, has_bands=False)
        grid.orientation = 1
    return photo, grid


def _can_reuse(controller: EditController, grid: ImageGrid, photo: Photo) -> bool:
    """Return whether the controller's layers and marks also fit `photo` on `grid`."""
    old_grid, old_photo = controller.grid, controller.edit.photo
    return (
        (old_grid.axis_order, old_grid.orientation) == (grid.axis_order, grid.orientation)
        and old_grid.overview_step == grid.overview_step
        and old_photo.plane_shape == photo.plane_shape
        and old_photo.has_channels == photo.has_channels
    )


def _compute_checksum(image: Any) -> int | None:
    """Return the CRC-32 of the layer's data, or None if that is lazy or too large."""
    data = get_full_data(image)
    if not isinstance(data, np.ndarray) or data.nbytes > _MAX_CHECKSUM_BYTES:
        return None
    return zlib.crc32(np.ascontiguousarray(data).data)


def _read_input_mask(source: MaskSource) -> InputMask:
    """Return a snapshot of a mask layer, unless it is lazy and too large or cannot be edited."""
    is_dask_stack = source.is_per_plane and hasattr(source.data, "dask")
    if is_dask_stack or (is_lazy(source.data) and source.overview_step > 1):
        return LazyMask.from_source(source)
    if not source.is_per_plane:
        return (Mark.from_mask(Tool.PAINT, source.read_plane((0,) * len(source.shape[:-2]))),)
    return tuple(
        Mark.from_mask(Tool.PAINT, source.read_plane(index), index)
        for index in np.ndindex(source.shape[:-2])
    )


def _reveal_result(viewer: Any, mask: Any) -> None:
    """Keep the user's mask layer above the result, as an outline or a faint tint."""
    if isinstance(mask, Image):
        mask.visible = False
        return
    if any(x.visible for x in viewer.layers[viewer.layers.index(mask) :] if isinstance(x, Image)):
        move_to_top(viewer, mask)
    if isinstance(mask, Labels) and np.prod(get_full_data(mask).shape[-2:]) <= MAX_CONTOUR_PIXELS:
        if not mask.contour:
            mask.contour = 1
    else:
        mask.opacity = min(mask.opacity, 0.12)
