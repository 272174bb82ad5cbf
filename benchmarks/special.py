"""Pages, series and wide scenes: python benchmarks/special.py [--gigapixel]"""

import sys
import threading
import time

import cv2
import dask.array as da
import numpy as np
import psutil
from common import (
    make_photo,
    make_scattered_shadows,
    measure_backbone_seconds,
    measure_seconds,
    report_result,
)
from scipy.ndimage import gaussian_filter

from napari_deshadow import detect_shadows, remove_shadows


def draw_page(columns, rows):
    sheet = np.full((rows, columns, 3), (200, 190, 170), np.uint8)
    for row in range(200, rows - 200, 70):
        cv2.putText(sheet, "Shadows fall on the page. " * 4, (150, row), 0, 1.8, (40, 40, 40), 3)
    shadow = cv2.GaussianBlur(make_photo(columns, rows)[2].astype(np.float32), (0, 0), 6)
    return (sheet * (1 - 0.5 * shadow[..., None])).astype(np.uint8)


def measure_series(unit):
    noisy = make_photo(640, 480)[0] + np.random.default_rng(0).normal(0, 1, (24, 480, 640, 3))
    frames = noisy.round().clip(0, 255).astype(np.uint8)
    for steady in (False, True):
        start = time.perf_counter()
        result = remove_shadows(frames, steady=steady).image
        elapsed = (time.perf_counter() - start) / len(frames)
        flicker = np.percentile(gaussian_filter(result * np.float32(1), (0, 3, 3, 0)).std(0), 99.9)
        speed = f"{elapsed:.3f} s ({elapsed / unit:.2f} B) a frame"
        print(f"steady={steady}: flicker {flicker:.2f} levels, {speed}")


def measure_wide_scenes(unit):
    image, mask = make_scattered_shadows(6000, 4000, 200)
    elapsed = measure_seconds(lambda: remove_shadows(image, mask), 3)
    report_result(f"24 MP with 200 small shadows ({elapsed:.2f} s)", elapsed / unit, 5, "B")
    for size in (30, 60, 120):
        image, mask = make_scattered_shadows(6000, 4000, 60, sizes=(size, size))
        count, labels = cv2.connectedComponents(mask.view(np.uint8))
        detected_counts = np.bincount(labels[mask], detect_shadows(image)[mask])[1:]
        hits = (detected_counts > 0.5 * np.bincount(labels[mask])[1:]).sum()
        print(f"Shadows of {size} pixels in 24 MP: {hits} of {count - 1} found")


def measure_gigapixel():
    image, mask = make_scattered_shadows(4000, 4000, 30)
    image, mask = (da.from_array(x, name=False) for x in (image, mask))
    image, mask = (da.concatenate([da.concatenate([x] * 8, 1)] * 8) for x in (image, mask))
    process, done, peaks = psutil.Process(), threading.Event(), []

    def sample_memory():
        while not done.wait(0.01):
            peaks.append(process.memory_info().rss)

    threading.Thread(target=sample_memory, daemon=True).start()
    start = time.perf_counter()
    mean_change = (remove_shadows(image, mask).image.mean() - image.mean()).compute()
    print(
        f"1.02 gigapixels in {time.perf_counter() - start:.0f} s, {mean_change:.2f} levels brighter"
    )
    done.set()
    report_result("The whole process's peak memory", max(peaks) / 1e6, 2000, "MB")


if __name__ == "__main__":
    if "--gigapixel" in sys.argv:
        measure_gigapixel()
    else:
        unit, sheet = measure_backbone_seconds(), draw_page(4000, 3000)
        elapsed = measure_seconds(lambda: remove_shadows(sheet, page=True), 3)
        report_result(f"A 12 MP page ({elapsed:.2f} s)", elapsed / unit, 3, "B")
        measure_series(unit)
        measure_wide_scenes(unit)
