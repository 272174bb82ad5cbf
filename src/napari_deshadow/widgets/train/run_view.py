"""Show the contents of a run directory: progress, stage results, curves and previews."""

from pathlib import Path

import numpy as np
from qtpy.QtWidgets import QProgressBar

from napari_deshadow.datasets.provenance import read_header_value
from napari_deshadow.io.photos import read_rgb8
from napari_deshadow.training.run_directory import Record, RunDirectory
from napari_deshadow.training.summaries import STAGE_LABELS, format_record
from napari_deshadow.widgets.shared.image_row import ImageRow
from napari_deshadow.widgets.shared.layout import create_label
from napari_deshadow.widgets.train.curves import TrainingCurves

_PREVIEW_LABELS = {
    "imb": ("validation photo", "IMB's reconstruction", "target"),
    "detector": ("validation photo", "detected mask", "true mask"),
}
_DEFAULT_PREVIEW_LABELS = "validation photo", "current result", "target"


class RunView:
    def __init__(self, image_row: ImageRow) -> None:
        self.stage_bar, self.curves = QProgressBar(), TrainingCurves()
        self.summary = create_label()
        self._image_row = image_row
        self._previewed_record: Record | None = None

    def show_records(self, run: RunDirectory | None, records: list[Record]) -> None:
        self.curves.show_records(records)
        lines = [format_record(x) for x in records if "after" in x and x["stage"] != "imb"]
        self.summary.setText("\n".join([*(_format_data_notes(run) if run else []), *lines]))
        losses = [record for record in records if "loss" in record]
        self.stage_bar.setVisible(bool(losses))
        if losses:
            self.stage_bar.setValue(round(100 * losses[-1]["progress"]))
            self.stage_bar.setFormat(f"{STAGE_LABELS[losses[-1]['stage']]}: %p%")

    def show_preview(self, run: RunDirectory, records: list[Record]) -> None:
        """Show the images of the last validation in `records`, unless they are shown already."""
        record = next((x for x in reversed(records) if "score" in x), None)
        if record and record != self._previewed_record:
            self._previewed_record = record
            labels = _PREVIEW_LABELS.get(record["stage"], _DEFAULT_PREVIEW_LABELS)
            self._show_tiles(run.preview, labels)

    def show_comparison(self, run: RunDirectory) -> None:
        self._show_tiles(run.comparison, ("held-out photo", "old model", "new model"))

    def _show_tiles(self, path: Path, labels: tuple[str, ...]) -> None:
        if path.exists():
            tiles = np.array_split(read_rgb8(path), len(labels), axis=1)
            self._image_row.show_images(dict(zip(labels, tiles, strict=True)))


def _format_data_notes(run: RunDirectory) -> list[str]:
    """Return what the checkpoint says about the run's samples and the controls do not show."""
    notes = [f"Also trains on {path}." for path in run.read_dataset_paths()[1:]]
    if holdout := read_header_value(run.checkpoint, "held_out"):
        notes.append(f"Held out for validation: {len(holdout)}.")
    if count := sum(map(len, read_header_value(run.checkpoint, "excluded") or [])):
        notes.append(f"Excluded, as they repeat a validation scene or a test image: {count}.")
    return notes
