"""The healing brush: an additional gain that is smooth enough to preserve the texture."""

import math
from typing import Any

import cv2
import numpy as np
from scipy.ndimage import find_objects

from napari_deshadow.core.morphology import dilate_mask
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.resampling import downsample_mask, map_upsampled_strips
from napari_deshadow.core.types import (
    Array,
    Floats,
    Mask,
    Window,
    intersect_windows,
    upscale_window,
)
from napari_deshadow.core.windowed import PlaneMask, subsample_array
from napari_deshadow.pipeline.gains import ADJUSTMENT_OFFSET, apply_growth
from napari_deshadow.pipeline.inpainting import inpaint_field

WORKING_SIDE = 1500
"""The gain is estimated with the plane's long side downsampled to at most this."""
OUTLINE_WIDTH = 6
"""A thin line is searched within this many working pixels of a shadow's outline."""


def heal_window(
    output: Plane, window: Window, unhealed: Plane, brushed: PlaneMask, labels: Any
) -> None:
    """Give the `brushed` pixels of `output`, which holds `window`, the surrounding tone."""
    factor = math.ceil(max(unhealed.shape) / WORKING_SIDE)
    grid, log_gains = downsample_mask(brushed, factor), []
    for cells in find_objects(cv2.connectedComponents(dilate_mask(grid, 12).view(np.uint8))[1]):
        box = upscale_window(cells, factor, unhealed.shape)
        if intersect_windows(box, window):
            rgb, missing = unhealed.downsample(factor, box)
            if (known := ~grid[cells] & ~missing).any():
                log_image = np.log(rgb + np.float32(ADJUSTMENT_OFFSET))
                box_labels = subsample_array(labels, factor, box)
                blemish = _estimate_blemish(log_image, grid[cells], known, box_labels)
                log_gains.append((box, -output.reduce_channels(blemish)))
    window_mask = brushed[window]

    def process_strip(strip: Window, log_gain: Floats) -> None:
        growth = np.expm1(log_gain)
        growth[~window_mask[strip]] = 0
        apply_growth(output.crop(strip), growth, ADJUSTMENT_OFFSET)

    for box, log_gain in log_gains:
        map_upsampled_strips(log_gain, factor, box, window, process_strip)


def _compute_masked_mean(values: Floats, mask: Mask, radius: float) -> Floats:
    """Return the local mean of `values` over the pixels in `mask`."""
    size, weight = (2 * round(radius) + 1,) * 2, mask[..., None].astype(np.float32)
    total, count = (
        np.atleast_3d(cv2.blur(cv2.blur(x, size), size)) for x in (values * weight, weight)
    )
    return np.asarray(total / np.maximum(count, 1e-4))


def _estimate_blemish(log_image: Floats, brushed: Mask, known: Mask, labels: Array) -> Floats:
    """Return the smooth difference between the `brushed` pixels and the `known` ones around them.

    Isotropic smoothing finds a broad patch, but would remove a line along with the texture. So
    the residual is also averaged along the shadow's outline, at each distance from it.
    """
    depth = cv2.distanceTransform(brushed.view(np.uint8), cv2.DIST_L2, 3)
    radius = max(2.0, float(depth.max()))
    residual = log_image - inpaint_field(_compute_masked_mean(log_image, known, 4), ~known)
    blemish = _compute_masked_mean(residual, brushed, max(2, radius / 4))
    residual -= blemish
    inside, outside = (
        cv2.distanceTransform(x.view(np.uint8), cv2.DIST_L2, 5) for x in (labels > 0, labels == 0)
    )
    signed_distance = np.rint(np.minimum(inside, 99) - np.minimum(outside, 99))
    for level in range(-OUTLINE_WIDTH, OUTLINE_WIDTH + 1):
        if (line := brushed & (signed_distance == level)).any():
            blemish[line] += _compute_masked_mean(residual, line, max(6, radius))[line]
    return np.asarray(blemish * np.minimum(1, depth / max(1, radius / 4))[..., None], np.float32)
