"""Confine a correction to the masked shadows and their penumbrae."""

import cv2
import numpy as np

from napari_deshadow.core.morphology import dilate_mask
from napari_deshadow.core.types import Floats, Mask

_KERNEL = np.ones((3, 3), np.uint8)


def _compute_distance(mask: Mask) -> Floats:
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return np.asarray(distance, np.float32)


def compute_confinement(log_gain: Floats, mask: Mask, max_distance: float) -> Floats:
    """Return the weight of `log_gain`: 1 in `mask`, and 0 from `max_distance` pixels on.

    Outside the mask, a gain is kept only while it decreases monotonically with the distance. This
    excludes a shadow beyond a lit gap, and gives a hard edge a narrow margin.
    """
    if not mask.any() or max_distance <= 1:
        return mask.astype(np.float32)
    magnitude = np.abs(cv2.transform(log_gain, np.full((1, 3), 1 / 3))).reshape(mask.shape)
    connected = magnitude * mask
    for _ in range(int(max_distance)):
        connected = np.minimum(cv2.dilate(connected, _KERNEL), magnitude)
    depth = max(float(magnitude[mask].mean()), 0.05)
    penumbra = mask | (connected > 0.12 * depth)
    # The penumbra's area over its outline's length is its width, which sets the falloff's.
    area = np.count_nonzero((connected > 0.12 * depth) & (connected < 0.6 * depth))
    outline_length = np.count_nonzero(dilate_mask(penumbra, 1) & ~penumbra)
    falloff = 3 + 3 * area / max(int(outline_length), 1)
    weight = np.clip(2 * (1 - _compute_distance(penumbra) / falloff), 0, 1)
    weight *= np.clip(3 * (1 - _compute_distance(mask) / max_distance), 0, 1)
    weight *= np.minimum(1, (connected + 0.02) / (magnitude + 0.02))
    return np.maximum(weight, mask).astype(np.float32)
