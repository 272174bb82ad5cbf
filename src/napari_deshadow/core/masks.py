"""Convert mask values to booleans, identically for files, arrays, layers and lazy arrays.

A rule is inferred from all the values of a plane, and then applied to each pixel. The statistics
are accumulated over a fixed grid of blocks, so they do not depend on how an array is chunked.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from napari_deshadow.core import limits
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.photo import Photo
from napari_deshadow.core.types import Array, Mask, is_lazy

_Transform = Callable[[Array], Array]

_BLOCK_SIZE = 2048
_LEVEL_COUNT = 2**16


def binarize_mask(mask: Any, has_channels: bool = False) -> Any:
    """Return a boolean array that is True where `mask` selects a pixel.

    `mask` is a `Photo` or an array of shape (..., rows, columns[, channels]). Pass whole planes,
    and slice the result. A lazy array gives a dask array, and a boolean one is not copied.
    """
    background = None
    if isinstance(mask, Photo):
        mask, has_channels, background = mask.pixels, mask.has_channels, mask.background
    if is_lazy(mask):
        import dask.array as da

        mask = da.asarray(mask)
    else:
        mask = np.asanyarray(mask)
    if mask.dtype.kind not in "biuf":
        raise InputError(f"The mask must be an array of booleans or numbers, not of {mask.dtype}.")
    if not has_channels and mask.dtype == bool and not isinstance(mask, np.ma.MaskedArray):
        return mask
    leading_ndim = mask.ndim - 2 - has_channels
    if leading_ndim < 0 or not mask.size:
        raise InputError(f"The mask must have rows and columns, but its shape is {mask.shape}.")
    block_options = {"dtype": bool, "meta": np.empty((), bool)}
    block_options["drop_axis"] = [mask.ndim - 1] * has_channels
    if leading_ndim:
        binarize = partial(binarize_mask, has_channels=has_channels)
        if is_lazy(mask) and not limits.is_chunked(mask, mask.shape[leading_ndim:][:2]):
            planes = mask.rechunk((1,) * leading_ndim + (-1,) * (2 + has_channels))
            return planes.map_blocks(binarize, **block_options)
        return np.stack([binarize(plane) for plane in mask])
    get_values = _infer_channel_rule(mask, background) if has_channels else _fill_invalid
    rule = partial(_apply_rule, get_values, _infer_threshold(mask, get_values))
    return mask.map_blocks(rule, **block_options) if is_lazy(mask) else rule(mask)


def _apply_rule(get_values: _Transform, threshold: float | None, block: Array) -> Mask:
    values = get_values(block)
    return np.asarray(values != 0 if threshold is None else values > threshold)


def _iterate_blocks(plane: Any) -> Iterator[Array]:
    for top in range(0, plane.shape[0], _BLOCK_SIZE):
        for left in range(0, plane.shape[1], _BLOCK_SIZE):
            block = plane[top : top + _BLOCK_SIZE, left : left + _BLOCK_SIZE]
            # The caller may be a dask task, which must not wait for a free worker.
            yield block.compute(scheduler="synchronous") if hasattr(block, "dask") else block


def _fill_invalid(values: Array) -> Array:
    """Replace masked samples and NaN with 0, and infinities with 1 or -1."""
    values = np.ma.filled(values, 0)
    if values.dtype.kind == "f":
        return np.nan_to_num(values, posinf=1, neginf=-1)
    return values.astype(np.uint8) if values.dtype == bool else values


def _split_channels(block: Array) -> tuple[Array, Array, Array | None]:
    """Return the minimum and the maximum of the color channels, and the alpha channel if any."""
    channels = list(np.moveaxis(_fill_invalid(block), -1, 0))
    alpha = channels.pop() if len(channels) in (2, 4) else None
    return np.minimum.reduce(channels), np.maximum.reduce(channels), alpha


def _get_brightness(block: Array, use_alpha: bool = False) -> Array:
    _, brightest, alpha = _split_channels(block)
    return np.minimum(brightest, alpha) if use_alpha and alpha is not None else brightest


def _get_alpha(block: Array) -> Array:
    return _fill_invalid(block[..., -1])


def _get_distance_from_white(white: float, block: Array) -> Array:
    return np.asarray(white - _split_channels(block)[0])


def _differs_from_color(color: tuple[int, ...], block: Array) -> Array:
    return np.asarray((block != color).any(-1), np.uint8)


def _infer_channel_rule(plane: Any, background: tuple[int, ...] | None) -> _Transform:
    """Return the function that reduces the channels of `plane` to one value per pixel."""
    extrema, white_count = [], 0
    white = 1 if plane.dtype.kind in "bf" else 65535 if plane.dtype == np.uint16 else 255
    for block in _iterate_blocks(plane):
        darkest, brightest, alpha = _split_channels(block)
        alpha = np.ones_like(brightest) if alpha is None else alpha
        arrays = brightest, brightest - darkest, alpha, brightest * (alpha > 0), *block.T[:2]
        extrema.append([(float(x.min()), float(x.max())) for x in map(_fill_invalid, arrays)])
        white_count += int(np.count_nonzero(darkest > 0.9 * white))
    min_brightness, _, min_alpha, _, *min_channels = np.min(extrema, (0, 2))
    max_brightness, max_chroma, max_alpha, max_visible, *max_channels = np.max(extrema, (0, 2))
    if min_alpha < max_alpha:
        return partial(_get_brightness, use_alpha=True) if max_visible else _get_alpha
    is_colored, has_black = max_chroma > white / 8, min_brightness <= white / 8
    if is_colored and white_count and not has_black:
        return partial(_get_distance_from_white, white)
    is_constant = min_brightness == max_brightness and min_channels == max_channels
    if background and plane.shape[-1] == 3 and min_brightness > 0 and not is_constant:
        return partial(_differs_from_color, background)
    is_mostly_white = 2 * white_count > plane.shape[0] * plane.shape[1]
    lacks_contrast = min_brightness > 0.75 * max_brightness and not is_constant
    if is_colored and (is_mostly_white or lacks_contrast):
        raise InputError(
            "The mask's background color is ambiguous. Save it as white or colors on black."
        )
    return _get_brightness


def _infer_threshold(plane: Any, get_values: _Transform) -> float | None:
    """Return the value above which a pixel is selected, or None to select every nonzero value."""
    if plane.dtype.kind in "iu" and plane.dtype.itemsize > 2:  # napari's convention for labels
        return None
    low, high, min_positive = np.inf, -np.inf, np.inf
    is_integral, statistics = True, _LevelStatistics(*np.zeros((4, _LEVEL_COUNT), np.int64))
    for values in map(get_values, _iterate_blocks(plane)):
        low, high = min(low, float(values.min())), max(high, float(values.max()))
        if values.dtype.kind == "f":
            is_integral = is_integral and bool((values == np.rint(values)).all())
            min_positive = min(min_positive, float(values.min(initial=np.inf, where=values > 0)))
        if is_integral and low >= 0 and high < _LEVEL_COUNT:
            statistics.add_block(values if values.dtype.kind == "u" else values.astype(np.uint16))
    if plane.dtype.kind == "f" and low < -high / 4 and (high > 0 or not is_integral):
        return 0  # logits; the ringing of a resized mask is smaller
    if not is_integral:
        return 0 if low == 0 and min_positive == high else 0.5 if high < 2 else high / 2
    if low < 0 or high >= _LEVEL_COUNT or low == high:
        return None
    if statistics.is_label_image():
        return low
    is_16_bit = high > 255 or (plane.dtype == np.uint16 and high != 255)
    return statistics.get_grayscale_threshold(65535 if is_16_bit else 255)


@dataclass
class _LevelStatistics:
    """Histograms of an integer plane, which distinguish labels from quantized probabilities."""

    pixel_counts: Array
    contact_counts: Array
    """By value: pixels with a 4-neighbor of another nonzero value."""
    step_counts: Array
    """By absolute difference: pairs of neighbors with different nonzero values."""
    outline_counts: Array
    """By nonzero value: pairs of neighbors of which the other is 0."""

    def add_block(self, values: Array) -> None:
        def count_values(array: Array) -> Array:
            return np.bincount(array.ravel(), minlength=_LEVEL_COUNT)

        has_contact = np.zeros(values.shape, bool)
        for before, after in (np.s_[:-1, 1:], (np.s_[:, :-1], np.s_[:, 1:])):
            differs = values[before] != values[after]
            first, second = values[before][differs], values[after][differs]
            lower, upper = np.minimum(first, second), np.maximum(first, second)
            self.outline_counts += count_values(upper[lower == 0])
            self.step_counts += count_values((upper - lower)[lower > 0])
            if lower.any():
                has_contact[before][differs] |= lower > 0
                has_contact[after][differs] |= lower > 0
        self.pixel_counts += count_values(values)
        self.contact_counts += count_values(values[has_contact])

    def is_label_image(self) -> bool:
        """Labels fill regions. Antialiasing, JPEG noise and gradients change between neighbors."""
        levels = np.flatnonzero(self.pixel_counts)
        if len(levels) <= 3 or levels[-1] <= 8:
            return True
        min_step, outline_length = np.diff(levels).min(), self.outline_counts.sum()
        is_gradient = (
            len(levels) > 8
            and 2 * self.step_counts[min_step] > self.step_counts.sum() + outline_length
            and self.outline_counts[levels[1]] >= 0.9 * outline_length
        )
        fills_regions = 2 * self.contact_counts[levels[1:]] < self.pixel_counts[levels[1:]]
        return bool(fills_regions.mean() >= 0.75 and not is_gradient) or self._is_cutout(levels[-1])

    def _is_cutout(self, high: int) -> bool:
        """Return whether the values vary smoothly within regions that have a hard outline on 0."""
        values = np.arange(_LEVEL_COUNT)
        _, middle, upper = np.split(self.pixel_counts, [high // 4 + 1, 3 * high // 4 + 1])
        return bool(
            middle.sum() > upper.sum()
            and 4 * values @ self.outline_counts > high * self.outline_counts.sum()
            and 20 * values @ self.step_counts < high * self.step_counts.sum()
        )

    def get_grayscale_threshold(self, white: int) -> float:
        """Return half of `white`, or half of the foreground of a two-level mask in a dark color."""
        low, high = np.flatnonzero(self.pixel_counts)[[0, -1]]
        cumulative_counts = self.pixel_counts[high // 2 :].cumsum()
        # The median of the upper half, since the maximum includes JPEG's overshoot.
        foreground = high // 2 + np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2)
        deviations = np.arange(_LEVEL_COUNT) / foreground - 1
        is_foreground, is_background = abs(deviations) < 1 / 8, deviations < -7 / 8
        other_count = self.pixel_counts[~(is_foreground | is_background)].sum()
        max_ratio = 1 if foreground > 0.45 * white else 0.25
        is_bimodal = other_count < max_ratio * self.pixel_counts[is_foreground].sum()
        if is_bimodal and low < foreground / 8 and foreground < 0.75 * white:
            return float(foreground / 2)
        return float((low + high) / 2 if low > white / 2 else white / 2)
