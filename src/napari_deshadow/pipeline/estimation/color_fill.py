"""Replace a deep shadow's unreliable chroma with that of the surrounding lit surface.

A camera clips or compresses a channel that is nearly black, and a gain turns the remainder into
teal or red blotches. The darker the weakest channel, the lower the weight of its own chroma.
"""

import cv2
import numpy as np

from napari_deshadow.core.morphology import dilate_mask
from napari_deshadow.core.resampling import downsample_mean, upsample_bilinear
from napari_deshadow.core.types import Floats
from napari_deshadow.models.fields import OFFSET
from napari_deshadow.pipeline.inpainting import inpaint_field

LEVEL_RANGE = 0.05, 0.22
"""Of the weakest channel: chroma is unreliable below the first, and reliable above the second."""
DEPTH_RANGE = 0.7, 1.3
"""The log gains at which the replacement starts, and at which it is complete."""
MAX_CHROMA_DIFFERENCE = 0.3
"""A larger difference in log chroma is another material, unless a channel was clipped."""
_CELL_SIZE = 4
_CHROMA_MATRIX = np.eye(3, dtype=np.float32) - np.float32(1 / 3)


def _compute_ramp(values: Floats, zero: float, one: float) -> Floats:
    return ((values - zero) / np.float32(one - zero)).clip(0, 1)


def _compute_weighted_mean(values: Floats, weight: Floats, sigma: float) -> Floats:
    """Return the local weighted mean, inpainted where the weight is low."""
    sums = cv2.GaussianBlur(np.dstack([values * weight[..., None], weight]), (0, 0), sigma)
    known = sums[..., 3] > 0.05 * sums[..., 3].max()
    return inpaint_field(sums[..., :3] / np.maximum(sums[..., 3:], 1e-12), ~known)


def fill_clipped_color(rgb: Floats, log_gain: Floats) -> Floats:
    """Return a log gain (rows, columns, 3) with the brightness of `log_gain`, and filled chroma."""
    levels, depth = downsample_mean(rgb, _CELL_SIZE), downsample_mean(log_gain, _CELL_SIZE).mean(-1)
    weakest = levels.min(-1)
    uncertainty = _compute_ramp(weakest, *LEVEL_RANGE[::-1]) * _compute_ramp(depth, *DEPTH_RANGE)
    is_lit = ~dilate_mask(depth > 0.2, 1) & (weakest > LEVEL_RANGE[1] / 2)
    if not (uncertainty.any() and is_lit.any()):
        return log_gain
    chroma = cv2.transform(np.log(rgb + np.float32(OFFSET)) + log_gain, _CHROMA_MATRIX)
    cell_chroma = downsample_mean(chroma, _CELL_SIZE)
    lit_chroma = _compute_weighted_mean(cell_chroma, is_lit * np.float32(1), 3)
    shadow_chroma = _compute_weighted_mean(cell_chroma, uncertainty, 6)

    def compute_similarity(other: Floats, level: Floats) -> Floats:
        limit = MAX_CHROMA_DIFFERENCE * (1 + 2 * _compute_ramp(level, LEVEL_RANGE[0], 0))
        return np.asarray(1 / (1 + (np.linalg.norm(other - shadow_chroma, axis=-1) / limit) ** 4))

    # The lit surface may be another material, and so may an object inside the shadow.
    weight = uncertainty * compute_similarity(lit_chroma, weakest)
    weight *= compute_similarity(cell_chroma, levels.max(-1) - LEVEL_RANGE[0] / 2)
    # Cells on the outline are half lit, so they take their neighbors' weight.
    is_outline = dilate_mask(depth < DEPTH_RANGE[0], 1)
    weight = np.where(is_outline, cv2.dilate(weight, np.ones((3, 3), np.uint8)), weight)
    lit_chroma, weight = (upsample_bilinear(x, _CELL_SIZE, rgb.shape) for x in (lit_chroma, weight))
    pixel_depth = cv2.transform(log_gain, np.full((1, 3), 1 / 3))
    weight = weight * _compute_ramp(pixel_depth, 0.2, DEPTH_RANGE[0])
    return np.asarray(log_gain + weight[..., None] * (lit_chroma - chroma), np.float32)
