"""The ``deshadow`` command. Subcommands import torch only when they run, so ``--help`` is fast."""

import argparse
import io
import sys
from collections.abc import Sequence

from napari_deshadow import __version__
from napari_deshadow.cli import batch, evaluate, train
from napari_deshadow.core.errors import DeshadowError, format_error, is_out_of_memory


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="deshadow", description="Remove shadows from photos.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary, configure_parser in (
        ("remove", "Remove the shadows from photos.", batch.configure_remove_parser),
        ("detect", "Write a mask of each photo's shadows.", batch.configure_detect_parser),
        ("train", "Fine-tune the bundled model, or train a new one.", train.configure_parser),
        ("evaluate", "Score a model, or any results, on a dataset.", evaluate.configure_parser),
    ):
        # Omitted flags are not passed on, so the Python function's defaults are the only ones.
        subparser = subparsers.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )
        configure_parser(subparser)
        subparser.add_argument("--device", help="auto (the default), cpu, cuda, cuda:N or mps")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may not cover a file name
        sys.stdout.reconfigure(errors="backslashreplace")
    options = vars(build_parser().parse_args(arguments))
    try:
        return int(options.pop("run_command")(**options))
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Exception as error:
        if not (isinstance(error, DeshadowError | OSError) or is_out_of_memory(error)):
            raise
        print(f"deshadow: {format_error(error)}", file=sys.stderr)
        return 1
