"""Regions without image data: NaN, transparency and a mosaic's black border."""

import cv2
import numpy as np

from napari_deshadow.core.morphology import dilate_mask, erode_mask, select_components
from napari_deshadow.core.resampling import downsample_mean, resize_array
from napari_deshadow.core.types import Array, Floats, Mask


def find_nodata(rgb: Floats, missing: Mask) -> Mask:
    """Return `missing`, plus the pure black regions that touch the border, ignoring specks."""
    if all(border.any(-1).all() for border in (rgb[0], rgb[-1], rgb[:, 0], rgb[:, -1])):
        return missing
    is_black = cv2.inRange(rgb, np.zeros(3), np.zeros(3)) > 0
    seeds = erode_mask(is_black, 1)
    seeds[1:-1, 1:-1] = False
    # Downsampling mixes black into the adjacent pixels.
    return missing | dilate_mask(select_components(is_black, seeds), 1)


def inpaint_field(values: Array, unknown: Mask) -> Floats:
    """Fill the `unknown` pixels of (rows, columns, channels) `values` by push-pull filtering."""
    weight = (~unknown).astype(np.float32)[..., None]
    levels = [(values * weight, weight)]
    while max(levels[-1][1].shape[:2]) > 1:
        levels.append((downsample_mean(levels[-1][0], 2), downsample_mean(levels[-1][1], 2)))
    filled = np.zeros_like(levels[-1][0])
    for total, weight in reversed(levels):
        coarser = resize_array(filled, total.shape)
        filled = np.where(weight > 0, total / np.maximum(weight, 1e-12), coarser)
    return filled
