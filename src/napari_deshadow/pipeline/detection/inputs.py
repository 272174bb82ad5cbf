"""A window of a plane at a detector's input size, and the mapping back to a full-size mask."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from napari_deshadow.core.morphology import dilate_mask, erode_mask
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.resampling import downsample_mask, map_strips, resize_array
from napari_deshadow.core.types import Floats, Mask, Window, get_full_window, get_window_shape
from napari_deshadow.pipeline.inpainting import find_nodata, inpaint_field

SIZE_MULTIPLE = 16


@dataclass(frozen=True)
class DetectorInput:
    """A detector returns *scores*: a field of this input's shape that is positive in shadow."""

    plane: Plane
    window: Window
    rgb: Floats
    nodata_mask: Mask
    factor: int
    """The block size by which `window` was downsampled before it was resized."""

    @classmethod
    def from_plane(cls, plane: Plane, side: int, window: Window | None = None) -> "DetectorInput":
        """Downsample to about `side` pixels squared. A smaller window keeps its size."""
        window = window or get_full_window(plane.shape)
        mean_side = math.sqrt(math.prod(get_window_shape(window)))
        factor = max(1, int(mean_side / min(2 * side, max(side, 512))))
        rgb, missing = plane.downsample(factor, window)
        result = cls(plane, window, rgb, find_nodata(rgb, missing), factor)
        if result.nodata_mask.size > side**2:
            result = result.resize(side)
        if result.nodata_mask.any():
            return replace(result, rgb=inpaint_field(result.rgb, result.nodata_mask))
        return result

    def resize(self, side: int) -> "DetectorInput":
        scale = side / math.sqrt(self.nodata_mask.size)
        shape = tuple(
            max(1, round(size * scale / SIZE_MULTIPLE)) * SIZE_MULTIPLE
            for size in self.nodata_mask.shape
        )
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        nodata_mask = resize_array(self.nodata_mask * np.float32(1), shape, method) > 0
        return replace(self, rgb=resize_array(self.rgb, shape, method), nodata_mask=nodata_mask)

    def resize_marks(self, marks: Mask | None) -> Mask:
        """Map a plane's `marks` to this input. Dots and hairlines are widened as in training."""
        if marks is None:
            return np.zeros_like(self.nodata_mask)
        blocks = downsample_mask(marks[self.window], self.factor)
        coverage = resize_array(blocks * np.float32(1), self.nodata_mask.shape, cv2.INTER_AREA)
        is_thick = dilate_mask(erode_mask(coverage >= 0.5, 1), 2)
        return (coverage > 0.3) | (dilate_mask(coverage > 0, 1) & ~is_thick)

    def rasterize_scores(self, mask: Mask, scores: Floats) -> None:
        """Set the plane's `mask` where the upsampled `scores` are positive and there is data."""
        if scores.max() <= 0:
            return
        plane, output = self.plane.crop(self.window), mask[self.window]
        quantized = np.ceil(scores * (127 / np.abs(scores).max())) + 127
        upsampled = resize_array(quantized.clip(0, 255).astype(np.uint8), output.shape)
        excludes_black = self.nodata_mask.any()

        def process_strip(rows: slice) -> None:
            strip, is_shadow = plane.crop(rows), upsampled[rows] > 127
            if (missing := strip.find_missing()) is not None:
                is_shadow &= ~missing
            if excludes_black:
                is_shadow &= (strip.colors > plane.black).any(-1)
            output[rows] |= is_shadow

        map_strips(len(output), output.shape[1], process_strip)


def restrict_scores(scores: Floats, mask: Mask) -> Floats:
    """Change `scores` only where their sign disagrees with `mask`, so that outlines stay smooth."""
    return np.where(mask == (scores > 0), scores, np.where(mask, 0.5, -0.5)).astype(np.float32)
