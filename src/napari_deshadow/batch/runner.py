"""Discover a batch's inputs, plan its outputs, and isolate each file's errors."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from napari_deshadow.batch.outcome import Outcome
from napari_deshadow.core.errors import (
    DeviceError,
    InputError,
    ModelError,
    OutputExists,
    format_error,
)
from napari_deshadow.core.types import Progress
from napari_deshadow.io.discovery import find_photos, format_paths
from napari_deshadow.io.formats import FORMATS
from napari_deshadow.io.outputs import IfExists, WorkItem, plan_outputs

PathLike = str | os.PathLike[str]
ErrorCallback = Callable[[str], object]


class Batch:
    def __init__(
        self,
        inputs: PathLike | Sequence[PathLike],
        output_path: PathLike,
        recursive: bool,
        overwrite: bool,
        skip_existing: bool,
        progress: Progress | None,
        on_error: ErrorCallback | None,
        mask_paths: Sequence[Path] = (),
    ) -> None:
        if overwrite and skip_existing:
            raise InputError("overwrite and skip_existing are mutually exclusive.")
        self.if_exists: IfExists = "replace" if overwrite else "skip" if skip_existing else "error"
        self.output_path, self.recursive = Path(output_path), recursive
        suffix = "" if self.output_path.is_dir() else self.output_path.suffix.lower()
        self.is_pdf, self.is_single_file = suffix == ".pdf", suffix in FORMATS
        self.output_directory = (
            self.output_path.parent if self.is_pdf or self.is_single_file else self.output_path
        )
        input_paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
        discovered = find_photos(input_paths, recursive, [self.output_path, *mask_paths])
        self.photos = discovered.photos
        self.outcome = Outcome(ignored=discovered.ignored, failed=discovered.unreadable)
        self._progress, self._on_error = progress, on_error
        self._items: dict[Path, WorkItem] = {}

    def plan_outputs(self, get_name: Callable[[Path], str], companion_suffix: str = "") -> None:
        """Assign the paths that `get_output_path` returns."""
        if self.is_single_file and len(self.photos) > 1:
            raise InputError(
                f"{self.output_path} names one image file, but there are {len(self.photos)} "
                f"inputs: {format_paths(self.photos, 3)}. Give a directory as the output."
            )
        if self.is_single_file:
            items = [WorkItem(path, self.output_path) for path in self.photos]
        else:
            items = plan_outputs(self.photos, self.output_path, get_name, companion_suffix)
        self._items = {item.input_path: item for item in items}

    def get_output_path(self, input_path: Path) -> Path:
        """Raise `InputError` if another input has the same output path."""
        item = self._items[input_path]
        if item.error:
            raise InputError(item.error)
        return item.output_path

    def process_photos(self, process_photo: Callable[[Path, Progress], bool]) -> Outcome:
        """Call `process_photo`, which returns whether it wrote anything, for each input.

        An exception fails only its input, unless it concerns the model or the device, or comes
        from the `progress` callback, which raises to cancel.
        """
        self.output_directory.mkdir(parents=True, exist_ok=True)
        for path, message in self.outcome.failed.items():
            self._record_failure(path, message)
        index, is_cancelled = 0, False

        def report_progress(fraction: float) -> None:
            nonlocal is_cancelled
            try:
                if self._progress:
                    self._progress(min(1.0, (index + fraction) / len(self.photos)))
            except Exception:
                is_cancelled = True
                raise

        for index, path in enumerate(self.photos):  # noqa: B007 (report_progress reads `index`)
            report_progress(0)
            try:
                is_written = process_photo(path, report_progress)
                (self.outcome.done if is_written else self.outcome.skipped).append(path)
            except Exception as error:
                if is_cancelled or isinstance(error, ModelError | DeviceError):
                    raise
                message = format_error(error)
                if isinstance(error, OutputExists):
                    message += " Use --overwrite to replace it, or --skip-existing."
                self._record_failure(path, message)
        report_progress(1)
        return self.outcome

    def _record_failure(self, path: Path, message: str) -> None:
        self.outcome.failed[path] = message if str(path) in message else f"{path}: {message}"
        if self._on_error:
            self._on_error(self.outcome.failed[path])
