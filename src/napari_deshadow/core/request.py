"""`RemovalRequest`: everything that determines a result, apart from the image and the model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from napari_deshadow.core.errors import InputError
from napari_deshadow.core.options import (
    DEFAULT_ADJUSTMENT,
    DEFAULT_OPTIONS,
    Adjustment,
    RemovalOptions,
)
from napari_deshadow.core.types import Index, Point

MaskSource = Any
"""None, an array (NumPy, dask or zarr) with one plane or one per image plane, or a function from
a plane's `Index` to its 2-D mask."""
Corners = tuple[tuple[float, float], ...]
"""A sheet's four (row, column) corners, clockwise from the top left."""


@dataclass(frozen=True, eq=False)
class Prompts:
    """The masks that guide the selection. Instances compare by identity."""

    mask: MaskSource = None
    """Replaces detection."""
    strokes: MaskSource = None
    """Each stroke adds the whole shadow that contains it."""
    keep: MaskSource = None
    """Protects these pixels, and the whole detected object that each mark lies on."""
    painted: MaskSource = None
    """Adds exactly these pixels."""
    erased: MaskSource = None
    """Protects exactly these pixels."""

    def map_masks(self, function: Callable[[Any], Any]) -> "Prompts":
        """Apply `function` to each mask that is not None."""
        return Prompts(**{name: function(mask) for name, mask in self.get_masks().items()})

    def get_masks(self) -> dict[str, Any]:
        return {name: mask for name, mask in vars(self).items() if mask is not None}


@dataclass(frozen=True, eq=False)
class Adjustments:
    """The inputs of the apply stage alone."""

    overall: Adjustment = DEFAULT_ADJUSTMENT
    per_shadow: tuple[tuple[Point, Adjustment], ...] = ()
    """Applied on top of `overall`. A point inside a shadow identifies it."""
    heal: MaskSource = None
    """Pixels that take the tone of their surroundings."""


@dataclass(frozen=True, eq=False)
class RemovalRequest:
    options: RemovalOptions = DEFAULT_OPTIONS
    prompts: Prompts = field(default_factory=Prompts)
    adjustments: Adjustments = field(default_factory=Adjustments)
    planes: frozenset[Index] | None = None
    """The planes to process, or None for all. The others are returned unchanged."""
    corners: Corners | None = None
    """Straighten to these corners instead of detecting the sheet."""


def check_request(options: RemovalOptions, has_mask: bool) -> None:
    """Raise `InputError` if a caller's `options` contradict the presence of a mask."""
    if options.page and has_mask:
        raise InputError("Page mode lights the whole sheet, so it takes no mask.")
    if options.strokes and not has_mask:
        raise InputError("strokes=True needs a mask with the strokes in it.")
