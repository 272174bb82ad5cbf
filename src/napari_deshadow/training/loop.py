"""The training loop."""

import copy
import math
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from statistics import fmean

from napari_deshadow.core.errors import ImageFileError, ModelError, TrainingError
from napari_deshadow.datasets.provenance import hash_samples
from napari_deshadow.io.photos import write_photo
from napari_deshadow.models.store import save_model
from napari_deshadow.training.checkpoint import Checkpoint, Position
from napari_deshadow.training.comparison import append_comparison
from napari_deshadow.training.data import TrainingData
from napari_deshadow.training.distributed import DistributedContext
from napari_deshadow.training.feature_cache import cache_encoder_features
from napari_deshadow.training.recipe import STAGES, Recipe
from napari_deshadow.training.run_directory import Record, RunDirectory
from napari_deshadow.training.stage_trainer import StageTrainer
from napari_deshadow.training.summaries import count_opposite_changes
from napari_deshadow.training.validation import Validator

CHECKPOINT_SECONDS = 60.0
FINAL_SIZE_PROGRESS = 0.75
"""The progress from which a stage uses its `final_size`."""


def find_next_stage(recipe: Recipe, after: str | None = None) -> Position | None:
    """Return the start of the first enabled stage that follows the stage `after`, if any."""
    names = STAGES[STAGES.index(after) + 1 :] if after else STAGES
    return next((Position(name) for name in names if recipe.get_stage(name).is_enabled), None)


@dataclass
class Trainer:
    """Trains `state` to the end of its recipe, or until `should_stop` returns True."""

    state: Checkpoint
    data: TrainingData
    run: RunDirectory
    context: DistributedContext
    on_record: Callable[[Record], object]
    should_stop: Callable[[], bool]

    @cached_property
    def _training_hashes(self) -> list[str]:
        return sorted(hash_samples(chain(*self.data.training)).union(self.state.inherited_hashes))

    def run_stages(self) -> None:
        state, run, device = self.state, self.run, self.context.device
        triplets = self.data.load_validation_triplets()
        validator = Validator(triplets, state.recipe, device)
        should_compare = self.context.is_main_process and state.position is not None
        if should_compare and state.is_idb_trained and not run.read_records():
            run.comparison.unlink(missing_ok=True)
            append_comparison(run.comparison, triplets, state.model, str(device))
        while position := state.position:
            has_fixed_crops = state.recipe.get_stage(position.stage).crops_per_image
            with cache_encoder_features(state.model.encoder if has_fixed_crops else None):
                if not self._run_stage(position, validator):
                    return
        if should_compare and run.comparison.exists():
            append_comparison(run.comparison, triplets, state.model, str(device))

    def _run_stage(self, position: Position, validator: Validator) -> bool:
        """Train from `position`. Return whether the stage ended, as opposed to being stopped."""
        state, context = self.state, self.context
        trainer = StageTrainer(state.model, position.stage, state.recipe, context)
        trainer.load_optimizer_state(state.optimizer, position.scaler)
        stage, start_time = trainer.stage, time.monotonic() - position.seconds
        saved_at = logged_at = position.seconds
        losses: list[float] = []
        # Pretrained weights are a candidate too, so the result is never worse on validation.
        if position.best_score is None and (state.is_idb_trained or position.stage == "detector"):
            self._validate_stage(position, trainer, validator)
            self._save_checkpoint(position)
        while (progress := stage.compute_progress(position.step, position.seconds)) < 1:
            is_final = progress >= FINAL_SIZE_PROGRESS
            size = stage.final_size if is_final and stage.final_size else stage.size
            batches = self.data.iterate_batches(position.stage, size, position.step, context)
            with closing(batches):
                while progress < (1 if is_final else FINAL_SIZE_PROGRESS):
                    losses.append(loss := trainer.train_step(next(batches), progress))
                    seconds, is_stopped, has_diverged = context.reduce_max(
                        time.monotonic() - start_time, self.should_stop(), not math.isfinite(loss)
                    )
                    position.step, position.seconds = position.step + 1, seconds
                    if has_diverged:
                        raise self._create_divergence_error(position)
                    progress = stage.compute_progress(position.step, seconds)
                    is_first_or_last = position.step == 1 or progress == 1
                    if is_first_or_last or seconds - logged_at > max(1, seconds / 200):
                        remaining = seconds * (1 - progress) / progress
                        self._log_record(
                            position, loss=fmean(losses), progress=progress, seconds_left=remaining
                        )
                        logged_at, losses = seconds, []
                    validation_count = int(progress * stage.validation_count + 1e-9)
                    if should_validate := validation_count > position.validations:
                        position.validations = validation_count
                        self._validate_stage(position, trainer, validator)
                    if is_stopped or should_validate or seconds - saved_at > CHECKPOINT_SECONDS:
                        state.optimizer = trainer.get_optimizer_tensors()
                        position.scaler = trainer.scaler.state_dict()
                        self._save_checkpoint(position)
                        saved_at = seconds
                    if is_stopped:
                        return False
        self._finish_stage(position, trainer, validator)
        return True

    def _validate_stage(
        self, position: Position, trainer: StageTrainer, validator: Validator
    ) -> None:
        if not self.context.is_main_process:
            return
        try:
            result = validator.score_model(self.state.model, position.stage)
        except ModelError as error:
            raise self._create_divergence_error(position) from error
        if position.step == 0:
            position.first_score = result.score
        best_score = position.best_score
        if best_score is None or result.score > best_score or trainer.stage.keep_last:
            position.best_score = result.score
            weights = trainer.submodule.state_dict()
            self.state.best = {name: tensor.cpu().clone() for name, tensor in weights.items()}
            self.state.is_idb_trained |= position.stage == "idb"
        with suppress(ImageFileError):  # an image viewer may have locked the file
            write_photo(self.run.preview, result.preview)
        self._log_record(position, score=result.score, **result.errors)

    def _finish_stage(
        self, position: Position, trainer: StageTrainer, validator: Validator
    ) -> None:
        state = self.state
        if self.context.is_main_process:
            # The next stage's DistributedDataParallel broadcasts these weights to the other ranks.
            trainer.submodule.load_state_dict(state.best)
            summary: Record = {"before": position.first_score, "after": position.best_score}
            if position.stage == "idb":
                counts = count_opposite_changes(self.run.read_records())
                summary["opposed"], summary["moves"] = counts
                if state.model.config.output == "rgb":
                    validator.calibrate_soft_mask(state.model)
            self._log_record(position, **summary)
        state.position = find_next_stage(state.recipe, position.stage)
        state.best, state.optimizer = {}, {}
        self._save_checkpoint(position)

    def _save_checkpoint(self, position: Position) -> None:
        """Write the model, then the checkpoint. A kill in between only repeats the last steps."""
        if not self.context.is_main_process:
            return
        state = self.state
        if not all(tensor.isfinite().all() for tensor in state.model.state_dict().values()):
            raise self._create_divergence_error(position)
        if state.is_idb_trained:
            best_model = copy.deepcopy(state.model)
            if state.best:
                best_model.get_submodule(position.stage).load_state_dict(state.best)
            save_model(best_model, self.run.model, trained_on=self._training_hashes)
        state.log_size = self.run.get_log_size()
        state.save_file(self.run.checkpoint)

    def _log_record(self, position: Position, **values: object) -> None:
        if self.context.is_main_process:
            seconds = round(position.seconds, 1)
            record = {"stage": position.stage, "step": position.step, "seconds": seconds, **values}
            self.run.append_record(record)
            self.on_record(record)

    def _create_divergence_error(self, position: Position) -> TrainingError:
        hint = f" The last good model is {self.run.model}." if self.run.model.exists() else ""
        return TrainingError(
            f"The loss is not finite at step {position.step} of the {position.stage} stage, so "
            f"training has stopped.{hint} Start a new run with a lower learning rate."
        )
