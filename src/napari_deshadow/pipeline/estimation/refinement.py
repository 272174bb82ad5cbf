"""Upsample a large plane's coarse gain one tile at a time, so that shadow edges stay sharp."""

import numpy as np

from napari_deshadow.core.morphology import dilate_mask
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.resampling import upsample_nearest
from napari_deshadow.core.types import (
    Window,
    downscale_window,
    get_full_window,
    get_window_shape,
    intersect_windows,
    offset_window,
    pad_window,
    upscale_window,
)
from napari_deshadow.pipeline.correction import GainPatch
from napari_deshadow.pipeline.estimation.planning import InferenceWindow, count_refinements
from napari_deshadow.pipeline.estimation.windows import WindowPyramid
from napari_deshadow.pipeline.predictor import Predictor

_CONTEXT = 16
"""Elements of the coarse gain around a tile that the upsampler also sees."""


def refine_patch(plane: Plane, predictor: Predictor, patch: GainPatch, tile: Window) -> GainPatch:
    """Return the part of `patch` around `tile` at a finer scale, or `patch` if it needs none."""
    doublings = count_refinements(patch.scale)
    overlap = intersect_windows(pad_window(tile, _CONTEXT * patch.scale, plane.shape), patch.window)
    if not (doublings and overlap) or patch.scale % 2**doublings:
        return patch
    cells = downscale_window(offset_window(overlap, patch.window), patch.mask_scale)
    region = upscale_window(cells, patch.mask_scale, get_window_shape(patch.window))
    log_gain = patch.log_gain[downscale_window(region, patch.scale)]
    window = InferenceWindow(
        offset_window(region, patch.window, 1), patch.scale >> doublings, doublings, 0
    )
    if not (log_gain.any() and (pyramid := WindowPyramid.from_plane(plane, window))):
        return patch
    support = np.asarray(log_gain.any(-1))
    log_gain = np.broadcast_to(log_gain, (*support.shape, 3)).copy()
    for image in reversed(pyramid.levels[:-1]):
        [log_gain] = predictor.upsample_gains([image], [log_gain], [dilate_mask(support, 1)])
        support = upsample_nearest(support, 2, get_full_window(image.shape))
        log_gain[~support] = 0
    sab_masks = {site: values[cells] for site, values in patch.sab_masks.items()}
    masks = patch.soft_mask[cells], patch.mask_scale, sab_masks
    return GainPatch(
        window.region, window.factor, log_gain, *masks, patch.preserves_black, patch.support
    )
