"""The complete state of a run, in one file that is replaced atomically."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from napari_deshadow.models.model import Model
from napari_deshadow.models.store import build_model, collect_tensors, read_tensors, write_tensors
from napari_deshadow.training.recipe import Recipe
from napari_deshadow.training.run_directory import RunArguments

_HEADER_KEYS = {
    "directories": "folders",
    "fingerprint": "fingerprint",
    "is_idb_trained": "usable",
    "holdout": "held_out",
    "excluded": "excluded",
    "inherited_hashes": "inherited_hashes",
    "log_size": "log_size",
}
"""Maps the fields that are stored as plain JSON to their keys in the file."""


@dataclass
class Position:
    """The progress of the current stage. The field names are keys in the file."""

    stage: str
    step: int = 0
    seconds: float = 0.0
    validations: int = 0
    first_score: float | None = None
    best_score: float | None = None
    scaler: dict[str, Any] = field(default_factory=dict)


@dataclass
class Checkpoint:
    model: Model
    recipe: Recipe
    directories: list[str]
    """The main dataset, then the additional ones."""
    fingerprint: str
    """A hash of the sample names, which detects a changed dataset."""
    is_idb_trained: bool
    """In this run or in the initial model. Until then, no model file is written."""
    position: Position | None
    """None once the run has ended."""
    arguments: RunArguments | None = None
    holdout: list[str] = field(default_factory=list)
    """The names of the main dataset's training samples that are used for validation."""
    excluded: list[list[str]] = field(default_factory=list)
    """Per dataset, the names of the training samples that would leak into validation or test."""
    inherited_hashes: list[str] = field(default_factory=list)
    """The training hashes of the models that this run began with."""
    log_size: int = 0
    best: dict[str, Tensor] = field(default_factory=dict)
    """The weights of the current stage's submodule with the best validation score."""
    optimizer: dict[str, Tensor] = field(default_factory=dict)

    def save_file(self, path: Path) -> None:
        groups = {
            "model": collect_tensors(self.model),
            "best": self.best,
            "optimizer": self.optimizer,
        }
        write_tensors(
            path,
            "checkpoint",
            {f"{key}/{name}": x for key, group in groups.items() for name, x in group.items()},
            config=asdict(self.model.config),
            recipe=self.recipe.model_dump(by_alias=True),
            position=self.position and asdict(self.position),
            arguments=self.arguments and asdict(self.arguments),
            **{key: getattr(self, name) for name, key in _HEADER_KEYS.items()},
        )

    @classmethod
    def load_file(cls, path: Path) -> "Checkpoint":
        tensors, metadata = read_tensors(path, "checkpoint")
        groups: dict[str, dict[str, Tensor]] = {"model": {}, "best": {}, "optimizer": {}}
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups[group][name] = tensor
        arguments = metadata.get("arguments")
        return cls(
            model=build_model(groups["model"], metadata, path),
            recipe=Recipe.model_validate(metadata["recipe"]),
            position=metadata["position"] and Position(**metadata["position"]),
            arguments=arguments and RunArguments(**arguments),
            best=groups["best"],
            optimizer=groups["optimizer"],
            **{name: metadata[key] for name, key in _HEADER_KEYS.items() if key in metadata},
        )
