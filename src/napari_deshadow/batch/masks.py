"""Pair a batch's photos with mask files, and read them."""

from collections import defaultdict
from pathlib import Path

from napari_deshadow.batch.runner import Batch
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.photo import Photo, apply_orientation
from napari_deshadow.core.types import Array
from napari_deshadow.io.discovery import (
    format_paths,
    get_file_id,
    match_by_name,
    normalize_name,
    scan_directory,
)
from napari_deshadow.io.photos import read_mask


class MaskFiles:
    """The masks in `source`: one file for all photos, or a directory that is paired by name."""

    def __init__(self, batch: Batch, source: Path | None) -> None:
        """Masks that are among the inputs are removed from `batch.photos`."""
        self.source = source
        self.paths: dict[Path, Path] = {}
        """Maps each mask file to its directory, relative to `source`."""
        self._pairs: dict[Path, Path] = {}
        self._errors: dict[Path, str] = {}
        if source is None:
            return
        if not source.exists():
            raise InputError(f"There is no mask file or directory at {source}.")
        self.paths = {source: Path()}
        if source.is_dir():
            self._scan_masks(batch, source)
        mask_ids = set(map(get_file_id, self.paths))
        for path in [path for path in batch.photos if get_file_id(path) in mask_ids]:
            del batch.photos[path]
        if not batch.photos:
            raise InputError(f"Every input is a mask from {source}; there is no photo to process.")
        if not source.is_dir():
            self._pairs = dict.fromkeys(batch.photos, source)
            return
        masks_by_directory = _group_by_directory(self.paths)
        for directory, photo_paths in _group_by_directory(batch.photos).items():
            pairs, ambiguous = match_by_name(photo_paths, masks_by_directory[directory])
            self._pairs |= pairs
            self._errors |= ambiguous

    def _scan_masks(self, batch: Batch, directory: Path) -> None:
        """An image that is also an input is a mask only if its stem ends in "mask"."""
        photo_ids = set(map(get_file_id, batch.photos))
        scanned = scan_directory(directory, batch.recursive, [batch.output_path])
        self.paths = {
            path: subdirectory
            for path, subdirectory in scanned.photos.items()
            if get_file_id(path) not in photo_ids or normalize_name(path.stem).endswith("mask")
        }
        for unreadable_path, message in scanned.unreadable.items():
            for path, subdirectory in batch.photos.items():
                if (directory / subdirectory).is_relative_to(unreadable_path):
                    self._errors[path] = message

    def check_all_paired(self) -> None:
        """Raise `InputError` if `source` has no masks, or a mask that pairs with no photo."""
        if self.source and not self.paths:
            raise InputError(f"There are no masks in {self.source}.")
        matched = {*self._pairs.values(), *self._errors}
        if unpaired := [path for path in self.paths if path not in matched]:
            raise InputError(
                f"These masks in {self.source} pair with no input photo: {format_paths(unpaired)}. "
                "Name each like its photo, or move it out of that directory."
            )

    def read_mask(self, photo_path: Path, photo: Photo) -> Array | None:
        """Return the photo's upright mask, or None if it has none."""
        if photo_path in self._errors:
            raise InputError(self._errors[photo_path])
        if photo_path not in self._pairs:
            return None
        mask = read_mask(self._pairs[photo_path], lazy=True)
        # A mask that fits only the photo's stored shape shares its EXIF orientation.
        if photo.plane_shape != mask.shape[-2:] == photo.plane_shape[::-1]:
            return apply_orientation(mask, photo.orientation, has_channels=False)
        return mask


def _group_by_directory(paths: dict[Path, Path]) -> dict[Path, list[Path]]:
    groups = defaultdict(list)
    for path, directory in paths.items():
        groups[directory].append(path)
    return groups
