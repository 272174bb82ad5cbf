"""Detection without a network: Otsu's threshold on -(L* + b*), since shadows are dark and blue."""

import cv2
import numpy as np

from napari_deshadow.core.types import Floats
from napari_deshadow.pipeline.detection.inputs import DetectorInput

SIDE = 1024
_MIN_CLASS_DIFFERENCE = 12.0
"""Otsu's method always splits. Classes whose means differ by less are not shadow and light."""


def compute_otsu_threshold(values: Floats) -> float:
    low, span = float(values.min()), float(np.ptp(values)) + 1e-6
    quantized = ((values - low) * (255 / span)).astype(np.uint8)
    return low + (cv2.threshold(quantized, 0, 1, cv2.THRESH_OTSU)[0] + 1) * span / 255


def compute_otsu_scores(image: DetectorInput) -> Floats:
    """Return the color index minus its threshold, or -1 everywhere if it is not bimodal."""
    lab, nodata_mask = cv2.cvtColor(image.rgb, cv2.COLOR_RGB2Lab), image.nodata_mask
    index = cv2.GaussianBlur(-lab[..., 0] - lab[..., 2], (0, 0), max(nodata_mask.shape) / 250)
    if not nodata_mask.all():
        scores = np.where(nodata_mask, -1, index - compute_otsu_threshold(index[~nodata_mask]))
        dark, light = index[scores > 0], index[(scores <= 0) & ~nodata_mask]
        if dark.size and light.size and dark.mean() - light.mean() > _MIN_CLASS_DIFFERENCE:
            return scores.astype(np.float32)
    return np.full_like(index, -1)
