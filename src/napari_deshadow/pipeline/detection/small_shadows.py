"""Shadows too small for the whole-frame pass: the detector classifies each proposal up close."""

import numpy as np

from napari_deshadow.core.morphology import select_components
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.types import Floats, Mask
from napari_deshadow.pipeline.detection.inputs import DetectorInput, restrict_scores
from napari_deshadow.pipeline.detection.proposals import (
    CONTEXT,
    SIDE,
    get_proposal_window,
    propose_dark_blobs,
)
from napari_deshadow.pipeline.predictor import Predictor

MIN_SIZE = 16
"""In the plane's pixels. In a smaller blob, a shadow cannot be distinguished from a stone."""
MIN_MEAN_LOGIT = 3.0
"""A blob's logits must exceed the threshold by this much on average."""
FIRST_BATCH_SIZE, BATCH_SIZE = 8, 24
MIN_ACCEPTANCE_RATE = 1 / 8
"""The next batch of proposals is classified only if this fraction of the last were shadows."""

Candidate = tuple[DetectorInput, Floats]
"""A proposal's window and its logits."""


def predict_candidates(close_input: DetectorInput, predictor: Predictor) -> list[Candidate]:
    """Classify the proposals that are found in `close_input`."""
    scale = np.divide(close_input.plane.shape, close_input.nodata_mask.shape)
    proposals = propose_dark_blobs(close_input.rgb, max(4, MIN_SIZE / scale[0]))
    octaves, candidates = np.log2(proposals[:, 2]).astype(int), []
    for octave in np.unique(octaves):  # separately, or the texture's blobs would displace the rest
        pending, count = proposals[octaves == octave] * scale[[0, 1, 0]], FIRST_BATCH_SIZE
        while len(pending):
            candidates += (batch := _predict_batch(pending[:count], close_input.plane, predictor))
            if np.mean([_is_confident(logits) for _, logits in batch]) < MIN_ACCEPTANCE_RATE:
                break
            pending, count = pending[count:], BATCH_SIZE
    return candidates


def _predict_batch(proposals: Floats, plane: Plane, predictor: Predictor) -> list[Candidate]:
    windows = [get_proposal_window(proposal, plane.shape) for proposal in proposals]
    inputs = [DetectorInput.from_plane(plane, SIDE, window).resize(SIDE) for window in windows]
    outputs = zip(proposals, inputs, predictor.predict_logits([x.rgb for x in inputs]), strict=True)
    return [(image, _isolate_blob(proposal, image, logits)) for proposal, image, logits in outputs]


def _isolate_blob(proposal: Floats, image: DetectorInput, logits: Floats) -> Floats:
    """Keep only the component at `proposal`, and none if it extends too far to be small."""
    center = [
        (position - x.start) / (x.stop - x.start)
        for position, x in zip(proposal, image.window, strict=False)
    ]
    rows, columns = np.ogrid[:SIDE, :SIDE]
    distance = np.hypot(rows / SIDE - center[0], columns / SIDE - center[1])
    region = select_components((logits > 0) & ~image.nodata_mask, distance < 0.25 / CONTEXT)
    return restrict_scores(logits, region & (distance[region].max(initial=0) < 1.5 / CONTEXT))


def _is_confident(logits: Floats, threshold: float = 0) -> bool:
    return bool(logits.max() > 0 and logits[logits > 0].mean() > MIN_MEAN_LOGIT + threshold)


def add_candidates(
    mask: Mask, candidates: list[Candidate], keep: Mask | None, threshold: float
) -> None:
    """Add to a plane's `mask` the confident candidates that contain no `keep` mark."""
    for image, logits in candidates:
        if _is_confident(logits, threshold) and not image.resize_marks(keep)[logits > 0].any():
            image.rasterize_scores(mask, logits)
