"""Scores over a dataset, as a table, JSON or CSV."""

import csv
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from napari_deshadow.core.atomic import write_atomically
from napari_deshadow.datasets.layouts import Sample
from napari_deshadow.evaluation.metrics import REGIONS, compute_balanced_error
from napari_deshadow.evaluation.notes import format_notes

COLUMNS = {"psnr": "PSNR", "ssim": "SSIM", "lab_mae": "Lab error", "lpips": "LPIPS"}


@dataclass
class Row:
    """The scores of one image."""

    sample: Sample
    scores: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """By nonempty region, then by metric. Empty if the sample has no target."""
    pixel_counts: dict[str, int] = field(default_factory=dict)
    edge_psnr: float | None = None
    detection: tuple[int, int, int, int] | None = None
    """The result of `count_detection_errors`."""

    @property
    def psnr(self) -> float | None:
        return self.scores.get("all", {}).get("psnr")

    @property
    def balanced_error(self) -> float | None:
        return compute_balanced_error(*self.detection) if self.detection else None


def _compute_mean(values: list[float | None], weights: list[int] | None = None) -> float | None:
    numbers = [value for value in values if value is not None]
    return fmean(numbers, weights) if numbers else None


@dataclass
class Report:
    rows: list[Row]
    protocol: dict[str, Any]

    def _average_region(self, name: str) -> dict[str, float | None]:
        """Return the means over images. The shadow and lit Lab errors are pooled over pixels."""
        rows = [row for row in self.rows if name in row.scores]
        weights = None if name == "all" else [row.pixel_counts[name] for row in rows]
        return {
            metric: _compute_mean(
                [row.scores[name][metric] for row in rows], weights if metric == "lab_mae" else None
            )
            for metric in COLUMNS
        }

    def as_dict(self) -> dict[str, Any]:
        totals = [*map(sum, zip(*(x.detection for x in self.rows if x.detection), strict=True))]
        return {
            **{name: self._average_region(name) for name in REGIONS},
            "edge_psnr": _compute_mean([row.edge_psnr for row in self.rows]),
            "balanced_error": compute_balanced_error(*totals) if totals else None,
            "images": len(self.rows),
            "protocol": self.protocol,
            "notes": format_notes(self.protocol, len(self.rows)),
        }

    def __getitem__(self, key: str) -> Any:
        return self.as_dict()[key]

    def worst_first(self) -> list[Row]:
        """Return the rows by ascending PSNR, then by descending detection error."""
        return sorted(self.rows, key=lambda row: (row.psnr or 0, -(row.balanced_error or 0)))

    def format_scores(self) -> str:
        summary, lines = self.as_dict(), []
        if self.rows[0].scores:
            keys = [key for key in COLUMNS if key != "lpips" or summary["all"][key] is not None]
            lines.append(" " * 6 + "".join(f"{COLUMNS[key]:>10}" for key in keys))
            for name in REGIONS:
                cells = (
                    "-" if value is None else f"{value:.{4 if key in ('ssim', 'lpips') else 3}f}"
                    for key, value in zip(keys, map(summary[name].get, keys), strict=True)
                )
                lines.append(f"{name:<6}" + "".join(f"{cell:>10}" for cell in cells))
        if summary["edge_psnr"] is not None:
            lines.append(f"Edge PSNR: {summary['edge_psnr']:.3f}")
        if summary["balanced_error"] is not None:
            lines.append(f"Balanced detection error: {summary['balanced_error']:.2f}%")
        return "\n".join(lines)

    def format_table(self) -> str:
        """Return the scores followed by the notes."""
        return "\n".join([self.format_scores(), *self["notes"]])

    def write_csv(self, path: Path) -> None:
        keys = [(name, metric) for name in REGIONS for metric in COLUMNS]
        header = ["image", *map("_".join, keys), "edge_psnr", "balanced_error", *self.protocol]
        with (
            write_atomically(path) as temporary,
            temporary.open(
                "w", newline="", encoding="utf-8-sig", errors="backslashreplace"
            ) as file,
        ):
            writer = csv.writer(file)
            writer.writerow(header)
            for row in self.rows:
                scores = [row.scores.get(name, {}).get(metric) for name, metric in keys]
                cells = [row.sample.name, *scores, row.edge_psnr, row.balanced_error]
                writer.writerow(map(_escape_formula, [*cells, *self.protocol.values()]))


def _escape_formula(cell: object) -> object:
    """Prefix a quote to text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell
