"""Find a dataset's splits and samples from its directory and file names."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from napari_deshadow.core.errors import DatasetError, InputError
from napari_deshadow.io.discovery import (
    find_photos,
    find_same_scene_names,
    format_paths,
    is_excluded_name,
    list_images,
    pair_by_name,
)

_SPLITS = {"train": "train(ing)?", "validation": "val|valid|validation", "test": "test(ing)?"}
_ROLES = {
    "shadow": "a|shadows?|inputs?|images?|before|photos?",
    "mask": "b|(shadow_)?masks?",
    "target": "c(_fixed(_official|_ours)?)?|shadow_?free|no_shadow|targets?|gt|free|clean|after",
}
_ISTD_TARGETS = ("c_fixed_official", "c_fixed_ours", "c_fixed", "c")  # in order of preference


@dataclass(frozen=True)
class Sample:
    """The files of one sample.

    A shadow-free image has only `target`. A photo with a mask and no target is its own `target`.
    """

    target: Path
    shadow: Path | None = None
    mask: Path | None = None
    is_color_fitted: bool = False
    """Whether the target's colors already match the photo's, as in ISTD+."""
    subdirectory: Path = Path()

    @property
    def path(self) -> Path:
        return self.shadow or self.target

    @property
    def name(self) -> str:
        """The path relative to the directory of photos."""
        return Path(self.subdirectory, self.path.name).as_posix()

    @property
    def is_mask_only(self) -> bool:
        return self.shadow == self.target

    def get_root(self, path: Path) -> Path:
        """Return the directory of photos, masks or targets that this sample's `path` is under."""
        return path.parents[len(self.subdirectory.parts)]


@dataclass
class Dataset:
    root: Path
    layout: str = "shadow-free images"
    splits: dict[str, list[Sample]] = field(default_factory=dict)
    """The nonempty of "train", "validation" and "test". Samples in no split are "train"."""
    unpaired: dict[str, list[Path]] = field(default_factory=dict)
    """Per split, the files that belong to no sample."""
    ignored: list[Path] = field(default_factory=list)
    """The images and directories whose names give them no role."""
    notes: list[str] = field(default_factory=list)

    def format_summary(self) -> str:
        lines = [f"Layout: {self.layout}."]
        for name, samples in self.splits.items():
            mask_count = sum(sample.mask is not None for sample in samples)
            kind = f"pairs, {mask_count} with masks" if samples[0].shadow else "images"
            kind = "photos, for the detector only" if samples[0].is_mask_only else kind
            lines.append(f"{name.capitalize()}: {len(samples)} {kind}.")
        if unpaired := [path for paths in self.unpaired.values() for path in paths]:
            lines.append(f"Unpaired, so excluded: {format_paths(unpaired)}.")
        if self.ignored:
            lines.append(f"Not part of the layout, so excluded: {format_paths(self.ignored)}.")
        return "\n".join(lines + self.notes)


def find_dataset(root: str | os.PathLike[str]) -> Dataset:
    """Pair the files under `root`, which is a dataset or one split. No image is decoded."""
    dataset = Dataset(Path(root).expanduser().absolute())
    if not dataset.root.is_dir():
        raise DatasetError(f"{dataset.root} is not a directory.")
    directories = _find_role_directories(dataset)
    if not directories:
        _reject_shadow_directory(dataset.root)
        directories[_get_root_split(dataset.root)]["target"].append(dataset.root)
        dataset.ignored = []
    for split in _SPLITS:
        if split in directories:
            _add_samples(dataset, split, directories[split])
    if not dataset.splits:
        raise DatasetError(
            f"Found no dataset in {dataset.root}. It needs a directory of photos with shadows "
            "(shadow, before, input, images or train_A) beside one of masks (mask) or of targets "
            "(shadow_free, after, target, gt, clean or train_C); or only shadow-free images."
        )
    return dataset


def _list_directories(parent: Path) -> list[Path]:
    return sorted(x for x in parent.iterdir() if x.is_dir() and not is_excluded_name(x.name))


def _match_name(patterns: dict[str, str], name: str) -> str | None:
    """Return the key of the first of `patterns` that matches all of `name`, ignoring case."""
    return next((key for key, x in patterns.items() if re.fullmatch(x, name.lower())), None)


def _parse_name(directory: Path) -> tuple[str | None, str]:
    """Return the split prefix and the remainder: ``train_C_fixed`` gives ("train", "c_fixed")."""
    name = re.sub("[ -]", "_", directory.name.lower())
    prefix, _, remainder = name.partition("_")
    split = _match_name(_SPLITS, prefix)
    return split, remainder if split else name


def _get_role(directory: Path) -> str | None:
    return _match_name(_ROLES, _parse_name(directory)[1])


def _get_root_split(root: Path) -> str:
    """Return the split that `root` is named after, if it has a sibling training split.

    Without that sibling, a name such as "test" is arbitrary, and the split is "train".
    """
    split = _match_name(_SPLITS, root.name)
    if split and any(_match_name(_SPLITS, x.name) == "train" for x in root.parent.iterdir()):
        return split
    return "train"


def _find_role_directories(dataset: Dataset) -> dict[str, dict[str, list[Path]]]:
    """Return the directories by split and role. Add all other entries to `dataset.ignored`."""
    directories: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    dataset.ignored += list_images(dataset.root)
    for child in _list_directories(dataset.root):
        split = _match_name(_SPLITS, child.name)
        candidates = _list_directories(child) if split else [child]
        if split and not any(map(_get_role, candidates)):
            directories[split]["target"].append(child)
            continue
        dataset.ignored += list_images(child) if split else []
        for directory in candidates:
            if role := _get_role(directory):
                key = split or _parse_name(directory)[0] or _get_root_split(dataset.root)
                directories[key][role].append(directory)
            else:
                dataset.ignored.append(directory)
    return directories


def _reject_shadow_directory(root: Path) -> None:
    """Raise if `root` is named as the photos with shadows, which would pass for shadow-free."""
    if _get_role(root) != "shadow" or not list_images(root):
        return
    has_targets = "target" in map(_get_role, _list_directories(root.parent))
    if has_targets or _parse_name(root)[1].startswith("shadow"):
        raise DatasetError(
            f"By its name, {root} contains photos with shadows, which need targets or masks. "
            "Choose the parent directory that contains both."
        )


def _select_directory(directories: list[Path], dataset: Dataset) -> Path | None:
    """Return the only one of `directories`, or the preferred ISTD targets. Raise if ambiguous."""
    if len(directories) < 2:
        return next(iter(directories), None)
    by_name = {_parse_name(directory)[1]: directory for directory in directories}
    if len(by_name) < len(directories) or not set(by_name) <= set(_ISTD_TARGETS):
        raise DatasetError(
            f"These directories have the same role: {format_paths(directories)}. Rename one."
        )
    preferred = next(by_name[name] for name in _ISTD_TARGETS if name in by_name)
    dataset.notes.append(f"Using the ISTD+ targets in {preferred.name}.")
    return preferred


def _list_subdirectories(directory: Path) -> set[Path]:
    """Return the relative paths of the directories under `directory` that contain images."""
    with suppress(InputError):  # there are no images
        files = find_photos([directory], recursive=True)
        if files.unreadable:
            raise DatasetError(next(iter(files.unreadable.values())))
        return set(files.photos.values())
    return set()


def _list_images_in(root: Path | None, subdirectory: Path) -> list[Path]:
    return list_images(root / subdirectory) if root and (root / subdirectory).is_dir() else []


def _get_nested_split(split: str, subdirectory: Path) -> str:
    """Return the last in `_SPLITS` of those named, so that ``input/test`` is ``test/input``."""
    names = {split, *(_match_name(_SPLITS, name) for name in subdirectory.parts)}
    return [name for name in _SPLITS if name in names][-1]


def _add_samples(dataset: Dataset, split: str, directories: dict[str, list[Path]]) -> None:
    """Pair the files of `directories`, which are keyed by role, and add them to `dataset`."""
    roots = [_select_directory(directories[role], dataset) for role in _ROLES]
    photo_root, mask_root, target_root = roots
    if target_root and not photo_root:
        _add_shadow_free_samples(dataset, split, target_root)
        return
    if not (photo_root and (target_root or mask_root)):
        raise DatasetError(
            f"{photo_root or mask_root} has no directory of shadow-free targets beside it "
            "(shadow_free, after, target, gt, free or clean), nor one of masks. If its images are "
            "shadow-free, choose it as the dataset."
        )
    name = _parse_name(target_root)[1] if target_root else ""
    is_fitted = "fixed" in name
    layouts = {"": "photos with masks", "c": "ISTD", "shadow_free": "SRD"}
    dataset.layout = layouts.get(name, "ISTD+" if is_fitted else "home-made")
    samples, all_masks, all_targets = [], [], []
    for subdirectory in sorted({x for root in roots if root for x in _list_subdirectories(root)}):
        photos, masks, targets = (_list_images_in(root, subdirectory) for root in roots)
        mask_by_photo = pair_by_name(photos, masks)
        target_by_photo = (
            pair_by_name(photos, targets) if target_root else {x: x for x in mask_by_photo}
        )
        nested_split = _get_nested_split(split, subdirectory)
        for photo in filter(target_by_photo.__contains__, photos):
            target, mask = target_by_photo[photo], mask_by_photo.get(photo)
            samples.append(Sample(target, photo, mask, is_fitted, subdirectory))
            dataset.splits.setdefault(nested_split, []).append(samples[-1])
        paired = {*target_by_photo, *target_by_photo.values(), *mask_by_photo.values()}
        if unpaired := [path for path in photos + targets + masks if path not in paired]:
            dataset.unpaired.setdefault(nested_split, []).extend(unpaired)
        all_masks += masks
        all_targets += targets
    if unmatched := (not samples and all_targets) or (
        not any(x.mask for x in samples) and all_masks
    ):
        raise DatasetError(f"No photo in {photo_root} is named like {format_paths(unmatched)}")
    if not samples:
        raise DatasetError(f"{target_root or mask_root} contains no images.")


def _add_shadow_free_samples(dataset: Dataset, split: str, root: Path) -> None:
    """Add the images in `root`. Recurse only if its name says that they are all shadow-free."""
    is_named = _get_role(root) == "target"
    if is_named and root != dataset.root:
        siblings = [x for x in _list_directories(root.parent) if x != root and list_images(x)]
        if siblings:
            raise DatasetError(
                f"Cannot tell whether {format_paths(siblings)} contains the photos with shadows. "
                f"Name that directory shadow or input, or choose {root} alone as the dataset."
            )
    if not is_named:
        dataset.ignored += _list_directories(root)
    for subdirectory in sorted(_list_subdirectories(root)) if is_named else [Path()]:
        images = list_images(root / subdirectory)
        if pairs := find_same_scene_names(images):
            raise DatasetError(
                f"These look like pairs in one directory: {format_paths(pairs)}. Put the photos "
                "with shadows in a directory named shadow, and the targets in shadow_free."
            )
        for image in images:
            sample = Sample(image, subdirectory=subdirectory)
            dataset.splits.setdefault(_get_nested_split(split, subdirectory), []).append(sample)
