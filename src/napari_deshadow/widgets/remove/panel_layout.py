"""Where each control of "Remove shadows" goes, and when it is shown or enabled."""

from typing import TYPE_CHECKING

from qtpy.QtWidgets import QFileDialog

from napari_deshadow.io.formats import IMAGE_SUFFIXES
from napari_deshadow.widgets.remove.exporting import SAVE_KEY
from napari_deshadow.widgets.shared.layout import create_accordion, create_form, create_row
from napari_deshadow.widgets.shared.preferences import load_path

if TYPE_CHECKING:
    from napari_deshadow.widgets.remove.widget import RemoveWidget

_SELECTION_TOOLS = ("Add", "Keep", "Brush", "Erase", "Delete mark")


class PanelLayout:
    def __init__(self, widget: "RemoveWidget") -> None:
        self._widget = widget
        options, tools, export = widget.controls.options, widget.tools.buttons, widget.export
        setting_names = "one_mask", "steady", "iterations", "strokes", "confine", "sab_masks"
        self.sections = create_accordion(
            Select=(
                options["method"],
                options["sensitivity"],
                create_row(*(tools[name] for name in _SELECTION_TOOLS)),
                create_row(widget.outlines_button, widget.controllers.soft_mask_button),
                create_row(options["page"], options["straighten"]),
            ),
            Adjust=(
                widget.controls.heading,
                *widget.controls.adjustments.values(),
                create_row(tools["Choose"], tools["Match"], tools["Heal"]),
                create_row(
                    widget.clipboard.copy_button,
                    widget.clipboard.paste_button,
                    widget.export.apply_all_button,
                ),
            ),
            Export=(
                export.results,
                *export.option_controls,
                create_row(widget.saver.save_as_button, widget.saver.save_mask_button),
                export.export_all_button,
                create_row(widget.pdf.button, widget.pdf.paper),
            ),
            Settings=(
                widget.model,
                widget.device,
                *(options[name] for name in setting_names),
                *widget.sample_options.controls,
                create_row(widget.continue_button, widget.back_button),
                export.learn_button,
            ),
        )
        self._queue_form = create_form(
            widget.photos.thumbnails,
            widget.photos.caption,
            create_row(*widget.photos.navigation_buttons, export.save_button),
        )
        self._layer_form = create_form(widget.image, widget.mask_source)
        self._stack_row = create_row(widget.all_planes, widget.mark_all_planes)
        self._editing_form = create_form(
            create_row(widget.before_button, widget.split.button, widget.zoom.button),
            create_row(widget.history.undo_button, widget.history.redo_button, widget.reset_button),
            widget.tools.brush_size,
        )
        widget.set_contents(
            create_row(
                widget.create_button("Open photo…", "Open one photo or several.", self._ask_photos),
                widget.create_button(
                    "Open folder…", "Work through a folder's photos.", self._ask_directory
                ),
            ),
            self._queue_form,
            self._layer_form,
            self._stack_row,
            widget.remove_button,
            self._editing_form,
            *self.sections.values(),
        )
        widget.set_footer(
            widget.photos.warning,
            widget.progress_row,
            widget.status,
            widget.tools.hint,
            widget.model_choice.label,
        )

    def update_controls(self) -> None:
        widget = self._widget
        controller, image, edit = widget.controller, widget.image.value, widget.edit
        options, photo_count = edit.state.options, len(widget.photos.paths)
        is_stack = image is not None and image.ndim > 2
        is_following = controller is not None and (controller.is_current or controller.is_busy)
        self._queue_form.setVisible(photo_count > 0)
        self._layer_form.setVisible(
            len(widget.image.choices) > 1 or len(widget.mask_source.choices) > 1
        )
        self._stack_row.setVisible(is_stack)
        self._editing_form.setVisible(controller is not None)
        widget.remove_button.visible = image is not None and (is_stack or not is_following)
        widget.back_button.visible = bool(edit.previous_steps)
        widget.export.save_button.text = f"Save{' and next' * (photo_count > 1)} ({SAVE_KEY})"
        widget.export.export_all_button.enabled = widget.pdf.button.enabled = photo_count > 0
        widget.export.learn_button.enabled = photo_count > 0 and options.method != "otsu"
        widget.export.apply_all_button.enabled = photo_count > 1
        for name, button in widget.tools.buttons.items():
            is_useful = not (options.page and name in ("Add", "Brush"))
            button.enabled = controller is not None and is_useful

    def _ask_photos(self) -> None:
        patterns = " ".join(f"*{suffix} *{suffix.upper()}" for suffix in IMAGE_SUFFIXES)
        directory, filters = (
            str(load_path("directory") or ""),
            f"Images ({patterns});;All files (*)",
        )
        if paths := QFileDialog.getOpenFileNames(self._widget, "Open photo", directory, filters)[0]:
            self._widget.open_photos(*paths)

    def _ask_directory(self) -> None:
        if path := QFileDialog.getExistingDirectory(
            self._widget, "Open folder", str(load_path("directory") or "")
        ):
            self._widget.open_photos(path)
