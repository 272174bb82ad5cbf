"""The select stage: from prompts and detection to the shadows of one plane."""

import math
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

from napari_deshadow.core import limits
from napari_deshadow.core.cache import LruCache
from napari_deshadow.core.options import RemovalOptions
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.request import Prompts
from napari_deshadow.core.resampling import downsample_mask, upsample_nearest
from napari_deshadow.core.types import Array, Mask, Point, Window, get_full_window, get_window_shape
from napari_deshadow.core.windowed import PlaneMask, WindowedArray, create_mask, subsample_array
from napari_deshadow.pipeline.detection.detector import ShadowDetector
from napari_deshadow.pipeline.detection.prompted import Detection, detect_in_tiles, detect_prompted
from napari_deshadow.pipeline.estimation.planning import get_cell_size

_NEAREST_GRID_SIDE = 400


@dataclass(frozen=True, eq=False)
class Selection:
    """The masks may be shared with the caller's, and must not be modified."""

    mask: PlaneMask
    """The shadows, as the removal network sees them."""
    protected: PlaneMask | None = None
    """The pixels that are returned bit for bit."""
    tile_mask: PlaneMask | None = None
    """Further small shadows of a large plane, which are detected on demand."""
    _cache: LruCache[Any] = field(default_factory=LruCache)

    def read_mask(self, window: Window | None = None) -> Mask:
        """Return the shadows that are removed, as a new array."""
        window = window or get_full_window(self.mask.shape)
        mask = np.array(self.mask[window])
        if self.tile_mask is not None:
            mask |= self.tile_mask[window]
        if self.protected is not None:
            mask &= ~self.protected[window]
        return mask

    def get_labels(self) -> Any:
        """Return a uint8 label for each shadow; as a `WindowedArray` for a large plane."""
        return self._cache.get_or_compute("labels", self._compute_labels)

    def get_label_at(self, point: Point) -> int:
        row, column = point
        return int(self.get_labels()[row : row + 1, column : column + 1].sum())

    def get_nearest_labels(self) -> tuple[Array, Array, int]:
        """Return a coarse grid of the nearest shadow's label, its distance, and the cell size."""
        return self._cache.get_or_compute("nearest", self._compute_nearest_labels)

    def subsample(self, step: int) -> "Selection":
        """Return the selection at every `step`-th pixel, with the same labels."""
        labels = subsample_array(self.get_labels(), step)
        protected = None if self.protected is None else subsample_array(self.protected, step)
        selection = Selection(labels > 0, protected)
        selection._cache.get_or_compute("labels", lambda: labels)
        return selection

    def _get_label_grid(self) -> tuple[Array, int]:
        """Return labels and their cell size, which is 1 unless the plane is large."""
        if not isinstance(self.mask, WindowedArray):
            return self.get_labels(), 1
        cell_size = get_cell_size(self.mask.shape)
        return _label_components(downsample_mask(self.mask, cell_size)), cell_size

    def _compute_labels(self) -> Any:
        if not isinstance(self.mask, WindowedArray):
            return _label_components(self.read_mask())
        grid, cell_size = self._get_label_grid()
        grid[grid == 0] = limits.MAX_LABELS  # the shadows of `tile_mask` share one label
        return WindowedArray(
            self.mask.shape, lambda x: upsample_nearest(grid, cell_size, x) * self.read_mask(x)
        )

    def _compute_nearest_labels(self) -> tuple[Array, Array, int]:
        labels, cell_size = self._get_label_grid()
        step = math.ceil(max(labels.shape) / _NEAREST_GRID_SIDE)
        grid = cv2.dilate(labels, np.ones((step, step), np.uint8), anchor=(0, 0))[::step, ::step]
        distance, indices = distance_transform_edt(grid == 0, return_indices=True)
        return grid[tuple(indices)], distance, step * cell_size


def _label_components(mask: Mask) -> Array:
    """Return uint8 labels. Components beyond `MAX_LABELS` reuse earlier labels."""
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    if count <= limits.MAX_LABELS:
        return np.asarray(labels, np.uint8)
    return np.asarray(np.r_[0, np.arange(count) % limits.MAX_LABELS + 1].astype(np.uint8)[labels])


def fill_mask(shape: tuple[int, ...], value: bool) -> PlaneMask:
    return create_mask(shape, lambda window: np.full(get_window_shape(window), value))


def _unite_masks(*masks: PlaneMask | None) -> PlaneMask | None:
    present = [mask for mask in masks if mask is not None]
    if len(present) < 2:
        return present[0] if present else None
    return create_mask(present[0].shape, lambda x: reduce(np.logical_or, (m[x] for m in present)))


def _subtract_mask(mask: PlaneMask | None, other: PlaneMask | None) -> PlaneMask | None:
    if mask is None or other is None:
        return mask
    return create_mask(mask.shape, lambda window: mask[window] & ~other[window])


def select_shadows(
    plane: Plane, prompts: Prompts, options: RemovalOptions, detector: ShadowDetector
) -> Selection:
    """Decide which pixels are shadow, and which are protected. `prompts` holds `PlaneMask`s.

    A keep mark deselects a whole object only from what the detector selected. In a given or
    painted mask, it protects just its own pixels.
    """
    protected = _unite_masks(prompts.keep, prompts.erased)
    if options.page:
        return Selection(fill_mask(plane.shape, True), protected)
    input_mask, strokes, stroked_only = prompts.mask, prompts.strokes, prompts.mask is not None
    if options.strokes:
        input_mask, strokes = None, _unite_masks(input_mask, strokes)
    detection, arguments = Detection(), (prompts.keep, options.sensitivity, stroked_only)
    if strokes is not None or not stroked_only:
        if limits.is_large(plane.shape):
            detection = detect_in_tiles(detector, strokes, *arguments)
        else:
            detection = Detection(*detect_prompted(detector, strokes, *arguments))
    drawn_mask = _unite_masks(input_mask, prompts.painted)
    protected = _unite_masks(protected, _subtract_mask(detection.kept_objects, drawn_mask))
    mask = _unite_masks(
        _subtract_mask(drawn_mask, prompts.erased), _subtract_mask(detection.mask, protected)
    )
    assert mask is not None
    tile_mask = _subtract_mask(detection.tile_mask, _unite_masks(drawn_mask, protected))
    return Selection(mask, protected, tile_mask)
