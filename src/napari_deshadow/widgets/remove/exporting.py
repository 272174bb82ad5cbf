"""The Export section: where and how a queue's results are written."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from magicgui.widgets import CheckBox, ComboBox, LineEdit
from qtpy.QtCore import QRegularExpression
from qtpy.QtGui import QRegularExpressionValidator

from napari_deshadow.core.errors import InputError, format_error
from napari_deshadow.core.export import ExportOptions
from napari_deshadow.core.threads import join_messages
from napari_deshadow.editing.corrections import write_corrections
from napari_deshadow.editing.queue import PhotoQueue
from napari_deshadow.editing.queue_entry import QueueEntry
from napari_deshadow.editing.queue_export import (
    ExportReport,
    export_entries,
    export_entry,
    has_conflict,
    plan_queue_outputs,
)
from napari_deshadow.editing.queue_settings import apply_settings, find_adjusted_entries
from napari_deshadow.io.discovery import format_paths
from napari_deshadow.widgets.remove.controller import EditController
from napari_deshadow.widgets.remove.queue import QueueController
from napari_deshadow.widgets.shared.layout import create_path_edit, get_path
from napari_deshadow.widgets.shared.panel import Panel
from napari_deshadow.widgets.shared.tasks import BackgroundTask

SAVE_KEY = "N"
_FORMAT_NAMES = {
    "Same as the photo": None,
    "JPEG": "jpeg",
    "PNG (lossless)": "png",
    "TIFF (lossless)": "tiff",
    "WebP": "webp",
    "AVIF": "avif",
    "HEIC": "heic",
}
_LOSSLESS_FORMATS = ("png", "tiff")


def _create_integer_edit(label: str, placeholder: str, tooltip: str) -> LineEdit:
    edit = LineEdit(label=label, tooltip=tooltip)
    edit.native.setPlaceholderText(placeholder)
    edit.native.setValidator(
        QRegularExpressionValidator(QRegularExpression("[0-9]{0,6}"), edit.native)
    )
    return edit


class ExportSection:
    """Every file that is written holds exactly what its photo shows in the viewer."""

    def __init__(self, panel: Panel, photos: QueueController) -> None:
        self._panel, self._photos = panel, photos
        self.results = create_path_edit(
            "Results",
            "The folder for results and marks.",
            placeholder="de-shadowed, among the photos",
        )
        self.format = ComboBox(
            label="Format",
            choices=list(_FORMAT_NAMES.items()),
            value=None,
            tooltip="Kept pixels stay bit for bit only in a lossless format, at full size.",
        )
        self.quality = _create_integer_edit("Quality", "automatic", "Of a lossy format, 1 to 100.")
        self.max_size = _create_integer_edit(
            "Maximum size", "full size", "The longer side in pixels. Never enlarges."
        )
        self.strip_location = CheckBox(
            text="Strip location", tooltip="Remove GPS data from EXIF and XMP."
        )
        self.option_controls = self.format, self.quality, self.max_size, self.strip_location
        self.save_button = panel.create_button(
            f"Save and next ({SAVE_KEY})",
            "Write this result into the results folder.",
            self.save_and_advance,
        )
        self.export_all_button = panel.create_button(
            "Export all",
            "Write every photo's result, exactly as that photo shows it.",
            self.export_all,
        )
        self.apply_all_button = panel.create_button(
            "Apply to all",
            "Give every photo these settings and adjustments. Each keeps its marks.",
            self.apply_to_all,
        )
        self.learn_button = panel.create_button(
            "Learn from my corrections",
            "Fine-tune the learned detector on the photos that you have edited or saved.",
            self.learn_from_corrections,
        )
        self.format.changed.connect(self._on_format_changed)
        # Not on each key press: every prefix of a typed path would become an output directory.
        self.results.changed.connect(panel.catch_errors(self._on_results_changed))
        self.results.line_edit.native.editingFinished.connect(
            panel.catch_errors(self.apply_output_directory)
        )

    def get_options(self) -> ExportOptions:
        """Raise `InputError` if a value is out of range."""
        quality = self.quality.value if self.format.value not in _LOSSLESS_FORMATS else ""
        return ExportOptions(
            format=self.format.value,
            quality=int(quality) if quality else None,
            max_size=int(self.max_size.value) if self.max_size.value else None,
            strip_location=self.strip_location.value,
        )

    def apply_output_directory(self) -> None:
        """Make the Results field the queue's output directory."""
        if queue := self._photos.queue:
            queue.set_output_directory(get_path(self.results))
            self._photos.save_marks()

    def save_photo(self, controller: EditController) -> bool:
        """Save the result in the background, if `controller` shows the queue's photo."""
        if controller is not self._photos.controller:
            return False
        self._start_save()
        return True

    def save_and_advance(self) -> None:
        if self._start_save():
            self._photos.move_index(1)

    def _start_save(self) -> bool:
        """Return False if the user declines to replace a file."""
        self.apply_output_directory()
        queue, entry, edit = self._photos.get_shown_photo()
        request, options = edit.request, self.get_options()
        item = plan_queue_outputs(queue, options)[entry.path]
        overwrite = has_conflict(queue, entry, item.output_path)
        if overwrite and not self._panel.ask_question(
            f"{item.output_path} was changed or made elsewhere. Replace it?"
        ):
            return False
        entry.is_reviewed = True

        def write_result(_: BackgroundTask) -> None:
            try:
                export_entry(queue, entry, edit, request, item, options, overwrite)
            except Exception as error:
                entry.error = format_error(error)
                raise

        def on_done(_: None) -> None:
            self._panel.show_saved_status(f"Saved {item.output_path}")
            self._photos.save_marks()

        self._panel.show_saved_status(f"Saving {item.output_path.name}…")
        self._panel.save_queue.submit_task(write_result, on_done)
        return True

    def export_all(self) -> None:
        queue = self.prepare_bulk_task()
        self._export_entries(queue, queue.entries, ExportReport())

    def _export_entries(
        self, queue: PhotoQueue, entries: Sequence[QueueEntry], report: ExportReport
    ) -> None:
        """Export `entries` and add to `report`. A second call, for its conflicts, overwrites."""
        defaults, options, overwrite = (
            self._photos.get_defaults(),
            self.get_options(),
            bool(report.conflicts),
        )
        directory, report.conflicts = queue.output_directory, []

        def write_results(task: BackgroundTask) -> None:
            def report_progress(fraction: float) -> None:
                task.report_progress(fraction)
                task.post_callback(self._photos.update_controls)

            export_entries(queue, entries, defaults, options, report, overwrite, report_progress)

        def on_done(_: None) -> None:
            self._photos.save_marks()
            self._panel.show_saved_status(_describe_report(report, directory))
            names = format_paths(entry.path for entry in report.conflicts)
            if names and self._panel.ask_question(
                f"The results of {names} were changed or made elsewhere. Replace them?"
            ):
                self._export_entries(queue, report.conflicts, report)

        self._panel.show_saved_status(f"Exporting to {directory}…")
        self._panel.file_runner.submit_task(write_results, on_done)
        self._photos.update_controls()

    def apply_to_all(self) -> None:
        """Copy the shown photo's settings and overall adjustment to every photo of the queue."""
        self.prepare_bulk_task()
        queue, source, edit = self._photos.get_shown_photo()
        state, defaults = edit.state, self._photos.get_defaults()
        entries = [entry for entry in queue.entries if entry is not source]

        def confirm_and_apply(overwritten: list[QueueEntry]) -> None:
            names = format_paths(entry.path for entry in overwritten)
            if not names or self._panel.ask_question(
                f"Replace the settings and adjustments of {names}?"
            ):
                self._panel.file_runner.submit_task(
                    lambda task: apply_settings(
                        queue, entries, state, defaults, task.report_progress
                    ),
                    on_done,
                )

        def on_done(failed: list[QueueEntry]) -> None:
            self._photos.save_marks()
            summary = f"Applied to {len(entries) - len(failed)} other photos."
            self._panel.show_status(
                join_messages([summary, *(x.error or x.save_error for x in failed)])
            )

        self._panel.file_runner.submit_task(
            lambda task: find_adjusted_entries(queue, entries, state, task.report_progress),
            confirm_and_apply,
        )

    def learn_from_corrections(self) -> None:
        queue, defaults = self.prepare_bulk_task(), self._photos.get_defaults()
        paths = (queue.output_directory / f"learning {number}" for number in itertools.count(1))
        directory = next(path for path in paths if not path.exists())

        def on_done(photo_count: int) -> None:
            window = self._panel.viewer.window
            _, trainer = window.add_plugin_dock_widget("napari-deshadow", "Train shadow model")
            trainer.start_fine_tuning(directory / "corrections", directory / "run", defaults.model)
            self._panel.show_status(f"Learning from {photo_count} photos, in Train shadow model.")

        self._panel.file_runner.submit_task(
            lambda task: write_corrections(
                queue, directory / "corrections", defaults, task.report_progress
            ),
            on_done,
        )

    def prepare_bulk_task(self) -> PhotoQueue:
        """Return the queue, with its output directory and marks up to date."""
        queue = self._photos.get_queue()
        if self._panel.file_runner.is_busy:
            raise InputError("Another job is running on these photos. Wait for it, or cancel it.")
        self.apply_output_directory()
        return queue

    def _on_format_changed(self) -> None:
        self.quality.enabled = self.format.value not in _LOSSLESS_FORMATS

    def _on_results_changed(self) -> None:
        if not self.results.line_edit.native.isModified():
            self.apply_output_directory()


def _describe_report(report: ExportReport, directory: Path) -> str:
    messages = [f"Exported {len(report.written)} to {directory}"]
    if report.up_to_date:
        messages.append(f"{len(report.up_to_date)} were already up to date.")
    if report.conflicts:
        names = format_paths(entry.path for entry in report.conflicts)
        messages.append(f"Not replaced, since they were changed or made elsewhere: {names}.")
    if report.replayed:
        names = format_paths(entry.path for entry in report.replayed)
        messages.append(f"Marks that were made with another model: {names}.")
    return join_messages([*messages, *(f"Failed: {x.path.name}: {x.error}" for x in report.failed)])
