"""Derive the mask, the color difference and the misalignment of an image and its target."""

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]


def _convert_to_gray(image: Pixels) -> NDArray[np.float32]:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)


def compute_pair_mask(image: Pixels, target: Pixels) -> NDArray[np.bool_]:
    """Apply Otsu's threshold to the smoothed log ratio of `target` to `image`."""
    ratio = np.log((_convert_to_gray(target) + 8) / (_convert_to_gray(image) + 8))
    smooth = cv2.GaussianBlur(ratio, (0, 0), max(ratio.shape) / 400)
    levels = np.clip(smooth * 64 + 64, 0, 255).astype(np.uint8)
    threshold, _ = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)
    mask: NDArray[np.bool_] = levels > threshold
    # Otsu's method also splits a pair with no shadow, but into classes with similar means.
    if mask.all() or not mask.any() or smooth[mask].mean() - smooth[~mask].mean() < 0.06:
        return np.zeros_like(mask)
    return mask


def fit_colors(image: Pixels, target: Pixels, mask: NDArray[np.bool_]) -> Pixels:
    """Return `target` with a per-channel gain and offset fitted to `image` outside `mask`.

    This is the least-squares fit of ISTD+. It uses thumbnails, where noise and small shifts do not
    bias the gain, and is regularized towards a pure gain when the lit pixels have little variance.
    """
    reference, source, shadow = (
        cv2.resize(pixels, (48, 48), interpolation=cv2.INTER_AREA).astype(np.float32)
        for pixels in (image, target, mask * np.uint8(255))
    )
    lit = cv2.dilate(shadow, np.ones((5, 5), np.uint8)) < 8
    if lit.sum() < 40:
        return target
    reference, source = reference[lit], source[lit]
    mean_ratio = (reference.mean(0) + 1) / (source.mean(0) + 1)
    covariance = ((reference - reference.mean(0)) * (source - source.mean(0))).mean(0)
    gain = (covariance + 30 * mean_ratio) / (source.var(0) + 30)
    table = (np.arange(256)[:, None] - source.mean(0)) * gain + reference.mean(0)
    return np.asarray(
        cv2.LUT(target, table.round().clip(0, 255).astype(np.uint8)[:, None]), np.uint8
    )


def estimate_shift(image: Pixels, target: Pixels) -> float:
    """Return the translation between `image` and `target` in pixels, or 0 if it is uncertain."""
    center_window = tuple(
        slice(max(0, length // 2 - 128), length // 2 + 128) for length in image.shape[:2]
    )
    first, second = (
        cv2.Laplacian(np.log(_convert_to_gray(pixels[center_window]) + 8), -1)
        for pixels in (image, target)
    )
    if min(first.shape) < 16:
        return 0.0
    window = cv2.createHanningWindow(first.shape[::-1], cv2.CV_32F)
    shift, confidence = cv2.phaseCorrelate(first.copy(), second.copy(), window)
    if confidence <= 0.1:
        return 0.0
    # A shadow repeats its object's outline, which causes a false peak on a plain background.
    # Accept the shift only if undoing it makes more of the target's edges match the image's.
    transform = np.float32(np.c_[np.eye(2), shift])
    aligned = cv2.warpAffine(first, transform, first.shape[::-1])
    detail = np.abs(second) > 0.25 * np.quantile(np.abs(second), 0.99)
    match_count, aligned_match_count = (
        np.count_nonzero(detail & (np.abs(x - second) < 0.6 * np.abs(second)))
        for x in (first, aligned)
    )
    return float(np.linalg.norm(shift)) if aligned_match_count > match_count else 0.0
