"""Find and write the sidecars in one directory, by the content of their photos."""

import itertools
import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_deshadow.core.errors import DeshadowError, InputError
from napari_deshadow.core.photo import Photo
from napari_deshadow.editing.edit import Edit
from napari_deshadow.editing.identity import PhotoFile, PhotoIdentity, identify_model
from napari_deshadow.editing.sidecar_format import SIDECAR_SUFFIX, Sidecar, Status
from napari_deshadow.editing.state import EditRequest
from napari_deshadow.io.outputs import get_output_name

__all__ = ["Sidecar", "SidecarStore", "Status", "write_result_sidecar"]

_MAX_NAME_BYTES = 255


def _generate_sidecar_paths(result_path: Path) -> Iterator[Path]:
    """Yield ``NAME.deshadow.json``, ``NAME.2.deshadow.json`` and so on, for a result ``NAME``."""
    for number in itertools.count(1):
        name = result_path.name + (f".{number}" if number > 1 else "")
        if len(encoded_name := os.fsencode(name)) + len(SIDECAR_SUFFIX) > _MAX_NAME_BYTES:
            name = f"{name[:50]}-{zlib.crc32(encoded_name):08x}"
        yield result_path.with_name(name + SIDECAR_SUFFIX)


def _is_unmodified(photo_path: Path, identity: PhotoIdentity, sidecar_path: Path) -> bool:
    """Return whether file times show that `photo_path` is the photo that `identity` describes."""
    if identity.sha256:
        return identity.name == photo_path.name and identity.matches_stat(photo_path)
    stat, is_same_stem = photo_path.stat(), Path(identity.name).stem == photo_path.stem
    return is_same_stem and max(stat.st_mtime, stat.st_ctime) < sidecar_path.stat().st_mtime


class SidecarStore:
    """A sidecar follows its photo through a rename, and is never replaced by another photo's."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._indexed_names: set[str] = set()
        self._indexed_mtime_ns: int | None = None
        self._index: dict[object, list[tuple[Path, PhotoIdentity]]] = defaultdict(list)
        """Maps a file size, and a plane shape, to the sidecars of such photos."""

    def get_default_path(self, photo_path: Path) -> Path:
        return next(_generate_sidecar_paths(self.directory / get_output_name(photo_path)))

    def find_sidecar(self, photo_path: Path, photo: Photo | None = None) -> Sidecar | None:
        """Return the sidecar of the photo at `photo_path`, or None. See `locate_sidecar`."""
        located = self.locate_sidecar(PhotoFile(photo_path, photo))
        return located[1] if located else None

    def locate_sidecar(
        self, file: PhotoFile, trust_stat: bool = False
    ) -> tuple[Path, Sidecar] | None:
        """Return the path and content of the sidecar of `file`, or None.

        A renamed photo is found by its bytes, and by its pixels if `file.photo` is set. With
        `trust_stat`, the sidecar at the default path is accepted without reading the photo if
        `_is_unmodified`. Raise `InputError` if it is invalid.
        """
        default_path = self.get_default_path(file.path)
        if default_path.is_file():
            sidecar = Sidecar.read_file(default_path)
            is_trusted = trust_stat and _is_unmodified(file.path, sidecar.photo, default_path)
            if is_trusted or self._belongs_to(sidecar.photo, file):
                return default_path, sidecar
        for path in self._find_candidates(file):
            with suppress(InputError, FileNotFoundError):
                if self._belongs_to((sidecar := Sidecar.read_file(path)).photo, file):
                    return path, sidecar
        return None

    def write_sidecar(self, file: PhotoFile, sidecar: Sidecar) -> None:
        """Replace the sidecar of `file`, or create one under the first unused name."""
        located = self.locate_sidecar(file)
        paths = _generate_sidecar_paths(self.directory / get_output_name(file.path))
        sidecar.write_file(located[0] if located else next(x for x in paths if not x.exists()))
        self._indexed_mtime_ns = None

    def record_result(self, photo_path: Path, photo: Photo, output_path: Path, model: Any) -> None:
        """Record that `output_path` holds the result of the photo's sidecar with `model`."""
        file = PhotoFile(photo_path, photo)
        if located := self.locate_sidecar(file):
            path, sidecar = located
            fields = {"photo": file.identity, "model": identify_model(model), "status": Status.DONE}
            sidecar.add_result(output_path).model_copy(update=fields).write_file(path)

    @staticmethod
    def _belongs_to(identity: PhotoIdentity, file: PhotoFile) -> bool:
        """A copy of a photo does not take its sidecar while the original still exists."""
        if not file.matches_identity(identity):
            return False
        if identity.name != file.path.name:
            with suppress(DeshadowError, OSError):
                return not PhotoFile(file.path.parent / identity.name).matches_identity(identity)
        return True

    def _find_candidates(self, file: PhotoFile) -> list[Path]:
        """Return the indexed sidecars whose photo has the bytes or the pixels of `file`."""
        self._update_index()
        same_size = self._index.get(file.size, [])
        paths = [path for path, x in same_size if x.sha256 == file.file_identity.sha256]
        same_shape = self._index.get(file.plane_shape, []) if file.plane_shape else []
        return paths + [path for path, x in same_shape if x.pixels == file.pixel_checksum]

    def _update_index(self) -> None:
        """Read the sidecars that were added since the directory was last listed."""
        if not self.directory.is_dir():
            return
        if self._indexed_mtime_ns == (mtime_ns := self.directory.stat().st_mtime_ns):
            return
        self._indexed_mtime_ns = mtime_ns
        names = {x for x in os.listdir(self.directory) if x.endswith(SIDECAR_SUFFIX)}  # noqa: PTH208
        for name in sorted(names - self._indexed_names):
            with suppress(InputError, OSError):
                identity = Sidecar.read_file(path := self.directory / name).photo
                for key in (identity.size, identity.pixels and identity.pixels[:2]):
                    self._index[key].append((path, identity))
        self._indexed_names |= names


def write_result_sidecar(edit: Edit, request: EditRequest, result_path: Path) -> None:
    """Store `request` beside `result_path`, which was saved from it with Save as.

    An existing sidecar is replaced only if it is the same photo's and holds no unsaved marks.
    """
    photo = edit.original_photo
    if photo.path is None or callable(request.input_mask):
        return
    steps = edit.get_steps(request)
    # A layer's pixels can differ from its file's, so the file's hash must not identify them.
    pixels = PhotoFile(photo.path, photo).pixel_checksum
    fields: dict[str, Any] = {"photo": PhotoIdentity(name=photo.path.name, pixels=pixels)}
    for path in _generate_sidecar_paths(result_path):
        if not path.exists():
            break
        with suppress(InputError):
            existing = Sidecar.read_file(path)
            is_replaceable = existing.status != Status.EDITED or existing.steps == steps
            if existing.photo.pixels == pixels and is_replaceable:
                fields = {"photo": existing.photo, "results": existing.results}
                break
    fields |= {"model": identify_model(request.model), "status": Status.DONE}
    Sidecar.from_steps(steps, **fields).add_result(result_path).write_file(path)
