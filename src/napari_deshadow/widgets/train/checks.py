"""The background tasks that precede a run: inspecting the dataset and timing a few steps."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from napari_deshadow.core.errors import DatasetError
from napari_deshadow.core.types import Array
from napari_deshadow.widgets.shared.tasks import BackgroundTask
from napari_deshadow.widgets.train.process import ChildProcess


def inspect_dataset(
    task: BackgroundTask,
    root: Path,
    color_fit: bool,
    show_summary: Callable[[str], object],
    show_images: Callable[[dict[str, Array]], object],
) -> str:
    """Show the layout and the first readable sample, then return a summary of all the files."""
    from napari_deshadow.datasets.inspection import validate_dataset
    from napari_deshadow.datasets.layouts import find_dataset
    from napari_deshadow.datasets.loading import load_sample

    try:
        dataset = find_dataset(root)
    except DatasetError as error:
        return str(error)
    task.post_callback(show_summary, dataset.format_summary())
    samples = [sample for split in dataset.splits.values() for sample in split]
    load = partial(load_sample, color_fit=color_fit)
    if sample := next(iter(validate_dataset(samples[:4], load).descriptors), None):
        image, target, mask = load(sample)
        images = {"dataset photo": image} | ({"dataset mask": mask} if sample.shadow else {})
        images |= {"dataset target": target} if sample.path != sample.target else {}
        task.post_callback(show_images, images)
    inspection = validate_dataset(samples, load, task.report_progress)
    return f"{dataset.format_summary()}\n{inspection.format_summary()}".strip()


def run_dry_run(task: BackgroundTask, arguments: list[str]) -> str:
    """Return the time estimate or the error of ``deshadow`` with `arguments` and ``--dry-run``."""
    process = ChildProcess([*arguments, "--dry-run"])
    try:
        while process.poll() is None:
            task.check_cancelled()
            time.sleep(0.1)
    finally:
        process.kill()
        message = process.read_message()
    return message
