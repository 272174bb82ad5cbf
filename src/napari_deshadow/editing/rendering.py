"""`Renderer`: run the pipeline for an `EditRequest`, rerunning only the stages that changed."""

import math
import threading
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_deshadow.core import limits
from napari_deshadow.core.cache import LruCache
from napari_deshadow.core.options import Adjustment, RemovalOptions
from napari_deshadow.core.photo import Photo
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.request import Prompts, RemovalRequest
from napari_deshadow.core.stack import Stack
from napari_deshadow.core.types import Array, Index, Mask, Point, Progress, ignore_progress, is_lazy
from napari_deshadow.core.windowed import load_array
from napari_deshadow.editing.matching import match_shadow_color
from napari_deshadow.editing.state import EditRequest
from napari_deshadow.pipeline.compositing import PlaneResult, apply_correction
from napari_deshadow.pipeline.correction import Correction
from napari_deshadow.pipeline.detection.detector import PreviewDetector
from napari_deshadow.pipeline.estimation.api import estimate_correction
from napari_deshadow.pipeline.execution.frames import FrameSource, StageCache, get_detector
from napari_deshadow.pipeline.execution.processing import correct_stack, map_windows
from napari_deshadow.pipeline.predictor import Predictor
from napari_deshadow.pipeline.result import Result
from napari_deshadow.pipeline.selection import Selection, fill_mask, select_shadows
from napari_deshadow.pipeline.straightening import resolve_corners, straighten_result

PREVIEW_PIXELS = 250_000

_PreviewInputs = tuple[Plane, Correction, Selection]


@dataclass(frozen=True, kw_only=True)
class Rendering(Result):
    uncropped: Result
    """The result before straightening, in the input's coordinates."""
    labels: Any
    """A uint8 label for each shadow, in the input's coordinates."""
    unchanged: bool
    """Nothing is selected or healed, so `image` equals the photo."""
    seconds: float


class Renderer:
    """Several threads may share one. A preview never waits for the full size."""

    def __init__(self, photo: Photo) -> None:
        is_small = not (photo.is_multipage or limits.is_chunked(photo.pixels, photo.plane_shape))
        if is_lazy(photo.pixels) and is_small:
            photo = replace(photo, pixels=load_array(photo.pixels))
        self._photo, self._cache, self._lock = photo, StageCache(), threading.Lock()
        self.step = math.ceil(math.sqrt(math.prod(photo.plane_shape) / PREVIEW_PIXELS))
        """A preview holds every `step`-th pixel."""
        self._stacks: LruCache[Stack] = LruCache(1)
        self._prompts: LruCache[Prompts] = LruCache(1)
        self._previews: LruCache[_PreviewInputs] = LruCache(1)
        self._completed: tuple[EditRequest, FrameSource] | None = None

    def render(self, request: EditRequest, progress: Progress = ignore_progress) -> Rendering:
        """Return the full-size result. Its arrays are lazy for a lazy stack or a chunked plane."""
        start_time = time.perf_counter()
        with self._lock:
            frames, removal, predictor = self._get_frames(request)
            uncropped = correct_stack(
                frames.stack, removal, predictor, cache=self._cache, progress=progress
            )
            [labels] = map_windows(
                frames.stack,
                lambda index, window, _: [frames.get_frame(index).selection.get_labels()[window]],
                [((), np.uint8)],
            )
            self._completed = request.strip_adjustments(), frames
        result = straighten_result(uncropped, frames.stack, resolve_corners(frames.stack, removal))
        options, is_healed = removal.options, removal.adjustments.heal is not None
        may_change = is_healed or is_lazy(result.image) or not options.confine or result.corners
        return Rendering(
            **vars(result),
            uncropped=uncropped,
            labels=frames.stack.merge_band_masks(labels),
            unchanged=not (may_change or result.mask.any()),
            seconds=time.perf_counter() - start_time,
        )

    def prepare(self, request: EditRequest, progress: Progress = ignore_progress) -> bool:
        """Select and estimate ahead of `render`. Returns whether the selection is empty."""
        with self._lock:
            frames, is_empty = self._get_frames(request)[0], True
            for index in np.ndindex(frames.stack.leading_shape):
                progress(0.0)
                frame = frames.get_frame(index)
                frame.get_correction(frames.stack.get_band(index), progress)
                is_empty = is_empty and not frame.selection.read_mask().any()
            self._completed = request.strip_adjustments(), frames
        return is_empty

    def select_mask(self, request: EditRequest) -> Mask:
        """Run only the select stage, on the first plane."""
        with self._lock:
            frames = self._get_frames(request)[0]
            return frames.get_frame((0,) * len(frames.stack.leading_shape)).selection.read_mask()

    def render_preview(
        self, request: EditRequest, index: Index, progress: Progress = ignore_progress
    ) -> Array:
        """Return every `step`-th pixel of one plane, using the full-size correction if ready."""
        stack, completed = self._get_stack(request.state.options), self._completed
        frames = completed[1] if completed and completed[0] == request.strip_adjustments() else None
        indices = [index]
        if stack.has_trailing_bands:
            indices = [(*index, band) for band in range(stack.band_count)]
        inputs = (self._get_preview_inputs(request, x, frames, progress) for x in indices)
        bands = [self._apply_preview(request, *x).pixels for x in zip(indices, inputs, strict=True)]
        pixels = np.concatenate(bands, -1)
        return pixels if stack.has_channels or stack.has_trailing_bands else pixels[..., 0]

    def match_color(
        self,
        request: EditRequest,
        index: Index,
        lit_point: Point,
        shadow_point: Point | None = None,
        progress: Progress = ignore_progress,
    ) -> tuple[Point, Adjustment]:
        """Run `match_shadow_color` on the full size's correction, estimating it if necessary."""
        with self._lock:
            frames = self._get_frames(request)[0]
            if frames.stack.has_trailing_bands:
                index = (*index, 0)
            inputs = self._get_preview_inputs(request, index, frames, progress)
        result = self._apply_preview(request, index, inputs)
        rendered, labels = inputs[0].replace_pixels(result.pixels), inputs[2].get_labels()
        return match_shadow_color(
            rendered, result.soft_mask, labels, self.step, request.state, lit_point, shadow_point
        )

    def _get_stack(self, options: RemovalOptions) -> Stack:
        key = options.get_sample_options()
        return self._stacks.get_or_compute(key, lambda: Stack(self._photo, options))

    def _get_frames(self, request: EditRequest) -> tuple[FrameSource, RemovalRequest, Predictor]:
        key, removal = (
            request.strip_adjustments(),
            request.to_removal_request(self._photo.plane_shape),
        )
        if self._completed and self._completed[0] != key:
            self._completed = None  # or two requests' corrections would be held at once
        # The cache compares prompts by identity.
        prompts = self._prompts.get_or_compute(key, lambda: removal.prompts)
        removal, predictor = (
            replace(removal, prompts=prompts),
            Predictor(request.model, request.device),
        )
        stack = self._get_stack(removal.options)
        return self._cache.get_frames(stack, removal, predictor), removal, predictor

    def _get_preview_inputs(
        self, request: EditRequest, index: Index, frames: FrameSource | None, progress: Progress
    ) -> _PreviewInputs:
        """Subsample the full-size `frames`; without them, select and estimate at preview size."""
        stack, step = self._get_stack(request.state.options), self.step
        frame_index, band = stack.get_frame_index(index), stack.get_band(index)

        def subsample_frame(frames: FrameSource) -> _PreviewInputs:
            frame = frames.get_frame(index)
            correction = frame.get_correction(band, progress).subsample(stack.plane_shape, step)
            return (
                stack.get_plane(index).subsample(step),
                correction,
                frame.selection.subsample(step),
            )

        def estimate_preview() -> _PreviewInputs:
            plane = stack.get_plane(index).subsample(step)
            if not request.state.includes_plane(index):
                return plane, Correction(), Selection(fill_mask(plane.shape, False))
            removal = request.to_removal_request(stack.plane_shape, step)
            predictor = Predictor(request.model, request.device, is_draft=True)
            detectors = self._cache.get_detectors(stack, removal, predictor)
            detector = get_detector(stack, frame_index, removal, predictor, detectors)
            prompts = removal.prompts.map_masks(lambda read_mask: read_mask(index))
            options = removal.options.replace(iterations=1, sab_masks=False)
            selection = select_shadows(plane, prompts, options, PreviewDetector(plane, detector))
            progress(0.0)
            if options.page:  # its estimator downsamples the plane, and depends on the scale
                source = stack.get_estimation_plane(frame_index, band)
                correction = estimate_correction(source, selection, options, predictor, progress)
                return plane, correction.subsample(stack.plane_shape, step), selection
            source = plane
            if plane.color_index is not None:
                source = stack.get_frame_plane(frame_index).subsample(step)
            return (
                plane,
                estimate_correction(source, selection, options, predictor, progress),
                selection,
            )

        return self._previews.get_or_compute(
            (request.strip_adjustments(), index, frames is None),
            lambda: subsample_frame(frames) if frames else estimate_preview(),
        )

    def _apply_preview(
        self, request: EditRequest, index: Index, inputs: _PreviewInputs
    ) -> PlaneResult:
        adjustments = request.to_removal_request(self._photo.plane_shape, self.step).adjustments
        is_healed = adjustments.heal is not None and request.state.includes_plane(index)
        heal = adjustments.heal(index) if is_healed else None
        return apply_correction(*inputs, replace(adjustments, heal=heal))
