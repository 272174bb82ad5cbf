"""Immutable values that determine a photo's result, so a job can hold one while editing goes on."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from napari_deshadow.core.options import (
    DEFAULT_ADJUSTMENT,
    DEFAULT_OPTIONS,
    Adjustment,
    RemovalOptions,
)
from napari_deshadow.core.request import Adjustments, Corners, Prompts, RemovalRequest
from napari_deshadow.core.types import Index, Mask, Point
from napari_deshadow.editing.marks import Mark, Tool, rasterize_marks


@dataclass(frozen=True)
class EditState:
    """One step of the undo history."""

    marks: tuple[Mark, ...] = ()
    adjustment: Adjustment = DEFAULT_ADJUSTMENT
    """Applies to all shadows."""
    shadow_adjustments: tuple[tuple[Point, Adjustment], ...] = ()
    """Applied on top of `adjustment`. A point identifies each shadow, since labels change."""
    options: RemovalOptions = DEFAULT_OPTIONS
    planes: frozenset[Index] | None = None
    """The planes of a stack to process, or None for all."""
    corners: Corners | None = None
    """With `options.straighten`, these replace the detected corners of the sheet."""

    def includes_plane(self, index: Index) -> bool:
        return self.planes is None or index in self.planes


InputMask = tuple[Mark, ...] | Callable[[Index], Mask] | None
"""A mask that replaces detection: as marks, or as a function that reads one plane."""


@dataclass(frozen=True)
class EditRequest:
    """An `EditState`, and the inputs that are outside the undo history."""

    state: EditState = field(default_factory=EditState)
    input_mask: InputMask = None
    model: str | os.PathLike[str] | None = None
    device: str = "auto"

    def strip_adjustments(self) -> "EditRequest":
        """Return a copy that is equal for all requests with the same selection and correction."""
        marks = tuple(mark for mark in self.state.marks if mark.tool != Tool.HEAL)
        state = EditState(marks, options=self.state.options, planes=self.state.planes)
        return replace(self, state=state)

    def to_removal_request(self, plane_shape: tuple[int, ...], step: int = 1) -> RemovalRequest:
        """Return the pipeline's request, for every `step`-th pixel of planes of `plane_shape`."""
        state, input_mask = self.state, self.input_mask
        shape = tuple(-(-size // step) for size in plane_shape)

        def read_input_mask(index: Index) -> Mask:
            if callable(input_mask):
                return input_mask(index)[::step, ::step]
            return rasterize_marks(input_mask or (), shape, index, step) > 0

        def create_reader(tool: Tool) -> Callable[[Index], Mask] | None:
            """Selection marks overwrite each other; heal marks are a separate layer."""
            marks = [x for x in state.marks if (x.tool == Tool.HEAL) == (tool == Tool.HEAL)]
            if not any(mark.tool == tool for mark in marks):
                return None
            return lambda index: rasterize_marks(marks, shape, index, step) == tool.value

        prompts = Prompts(
            None if input_mask is None else read_input_mask,
            *map(create_reader, (Tool.ADD, Tool.KEEP, Tool.PAINT, Tool.ERASE)),
        )
        per_shadow = tuple(((r // step, c // step), x) for (r, c), x in state.shadow_adjustments)
        adjustments = Adjustments(state.adjustment, per_shadow, create_reader(Tool.HEAL))
        corners = state.corners if state.options.straighten else None
        return RemovalRequest(state.options, prompts, adjustments, state.planes, corners)
