"""Apply the keywords of `remove_shadows` to an edit's state."""

from dataclasses import replace
from typing import Any

import numpy as np

from napari_deshadow.core.corners import check_corners
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.masks import binarize_mask
from napari_deshadow.core.options import Adjustment
from napari_deshadow.core.types import Index
from napari_deshadow.editing.marks import Mark, Tool
from napari_deshadow.editing.state import EditState


def apply_keywords(
    state: EditState,
    shape: Index,
    *,
    keep: Any = None,
    marks: dict[str, Any] | None = None,
    adjustments: dict[str, Any] | None = None,
    corners: Any = None,
    **values: Any,
) -> EditState:
    """Return `state` with options and adjustments replaced, and `keep` and `marks` appended.

    `shape` is the image's, without channels. `values` are fields of `RemovalOptions` or
    `Adjustment`; any other name raises `InputError`.
    """
    values = (adjustments or {}) | values
    if corners is not None:
        state, values["straighten"] = replace(state, corners=check_corners(corners)), True
    if (shadows := values.pop("shadows", None)) is not None:
        from napari_deshadow.pipeline.api import parse_shadow

        items = tuple(parse_shadow(shadow, shape[-2:]) for shadow in shadows)
        state = replace(state, shadow_adjustments=items)
    adjustment = {name: values.pop(name) for name in Adjustment.model_fields if name in values}
    masks = (marks or {}) | ({} if keep is None else {"keep": keep})
    new_marks = [mark for name in masks for mark in _create_marks(name, masks[name], shape)]
    return replace(
        state,
        options=state.options.replace(**values),
        adjustment=state.adjustment.replace(**adjustment),
        marks=(*(mark for mark in state.marks if mark not in new_marks), *new_marks),
    )


def _create_marks(tool_name: str, mask: Any, shape: Index) -> list[Mark]:
    """Return one mark for a 2-D `mask`, and otherwise one for each plane."""
    if (tool := Tool.__members__.get(tool_name.upper())) is None:
        raise InputError(f"Unknown mark {tool_name!r}: expected add, paint, erase or heal.")
    mask = np.asarray(binarize_mask(mask))
    if mask.shape not in (shape, shape[-2:]):
        raise InputError(f"The {tool_name} mask has shape {mask.shape}; expected {shape}.")
    return [Mark.from_mask(tool, mask[x], x or None) for x in np.ndindex(mask.shape[:-2])]
