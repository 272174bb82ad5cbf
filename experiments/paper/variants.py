"""The narrow networks that the paper's experiments compare, and how each is trained."""

import json
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
import torch
from safetensors.torch import load_model, save_model
from torch import nn

from napari_deshadow.models.branches import SAB
from napari_deshadow.models.config import PRESETS, BranchConfig
from napari_deshadow.models.model import Model
from napari_deshadow.training.data import TrainingData
from napari_deshadow.training.distributed import DistributedContext
from napari_deshadow.training.recipe import make_recipe
from napari_deshadow.training.stage_trainer import StageTrainer
from napari_deshadow.training.validation import Validator

NARROW = BranchConfig(widths=(16, 32, 64), blocks=1)
OURS = replace(PRESETS["paper"], imb=NARROW, idb=NARROW, passes=2, detector=False)
BASELINE = replace(OURS, imb=None, sites=())
IMB_STEP_RATIO = 10 / 3
"""The IMB's steps over the IDB's, as in the paper."""


class Sum(nn.Module):
    def __init__(self, width):
        super().__init__()

    def forward(self, imb, idb):
        return imb + idb, idb[:, :1].detach()


class Concatenation(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = nn.Conv2d(2 * width, width, 3, padding=1)

    def forward(self, imb, idb):
        return self.conv(torch.cat([imb, idb], 1)), idb[:, :1].detach()


class NoSoftMask(SAB):
    def __init__(self, width):
        super().__init__(width, width, 3)
        del self.aggregate_mask

    def forward(self, imb, idb):
        weights = self.weigh(idb).sigmoid()
        return self.aggregate(weights * torch.cat([imb, idb], 1)), idb[:, :1].detach()


VARIANTS = {
    **{f"no IMB, K={k}": (replace(BASELINE, passes=k), None) for k in (1, 2, 3, 4)},
    **{f"IMB/IDB, K={k}": (replace(OURS, passes=k), None) for k in (1, 2, 3, 4)},
    "addition": (OURS, Sum),
    "concatenation": (OURS, Concatenation),
    "no soft mask": (OURS, NoSoftMask),
    **{f"{site} SAB alone": (replace(OURS, sites=(site,)), None) for site in OURS.sites},
}


@dataclass
class ExperimentRunner:
    """Trains each variant once for the same step count, and caches it in `output_directory`."""

    dataset: Path
    output_directory: Path
    steps: int
    size: int
    context: DistributedContext

    def __post_init__(self):
        self.output_directory.mkdir(parents=True, exist_ok=True)
        self.data = TrainingData([str(self.dataset)], self.build_recipe(0))
        if not self.data.validation:
            self.data.apply_holdout(*self.data.check_samples(print, lambda _: None))
        triplets = self.data.load_validation_triplets()
        self.final = Validator(triplets, self.build_recipe(0), self.context.device)
        self.quick = Validator(triplets[::5], self.build_recipe(0), self.context.device)
        load, size = self.data.load_sample, (self.size, self.size)
        self.data.load_sample = cache(
            lambda sample: [cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in load(sample)]
        )

    def build_recipe(self, seed):
        # With the paper's Adam at 5e-5, so few steps would learn nothing.
        stage = {"size": self.size, "shards": 1, "optimizer": "muon", "learning_rate": 2e-3}
        changes = {"imb": stage, "idb": stage, "seed": seed, "validation_size": self.size}
        steps = {"imb": round(IMB_STEP_RATIO * self.steps), "idb": self.steps}
        return make_recipe("paper", changes | {"colour_fit": True}, steps)

    def build_model(self, name, seed):
        config, block = VARIANTS[name]
        torch.manual_seed(seed)
        model = Model(config)
        for site in model.idb.sabs if block else ():
            model.idb.sabs[site] = block(config.idb.get_width(site))
        return model

    def iterate_checkpoints(self, model, stage, seed, count):
        """Train `stage`, and yield the step index at `count` evenly spaced steps."""
        self.data.recipe = self.build_recipe(seed)
        stage_trainer = StageTrainer(model, stage, self.data.recipe, self.context)
        if stage == "imb":
            stage_trainer.dtype = (
                torch.float32
            )  # bfloat16 rounds off more than the error that is left
        steps = stage_trainer.stage.steps
        with closing(self.data.iterate_batches(stage, self.size, 0, self.context)) as batches:
            for step in range(1, steps + 1):
                stage_trainer.train_step(next(batches), step / steps)
                if step * count // steps > (step - 1) * count // steps:
                    yield step

    def _load_or_train(self, name, seed, submodule, train_submodule):
        """Load `submodule` and its log from the cache, or train it and cache both."""
        stem = f"{name} {seed} {self.steps} {self.size}".replace("/", "-")
        weights, log = (
            self.output_directory / f"{stem}.safetensors",
            self.output_directory / f"{stem}.json",
        )
        if log.exists():
            load_model(submodule, weights)
        else:
            print("Training", name, "with seed", seed, flush=True)
            records = train_submodule()
            save_model(submodule.to(memory_format=torch.contiguous_format), weights)
            log.write_text(json.dumps(records))
        return json.loads(log.read_text())

    def train_variant(self, name, seed=0, evaluations=1):
        """Return the variant's model and its validation errors during training."""
        model = self.build_model(name, seed)
        if model.imb:
            self._load_or_train(
                "imb", seed, model.imb, lambda: [*self.iterate_checkpoints(model, "imb", seed, 1)]
            )

        def train_submodule():
            return [
                {"stage": "idb", "step": step, **self.quick.score_model(model, "idb").errors}
                for step in self.iterate_checkpoints(model, "idb", seed, evaluations)
            ]

        return model, self._load_or_train(name, seed, model.idb, train_submodule)
