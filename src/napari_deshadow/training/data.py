"""A run's training and validation samples, and the batches of each step."""

import hashlib
import itertools
import math
import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import skimage.data
import torch

from napari_deshadow.core.errors import DatasetError
from napari_deshadow.datasets.augment import Crops, augment_crops
from napari_deshadow.datasets.augmentation_config import AugmentationConfig
from napari_deshadow.datasets.crops import (
    CropSampler,
    DeviceDataset,
    SamplePool,
    load_device_dataset,
)
from napari_deshadow.datasets.inspection import (
    check_directory_roles,
    select_evenly,
    validate_dataset,
)
from napari_deshadow.datasets.layouts import Sample, find_dataset
from napari_deshadow.datasets.loading import CachedLoader, Triplet
from napari_deshadow.training.distributed import DistributedContext
from napari_deshadow.training.leakage import plan_holdout
from napari_deshadow.training.recipe import STAGES, Recipe
from napari_deshadow.training.shadow_free import check_shadow_free

MAX_DEVICE_FRACTION = 0.2
"""The fraction of a GPU's memory that a dataset may occupy."""
REHEARSAL_SAMPLES = [
    Sample(Path(skimage.data.__file__).with_name(f"{name}.png"))
    for name in ("brick", "grass", "gravel", "moon", "chelsea", "ihc")
]
"""Backgrounds for synthetic shadows when a dataset has no shadow-free images.

Rehearsal on them prevents the detector from forgetting the shadows that the dataset lacks.
"""


class TrainingData:
    """The first of `directories` is the main dataset. The others add only training samples."""

    def __init__(self, directories: Sequence[str], recipe: Recipe) -> None:
        self.recipe, self.load_sample = recipe, CachedLoader(recipe.color_fit)
        self._device_datasets: dict[torch.device, DeviceDataset | None] = {}
        self.datasets = [find_dataset(directory) for directory in directories]
        for dataset in self.datasets:
            if "train" not in dataset.splits:
                raise DatasetError(
                    f"{dataset.root} has no training split, only {' and '.join(dataset.splits)}, "
                    "which is reserved for scoring."
                )
        self.training = [dataset.splits["train"] for dataset in self.datasets]
        self.validation = self.datasets[0].splits.get("validation", [])
        is_mask_only = any(x.is_mask_only for x in (*self.training[0], *self.validation))
        if is_mask_only and recipe.list_enabled_stages() != ["detector"]:
            raise DatasetError(
                f"{self.datasets[0].root} has masks and no targets, so only the detector can be "
                "trained on it. Fine-tune, and set the steps of the other stages to 0."
            )
        names = [sample.name for split in (*self.training, self.validation) for sample in split]
        self.fingerprint = hashlib.sha256(os.fsencode("/".join(names))).hexdigest()

    def check_samples(
        self, log_message: Callable[[str], object], progress: Callable[[float], object]
    ) -> tuple[list[str], list[list[str]]]:
        """Decode and check every sample. Return the arguments for `apply_holdout`."""
        for dataset in self.datasets:
            log_message(f"{dataset.root}\n{dataset.format_summary()}")
            if dataset.splits["train"][0].is_mask_only and not self.recipe.detector.is_enabled:
                raise DatasetError(
                    f"{dataset.root} has masks and no targets, so it trains only the detector, "
                    "and the detector stage has 0 steps."
                )
        splits = (*self.training, self.validation)
        inspection = validate_dataset([*itertools.chain(*splits)], self.load_sample, progress)
        if inspection.errors:
            raise DatasetError(
                f"Fix or remove these files, then train again.\n{inspection.format_summary()}"
            )
        for split in splits:
            check_directory_roles(split)
            check_shadow_free(split, self.load_sample, progress)
        if inspection.misaligned:
            log_message(inspection.format_summary())
        return plan_holdout(self.datasets, inspection.descriptors, self.load_sample, log_message)

    def apply_holdout(self, holdout: Sequence[str], excluded: Sequence[Sequence[str]]) -> None:
        """Move the `holdout` names to validation, and drop each dataset's `excluded` names."""
        if holdout_names := set(holdout):
            self.validation = [x for x in self.training[0] if x.name in holdout_names]
            self.training[0] = [x for x in self.training[0] if x.name not in holdout_names]
        for index, names in enumerate(map(set, excluded)):
            self.training[index] = [x for x in self.training[index] if x.name not in names]
        self.training = [split for split in self.training if split]

    def load_validation_triplets(self) -> list[Triplet]:
        """Return the validation pairs. Shadow-free images get seeded synthetic shadows."""
        samples = select_evenly(self.validation, self.recipe.validation_pairs)
        if samples[0].shadow:
            return [self.load_sample(sample) for sample in samples]
        count = max(len(samples), min(16, self.recipe.validation_pairs))
        config = AugmentationConfig(synthetic_fraction=1)
        sampler = CropSampler(self.load_sample, SamplePool([]), SamplePool([samples]), config)
        crops = sampler.draw_crops(count, self.recipe.validation_size, [0])
        images, targets, masks = (
            (tensor * 255).round().byte().permute(0, 2, 3, 1).contiguous().numpy()
            for tensor in augment_crops(crops, config, torch.device("cpu"))[:3]
        )
        return list(zip(images, targets, masks[..., 0], strict=True))

    def _get_device_dataset(self, device: torch.device) -> DeviceDataset | None:
        if device.type == "cuda" and device not in self._device_datasets:
            # Total memory, not free memory, so that a resumed run crops on the same device.
            capacity_bytes = int(MAX_DEVICE_FRACTION * torch.cuda.mem_get_info(device)[1])
            samples = [*itertools.chain(*self.training, REHEARSAL_SAMPLES)]
            self._device_datasets[device] = load_device_dataset(
                samples, self.load_sample, device, capacity_bytes
            )
        return self._device_datasets.get(device)

    def iterate_batches(
        self, name: str, size: int, first_step: int, context: DistributedContext
    ) -> Generator[list[Crops], None, None]:
        """Yield this rank's shards for each step of stage `name`, from `first_step` on.

        They are cropped on the GPU if the dataset fits there, or else prefetched on threads.
        """
        stage = self.recipe.get_stage(name)
        with_targets = [split for split in self.training if not split[0].is_mask_only]
        splits = self.training if name == "detector" else with_targets
        sampler = CropSampler(
            self.load_sample,
            SamplePool([split for split in splits if split[0].shadow]),
            SamplePool(with_targets or [REHEARSAL_SAMPLES], power=0.5),
            stage.augmentation,
            stage.crops_per_image,
            self._get_device_dataset(context.device),
        )
        shard_count = math.ceil(stage.shard_count / context.world_size) * context.world_size
        shard_size = max(1, stage.batch_size // shard_count)

        def draw_shards(step: int) -> list[Crops]:
            seed = self.recipe.seed, STAGES.index(name), step
            indices = range(context.rank, shard_count, context.world_size)
            return [sampler.draw_crops(shard_size, size, (*seed, index)) for index in indices]

        steps = itertools.count(first_step)
        if sampler.device_dataset:
            yield from map(draw_shards, steps)
        worker_count = 1 if context.device.type == "cpu" else min(8, os.cpu_count() or 1)
        with ThreadPoolExecutor(worker_count) as pool:
            futures = deque(pool.submit(draw_shards, next(steps)) for _ in range(2 * worker_count))
            for step in steps:
                futures.append(pool.submit(draw_shards, step))
                yield futures.popleft().result()
