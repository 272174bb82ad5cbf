"""Check that an image's content fits the role that its directory's name gives it."""

from pathlib import Path

import cv2
import numpy as np

from napari_deshadow.core.errors import DatasetError
from napari_deshadow.datasets.layouts import Sample
from napari_deshadow.datasets.pairs import Pixels


def _is_binary_mask(pixels: Pixels) -> bool:
    """Return whether `pixels` are black and white, and the black is solid, unlike text."""
    sampled = pixels[:: max(pixels.shape) // 256 + 1, :: max(pixels.shape) // 256 + 1]
    is_black, is_white = sampled.max(-1) < 8, sampled.min(-1) > 247
    if not is_white.any() or np.mean(is_black | is_white) <= 0.95:
        return False
    solid_black = cv2.erode(is_black.view(np.uint8), np.ones((5, 5), np.uint8))
    return bool(solid_black.sum() > 0.3 * is_black.sum())


def check_pair_roles(sample: Sample, image: Pixels, target: Pixels) -> None:
    """Raise DatasetError if exactly one of `image` and `target` is a mask."""
    if (is_target_mask := _is_binary_mask(target)) != _is_binary_mask(image):
        path, role = (sample.target, "target") if is_target_mask else (sample.path, "photo")
        raise DatasetError(
            f"{path} is a black-and-white mask, not a {role}. Name its directory masks."
        )


def check_mask_role(path: Path, pixels: Pixels) -> None:
    """Raise DatasetError if the RGB `pixels` of the mask file at `path` are a photo.

    In a mask, most pixels equal their neighbors, or the background is near black or white.
    """
    rows = pixels[::8]
    is_textured = (rows[:, 1:] == rows[:, :-1]).all(-1).mean() < 0.5
    is_color = np.ptp(rows, axis=-1).mean() > 6
    if is_textured and (is_color or np.mean((rows > 16) & (rows < 240)) > 0.8):
        raise DatasetError(
            f"{path} is a {'color' if is_color else 'grayscale'} photo, not a mask. If it is the "
            "shadow-free target, name its directory shadow_free."
        )


def is_pair_swapped(image: Pixels, target: Pixels) -> bool:
    """Return whether the shadow is in `target`: a region is darker there, and none is brighter."""
    image_log, target_log = (
        np.log(cv2.resize(x, (32, 32), interpolation=cv2.INTER_AREA).mean(-1) + 8)
        for x in (image, target)
    )
    lowest, highest = np.quantile(target_log - image_log, [0.01, 0.99])
    return bool(lowest < -2 * abs(highest) - 0.15)
