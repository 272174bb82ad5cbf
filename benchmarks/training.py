"""Data waits, memory and GPU throughput: python benchmarks/training.py DATASET [DEVICE]"""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil
import torch
from common import report_result
from torch.utils._python_dispatch import TorchDispatchMode

from napari_deshadow.datasets.augment import augment_crops
from napari_deshadow.datasets.layouts import find_dataset
from napari_deshadow.models.config import PRESETS
from napari_deshadow.models.devices import select_device
from napari_deshadow.models.model import Model
from napari_deshadow.training.data import TrainingData
from napari_deshadow.training.distributed import DistributedContext
from napari_deshadow.training.losses import compute_idb_loss
from napari_deshadow.training.recipe import make_recipe
from napari_deshadow.training.stage_trainer import StageTrainer


def measure_steps(data, context, train_step, steps=20):
    """Return the seconds spent waiting for batches and in total, after three warm-up steps."""
    waits, totals = [], []
    with closing(data.iterate_batches("idb", data.recipe.idb.size, 0, context)) as batches:
        for _ in range(steps + 3):
            start = time.perf_counter()
            shards = next(batches)
            waits.append(time.perf_counter() - start)
            train_step(shards, 0.5)
            totals.append(time.perf_counter() - start)
    return sum(waits[3:]), sum(totals[3:])


def build_baseline_step(preset, recipe, device):
    """Return a float32, eager training step that augments on the CPU."""
    model = Model(PRESETS[preset]).to(device)
    optimizer = torch.optim.Adam(model.idb.parameters(), 1e-5)

    def train_step(shards, _):
        for crops in shards:
            batch = augment_crops(
                crops._replace(pixels=crops.pixels.cpu()),
                recipe.idb.augmentation,
                torch.device("cpu"),
            )
            loss = compute_idb_loss(
                model, type(batch)(*(x.to(device) for x in batch[:-1]), batch.seed)
            )
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return train_step


class OperationCounter(TorchDispatchMode):
    """Counts the operations that are not views. On a GPU, each is a kernel launch."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += not operation.is_view
        return operation(*args, **kwargs or {})


def count_operations(data, context, stage_trainer):
    with closing(data.iterate_batches("idb", data.recipe.idb.size, 0, context)) as batches:
        shards = next(batches)
    with OperationCounter() as counter:
        stage_trainer.train_step(shards, 0.5)
    return counter.count


def link_tenfold_dataset(dataset, directory):
    """Fill `directory` with ten symbolic links to each training file of `dataset`."""
    for sample in find_dataset(dataset).splits["train"]:
        for role, path in (("shadow", sample.shadow), ("target", sample.target)):
            (directory / role).mkdir(exist_ok=True)
            for copy in range(10):
                (directory / role / f"{copy} {sample.shadow.stem}{path.suffix}").symlink_to(path)


def main(dataset, device="cpu"):
    context = DistributedContext(select_device(device))
    for preset in PRESETS if context.device.type == "cuda" else ["compact"]:
        recipe = make_recipe(preset)
        data = TrainingData([dataset], recipe)  # nothing is cached yet, which is the worst case
        stage_trainer = StageTrainer(Model(PRESETS[preset]), "idb", recipe, context)
        wait_seconds, total_seconds = measure_steps(data, context, stage_trainer.train_step)
        print(f"{preset}: {count_operations(data, context, stage_trainer)} operations a step")
        report_result(
            f"{preset}: waiting for data ({20 * 8 / total_seconds:.0f} samples/s)",
            100 * wait_seconds / total_seconds,
            10,
            "%",
        )
        if context.device.type == "cuda":
            _, baseline_seconds = measure_steps(
                data, context, build_baseline_step(preset, recipe, context.device)
            )
            report_result(
                f"{preset}: against a plain float32 loop",
                baseline_seconds / total_seconds,
                2,
                "x",
                is_minimum=True,
            )
    with tempfile.TemporaryDirectory() as name:
        link_tenfold_dataset(dataset, Path(name))
        data, memory_megabytes, process = (
            TrainingData([name], make_recipe("compact")),
            [],
            psutil.Process(),
        )
        data.check_samples(
            lambda _: None, lambda _: memory_megabytes.append(process.memory_info().rss >> 20)
        )
        print(
            f"Memory after a quarter, half and all of {len(memory_megabytes)} pairs:",
            *(memory_megabytes[len(memory_megabytes) * k // 4 - 1] for k in (1, 2, 4)),
            "MB",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
