"""``deshadow remove`` and ``deshadow detect``."""

import sys
from argparse import ArgumentParser
from functools import partial
from typing import Any

from tqdm import tqdm

import napari_deshadow
from napari_deshadow.cli.flags import add_model_flag, add_option_flags
from napari_deshadow.cli.progress import show_progress_bar
from napari_deshadow.core.export import ExportOptions
from napari_deshadow.core.options import Adjustment, RemovalOptions

_DETECTION_OPTIONS = "method", "sensitivity", "steady", "bands", "data_range", "linear"


def _add_common_flags(parser: ArgumentParser, output_help: str) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="image files or directories")
    parser.add_argument("--out", required=True, metavar="PATH", help=output_help)
    parser.add_argument(
        "--recursive", action="store_true", help="search subdirectories, and mirror them in --out"
    )
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--overwrite", action="store_true", help="replace existing outputs")
    group.add_argument(
        "--skip-existing", action="store_true", help="keep existing outputs, to resume a batch"
    )
    add_model_flag(parser)


def configure_remove_parser(parser: ArgumentParser) -> None:
    parser.set_defaults(run_command=partial(run_batch, "remove_files"))
    _add_common_flags(
        parser, "a directory, an image file for a single photo, or FILE.pdf for one document"
    )
    add_argument = parser.add_argument
    add_argument(
        "--mask",
        metavar="FILE_OR_DIR",
        help="one mask, or masks paired by name; by default shadows are detected",
    )
    add_argument("--detect-missing", action="store_true", help="detect where --mask has no mask")
    add_argument("--keep", metavar="FILE_OR_DIR", help="masks of the pixels that must not change")
    add_argument("--edits", metavar="DIR", help="read the viewer's marks from here, not from --out")
    add_argument("--paper", choices=["A4", "Letter"], help="the page size of a PDF")
    add_argument("--series", action="store_true", help="treat each directory as a video's frames")
    add_argument("--soft-masks", action="store_true", help="also write soft masks, as 16-bit PNG")
    removal_names = "page", "straighten", "strokes", "confine", "iterations", "one_mask"
    add_option_flags(parser, Adjustment, "strength")
    add_option_flags(parser, RemovalOptions, *_DETECTION_OPTIONS, *removal_names)
    add_option_flags(parser, ExportOptions, *ExportOptions.model_fields)


def configure_detect_parser(parser: ArgumentParser) -> None:
    parser.set_defaults(run_command=partial(run_batch, "detect_files"))
    _add_common_flags(parser, "a directory, or an image file for a single photo")
    add_option_flags(parser, RemovalOptions, *_DETECTION_OPTIONS)


def run_batch(function_name: str, **options: Any) -> int:
    """Call the public function `function_name`, print its summary, and return the exit status."""
    with show_progress_bar() as progress:
        outcome = getattr(napari_deshadow, function_name)(
            **options, progress=progress, on_error=partial(tqdm.write, file=sys.stderr)
        )
    print(outcome.describe())
    return int(bool(outcome.failed))
