"""List image files, sort them, and pair them by name."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from napari_deshadow.core.errors import DatasetError, InputError
from napari_deshadow.io.formats import IMAGE_SUFFIXES, RAW_SUFFIXES, detect_format
from napari_deshadow.io.metadata.georeference import is_georeference_file

RESULTS_DIRECTORY_NAME = "de-shadowed"
"""The viewer's default output directory, a subdirectory of the input directory."""
_SYSTEM_DIRECTORY_NAMES = ("@eaDir", "@__thumb", "__MACOSX", "#recycle", "$RECYCLE.BIN")
"""Thumbnail and trash directories of NAS systems and archivers."""
_BACKUP_SUFFIXES = (".bak", ".orig", ".tmp", ".part", ".crdownload", ".thm", "_original", "~")
"""Suffixes of backups, partial downloads and thumbnails."""
_UNAMBIGUOUS_FORMATS = ("JPEG", "PNG", "WEBP", "HEIC", "AVIF")
"""Formats that a file signature identifies. Other file types share TIFF's and BMP's."""
_IMAGE_SUFFIX_PATTERN = re.compile("|".join(rf"\{suffix}(?![a-z0-9])" for suffix in IMAGE_SUFFIXES))
_ROLE_SUFFIX_PATTERN = re.compile(
    r"[ _-](no[ _-]shadow|shadow[ _-](free|mask)|free|mask|gt|target|clean|shadow|input)$"
)


@dataclass
class DiscoveredFiles:
    photos: dict[Path, Path] = field(default_factory=dict)
    """Maps each photo to its directory, relative to the input directory that contains it."""
    ignored: list[Path] = field(default_factory=list)
    """Files that are not images."""
    unreadable: dict[Path, str] = field(default_factory=dict)
    """Maps each entry that could not be listed to an error message."""


def get_file_id(path: Path) -> object:
    """Return a key that is equal for all paths, links included, to the same file."""
    try:
        stat = path.stat()
    except OSError:
        return path.absolute()
    return (stat.st_dev, stat.st_ino) if stat.st_ino else path.resolve()


def normalize_name(name: str) -> str:
    """Return `name` in NFC and case-folded, as case-insensitive file systems compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def get_natural_sort_key(path: Path) -> list[list[str | int]]:
    """Return a sort key that compares digit runs as integers, so that 2 precedes 10."""
    names = (re.split(r"(\d+)", normalize_name(name)) for name in (*path.parent.parts, path.stem))
    return [
        [int(token) if index % 2 else token for index, token in enumerate(tokens)]
        for tokens in names
    ]


def format_paths(paths: Iterable[Path], max_count: int = 12) -> str:
    """Format up to `max_count` paths for a message, each as ``directory/name``."""
    names = [f"{path.parent.name}/{path.name}".lstrip("/") for path in paths]
    remainder = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def is_excluded_name(name: str) -> bool:
    """Return whether `name` is a hidden entry, or a thumbnail or trash directory."""
    return name.startswith(".") or name in _SYSTEM_DIRECTORY_NAMES


def is_photo(path: Path) -> bool:
    """Return whether `path` has an image suffix or an image file signature."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    with suppress(OSError):
        if path.is_file() and not path.name.lower().endswith(_BACKUP_SUFFIXES):
            return detect_format(path) in _UNAMBIGUOUS_FORMATS
    return False


def list_images(directory: Path) -> list[Path]:
    """Return the image files directly in `directory`, in the order that seeded sampling indexes.

    A RAW file is omitted if a developed file has the same stem, since it is a duplicate.
    """
    paths = [
        path
        for path in directory.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not is_excluded_name(path.name)
        and not path.is_dir()
    ]
    developed_stems = {path.stem for path in paths if path.suffix.lower() not in RAW_SUFFIXES}
    return sorted(
        path
        for path in paths
        if path.suffix.lower() not in RAW_SUFFIXES or path.stem not in developed_stems
    )


def _walk_files(
    directory: Path, recursive: bool, visited_ids: set[object], unreadable: dict[Path, str]
) -> Iterator[Path]:
    """Yield the files under `directory`, entering each linked directory at most once."""
    visited_ids.add(get_file_id(directory))
    try:
        paths = sorted(path for path in directory.iterdir() if not is_excluded_name(path.name))
    except OSError as error:
        unreadable[directory] = f"Cannot read {directory}: {error.strerror}"
        return
    for path in paths:
        if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises PermissionError)
            yield path
        elif (
            recursive
            and path.name != RESULTS_DIRECTORY_NAME
            and get_file_id(path) not in visited_ids
        ):
            yield from _walk_files(path, recursive, visited_ids, unreadable)


def scan_directory(
    directory: Path, recursive: bool = False, excluded_directories: Sequence[Path] = ()
) -> DiscoveredFiles:
    """List the photos in `directory` in natural order. Georeferencing files are not reported."""
    discovered, visited_ids = DiscoveredFiles(), set(map(get_file_id, excluded_directories))
    paths = _walk_files(directory, recursive, visited_ids, discovered.unreadable)
    for path in sorted(paths, key=get_natural_sort_key):
        if is_photo(path):
            discovered.photos[path] = path.parent.relative_to(directory)
        elif not is_georeference_file(path):
            discovered.ignored.append(path)
    return discovered


def find_photos(
    inputs: Sequence[str | os.PathLike[str]],
    recursive: bool = False,
    excluded_directories: Sequence[Path] = (),
) -> DiscoveredFiles:
    """Expand the directories and wildcards in `inputs` to photos, without duplicates.

    `inputs` keep their order. The photos of a directory or a wildcard are in natural order.
    """
    discovered = DiscoveredFiles()
    for pattern in map(Path, inputs):
        # Windows shells do not expand wildcards.
        matches = [] if os.path.lexists(pattern) else pattern.parent.glob(pattern.name)
        for path in sorted(matches, key=get_natural_sort_key) or [pattern]:
            if not os.path.isdir(path):  # noqa: PTH112
                discovered.photos[path] = Path()
                continue
            scanned = scan_directory(path, recursive, excluded_directories)
            discovered.photos |= scanned.photos
            discovered.ignored += scanned.ignored
            discovered.unreadable |= scanned.unreadable
    if not discovered.photos:
        hint = "" if recursive else "; subdirectories are searched only with --recursive"
        message = f"There are no images in {', '.join(map(str, inputs))}{hint}."
        raise InputError(" ".join([message, *discovered.unreadable.values()]))
    unique_paths = {path.parent.resolve() / path.name: path for path in discovered.photos}
    discovered.photos = {path: discovered.photos[path] for path in unique_paths.values()}
    return discovered


def _get_match_keys(path: Path) -> tuple[str, str, str]:
    """Return the stem, the stem without a role such as ``_free``, and that without ``.jpg``."""
    stem = normalize_name(path.stem)
    bare_stem = _IMAGE_SUFFIX_PATTERN.sub("", stem).strip()
    return stem, _ROLE_SUFFIX_PATTERN.sub("", stem), _ROLE_SUFFIX_PATTERN.sub("", bare_stem)


def match_by_name(
    images: Sequence[Path], candidates: Sequence[Path]
) -> tuple[dict[Path, Path], dict[Path, str]]:
    """Return the unambiguous image-to-candidate pairs, and an error for each ambiguous path."""
    pairs: dict[Path, Path] = {}
    ambiguous: dict[Path, str] = {}
    for key_index in range(3):
        groups: dict[str, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
        matched = {*pairs, *pairs.values(), *ambiguous}
        for list_index, paths in enumerate((images, candidates)):
            for path in paths:
                if path not in matched:
                    groups[_get_match_keys(path)[key_index]][list_index].append(path)
        for group_images, group_candidates in groups.values():
            group = group_images + group_candidates
            if group_images and group_candidates and len(group) > 2:
                message = f"Cannot tell which of these belong together: {format_paths(group)}"
                ambiguous |= dict.fromkeys(group, message)
            elif group_images and group_candidates:
                pairs[group_images[0]] = group_candidates[0]
    return pairs, ambiguous


def pair_by_name(images: Sequence[Path], candidates: Sequence[Path]) -> dict[Path, Path]:
    """Return the pairs from `match_by_name`. Raise `DatasetError` if any path is ambiguous."""
    pairs, ambiguous = match_by_name(images, candidates)
    if ambiguous:
        raise DatasetError(next(iter(ambiguous.values())))
    return pairs


def find_same_scene_names(paths: Sequence[Path]) -> list[Path]:
    """Return the paths whose stems differ only by a role suffix, such as ``a`` and ``a_free``."""
    counts = Counter(scene for _, scene in {_get_match_keys(path)[:2] for path in paths})
    return [path for path in paths if counts[_get_match_keys(path)[1]] > 1]
