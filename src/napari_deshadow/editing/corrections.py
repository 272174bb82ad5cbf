"""Write the reviewed photos of a queue and their selections as a dataset for the detector."""

from pathlib import Path

import cv2
import numpy as np

from napari_deshadow.core.errors import InputError
from napari_deshadow.core.types import Progress, ignore_progress
from napari_deshadow.editing.queue import PhotoQueue
from napari_deshadow.editing.queue_entry import QueueEntry, process_entries
from napari_deshadow.editing.sidecar import Status
from napari_deshadow.editing.state import EditRequest
from napari_deshadow.io.photos import write_photo
from napari_deshadow.io.rgb8 import create_thumbnail

MAX_SIDE_LENGTH = 960
MIN_PHOTO_COUNT = 3


def _has_shadow_mask(entry: QueueEntry) -> bool:
    if entry.error or not (entry.is_reviewed and entry.steps):
        return False
    return len(entry.steps) == 1 and not entry.steps[0].state.options.page


def write_corrections(
    queue: PhotoQueue, directory: Path, defaults: EditRequest, progress: Progress = ignore_progress
) -> int:
    """Write ``shadow/`` and ``mask/`` under `directory`, and return the number of photos.

    Photos in page mode or with several steps are omitted, since their selection is not a mask of
    the photo's shadows. So are those that were only exported or changed in bulk.
    """
    started = [entry for entry in queue.entries if entry.status != Status.WAITING]
    process_entries(
        started, lambda entry, _: queue.storage.load_steps(entry), lambda _: progress(0.0)
    )
    entries = [entry for entry in started if _has_shadow_mask(entry)]
    if len(entries) < MIN_PHOTO_COUNT:
        raise InputError(
            "Learning needs three or more photos that you have corrected or saved, not counting "
            f"pages; there are {len(entries)}."
        )

    def write_sample(entry: QueueEntry, _: Progress) -> None:
        edit = queue.load_edit(entry, defaults)
        pixels = create_thumbnail(edit.photo, MAX_SIDE_LENGTH)
        mask = edit.get_renderer().select_mask(edit.request) * np.uint8(255)
        mask = cv2.resize(mask, pixels.shape[1::-1], interpolation=cv2.INTER_AREA)
        for role, image in {"shadow": pixels, "mask": (mask > 127) * np.uint8(255)}.items():
            (directory / role).mkdir(parents=True, exist_ok=True)
            write_photo(directory / role / f"{entry.path.name}.png", image)

    if failed := process_entries(entries, write_sample, progress):
        raise InputError(f"Cannot learn from {failed[0].path.name}: {failed[0].error}")
    return len(entries)
