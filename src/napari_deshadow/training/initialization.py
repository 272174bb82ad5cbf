"""Build the initial model of a new run."""

import os
from dataclasses import replace

import torch

from napari_deshadow.core.errors import InputError
from napari_deshadow.models.config import PRESETS
from napari_deshadow.models.model import Model
from napari_deshadow.models.store import load_model
from napari_deshadow.training.recipe import Recipe, apply_overrides

PathLike = str | os.PathLike[str]


def build_initial_model(
    preset: str | None, start: PathLike | None, detector_from: PathLike | None, recipe: Recipe
) -> Model:
    """Load `start`, or build `preset` with bundled weights in the submodules it does not train."""
    if preset is None:
        if recipe.network or recipe.imb.is_enabled:
            raise InputError(
                "Fine-tuning keeps the network's shape and its IMB. Choose a preset to change them."
            )
        model = load_model(start)
    else:
        model = _build_preset_model(preset, recipe)
    if detector_from is not None:
        model.adopt_detector(load_model(detector_from))
    for name in ("imb", "detector"):
        if recipe.get_stage(name).is_enabled and getattr(model, name) is None:
            raise InputError(f"This network has no {name}; set that stage's steps to 0.")
    for name, multiple in (
        ("idb", model.config.idb.size_multiple),
        ("edge", 4 * model.config.idb.size_multiple),
    ):
        stage = recipe.get_stage(name)
        if stage.is_enabled and (stage.size % multiple or stage.final_size % multiple):
            raise InputError(
                f"For this network, the {name} stage's sizes must be multiples of {multiple}."
            )
    return model


def _build_preset_model(preset: str, recipe: Recipe) -> Model:
    config = apply_overrides(PRESETS[preset], recipe.network, "network.")
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        try:
            model = Model(replace(config, detector=False))
            side_length = 2 * config.idb.size_multiple
            model(
                torch.zeros(1, 3, side_length, side_length),
                torch.zeros(1, 1, side_length, side_length),
            )[-1]
        except (RuntimeError, IndexError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"The recipe's network settings are inconsistent: {error}") from error
    bundled = load_model()
    if config.detector:
        model.adopt_detector(bundled)
    if config.output == "gain" and not recipe.edge.is_enabled:
        model.adopt_upsampler(bundled)
    return model
