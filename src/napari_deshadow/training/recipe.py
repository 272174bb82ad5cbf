"""Recipes: every setting of a training run, as data. Imports no torch."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from napari_deshadow.core.errors import InputError
from napari_deshadow.datasets.augmentation_config import AugmentationConfig

STAGES = ("imb", "idb", "edge", "detector")
RECIPE_DIRECTORY = Path(__file__).with_name("recipes")
_MODEL_CONFIG = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

Settings = TypeVar("Settings")


class Stage(BaseModel):
    """One stage's table in a recipe. Where a field has an alias, that is its key."""

    model_config = _MODEL_CONFIG

    steps: NonNegativeInt | None = 0
    """0 skips the stage. With None, only `minutes` limits it."""
    minutes: PositiveFloat | None = None
    time_weight: PositiveFloat = Field(default=1.0, alias="time_share")
    """The stage's weight when one time budget is given for the whole run."""
    batch_size: PositiveInt = Field(default=8, alias="batch")
    shard_count: PositiveInt = Field(default=1, alias="shards")
    """A batch is split into this many shards, for several ranks or for gradient accumulation."""
    size: PositiveInt = 128
    """The side length of the crops."""
    final_size: NonNegativeInt = 0
    """The side length over the last quarter of the stage. 0 means `size`."""
    optimizer: Literal["muon", "adam"] = "muon"
    learning_rate: PositiveFloat = 2e-3
    validation_count: PositiveInt = Field(default=8, alias="validations")
    keep_last: bool = False
    """Keep the last weights instead of those with the best validation score."""
    crops_per_image: NonNegativeInt = Field(default=0, alias="views")
    """If not 0, each pair has this many fixed crops, whose encoder features are cached."""
    augmentation: AugmentationConfig = Field(default=AugmentationConfig(), alias="mix")

    @property
    def is_enabled(self) -> bool:
        return self.steps != 0

    def compute_progress(self, step: int, seconds: float) -> float:
        """Return the larger of the used fractions of `steps` and `minutes`, at most 1."""
        step_fraction = step / self.steps if self.steps else 0
        time_fraction = seconds / (60 * self.minutes) if self.minutes and step else 0
        return min(1.0, max(step_fraction, time_fraction))


class Recipe(BaseModel):
    model_config = _MODEL_CONFIG

    imb: Stage = Stage()
    idb: Stage = Stage()
    edge: Stage = Stage()
    detector: Stage = Stage()
    network: dict[str, Any] = {}
    """Overrides of the preset's network configuration."""
    seed: NonNegativeInt = 0
    color_fit: bool = Field(default=True, alias="colour_fit")
    confine: bool = True
    """The `confine` option of `remove_shadows` during validation."""
    validation_size: int = Field(default=256, ge=16)
    validation_pairs: PositiveInt = 100
    compile: bool = False

    def get_stage(self, name: str) -> Stage:
        stage: Stage = getattr(self, name)
        return stage

    def list_enabled_stages(self) -> list[str]:
        return [name for name in STAGES if self.get_stage(name).is_enabled]

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        for name in self.list_enabled_stages():
            stage, multiple = self.get_stage(name), 64 if name == "edge" else 16
            if stage.steps is None and stage.minutes is None:
                raise ValueError(f"{name} needs steps or minutes")
            if stage.batch_size % stage.shard_count:
                raise ValueError(f"{name}.batch must be a multiple of {name}.shards")
            for size in (stage.size, stage.final_size or stage.size):
                if size % multiple or size < 2 * multiple:
                    raise ValueError(
                        f"the sizes of {name} must be multiples of {multiple} and at least "
                        f"{2 * multiple}, got {size}"
                    )
        return self


def _merge_tables(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(overrides, Mapping)):
        return overrides
    return base | {key: _merge_tables(base.get(key), value) for key, value in overrides.items()}


def apply_overrides(base: Settings, overrides: Mapping[str, Any], prefix: str = "") -> Settings:
    """Return a validated copy of the model or dataclass `base` with nested `overrides`.

    Raises InputError for an unknown key or an invalid value, naming the key after `prefix`.
    """
    adapter = TypeAdapter(type(base))
    values = _merge_tables(adapter.dump_python(base, by_alias=True), overrides)
    try:
        return adapter.validate_python(values, extra="forbid")
    except ValidationError as error:
        details = error.errors()[0]
        key = prefix + ".".join(map(str, details["loc"]))
        if details["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            message = f"there is no setting {key}"
        elif details["type"] == "value_error":
            message = str(details["ctx"]["error"])
        else:
            message = f"{key} is {details['input']!r}. {details['msg']}"
        raise InputError(f"Invalid recipe: {message}.") from error


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the recipe {path}: {error}") from error


def make_recipe(
    base_name: str,
    custom: Path | Mapping[str, Any] | None = None,
    steps: Mapping[str, int | None] | None = None,
    minutes: float | None = None,
) -> Recipe:
    """Return the built-in recipe `base_name`, overridden by `custom`, `steps` and `minutes`."""
    recipe = Recipe.model_validate(_read_toml(RECIPE_DIRECTORY / f"{base_name}.toml"))
    overrides = _read_toml(custom) if isinstance(custom, Path) else dict(custom or {})
    for name in STAGES:  # a stage's own `minutes` replaces its default `steps`
        if isinstance(overrides.get(name), Mapping) and overrides[name].get("minutes"):
            overrides[name] = {"steps": None, **overrides[name]}
    step_counts = {name: count for name, count in (steps or {}).items() if count is not None}
    budgets: dict[str, Any] = {
        name: {"steps": count, "minutes": None} for name, count in step_counts.items()
    }
    recipe = apply_overrides(recipe, _merge_tables(overrides, budgets))
    weights = {name: recipe.get_stage(name).time_weight for name in recipe.list_enabled_stages()}
    if not weights:
        raise InputError("Every stage has 0 steps, so there is nothing to train.")
    if minutes is None:
        return recipe
    if not 0 < minutes < float("inf"):
        raise InputError(f"minutes must be above 0, not {minutes}.")
    budgets = {
        name: {"steps": step_counts.get(name), "minutes": minutes * weight / sum(weights.values())}
        for name, weight in weights.items()
    }
    return apply_overrides(recipe, budgets)
