"""`Correction`: the gain of a plane as low-resolution patches, never a full-size float array."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import cv2
import numpy as np

from napari_deshadow.core.resampling import downsample_mask, sample_bilinear
from napari_deshadow.core.types import (
    Array,
    Floats,
    Mask,
    Window,
    downscale_window,
    get_full_window,
    intersect_windows,
    pad_window,
    upscale_window,
)
from napari_deshadow.core.windowed import PlaneMask

MIN_SOFT_MASK = 1 / 255
"""The soft mask's floor wherever the gain is nonzero. It survives quantization to 8 bits."""


@dataclass(frozen=True, eq=False)
class GainPatch:
    """Multiplies ``pixel + OFFSET``, in gamma-encoded units, by ``exp(log_gain)``."""

    window: Window
    scale: int
    """Plane pixels per element of `log_gain`, along each axis."""
    log_gain: Floats
    """(rows, columns, 3), or one channel for a gray plane."""
    soft_mask: Floats
    mask_scale: int
    """Plane pixels per element of `soft_mask` and `sab_masks`; a multiple of `scale`."""
    sab_masks: dict[str, Floats] = field(default_factory=dict)
    preserves_black: bool = False
    """Pure black is a no-data border here, and stays black."""
    support: PlaneMask | None = None
    """If given, only these pixels of the plane change."""
    refine: Callable[["GainPatch", Window], "GainPatch"] | None = None
    """Given this patch and a tile of a large plane, returns that part at a finer scale."""

    def __post_init__(self) -> None:
        has_gain = reduce(np.logical_or, np.moveaxis(self.log_gain != 0, -1, 0))
        floor = downsample_mask(has_gain, self.mask_scale // self.scale) * np.float32(MIN_SOFT_MASK)
        object.__setattr__(self, "soft_mask", np.maximum(self.soft_mask, floor))


@dataclass(frozen=True, eq=False)
class Correction:
    patches: tuple[GainPatch, ...] = ()
    compute_patches: Callable[[Window], Sequence[GainPatch]] | None = None
    """Returns further patches for a window, where there are too many to hold."""
    device: str = "cpu"
    """Where the patches were estimated, and where large ones are applied."""

    def get_patches(self, window: Window) -> list[GainPatch]:
        """Return the patches that intersect `window`, in the order of application."""
        patches = (*self.patches, *(self.compute_patches(window) if self.compute_patches else ()))
        return [patch for patch in patches if intersect_windows(patch.window, window)]

    def subsample(self, shape: tuple[int, ...], step: int) -> "Correction":
        """Return the correction of ``pixels[::step, ::step]``, for a plane of `shape`."""
        rows, columns = (np.arange(0, size, step) for size in shape)
        patch = _merge_patches(self.get_patches(get_full_window(shape)), rows, columns)
        return Correction((patch,))

    def blur_gain(self, shape: tuple[int, ...], radius: int) -> "Correction":
        """Return the correction after a smooth blur that extends 1.5 `radius` pixels."""
        scale = max(1, radius // 6)
        cell_radius = round(radius / scale)

        def blur_field(values: Floats) -> Floats:
            for size in (2 * cell_radius + 1, cell_radius | 1):
                values = cv2.blur(values, (size, size))
            return np.where(np.abs(values) < 1e-5, np.float32(0), values)  # rounding residue

        def compute_patches(window: Window) -> list[GainPatch]:
            padded = pad_window(window, (2 * cell_radius + 2) * scale, shape)
            cells = downscale_window(padded, scale)
            padded = upscale_window(cells, scale, shape)
            if not (patches := self.get_patches(padded)):
                return []
            rows, columns = (
                np.minimum((np.arange(x.start, x.stop) + 0.5) * scale - 0.5, size - 1)
                for x, size in zip(cells, shape, strict=True)
            )
            patch = _merge_patches(patches, rows, columns)
            log_gain, soft_mask = blur_field(patch.log_gain), blur_field(patch.soft_mask).clip(0, 1)
            fields = log_gain, soft_mask, scale, patch.sab_masks, patch.preserves_black
            return [GainPatch(padded, scale, *fields)]

        return Correction((), compute_patches)

    def restrict_to_region(self, region: Mask, cell_size: int) -> "Correction":
        """Return the correction inside `region`, a grid of `cell_size` pixels, and zero outside."""

        def restrict_field(values: Floats, window: Window, scale: int) -> Floats:
            rows, columns = (
                (x.start + np.arange(count) * scale) // cell_size
                for x, count in zip(window, values.shape, strict=False)
            )
            inside = region[rows][:, columns]
            return values * (inside if values.ndim == 2 else inside[..., None])

        def restrict_patch(patch: GainPatch) -> GainPatch:
            if region[downscale_window(patch.window, cell_size)].all():
                return patch
            mask_grid = patch.window, patch.mask_scale
            return replace(
                patch,
                log_gain=restrict_field(patch.log_gain, patch.window, patch.scale),
                soft_mask=restrict_field(patch.soft_mask, *mask_grid),
                sab_masks={k: restrict_field(x, *mask_grid) for k, x in patch.sab_masks.items()},
            )

        def restrict_patches(patches: Sequence[GainPatch]) -> tuple[GainPatch, ...]:
            inside = (x for x in patches if region[downscale_window(x.window, cell_size)].any())
            return tuple(map(restrict_patch, inside))

        if not self.compute_patches:
            return replace(self, patches=restrict_patches(self.patches))
        return Correction((), lambda x: restrict_patches(self.get_patches(x)), self.device)

    def append_patches(self, other: "Correction") -> "Correction":
        if not (self.compute_patches or other.compute_patches):
            return replace(self, patches=self.patches + other.patches)
        return Correction((), lambda x: self.get_patches(x) + other.get_patches(x), self.device)


def _merge_patches(patches: Sequence[GainPatch], rows: Array, columns: Array) -> GainPatch:
    """Sample `patches` at the plane coordinates `rows` x `columns`, into one patch of scale 1."""
    shape = len(rows), len(columns)
    log_gain, soft_mask = np.zeros((*shape, 3), np.float32), np.zeros(shape, np.float32)
    sab_masks = {site: np.zeros_like(soft_mask) for x in patches[:1] for site in x.sab_masks}
    for patch in patches:
        row_span, column_span = (
            slice(*np.searchsorted(positions, (x.start - 0.5, x.stop - 0.5)))
            for positions, x in zip((rows, columns), patch.window, strict=True)
        )
        box = row_span, column_span
        if not soft_mask[box].size:
            continue
        offsets = (
            rows[row_span] - patch.window[0].start,
            columns[column_span] - patch.window[1].start,
        )
        gain_indices, mask_indices = (
            [(x + 0.5) / scale - 0.5 for x in offsets] for scale in (patch.scale, patch.mask_scale)
        )
        log_gain[box] += sample_bilinear(patch.log_gain, *gain_indices)
        fields = [(soft_mask, patch.soft_mask)]
        for output, values in fields + [(x, patch.sab_masks[k]) for k, x in sab_masks.items()]:
            np.maximum(output[box], sample_bilinear(values, *mask_indices), out=output[box])
    preserves_black = any(patch.preserves_black for patch in patches)
    return GainPatch(get_full_window(shape), 1, log_gain, soft_mask, 1, sab_masks, preserves_black)
