"""``deshadow evaluate``."""

import json
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from napari_deshadow.cli.flags import add_model_flag, add_option_flags
from napari_deshadow.cli.progress import show_progress_bar
from napari_deshadow.core.options import RemovalOptions


def configure_parser(parser: ArgumentParser) -> None:
    parser.set_defaults(run_command=run_evaluate)
    add_argument = parser.add_argument
    add_argument("dataset", metavar="DATASET", help="a dataset's root or one split")
    add_argument("--results", metavar="DIR", help="score these files and run no model")
    add_argument(
        "--masks",
        metavar="DIR|pair|detect",
        help="the model's input masks; by default the dataset's",
    )
    add_argument(
        "--size",
        type=lambda text: int(text) if text.isdecimal() else text,
        metavar="256|native",
        help="the resolution to score at",
    )
    add_argument(
        "--regions",
        metavar="DIR",
        help="ground-truth masks that define the shadow and lit regions; by default the dataset's",
    )
    add_argument("--protocol", choices=["default", "matlab"], help="the SSIM and Lab definitions")
    add_argument("--lpips", action="store_true", help="add LPIPS; downloads VGG-16 (550 MB) once")
    add_argument("--json", dest="as_json", action="store_true", help="print JSON, not a table")
    add_argument("--csv", metavar="FILE", help="write each image's scores")
    add_option_flags(parser, RemovalOptions, "strokes", "confine", "iterations")
    add_model_flag(parser)


def run_evaluate(as_json: bool = False, csv: str | None = None, **options: Any) -> int:
    from napari_deshadow.evaluation.api import evaluate

    with show_progress_bar() as progress:
        report = evaluate(**options, progress=progress)
    print(
        json.dumps(report.as_dict(), indent=2, allow_nan=False)
        if as_json
        else report.format_table()
    )
    if csv:
        report.write_csv(Path(csv))
    return 0
