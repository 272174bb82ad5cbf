"""The apply stage: a correction, its adjustments and the protected pixels, on one window."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from napari_deshadow.core import windowed
from napari_deshadow.core.morphology import find_bounding_box
from napari_deshadow.core.nodata import restore_nodata
from napari_deshadow.core.options import DEFAULT_ADJUSTMENT, Adjustment
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.request import Adjustments
from napari_deshadow.core.resampling import (
    copy_pixels,
    downsample_mask,
    map_strips,
    map_upsampled_strips,
    upsample_nearest,
)
from napari_deshadow.core.types import (
    Array,
    Floats,
    Mask,
    Window,
    downscale_window,
    get_full_window,
    intersect_windows,
    offset_window,
    pad_window,
    split_window,
    upscale_window,
)
from napari_deshadow.pipeline import gains
from napari_deshadow.pipeline.correction import MIN_SOFT_MASK, Correction
from napari_deshadow.pipeline.estimation.planning import MAX_DISTANCE
from napari_deshadow.pipeline.healing import heal_window
from napari_deshadow.pipeline.selection import Selection

COLOR_AXES = np.array([[0.7, 0.7, 0.7], [0.4, 0.0, -0.4], [0.15, -0.3, 0.15]])
"""The log gains of red, green and blue at a brightness, a warmth and a tint of 1."""
MAX_BLUR_RADIUS = 0.03
"""At a softness of 1, as a fraction of the long side."""
FADE_DISTANCE = 0.004
"""Around protected pixels, as a fraction of the long side. More would leave a rim of shadow."""


@dataclass(frozen=True)
class PlaneResult:
    pixels: Array
    """(rows, columns, channels), as a plain array."""
    soft_mask: Floats
    sab_masks: dict[str, Floats]


def apply_correction(
    plane: Plane,
    correction: Correction,
    selection: Selection,
    adjustments: Adjustments,
    window: Window | None = None,
) -> PlaneResult:
    """Return `window` of the result, which does not depend on how a plane is split into windows.

    `adjustments.heal` is None or a `PlaneMask`.
    """
    window = window or get_full_window(plane.shape)
    original = plane.crop(window)
    plane = replace(plane, source=windowed.preload_window(plane.source, window, original.source))
    result = _apply_adjustments(plane, correction, selection, adjustments, window)
    if adjustments.heal is not None:

        def read_unhealed(box: Window) -> Array:
            if intersect_windows(box, window) == box:
                pixels = result.pixels[offset_window(box, window)]
            else:
                pixels = _apply_adjustments(plane, correction, selection, adjustments, box).pixels
            return np.asanyarray(plane.crop(box).replace_pixels(pixels).source)

        unhealed = replace(plane, source=windowed.WindowedArray(plane.source.shape, read_unhealed))
        output = original.replace_pixels(result.pixels)
        heal_window(output, window, unhealed, adjustments.heal, selection.get_labels())
        is_healed = adjustments.heal[window]
        np.maximum(result.soft_mask, MIN_SOFT_MASK, out=result.soft_mask, where=is_healed)
    if selection.protected is not None:
        _restore_protected(original.pixels, result, selection.protected, window)
    restore_nodata(result.pixels, original.source)
    return result


def get_color_vector(adjustment: Adjustment) -> Array:
    """Return the coefficients of `COLOR_AXES`."""
    return np.array([adjustment.brightness, adjustment.warmth, adjustment.tint])


def _apply_adjustments(
    plane: Plane,
    correction: Correction,
    selection: Selection,
    adjustments: Adjustments,
    window: Window,
) -> PlaneResult:
    """Render with the overall adjustment, then again around each shadow that has its own."""
    result = _render_window(plane, correction, window, adjustments.overall, DEFAULT_ADJUSTMENT)
    by_label = {selection.get_label_at(point): x for point, x in adjustments.per_shadow}
    by_label.pop(0, None)  # the point's shadow is no longer selected
    for label, adjustment in by_label.items():
        nearest, distance, cell_size = selection.get_nearest_labels()
        max_distance = (MAX_DISTANCE + MAX_BLUR_RADIUS) * max(nearest.shape) + 1
        is_near = (nearest == label) & (distance <= max_distance)
        cells = find_bounding_box(is_near)
        if box := cells and intersect_windows(
            upscale_window(cells, cell_size, plane.shape), window
        ):
            adjusted = _render_window(plane, correction, box, adjustments.overall, adjustment)
            labels, target = selection.get_labels()[box], offset_window(box, window)
            is_own = np.where(
                labels > 0, labels == label, upsample_nearest(is_near, cell_size, box)
            )
            np.copyto(result.pixels[target], adjusted.pixels, where=is_own[..., None])
            np.copyto(result.soft_mask[target], adjusted.soft_mask, where=is_own)
    return result


def _render_window(
    plane: Plane, correction: Correction, window: Window, overall: Adjustment, extra: Adjustment
) -> PlaneResult:
    original = plane.crop(window)
    output = original.replace_pixels(copy_pixels(original.pixels))
    result = PlaneResult(output.pixels, np.zeros(output.shape, np.float32), {})
    softness = min(1, overall.softness + extra.softness)
    if radius := round(softness * MAX_BLUR_RADIUS * max(plane.shape)):
        correction = correction.blur_gain(plane.shape, radius)
    for tile in (
        split_window(window, windowed.TILE_SIZE) if correction.compute_patches else [window]
    ):
        patches, target = correction.get_patches(tile), offset_window(tile, window)
        patches = [x.refine(x, tile) if x.refine else x for x in patches]
        gains.apply_patches(output.crop(target), tile, patches, correction.device)
        for patch in patches:
            gains.draw_field(result.soft_mask[target], tile, patch.soft_mask, patch, MIN_SOFT_MASK)
            for site, values in patch.sab_masks.items():
                if site not in result.sab_masks:
                    result.sab_masks[site] = np.zeros(output.shape, np.float32)
                gains.draw_field(result.sab_masks[site][target], tile, values, patch)
    strength = overall.strength * extra.strength
    color = (get_color_vector(overall) + get_color_vector(extra)) @ COLOR_AXES
    log_gain = plane.reduce_channels(color.astype(np.float32))

    def adjust_strip(rows: slice) -> None:
        if strength != 1:
            change = gains.subtract_pixels(result.pixels[rows], original.pixels[rows])
            result.pixels[rows] = original.pixels[rows]
            gains.add_change(result.pixels[rows], change * strength)
        if log_gain.any() and (box := find_bounding_box(result.soft_mask[rows] > 0)):
            weight = result.soft_mask[rows][box]
            growth = np.atleast_3d(cv2.merge([np.exp(weight * x) - 1 for x in log_gain]))
            gains.apply_growth(output.crop(rows).crop(box), growth, gains.ADJUSTMENT_OFFSET)

    if strength != 1 or log_gain.any():
        map_strips(*output.shape, adjust_strip)
    return result


def _restore_protected(
    original: Array, result: PlaneResult, protected: windowed.PlaneMask, window: Window
) -> None:
    """Copy the `protected` pixels from `original`, and fade the correction out around them."""
    fade_distance = max(2.0, FADE_DISTANCE * min(max(protected.shape), 16_000))
    cell_size = 2 ** max(0, int(math.log2(fade_distance / 3)))
    padded = pad_window(window, math.ceil(fade_distance) + 2 * cell_size, protected.shape)
    padded = upscale_window(downscale_window(padded, cell_size), cell_size, protected.shape)
    if not (padded_mask := protected[padded]).any():
        return
    mask: Mask = padded_mask[offset_window(window, padded)]
    outside = (~downsample_mask(padded_mask, cell_size)).view(np.uint8)
    distance = cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)

    def restore_strip(strip: Window, weight: Floats) -> None:
        pixels = result.pixels[strip]
        gains.add_change(pixels, gains.subtract_pixels(original[strip], pixels) * weight[..., None])
        np.copyto(pixels, original[strip], where=mask[strip][..., None])
        result.soft_mask[strip] *= (1 - weight) * ~mask[strip]

    weights = (1 - distance * (cell_size / fade_distance)).clip(0, 1)
    map_upsampled_strips(weights, cell_size, padded, window, restore_strip)
