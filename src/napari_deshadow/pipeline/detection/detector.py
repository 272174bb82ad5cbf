"""`ShadowDetector`: a plane's shadow mask, guided by optional strokes and keep marks."""

import math
from dataclasses import replace
from functools import cached_property, partial

import cv2
import numpy as np
from scipy.ndimage import find_objects
from torch import Tensor

from napari_deshadow.core.cache import LruCache
from napari_deshadow.core.morphology import select_components
from napari_deshadow.core.options import DEFAULT_OPTIONS
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.types import Floats, Mask, Window, get_full_window
from napari_deshadow.pipeline.detection import medium_shadows, otsu, small_shadows
from napari_deshadow.pipeline.detection.inputs import DetectorInput, restrict_scores
from napari_deshadow.pipeline.predictor import Predictor

LOGIT_RANGE = 8.0
"""How far the threshold on the logits moves from sensitivity 0 to sensitivity 1."""
HYSTERESIS = 3.0
"""A region is selected only if some of its logits exceed the threshold by this much."""
CLOSE_ZOOM = 3
"""A large enough plane is also searched at this magnification, for small shadows."""
_MAX_STROKE_WINDOWS = 50


class ShadowDetector:
    """Detection on one plane, or one `window` of it. The encoder runs once, on first use.

    Without a `predictor`, it uses Otsu's threshold.
    """

    def __init__(
        self, plane: Plane, predictor: Predictor | None, window: Window | None = None
    ) -> None:
        self.plane, self.predictor, self._window = plane, predictor, window
        self._stroke_detectors: dict[tuple[int, int, int, int], ShadowDetector] = {}
        self._logits: LruCache[Floats] = LruCache(4)
        self._downsampled: LruCache[ShadowDetector] = LruCache(1)

    def downsample(self, factor: int) -> "ShadowDetector":
        """Return a cached detector for the plane downsampled by `factor`."""

        def create_detector() -> ShadowDetector:
            rgb, missing = self.plane.downsample(factor)
            masked = np.ma.MaskedArray(rgb, np.broadcast_to(missing[..., None], rgb.shape))
            return ShadowDetector(Plane(masked, 0, 1), self.predictor)

        return self._downsampled.get_or_compute(factor, create_detector)

    @cached_property
    def _close_input(self) -> DetectorInput | None:
        if self._window or not (self.predictor and self.predictor.detector.IS_MULTISCALE):
            return None
        side = CLOSE_ZOOM * self.predictor.detector.SIDE
        is_large_enough = math.prod(self.plane.shape) >= side**2
        return DetectorInput.from_plane(self.plane, side).resize(side) if is_large_enough else None

    @cached_property
    def input(self) -> DetectorInput:
        if self.predictor is None:
            return DetectorInput.from_plane(self.plane, otsu.SIDE, self._window)
        side = self.predictor.detector.SIDE
        image = self._close_input or DetectorInput.from_plane(self.plane, side, self._window)
        return image.resize(side)

    @cached_property
    def _features(self) -> Tensor:
        assert self.predictor
        return self.predictor.encode_image(self.input.rgb)

    @cached_property
    def _unmarked_logits(self) -> Floats:
        return self._decode_logits(*[self.input.resize_marks(None)] * 2)

    @cached_property
    def _small_candidates(self) -> list[small_shadows.Candidate]:
        assert self._close_input and self.predictor
        return small_shadows.predict_candidates(self._close_input, self.predictor)

    @cached_property
    def _medium_logits(self) -> tuple[DetectorInput, Floats]:
        assert self._close_input and self.predictor
        return medium_shadows.predict_logits(self._close_input, self.predictor)

    def _decode_logits(self, strokes: Mask, keep: Mask) -> Floats:
        assert self.predictor
        marks = np.dstack([strokes, keep])
        decode = partial(self.predictor.decode_logits, self.input.rgb, self._features, marks)
        logits = self._logits.get_or_compute(marks.tobytes(), decode)
        return np.where(self.input.nodata_mask, np.float32(-LOGIT_RANGE), logits)

    def compute_scores(
        self, strokes: Mask, keep: Mask, sensitivity: float, stroked_only: bool
    ) -> Floats:
        """Return the whole-frame scores. They and the marks have the shape of `input`."""
        if self.predictor:
            scores = self._threshold_logits(
                strokes, keep, _get_threshold(sensitivity), stroked_only
            )
            if self.predictor.detector.ACCEPTS_KEEP_MARKS:
                return scores
        else:
            scores = otsu.compute_otsu_scores(self.input)
        # Without support for keep marks, a mark deselects the component that contains it.
        detected = scores > 0
        is_stroked = select_components(detected, strokes)
        if stroked_only:
            return restrict_scores(scores, is_stroked)
        return restrict_scores(scores, is_stroked | detected & ~select_components(detected, keep))

    def _threshold_logits(
        self, strokes: Mask, keep: Mask, threshold: float, stroked_only: bool
    ) -> Floats:
        def apply_hysteresis(logits: Floats) -> Floats:
            scores = logits - threshold
            seeds = strokes if stroked_only else strokes | (scores > HYSTERESIS)
            candidates = (scores > 0) | (strokes & ~self.input.nodata_mask)
            return restrict_scores(scores, select_components(candidates, seeds))

        if not (strokes.any() or keep.any()):
            return apply_hysteresis(self._unmarked_logits)
        scores = apply_hysteresis(self._decode_logits(strokes, keep))
        if stroked_only:
            return scores
        # A mark affects all similar regions, but may deselect only the one that contains it.
        unmarked = apply_hysteresis(self._unmarked_logits)
        deselected = (unmarked > 0) & (scores <= 0)
        return np.where(deselected & ~select_components(deselected, keep), unmarked, scores)

    def detect_mask(
        self,
        strokes: Mask | None = None,
        keep: Mask | None = None,
        sensitivity: float = DEFAULT_OPTIONS.sensitivity,
        stroked_only: bool = False,
    ) -> Mask:
        """Return the plane's mask, which includes `strokes` and excludes `keep`."""
        mask = np.zeros(self.plane.shape, bool)
        input_strokes, input_keep = map(self.input.resize_marks, (strokes, keep))
        scores = self.compute_scores(input_strokes, input_keep, sensitivity, stroked_only)
        if self._close_input and not stroked_only:
            threshold, (image, logits) = _get_threshold(sensitivity), self._medium_logits
            small_shadows.add_candidates(mask, self._small_candidates, keep, threshold)
            medium_shadows.add_regions(mask, image, logits - threshold, scores, keep)
        for detector, region in self._get_stroke_detectors(scores, input_strokes):
            window_strokes, window_keep = map(detector.input.resize_marks, (strokes, keep))
            refined = detector.compute_scores(window_strokes, window_keep, sensitivity, True)
            detector.input.rasterize_scores(mask, refined)
            scores[region] = -0.5
        self.input.rasterize_scores(mask, scores)
        if strokes is not None:
            mask |= strokes
        if keep is not None:
            np.copyto(mask, False, where=keep)
        return mask

    def _get_stroke_detectors(
        self, scores: Floats, strokes: Mask
    ) -> list[tuple["ShadowDetector", Mask]]:
        """Return a detector for the window around each small stroked shadow, and that shadow."""
        if self.predictor is None or not strokes.any():
            return []
        _, labels = cv2.connectedComponents(select_components(scores > 0, strokes).view(np.uint8))
        shape, detectors, refinements = self.plane.shape, {}, []
        scale = np.divide(shape, scores.shape)
        for label, box in enumerate(find_objects(labels)[:_MAX_STROKE_WINDOWS], 1):
            center = scale * [(x.start + x.stop) / 2 for x in box]
            side = max(512, 4 * max(scale * [x.stop - x.start for x in box]))
            if side < max(shape) / 2:
                top, left = (max(0, int(x - side / 2)) for x in center)
                bottom, right = np.minimum(shape, center + side / 2).astype(int).tolist()
                key, window = (top, left, bottom, right), np.s_[top:bottom, left:right]
                cached = self._stroke_detectors.get(key)
                detectors[key] = cached or ShadowDetector(self.plane, self.predictor, window)
                refinements.append((detectors[key], labels == label))
        self._stroke_detectors = detectors
        return refinements


class PreviewDetector(ShadowDetector):
    """The whole-frame pass of another detector, rasterized on a subsampled copy of its plane."""

    def __init__(self, plane: Plane, full_size_detector: ShadowDetector) -> None:
        super().__init__(plane, full_size_detector.predictor)
        self._full_size_detector = full_size_detector

    def detect_mask(
        self,
        strokes: Mask | None = None,
        keep: Mask | None = None,
        sensitivity: float = DEFAULT_OPTIONS.sensitivity,
        stroked_only: bool = False,
    ) -> Mask:
        detector, mask = self._full_size_detector, np.zeros(self.plane.shape, bool)
        image = replace(
            detector.input, plane=self.plane, window=get_full_window(mask.shape), factor=1
        )
        input_strokes, input_keep = map(image.resize_marks, (strokes, keep))
        scores = detector.compute_scores(input_strokes, input_keep, sensitivity, stroked_only)
        image.rasterize_scores(mask, scores)
        return mask


def _get_threshold(sensitivity: float) -> float:
    return LOGIT_RANGE * (0.5 - sensitivity)
