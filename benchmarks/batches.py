"""Batches and scoring: python benchmarks/batches.py [SPLIT with shadow, shadow_free and mask]"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from common import make_photo, measure_seconds, report_result
from PIL import Image
from skimage.color import rgb2lab
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from napari_deshadow import evaluate, read_photo, remove_files, remove_shadows, write_photo
from napari_deshadow.datasets.layouts import find_dataset


def benchmark_batch(directory):
    image = make_photo(840, 640)[0]
    paths = [directory / f"{index}.jpg" for index in range(200)]
    for index, path in enumerate(paths):
        Image.fromarray(np.roll(image, index, 1)).save(path, quality=92)
    arrays = [read_photo(path).pixels for path in paths[:20]]
    in_memory = measure_seconds(lambda: [remove_shadows(array).image.size for array in arrays], 3)
    on_disk = measure_seconds(
        lambda: remove_files(paths[:20], directory / "out", overwrite=True), 3
    )
    report_result(
        "A directory of 840x640 JPEGs, over the in-memory calls", on_disk / in_memory, 1.2, "x"
    )
    rss_samples, process = [], psutil.Process()
    remove_files(
        paths, directory / "all", progress=lambda _: rss_samples.append(process.memory_info().rss)
    )
    sample_count = len(rss_samples) // 10
    print(
        "Memory over the first and last 20 of 200 files: "
        f"{max(rss_samples[:sample_count]) >> 20} MB, {max(rss_samples[-sample_count:]) >> 20} MB"
    )


def benchmark_series(directory, width, height, frame_count):
    """Compare ``series=True`` on files, less their reading and writing, with one in-memory call."""
    image, rng = make_photo(width, height)[0], np.random.default_rng(0)
    paths = [directory / f"frame{index}.bmp" for index in range(frame_count)]
    for path in paths:
        write_photo(path, np.uint8((image + rng.normal(0, 1, image.shape)).round().clip(0, 255)))
    frames = np.stack([read_photo(path).pixels for path in paths])

    def copy_files():
        for path in paths:
            write_photo(directory / "copy.bmp", read_photo(path).pixels)

    in_memory = measure_seconds(lambda: remove_shadows(frames), 3)
    on_disk = measure_seconds(
        lambda: remove_files(paths, directory / "series", series=True, overwrite=True), 3
    )
    ratio = (on_disk - measure_seconds(copy_files, 3)) / in_memory
    report_result(
        f"--series, {frame_count} frames of {width}x{height}, over the call", ratio, 1.5, "x"
    )


def score_with_scikit_image(split):
    scores = []
    for sample in next(iter(find_dataset(split).splits.values())):
        result, target, mask = (
            np.asarray(Image.open(path).convert(mode).resize((256, 256), Image.BICUBIC))
            for path, mode in ((sample.shadow, "RGB"), (sample.target, "RGB"), (sample.mask, "L"))
        )
        error = np.abs(rgb2lab(result) - rgb2lab(target)).sum(-1)
        for region in (mask >= 0, mask > 127, mask <= 127):
            pair = target * region[..., None], result * region[..., None]
            scores.append(
                (
                    peak_signal_noise_ratio(*pair),
                    structural_similarity(*pair, channel_axis=-1),
                    error[region].sum(),
                )
            )
    return scores


def benchmark_scoring(split):
    start = time.perf_counter()
    score_with_scikit_image(split)
    baseline_end = time.perf_counter()
    count = len(evaluate(split, results=split / "shadow").rows)
    evaluate_seconds = time.perf_counter() - baseline_end
    report_result(
        f"Scoring {count} pairs ({evaluate_seconds:.1f} s), against scikit-image",
        (baseline_end - start) / evaluate_seconds,
        2,
        "x",
        is_minimum=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        benchmark_batch(Path(name))
        benchmark_series(Path(name), 640, 480, 24)
        benchmark_series(Path(name), 1920, 1080, 12)
    if sys.argv[1:]:
        benchmark_scoring(Path(sys.argv[1]))
