"""The record of how a result was made. It holds nothing that identifies a machine or a file."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from napari_deshadow import __version__
from napari_deshadow.core.request import RemovalRequest
from napari_deshadow.models.model import Model
from napari_deshadow.models.store import ModelSource, resolve_model_path


def build_record(request: RemovalRequest, model: ModelSource) -> dict[str, Any]:
    """Return the release, the model file's SHA-256 and the settings, as JSON types."""
    digest = None  # a model in memory has no file
    if not isinstance(model, Model):
        stat = (path := resolve_model_path(model)).stat()
        digest = _compute_file_hash(path, (stat.st_mtime_ns, stat.st_size))
    prompts, adjustments = request.prompts, request.adjustments
    marks = {"add": prompts.strokes, "paint": prompts.painted, "erase": prompts.erased}
    marks["heal"] = adjustments.heal
    record = {
        "version": __version__,
        "model": "custom" if model else "bundled",
        "model_sha256": digest,
        "mask": "detected" if prompts.mask is None else "given",
        "keep": prompts.keep is not None,
        "marks": [name for name, mask in marks.items() if mask is not None],
        **dict(request.options),
        **dict(adjustments.overall),
        "shadows": [{"at": [*map(int, point)], **dict(x)} for point, x in adjustments.per_shadow],
    }
    return dict(json.loads(json.dumps(record)))


@lru_cache(maxsize=8)
def _compute_file_hash(path: Path, stamp: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
