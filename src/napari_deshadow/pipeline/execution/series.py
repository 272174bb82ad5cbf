"""Change detection in a series, so that unchanged regions can reuse an earlier correction.

The networks respond slightly differently to each frame's noise. Each frame therefore searches for
the first frame that is the same as itself, and the first that shows the same scene. Both searches
are bisections, which read few frames and do not depend on the order of computation.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from napari_deshadow.core.cache import LruCache
from napari_deshadow.core.levels import decode_srgb, encode_srgb
from napari_deshadow.core.morphology import dilate_mask, select_components
from napari_deshadow.core.request import Prompts
from napari_deshadow.core.resampling import downsample_mask, downsample_mean
from napari_deshadow.core.stack import Stack
from napari_deshadow.core.types import Array, Floats, Index, Mask, get_full_window
from napari_deshadow.core.windowed import PlaneMask, reduce_tiles
from napari_deshadow.models.fields import OFFSET
from napari_deshadow.pipeline.estimation.planning import MAX_DISTANCE

THUMBNAIL_SIDE = 384
"""Frames are compared at no more than this many pixels squared."""
NOISE_RANGE = 2 / 255, 10 / 255
"""The bounds of the threshold below which a difference in luma counts as noise."""
CHROMA_TOLERANCE = 3
"""A single channel may differ this many times more, since JPEG quantizes chroma coarsely."""
MAX_EXPOSURE_CHANGE = 0.05
"""A smaller global change is compensated before frames are compared."""
MIN_SCENE_OVERLAP = 0.5
"""The fraction of two frames that must be unchanged for them to show one scene."""


class _Thumbnail(NamedTuple):
    rgb: Floats
    black: float
    white: float
    masks: list[Array]
    """The missing pixels, and the coverage of each prompt."""


class Series:
    """Time is the first axis with several frames. `prompts` holds `MaskReader`s."""

    def __init__(self, stack: Stack, prompts: Prompts) -> None:
        self._stack, self._prompts = stack, prompts
        self._axis = next(axis for axis, count in enumerate(stack.frame_shape) if count > 1)
        self.cell_size = math.ceil(math.sqrt(math.prod(stack.plane_shape)) / THUMBNAIL_SIDE)
        self._thumbnails: LruCache[_Thumbnail] = LruCache(32)
        self._changes: LruCache[Mask] = LruCache(32)

    def find_first_identical(self, index: Index) -> Index:
        return self._find_first(index, lambda changed: not changed.any())

    def find_scene_start(self, index: Index) -> Index:
        return self._find_first(index, lambda changed: changed.mean() < 1 - MIN_SCENE_OVERLAP)

    def find_static_zones(self, first: Index, second: Index, masks: Sequence[PlaneMask]) -> Mask:
        """Return the surroundings of the shadows in `masks` that touch no changed cell."""
        changed = self._get_changes(first, second)
        shadows = np.logical_or.reduce([downsample_mask(x, self.cell_size) for x in masks])
        zones = dilate_mask(shadows, math.ceil(MAX_DISTANCE * max(changed.shape)) + 1)
        return zones & ~select_components(zones, changed)

    def _find_first(self, index: Index, is_match: Callable[[Mask], object]) -> Index:
        def get_index(time: int) -> Index:
            return (*index[: self._axis], time, *index[self._axis + 1 :])

        def matches_frame(time: int) -> bool:
            return bool(is_match(self._get_changes(get_index(time), index)))

        time = index[self._axis]
        if time == 0 or not matches_frame(time - 1):
            return index
        return get_index(
            0 if matches_frame(0) else bisect_left(range(time - 1), True, key=matches_frame)
        )

    def _get_thumbnail(self, index: Index) -> _Thumbnail:
        def create_thumbnail() -> _Thumbnail:
            plane = self._stack.get_frame_plane(index)
            rgb, missing = plane.downsample(self.cell_size)
            prompts = self._prompts.get_masks().values()
            masks = [missing, *(self._compute_coverage(read(index)) for read in prompts)]
            return _Thumbnail(cv2.GaussianBlur(rgb, (0, 0), 1.2), plane.black, plane.white, masks)

        return self._thumbnails.get_or_compute(index, create_thumbnail)

    def _compute_coverage(self, mask: PlaneMask) -> Floats:
        return reduce_tiles(
            mask,
            get_full_window(mask.shape),
            self.cell_size,
            lambda tile: [downsample_mean(mask[tile].astype(np.float32), self.cell_size)],
        )[0]

    def _get_changes(self, first: Index, second: Index) -> Mask:
        return self._changes.get_or_compute(
            (first, second),
            lambda: self._compare_frames(*map(self._get_thumbnail, (first, second))),
        )

    def _compare_frames(self, old: _Thumbnail, new: _Thumbnail) -> Mask:
        """Return the cells that differ by more than noise, or whose prompts differ."""
        black, white = max(old.black, new.black), min(old.white, new.white)
        if black >= white:
            return np.ones(new.rgb.shape[:2], bool)
        before, after = (self._rescale_levels(x, black, white) + OFFSET for x in (old, new))
        ratio = np.median(after[::4, ::4] / before[::4, ::4])
        difference = after - before * (ratio if abs(ratio - 1) < MAX_EXPOSURE_CHANGE else 1)
        # The median of noise is 0.67 standard deviations, so this is about seven of them.
        threshold = np.clip(10 * np.median(np.abs(difference[::4, ::4])), *NOISE_RANGE)
        changed = np.abs(cv2.cvtColor(difference, cv2.COLOR_RGB2GRAY)) > threshold
        exceeds = np.abs(difference) > CHROMA_TOLERANCE * threshold
        changed |= exceeds[..., 0] | exceeds[..., 1] | exceeds[..., 2]
        for old_mask, new_mask in zip(old.masks, new.masks, strict=True):
            changed |= old_mask != new_mask
        return np.asarray(changed)

    def _rescale_levels(self, thumbnail: _Thumbnail, black: float, white: float) -> Floats:
        """Express a thumbnail in the range that both frames share."""
        if (thumbnail.black, thumbnail.white) == (black, white):
            return thumbnail.rgb
        values = decode_srgb(thumbnail.rgb) if self._stack.linear else thumbnail.rgb
        values = values * (thumbnail.white - thumbnail.black) + (thumbnail.black - black)
        values = (values / (white - black)).clip(0, 1)
        return encode_srgb(values) if self._stack.linear else values
