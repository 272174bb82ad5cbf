"""Build a photo's `RemovalRequest` from its saved marks and the explicit options."""

from dataclasses import replace
from typing import Any

import numpy as np

from napari_deshadow.core.errors import InputError
from napari_deshadow.core.request import Prompts, RemovalRequest
from napari_deshadow.core.types import Array, Index, Mask


def create_conflict_error(option: str, reason: str) -> InputError:
    return InputError(
        f"{option} cannot apply, since the saved marks {reason}. To ignore the marks, give an "
        "empty directory as --edits."
    )


def override_request(
    request: RemovalRequest, overrides: dict[str, Any], mask: Array | None, keep: Array | None
) -> RemovalRequest:
    """Return `request` with the explicit `overrides`, `mask` and `keep`, which take precedence.

    `mask` replaces the whole saved selection. `keep` is added to the saved keep marks.
    """
    changes = {name: value for name, value in overrides.items() if name != "strength"}
    prompts, planes, corners = request.prompts, request.planes, request.corners
    if mask is not None:
        changes = {"strokes": False, "page": False} | changes
        prompts, planes = Prompts(mask=mask), None
    else:
        changes.pop("strokes", None)  # it describes the mask files, and this photo has none
        if changes.get("page"):
            changes["strokes"], prompts = False, replace(prompts, mask=None)
        detection_names = sorted(changes.keys() & {"method", "sensitivity"})
        if detection_names and prompts.mask is not None and not request.options.strokes:
            raise create_conflict_error(
                f"--{detection_names[0]}", "hold a mask that replaces detection"
            )
    if keep is not None:
        prompts = replace(prompts, keep=_merge_masks(prompts.keep, keep))
    if changes.get("straighten") is False:
        corners = None
    adjustments = request.adjustments
    if "strength" in overrides:
        overall = adjustments.overall.replace(strength=overrides["strength"])
        adjustments = replace(adjustments, overall=overall)
    return RemovalRequest(request.options.replace(**changes), prompts, adjustments, planes, corners)


def _merge_masks(saved_mask: Any, mask: Array) -> Any:
    """Return the union of `mask` and `saved_mask`, which is None or a function of a plane index."""
    if saved_mask is None:
        return mask

    def get_plane(index: Index) -> Mask:
        return np.asarray(saved_mask(index) | (mask if mask.ndim == 2 else mask[index]))

    return get_plane
