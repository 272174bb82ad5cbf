"""The "Remove shadows" widget: creates the components, and routes commands to an `Edit`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox

from napari_deshadow.core.errors import InputError
from napari_deshadow.core.photo import Photo
from napari_deshadow.core.types import Point
from napari_deshadow.editing.edit import PHOTO_SPECIFIC_OPTIONS, Edit
from napari_deshadow.editing.keywords import apply_keywords
from napari_deshadow.editing.state import EditRequest, EditState
from napari_deshadow.widgets.remove.choices import LayerChoices
from napari_deshadow.widgets.remove.clipboard import SettingsClipboard
from napari_deshadow.widgets.remove.controller import EditController
from napari_deshadow.widgets.remove.controls import EditControls
from napari_deshadow.widgets.remove.corners import CornerEditor
from napari_deshadow.widgets.remove.detail import DetailView
from napari_deshadow.widgets.remove.exporting import SAVE_KEY, ExportSection
from napari_deshadow.widgets.remove.history import UndoHistory
from napari_deshadow.widgets.remove.model_choice import ModelChoice
from napari_deshadow.widgets.remove.panel_layout import PanelLayout
from napari_deshadow.widgets.remove.pdf_export import PdfExport
from napari_deshadow.widgets.remove.queue import QueueController
from napari_deshadow.widgets.remove.registry import ControllerRegistry
from napari_deshadow.widgets.remove.sample_options import SampleOptions
from napari_deshadow.widgets.remove.saving import ResultSaver
from napari_deshadow.widgets.remove.split import SplitView
from napari_deshadow.widgets.remove.tools import ToolBox
from napari_deshadow.widgets.remove.zoom import ZoomToggle
from napari_deshadow.widgets.shared.layers import KEY
from napari_deshadow.widgets.shared.layout import (
    get_path,
)
from napari_deshadow.widgets.shared.mask_layers import MaskSource
from napari_deshadow.widgets.shared.panel import Panel, unwrap_proxy
from napari_deshadow.widgets.shared.preferences import store_path

_PER_PHOTO_OPTIONS = ("sensitivity", *PHOTO_SPECIFIC_OPTIONS)
"""Every other option also becomes the default for the photos that follow."""


class RemoveWidget(Panel):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self._default_edit = Edit(Photo(np.zeros((1, 1)), False, "array"))
        """Holds the defaults for new edits, and takes commands while no image has an edit."""
        self.choices, self.model_choice = LayerChoices(self), ModelChoice(self)
        self.model, self.device = self.model_choice.path_edit, self.model_choice.device_box
        self.clipboard = SettingsClipboard(self, lambda: self.edit)
        self.controllers = ControllerRegistry(
            self, self.choices, self.get_defaults, self._on_controller_changed, self._on_click
        )
        self.controls = EditControls(self, lambda: self.edit, self._set_options)
        self.sample_options = SampleOptions(self, self._set_options)
        self.tools = ToolBox(self, self.controllers)
        self.history = UndoHistory(self, self.controllers)
        self.split = SplitView(self, self.controllers)
        self.zoom = ZoomToggle(self, self.controllers)
        self.detail = DetailView(self, self.controllers)
        self.photos = QueueController(self, self.controllers, self.get_defaults)
        self.export = ExportSection(self, self.photos)
        self.pdf = PdfExport(self, self.photos, self.export)
        self.corners = CornerEditor(self, self.controllers)
        self.saver = ResultSaver(self, self.controllers)
        self.saver.get_protected_paths = lambda: self.photos.paths
        self.saver.get_export_options = self.export.get_options
        self.saver.save_queue_photo = self.export.save_photo
        self.image, self.mask_source = self.choices.image_box, self.choices.mask_box
        self.strength = self.controls.adjustments["strength"]
        self.method = self.controls.options["method"]
        self._create_controls()
        self.panel_layout = PanelLayout(self)
        self._connect_events()
        self._update_controls()
        self.show_status("Open a photo or a folder, or press Remove shadows for a layer.")

    def _create_controls(self) -> None:
        self.all_planes = CheckBox(
            text="All planes", value=True, tooltip="Otherwise only the plane in view."
        )
        self.mark_all_planes = CheckBox(
            text="Mark all planes", value=True, tooltip="Otherwise a stroke is for this plane only."
        )
        self.remove_button = self.create_button(
            "Remove shadows",
            "Find and remove the shadows; then correct the result.",
            self.start_removal,
        )
        self.before_button = self.create_toggle(
            "Before (\\)", "Show the original.", self.toggle_original
        )
        self.outlines_button = self.create_toggle(
            "Outlines (H)", "Show the selection and the marks.", self._update_controls
        )
        self.outlines_button.native.setChecked(True)
        self.reset_button = self.create_button(
            "Reset", "Remove every mark and adjustment.", lambda: self.edit.reset_state()
        )
        self.continue_button = self.create_button(
            "Continue from the result", "Make the result the next input.", self.continue_from_result
        )
        self.back_button = self.create_button(
            "Back one step", "Return to the edit that this one continues.", self.photos.discard_step
        )

    def _connect_events(self) -> None:
        self.choices.image_changed.connect(self._on_image_changed)
        self.model_choice.changed.connect(self._on_image_changed)
        self.choices.mask_changed.connect(self.tools.update_controls)
        self.mark_all_planes.changed.connect(self.catch_errors(self._update_controls))
        self.connect_event(self.viewer.dims.events.point, self._on_plane_changed)
        self.bind_keys(
            {
                "\\": self.toggle_original,
                "H": self.outlines_button.native.click,
                SAVE_KEY: self.export.save_and_advance,
                **self.tools.keys,
                **self.photos.keys,
            }
        )

    @property
    def controller(self) -> EditController | None:
        return self.controllers.active_controller

    @property
    def edit(self) -> Edit:
        return self.controller.edit if self.controller else self._default_edit

    def get_defaults(self) -> EditRequest:
        """Return the request that a new edit starts from."""
        return replace(
            self._default_edit.request, model=self.model_choice.path, device=self.device.value
        )

    def run(self, image_layer: Any = None, mask_layer: Any = None, **options: Any) -> list[Any]:
        """Remove the shadows from a layer, wait for the result, and raise any error.

        Parameters
        ----------
        image_layer : napari.layers.Image, optional
            The photo. With neither layer, the panel's Image and Mask are used.
        mask_layer : napari.layers.Layer, optional
            A Labels, Shapes or Image layer. With only `image_layer`, the shadows are detected.
        **options
            Keywords of `remove_shadows`, and ``brightness``, ``warmth``, ``tint`` and
            ``softness``. They set the panel's controls. ``keep`` may be a layer.

        Returns
        -------
        list of napari.layers.Image
            The result, the soft mask, and any raw masks. With an empty mask, the result equals
            the photo.
        """
        image, mask = unwrap_proxy(image_layer), unwrap_proxy(mask_layer)
        if image is not None:
            self.choices.choose_image(image)
        if image is not None or mask is not None:
            self.choices.choose_mask(mask)
        if "model" in options:
            self.model.line_edit.value = str(options.pop("model") or "")
        self.device.value = options.pop("device", self.device.value)
        controller = self.controllers.ensure_controller(self.choices.image)
        if image is not None and mask is None:
            controller.edit.update_request(input_mask=None)
        if (keep := unwrap_proxy(options.get("keep"))) is not None and hasattr(keep, "events"):
            source = MaskSource.from_layer(keep, controller.grid)
            options["keep"] = source.read_plane(controller.plane_index)
        controller.edit.commit_state(
            apply_keywords(controller.edit.state, controller.grid.shape, **options)
        )
        controller.shows_unchanged_result = True
        self._start_render(controller)
        self.wait_until_idle()
        straightened = self.corners.get_layer("straightened")
        layers = controller.outputs.get_layers()
        return [straightened, *layers[1:]] if straightened else layers

    def open_photos(self, *inputs: str | os.PathLike[str]) -> None:
        """Open photos or a directory as the queue, replacing the previous one."""
        self.photos.open_photos(inputs, get_path(self.export.results))
        path = Path(inputs[0])
        store_path("directory", path if path.is_dir() else path.parent)

    def start_removal(self) -> None:
        self._start_render(self.controllers.ensure_controller(self.choices.image))

    def _start_render(self, controller: EditController) -> None:
        if controller.plane_index:
            controller.edit.add_plane(None if self.all_planes.value else controller.plane_index)
        controller.edit.update_request(model=get_path(self.model), device=self.device.value)
        controller.update_result()

    def toggle_original(self) -> None:
        if controller := self.controller:
            controller.outputs.show_original = not controller.outputs.show_original
        self._update_controls()

    def continue_from_result(self) -> None:
        """Start a new edit, with an empty selection, whose input is the current result."""
        controller = self.controller
        result = controller.outputs.get_layer() if controller and controller.is_current else None
        if controller is None or result is None:
            raise InputError("There is no finished result to continue from.")
        defaults = self.get_defaults()
        options = defaults.state.options.replace(page=False, straighten=False)
        request = replace(defaults, state=EditState(options=options), input_mask=())
        if self.photos.is_active:
            self.photos.continue_from_result(request)
        else:
            image = controller.source
            for layer in controller.get_annotation_layers():
                layer.visible = False
            self.controllers.remove_controller(image)
            step = result.metadata[KEY]["step"] = image.metadata.get(KEY, {}).get("step", 0) + 1
            result.name = f"{image.name.removesuffix(f' (step {step - 1})')} (step {step})"
            result.visible = True
            self.choices.choose_image(result)
            edit = self.controllers.ensure_controller(result).edit
            corners = controller.rendering.corners if controller.rendering else None
            state = EditState(options=options.replace(straighten=bool(corners)), corners=corners)
            edit.update_request(state=state, input_mask=())
        self.tools.select_tool("Add")

    def wait_until_idle(self) -> None:
        self._error = None
        while True:
            self.controllers.flush_pending()
            self.wait_for_tasks()
            self.photos.save_marks()
            if not (self.controllers.is_busy or self.has_busy_runner):
                break

    def cancel_tasks(self) -> None:
        self.controllers.cancel_tasks()
        super().cancel_tasks()
        self._update_controls()

    def _set_options(self, **values: Any) -> None:
        self._default_edit.set_options(
            **{k: v for k, v in values.items() if k not in _PER_PHOTO_OPTIONS}
        )
        self.edit.set_options(**values)
        self._update_controls()

    def _on_image_changed(self) -> None:
        self.edit.update_request(model=self.model_choice.path, device=self.device.value)
        self._update_controls()

    def _on_controller_changed(self, controller: EditController) -> None:
        self.photos.on_controller_changed(controller)
        selection = controller.selection
        if controller is self.controller and selection.layers and not selection.has_tool:
            is_painting_mask = self.viewer.layers.selection.active is self.choices.mask is not None
            self.tools.select_tool(self.tools.tool_name, activate_layer=not is_painting_mask)
        self._update_controls()

    def _on_click(self, controller: EditController, point: Point) -> None:
        edit, tool_name = controller.edit, self.tools.tool_name
        if tool_name == "Match":
            controller.match_color(point)
        elif tool_name == "Choose":
            edit.select_shadow(point, controller.selection.labels)
            self._update_controls()
        elif tool_name == "Delete mark":
            if (index := controller.mark_overlay.find_mark(edit.state.marks, point)) is None:
                self.show_status("There is no mark there.")
            else:
                edit.delete_mark(index)

    def _on_plane_changed(self, _: object) -> None:
        if (controller := self.controller) and controller.plane_index:
            controller.update_plane()
            self._update_controls()

    def _on_error(self, error: Exception) -> None:
        super()._on_error(error)
        self._update_controls()

    def _update_controls(self) -> None:
        controller, edit = self.controller, self.edit
        self.controls.update_controls(edit, controller.selected_label if controller else 0)
        self.sample_options.show_options(edit.state.options)
        for component in (self.tools, self.history, self.photos, self.panel_layout):
            component.update_controls()
        if controller:
            self.before_button.native.setChecked(controller.outputs.show_original)
            controller.update_overlays(self.outlines_button.native.isChecked())
            controller.selection.mark_plane = (
                None if self.mark_all_planes.value else controller.plane_index
            )
