"""The photos of a directory, each with its edit, its status and its sidecar."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from napari_deshadow.core.errors import DeshadowError, InputError, format_error
from napari_deshadow.core.types import Progress
from napari_deshadow.editing.edit import Edit
from napari_deshadow.editing.identity import PhotoFile, identify_model
from napari_deshadow.editing.queue_entry import QueueEntry
from napari_deshadow.editing.queue_storage import QueueStorage
from napari_deshadow.editing.sidecar import Status
from napari_deshadow.editing.state import EditRequest
from napari_deshadow.io.discovery import RESULTS_DIRECTORY_NAME, find_photos, get_file_id
from napari_deshadow.io.outputs import (
    ProtectedPaths,
)
from napari_deshadow.io.photos import read_photo


class PhotoQueue:
    """Methods may be called from any thread. Those that decode a photo belong on a worker.

    A `defaults` argument gives the model, the device, and the state of a photo with no edits.
    """

    def __init__(
        self, inputs: Sequence[str | os.PathLike[str]], output_directory: Path | None = None
    ) -> None:
        self.photos = find_photos(inputs).photos
        self.entries = [QueueEntry(path) for path in self.photos]
        self.index = 0
        self.protected_paths = ProtectedPaths(self.photos)
        self._load_lock, self.export_lock = threading.RLock(), threading.Lock()
        self._default_directory = self.entries[0].path.parent / RESULTS_DIRECTORY_NAME
        directory = self._check_output_directory(output_directory)
        self.storage = QueueStorage(self._default_directory, directory)
        self._refresh_statuses()

    @property
    def output_directory(self) -> Path:
        return self.storage.output_directory

    @property
    def current_entry(self) -> QueueEntry:
        return self.entries[self.index]

    def set_index(self, index: int) -> None:
        """Make `index` current, and release the pixels of all but it and its neighbors."""
        self.index = index
        for other_index, entry in enumerate(self.entries):
            if abs(other_index - index) > 1:
                entry.edit = None

    def set_output_directory(self, directory: Path | None) -> None:
        """Use `directory`, or the default one if it is None, for results and marks."""
        if (directory := self._check_output_directory(directory)) != self.output_directory:
            self.storage.set_output_directory(directory)
            self._refresh_statuses()

    def _check_output_directory(self, directory: Path | None) -> Path:
        directory = directory or self._default_directory
        if get_file_id(directory) in map(get_file_id, {path.parent for path in self.photos}):
            raise InputError(
                f"{directory} holds the photos. Choose another folder for the results."
            )
        return directory

    def _refresh_statuses(self) -> None:
        """Set each entry's `saved_status` from its sidecar, normally without reading the photo."""
        for entry in self.entries:
            try:
                with self.storage.lock:
                    sidecar = self.storage.read_sidecar(PhotoFile(entry.path), trust_stat=True)
                    entry.saved_status = self.storage.get_saved_status(sidecar)
            except (DeshadowError, OSError) as error:
                entry.error = format_error(error)

    def load_edit(
        self, entry: QueueEntry, defaults: EditRequest, for_display: bool = False
    ) -> Edit:
        """Return an edit that renders what `entry` shows. An edit in use is never modified.

        A photo with no edits takes `defaults.state` each time it is loaded `for_display`, and
        otherwise keeps the state that it was last shown with.
        """
        with self._load_lock:
            cached = entry.edit
            if not (cached and entry.identity and entry.identity.matches_stat(entry.path)):
                cached = None
            file = PhotoFile(
                entry.path, cached.original_photo if cached else read_photo(entry.path)
            )
            identity = entry.identity if cached else file.identity
            identify_model(defaults.model)  # fills its cache off the GUI thread
            with self.storage.lock:
                if not cached and entry.identity and not file.matches_identity(entry.identity):
                    entry.steps = entry.base_steps = None
                    entry.is_edited = entry.is_reviewed = False
                entry.identity = identity
                sidecar = self.storage.merge_sidecar(entry, entry.get_loaded_file())
                default_steps = (EditRequest(defaults.state),)
                if for_display and not entry.is_edited:
                    entry.steps = entry.base_steps = default_steps
                if sidecar or entry.saved_status != Status.NO_SHADOW:
                    entry.saved_status = self.storage.get_saved_status(sidecar)
                entry.notice = self.storage.create_notice(entry, sidecar, defaults.model)
                entry.has_other_model = bool(sidecar and entry.notice)
                steps = entry.steps or default_steps
            request = replace(steps[-1], model=defaults.model, device=defaults.device)
            assert file.photo
            if cached and cached.steps == steps and (for_display or cached.request == request):
                edit = cached
            elif cached and not cached.previous_steps and len(steps) == 1:
                edit = cached.copy_with_request(request)
            elif sidecar and sidecar.steps == steps:
                edit = sidecar.create_edit(file.photo, defaults.model, defaults.device)
            else:
                edit = Edit.from_steps(file.photo, steps, defaults.model, defaults.device)
            if for_display:
                entry.edit, entry.error = edit, ""
            return edit

    def prefetch_entry(self, entry: QueueEntry, defaults: EditRequest, progress: Progress) -> None:
        """Decode the photo and run the network, so that showing it is fast."""
        with self._load_lock:
            edit = self.load_edit(entry, defaults)
            entry.edit = entry.edit or edit
        self.record_detection(entry, edit.get_renderer().prepare(edit.request, progress))

    def record_detection(self, entry: QueueEntry, is_empty: bool) -> None:
        """Set the status of a photo with no edits from whether its selection `is_empty`."""
        if not entry.is_edited:
            entry.saved_status = Status.NO_SHADOW if is_empty else Status.WAITING
