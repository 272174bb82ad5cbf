"""The widget's peak memory on a lazy pyramid: python benchmarks/large_layers.py [TILES_PER_SIDE]

The default of 8 tiles a side is 1.07 gigapixels. Needs a display, and 3 GB of temporary disk space.
"""

import sys
import tempfile
import threading
import time
from pathlib import Path

import cv2
import dask.array as da
import napari
import numpy as np
import psutil
from common import make_scattered_shadows, report_result
from qtpy.QtTest import QTest

TILE_SIDE, CHUNK_SIDE = 4096, 512


def make_pyramid(tile_count):
    """Return five levels of a repeated tile. Each chunk is a new array, as if read from disk."""
    tile = make_scattered_shadows(TILE_SIDE, TILE_SIDE, 6, (200, 900))[0]

    def make_level(factor):
        level_tile = cv2.resize(tile, None, fx=1 / factor, fy=1 / factor)
        size = min(CHUNK_SIDE, len(level_tile))

        def read_chunk(block_id=None):
            top, left = (index * size % len(level_tile) for index in block_id[:2])
            return level_tile[top : top + size, left : left + size].copy()

        chunks = (size,) * (tile_count * len(level_tile) // size)
        meta = np.empty((0, 0, 0), np.uint8)
        return da.map_blocks(read_chunk, chunks=(chunks, chunks, (3,)), meta=meta)

    return [make_level(2**exponent) for exponent in range(5)]


def main(tile_count=8):
    viewer = napari.Viewer()
    _, widget = viewer.window.add_plugin_dock_widget("napari-deshadow", "Remove shadows")
    image = viewer.add_image(make_pyramid(tile_count), rgb=True, name="mosaic")
    process, samples = psutil.Process(), []

    def sample_memory():
        while True:
            samples.append(process.memory_info().rss)
            time.sleep(0.02)

    def measure_stage(name, action):
        samples.clear()
        start_time = time.perf_counter()
        action()
        QTest.qWait(500)
        widget.wait_until_idle()
        seconds = time.perf_counter() - start_time
        report_result(f"{name} ({seconds:.0f} s)", max(samples) / 1e6, 1500, "MB")

    threading.Thread(target=sample_memory, daemon=True).start()
    print(f"{(tile_count * TILE_SIDE) ** 2 / 1e6:.0f} megapixels")
    measure_stage("The overview", lambda: widget.run(image))
    measure_stage("The region in view at 100%", widget.zoom.toggle_zoom)
    with tempfile.TemporaryDirectory() as directory:
        measure_stage("Save as", lambda: widget.saver.save_result_as(Path(directory, "a.tif")))
    viewer.close()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
