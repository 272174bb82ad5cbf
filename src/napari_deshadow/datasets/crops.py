"""Sample random crops. A batch depends only on its seed, so a resumed run is reproducible."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_deshadow.datasets.augment import Crops
from napari_deshadow.datasets.augmentation_config import AugmentationConfig
from napari_deshadow.datasets.layouts import Sample
from napari_deshadow.datasets.loading import Triplet
from napari_deshadow.datasets.pairs import Pixels

DeviceDataset = Mapping[Sample, tuple[Tensor, Pixels]]
"""Maps a sample to its seven channels on a device, and to its mask on the host."""
_CHANNEL_OFFSETS = 0, 3, 6, 7
"""The channel boundaries of the image, the target and the mask."""
_DECODE_BATCH_SIZE = 64


def load_device_dataset(
    samples: Sequence[Sample],
    load_sample: Callable[[Sample], Triplet],
    device: torch.device,
    capacity_bytes: int,
) -> DeviceDataset | None:
    """Return `samples` decoded on `device`, or None if they exceed `capacity_bytes`."""
    dataset = {}
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(samples), _DECODE_BATCH_SIZE):
            chunk = samples[start : start + _DECODE_BATCH_SIZE]
            for sample, triplet in zip(chunk, pool.map(load_sample, chunk), strict=True):
                pixels = torch.from_numpy(np.dstack(triplet)).permute(2, 0, 1)
                if (capacity_bytes := capacity_bytes - pixels.nbytes) < 0:
                    return None
                dataset[sample] = pixels.to(device), triplet[2]
    return dataset


class SamplePool:
    """Groups of samples. A group is drawn in proportion to its size raised to `power`."""

    def __init__(self, groups: Sequence[Sequence[Sample]], power: float = 1) -> None:
        self.groups = [group for group in groups if group]
        self._weights = np.array([len(group) ** power for group in self.groups], float)

    def draw_sample(self, rng: np.random.Generator) -> Sample:
        group = self.groups[rng.choice(len(self.groups), p=self._weights / self._weights.sum())]
        return group[int(rng.integers(len(group)))]


@dataclass(frozen=True)
class CropSampler:
    load_sample: Callable[[Sample], Triplet]
    pairs: SamplePool
    scenes: SamplePool
    """Samples whose shadow-free image takes synthetic shadows."""
    augmentation: AugmentationConfig
    crops_per_image: int = 0
    """If not 0, each pair has only this many crops."""
    device_dataset: DeviceDataset | None = None
    """If set, crops are taken from it on its device, at the same windows."""

    def draw_crops(self, count: int, size: int, seed: Sequence[int]) -> Crops:
        rng = np.random.default_rng(seed)
        real_fraction = 1 - self.augmentation.synthetic_fraction
        pair_count = int(count * real_fraction + rng.random()) if self.pairs.groups else 0
        pair_count = pair_count if self.scenes.groups else count
        device = (
            next(iter(self.device_dataset.values()))[0].device if self.device_dataset else "cpu"
        )
        pixels = torch.zeros(count, 8, size, size, dtype=torch.uint8, device=device)
        for index in range(count):
            if index < pair_count:
                sample = self.pairs.draw_sample(rng)
                limit = self.crops_per_image
                crop_rng = np.random.default_rng(rng.integers(limit)) if limit else rng
                pixels[index, :7] = self._crop_sample(sample, slice(0, 3), size, crop_rng)
                continue
            pixels[index, 3:6] = self._crop_sample(
                self.scenes.draw_sample(rng), slice(1, 2), size, rng
            )
            if self.pairs.groups:  # a real mask as the shape of the synthetic shadow
                pixels[index, 6:7] = self._crop_sample(
                    self.pairs.draw_sample(rng), slice(2, 3), size, rng
                )
        return Crops(pixels, pair_count, int(rng.integers(2**62)))

    def _crop_sample(
        self, sample: Sample, components: slice, size: int, rng: np.random.Generator
    ) -> Tensor:
        """Return one window of `components` of the sample's triplet, as (channels, size, size)."""
        is_pair = components == slice(0, 3)
        if self.device_dataset:
            pixels, mask = self.device_dataset[sample]
            row_slice, column_slice = self._draw_window(mask, is_pair, size, rng)
            channels = slice(_CHANNEL_OFFSETS[components.start], _CHANNEL_OFFSETS[components.stop])
            region = pixels[None, channels, row_slice, column_slice].float()
            downsampled = F.interpolate(region, (size, size), mode="bilinear", antialias=True)
            crop = downsampled[0].round_().byte()
        else:
            triplet = self.load_sample(sample)
            window = self._draw_window(triplet[2], is_pair, size, rng)
            resized = [
                cv2.resize(pixels[window], (size, size), interpolation=cv2.INTER_AREA)
                for pixels in triplet[components]
            ]
            crop = torch.from_numpy(np.dstack(resized)).permute(2, 0, 1)
        if self.augmentation.max_zoom:
            crop = crop.flip(2) if rng.choice([False, True]) else crop
            if rng.random() < 0.5:  # the other half stay upright, as most photos are
                crop = crop.rot90(int(rng.integers(1, 4)), (1, 2))
        return crop

    def _draw_window(
        self, mask: Pixels, prefer_boundary: bool, size: int, rng: np.random.Generator
    ) -> tuple[slice, slice]:
        if not self.augmentation.max_zoom:
            return np.s_[:, :]
        rows, columns = mask.shape
        short_side = min(rows, columns)
        side_length = max(
            short_side * rng.uniform(1 - self.augmentation.max_zoom, 1.05), min(size, short_side)
        )
        aspect = rng.uniform(0.85, 1.18)
        height, width = (
            min(rows, round(side_length * aspect)),
            min(columns, round(side_length / aspect)),
        )
        for _ in range(3):  # prefer a window that contains a shadow boundary
            top, left = rng.integers(rows - height + 1), rng.integers(columns - width + 1)
            window = np.s_[top : top + height, left : left + width]
            if not prefer_boundary or 8 < mask[window][::4, ::4].mean() < 215:
                break
        return window
