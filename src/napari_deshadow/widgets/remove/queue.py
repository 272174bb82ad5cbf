"""A `PhotoQueue` in the viewer: navigation, autosave, and prefetching of the next photo."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_deshadow.core.errors import InputError
from napari_deshadow.editing.edit import Edit, Steps
from napari_deshadow.editing.merging import merge_values
from napari_deshadow.editing.queue import PhotoQueue
from napari_deshadow.editing.queue_entry import QueueEntry, process_entries
from napari_deshadow.editing.sidecar import Status
from napari_deshadow.editing.state import EditRequest
from napari_deshadow.io.discovery import format_paths
from napari_deshadow.widgets.remove.controller import EditController
from napari_deshadow.widgets.remove.registry import ControllerRegistry
from napari_deshadow.widgets.remove.thumbnails import ThumbnailStrip
from napari_deshadow.widgets.shared.layer_files import build_layer_data
from napari_deshadow.widgets.shared.layers import KEY, PHOTO
from napari_deshadow.widgets.shared.layout import create_label
from napari_deshadow.widgets.shared.panel import Panel
from napari_deshadow.widgets.shared.tasks import BackgroundTask

AUTOSAVE_DELAY_MS = 200


class QueueController:
    """Shows one photo at a time, reusing the same layers where it can."""

    def __init__(
        self, panel: Panel, controllers: ControllerRegistry, get_defaults: Callable[[], EditRequest]
    ) -> None:
        self._panel, self._viewer = panel, panel.viewer
        self._controllers, self.get_defaults = controllers, get_defaults
        self.queue: PhotoQueue | None = None
        self.controller: EditController | None = None
        self._shown: tuple[PhotoQueue, QueueEntry] | None = None
        """What `controller` holds. It lags behind the queue's index while a photo loads."""
        self._synced_steps: Steps = ()
        """The steps of the shown edit when they were last passed to its entry."""
        self._placeholder: Any = None
        """The layer that is shown for a photo that cannot be opened."""
        self._prefetched_key: object = None
        self._loader, self._prefetcher = panel.create_runner(), panel.create_runner(silent=True)
        self._schedule_autosave = panel.debounce(AUTOSAVE_DELAY_MS, self.save_marks)
        panel.cleanup.callback(self._write_marks)
        self.thumbnails, self.caption, self.warning = (
            ThumbnailStrip(panel),
            create_label(),
            create_label(),
        )
        self.caption.setWordWrap(False)
        self.warning.setStyleSheet("background: #ffe9b3; color: black; padding: 4px")
        self.warning.hide()
        self.thumbnails.photo_clicked.connect(
            lambda index: panel.catch_errors(partial(self.go_to_index, index))()
        )
        self.keys: dict[str, Callable[[], object]] = {
            ",": partial(self.move_index, -1),
            ".": partial(self.move_index, 1),
        }
        self.navigation_buttons = (
            panel.create_button("Previous (,)", "The previous photo.", self.keys[","]),
            panel.create_button("Next (.)", "The next photo. Your marks are kept.", self.keys["."]),
        )

    @property
    def paths(self) -> list[Path]:
        return [entry.path for entry in self.queue.entries] if self.queue else []

    @property
    def is_idle(self) -> bool:
        """Whether no photo is being loaded or prefetched."""
        return not (self._loader.is_busy or self._prefetcher.is_busy)

    @property
    def is_active(self) -> bool:
        """Whether the selected image is the queue's photo."""
        return (
            self.controller is not None and self.controller is self._controllers.active_controller
        )

    def get_queue(self) -> PhotoQueue:
        if self.queue is None:
            raise InputError("Open a folder or some photos first.")
        return self.queue

    def get_shown_photo(self) -> tuple[PhotoQueue, QueueEntry, Edit]:
        """Return the photo on screen, with every stroke so far recorded in its entry."""
        queue = self.get_queue()
        if not (self.is_active and self.controller and self._shown == (queue, queue.current_entry)):
            raise InputError(f"{queue.current_entry.path.name} is not the image on screen.")
        self.save_marks()
        return queue, queue.current_entry, self.controller.edit

    def open_photos(
        self, inputs: Sequence[str | os.PathLike[str]], output_directory: Path | None
    ) -> None:
        """Replace the queue, and show the first photo that is not done."""
        self.save_marks()
        if (message := self._describe_unsaved_marks()) and not self._panel.ask_question(
            f"{message}\n\nOpen other photos and discard those marks?"
        ):
            return

        def on_done(queue: PhotoQueue) -> None:
            self.queue = queue
            self._panel.show_saved_status("")
            self.thumbnails.set_queue(queue)
            for button in self.navigation_buttons:
                button.visible = len(queue.entries) > 1
            is_pending = [x.status in (Status.WAITING, Status.EDITED) for x in queue.entries]
            self.go_to_index(is_pending.index(True) if any(is_pending) else 0)

        self._loader.submit_task(lambda _: PhotoQueue(inputs, output_directory), on_done)

    def move_index(self, offset: int) -> None:
        if self.queue and 0 <= self.queue.index + offset < len(self.queue.entries):
            self.go_to_index(self.queue.index + offset)

    def go_to_index(self, index: int) -> None:
        queue, defaults = self.get_queue(), self.get_defaults()
        self._write_marks()
        queue.set_index(index)
        entry = queue.current_entry

        def load_edit(task: BackgroundTask) -> Edit | None:
            edits: list[Edit] = []
            process_entries(
                [entry], lambda *_: edits.append(queue.load_edit(entry, defaults, for_display=True))
            )
            return edits[0] if edits else None

        def on_done(edit: Edit | None) -> None:
            if edit is None:
                keywords = {"name": entry.path.stem, "metadata": {KEY: {"role": "unreadable"}}}
                self._placeholder = self._replace_layers(np.zeros((2, 2), np.uint8), keywords)
                self._panel.show_status(entry.error)
            elif self.get_defaults() != defaults:  # a setting changed while the photo was loading
                self.go_to_index(index)
            else:
                edit.update_request(model=defaults.model, device=defaults.device)
                self._show_edit(queue, entry, edit)
            self.update_controls()

        self._loader.submit_task(load_edit, on_done)
        self._prefetcher.cancel_task()
        self.thumbnails.set_current_index(index)
        self.update_controls()

    def continue_from_result(self, request: EditRequest) -> None:
        """Add a step that applies `request` to the current result."""
        queue, entry, edit = self.get_shown_photo()
        assert self.controller and self.controller.rendering
        entry.edit = edit.create_next_step(self.controller.rendering.image, request)
        queue.storage.update_steps(entry, edit.steps, entry.edit.steps)
        self._show_edit(queue, entry, entry.edit)
        self.save_marks()

    def discard_step(self) -> None:
        """Return to the step before the last `continue_from_result`."""
        queue, entry, edit = self.get_shown_photo()
        has_marks = edit.state.marks or edit.request.input_mask
        if not has_marks or self._panel.ask_question("Discard the marks of this step?"):
            queue.storage.update_steps(entry, edit.steps, edit.previous_steps)
            self.save_marks()

    def _show_edit(self, queue: PhotoQueue, entry: QueueEntry, edit: Edit) -> None:
        self._write_marks()
        pixels, keywords, _ = build_layer_data(edit.photo)
        if edit.previous_steps:
            keywords["name"] += f" (step {len(edit.previous_steps)})"
        controller = self.controller
        if controller and self._controllers.get_controller(controller.source) is not controller:
            controller = None
        if controller and controller.edit is edit:
            self._controllers.choices.choose_image(controller.source)
            return
        self._shown = None
        if controller and _can_share_layers(controller.source.data, pixels):
            controller.attach_edit(edit)
            controller.outputs.hide_layers()
            controller.selection.show_labels(np.zeros(edit.photo.plane_shape, np.uint8))
            controller.source.data, controller.source.metadata[PHOTO] = pixels, edit.photo
            controller.source.name = keywords["name"]
            controller.selection.has_tool = False  # the brush size is relative to the photo
        else:
            layer = self._replace_layers(pixels, keywords)
            controller = self.controller = self._controllers.add_controller(layer, edit)
            controller.from_file = True
        self._controllers.choices.assign_mask(controller.source, None)
        self._controllers.choices.choose_image(controller.source)
        self._shown, self._synced_steps = (queue, entry), edit.steps
        self._panel.fit_camera(controller.source)
        self._panel.show_status(f"Opened {entry.path.name}.")
        controller.update_result()

    def _replace_layers(self, pixels: Any, keywords: dict[str, Any]) -> Any:
        """Add the new layer first, since vispy can crash when a viewer is emptied and refilled."""
        self._write_marks()
        old_layers, controller = [self._placeholder], self.controller
        self.controller = self._shown = None
        if controller:
            old_layers += [controller.source, *controller.get_owned_layers()]
            self._controllers.remove_controller(controller.source)
        layer = self._viewer.add_image(pixels, **keywords)
        for old_layer in old_layers:
            if old_layer in self._viewer.layers:
                self._viewer.layers.remove(old_layer)
        layer.name = keywords["name"]
        return layer

    def on_controller_changed(self, controller: EditController) -> None:
        if controller is not self.controller or self._shown is None:
            return
        queue, entry = self._shown
        if self._record_steps():
            self._schedule_autosave()
        if controller.is_current and controller.rendering:
            queue.record_detection(entry, controller.rendering.unchanged)
            self._prefetch_next_photo(queue)
        else:
            self._prefetcher.cancel_task()  # the photo on screen has priority

    def _record_steps(self) -> bool:
        """Pass the shown edit's changes to its entry. Return whether there were any."""
        if (
            not (self.controller and self._shown)
            or self.controller.edit.steps == self._synced_steps
        ):
            return False
        queue, entry = self._shown
        queue.storage.update_steps(entry, self._synced_steps, self.controller.edit.steps)
        self._synced_steps = self.controller.edit.steps
        return True

    def _write_marks(self) -> None:
        """Write the shown photo's sidecar, and retry those that failed. Uses no Qt object."""
        if self.controller and self._shown:
            self._record_steps()
            queue, shown_entry = self._shown
            for entry in queue.entries:
                if entry is shown_entry or entry.save_error:
                    queue.storage.save_marks(entry, self.controller.edit.request.model)

    def save_marks(self) -> None:
        """Write the marks, and show any changes that another window or task made to them."""
        if self.controller and self.is_active:
            self._controllers.flush_marks(self.controller)
        self._write_marks()
        if self.controller and self._shown and not self._loader.is_busy:
            queue, entry = self._shown
            base, steps = self._synced_steps, entry.steps or self._synced_steps
            if steps[:-1] != base[:-1] and queue is self.queue:
                self.go_to_index(queue.index)
            elif steps != base:
                self._synced_steps = steps
                self.controller.edit.rebase_history(lambda x: merge_values(base[-1], x, steps[-1]))
                entry.notice = "This photo was also edited elsewhere. Both edits are kept."
        self.update_controls()

    def _prefetch_next_photo(self, queue: PhotoQueue) -> None:
        if queue.index + 1 == len(queue.entries) or not self.is_idle:
            return
        key = entry, defaults = queue.entries[queue.index + 1], self.get_defaults()
        if key == self._prefetched_key and (entry.edit or entry.error):
            return

        def prefetch_entry(task: BackgroundTask) -> None:
            function = partial(queue.prefetch_entry, defaults=defaults)
            process_entries(
                [entry], lambda x, progress: function(x, progress=progress), task.report_progress
            )

        def on_done(_: None) -> None:
            self._prefetched_key = key
            self.update_controls()

        self._prefetcher.submit_task(prefetch_entry, on_done)

    def _describe_unsaved_marks(self) -> str:
        entries = [x for x in self.queue.entries if x.save_error] if self.queue else []
        if not entries:
            return ""
        return (
            f"The marks of {format_paths([x.path for x in entries], 3)} are not on disk: "
            f"{entries[0].save_error}. Choose another Results folder under Export."
        )

    def update_controls(self) -> None:
        if (queue := self.queue) is None:
            return
        entry = queue.current_entry
        status = "" if entry.status == Status.WAITING else f": {entry.status}"
        self.caption.setText(
            f"{entry.path.name} ({queue.index + 1} of {len(queue.entries)}){status}"
        )
        self.warning.setText(
            "\n".join(filter(None, (self._describe_unsaved_marks(), entry.error, entry.notice)))
        )
        self.warning.setHidden(not self.warning.text())
        is_busy = self._controllers.is_busy or self._panel.file_runner.is_busy or not self.is_idle
        self.thumbnails.update_thumbnails(None if is_busy else self.get_defaults())


def _can_share_layers(old_pixels: Any, new_pixels: Any) -> bool:
    """Return whether the same layers, with the same contrast limits, can show both arrays."""
    is_color = all(x.ndim == 3 and x.shape[-1] in (3, 4) for x in (old_pixels, new_pixels))
    return bool(is_color and old_pixels.dtype == new_pixels.dtype == np.uint8)
