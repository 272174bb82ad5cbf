"""Scores for one pair of 8-bit RGB images."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Floats = NDArray[np.float32]

REGIONS = ("all", "shadow", "lit")
PSNR_CAP = 100.0
"""The PSNR of identical images, so that a mean stays finite."""

_LEVELS = np.arange(256) / 255
_LINEAR = np.where(_LEVELS > 0.04045, ((_LEVELS + 0.055) / 1.055) ** 2.4, _LEVELS / 12.92)
# Linear sRGB to XYZ over the white: scikit-image's D65, and the ICC's D50 that MATLAB uses.
_D65 = [
    [0.412453, 0.357580, 0.180423],
    [0.212671, 0.715160, 0.072169],
    [0.019334, 0.119193, 0.950227],
]
_D50 = [
    [0.436066, 0.385147, 0.143066],
    [0.222488, 0.716873, 0.060608],
    [0.013916, 0.097076, 0.714096],
]
_TO_XYZ = {
    "default": np.array(_D65) / [[0.95047], [1], [1.08883]],
    "matlab": np.array(_D50) / [[0.9642], [1], [0.8249]],
}
PROTOCOLS = tuple(_TO_XYZ)
_TO_LAB = np.array([[0.0, 116, 0], [500, -500, 0], [0, 200, -200]])


def resize_image(image: NDArray[Any], size: int | tuple[int, ...] | None) -> NDArray[Any]:
    """Resize an image or a mask with Pillow's bicubic filter, unless `size` is None.

    `size` is the side length of a square, or (width, height).
    """
    if size is None:
        return image
    if image.dtype == bool:
        return np.asarray(resize_image(image * np.uint8(255), size) > 127)
    width, height = (size, size) if isinstance(size, int) else size
    return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BICUBIC))


def convert_mse_to_psnr(mean_square: float) -> float:
    return min(PSNR_CAP, 10 * math.log10(255**2 / mean_square)) if mean_square else PSNR_CAP


def compute_lab_error(result: Pixels, target: Pixels, protocol: str = "default") -> Floats:
    """Return |dL| + |da| + |db| per pixel. Papers call its mean RMSE."""

    def convert_to_companded_xyz(image: Pixels) -> Floats:
        xyz = cv2.transform(cv2.LUT(image, _LINEAR.astype(np.float32)), _TO_XYZ[protocol])
        # The linear part is the cube root's tangent, so it continues from there.
        knee = np.maximum(xyz, 0.008856)
        return np.asarray(np.exp(np.log(knee) / 3) + 7.787 * (xyz - knee), np.float32)

    difference = np.abs(
        cv2.transform(convert_to_companded_xyz(result) - convert_to_companded_xyz(target), _TO_LAB)
    )
    return np.asarray(cv2.transform(difference, np.ones((1, 3))), np.float32)


def compute_ssim(result: Pixels, target: Pixels, protocol: str = "default") -> float | None:
    """Return SSIM as scikit-image (7x7 box window) or MATLAB (3-D Gaussian window) defines it."""
    if protocol == "default" and min(result.shape[:2]) < 7:
        return None
    # In terms of the sum and the difference, SSIM takes four window means, not five.
    total = np.add(result, target, dtype=np.float32)
    difference = np.subtract(result, target, dtype=np.float32)
    mean, unbiased = (
        (_apply_box_filter, 49 / 48) if protocol == "default" else (_apply_gaussian_3d, 1)
    )
    sum_mean_square, difference_mean_square = np.square(mean(total)), np.square(mean(difference))
    sum_variance, difference_variance = (
        mean(total * total) - sum_mean_square,
        mean(difference * difference) - difference_mean_square,
    )
    c1, c2 = 2 * 2.55**2, 2 * 7.65**2 / unbiased
    score = (
        (sum_mean_square - difference_mean_square + c1)
        * (sum_variance - difference_variance + c2)
        / (
            (sum_mean_square + difference_mean_square + c1)
            * (sum_variance + difference_variance + c2)
        )
    )
    return float(np.mean(cv2.mean(score[3:-3, 3:-3] if protocol == "default" else score)[:3]))


def _apply_box_filter(image: Floats) -> Floats:
    return np.asarray(cv2.blur(image, (7, 7)), np.float32)


_TAPS = cv2.getGaussianKernel(11, 1.5).ravel()
_CHANNEL_KERNEL = np.array(
    [np.bincount((np.arange(-5, 6) + c).clip(0, 2), _TAPS) for c in range(3)]
)


def _apply_gaussian_3d(image: Floats) -> Floats:
    blurred = cv2.GaussianBlur(image, (11, 11), 1.5, borderType=cv2.BORDER_REPLICATE)
    return np.asarray(cv2.transform(blurred, _CHANNEL_KERNEL), np.float32)


def split_regions(mask: Mask) -> dict[str, Mask]:
    """Return the mask of each nonempty region in `REGIONS`."""
    regions = dict(zip(REGIONS, (np.ones_like(mask), mask, ~mask), strict=True))
    return {name: region for name, region in regions.items() if region.any()}


def zero_outside_region(image: Pixels, region: Mask) -> Pixels:
    """Return `image` with zeros outside `region`, which is how papers score a region."""
    return np.asarray(cv2.copyTo(image, np.ascontiguousarray(region).view(np.uint8)), np.uint8)


def compute_psnr(result: Pixels, target: Pixels) -> float:
    return convert_mse_to_psnr(cv2.norm(result, target, cv2.NORM_L2SQR) / result.size)


def compute_edge_psnr(result: Pixels, target: Pixels, mask: Mask) -> float | None:
    """Return the PSNR within 1% of the long side of the boundary of `mask`, if it has one."""
    if mask.all() or not mask.any():
        return None
    radius = max(1, int(0.01 * max(mask.shape)))
    rows, columns = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    disk = (np.hypot(rows, columns) <= max(1, 0.01 * max(mask.shape))).astype(np.uint8)
    band = cv2.morphologyEx(np.ascontiguousarray(mask).view(np.uint8), cv2.MORPH_GRADIENT, disk)
    return convert_mse_to_psnr(
        cv2.norm(result, target, cv2.NORM_L2SQR, band) / (3 * cv2.countNonZero(band))
    )


def count_detection_errors(detected: Mask, true_mask: Mask) -> tuple[int, int, int, int]:
    """Return the pixel counts of false negatives, shadow, false positives and lit."""
    counts = (true_mask & ~detected, true_mask, detected & ~true_mask, ~true_mask)
    false_negatives, shadow, false_positives, lit = (
        int(np.count_nonzero(pixels)) for pixels in counts
    )
    return false_negatives, shadow, false_positives, lit


def compute_balanced_error(
    false_negatives: int, shadow: int, false_positives: int, lit: int
) -> float:
    """Return the mean of the two classes' error rates, in percent."""
    return 100 * float(
        np.mean(
            [
                error_count / total
                for error_count, total in ((false_negatives, shadow), (false_positives, lit))
                if total
            ]
        )
    )
