"""The output policy: where each result goes, and whether an existing file may be replaced."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_deshadow.core.atomic import write_atomically
from napari_deshadow.core.errors import InputError, OutputExists
from napari_deshadow.core.export import ExportOptions
from napari_deshadow.core.photo import Photo
from napari_deshadow.io.discovery import get_file_id, normalize_name
from napari_deshadow.io.formats import FORMATS, get_result_name
from napari_deshadow.io.metadata import georeference
from napari_deshadow.io.photos import read_photo, save_pixels

IfExists = Literal["error", "skip", "replace"]

_DEFAULT_EXPORT = ExportOptions()


class SaveStatus(StrEnum):
    WRITTEN = "written"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class WorkItem:
    input_path: Path
    output_path: Path
    error: str | None = None
    """Why `output_path` must not be written, if another input maps to it too."""


class ProtectedPaths:
    """Files that are never replaced. Membership is by file identity, so links match too."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._file_ids = set(map(get_file_id, paths))

    def __contains__(self, path: Path) -> bool:
        return get_file_id(path) in self._file_ids


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_output_name(input_path: Path, export: ExportOptions = _DEFAULT_EXPORT) -> str:
    """Return the input's name, with another suffix if it is RAW or `export.format` differs."""
    path = Path(get_result_name(input_path))
    if export.format is None or FORMATS.get(path.suffix.lower()) == export.format.upper():
        return path.name
    return path.stem + next(key for key, name in FORMATS.items() if name == export.format.upper())


def plan_outputs(
    photos: Mapping[Path, Path],
    output_directory: Path,
    get_name: Callable[[Path], str] = get_output_name,
    companion_suffix: str = "",
) -> list[WorkItem]:
    """Assign an output path to each of `photos`, which is `DiscoveredFiles.photos`.

    With `companion_suffix`, each output also reserves its stem with that suffix. Inputs whose
    reserved paths collide on a case-insensitive file system get an `error`.
    """
    reserved_paths = {}
    for input_path, subdirectory in photos.items():
        path = output_directory / subdirectory / get_name(input_path)
        companions = [path.with_name(path.stem + companion_suffix)] if companion_suffix else []
        reserved_paths[input_path] = [path, *companions]
    counts = Counter(normalize_name(str(x)) for paths in reserved_paths.values() for x in paths)
    items = []
    for input_path, paths in reserved_paths.items():
        errors = (
            f"Another input would also be written as {path.name}. Rename one of them."
            for path in paths
            if counts[normalize_name(str(path))] > 1
        )
        items.append(WorkItem(input_path, paths[0], next(errors, None)))
    return items


def check_output(
    path: Path, if_exists: IfExists, protected_paths: ProtectedPaths | None = None
) -> bool:
    """Return whether `path` is to be written. Raise if it is protected, or exists under "error"."""
    if protected_paths and path in protected_paths:
        raise InputError(f"{path} is an input, and is never overwritten. Choose another output.")
    if if_exists == "error" and path.exists():
        raise OutputExists(f"{path} exists.")
    return if_exists == "replace" or not path.exists()


def save_file(
    write: Callable[[bool], object],
    path: Path,
    *,
    if_exists: IfExists = "error",
    protected_paths: ProtectedPaths | None = None,
) -> SaveStatus:
    """Call ``write(overwrite)`` if `check_output` allows it, after creating the directory."""
    if not check_output(path, if_exists, protected_paths):
        return SaveStatus.SKIPPED
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        write(if_exists == "replace")
    except OutputExists:  # another process created the file after the check
        if if_exists != "skip":
            raise
        return SaveStatus.SKIPPED
    return SaveStatus.WRITTEN


def save_result(
    result: Any,
    photo: Photo,
    path: Path,
    *,
    if_exists: IfExists = "error",
    protected_paths: ProtectedPaths | None = None,
    expected_sha256: str | None = None,
    export: ExportOptions = _DEFAULT_EXPORT,
) -> SaveStatus:
    """Write `result.image` to `path` atomically, with `result.record` and `photo`'s metadata.

    `photo`'s own file and `protected_paths` are never replaced. A file whose hash is
    `expected_sha256` is the caller's earlier output, and is replaced regardless of `if_exists`.
    If no pixel changed, the input file is copied, which avoids a lossy re-encoding.
    """
    check_output(path, "replace", ProtectedPaths([photo.path] if photo.path else []))
    if expected_sha256 and path.is_file() and compute_sha256(path) == expected_sha256:
        if_exists = "replace"

    def write_file(overwrite: bool) -> None:
        if photo.path and _can_copy_input(result.image, photo, photo.path, path, export):
            with write_atomically(path, overwrite) as temporary_path:
                shutil.copyfile(photo.path, temporary_path)
                georeference.write_files(photo.georeference_files, path, photo, overwrite)
        else:
            save_pixels(
                path, result.image, photo, record=result.record, overwrite=overwrite, export=export
            )

    return save_file(write_file, path, if_exists=if_exists, protected_paths=protected_paths)


def _can_copy_input(
    image: Any, photo: Photo, input_path: Path, output_path: Path, export: ExportOptions
) -> bool:
    """Return whether the file at `input_path` already encodes `image` as `export` requires."""
    return (
        input_path.suffix.lower() == output_path.suffix.lower()
        and (input_path.name == output_path.name or photo.format != "TIFF")  # OME-XML has the name
        and export.format in (None, photo.format.lower())
        and not (export.quality or export.strip_location)
        and max(photo.plane_shape) <= (export.max_size or np.inf)
        and isinstance(image, np.ndarray)
        and isinstance(photo.pixels, np.ndarray)
        and np.array_equal(image, photo.pixels, equal_nan=image.dtype.kind == "f")
        # `photo.pixels` can differ from the file, as when a layer's data was replaced.
        and input_path.is_file()
        and np.array_equal(image, read_photo(input_path).pixels, equal_nan=image.dtype.kind == "f")
    )
