"""The select and estimate stages for each frame of a stack, computed on demand and cached."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from napari_deshadow.core.cache import LruCache
from napari_deshadow.core.request import RemovalRequest
from napari_deshadow.core.resampling import upsample_nearest
from napari_deshadow.core.stack import Stack
from napari_deshadow.core.types import Index, Mask, Progress, ignore_progress, is_lazy
from napari_deshadow.core.windowed import PlaneMask, create_mask
from napari_deshadow.pipeline.correction import Correction
from napari_deshadow.pipeline.detection.detector import ShadowDetector
from napari_deshadow.pipeline.estimation.api import estimate_correction
from napari_deshadow.pipeline.execution.prompts import create_mask_reader
from napari_deshadow.pipeline.execution.series import Series
from napari_deshadow.pipeline.predictor import Predictor
from napari_deshadow.pipeline.selection import Selection, fill_mask, select_shadows

_MAX_CACHED_DETECTORS = 32


@dataclass(frozen=True)
class Frame:
    """A selection, and a correction for each band that is estimated when first requested."""

    selection: Selection
    estimate_band: Callable[[int | None, Progress], Correction]
    _corrections: LruCache[Correction] = field(default_factory=LruCache)

    def get_correction(self, band: int | None, progress: Progress = ignore_progress) -> Correction:
        """`band` is as `Stack.get_band` returns it."""
        return self._corrections.get_or_compute(band, lambda: self.estimate_band(band, progress))


class StageCache:
    """Keeps the detector's features, and the last request's frames, between calls on one image."""

    def __init__(self) -> None:
        self._frames: LruCache[FrameSource] = LruCache(1)
        self._detectors: LruCache[tuple[object, LruCache[ShadowDetector]]] = LruCache(1)

    def get_detectors(
        self, stack: Stack, request: RemovalRequest, predictor: Predictor | None
    ) -> LruCache[ShadowDetector]:
        options = request.options
        key = _get_identity(stack, predictor), options.method, options.get_sample_options()
        max_size = 1 if is_lazy(stack.data) else _MAX_CACHED_DETECTORS
        # Holding the image and the model keeps their `id` from being reused.
        return self._detectors.get_or_compute(
            key, lambda: ((stack, predictor), LruCache(max_size))
        )[1]

    def get_frames(
        self, stack: Stack, request: RemovalRequest, predictor: Predictor | None
    ) -> "FrameSource":
        """Return the cached frames if only `request.adjustments` has changed."""
        key = _get_identity(stack, predictor), request.options, request.prompts, request.planes
        detectors = self.get_detectors(stack, request, predictor)
        return self._frames.get_or_compute(
            key, lambda: FrameSource(stack, request, predictor, detectors)
        )


def _get_identity(stack: Stack, predictor: Predictor | None) -> tuple[object, ...]:
    return id(stack.input_data), predictor and (id(predictor.model), predictor.device)


def get_detector(
    stack: Stack,
    frame_index: Index,
    request: RemovalRequest,
    predictor: Predictor | None,
    cache: LruCache[ShadowDetector] | None,
) -> ShadowDetector:
    index = (0,) * len(frame_index) if request.options.one_mask else frame_index
    predictor = predictor if request.options.method == "learned" else None
    return (cache or LruCache()).get_or_compute(
        index, lambda: ShadowDetector(stack.get_frame_plane(index), predictor)
    )


class FrameSource:
    """With `detectors` from a `StageCache`, it keeps every frame of a stack that is in memory."""

    def __init__(
        self,
        stack: Stack,
        request: RemovalRequest,
        predictor: Predictor | None,
        detectors: LruCache[ShadowDetector] | None = None,
    ) -> None:
        self.stack, self._request, self._predictor = stack, request, predictor
        self._prompts = request.prompts.map_masks(lambda mask: create_mask_reader(stack, mask))
        keeps_all = detectors is not None and not is_lazy(stack.data)
        self._detectors = detectors or (LruCache(1) if request.options.one_mask else None)
        self._frames: LruCache[Frame] = LruCache(None if keeps_all else 2)
        self._steady_frames: LruCache[Frame] = LruCache(None if keeps_all else 1)
        is_series = math.prod(stack.frame_shape) > 1 and request.planes is None
        self._series = (
            Series(stack, self._prompts) if is_series and request.options.steady else None
        )

    def includes_plane(self, index: Index) -> bool:
        return self._request.planes is None or index in self._request.planes

    def get_frame(self, index: Index) -> Frame:
        """Return the frame of the plane at `index`; in a series, possibly an earlier one."""
        if not self.includes_plane(index):
            return Frame(
                Selection(fill_mask(self.stack.plane_shape, False)), lambda *_: Correction()
            )
        frame_index = self.stack.get_frame_index(index)
        if not (series := self._series):
            return self._get_independent_frame(frame_index)
        first = series.find_first_identical(frame_index)
        return self._steady_frames.get_or_compute(
            first, lambda: self._stabilize_frame(series, first)
        )

    def _get_independent_frame(self, index: Index) -> Frame:
        stack, options, predictor = self.stack, self._request.options, self._predictor

        def create_frame() -> Frame:
            prompts = self._prompts.map_masks(lambda read_mask: read_mask(index))
            detector = get_detector(stack, index, self._request, predictor, self._detectors)
            selection = select_shadows(stack.get_frame_plane(index), prompts, options, detector)

            def estimate_band(band: int | None, progress: Progress) -> Correction:
                assert predictor
                plane = stack.get_estimation_plane(index, band)
                return estimate_correction(plane, selection, options, predictor, progress)

            return Frame(selection, estimate_band)

        return self._frames.get_or_compute(index, create_frame)

    def _stabilize_frame(self, series: Series, index: Index) -> Frame:
        """Reuse the scene's first frame for the shadows that touch no change."""
        start = series.find_scene_start(index)
        reference, frame = map(self._get_independent_frame, (start, index))
        if start == index or not self._request.options.confine:
            return frame
        masks = [x for f in (reference, frame) for x in (f.selection.mask, f.selection.tile_mask)]
        zones = series.find_static_zones(start, index, [x for x in masks if x is not None])
        return _merge_frames(reference, frame, zones, series.cell_size) if zones.any() else frame


def _merge_frames(inside: Frame, outside: Frame, zones: Mask, cell_size: int) -> Frame:
    def merge_masks(name: str) -> PlaneMask | None:
        masks = [getattr(frame.selection, name) for frame in (inside, outside)]
        if all(mask is None for mask in masks):
            return None
        return create_mask(
            inside.selection.mask.shape,
            lambda window: np.where(
                upsample_nearest(zones, cell_size, window),
                *(False if mask is None else mask[window] for mask in masks),
            ),
        )

    def estimate_band(band: int | None, progress: Progress) -> Correction:
        static = inside.get_correction(band).restrict_to_region(zones, cell_size)
        return static.append_patches(
            outside.get_correction(band, progress).restrict_to_region(~zones, cell_size)
        )

    mask, protected, tile_mask = map(merge_masks, ("mask", "protected", "tile_mask"))
    assert mask is not None
    return Frame(Selection(mask, protected, tile_mask), estimate_band)
