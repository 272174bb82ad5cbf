"""Train one stage for a fixed time. On CUDA each step, sampling included, replays as one graph."""

import copy
import time
from collections.abc import Callable
from functools import cache
from itertools import cycle
from pathlib import Path

import torch
from monitoring import describe_scores
from objectives import LOSSES
from sampling import BankGetter, get_bank_name, sample_batch, sample_spots
from stages import CPU_BATCH_SIZE, CPU_SCHEDULE, GPU_SCHEDULE, STAGES
from storage import load_stage, log_message, save_stage
from torch import Tensor

from napari_deshadow.datasets.augment import augment_pixels
from napari_deshadow.models.devices import get_training_dtype, use_precision
from napari_deshadow.models.model import Model
from napari_deshadow.pipeline.detection import proposals
from napari_deshadow.training.optimizer import make_optimizers

CHECKPOINT_COUNT = 8


class StageTrainer:
    """Trains the submodule of `model` called `name`. Checkpoints hold its moving average."""

    def __init__(self, name: str, model: Model) -> None:
        self.name, self.stage, self.device = name, STAGES[name], model.calibration.device
        self.on_cuda, self.dtype = self.device.type == "cuda", get_training_dtype(self.device)
        self.model = model.requires_grad_(False)
        self.average = copy.deepcopy(model)
        self.sizes = self.stage.sizes if self.on_cuda else self.stage.cpu_sizes
        self.schedule = GPU_SCHEDULE if self.on_cuda else CPU_SCHEDULE
        submodule = model.get_submodule(name).requires_grad_(True)
        self.optimizers = make_optimizers(submodule, "muon", self.dtype)
        self.parameters = {key: x for key, x in model.named_parameters() if x.requires_grad}
        self.averages = {key: self.average.get_parameter(key) for key in self.parameters}
        self.learning_rate, self.srd_intensity, self.loss_sum = (
            torch.zeros((), device=self.device) for _ in range(3)
        )
        self.compile_function = cache(lambda function: torch.compile(function, dynamic=False))

    def list_banks(self) -> list[str]:
        sources = [*self.stage.batch.pairs, *self.stage.batch.hosts]
        return sorted(
            {*map(get_bank_name, sources), *["spots"] * (proposals.SIDE in self.stage.sizes)}
        )

    def load_weights(self, path: Path) -> float:
        load_stage(self.average, path)
        return load_stage(self.model, path)

    def run_step(self, get_bank: BankGetter, size: int, is_dry_run: bool = False) -> None:
        """A dry run, like any step on a CPU, is eager and has a small batch."""
        is_full_size = self.on_cuda and not is_dry_run
        is_compiled = is_full_size and size == self.sizes[0]
        compiler = self.compile_function if is_compiled else lambda function: function
        scale = 2 if size < 128 else 0.5 if size > self.sizes[0] else 1
        spec = self.stage.batch.scale_counts(scale)
        spec = spec if is_full_size else spec.sample_counts(round(CPU_BATCH_SIZE * scale))
        if size == proposals.SIDE:
            batch = sample_spots(get_bank("spots"), 256 if is_full_size else 24)
        else:
            augment = compiler(augment_pixels)
            batch = sample_batch(
                get_bank, spec, size, self.srd_intensity, augment, self.name == "edge"
            )
        with use_precision(self.device, self.dtype):
            loss = LOSSES[self.name](self.model, batch, compiler)
        loss.backward()
        parameters = list(self.parameters.values())
        for parameter in parameters:  # a graph cannot skip a step, so it drops what is not finite
            if parameter.grad is not None:
                parameter.grad.nan_to_num_(0, 0, 0)
        torch.nn.utils.clip_grad_norm_(parameters, self.stage.max_gradient_norm)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"], group["capturable"] = (
                    self.learning_rate * group["rate_factor"],
                    self.on_cuda,
                )
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(list(self.averages.values()), parameters, self.schedule.ema_rate)
            self.loss_sum += loss

    def compile_step(self) -> None:
        """Compile on random data at a learning rate of zero, which needs no banks."""
        torch.cuda.synchronize()
        torch.cuda.set_stream(torch.cuda.Stream())  # a graph cannot capture the default stream
        noise = torch.randint(
            256, (4, 8, *[proposals.SIDE] * 2), dtype=torch.uint8, device=self.device
        )
        for is_dry_run in (True, False):  # the dry run fills the caches of constants
            self.run_step(lambda _: noise, self.sizes[0], is_dry_run)
            torch.cuda.empty_cache()
            log_message(f"{self.name}: {'eager' if is_dry_run else 'compiled'} step done")
        for optimizer in self.optimizers:
            for state in optimizer.state.values():
                torch._foreach_zero_(list(state.values()))

    def capture_steps(self, get_bank: BankGetter) -> dict[int, Callable[[], None]]:
        sizes = list(dict.fromkeys(self.sizes))
        if not self.on_cuda:
            return {size: lambda size=size: self.run_step(get_bank, size) for size in sizes}
        for size in sizes:
            self.run_step(get_bank, size)
        pool, stream, steps = torch.cuda.graph_pool_handle(), torch.cuda.current_stream(), {}
        for size in sizes:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                self.run_step(get_bank, size)
            steps[size] = graph.replay
        return steps

    def validate_average(self, sets: dict[str, Tensor]) -> str:
        with use_precision(self.device, self.dtype):
            return describe_scores(self.name, self.average, sets)

    def train_stage(
        self, banks: dict[str, Tensor], sets: dict[str, Tensor], path: Path, seconds: float
    ) -> None:
        """Write the result to `path`. A checkpoint beside it lets an interrupted stage resume."""
        checkpoint = path.with_suffix(".partial")
        saved_at = self.load_weights(checkpoint) if checkpoint.exists() else 0.0
        start, saved_step = time.monotonic() - saved_at, 0
        steps = self.capture_steps(banks.__getitem__)
        log_message(f"{self.name} starts: {self.validate_average(sets)}")
        self.loss_sum.zero_()
        first_intensity, last_intensity = self.stage.srd_intensity
        for step, size in enumerate(cycle(self.sizes), 1):
            elapsed = time.monotonic() - start
            remaining = max(0, 1 - elapsed / seconds)
            factor = min(step / self.schedule.warm_up_steps, 1, 0.01 + 1.25 * remaining)
            factor *= self.schedule.learning_rate_factor
            self.learning_rate.fill_(self.stage.learning_rate * factor)
            self.srd_intensity.fill_(min(first_intensity, last_intensity + 1.5 * remaining))
            steps[size]()
            if step % 8 == 0:
                self.loss_sum.item()  # bounds the launch queue, so that `elapsed` is current
            if not remaining or elapsed - saved_at > seconds / CHECKPOINT_COUNT:
                loss = float(self.loss_sum) / (step - saved_step)
                self.loss_sum.zero_()
                save_stage(self.averages, checkpoint if remaining else path, elapsed)
                log_message(f"{self.name} {step} loss {loss:.4f}: {self.validate_average(sets)}")
                saved_at, saved_step = elapsed, step
            if not remaining:
                return
