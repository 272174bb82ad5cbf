"""Three-way merge of edits that two windows made to the same photo."""

from dataclasses import fields
from typing import Any

from napari_deshadow.core.options import OptionSet
from napari_deshadow.editing.edit import Steps
from napari_deshadow.editing.state import EditRequest, EditState

_COLLECTION_FIELDS = ("marks", "shadow_adjustments", "input_mask")
_NEW_STEP = EditRequest(input_mask=())


def merge_values(base: Any, local: Any, remote: Any, field_name: str = "") -> Any:
    """Return `base` with the changes in `local` and `remote`. `local` wins a conflict.

    Requests, states and option sets merge field by field, and collections item by item.
    """
    if local in (base, remote):
        return remote
    if remote == base:
        return local
    if isinstance(local, EditRequest | EditState | OptionSet):
        names = dict(local) if isinstance(local, OptionSet) else [x.name for x in fields(local)]
        versions = base, local, remote
        merged = {x: merge_values(*(getattr(v, x) for v in versions), field_name=x) for x in names}  # type: ignore[misc]
        return type(local)(**merged)
    if field_name in _COLLECTION_FIELDS and isinstance(local, tuple) and isinstance(remote, tuple):
        base = base if isinstance(base, tuple) else ()
        retained = [item for item in remote if item in local or item not in base]
        return (*retained, *(item for item in local if item not in base and item not in remote))
    return local


def merge_steps(base: Steps, local: Steps, remote: Steps) -> Steps:
    step_count = merge_values(len(base), len(local), len(remote))
    base += (_NEW_STEP,) * step_count
    local, remote = (steps + base[len(steps) :] for steps in (local, remote))
    return tuple(merge_values(*x) for x in zip(base[:step_count], local, remote, strict=False))
