"""Apply one photo's settings to the other photos of a queue."""

from collections.abc import Sequence
from dataclasses import replace

from napari_deshadow.core.types import Progress, ignore_progress
from napari_deshadow.editing.edit import copy_settings
from napari_deshadow.editing.queue import PhotoQueue
from napari_deshadow.editing.queue_entry import QueueEntry, process_entries
from napari_deshadow.editing.sidecar import Status
from napari_deshadow.editing.state import EditRequest, EditState


def find_adjusted_entries(
    queue: PhotoQueue,
    entries: Sequence[QueueEntry],
    source: EditState,
    progress: Progress = ignore_progress,
) -> list[QueueEntry]:
    """Return those of `entries` with settings of their own that `apply_settings` replaces."""
    process_entries(entries, lambda entry, _: queue.storage.load_steps(entry), progress)
    states = {x: x.steps[-1].state for x in entries if x.steps and x.is_reviewed}
    return [
        entry
        for entry, state in states.items()
        if state not in (copy_settings(source, state), copy_settings(EditState(), state))
    ]


def apply_settings(
    queue: PhotoQueue,
    entries: Sequence[QueueEntry],
    source: EditState,
    defaults: EditRequest,
    progress: Progress = ignore_progress,
) -> list[QueueEntry]:
    """Apply `copy_settings` from `source` to `entries`. Return those that failed."""

    def apply_to_entry(entry: QueueEntry, _: Progress) -> None:
        queue.storage.load_steps(entry)
        with queue.storage.lock:
            *previous_steps, last = entry.steps or (EditRequest(defaults.state),)
            entry.steps = (
                *previous_steps,
                replace(last, state=copy_settings(source, last.state)),
            )
            entry.is_edited = True
            queue.storage.save_marks(entry, defaults.model)

    process_entries(entries, apply_to_entry, progress)
    return [entry for entry in entries if entry.status == Status.FAILED]
