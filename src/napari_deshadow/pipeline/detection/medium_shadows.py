"""A second detection scale for large photos, for shadows that the whole-frame pass misses."""

import cv2
import numpy as np

from napari_deshadow.core.morphology import select_components
from napari_deshadow.core.resampling import resize_array
from napari_deshadow.core.types import Floats, Mask
from napari_deshadow.pipeline.detection.inputs import DetectorInput, restrict_scores
from napari_deshadow.pipeline.predictor import Predictor

SIDE = 512
MAX_RADIUS = 0.08 * SIDE
"""A region that holds a larger disk is left to the whole-frame pass, which has more context."""
MIN_AREA = 12**2
"""Smaller regions are left to the proposals of `small_shadows`."""
MIN_MEAN_LOGIT = 2.0
"""A region's logits must exceed the threshold by this much on average."""


def predict_logits(
    close_input: DetectorInput, predictor: Predictor
) -> tuple[DetectorInput, Floats]:
    image = close_input.resize(SIDE)
    [logits] = predictor.predict_logits([image.rgb])
    return image, np.where(image.nodata_mask, logits.min(), logits)


def add_regions(
    mask: Mask, image: DetectorInput, logits: Floats, coarse_logits: Floats, keep: Mask | None
) -> None:
    """Add to `mask` the confident regions that `coarse_logits` misses and `keep` does not touch.

    Both logit fields are relative to the threshold, so that positive values are shadow.
    """
    detected = logits > 0
    count, labels = cv2.connectedComponents(detected.view(np.uint8))
    areas = np.bincount(labels[detected], minlength=count)

    def compute_means(values: Floats | Mask) -> Floats:
        sums = np.bincount(labels[detected], values[detected], count)
        return np.asarray(sums / areas.clip(1), np.float32)

    is_accepted = (areas >= MIN_AREA) & (compute_means(logits) > MIN_MEAN_LOGIT)
    is_accepted &= compute_means(resize_array(coarse_logits, logits.shape) > 0) < 0.5
    if not is_accepted.any():
        return
    vetoed = cv2.distanceTransform(detected.view(np.uint8), cv2.DIST_L2, 3) > MAX_RADIUS
    if keep is not None:
        vetoed |= image.resize_marks(keep)
    image.rasterize_scores(
        mask, restrict_scores(logits, is_accepted[labels] & ~select_components(detected, vetoed))
    )
