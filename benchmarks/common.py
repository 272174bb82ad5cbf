"""The reference time B, timing helpers and synthetic inputs that the benchmarks share."""

import statistics
import time

import cv2
import numpy as np

from napari_deshadow.sample import shadowed_photo


def measure_seconds(function, repeats=5):
    """Return the median wall time of `function`, after one warm-up call."""
    function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure_backbone_seconds():
    """Return B: the time of one float32 CPU pass of the paper's backbone at 256x256."""
    import torch

    from napari_deshadow.models.backbone import Backbone
    from napari_deshadow.models.config import BranchConfig

    backbone, image = Backbone(BranchConfig(), inputs=4).eval(), torch.rand(1, 4, 256, 256)
    with torch.inference_mode():
        unit = measure_seconds(lambda: backbone(image), 9)
    print(f"B = {unit:.3f} s on {torch.get_num_threads()} threads")
    return unit


def report_result(case, value, limit, unit, is_minimum=False):
    is_met = value >= limit if is_minimum else value <= limit
    bound = "at least" if is_minimum else "limit"
    print(
        f"{case:<52}{value:8.2f} {unit:<4} {bound} {limit:g}{'' if is_met else '  MISSED'}",
        flush=True,
    )


def make_photo(columns, rows):
    """Return the sample's image, target and mask, resized to `columns` by `rows`."""
    image, target, mask = shadowed_photo()
    image, target, mask = (
        cv2.resize(x, (columns, rows)) for x in (image, target, mask * np.uint8(255))
    )
    return image, target, mask > 127


def make_scattered_shadows(columns, rows, count, sizes=(40, 160)):
    """Return an image and mask with `count` elliptical shadows on the sample's target."""
    rng, mask = np.random.default_rng(0), np.zeros((rows, columns), np.uint8)
    for _ in range(count):
        center = rng.uniform(0, columns), rng.uniform(0, rows)
        cv2.ellipse(mask, (center, rng.uniform(*sizes, 2), rng.uniform(0, 180)), 1, -1)
    image = make_photo(columns, rows)[1]
    image[mask > 0] //= 2
    return image, mask > 0
