"""Apply gains to full-size pixels of any dtype, in place."""

from collections.abc import Sequence

import numpy as np

from napari_deshadow.core.levels import decode_srgb, encode_srgb
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.resampling import map_upsampled_strips
from napari_deshadow.core.types import Array, Floats, Window
from napari_deshadow.models.fields import OFFSET
from napari_deshadow.pipeline import device_window
from napari_deshadow.pipeline.correction import GainPatch

MAX_LOG_GAIN = 4.0
ADJUSTMENT_OFFSET = 0.2
"""Replaces `OFFSET` for manual adjustments. With less, they amplify a clipped channel's noise."""


def apply_patches(
    plane: Plane, window: Window, patches: Sequence[GainPatch], device: str = "cpu"
) -> None:
    """Apply `patches` to `plane`, which holds `window` of the plane that they refer to."""
    for patch in patches:
        if not device_window.apply_patch(plane, window, patch, device, MAX_LOG_GAIN):
            _apply_patch(plane, window, patch)


def _apply_patch(plane: Plane, window: Window, patch: GainPatch) -> None:
    support = None if patch.support is None else patch.support[window]

    def compute_growth(log_gain: Floats) -> Floats:
        growth = np.exp(plane.reduce_channels(log_gain).clip(-MAX_LOG_GAIN, MAX_LOG_GAIN))
        return np.subtract(growth, 1, out=growth)

    def process_strip(strip: Window, growth: Floats) -> None:
        target = plane.crop(strip)
        if patch.preserves_black:
            growth[(target.colors <= plane.black).all(-1)] = 0
        if support is not None:
            growth[~support[strip]] = 0
        apply_growth(target, growth, OFFSET)

    map_upsampled_strips(
        patch.log_gain, patch.scale, patch.window, window, process_strip, compute_growth
    )


def apply_growth(plane: Plane, growth: Floats, offset: float) -> None:
    """Add ``(x + offset) * growth`` to each gamma-encoded value x. Missing pixels are unchanged."""
    colors, span = plane.colors, plane.white - plane.black
    with np.errstate(over="ignore", invalid="ignore"):  # in missing pixels
        if plane.linear:
            light = np.subtract(colors, plane.black, dtype=np.float32) / span
            encoded = encode_srgb(light)
            step = np.maximum(encoded + offset, 0) * growth
            change = np.where(step != 0, (decode_srgb(encoded + step) - light) * span, 0)
        else:
            floor = np.float32(plane.black - offset * span)
            change = np.subtract(colors, floor, dtype=np.float32)
            if colors.dtype.kind != "u" or floor > 0:
                np.maximum(change, 0, out=change)
            change *= growth
    if (missing := plane.find_missing()) is not None:
        change[missing] = 0
    add_change(colors, change)


def add_change(pixels: Array, change: Floats) -> None:
    """Add `change`, which may be overwritten. Integers are rounded and clipped; zero is exact."""
    if pixels.dtype.kind == "f":
        np.add(pixels, change, out=pixels, where=change != 0, casting="same_kind")
        return
    limits = np.iinfo(pixels.dtype)
    if pixels.dtype.itemsize <= 2:
        change += pixels
        pixels[...] = np.rint(np.clip(change, limits.min, limits.max, out=change), out=change)
    else:
        total = np.rint(pixels + change.astype(np.float64))
        total = total.clip(limits.min, np.nextafter(limits.max + 1.0, 0))
        np.copyto(pixels, total, "unsafe", where=change != 0)


def subtract_pixels(first: Array, second: Array) -> Floats:
    """Return the difference as floats; zero where it is not finite."""
    with np.errstate(invalid="ignore"):
        difference = np.subtract(first, second, dtype=np.result_type(first.dtype, np.float32))
    return np.asarray(
        np.nan_to_num(difference, copy=False) if first.dtype.kind == "f" else difference
    )


def draw_field(
    output: Floats, window: Window, values: Floats, patch: GainPatch, floor: float = 0
) -> None:
    """Raise `output`, which holds `window`, to `values`, or `floor` where they are positive."""

    def process_strip(strip: Window, upsampled: Floats) -> None:
        np.maximum(output[strip], upsampled, out=output[strip])
        np.maximum(output[strip], (upsampled > 0) * np.float32(floor), out=output[strip])

    map_upsampled_strips(values, patch.mask_scale, patch.window, window, process_strip)
