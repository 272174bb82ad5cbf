"""Sample batches from the banks, with static shapes and no host synchronization."""

import math
from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
import torch
from images import map_threads
from stages import SPOT_BATCH, BatchSpec
from torch import Tensor
from torch.nn import functional as F

from napari_deshadow.datasets.augment import Batch, augment_pixels
from napari_deshadow.datasets.batch_rng import BatchRNG
from napari_deshadow.pipeline.detection import proposals

BankGetter = Callable[[str], Tensor]
CROP_RANGES = {
    "srd": ((0.55, 1.5), 0.6),
    "renders": ((0.65, 1.1), 0.35),
    "faces": ((0.6, 1.1), 0.15),
    "grounds": ((0.65, 1.1), 0.75),
    "drawn": ((0.6, 1.1), 0.4),
    "pages": ((0.6, 1.1), 0.5),
    "clothes": ((0.65, 1.2), 0.4),
    "things": ((0.7, 1.2), 0.6),
}
"""Per bank: the range of a crop's side over the short side, and the probability of rotation."""
DEFAULT_CROP_RANGE = (0.65, 1.2), 0.25
NATIVE_SRD_RANGE = 0.4, 0.95
"""For crops of 512 pixels: native resolution, or enlarged as a substitute for larger photos."""
SHADOW_STRENGTHS = {"faint_renders": (0.25, 0.65), "lit_renders": (0, 0)}
"""Renders under a fill light, and with no shadow, so that an object does not imply a shadow."""
FIGURE_INTENSITY = 0.3


def convert_to_uint8(tensor: Tensor) -> Tensor:
    return (tensor.nan_to_num(0).clamp(0, 1) * 255).round().byte()


def get_bank_name(source: str) -> str:
    return "renders" if source in SHADOW_STRENGTHS else source


def sample_crops(
    bank: Tensor, count: int, size: int, side_range: tuple[float, float], rotation_rate: float
) -> Tensor:
    """Return float crops (count, C, size, size) in 0..1, randomly mirrored and rotated."""
    samples = bank[torch.randint(len(bank), [count], device=bank.device)].float()
    rng, (rows, columns) = BatchRNG(None, samples), bank.shape[2:]
    side, aspect = (
        rng.draw_uniform(*side_range) * min(rows, columns),
        rng.draw_log_uniform(0.85, 1.18),
    )
    half_width = (side * aspect / columns).clamp(max=1)
    half_height = (side / aspect / rows).clamp(max=1)
    angle = rng.draw_uniform(1, 4).floor() * rng.draw_bernoulli(rotation_rate) * (math.pi / 2)
    angle = angle + rng.draw_normal(0.18) * rng.draw_bernoulli(0.25)
    supersampling = 2 if min(side_range[1], 1) * min(rows, columns) > 1.6 * size else 1
    # Elementwise, because `affine_grid` uses a matrix product, where TF32 would move the grid.
    length = supersampling * size
    axis = (2 * torch.arange(length, device=bank.device) + 1) / length - 1
    u, v = axis * torch.where(rng.draw_bernoulli(0.5), -1, 1), axis[:, None]
    x = half_width * (angle.cos() * u - angle.sin() * v) + (1 - half_width) * rng.draw_uniform(
        -1, 1
    )
    y = half_height * (angle.sin() * u + angle.cos() * v) + (1 - half_height) * rng.draw_uniform(
        -1, 1
    )
    grid = torch.stack([x[:, 0], y[:, 0]], -1)
    mode = "bilinear" if supersampling > 1 else "bicubic"
    crops = F.grid_sample(samples, grid, mode, "reflection", align_corners=False)
    return F.avg_pool2d(crops, supersampling).div_(255).clamp_(0, 1)


def sample_source(
    get_bank: BankGetter, source: str, count: int, size: int, is_native: bool
) -> Tensor:
    bank_name = get_bank_name(source)
    side_range, rotation_rate = CROP_RANGES.get(bank_name, DEFAULT_CROP_RANGE)
    if is_native:
        side_range = NATIVE_SRD_RANGE if source == "srd" else side_range
        side_range = side_range[0] * size / 512, side_range[1] * size / 512
    if size < 128:  # the close windows of small and thin shadows
        side_range = 0.42 * side_range[0], 0.42 * side_range[1]
    crops = sample_crops(get_bank(bank_name), count, size, side_range, rotation_rate)
    if source in SHADOW_STRENGTHS:
        strength = BatchRNG(None, crops).draw_uniform(*SHADOW_STRENGTHS[source])
        crops[:, :3] = crops[:, 3:6].lerp(crops[:, :3], strength)
        crops[:, 6:7] *= strength > 0
    return crops


def sample_batch(
    get_bank: BankGetter,
    spec: BatchSpec,
    size: int,
    srd_intensity: float | Tensor = 1.0,
    augment: Callable[..., Batch] = augment_pixels,
    is_native: bool = False,
) -> Batch:
    """Return an augmented batch, in the order of `spec`. `augment` may be a compiled version.

    With `is_native`, the magnification does not depend on `size`.
    """
    sources = [*spec.pairs.items(), *spec.hosts.items()]
    groups = [sample_source(get_bank, source, count, size, is_native) for source, count in sources]
    intensities = {"srd": srd_intensity, "figures": FIGURE_INTENSITY}
    intensity = [
        torch.ones_like(group[:, :1, :1, :1]) * intensities.get(source, 1)
        for (source, _), group in zip(sources, groups, strict=True)
    ]
    crops, host_count = torch.cat(groups), sum(spec.hosts.values())
    silhouettes = get_bank("srd")[:, 6:7, ::2, ::2]  # real outlines for the synthetic shadows
    crops[-host_count:, 6:7] = sample_crops(silhouettes, host_count, size, (0.7, 1.45), 0.75)
    return augment(crops, len(crops) - host_count, spec.augmentation, None, torch.cat(intensity))


def build_spot_bank(get_bank: BankGetter, batch_count: int) -> Tensor:
    """Return windows (N, 5, SIDE, SIDE) of image, mask and ignore weight around dark spots."""

    def crop_windows(sample: np.ndarray) -> list[np.ndarray]:
        image = np.ascontiguousarray(sample[..., :3], np.float32) / 255
        boxes = [
            proposals.get_proposal_window(x, image.shape[:2])
            for x in proposals.propose_dark_blobs(image, 7)[:5]
        ]
        return [cv2.resize(sample[box], (proposals.SIDE,) * 2) for box in boxes]

    get_bank, samples = cache(get_bank), []
    for _ in range(batch_count):
        batch = sample_batch(get_bank, SPOT_BATCH, 256)
        planes = convert_to_uint8(torch.cat([batch.image, batch.true_mask, batch.ignore_weight], 1))
        samples.extend(planes.permute(0, 2, 3, 1).contiguous().cpu().numpy())
    windows = [window for group in map_threads(crop_windows, samples) for window in group]
    return torch.from_numpy(np.stack(windows)).permute(0, 3, 1, 2)


def sample_spots(bank: Tensor, count: int) -> Batch:
    windows = bank[torch.randint(len(bank), [count], device=bank.device)][:, :5] / 255
    windows = torch.cat([x.rot90(turns, (2, 3)) for turns, x in enumerate(windows.chunk(4))])
    image, mask, ignore = windows.split([3, 1, 1], 1)
    return Batch(image, image, mask.round(), mask, mask, ignore * (1 - mask.round()), 0)


def append_mosaics(batch: Batch) -> Batch:
    """Add 2x2 and 4x4 mosaics of the batch's samples, which show shadows at smaller scales.

    Some repeat one sample, so that a periodic scene is not taken for a printed pattern.
    """
    planes = torch.cat(batch[:-1], 1)
    groups, (sample_count, channel_count, size, _) = [planes], planes.shape
    for side in (2, 4):
        count = 1 + sample_count // (12 * side)
        indices = torch.randint(sample_count, [count, side, side], device=planes.device)
        is_repeated = torch.rand(count, 1, 1, device=planes.device) < 0.4
        indices = torch.where(is_repeated, indices[:, :1, :1], indices).flatten()
        tiles = F.avg_pool2d(planes[indices], side).unflatten(0, (count, side, side))
        groups.append(tiles.permute(0, 3, 1, 4, 2, 5).reshape(count, channel_count, size, size))
    image, target, true_mask, mask, strokes, ignore = torch.cat(groups).split([3, 3, 1, 1, 1, 1], 1)
    true_mask = true_mask.round()
    return Batch(image, target, true_mask, mask, strokes.round(), ignore * (1 - true_mask), 0)
