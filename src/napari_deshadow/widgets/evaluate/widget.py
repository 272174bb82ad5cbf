"""The "Evaluate shadow model" widget."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, ComboBox
from qtpy.QtGui import QFontDatabase
from qtpy.QtWidgets import QFileDialog, QListWidget

from napari_deshadow.core.errors import InputError
from napari_deshadow.widgets.shared.image_row import ImageRow
from napari_deshadow.widgets.shared.layout import (
    create_collapsible,
    create_device_box,
    create_form,
    create_label,
    create_model_edit,
    create_path_edit,
    create_row,
    get_path,
)
from napari_deshadow.widgets.shared.panel import Panel
from napari_deshadow.widgets.shared.preferences import describe_model, load_path
from napari_deshadow.widgets.shared.tasks import BackgroundTask

_MASK_CHOICES = [
    ("The dataset's", None),
    ("Otsu on the pair", "pair"),
    ("Detected", "detect"),
    ("From a directory", "directory"),
]


class EvaluateWidget(Panel):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.report: Any = None
        self._evaluation: Any = None
        self._image_row = ImageRow(self.viewer)
        self.dataset = create_path_edit(
            "Dataset", "A dataset's root, whose test split is scored, or one split."
        )
        self.model, self.device = create_model_edit(), create_device_box()
        self.model_name = create_label()
        self._active_model: Path | None = None
        """The model of "Remove shadows" when `model` last followed it."""
        self.results = create_path_edit(
            "Results",
            "Score these files in place of a model's results.",
            placeholder="run the model",
        )
        self.masks = ComboBox(
            label="Masks",
            choices=_MASK_CHOICES,
            tooltip="The model's input masks. They do not change the scored regions.",
        )
        self.mask_directory = create_path_edit("Mask directory", "Masks named like the photos.")
        self.image_size = ComboBox(
            label="Size",
            choices=[("256x256", 256), ("Native", "native")],
            tooltip="Papers score at 256x256. Edge PSNR needs the native size.",
        )
        self.protocol = ComboBox(
            label="Protocol",
            choices=[("scikit-image", "default"), ("MATLAB", "matlab")],
            tooltip="The definitions of SSIM and Lab.",
        )
        self.confine = CheckBox(
            text="Change only the masked shadows",
            value=True,
            tooltip="Papers let the whole frame change.",
        )
        self.strokes = CheckBox(
            text="The masks are strokes", tooltip="Each is grown to its whole shadow."
        )
        self.lpips = CheckBox(text="LPIPS", tooltip="Slow, and downloads VGG-16 (550 MB) once.")
        self.start_button = self.create_button("Evaluate", "Score every pair.", self.start)
        self.csv_button = self.create_button("Save CSV…", "Each image's scores.", self._on_save_csv)
        self.table, self.image_list = create_label(), QListWidget()
        font_family = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont).family()
        self.table.setStyleSheet(f"font-family: '{font_family}'; font-size: 10px")
        self.table.setWordWrap(False)
        self.image_list.setToolTip("The worst images first. Click one to see it.")
        self.image_list.currentRowChanged.connect(
            lambda _: self.catch_errors(self._show_selected_image)()
        )
        for control in (self.masks, self.model, self.results):
            control.changed.connect(self._update_controls)
        self.set_contents(
            create_form(
                self.dataset,
                self.model,
                self.results,
                self.masks,
                self.mask_directory,
                self.image_size,
            ),
            create_collapsible(
                "Settings", self.protocol, self.device, self.confine, self.strokes, self.lpips
            ),
            self.model_name,
            create_row(self.start_button, self.csv_button),
            self.progress_row,
            self.table,
            self.status,
            self.image_list,
            stretch=False,
        )
        self.csv_button.enabled = False
        self._follow_active_model()

    def showEvent(self, event: Any) -> None:
        self._follow_active_model()
        super().showEvent(event)

    def run(self, dataset: str | os.PathLike[str] | None = None) -> Any:
        """Evaluate on `dataset` with the controls' settings. Block, and return the report."""
        if dataset is not None:
            self.dataset.value = Path(dataset)
        self.start()
        self.wait_until_idle()
        return self.report

    def start(self) -> None:
        """Start the evaluation without blocking."""
        self._follow_active_model()
        dataset, results, masks = get_path(self.dataset), get_path(self.results), self.masks.value
        if dataset is None:
            raise InputError("Choose a dataset directory first.")
        if masks == "directory" and (masks := get_path(self.mask_directory)) is None:
            raise InputError("Choose a mask directory first.")
        options = {
            name: getattr(self, name).value
            for name in ("protocol", "device", "confine", "strokes", "lpips")
        }
        options |= {"results": results, "model": None if results else get_path(self.model)}
        options |= {"masks": masks, "size": self.image_size.value}

        def score_dataset(task: BackgroundTask) -> tuple[Any, Any]:
            from napari_deshadow.evaluation.scoring import Evaluation

            evaluation = Evaluation(dataset, **options)
            return evaluation, evaluation.score_samples(task.report_progress)

        self._on_report((None, None))
        self.runner.submit_task(score_dataset, self._on_report)

    def _follow_active_model(self) -> None:
        """Select the model of "Remove shadows", unless the user has chosen another here."""
        previous, self._active_model = self._active_model, load_path("model")
        if get_path(self.model) == previous:
            self.model.line_edit.value = str(self._active_model or "")
        self._update_controls()

    def _update_controls(self) -> None:
        model, has_results = get_path(self.model), get_path(self.results) is not None
        self.mask_directory.enabled = self.masks.value == "directory"
        self.model.enabled = not has_results
        text = f"Model: {describe_model(model)}"
        text += ", as in Remove shadows." if model == self._active_model else "."
        self.model_name.setText("No model runs: the results are scored." if has_results else text)

    def _on_report(self, outcome: tuple[Any, Any]) -> None:
        """Show the report of `outcome`, an evaluation and its report. None clears the last one."""
        self.file_runner.cancel_task()
        self.image_list.clear()
        self._evaluation, self.report = _, report = outcome
        self.table.setText(report.format_scores() if report else "")
        self.show_status("\n".join(report["notes"]) if report else "")
        self.csv_button.enabled = report is not None
        for row in report.worst_first() if report else ():
            score = f"{row.psnr:.2f} dB" if row.scores else f"{row.balanced_error:.1f}% error"
            self.image_list.addItem(f"{score}   {row.sample.name}")

    def _show_selected_image(self) -> None:
        if (index := self.image_list.currentRow()) < 0:
            return
        evaluation, sample = self._evaluation, self.report.worst_first()[index].sample

        def compute_tiles(_: BackgroundTask) -> dict[str, Any]:
            from napari_deshadow.evaluation.metrics import compute_lab_error

            image, result, target, true_mask, detected_mask = evaluation.compute_images(sample)
            if sample.is_mask_only:
                masks = (np.dstack([x * np.uint8(255)] * 3) for x in (detected_mask, true_mask))
                return {"input": image, "detected mask": next(masks), "true mask": next(masks)}
            error = compute_lab_error(result, target, evaluation.protocol)
            return {"input": image, "result": result, "target": target, "error map": error}

        style: dict[str, Any] = {"colormap": "inferno", "contrast_limits": (0, 30)}
        self.file_runner.submit_task(compute_tiles, partial(self._image_row.show_images, **style))

    def _on_save_csv(self) -> None:
        if path := QFileDialog.getSaveFileName(self, "Save CSV", "scores.csv", "CSV (*.csv)")[0]:
            self.report.write_csv(Path(path))
            self.show_status("\n".join([*self.report["notes"], f"Saved {path}."]))
