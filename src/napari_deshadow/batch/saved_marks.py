"""Look up the sidecars of a batch's photos, and compare them with existing results."""

from functools import cache
from pathlib import Path

from napari_deshadow.batch.runner import Batch
from napari_deshadow.core.errors import InputError
from napari_deshadow.editing.identity import PhotoFile
from napari_deshadow.editing.sidecar import SidecarStore, Status
from napari_deshadow.io.discovery import RESULTS_DIRECTORY_NAME, get_file_id
from napari_deshadow.io.outputs import compute_sha256


class SavedMarks:
    """The sidecars in `edits_directory`, or by default in the batch's output directory."""

    def __init__(self, batch: Batch, edits_directory: Path | None) -> None:
        if edits_directory and not edits_directory.is_dir():
            raise InputError(f"There is no directory of edits at {edits_directory}.")
        self._batch, self._edits_directory = batch, edits_directory
        self._get_cached_store = cache(SidecarStore)

    def get_store(self, photo_path: Path) -> SidecarStore:
        subdirectory = self._batch.photos[photo_path]
        root = self._edits_directory or self._batch.output_directory
        if self._batch.is_pdf and not self._edits_directory:  # the viewer's default
            root = photo_path.absolute().parents[len(subdirectory.parts)] / RESULTS_DIRECTORY_NAME
        return self._get_cached_store(root / subdirectory)

    def is_beside_sidecar(self, photo_path: Path, output_path: Path) -> bool:
        return get_file_id(self.get_store(photo_path).directory) == get_file_id(output_path.parent)

    def check_outdated(self, photo_path: Path, output_path: Path) -> str | None:
        """Return the SHA-256 of `output_path` if it predates the photo's marks, or else None.

        Raise `InputError` if the file is outdated but the sidecar does not record that hash, since
        replacing it could discard changes from another program.
        """
        store = self.get_store(photo_path)
        if (located := store.locate_sidecar(PhotoFile(photo_path))) is None:
            if store.get_default_path(photo_path).exists():
                raise InputError(
                    f"{output_path} was made from another photo of this name. Use --overwrite to "
                    "replace it."
                )
            return None
        sidecar_path, sidecar = located
        is_latest = self.is_beside_sidecar(photo_path, output_path) and any(
            result.name == output_path.name for result in sidecar.results[-1:]
        )
        if is_latest and sidecar.status != Status.EDITED:
            return None
        is_older = output_path.stat().st_mtime_ns < sidecar_path.stat().st_mtime_ns
        sha256 = compute_sha256(output_path)
        if sha256 == sidecar.get_result_sha256(output_path):
            return sha256 if is_older or is_latest else None
        if is_older:
            raise InputError(
                f"{output_path} is older than the marks in {sidecar_path}, and may hold changes "
                "from another program. Use --overwrite to replace it."
            )
        return None
