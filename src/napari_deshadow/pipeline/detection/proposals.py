"""Region proposals for small shadows: dark blobs, each with a window for the detector."""

import cv2
import numpy as np

from napari_deshadow.core.types import Floats, Window
from napari_deshadow.models.fields import OFFSET

SIDE = 80
"""The detector's input size for one proposal."""
CONTEXT = 4
"""The ratio of a window's side to its blob's."""
MAX_BLOB_SIZE = 30
"""In the pixels of the proposal image. The whole-frame pass finds larger shadows."""
MIN_DEPTH = 0.22
"""The minimum log ratio of the local median to a blob: a fifth darker."""
_MEDIAN_SIZE = 2 * MAX_BLOB_SIZE - 9


def propose_dark_blobs(rgb: Floats, min_size: float) -> Floats:
    """Return rows of (row, column, long side), in descending order of local contrast."""
    gray = cv2.convertScaleAbs(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), alpha=255)
    log_table = np.log(np.arange(256, dtype=np.float32) / 255 + np.float32(OFFSET))
    depth = cv2.LUT(cv2.medianBlur(gray, _MEDIAN_SIZE), log_table) - cv2.LUT(gray, log_table)
    texture = cv2.blur(np.abs(depth), (_MEDIAN_SIZE, _MEDIAN_SIZE))
    dark = np.uint8(depth > np.maximum(MIN_DEPTH, 1.5 * texture))
    dark = cv2.morphologyEx(dark, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    count, labels, stats, _ = cv2.connectedComponentsWithStats(dark)
    inside, sizes = dark.view(bool), stats[:, 2:4].max(1)
    pixel_contrast = depth[inside].clip(max=1) / (texture[inside] + 0.05)
    # The mean contrast times the width, which ranks cracks low.
    order = np.argsort(-np.bincount(labels[inside], pixel_contrast, count) / sizes, kind="stable")
    order = order[(order > 0) & (sizes[order] >= min_size) & (sizes[order] <= MAX_BLOB_SIZE)]
    return np.c_[stats[:, 1::-1] + stats[:, 3:1:-1] / 2, sizes][order].astype(np.float32)


def get_proposal_window(proposal: Floats, shape: tuple[int, ...]) -> Window:
    """Return the square around `proposal`, shifted to lie inside `shape`."""
    side = min(round(CONTEXT * float(proposal[2])), *shape)
    top, left = (
        min(max(round(float(center) - side / 2), 0), size - side)
        for center, size in zip(proposal[:2], shape, strict=True)
    )
    return slice(top, top + side), slice(left, left + side)
