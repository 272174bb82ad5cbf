"""Write the results of a queue, each exactly as its photo shows it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_deshadow import __version__
from napari_deshadow.core.errors import InputError, OutputExists
from napari_deshadow.core.export import ExportOptions
from napari_deshadow.core.types import Progress, ignore_progress
from napari_deshadow.editing.edit import Edit, Steps
from napari_deshadow.editing.identity import PhotoFile, identify_model
from napari_deshadow.editing.queue import PhotoQueue
from napari_deshadow.editing.queue_entry import QueueEntry, process_entries
from napari_deshadow.editing.sidecar import Status
from napari_deshadow.editing.state import EditRequest
from napari_deshadow.io.outputs import (
    WorkItem,
    compute_sha256,
    get_output_name,
    plan_outputs,
    save_result,
)


@dataclass
class ExportReport:
    written: list[QueueEntry] = field(default_factory=list)
    up_to_date: list[QueueEntry] = field(default_factory=list)
    conflicts: list[QueueEntry] = field(default_factory=list)
    """Not written, because the output file is not one that was saved from that photo."""
    replayed: list[QueueEntry] = field(default_factory=list)
    """Written from marks that were made with another model."""
    failed: list[QueueEntry] = field(default_factory=list)


def plan_queue_outputs(queue: PhotoQueue, export: ExportOptions) -> dict[Path, WorkItem]:
    """Return each photo's `WorkItem`, keyed by its path."""
    items = plan_outputs(queue.photos, queue.output_directory, lambda x: get_output_name(x, export))
    return {item.input_path: item for item in items}


def has_conflict(queue: PhotoQueue, entry: QueueEntry, output_path: Path) -> bool:
    """Return whether `output_path` exists and is not exactly a file saved from this photo."""
    if not output_path.is_file():
        return False
    with queue.storage.lock:
        sidecar = queue.storage.read_sidecar(entry.get_loaded_file())
    return not sidecar or sidecar.get_result_sha256(output_path) != compute_sha256(output_path)


def export_entry(
    queue: PhotoQueue,
    entry: QueueEntry,
    edit: Edit,
    request: EditRequest,
    item: WorkItem,
    export: ExportOptions,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> bool:
    """Write the result of `request`. Return False if the file already holds exactly that.

    Raise `OutputExists` if there is a conflict and `overwrite` is False.
    """
    if item.error:
        raise InputError(item.error)
    path, file = item.output_path, entry.get_loaded_file()
    steps = edit.get_steps(request)
    with queue.export_lock:
        key = _compute_export_key(file, steps, request.model, export)
        with queue.storage.lock:
            previous = queue.storage.read_sidecar(file)
        is_conflict = has_conflict(queue, entry, path)
        if is_conflict and not overwrite:
            raise OutputExists(f"{path} exists, and was not saved from this photo here.")
        results = previous.results if previous and path.is_file() and not is_conflict else []
        is_current = any((x.name, x.export_key) == (path.name, key) for x in results)
        is_unchanged = previous is not None and previous.status == Status.NO_SHADOW
        if not is_current:
            rendering = edit.get_renderer().render(request, progress)
            is_unchanged = rendering.unchanged and not edit.previous_steps
            save_result(
                rendering,
                edit.photo,
                path,
                if_exists="replace" if overwrite else "error",
                protected_paths=queue.protected_paths,
                expected_sha256=previous.get_result_sha256(path) if previous else None,
                export=export,
            )
        with queue.storage.lock:
            entry.error = ""
            if entry.steps is None:
                entry.steps = entry.base_steps = steps
            previous = queue.storage.merge_sidecar(entry, file)
            sidecar = queue.storage.create_sidecar(entry, previous, request.model).add_result(
                path, key
            )
            if entry.steps == steps:  # otherwise it was edited during the export
                status = Status.NO_SHADOW if is_unchanged else Status.DONE
                sidecar = sidecar.model_copy(update={"status": status})
            queue.storage.write_sidecar(entry, file, sidecar)
    return not is_current


def export_entries(
    queue: PhotoQueue,
    entries: Sequence[QueueEntry],
    defaults: EditRequest,
    export: ExportOptions,
    report: ExportReport,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> None:
    """Write what each of `entries` shows, and add it to `report`. A failure stops no other."""
    items = plan_queue_outputs(queue, export)

    def load_and_export(entry: QueueEntry, progress: Progress) -> None:
        edit = queue.load_edit(entry, defaults)
        try:
            arguments = items[entry.path], export, overwrite, progress
            is_written = export_entry(queue, entry, edit, edit.request, *arguments)
            (report.written if is_written else report.up_to_date).append(entry)
            report.replayed += [entry] * (is_written and entry.has_other_model)
        except OutputExists:
            report.conflicts.append(entry)

    report.failed += process_entries(entries, load_and_export, progress)


def _compute_export_key(file: PhotoFile, steps: Steps, model: Any, export: ExportOptions) -> str:
    """Return a hash of everything that determines an exported file."""
    identity = identify_model(model)
    settings = file.identity.sha256, __version__, identity and identity.sha256, export, steps
    return hashlib.sha256(repr(settings).encode()).hexdigest()
