"""Estimate the correction of a selection, window by window."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from napari_deshadow.core import limits
from napari_deshadow.core.cache import LruCache
from napari_deshadow.core.options import RemovalOptions
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.types import (
    Progress,
    Window,
    ignore_progress,
    intersect_windows,
    pad_window,
)
from napari_deshadow.core.windowed import PlaneMask, preload_window
from napari_deshadow.pipeline.correction import Correction, GainPatch
from napari_deshadow.pipeline.estimation import planning
from napari_deshadow.pipeline.estimation.planning import InferenceWindow
from napari_deshadow.pipeline.estimation.refinement import refine_patch
from napari_deshadow.pipeline.estimation.windows import WindowEstimator
from napari_deshadow.pipeline.predictor import Predictor
from napari_deshadow.pipeline.selection import Selection

MAX_SEQUENTIAL_WINDOWS = 32
"""Each of the largest windows sees those before it corrected. The rest see only these."""
_MAX_CACHED_WINDOWS = 512


def estimate_shadow_correction(
    plane: Plane,
    selection: Selection,
    options: RemovalOptions,
    predictor: Predictor,
    progress: Progress = ignore_progress,
) -> Correction:
    """On a large plane, all but the sequential windows are estimated when they are applied."""
    if options.confine:
        large_windows, small_windows = planning.plan_windows(selection.mask)
    else:
        large_windows, small_windows = [planning.plan_whole_frame(plane.shape)], []
    sequential = large_windows[:MAX_SEQUENTIAL_WINDOWS]
    independent = large_windows[MAX_SEQUENTIAL_WINDOWS:] + small_windows
    is_deferred, patches = limits.is_large(plane.shape), list[GainPatch]()
    batches = [[x] for x in sequential] + [independent] * bool(independent and not is_deferred)
    estimator = WindowEstimator(plane, selection.mask, options, predictor)
    for number, windows in enumerate(batches):
        reporting = replace(estimator, check_cancelled=partial(progress, number / len(batches)))
        patches += _flatten_groups(reporting.estimate_patches(windows, tuple(patches)))
    if not is_deferred:
        return Correction(tuple(patches), device=str(predictor.device))
    refine = partial(refine_patch, plane, predictor)
    refinable = tuple(replace(patch, refine=refine) for patch in patches)
    tile_mask = selection.tile_mask if options.confine else None
    deferred = _DeferredPatches(estimator, independent, tile_mask, patches)
    return Correction(refinable, deferred.compute_patches, str(predictor.device))


def _flatten_groups(groups: Sequence[Sequence[GainPatch]]) -> list[GainPatch]:
    return [patch for group in groups for patch in group]


class _DeferredPatches:
    """Estimates independent windows on demand. A cache serves those that span several chunks."""

    def __init__(
        self,
        estimator: WindowEstimator,
        windows: list[InferenceWindow],
        tile_mask: PlaneMask | None,
        earlier: list[GainPatch],
    ) -> None:
        self._estimator, self._windows = estimator, windows
        self._tile_mask, self._earlier = tile_mask, earlier
        self._cache: LruCache[list[GainPatch]] = LruCache(_MAX_CACHED_WINDOWS)

    def compute_patches(self, region: Window) -> list[GainPatch]:
        windows = [x for x in self._windows if intersect_windows(x.region, region)]
        patches = self._estimate_windows(windows, self._estimator.mask, region)
        if self._tile_mask is not None:
            windows = planning.plan_small_windows(self._tile_mask, region)
            patches += self._estimate_windows(windows, self._tile_mask, region)
        return patches

    def _estimate_windows(
        self, windows: list[InferenceWindow], mask: PlaneMask, region: Window
    ) -> list[GainPatch]:
        def get_key(window: InferenceWindow) -> tuple[object, ...]:
            cells = None if window.owned_cells is None else window.owned_cells.tobytes()
            return *((x.start, x.stop) for x in window.region), cells

        groups = {window: self._cache.get(get_key(window)) for window in windows}
        if pending := [window for window, group in groups.items() if group is None]:
            plane = self._estimator.plane
            padded = pad_window(region, 2 * planning.MAX_SMALL_SIZE, plane.shape)
            source, mask = (preload_window(x, padded, x[padded]) for x in (plane.source, mask))
            estimator = replace(self._estimator, plane=replace(plane, source=source), mask=mask)
            refine = partial(refine_patch, plane, estimator.predictor)
            estimated = estimator.estimate_patches(pending, self._earlier)
            for window, group in zip(pending, estimated, strict=True):
                groups[window] = [replace(patch, refine=refine) for patch in group]
        return _flatten_groups(
            [
                self._cache.get_or_compute(get_key(k), partial(list, x or ()))
                for k, x in groups.items()
            ]
        )
