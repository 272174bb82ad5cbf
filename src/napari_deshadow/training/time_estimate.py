"""Estimate the duration of a run by timing a few steps."""

import math
import time
from contextlib import closing

from napari_deshadow.training.checkpoint import Checkpoint
from napari_deshadow.training.data import TrainingData
from napari_deshadow.training.distributed import DistributedContext
from napari_deshadow.training.loop import FINAL_SIZE_PROGRESS
from napari_deshadow.training.recipe import STAGES, apply_overrides
from napari_deshadow.training.stage_trainer import StageTrainer
from napari_deshadow.training.summaries import format_duration


def estimate_training_time(
    state: Checkpoint, data: TrainingData, context: DistributedContext
) -> str:
    """Return the remaining duration as a sentence. This modifies `state.model`: do not save it."""
    seconds, position = 0.0, state.position
    for name in STAGES[STAGES.index(position.stage) :] if position else ():
        stage = state.recipe.get_stage(name)
        if not stage.is_enabled:
            continue
        stage_seconds = 60 * (stage.minutes or math.inf)
        if stage.steps:
            step_seconds = _measure_step_seconds(state, name, data, context)
            stage_seconds = min(stage_seconds, stage.steps * step_seconds)
        if position and position.stage == name:
            stage_seconds *= 1 - stage.compute_progress(position.step, position.seconds)
        seconds += stage_seconds
    text = f"This will take about {format_duration(seconds)} on {context.device}."
    if seconds > 3 * 86_400:
        text += " To shorten it, fine-tune instead, set a time budget, or use GPUs."
    return text


def _measure_step_seconds(
    state: Checkpoint, name: str, data: TrainingData, context: DistributedContext
) -> float:
    """Return the minimum of three steps. On a CPU, extrapolate the paper's from a small image."""
    stage, data.recipe = state.recipe.get_stage(name), state.recipe
    is_paper_stage = state.model.config.output == "rgb" and name in ("imb", "idb")
    if is_paper_stage and context.device.type == "cpu":
        data.recipe = apply_overrides(state.recipe, {name: {"batch": 1, "shards": 1, "size": 64}})
    trainer, durations = StageTrainer(state.model, name, data.recipe, context), []
    timed_stage = trainer.stage
    with closing(data.iterate_batches(name, timed_stage.size, 0, context)) as batches:
        for _ in range(3):
            shards, start_time = next(batches), time.monotonic()
            trainer.train_step(shards, 0)
            durations.append(time.monotonic() - start_time)
    final_size = stage.final_size or stage.size
    area = FINAL_SIZE_PROGRESS * stage.size**2 + (1 - FINAL_SIZE_PROGRESS) * final_size**2
    return min(durations) * area * stage.batch_size / (timed_stage.size**2 * timed_stage.batch_size)
