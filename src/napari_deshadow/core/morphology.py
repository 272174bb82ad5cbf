"""Binary morphology and connected components."""

import cv2
import numpy as np

from napari_deshadow.core.types import Array, Mask, Window


def dilate_mask(mask: Mask, radius: int) -> Mask:
    """Dilate with a square of side ``2 * radius + 1``."""
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)) > 0


def erode_mask(mask: Mask, radius: int) -> Mask:
    return ~dilate_mask(~mask, radius)


def select_components(mask: Mask, seeds: Mask) -> Mask:
    """Return the connected components of `mask` that contain a seed."""
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    is_selected = np.zeros(count, bool)
    is_selected[labels[seeds & mask]] = True
    return is_selected[labels]


def measure_components(mask: Mask) -> tuple[Array, Array, Array]:
    """Return the labels, and the (row, column) start and stop of each label's bounding box."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return labels, stats[:, 1::-1], stats[:, 1::-1] + stats[:, 3:1:-1]


def find_bounding_box(mask: Mask) -> Window | None:
    """Return the smallest window that contains every set pixel, or None for an empty mask."""
    left, top, columns, rows = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
    return (slice(top, top + rows), slice(left, left + columns)) if rows else None
