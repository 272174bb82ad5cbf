"""Decode samples for training, with a cache of bounded size."""

import threading
from pathlib import Path

import cv2
import numpy as np

from napari_deshadow.core.errors import DatasetError
from napari_deshadow.datasets.layouts import Sample
from napari_deshadow.datasets.pairs import Pixels, compute_pair_mask, fit_colors
from napari_deshadow.datasets.roles import check_mask_role, check_pair_roles
from napari_deshadow.io.photos import read_mask, read_rgb8, read_rgb8_group

Triplet = tuple[Pixels, Pixels, Pixels]
"""The shadow image, the shadow-free image, and the mask as 0 or 255."""

MAX_SHORT_SIDE = 640
"""Larger images are downsampled to this short side."""
CACHE_BYTES = 2 * 2**30


def check_aspect_ratio(path: Path, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    """Raise DatasetError unless the `shape` of `path` has the aspect ratio of `expected`."""
    rows, columns = expected[:2]
    if abs(shape[0] * columns / shape[1] - rows) > max(1, rows / 100):
        raise DatasetError(
            f"{path} is {shape[1]}x{shape[0]}, which is not the aspect ratio of the other files "
            f"of its sample ({columns}x{rows})."
        )


def load_sample(sample: Sample, color_fit: bool = True) -> Triplet:
    """Decode and check the files of `sample`. A missing mask is computed from the pair."""
    paths = list(dict.fromkeys([sample.path, sample.target]))
    images = dict(zip(paths, read_rgb8_group(*paths), strict=True))
    if len(paths) == 2:
        check_pair_roles(sample, images[sample.path], images[sample.target])
    if sample.mask:
        check_mask_role(sample.mask, read_rgb8(sample.mask))
        images[sample.mask] = read_mask(sample.mask) * np.uint8(255)
    rows, columns = images[sample.path].shape[:2]
    scale = min(1, MAX_SHORT_SIDE / min(rows, columns))
    size = round(columns * scale), round(rows * scale)
    for path, image in images.items():
        check_aspect_ratio(path, image.shape, (rows, columns))
        if image.shape[1::-1] != size:
            images[path] = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    image, target = images[sample.path], images[sample.target]
    if sample.shadow is None:
        return target, target, np.zeros(target.shape[:2], np.uint8)
    mask = images[sample.mask] > 127 if sample.mask else compute_pair_mask(image, target)
    if color_fit and not (sample.is_color_fitted or sample.is_mask_only):
        target = fit_colors(image, target, mask)
    return image, target, mask * np.uint8(255)


class CachedLoader:
    """`load_sample` with a cache that never evicts, since samples are drawn uniformly."""

    def __init__(self, color_fit: bool = True) -> None:
        self._color_fit = color_fit
        self._cache: dict[Sample, Triplet] = {}
        self._free_bytes = CACHE_BYTES
        self._lock = threading.Lock()

    def __call__(self, sample: Sample) -> Triplet:
        if sample in self._cache:
            return self._cache[sample]
        triplet = load_sample(sample, self._color_fit)
        byte_count = sum(array.nbytes for array in triplet)
        with self._lock:
            if byte_count <= self._free_bytes:
                self._free_bytes -= byte_count
                self._cache[sample] = triplet
        return triplet
