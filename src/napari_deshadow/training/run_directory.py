"""The files of a run directory. Imports no torch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from napari_deshadow.core.atomic import PARTIAL_FILE_PATTERN
from napari_deshadow.core.errors import TrainingError
from napari_deshadow.datasets.provenance import read_header_value
from napari_deshadow.training.recipe import STAGES

Record = dict[str, Any]


@dataclass(frozen=True)
class RunArguments:
    """The arguments of `train` that began a run. Paths are absolute."""

    preset: str | None = None
    start: str | None = None
    detector_from: str | None = None
    recipe: str | None = None
    steps: dict[str, int] = field(default_factory=dict)
    minutes: float | None = None
    color_fit: bool = True


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoint.safetensors"
        self.model = path / "model.safetensors"
        self.metrics = path / "metrics.jsonl"
        self.preview = path / "preview.png"
        self.comparison = path / "comparison.png"
        """A validation photo, the initial model's result and, at the end, the new model's."""

    def list_files(self) -> list[Path]:
        """Return the directory's entries, except hidden and system files."""
        return [
            path
            for path in self.path.glob("*")
            if not path.name.startswith(".")
            and path.name.lower() not in ("desktop.ini", "thumbs.db")
        ]

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the directory against other trainers. The lock ends with the process."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise TrainingError(f"Another trainer has locked {self.path}.") from None
        with lock:
            for temporary_file in self.path.glob(PARTIAL_FILE_PATTERN):
                temporary_file.unlink()
            yield

    def append_record(self, record: Record) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def get_log_size(self) -> int:
        return self.metrics.stat().st_size if self.metrics.exists() else 0

    def truncate_log(self, size: int) -> None:
        with self.metrics.open("ab") as file:
            file.truncate(min(size, self.get_log_size()))

    def read_records(self) -> list[Record]:
        """Return the parsed lines of the log, except an incomplete last one."""
        text = self.metrics.read_text("utf-8") if self.metrics.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1] if line.endswith("}")]

    def is_resumable(self) -> bool:
        return bool(read_header_value(self.checkpoint, "position"))

    def read_dataset_paths(self) -> list[Path]:
        """Return the main dataset and then the additional ones, or [] without a checkpoint."""
        return [Path(x) for x in read_header_value(self.checkpoint, "folders") or []]

    def read_arguments(self) -> RunArguments | None:
        """Return the checkpoint's arguments. If it stores none, derive them from its recipe."""
        if arguments := read_header_value(self.checkpoint, "arguments"):
            return RunArguments(**arguments)
        if not (recipe := read_header_value(self.checkpoint, "recipe")):
            return None
        preset = read_header_value(self.checkpoint, "config")["name"]
        return RunArguments(
            preset=None if recipe["imb"]["steps"] == 0 else preset,
            steps={x: recipe[x]["steps"] for x in STAGES if recipe[x]["steps"] is not None},
            minutes=sum(recipe[name]["minutes"] or 0 for name in STAGES) or None,
            color_fit=recipe["colour_fit"],
        )
