"""The controls of "Train shadow model", and the command line that they specify."""

from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FileEdit, FloatSpinBox, LineEdit
from qtpy.QtCore import QRegularExpression
from qtpy.QtGui import QRegularExpressionValidator

from napari_deshadow.training.run_directory import RunArguments
from napari_deshadow.training.summaries import STAGE_LABELS
from napari_deshadow.widgets.shared.layout import (
    create_device_box,
    create_model_edit,
    create_path_edit,
    get_path,
)

_START_CHOICES = [
    ("Fine-tune a trained model", "fine-tune"),
    ("compact, from scratch", "compact"),
    ("paper, from scratch", "paper"),
]


def get_absolute_path(edit: FileEdit) -> Path | None:
    path = get_path(edit)
    return path and path.absolute()


class TrainSettings:
    def __init__(self) -> None:
        self.dataset = create_path_edit(
            "Dataset", "A folder of photo pairs, of photos with masks, or of shadow-free images."
        )
        self.start_from = ComboBox(
            label="Start",
            choices=_START_CHOICES,
            tooltip="Fine-tuning suits a few dozen pairs; from scratch needs thousands.",
        )
        self.budget = ComboBox(
            label="Length",
            choices=[("A time budget", "minutes"), ("Steps (see Settings)", "steps")],
            tooltip="End after a time, or after a number of steps.",
        )
        self.minutes = FloatSpinBox(
            label="Minutes", value=10, min=0.1, max=100_000, step=1, tooltip="For all the stages."
        )
        self.minutes.native.setDecimals(1)
        self.run_directory = create_path_edit(
            "Run folder", "Holds the checkpoint and the model. Choose an earlier run to reopen it."
        )
        self.model = create_model_edit("The model to fine-tune. Leave empty for the bundled one.")
        self.steps = {}
        for stage, label in STAGE_LABELS.items():
            self.steps[stage] = edit = LineEdit(
                label=f"{label} steps", tooltip="0 skips the stage."
            )
            edit.native.setPlaceholderText("default")
            edit.native.setValidator(
                QRegularExpressionValidator(QRegularExpression(r"\d{0,9}"), edit.native)
            )
        self.recipe = create_path_edit(
            "Recipe", "A TOML file of further settings.", "r", "default", "*.toml"
        )
        self.device = create_device_box()
        self.color_fit = CheckBox(
            text="Fit the targets' colors",
            value=True,
            tooltip="Correct exposure differences within each pair, as ISTD+ does.",
        )
        self.basic_controls: tuple[Any, ...] = (
            self.start_from,
            self.budget,
            self.minutes,
            self.run_directory,
        )
        self.advanced_controls: tuple[Any, ...] = (
            self.model,
            *self.steps.values(),
            self.recipe,
            self.device,
            self.color_fit,
        )

    def show_arguments(self, arguments: RunArguments) -> list[tuple[Any, Any, Any]]:
        """Set the controls to `arguments`. Return each control with its old and its new value."""
        values: list[tuple[Any, Any]] = [
            (self.start_from, arguments.preset or "fine-tune"),
            (self.budget, "minutes" if arguments.minutes else "steps"),
            (self.minutes, min(max(arguments.minutes or 10, self.minutes.min), self.minutes.max)),
            (self.model.line_edit, arguments.start or ""),
            (self.recipe.line_edit, arguments.recipe or ""),
            (self.color_fit, arguments.color_fit),
            *((edit, str(arguments.steps.get(stage, ""))) for stage, edit in self.steps.items()),
        ]
        changes = []
        for control, value in values:
            old_value, control.value = control.value, value
            changes.append((control, old_value, control.value))
        return changes

    def update_enabled(self) -> None:
        """Disable the controls that have no effect under the other settings."""
        from_scratch = self.start_from.value != "fine-tune"
        self.minutes.enabled = self.budget.value == "minutes"
        self.model.enabled, self.steps["imb"].enabled = not from_scratch, from_scratch

    def build_start_arguments(self) -> list[str]:
        from_scratch = self.start_from.value != "fine-tune"
        options = {
            "out": get_absolute_path(self.run_directory) or "RUN",
            "preset": from_scratch and self.start_from.value,
            "from": not from_scratch and get_absolute_path(self.model),
            "minutes": self.budget.value == "minutes" and f"{self.minutes.value:g}",
            **{
                f"{stage}-steps": edit.value
                for stage, edit in self.steps.items()
                if from_scratch or stage != "imb"
            },
            "recipe": get_absolute_path(self.recipe),
            "device": self.device.value != "auto" and self.device.value,
        }
        words = ["train", str(get_absolute_path(self.dataset) or "DATASET")]
        for name, value in options.items():
            if value:
                words += [f"--{name}", str(value)]
        return words if self.color_fit.value else [*words, "--no-colour-fit"]

    def build_resume_arguments(self) -> list[str]:
        dataset = [str(path)] if (path := get_absolute_path(self.dataset)) else []
        run_directory = str(get_absolute_path(self.run_directory))
        return [
            "train",
            *dataset,
            "--out",
            run_directory,
            "--resume",
            "--device",
            self.device.value,
        ]
