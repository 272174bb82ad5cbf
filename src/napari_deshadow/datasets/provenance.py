"""Identify a model's training images by content, so that evaluation can exclude them."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from napari_deshadow.core.errors import DatasetError
from napari_deshadow.datasets.layouts import Sample, find_dataset

BUNDLED_HASHES_PATH = Path(__file__).with_name("bundled_training_hashes.txt")


def hash_file(path: Path) -> str:
    """Return the first 16 hex digits of the SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def hash_samples(samples: Iterable[Sample]) -> set[str]:
    """Return the hashes of the photos and the targets of `samples`."""
    return set(map(hash_file, {path for x in samples for path in (x.path, x.target)}))


@cache
def read_bundled_hashes() -> frozenset[str]:
    """Return the hashes of the SRD photos and targets that the bundled model was trained on."""
    return frozenset(BUNDLED_HASHES_PATH.read_text("ascii").split())


def read_header_value(path: Path, key: str) -> Any:
    """Return the JSON value of `key` in a safetensors header, without importing torch.

    Return None if the key is absent or the file is unreadable, which loading it then reports.
    """
    with suppress(SafetensorError, OSError, ValueError), safe_open(path, "np") as file:
        return json.loads((file.metadata() or {}).get(key, "null"))
    return None


def read_training_hashes(model: str | os.PathLike[str]) -> set[str]:
    """Return the `trained_on` list of a model file or run directory, without the bundled hashes.

    For a file that has no list, hash the datasets that the checkpoint beside it names.
    """
    path = Path(model).expanduser()
    path = path / "model.safetensors" if path.is_dir() else path
    if hashes := set(read_header_value(path, "trained_on") or []):
        return hashes
    checkpoint = path.with_name("checkpoint.safetensors")
    holdout = set(read_header_value(checkpoint, "held_out") or [])
    for index, directory in enumerate(read_header_value(checkpoint, "folders") or []):
        with suppress(DatasetError):  # the dataset was moved or deleted
            samples = find_dataset(directory).splits.get("train", [])
            hashes |= hash_samples(x for x in samples if index or x.name not in holdout)
    return hashes
