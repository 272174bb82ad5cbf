"""Keep the entries of a queue in step with their sidecars."""

import threading
from pathlib import Path
from typing import Any

from napari_deshadow.core.errors import DeshadowError, format_error
from napari_deshadow.editing.edit import Steps
from napari_deshadow.editing.identity import PhotoFile, identify_model
from napari_deshadow.editing.merging import merge_steps
from napari_deshadow.editing.queue_entry import QueueEntry
from napari_deshadow.editing.sidecar import Sidecar, SidecarStore, Status
from napari_deshadow.io.outputs import (
    compute_sha256,
)

_SAVED_STATUSES = (Status.DONE, Status.NO_SHADOW)


class QueueStorage:
    """Sidecars are read from every directory used so far, so no marks are left behind."""

    def __init__(self, default_directory: Path, output_directory: Path) -> None:
        self.lock = threading.RLock()
        """Guards the entries' steps. Hold it to call the `*_sidecar` methods."""
        self._stores = {x: SidecarStore(x) for x in (default_directory, output_directory)}
        self._initial_directory = self.output_directory = output_directory

    def set_output_directory(self, directory: Path) -> None:
        with self.lock:
            self.output_directory = directory
            self._stores.setdefault(directory, SidecarStore(directory))

    def get_saved_status(self, sidecar: Sidecar | None) -> Status:
        if sidecar is None:
            return Status.WAITING
        if sidecar.status not in _SAVED_STATUSES or not sidecar.results:
            return Status.EDITED
        result = sidecar.results[-1]
        if not (path := self.output_directory / result.name).is_file():
            return Status.EDITED
        if (
            result.sha256
            and not result.matches_stat(path)
            and compute_sha256(path) != result.sha256
        ):
            return Status.RESULT_CHANGED
        return sidecar.status

    def read_sidecar(self, file: PhotoFile, trust_stat: bool = False) -> Sidecar | None:
        """Return the most recently written sidecar of `file` among the stores."""
        located = [
            x for store in self._stores.values() if (x := store.locate_sidecar(file, trust_stat))
        ]
        return max(located, key=lambda x: x[0].stat().st_mtime_ns)[1] if located else None

    def merge_sidecar(self, entry: QueueEntry, file: PhotoFile) -> Sidecar | None:
        """Read the sidecar of `file`, and merge the changes in it into `entry.steps`."""
        if sidecar := self.read_sidecar(file):
            remote = sidecar.steps
            local, base = entry.steps or remote, entry.base_steps or remote
            entry.steps, entry.base_steps = merge_steps(base, local, remote), remote
            entry.is_edited = True
            entry.is_reviewed |= sidecar.reviewed
        return sidecar

    def write_sidecar(self, entry: QueueEntry, file: PhotoFile, sidecar: Sidecar) -> None:
        """Write to the initial and the current output directory; one success is enough."""
        directories = dict.fromkeys([self._initial_directory, self.output_directory])
        errors = []
        for directory in directories:
            try:
                self._stores[directory].write_sidecar(file, sidecar)
            except OSError as error:
                errors.append(error)
        if len(errors) == len(directories):
            raise errors[-1]
        entry.base_steps, entry.is_edited, entry.save_error = sidecar.steps, True, ""
        entry.saved_status, entry.notice = self.get_saved_status(sidecar), ""

    @staticmethod
    def create_sidecar(entry: QueueEntry, previous: Sidecar | None, model: Any) -> Sidecar:
        assert entry.steps
        return Sidecar.from_steps(
            entry.steps,
            photo=entry.identity,
            model=identify_model(model),
            reviewed=entry.is_reviewed,
            results=previous.results if previous else [],
        )

    def load_steps(self, entry: QueueEntry) -> None:
        """Update `entry.steps` from the sidecar, normally without decoding the photo."""
        entry.identity = entry.identity or PhotoFile(entry.path).identity
        with self.lock:
            self.merge_sidecar(entry, entry.get_loaded_file())

    def update_steps(self, entry: QueueEntry, old_steps: Steps, new_steps: Steps) -> None:
        """Record a change that the user made on screen. `save_marks` writes it."""
        with self.lock:
            entry.steps = merge_steps(old_steps, new_steps, entry.steps or old_steps)
            entry.is_edited = entry.is_reviewed = True

    def save_marks(self, entry: QueueEntry, model: Any) -> None:
        """Merge `entry.steps` with the sidecar and write it. A failure sets `entry.save_error`."""
        with self.lock:
            if not entry.has_unsaved_marks:
                entry.save_error = ""
                return
            try:
                file = entry.get_loaded_file()
                previous = self.merge_sidecar(entry, file)
                self.write_sidecar(entry, file, self.create_sidecar(entry, previous, model))
            except (DeshadowError, OSError) as error:
                entry.save_error = format_error(error)

    def create_notice(self, entry: QueueEntry, sidecar: Sidecar | None, model: Any) -> str:
        if sidecar:
            return sidecar.describe_model_mismatch(model)
        if self._stores[self.output_directory].get_default_path(entry.path).is_file():
            return "The marks saved under this name belong to another photo, and are not applied."
        return ""
