"""`train`: start or resume a run."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from napari_deshadow.core.errors import DatasetError, InputError, Stopped, TrainingError
from napari_deshadow.datasets.layouts import find_dataset
from napari_deshadow.datasets.provenance import read_training_hashes
from napari_deshadow.models.config import PRESETS
from napari_deshadow.training.checkpoint import Checkpoint
from napari_deshadow.training.data import TrainingData
from napari_deshadow.training.distributed import open_distributed_context
from napari_deshadow.training.initialization import PathLike, build_initial_model
from napari_deshadow.training.loop import Trainer, find_next_stage
from napari_deshadow.training.recipe import STAGES, apply_overrides, make_recipe
from napari_deshadow.training.run_directory import Record, RunArguments, RunDirectory
from napari_deshadow.training.time_estimate import estimate_training_time


def train(
    dataset: PathLike | None,
    out: PathLike,
    *,
    preset: str | None = None,
    start: PathLike | None = None,
    recipe: PathLike | Mapping[str, Any] | None = None,
    resume: bool = False,
    imb_steps: int | None = None,
    idb_steps: int | None = None,
    edge_steps: int | None = None,
    detector_steps: int | None = None,
    minutes: float | None = None,
    also: Sequence[PathLike] = (),
    detector_from: PathLike | None = None,
    colour_fit: bool = True,
    device: str = "auto",
    dry_run: bool = False,
    progress: Callable[[Record], object] = lambda _: None,
    say: Callable[[str], object] = lambda _: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Path:
    """Fine-tune a model on a dataset, or train a new one.

    Parameters
    ----------
    dataset : path or None
        A directory of pairs, of shadow-free images, or of photos with masks, which train only the
        detector. With `resume`, None means the directory that the run began with.
    out : path
        The run directory. It must be new or empty, unless `resume` is set.
    preset : {"compact", "paper"}, optional
        Train this network from scratch. By default, `start` is fine-tuned.
    start : path, optional
        The model to fine-tune. By default, the bundled model.
    recipe : path or dict, optional
        A TOML file or a dictionary that overrides settings of the default recipe.
    resume : bool
        Continue from the checkpoint in `out`, with the recipe and budgets that it stores.
    imb_steps, idb_steps, edge_steps, detector_steps : int, optional
        The step count of each stage. 0 skips the stage.
    minutes : float, optional
        A time budget that is divided among the stages.
    also : sequence of paths
        Additional datasets to train on. Their samples that show a validation scene, or duplicate
        a test image, are excluded.
    detector_from : path, optional
        A model whose detector replaces that of the initial model.
    colour_fit : bool
        Fit each target's colors to the lit pixels of its photo, as ISTD+ does.
    device : {"auto", "cpu", "cuda", "mps"}
        The device to train on.
    dry_run : bool
        Only pass an estimate of the duration to `say`, and write nothing.
    progress : callable, optional
        Receives each record that is appended to ``metrics.jsonl``.
    say : callable, optional
        Receives messages about the dataset and the run.
    should_stop : callable, optional
        Polled at each step. If it returns True, the run saves a checkpoint and returns.

    Returns
    -------
    pathlib.Path
        The path of the run's model file. A run from scratch has that file only after its first
        IDB validation.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skimage import data
    >>> from napari_deshadow import train, write_photo
    >>> root = pathlib.Path(tempfile.mkdtemp())
    >>> for role in ("shadow", "shadow_free"):
    ...     (root / "pairs" / role).mkdir(parents=True)
    >>> for name in ("brick", "grass", "gravel"):
    ...     pixels = getattr(data, name)()[:128, :128]
    ...     _ = write_photo(root / f"pairs/shadow_free/{name}.png", pixels)
    ...     pixels[40:90, 30:100] //= 2
    ...     _ = write_photo(root / f"pairs/shadow/{name}.png", pixels)
    >>> model = train(root / "pairs", root / "run", idb_steps=1, detector_steps=0)
    >>> model.name, model.exists()
    ('model.safetensors', True)
    """
    run = RunDirectory(Path(out).expanduser())
    directories = [_format_absolute(path) for path in (dataset, *also) if path]
    is_new = not (resume and run.checkpoint.exists())
    if is_new and run.list_files() and not dry_run:
        advice = "Resume it, or choose" if run.checkpoint.exists() else "Choose"
        raise TrainingError(
            f"{run.path} is not empty, and a run never overwrites. {advice} another directory."
        )
    if is_new and dataset is None:
        raise InputError(f"{run.path} has no checkpoint to resume, and a new run needs a dataset.")

    def create_run() -> tuple[Checkpoint, TrainingData]:
        steps = zip(STAGES, (imb_steps, idb_steps, edge_steps, detector_steps), strict=True)
        overrides = recipe if recipe is None or isinstance(recipe, Mapping) else Path(recipe)
        arguments = RunArguments(
            preset=preset,
            start=_format_absolute(start) if start else None,
            detector_from=_format_absolute(detector_from) if detector_from else None,
            recipe=_format_absolute(overrides) if isinstance(overrides, Path) else None,
            steps={name: count for name, count in steps if count is not None},
            minutes=minutes,
            color_fit=colour_fit,
        )
        return _create_run(directories, arguments, overrides)

    def check_stopped(_: float) -> None:
        if should_stop():
            raise Stopped("Stopped before training began.")

    with open_distributed_context(device) as context:
        log_message = say if context.is_main_process else lambda _: None
        new_run = create_run() if is_new else None  # first, so that an error creates no directory
        if dry_run:
            log_message(estimate_training_time(*(new_run or _load_run(run, directories)), context))
            return run.model
        with run.acquire_lock() if context.is_main_process else nullcontext():
            state, data = new_run or _load_run(run, directories)
            if is_new:
                state.holdout, state.excluded = data.check_samples(log_message, check_stopped)
            elif state.position:
                log_message("Resuming with the recipe and the budgets that the run began with.")
            else:
                log_message("This run has ended. To train further, start a new run from its model.")
            data.apply_holdout(state.holdout, state.excluded)
            context.reduce_max(0)  # every rank reads the directory before rank 0 writes to it
            try:
                if context.is_main_process:
                    if is_new and run.checkpoint.exists():
                        raise TrainingError(f"Another trainer has just used {run.path}.")
                    state.save_file(run.checkpoint)
                    run.truncate_log(state.log_size)
                Trainer(state, data, run, context, progress, should_stop).run_stages()
            except OSError as error:
                raise TrainingError(
                    f"{error}\nThe last checkpoint is intact. Fix the cause, then resume."
                ) from error
    return run.model


def _format_absolute(path: PathLike) -> str:
    return str(Path(path).expanduser().absolute())


def _create_run(
    directories: list[str], arguments: RunArguments, overrides: Path | Mapping[str, Any] | None
) -> tuple[Checkpoint, TrainingData]:
    preset, start, detector_from = arguments.preset, arguments.start, arguments.detector_from
    if preset not in (None, *PRESETS):
        raise InputError(f"preset must be {' or '.join(PRESETS)}, not {preset!r}.")
    if preset and start:
        raise InputError("Give a preset to train from scratch, or a model to start from; not both.")
    is_mask_only = any(x[0].is_mask_only for x in find_dataset(directories[0]).splits.values())
    base_name = preset or ("corrections" if is_mask_only else "fine-tune")
    recipe = make_recipe(base_name, overrides, arguments.steps, arguments.minutes)
    recipe = apply_overrides(recipe, {"colour_fit": recipe.color_fit and arguments.color_fit})
    model = build_initial_model(preset, start, detector_from, recipe)
    data = TrainingData(directories, recipe)
    hashes = {x for path in (start, detector_from) if path for x in read_training_hashes(path)}
    state = Checkpoint(
        model=model,
        recipe=recipe,
        directories=directories,
        fingerprint=data.fingerprint,
        is_idb_trained=preset is None,
        position=find_next_stage(recipe),
        arguments=arguments,
        inherited_hashes=sorted(hashes),
    )
    return state, data


def _load_run(run: RunDirectory, directories: list[str]) -> tuple[Checkpoint, TrainingData]:
    state = Checkpoint.load_file(run.checkpoint)
    state.directories[: len(directories)] = directories  # the dataset may have moved
    data = TrainingData(state.directories, state.recipe)
    if data.fingerprint != state.fingerprint:
        raise DatasetError(
            f"The files in {' and '.join(state.directories)} differ from those that this run "
            "began with. Restore them, or start a new run from this run's model."
        )
    return state, data
