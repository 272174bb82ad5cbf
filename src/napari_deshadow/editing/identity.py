"""Identify photos, results and models by their content, independently of their paths."""

import os
import zlib
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from napari_deshadow.core.photo import Photo
from napari_deshadow.io.formats import RAW_SUFFIXES
from napari_deshadow.io.outputs import compute_sha256
from napari_deshadow.io.photos import read_photo


class FileIdentity(BaseModel, frozen=True):
    """A file's content hash. Format 1 sidecars recorded none, so their `sha256` is None."""

    name: str
    sha256: str | None = None
    size: int | None = None
    mtime_ns: int | None = None

    @classmethod
    def from_file(cls, path: Path) -> Self:
        stat = path.stat()
        sha256 = compute_sha256(path)
        return cls(name=path.name, sha256=sha256, size=stat.st_size, mtime_ns=stat.st_mtime_ns)

    def matches_stat(self, path: Path) -> bool:
        """Return whether `path` has the recorded size and modification time."""
        stat = path.stat()
        return (stat.st_size, stat.st_mtime_ns) == (self.size, self.mtime_ns)


class PhotoIdentity(FileIdentity, frozen=True):
    pixels: tuple[int, int, int] | None = None
    """Row count, column count and CRC-32 of the pixels, which a metadata edit leaves unchanged."""


class PhotoFile:
    """A photo file, with checksums that are computed at most once, when first needed."""

    def __init__(self, path: Path, photo: Photo | None = None) -> None:
        self.path, self.photo = path, photo
        self.plane_shape = tuple(photo.plane_shape) if photo else None

    @classmethod
    def from_identity(cls, path: Path, identity: PhotoIdentity) -> Self:
        """Return an instance with the checksums of `identity`, whatever `path` holds now."""
        file = cls(path)
        file.size, file.file_identity, file.identity = identity.size or 0, identity, identity
        if identity.pixels:
            file.plane_shape, file.pixel_checksum = identity.pixels[:2], identity.pixels
        return file

    @cached_property
    def size(self) -> int:
        return self.path.stat().st_size

    @cached_property
    def file_identity(self) -> FileIdentity:
        return FileIdentity.from_file(self.path)

    @cached_property
    def pixel_checksum(self) -> tuple[int, int, int]:
        photo = self.photo or read_photo(self.path)
        row_count, column_count = photo.plane_shape
        return row_count, column_count, zlib.crc32(np.ascontiguousarray(photo.pixels).data)

    @cached_property
    def identity(self) -> PhotoIdentity:
        """Has a pixel checksum only if `photo` was given."""
        pixels = self.pixel_checksum if self.photo else None
        return PhotoIdentity(**dict(self.file_identity), pixels=pixels)

    def matches_identity(self, identity: PhotoIdentity) -> bool:
        """Return whether the file's bytes, or else its pixels, are those of `identity`."""
        if identity.sha256 and identity.sha256 == self.file_identity.sha256:
            return True
        if identity.pixels is None:
            return False
        if identity.sha256 is None and self.path.suffix.lower() in RAW_SUFFIXES:
            # The release that wrote format 1 developed RAW files to other pixel values.
            is_same_stem = Path(identity.name).stem == self.path.stem
            return is_same_stem and identity.pixels[:2] == self.pixel_checksum[:2]
        return identity.pixels == self.pixel_checksum


class ModelIdentity(BaseModel, frozen=True):
    name: str
    sha256: str

    def __str__(self) -> str:
        return f"{self.name} ({self.sha256[:8]})"


def identify_model(model: Any) -> ModelIdentity | None:
    """Return the identity of a `model=` argument, or None if it is not an existing file."""
    from napari_deshadow.models.store import resolve_model_path

    if model is not None and not isinstance(model, str | os.PathLike):
        return None
    if not (path := resolve_model_path(model)).is_file():
        return None
    name = f"{path.parent.name}/{path.name}" if model else "bundled"
    return ModelIdentity(name=name, sha256=_hash_model_file(path, path.stat().st_mtime_ns))


@lru_cache(maxsize=8)
def _hash_model_file(path: Path, mtime_ns: int) -> str:
    return compute_sha256(path)
