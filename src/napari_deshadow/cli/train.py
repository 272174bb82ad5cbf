"""``deshadow train``."""

import os
import signal
import sys
import threading
import time
from argparse import ArgumentParser
from typing import Any

from napari_deshadow.core.errors import Stopped

STOP_TIMEOUT_SECONDS = 20


def configure_parser(parser: ArgumentParser) -> None:
    parser.set_defaults(run_command=run_train)
    add_argument = parser.add_argument
    add_argument(
        "dataset",
        nargs="?",
        default=None,
        metavar="DATASET",
        help="a directory of pairs, of photos with masks, or of shadow-free images",
    )
    add_argument("--out", required=True, metavar="RUN", help="the run directory")
    add_argument("--preset", choices=["compact", "paper"], help="train this network from scratch")
    add_argument("--from", dest="start", metavar="MODEL", help="fine-tune this model")
    add_argument("--recipe", metavar="FILE", help="a TOML file that overrides the default recipe")
    add_argument("--resume", action="store_true", help="continue from the run's checkpoint")
    for stage in ("imb", "idb", "edge", "detector"):
        add_argument(
            f"--{stage}-steps",
            type=int,
            metavar="N",
            help=f"steps of the {stage} stage; 0 skips it",
        )
    add_argument("--minutes", type=float, metavar="N", help="one time budget for all the stages")
    add_argument(
        "--also", action="append", metavar="DIR", help="an additional dataset; may be repeated"
    )
    add_argument("--detector-from", metavar="MODEL", help="use this model's detector")
    add_argument(
        "--no-colour-fit",
        dest="colour_fit",
        action="store_false",
        help="use the targets without color correction",
    )
    add_argument("--dry-run", action="store_true", help="only estimate the training time")
    add_argument(
        "--stop-with-stdin",
        action="store_true",
        help="stop when standard input closes, as it does when the parent process exits",
    )


def _print_line(line: str) -> None:
    try:
        print(line, flush=True)
    except OSError:  # broken pipe; the checkpoint must still be written
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _watch_stdin(stop_event: threading.Event) -> None:
    """Set `stop_event` when standard input closes, and exit after `STOP_TIMEOUT_SECONDS`."""

    def wait_for_eof(descriptor: int) -> None:
        while os.read(descriptor, 1024):
            pass
        stop_event.set()
        time.sleep(STOP_TIMEOUT_SECONDS)
        os._exit(130)  # a step is still running; the last checkpoint remains valid

    # On Windows, a blocking read on the standard handle itself stalls the loading of DLLs.
    descriptor = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=wait_for_eof, args=(descriptor,), daemon=True).start()


def run_train(stop_with_stdin: bool = False, **options: Any) -> int:
    from napari_deshadow.training.api import train
    from napari_deshadow.training.run_directory import RunDirectory
    from napari_deshadow.training.summaries import format_record, format_verdict

    stop_event, last_position = threading.Event(), ""

    def print_record(record: dict[str, Any]) -> None:
        """Print every validation record, and one loss record per percent of progress."""
        nonlocal last_position
        position = f"{record['stage']} {record.get('progress', 0):.2f}"
        if "loss" not in record or position != last_position:
            _print_line(format_record(record))
        last_position = position

    def handle_signal(signal_number: int, _: object) -> None:
        signal.signal(signal_number, signal.SIG_DFL)  # a second signal terminates the process
        stop_event.set()

    if stop_with_stdin:
        _watch_stdin(stop_event)
    previous_handlers = {
        number: signal.signal(number, handle_signal) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        model = train(
            **options, progress=print_record, say=_print_line, should_stop=stop_event.is_set
        )
    except Stopped as error:
        _print_line(str(error))
        return 130
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    if stop_event.is_set():
        _print_line("Stopped. Add --resume to go on.")
        return 130
    if not options.get("dry_run") and os.environ.get("RANK", "0") == "0":
        if summary := format_verdict(RunDirectory(model.parent).read_records()):
            _print_line(summary)
        _print_line(
            f"The model is {model}" if model.exists() else "No model: the idb stage has not run."
        )
    return 0
