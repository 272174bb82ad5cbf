"""The controls that export a queue as one PDF."""

import os
from dataclasses import replace
from pathlib import Path

from magicgui.widgets import ComboBox
from qtpy.QtWidgets import QFileDialog

from napari_deshadow.core.atomic import write_atomically
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.threads import join_messages
from napari_deshadow.core.types import Progress
from napari_deshadow.editing.queue_entry import QueueEntry, process_entries
from napari_deshadow.io.discovery import format_paths
from napari_deshadow.io.outputs import ProtectedPaths, check_output
from napari_deshadow.io.pdf import PAPER_SIZES, PdfWriter
from napari_deshadow.widgets.remove.exporting import ExportSection
from napari_deshadow.widgets.remove.queue import QueueController
from napari_deshadow.widgets.shared.panel import Panel
from napari_deshadow.widgets.shared.tasks import BackgroundTask


class PdfExport:
    """Each page holds exactly what its photo shows in the viewer."""

    def __init__(self, panel: Panel, photos: QueueController, export: ExportSection) -> None:
        self._panel, self._photos, self._export = panel, photos, export
        self.paper = ComboBox(
            choices=[("Photo's shape", None), *((name, name) for name in PAPER_SIZES)],
            value=None,
            tooltip="The page size of the PDF.",
        )
        self.button = panel.create_button(
            "Export PDF…", "Write every photo's result as a page of one PDF.", self._ask_path
        )

    def export_pdf(self, path: str | os.PathLike[str]) -> None:
        """Write the queue to `path` in the background. If a photo fails, nothing is written."""
        output_path, queue = Path(path).absolute(), self._export.prepare_bulk_task()
        check_output(output_path, "replace", ProtectedPaths(self._photos.paths))
        defaults, writer = (
            self._photos.get_defaults(),
            PdfWriter(output_path.stem, self.paper.value),
        )
        uncropped_paths: list[Path] = []

        def add_entry(entry: QueueEntry, progress: Progress) -> None:
            edit = queue.load_edit(entry, defaults)
            rendering = edit.get_renderer().render(edit.request, progress)
            writer.add_photo(replace(edit.photo, pixels=rendering.image))
            if edit.state.options.straighten and rendering.corners is None:
                uncropped_paths.append(entry.path)

        def write_document(task: BackgroundTask) -> None:
            if failed := process_entries(queue.entries, add_entry, task.report_progress):
                names = format_paths(entry.path for entry in failed)
                summary = f"{output_path.name} was not written, since it would lack {names}."
                raise InputError(join_messages([summary, failed[0].error]))
            with write_atomically(output_path, True) as temporary_path:
                writer.save_document(temporary_path)

        def on_done(_: None) -> None:
            messages = [f"Saved {output_path}"]
            if uncropped_paths:
                messages.append(f"No sheet found, left whole: {format_paths(uncropped_paths)}.")
            self._panel.show_saved_status(join_messages(messages))

        self._panel.show_saved_status(f"Exporting {output_path.name}…")
        self._panel.file_runner.submit_task(write_document, on_done)

    def _ask_path(self) -> None:
        """Show a file dialog, which itself confirms replacing a file."""
        directory = self._photos.get_queue().entries[0].path.absolute().parent
        dialog = QFileDialog(self._panel, "Export PDF", str(directory), "PDF (*.pdf)")
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix("pdf")
        dialog.selectFile(f"{directory.name}.pdf")
        if dialog.exec():
            self.export_pdf(dialog.selectedFiles()[0])
