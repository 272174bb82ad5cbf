"""Live plots of each stage's loss and validation error."""

from typing import Any

import pyqtgraph as pg

from napari_deshadow.training.run_directory import Record
from napari_deshadow.training.summaries import STAGE_LABELS

ROW_HEIGHT = 110
_GRAY = "#868e93"  # legible in both of napari's themes
_COLORS = {"loss": "#3d8fe0", "shadow_error": "#e0793d", "lit_error": "#3db07a", "score": "#e0793d"}
_LAB_TITLE = "Lab error: <font color='{shadow_error}'>shadow</font>, <font color='{lit_error}'>lit"


class TrainingCurves(pg.GraphicsLayoutWidget):
    """One row of two plots for each stage that has records."""

    def __init__(self) -> None:
        super().__init__()
        self.setBackground(None)
        self.setToolTip("Each stage's training loss and validation error, by step.")
        self.ci.setContentsMargins(0, 0, 0, 0)
        self.lines: dict[tuple[str, str], Any] = {}
        """The plotted lines, by stage and record key."""
        self._stages: list[str] = []
        self.setFixedHeight(0)

    def show_records(self, records: list[Record]) -> None:
        stages = list(dict.fromkeys(record["stage"] for record in records))
        if stages != self._stages:
            self.clear()
            self.lines, self._stages = {}, stages
            self.setFixedHeight(ROW_HEIGHT * len(stages))
            for stage in stages:
                self._add_plot(stage, f"{STAGE_LABELS[stage]} loss", "loss")
                if stage == "detector":
                    self._add_plot(stage, "Detection error, %", "score")
                else:
                    self._add_plot(stage, _LAB_TITLE.format(**_COLORS), "shadow_error", "lit_error")
                self.nextRow()
        for (stage, key), line in self.lines.items():
            points = [x for x in records if x["stage"] == stage and x.get(key) is not None]
            line.setData([x["step"] for x in points], [abs(x[key]) for x in points])
            line.getViewBox().setXRange(
                0, max(x["step"] for x in records if x["stage"] == stage) or 1
            )

    def _add_plot(self, stage: str, title: str, *keys: str) -> None:
        plot = self.addPlot(enableMenu=False)
        plot.setTitle(title, color=_GRAY, size="8pt")
        plot.setMouseEnabled(False, False)
        plot.hideButtons()
        for side in ("left", "bottom"):
            plot.getAxis(side).setTextPen(_GRAY)
        for key in keys:
            color = _COLORS[key]
            self.lines[stage, key] = plot.plot(
                pen=color, symbol="o", symbolSize=3, symbolBrush=color, symbolPen=None
            )
