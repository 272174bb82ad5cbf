"""The same jobs through the function, the command and the widget. Needs a display.

The command runs in this process, so its time holds reading and writing but not starting Python.
"""

import contextlib
import io
import tempfile
import time
from pathlib import Path

import napari
import numpy as np
from common import make_photo, make_scattered_shadows, measure_seconds
from special import draw_page

from napari_deshadow import remove_shadows, write_photo
from napari_deshadow.cli.main import main


def time_command(directory, image, mask, is_page):
    (directory / "in").mkdir(parents=True)
    for number, frame in enumerate(image if image.ndim > 3 else [image]):
        write_photo(directory / f"in/{number}.jpg", frame)
    arguments = ["remove", directory / "in", "--out", directory / "out", "--overwrite"]
    arguments += ["--page"] * is_page + ["--series"] * (image.ndim > 3)
    if mask is not None:
        write_photo(directory / "mask.png", mask * np.uint8(255))
        arguments += ["--mask", directory / "mask.png"]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return measure_seconds(lambda: main(list(map(str, arguments))), 1)


def time_widget(viewer, widget, image, mask, is_page):
    """From the click to the full-size layers."""
    layers = viewer.add_image(image), None if mask is None else viewer.add_labels(mask)
    widget.controls.options["page"].value = is_page
    widget.all_planes.value = True
    start = time.perf_counter()
    widget.run(*layers)
    elapsed = time.perf_counter() - start
    viewer.layers.clear()
    return elapsed


def make_static_series(columns, rows, count):
    noise = np.random.default_rng(0).normal(0, 1, (count, rows, columns, 3)).astype(np.float32)
    return (make_photo(columns, rows)[0] + noise).round().clip(0, 255).astype(np.uint8)


def compare_interfaces(directory):
    cases = {
        "A page, 1 MP": (draw_page(1200, 900), None, True),
        "A page, 12 MP": (draw_page(4000, 3000), None, True),
        "A series, 24 frames of 640x480": (make_static_series(640, 480, 24), None, False),
        "A series, 12 frames of 1920x1080": (make_static_series(1920, 1080, 12), None, False),
        "20 small shadows in 3 MP, masked": (*make_scattered_shadows(2000, 1500, 20), False),
        "200 small shadows in 24 MP, masked": (*make_scattered_shadows(6000, 4000, 200), False),
    }
    viewer = napari.Viewer()
    _, widget = viewer.window.add_plugin_dock_widget("napari-deshadow", "Remove shadows")
    time_widget(viewer, widget, make_photo(256, 256)[0], None, False)
    for name, case in cases.items():
        function_seconds = measure_seconds(
            lambda case=case: remove_shadows(*case[:2], page=case[2]), 1
        )
        command, widget_seconds = (
            time_command(directory / name, *case),
            time_widget(viewer, widget, *case),
        )
        print(
            f"{name:<36} function {function_seconds:.2f} s, "
            f"command {command:.2f} s ({command / function_seconds:.1f}x), "
            f"widget {widget_seconds:.2f} s ({widget_seconds / function_seconds:.1f}x)",
            flush=True,
        )
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        compare_interfaces(Path(temporary))
