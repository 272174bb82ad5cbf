"""The intensity range and the transfer curve of pixel values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_deshadow.core.errors import InputError

Levels = tuple[float, float]
"""The pixel values of black and of white."""
_STANDARD_WHITES = (255, 4095, 65535)


def encode_srgb(linear: NDArray[Any]) -> NDArray[Any]:
    """Apply the sRGB transfer curve to values with white at 1, extrapolating outside [0, 1]."""
    power_segment = 1.055 * np.maximum(linear, 0.0031308) ** (1 / 2.4) - 0.055
    return np.where(linear > 0.0031308, power_segment, 12.92 * linear)


def decode_srgb(srgb: NDArray[Any]) -> NDArray[Any]:
    """Invert `encode_srgb`."""
    power_segment = ((np.maximum(srgb, 0.04045) + 0.055) / 1.055) ** 2.4
    return np.where(srgb > 0.04045, power_segment, srgb / 12.92)


def normalize_pixels(pixels: NDArray[Any], levels: Levels, linear: bool) -> NDArray[np.float32]:
    """Return gamma-encoded float32 values with black at 0 and white at 1, without clipping."""
    black, white = map(float, levels)
    values = (pixels.astype(np.float32) - black) / (white - black)
    return encode_srgb(values) if linear else values


def parse_data_range(data_range: float | tuple[float, float]) -> Levels:
    """Validate a (black, white) pair, or a white level alone, for which black is 0."""
    levels = np.ravel(data_range).astype(float)
    levels = np.r_[0, levels] if len(levels) == 1 else levels
    if len(levels) != 2 or not np.isfinite(levels).all() or levels[0] >= levels[1]:
        raise InputError(f"data_range must be (black, white) with black lower; got {data_range}.")
    return float(levels[0]), float(levels[1])


def estimate_levels(sample: NDArray[Any], linear: bool = False, stretch: bool = True) -> Levels:
    """Estimate an image's black and white levels from a `sample` of its values, ignoring outliers.

    White is 1 or the maximum of 8, 12 or 16 bits if the values span enough of that range, so one
    image gives the same result in each dtype. Otherwise it is the 99.9th percentile or, if
    `stretch` is False, the next standard white level above it, which preserves a low exposure.
    """
    if sample.dtype == np.uint8:
        return 0.0, 255.0
    values = sample[np.isfinite(sample) & (sample != 0)].astype(np.float64)
    if values.size and values.min() < 0:  # the minimum may be a no-data value, such as -9999
        values = values[values > values.min()]
    if not values.size:
        return 0.0, 1.0
    low, high = np.percentile(values, [0.1, 99.9], method="lower")
    is_integer = sample.dtype.kind in "iu"
    if low < -0.1 * abs(high):  # a signed range, as opposed to noise around 0
        floor = float(np.iinfo(sample.dtype).min) if is_integer else -1.0
        if floor <= low and high <= -floor < 4 * max(high, -low):
            return floor, -floor - is_integer
        return float(low), float(high if high > low else low + 1)
    if is_integer and high <= 65535 and not (values % 257).any():  # 8 bits scaled to 16
        return 0.0, 65535.0
    min_fraction = (float(decode_srgb(np.array(0.25))) if linear else 0.25) if stretch else 0
    if not is_integer and min_fraction**2 < high <= (1 if stretch else 2):  # floats may overshoot
        return 0.0, 1.0
    whites = sorted({*_STANDARD_WHITES, np.iinfo(sample.dtype).max if is_integer else 255})
    return 0.0, float(next((x for x in whites if min_fraction * x < high <= x), high))
