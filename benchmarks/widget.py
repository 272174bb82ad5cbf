"""The response times of "Remove shadows" on 24 megapixels. Needs a display.

The optional argument is a model file.
"""

import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import napari
from common import make_photo, measure_backbone_seconds, report_result
from qtpy.QtWidgets import QApplication

from napari_deshadow import write_photo

REPEAT_COUNT = 3


def wait_until(predicate):
    """Process events until `predicate()` is true. Return the longest blocking time, in seconds."""
    max_blocking_seconds = 0.0
    while not predicate():
        start = time.perf_counter()
        QApplication.processEvents()
        max_blocking_seconds = max(max_blocking_seconds, time.perf_counter() - start)
        time.sleep(0.001)
    return max_blocking_seconds


def is_idle(widget):
    """Return whether the result is shown, and prefetching and thumbnails are done."""
    is_current = widget.controller and widget.controller.is_current
    return is_current and widget.photos.is_idle and not widget.photos.thumbnails.runner.is_busy


def measure_response(widget, action):
    """Return the seconds until the preview is set, drawn and replaced, and the longest block."""
    data_event, timestamps = widget.controller.outputs.preview.events.data, []
    data_event.connect(callback := lambda _: timestamps.append(time.perf_counter()))
    start = time.perf_counter()
    action()
    wait_until(lambda: timestamps)
    data_event.disconnect(callback)
    QApplication.processEvents()
    drawn_seconds = time.perf_counter() - start
    blocking_seconds = wait_until(lambda: widget.controller.is_current)
    full_seconds = time.perf_counter() - start
    blocking_seconds = max(blocking_seconds, wait_until(lambda: is_idle(widget)))
    return timestamps[0] - start, drawn_seconds, full_seconds, blocking_seconds


def main(directory):
    os.environ["XDG_CONFIG_HOME"] = str(directory)  # leave the remembered model and directory alone
    image = make_photo(6000, 4000)[0]
    for index in range(REPEAT_COUNT + 1):
        write_photo(directory / f"{index}.jpg", image[:, :: (-1) ** index])
    viewer = napari.Viewer()
    QApplication.processEvents()
    start = time.perf_counter()
    _, widget = viewer.window.add_plugin_dock_widget("napari-deshadow", "Remove shadows")
    open_seconds, has_torch = time.perf_counter() - start, "torch" in sys.modules
    unit = measure_backbone_seconds()
    report_result(f"Opening the widget (torch imported: {has_torch})", open_seconds / unit, 1, "B")
    widget.model.line_edit.value = "".join(sys.argv[1:2])
    widget.open_photos(directory)
    wait_until(lambda: is_idle(widget))
    layer = widget.controller.selection.layer

    def click_shadow(index):
        layer.paint((1800, 1500 + 250 * index), layer.selected_label)

    def move_slider(index):
        widget.controls.adjustments["warmth"].value = 0.1 * (index + 1)

    cases = {
        "A click to the preview": (click_shadow, 0.5),
        "A slider to the preview": (move_slider, 0.1),
        "A prepared next photo on screen": (lambda _: widget.photos.move_index(1), 0.5),
    }
    for case, (action, limit) in cases.items():
        runs = [measure_response(widget, partial(action, index)) for index in range(REPEAT_COUNT)]
        preview, drawn, full, blocked = (
            statistics.median(x) / unit for x in zip(*runs, strict=True)
        )
        report_result(case, preview, limit, "B")
        print(
            f"...drawn at {drawn:.2f} B, full size at {full:.2f} B; longest pause {blocked:.2f} B"
        )
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
