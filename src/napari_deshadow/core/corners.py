"""The geometry of a sheet's four (row, column) corners."""

from typing import Any

import numpy as np

from napari_deshadow.core.errors import InputError
from napari_deshadow.core.request import Corners
from napari_deshadow.core.types import Array

_MAX_COORDINATE = 1e6


def compute_cross(first: Array, second: Array) -> Array:
    """Return the cross product of (row, column) vectors; positive for a clockwise turn."""
    return first[..., 1] * second[..., 0] - first[..., 0] * second[..., 1]


def compute_area(corners: Array) -> Array:
    """Return the area of quadrilaterals (..., 4, 2); positive if the corners are clockwise."""
    diagonals = corners[..., 2:, :] - corners[..., :2, :]
    return compute_cross(diagonals[..., 0, :], diagonals[..., 1, :]) / 2


def is_convex(corners: Array) -> Array:
    """Return whether each of the quadrilaterals (..., 4, 2) is convex."""
    sides = np.roll(corners, -1, -2) - corners
    turns = compute_cross(np.roll(sides, 1, -2), sides)
    return np.asarray((turns >= 1).all(-1) | (turns <= -1).all(-1))


def check_corners(corners: Any) -> Corners:
    """Return `corners` as tuples, clockwise from the first. Raise unless they are convex."""
    try:
        points = np.asarray(corners, float)
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.shape != (4, 2) or not (np.abs(points) < _MAX_COORDINATE).all():
        raise InputError(f"corners must be four (row, column) pairs in pixels, not {corners!r}.")
    if not is_convex(points):
        raise InputError(
            "corners must form a convex quadrilateral, in order around the sheet; got "
            f"{points.round().tolist()}."
        )
    ordered = points if compute_area(points) > 0 else points[[0, 3, 2, 1]]
    return tuple((row, column) for row, column in ordered.tolist())
