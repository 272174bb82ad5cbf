"""One photo of a queue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_deshadow.core.errors import format_error
from napari_deshadow.core.types import Progress, ignore_progress
from napari_deshadow.editing.edit import Edit, Steps
from napari_deshadow.editing.identity import PhotoFile, PhotoIdentity
from napari_deshadow.editing.sidecar import Status


@dataclass(eq=False)
class QueueEntry:
    path: Path
    edit: Edit | None = None
    """Cached only for the current photo and its neighbors."""
    steps: Steps | None = None
    """What the photo shows. None until it has been shown or has a sidecar."""
    base_steps: Steps | None = None
    """The common ancestor of `steps` and the sidecar: what was last read or written."""
    is_edited: bool = False
    """Whether `steps` is this photo's own, and no longer follows the defaults."""
    is_reviewed: bool = False
    identity: PhotoIdentity | None = None
    """Of the file that `steps` belongs to."""
    saved_status: Status = Status.WAITING
    error: str = ""
    """Why the photo could not be opened or exported."""
    save_error: str = ""
    """Why `steps` is not on disk. Only a successful write clears it."""
    notice: str = ""
    has_other_model: bool = False
    """Whether the sidecar names another model than the one that it was last loaded with."""

    @property
    def status(self) -> Status:
        if self.error or self.save_error:
            return Status.FAILED
        return Status.EDITED if self.has_unsaved_marks else self.saved_status

    @property
    def has_unsaved_marks(self) -> bool:
        return self.steps != self.base_steps

    def get_loaded_file(self) -> PhotoFile:
        """Return the file as it was when loaded, so that its marks never pass to a replacement."""
        assert self.identity
        return PhotoFile.from_identity(self.path, self.identity)


def process_entries(
    entries: Sequence[QueueEntry],
    function: Callable[[QueueEntry, Progress], object],
    progress: Progress = ignore_progress,
) -> list[QueueEntry]:
    """Call `function` on each entry. Return those for which it raised, with `error` set."""
    failed = []
    for index, entry in enumerate(entries):

        def report_progress(fraction: float, index: int = index) -> None:
            progress((index + fraction) / len(entries))

        report_progress(0.0)
        try:
            function(entry, report_progress)
        except Exception as error:
            entry.error = format_error(error)
            failed.append(entry)
    return failed
