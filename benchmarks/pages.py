"""Page mode, straightening and PDFs: python benchmarks/pages.py [PAGE_COUNT]"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from common import measure_backbone_seconds, measure_seconds, report_result
from PIL import Image

from napari_deshadow import remove_files, remove_shadows

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import drawn_pages


def make_page_photo(columns, rows):
    """Return a photo of an illustrated sheet on a desk, in perspective and partly in shadow."""
    corners = np.array([(0.1, 0.16), (0.08, 0.85), (0.9, 0.93), (0.93, 0.08)]) * (rows, columns)
    page = cv2.resize(drawn_pages.draw_illustrated_page("astronaut"), (columns, rows))
    desk = np.full((rows, columns, 3), (120, 85, 55), np.uint8)
    occlusion = cv2.resize(drawn_pages.draw_shadow(drawn_pages.SHAPE, 5), (columns, rows))
    return drawn_pages.photograph_page(drawn_pages.place_on_desk(page, corners, desk), occlusion)


def benchmark_large_page():
    unit, photo = measure_backbone_seconds(), make_page_photo(3000, 4000)
    assert remove_shadows(photo, page=True, straighten=True).corners
    elapsed = measure_seconds(lambda: remove_shadows(photo, page=True, straighten=True), 3)
    report_result(f"A 12 MP page, straightened ({elapsed:.2f} s)", elapsed / unit, 6, "B")


def measure_document(paths, output_path):
    """Return the seconds and the peak resident memory of one PDF, after a warm-up."""
    options = {"page": True, "straighten": True, "paper": "A4", "overwrite": True}
    remove_files(paths[:2], output_path, **options)
    start = time.perf_counter()
    remove_files(paths, output_path, **options)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def benchmark_document(directory, page_count):
    photo = make_page_photo(1200, 1600)
    paths = [directory / f"{index}.jpg" for index in range(page_count)]
    for index, path in enumerate(paths):
        Image.fromarray(np.roll(photo, divmod(index, 20), (0, 1))).save(path, quality=90)
    measurements = []
    for count in page_count // 10, page_count:
        output_path = directory / f"{count}.pdf"
        # A fresh process has its own peak. One that is spawned would inherit this one's.
        with multiprocessing.get_context("forkserver").Pool(1) as pool:
            seconds, peak = pool.apply(measure_document, (paths[:count], output_path))
        measurements.append((seconds, peak, output_path.stat().st_size))
    time_ratio, memory_ratio, size_ratio = np.divide(*measurements[::-1])
    case = f"{page_count} pages over {page_count // 10}"
    report_result(f"{case}, time ({seconds:.0f} s)", time_ratio, 10.5, "x")
    report_result(f"{case}, peak memory", memory_ratio, 1.05, "x")
    report_result(f"{case}, file size", size_ratio, 10.5, "x")


if __name__ == "__main__":
    benchmark_large_page()
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_document(Path(temporary_directory), int(sys.argv[1]) if sys.argv[1:] else 200)
