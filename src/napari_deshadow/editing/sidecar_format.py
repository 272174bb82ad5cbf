"""The JSON schema of a sidecar, which stores one photo's edit, and its migration from format 1."""

import base64
import json
import zlib
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, NonNegativeInt, ValidationError

from napari_deshadow.core.atomic import write_atomically
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.options import Adjustment, RemovalOptions
from napari_deshadow.core.photo import Photo
from napari_deshadow.core.request import Corners
from napari_deshadow.editing.edit import Edit, Steps
from napari_deshadow.editing.identity import (
    FileIdentity,
    ModelIdentity,
    PhotoIdentity,
    identify_model,
)
from napari_deshadow.editing.marks import Mark, Tool
from napari_deshadow.editing.state import EditRequest, EditState

FORMAT_VERSION = 2
SIDECAR_SUFFIX = ".deshadow.json"


class Status(StrEnum):
    WAITING = "waiting"
    EDITED = "edited"
    """The photo has marks or adjustments that no saved result includes."""
    DONE = "done"
    NO_SHADOW = "no shadow found"
    RESULT_CHANGED = "result changed elsewhere"
    FAILED = "failed"


class _MarkRecord(BaseModel, frozen=True):
    tool: Literal["add", "keep", "paint", "erase", "heal"]
    box: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt]
    plane: tuple[int, ...] | None
    bits: str

    @classmethod
    def from_mark(cls, mark: Mark) -> Self:
        tool: Any = mark.tool.name.lower()
        return cls(
            tool=tool, box=mark.box, plane=mark.plane, bits=base64.b64encode(mark.bits).decode()
        )

    def to_mark(self) -> Mark:
        return Mark(Tool[self.tool.upper()], self.box, base64.b64decode(self.bits), self.plane)


class _ShadowRecord(BaseModel, frozen=True):
    at: tuple[NonNegativeInt, NonNegativeInt]
    look: Adjustment


class _StepRecord(BaseModel, frozen=True):
    """An `EditRequest`, under the keys of format 1."""

    options: RemovalOptions
    look: Adjustment
    shadows: list[_ShadowRecord]
    planes: list[tuple[int, ...]] | None
    corners: Corners | None = None
    given: list[_MarkRecord] | None
    marks: list[_MarkRecord]

    @classmethod
    def from_request(cls, request: EditRequest) -> Self:
        state, mask = request.state, request.input_mask
        if callable(mask):
            raise InputError("a lazy mask layer cannot be stored. Convert it to a NumPy array")
        return cls(
            options=state.options,
            look=state.adjustment,
            shadows=[_ShadowRecord(at=point, look=x) for point, x in state.shadow_adjustments],
            planes=None if state.planes is None else sorted(state.planes),
            corners=state.corners,
            given=None if mask is None else list(map(_MarkRecord.from_mark, mask)),
            marks=list(map(_MarkRecord.from_mark, state.marks)),
        )

    def to_request(self) -> EditRequest:
        state = EditState(
            tuple(mark.to_mark() for mark in self.marks),
            self.look,
            tuple((shadow.at, shadow.look) for shadow in self.shadows),
            self.options,
            None if self.planes is None else frozenset(self.planes),
            self.corners,
        )
        mask = None if self.given is None else tuple(mark.to_mark() for mark in self.given)
        return EditRequest(state, mask)

    def check_marks(self, shape: tuple[int, ...]) -> None:
        """Raise `ValueError` unless every mark decodes and lies within a plane of `shape`."""
        marks = [*self.marks, *(self.given or [])]
        for top, left, height, width in [x.box for x in marks] + [
            (*x.at, 1, 1) for x in self.shadows
        ]:
            if top + height > shape[0] or left + width > shape[1]:
                raise ValueError(f"a mark at ({top}, {left}) lies outside the photo")
        for mark in marks:
            mark.to_mark().decode_mask()


class SavedResult(FileIdentity, frozen=True):
    export_key: str | None = None
    """A hash of the photo, edit, release, model and export options that the file came from."""


class Sidecar(_StepRecord, frozen=True):
    """The inherited fields hold the last step."""

    format: Literal["napari-deshadow edit"] = "napari-deshadow edit"
    format_version: int = FORMAT_VERSION
    photo: PhotoIdentity
    model: ModelIdentity | None = None
    status: Status = Status.EDITED
    reviewed: bool = True
    """Whether the photo was on screen when it was edited or saved."""
    results: list[SavedResult] = []
    """The files that were saved from this photo, the latest last."""
    previous_steps: list[_StepRecord] = []

    @classmethod
    def from_steps(cls, steps: Steps, **fields: Any) -> Self:
        *previous_steps, last_step = map(_StepRecord.from_request, steps)
        return cls(**dict(last_step), previous_steps=previous_steps, **fields)

    @classmethod
    def read_file(cls, path: Path) -> Self:
        """Raise `InputError` if `path` is not a valid sidecar of a supported format."""
        try:
            values = json.loads(path.read_text("utf-8-sig"))
            if values["format_version"] == 1:
                values = _migrate_format_1(values, path.name.removesuffix(SIDECAR_SUFFIX))
            if values["format_version"] != FORMAT_VERSION:
                raise ValueError(
                    f"format_version is {values['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}; upgrade napari-deshadow"
                )
            sidecar = cls.model_validate(values)
            if sidecar.photo.pixels:  # later steps may have another shape; see `create_edit`
                first_step = sidecar.previous_steps[0] if sidecar.previous_steps else sidecar
                first_step.check_marks(sidecar.photo.pixels)
        except (ValueError, KeyError, TypeError, zlib.error) as error:
            reason = str(error)
            if isinstance(error, ValidationError):
                details = error.errors()[0]
                reason = f"{'.'.join(map(str, details['loc']))}: {details['msg']}"
            raise InputError(
                f"Cannot use the marks in {path}: {reason.rstrip('.')}. Move that file away to "
                "start afresh."
            ) from error
        return sidecar

    def write_file(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(self.model_dump()) + "\n", "utf-8")

    @property
    def steps(self) -> Steps:
        return tuple(record.to_request() for record in (*self.previous_steps, self))

    def create_edit(self, photo: Photo, model: Any, device: str) -> Edit:
        """Replay the previous steps on `photo`, and return the edit of the last step."""
        edit = Edit.from_steps(photo, self.steps, model, device)
        try:
            self.check_marks(edit.photo.plane_shape)
        except (ValueError, zlib.error) as error:
            raise InputError(f"Cannot use the marks of {self.photo.name}: {error}.") from error
        return edit

    def get_result_sha256(self, output_path: Path) -> str | None:
        """Return the hash that the file at `output_path` had when it was saved from this photo."""
        return next((x.sha256 for x in self.results if x.name == output_path.name), None)

    def add_result(self, output_path: Path, export_key: str | None = None) -> Self:
        """Return a copy whose latest result is the file at `output_path`."""
        result = SavedResult(**dict(FileIdentity.from_file(output_path)), export_key=export_key)
        results = [*(x for x in self.results if x.name != result.name), result]
        return self.model_copy(update={"results": results})

    def describe_model_mismatch(self, model: Any) -> str:
        """Return a warning unless `model` is the one that the marks were made with."""
        identity = identify_model(model)
        if self.model and identity and self.model.sha256 == identity.sha256:
            return ""
        made_with = f"model {self.model}" if self.model else "an unrecorded model"
        return (
            f"The marks were made with {made_with} and are replayed with model "
            f"{identity or model}, so the result may differ."
        )


def _migrate_format_1(values: dict[str, Any], result_name: str) -> dict[str, Any]:
    """Format 1 identifies the photo by its pixels only, and names no model or result."""
    return values | {
        "format_version": 2,
        "photo": {"name": result_name, "pixels": values["photo"]},
        "results": [{"name": result_name}] if values["written"] else [],
    }
