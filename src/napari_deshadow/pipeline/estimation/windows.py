"""Estimate the gain patches of inference windows: downsample, predict, confine, upsample."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_deshadow.core import limits
from napari_deshadow.core.morphology import dilate_mask, find_bounding_box
from napari_deshadow.core.options import RemovalOptions
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.resampling import (
    downsample_mask,
    downsample_mean,
    resize_array,
    upsample_bilinear,
    upsample_nearest,
)
from napari_deshadow.core.types import (
    Array,
    Floats,
    Mask,
    Window,
    get_full_window,
    get_window_shape,
    intersect_windows,
    offset_window,
    pad_window,
    upscale_window,
)
from napari_deshadow.core.windowed import PlaneMask, WindowedArray, reduce_tiles
from napari_deshadow.models.devices import lock_device
from napari_deshadow.pipeline.correction import GainPatch
from napari_deshadow.pipeline.device_window import DevicePyramid, is_worth_uploading
from napari_deshadow.pipeline.estimation.color_fill import fill_clipped_color
from napari_deshadow.pipeline.estimation.confinement import compute_confinement
from napari_deshadow.pipeline.estimation.planning import InferenceWindow
from napari_deshadow.pipeline.estimation.thin_shadows import split_thin_shadows
from napari_deshadow.pipeline.gains import apply_patches
from napari_deshadow.pipeline.inpainting import find_nodata, inpaint_field
from napari_deshadow.pipeline.predictor import Prediction, Predictor

BATCH_PIXELS = 2**17
"""Equally shaped windows are batched up to this many IDB pixels."""


@dataclass(frozen=True)
class WindowPyramid:
    """An inference window's pixels, as the networks take them."""

    window: InferenceWindow
    levels: list[Floats]
    """sRGB in 0..1, from the upsampler's size down to the IDB's."""
    nodata_mask: Mask
    has_black_border: bool

    @classmethod
    def from_plane(cls, plane: Plane, window: InferenceWindow) -> "WindowPyramid | None":
        """Return None if the window holds no data."""
        rgb, missing = plane.downsample(window.factor, window.region)
        if (nodata_mask := find_nodata(rgb, missing)).all():
            return None
        levels = [inpaint_field(rgb, nodata_mask) if nodata_mask.any() else rgb]
        for _ in range(window.doublings):
            levels.append(downsample_mean(levels[-1], 2))
        return cls(window, levels, nodata_mask, bool((nodata_mask & ~missing).any()))

    @property
    def rgb(self) -> Floats:
        return self.levels[-1]

    def threshold_coverage(self, coverage: Floats) -> Mask:
        """Return the IDB's mask, which is inpainted into the no-data region as the image is."""
        if self.nodata_mask.any():
            fraction = downsample_mean(self.nodata_mask * np.float32(1), 2**self.window.doublings)
            coverage = inpaint_field(coverage[..., None], fraction == 1)[..., 0]
        return coverage >= 0.5


@dataclass(frozen=True)
class WindowEstimator:
    plane: Plane
    mask: PlaneMask
    options: RemovalOptions
    predictor: Predictor
    check_cancelled: Callable[[], object] = lambda: None

    def estimate_patches(
        self, windows: Sequence[InferenceWindow], earlier: Sequence[GainPatch]
    ) -> list[list[GainPatch]]:
        """Return each window's patches. It sees the `earlier` patches, not the other windows'."""
        patches: dict[InferenceWindow, list[GainPatch]] = {window: [] for window in windows}
        batches: dict[object, list[tuple[WindowPyramid, Mask, Mask]]] = defaultdict(list)
        thin_tiles = {}

        def run_batch(batch: list[tuple[WindowPyramid, Mask, Mask]]) -> None:
            pyramids, masks, occupied_masks = zip(*batch, strict=True)
            batch.clear()
            for x, patch in zip(
                pyramids, self._run_on_host(pyramids, masks, occupied_masks), strict=True
            ):
                patches[x.window].append(patch)

        def submit_window(window: InferenceWindow) -> None:
            coverage, occupied = self._downsample_mask(window)
            thin, thin_tiles[window] = split_thin_shadows(window, coverage, occupied)
            coverage, occupied = coverage * ~thin, occupied & ~thin
            if self.options.confine and not occupied.any():
                return
            plane = self._apply_earlier(earlier, window.region)
            if patch := self._run_on_device(plane, window, coverage >= 0.5, occupied):
                patches[window].append(patch)
            elif pyramid := WindowPyramid.from_plane(plane, window):
                batch = batches[pyramid.nodata_mask.shape, window.doublings]
                batch.append((pyramid, pyramid.threshold_coverage(coverage), occupied))
                if (len(batch) + 1) * coverage.size > BATCH_PIXELS:
                    run_batch(batch)

        for window in windows:
            submit_window(window)
        for batch in filter(None, batches.values()):
            run_batch(batch)
        for window, tiles in thin_tiles.items():
            if tiles:
                tile_patches = self.estimate_patches(tiles, [*earlier, *patches[window]])
                patches[window] += [patch for group in tile_patches for patch in group]
        return list(patches.values())

    def _apply_earlier(self, patches: Sequence[GainPatch], region: Window) -> Plane:
        """Return the plane with `patches` applied as it is read, which needs no working copy."""
        if not (patches := [x for x in patches if intersect_windows(x.window, region)]):
            return self.plane

        def read_window(window: Window) -> Array:
            crop = self.plane.crop(window)
            crop = crop.replace_pixels(crop.pixels.copy())
            apply_patches(crop, window, patches, str(self.predictor.device))
            return np.asanyarray(crop.source)

        return replace(self.plane, source=WindowedArray(self.plane.source.shape, read_window))

    def _downsample_mask(self, window: InferenceWindow) -> Sequence[Array]:
        """Return each IDB pixel's masked fraction, and whether any of it is masked."""
        step = window.step
        stride = max(x for x in range(1, max(2, step // 4 + 1)) if step % x == 0)

        def reduce_tile(tile: Window) -> tuple[Floats, Mask]:
            mask = self.mask[tile]
            if window.owned_cells is not None:
                relative = offset_window(tile, window.region)
                mask = mask & upsample_nearest(window.owned_cells, window.cell_size, relative)
            samples = mask[::stride, ::stride].astype(np.float32)
            return downsample_mean(samples, step // stride), downsample_mask(mask, step)

        return reduce_tiles(self.mask, window.region, step, reduce_tile)

    def _predict_gains(
        self,
        pyramids: Sequence[WindowPyramid | DevicePyramid],
        masks: Sequence[Mask],
        occupied_masks: Sequence[Mask],
    ) -> list[tuple[Prediction, Floats]]:
        """Return each window's prediction, and the fraction of its gain to apply."""
        self.check_cancelled()
        sites = list(self.predictor.model.idb.sabs) if self.options.sab_masks else []
        images, results = [pyramid.rgb for pyramid in pyramids], []
        predictions = self.predictor.predict_gains(images, masks, self.options.iterations, sites)
        for pyramid, prediction, occupied in zip(
            pyramids, predictions, occupied_masks, strict=True
        ):
            window, weight = pyramid.window, np.ones(occupied.shape, np.float32)
            if self.options.confine:
                weight = compute_confinement(prediction.log_gain, occupied, _get_margin(window))
            log_gain = fill_clipped_color(pyramid.rgb, prediction.log_gain)
            prediction = Prediction(log_gain, prediction.soft_mask * weight, prediction.sab_masks)
            if window.blend_weight is not None:
                weight = weight * resize_array(window.blend_weight, weight.shape)
            results.append((prediction, weight))
        return results

    def _run_on_host(
        self, pyramids: Sequence[WindowPyramid], masks: Sequence[Mask], occupied: Sequence[Mask]
    ) -> list[GainPatch]:
        predictions, weights = zip(*self._predict_gains(pyramids, masks, occupied), strict=True)
        gains, regions = [x.log_gain for x in predictions], [weight > 0 for weight in weights]
        doublings, predictor = pyramids[0].window.doublings, self.predictor
        seam_level = predictor.get_seam_level([x.shape[:2] for x in pyramids[0].levels])
        for level in range(doublings, -1, -1):
            images = [pyramid.levels[level] for pyramid in pyramids]
            if level < doublings:
                self.check_cancelled()
                regions = [dilate_mask(x, 4) for x in regions]  # the next doubling's context
                gains = predictor.upsample_gains(images, gains, regions)
                shape = gains[0].shape
                regions = [
                    upsample_bilinear(x.view(np.uint8), 2, shape) > 0 for x in regions if level
                ]
            if level == seam_level:
                gains = predictor.correct_seams(images, gains, weights)
        patches = []
        for pyramid, prediction, weight, gain in zip(
            pyramids, predictions, weights, gains, strict=True
        ):
            pyramid.levels.clear()  # before the patch is cropped, to lower the peak memory
            gain *= upsample_bilinear(weight, 2**doublings, gain.shape)[..., None]
            window, has_border = pyramid.window, pyramid.has_black_border
            patches.append(self._create_patch(window, gain, prediction, weight, has_border))
        return patches

    def _run_on_device(
        self, plane: Plane, window: InferenceWindow, mask: Mask, occupied: Mask
    ) -> GainPatch | None:
        """Return None if the window is better resampled on the host."""
        device, shape = self.predictor.device, get_window_shape(window.region)
        if not is_worth_uploading(window.region, str(device)) or limits.is_large(shape):
            return None
        if math.prod(mask.shape) * 4 <= BATCH_PIXELS:  # faster in a batch
            return None
        crop = plane.crop(window.region)  # before locking, since a lazy read may need the device
        with lock_device(device):
            if not (pyramid := DevicePyramid.from_crop(crop, window, device)):
                return None
            [(prediction, weight)] = self._predict_gains([pyramid], [mask], [occupied])
            log_gain = pyramid.upsample_gain(self.predictor, prediction.log_gain, weight)
        return self._create_patch(window, log_gain, prediction, weight)

    def _create_patch(
        self,
        window: InferenceWindow,
        log_gain: Floats,
        prediction: Prediction,
        weight: Floats,
        preserves_black: bool = False,
    ) -> GainPatch:
        """Crop the fields to the bounding box of their nonzero values."""
        box = find_bounding_box((weight > 0) | (prediction.soft_mask > 0))
        if box is None or prediction.sab_masks:
            box = get_full_window(weight.shape)
        box = pad_window(box, 1, weight.shape)
        region = upscale_window(box, window.step, get_window_shape(window.region))
        log_gain = log_gain[upscale_window(box, 2**window.doublings, log_gain.shape)]
        # With a margin below one IDB pixel, the weight would spread past `max_distance`.
        is_clipped = self.options.confine and _get_margin(window) < 0
        return GainPatch(
            offset_window(region, window.region, 1),
            window.factor,
            self.plane.reduce_channels(log_gain).copy(),
            prediction.soft_mask[box],
            window.step,
            prediction.sab_masks,
            preserves_black,
            self.mask if is_clipped else None,
        )


def _get_margin(window: InferenceWindow) -> float:
    """Return `max_distance` in IDB pixels, less the spread of downsampling and upsampling."""
    return window.max_distance / window.step - (2.9 if window.step > 1 else 0)
