"""Select the samples to score, and find the files of results and masks that belong to them."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from napari_deshadow.core.errors import DatasetError
from napari_deshadow.datasets.inspection import check_directory_roles
from napari_deshadow.datasets.layouts import Sample, find_dataset
from napari_deshadow.io.discovery import format_paths, list_images, pair_by_name


def select_samples(root: Path) -> list[Sample]:
    """Return the test split under `root`, or else the validation or the training split.

    Raise DatasetError if a photo or a target of that split is unpaired, or has the wrong role.
    """
    dataset = find_dataset(root)
    names = {*dataset.splits, *dataset.unpaired}
    split = next(name for name in ("test", "validation", "train") if name in names)
    samples = dataset.splits.get(split, [])
    # A surplus mask is harmless only if no photo lacks one.
    mask_roots = {x.get_root(x.mask) for x in samples if x.mask}
    if not all(sample.mask and not sample.is_mask_only for sample in samples):
        mask_roots = set()
    unpaired = dataset.unpaired.get(split, [])
    if unpaired := [x for x in unpaired if not any(map(x.is_relative_to, mask_roots))]:
        raise DatasetError(f"These files are unpaired: {format_paths(unpaired)}")
    check_directory_roles(samples)
    return samples


def match_files(samples: Sequence[Sample], directory: Path, kind: str) -> dict[Path, Path]:
    """Map each sample's path to the file of the same name under `directory`.

    `kind` names those files in the DatasetError that is raised if one is missing.
    """
    if not directory.is_dir():
        raise DatasetError(f"There is no {kind} directory at {directory}.")
    # Results for `input/test` may be in `directory/test`, or in `directory` itself.
    common = Path(os.path.commonpath([sample.subdirectory for sample in samples]))
    base = directory / common if (directory / common).is_dir() else directory
    photos_by_directory = defaultdict(list)
    for sample in samples:
        photos_by_directory[base / sample.subdirectory.relative_to(common)].append(sample.path)
    matches: dict[Path, Path] = {}
    for parent, photos in photos_by_directory.items():
        matches |= pair_by_name(photos, list_images(parent) if parent.is_dir() else [])
    if missing := [sample.path for sample in samples if sample.path not in matches]:
        raise DatasetError(f"{directory} has no {kind} for {format_paths(missing)}")
    return matches
