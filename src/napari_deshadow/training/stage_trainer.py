"""One optimization step of one stage, on any device and any number of ranks."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from napari_deshadow.datasets.augment import Batch, Crops, augment_crops
from napari_deshadow.models.devices import get_training_dtype, use_precision
from napari_deshadow.models.model import Model
from napari_deshadow.training.cuda_graphs import CudaGraphRunner
from napari_deshadow.training.distributed import DistributedContext
from napari_deshadow.training.losses import LOSSES
from napari_deshadow.training.optimizer import compute_rate_factor, make_optimizers
from napari_deshadow.training.recipe import Recipe

MAX_GRADIENT_NORM = 0.3


class _Objective(nn.Module):
    """A stage's loss as a module, for DistributedDataParallel to wrap."""

    def __init__(self, model: Model, name: str) -> None:
        super().__init__()
        self.model, self.loss = model, LOSSES[name]

    def forward(self, batch: Batch) -> Tensor:
        return self.loss(self.model, batch)


class StageTrainer:
    """Trains the submodule of `model` called `name`, and freezes the others."""

    def __init__(
        self, model: Model, name: str, recipe: Recipe, context: DistributedContext
    ) -> None:
        self.stage, self.device = recipe.get_stage(name), context.device
        model.move_to_device(self.device).requires_grad_(False)
        self.submodule = model.get_submodule(name).requires_grad_(True)
        self.dtype = get_training_dtype(self.device)
        self.optimizers = make_optimizers(self.submodule, self.stage.optimizer, self.dtype)
        self.scaler = torch.GradScaler("cuda", enabled=self.dtype == torch.float16)
        objective = _Objective(model, name)
        if recipe.compile:
            objective.compile(dynamic=False)  # a stage has two sizes at most
        self.objective: nn.Module = (
            DistributedDataParallel(objective) if context.world_size > 1 else objective
        )
        # A graph cannot capture loss scaling, collectives, or the detector loss's seeded generator.
        is_capturable = (
            self.dtype == torch.bfloat16
            and context.world_size == 1
            and self.stage.optimizer == "muon"
        )
        use_graph = (
            recipe.compile and is_capturable and self.device.type == "cuda" and name != "detector"
        )
        self._run_graph = CudaGraphRunner(self._update_weights).run_step if use_graph else None

    def train_step(self, shards: Sequence[Crops], progress: float) -> float:
        """Update the weights and return the loss. A non-finite loss may have corrupted them."""
        batches = [augment_crops(crops, self.stage.augmentation, self.device) for crops in shards]
        self.submodule.train()
        learning_rate = self.stage.learning_rate * compute_rate_factor(
            progress, self.stage.optimizer
        )
        return float((self._run_graph or self._update_weights)(batches, learning_rate))

    def _update_weights(self, batches: Sequence[Batch], learning_rate: float | Tensor) -> Tensor:
        losses = []
        for batch in batches:
            is_distributed = isinstance(self.objective, DistributedDataParallel)
            skip_sync = is_distributed and batch is not batches[-1]
            with self.objective.no_sync() if skip_sync else nullcontext():  # type: ignore[operator]
                with use_precision(self.device, self.dtype):
                    loss = self.objective(batch) / len(batches)
                self.scaler.scale(loss).backward()
            losses.append(loss.detach())
        if self.stage.optimizer == "muon":
            for optimizer in self.optimizers:
                self.scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(self.submodule.parameters(), MAX_GRADIENT_NORM)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * group["rate_factor"]
                group["capturable"] = self._run_graph is not None
            self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()
        return torch.stack(losses).sum()

    def get_optimizer_tensors(self) -> dict[str, Tensor]:
        return {
            f"{index}.{weight_index}.{name}": tensor
            for index, optimizer in enumerate(self.optimizers)
            for weight_index, state in optimizer.state_dict()["state"].items()
            for name, tensor in state.items()
        }

    def load_optimizer_state(self, tensors: dict[str, Tensor], scaler: dict[str, Any]) -> None:
        for index, optimizer in enumerate(self.optimizers):
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            saved = {**optimizer.state_dict(), "state": {}}
            for key, tensor in tensors.items():
                optimizer_index, weight_index, name = key.split(".")
                if int(optimizer_index) == index:
                    # Files are row-major, and fused optimizers need the weight's own layout.
                    restored = (
                        torch.empty_like(weights[int(weight_index)]).copy_(tensor)
                        if tensor.ndim
                        else tensor
                    )
                    saved["state"].setdefault(int(weight_index), {})[name] = restored
            optimizer.load_state_dict(saved)
        if scaler:
            self.scaler.load_state_dict(scaler)
