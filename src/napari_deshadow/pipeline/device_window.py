"""Resample and composite a large window on a CUDA device, instead of on the host."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_deshadow.core.plane import Plane
from napari_deshadow.core.types import (
    Array,
    Floats,
    Window,
    downscale_window,
    get_window_shape,
    intersect_windows,
    offset_window,
    pad_window,
)
from napari_deshadow.models import fields
from napari_deshadow.models.devices import lock_device
from napari_deshadow.pipeline.correction import GainPatch
from napari_deshadow.pipeline.estimation.planning import InferenceWindow
from napari_deshadow.pipeline.inpainting import find_nodata
from napari_deshadow.pipeline.predictor import Predictor

MIN_PIXELS = 2**18
"""Smaller windows are faster on the host."""


def is_worth_uploading(window: Window, device: str) -> bool:
    return device.startswith("cuda") and math.prod(get_window_shape(window)) >= MIN_PIXELS


def _is_supported(plane: Plane) -> bool:
    """Linear, float and incomplete data are handled on the host."""
    is_integer = plane.pixels.dtype in (np.uint8, np.uint16)
    return is_integer and not plane.linear and plane.find_missing() is None


def _upload_array(array: Array, device: str | torch.device) -> Tensor:
    """Return (rows, columns[, channels]) as float32 (1, channels, rows, columns)."""
    source = torch.from_numpy(np.require(np.atleast_3d(array), requirements=["C", "W"]))
    return source.pin_memory().to(device).float().permute(2, 0, 1)[None].contiguous()


def _download_tensor(tensor: Tensor) -> Tensor:
    """Return (1, C, H, W) as (H, W, C) in pinned host memory, which transfers fastest."""
    pixels = tensor[0].permute(1, 2, 0).contiguous()
    return torch.empty(pixels.shape, dtype=pixels.dtype, pin_memory=True).copy_(pixels)


def _downsample_mean(image: Tensor, factor: int) -> Tensor:
    rows, columns = image.shape[-2:]
    padded = F.pad(image, (0, -columns % factor, 0, -rows % factor), "replicate")
    return F.avg_pool2d(padded, factor)


def _upsample_bilinear(field: Tensor, factor: int) -> Tensor:
    return fields.resize(field, [factor * size for size in field.shape[-2:]])


@dataclass(frozen=True)
class DevicePyramid:
    """The counterpart of `WindowPyramid`. Use it while holding the device's lock."""

    window: InferenceWindow
    levels: list[Tensor]
    """sRGB in 0..1, from the upsampler's size down to the IDB's."""
    rgb: Floats
    """The last level, on the host."""

    @classmethod
    def from_crop(
        cls, crop: Plane, window: InferenceWindow, device: torch.device
    ) -> "DevicePyramid | None":
        """`crop` holds the pixels of `window`. Returns None for data that need the host."""
        if not _is_supported(crop):
            return None
        pixels = _upload_array(crop.colors, device)
        scaled = pixels.sub_(crop.black).div_(crop.white - crop.black).clamp_(0, 1)
        levels = [_downsample_mean(scaled, window.factor).expand(-1, 3, -1, -1)]
        brightest = levels[0][0].amax(0)
        if not torch.cat([brightest[0], brightest[-1], brightest[:, 0], brightest[:, -1]]).all():
            rgb = _download_tensor(levels[0]).numpy()
            if find_nodata(rgb, np.zeros(rgb.shape[:2], bool)).any():
                return None
        for _ in range(window.doublings):
            levels.append(_downsample_mean(levels[-1], 2))
        return cls(window, levels, _download_tensor(levels[-1]).numpy())

    def upsample_gain(self, predictor: Predictor, log_gain: Floats, weight: Floats) -> Floats:
        """Return the IDB's `log_gain` at the first level's size, multiplied by `weight`."""
        gain, weights = predictor.to_tensor(log_gain), predictor.to_tensor(weight)
        seam_level = predictor.get_seam_level([x.shape[2:] for x in self.levels])
        for level, image in reversed(list(enumerate(self.levels))):
            if level < self.window.doublings:
                gain = predictor.upsample_gain(image, gain)
            if level == seam_level:
                gain = predictor.correct_seam(image, gain, weights)
        weights = _upsample_bilinear(weights, 2**self.window.doublings)
        return _download_tensor(gain * weights[..., : gain.shape[2], : gain.shape[3]]).numpy()


def apply_patch(
    plane: Plane, window: Window, patch: GainPatch, device: str, max_log_gain: float
) -> bool:
    """Apply `patch` to `plane`, which holds `window`. Returns False if it needs the host."""
    overlap = intersect_windows(window, patch.window)
    if not (overlap and is_worth_uploading(overlap, device)):
        return False
    crop = plane.crop(offset_window(overlap, window))
    if patch.preserves_black or patch.support is not None or not _is_supported(crop):
        return False
    target = offset_window(overlap, patch.window)
    cells = pad_window(downscale_window(target, patch.scale), 1, patch.log_gain.shape)
    rows, columns = (
        slice(x.start - cell.start * patch.scale, x.stop - cell.start * patch.scale)
        for x, cell in zip(target, cells, strict=True)
    )
    with lock_device(torch.device(device)):
        log_gain = _upload_array(crop.reduce_channels(patch.log_gain[cells]), device)
        growth = log_gain.clamp_(-max_log_gain, max_log_gain).expm1_()
        pixels, output = _upload_array(crop.colors, device), torch.from_numpy(crop.colors)
        change = (pixels - (crop.black - fields.OFFSET * (crop.white - crop.black))).relu_()
        change *= _upsample_bilinear(growth, patch.scale)[..., rows, columns]
        result = change.add_(pixels).clamp_(0, torch.iinfo(output.dtype).max).round_()
        output.copy_(_download_tensor(result.to(output.dtype)))
    return True
