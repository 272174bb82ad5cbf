"""The figures of the model card, through the functions that users call.

    python experiments/bundled/score.py DATA SRD [--model FILE] [--only WORD...]

DATA holds streets, pages, studio, portraits, garments, lit_faces, uiuc, documents, photos and
backgrounds. SRD holds validation and test, each with shadow, shadow_free and mask directories.
"""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import drawings
import figures
import numpy as np
from images import split_images
from outlines import classify_segments
from skimage import data as samples

from napari_deshadow import detect_shadows, evaluate, remove_shadows
from napari_deshadow.datasets.layouts import find_dataset
from napari_deshadow.evaluation import metrics
from napari_deshadow.evaluation.scoring import Evaluation
from napari_deshadow.io.discovery import list_images
from napari_deshadow.io.photos import read_mask, read_rgb8

SAMPLE_PHOTOS = "astronaut brick cat coffee colorwheel grass gravel hubble_deep_field rocket text"
SAMPLE_MICROGRAPHS = "cell immunohistochemistry microaneurysms retina"
HELD_OUT_SEEDS = range(10_000, 10_030)
RECOLORED_LEVELS = 5
"""An image counts as recolored if its central quarter changes by more than this on average."""


def read_images(directory: Path) -> Iterable[np.ndarray]:
    yield from map(read_rgb8, list_images(directory))


def read_masked_images(directory: Path) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    for path in list_images(directory / "shadow"):
        yield read_rgb8(path), read_mask(directory / "mask" / f"{path.stem}.png")


def score_detection(directory: Path, model: str | None) -> str:
    counts = [
        metrics.count_detection_errors(detect_shadows(image, model=model), mask)
        for image, mask in read_masked_images(directory)
    ]
    missed, shadow, false, lit = total = np.sum(counts, 0)
    rates = f"{missed / shadow:.1%} false negatives, {false / lit:.1%} false positives"
    return f"balanced error {metrics.compute_balanced_error(*total):.2f}% ({rates})"


def score_clicks(directory: Path, model: str | None, click_count: int = 5) -> str:
    """Mean IoU after each click, which goes to the innermost point of the largest error."""
    scores = []
    for image, expected in read_masked_images(directory):
        marks, row = np.zeros((2, *expected.shape), np.uint8), []
        for _ in range(click_count + 1):
            mask = detect_shadows(image, strokes=marks[0], keep=marks[1], model=model)
            row.append((mask & expected).sum() / (mask | expected).sum())
            errors = (np.pad(x, 1).view(np.uint8) for x in (expected & ~mask, mask & ~expected))
            depth = np.stack([cv2.distanceTransform(x, cv2.DIST_L2, 5)[1:-1, 1:-1] for x in errors])
            kind, y, x = map(int, np.unravel_index(depth.argmax(), depth.shape))
            cv2.circle(marks[kind], (x, y), max(2, max(expected.shape) // 150), 1, -1)
        scores.append(row)
    return f"IoU {np.mean(scores, 0).round(3)}"


def score_rotation(directory: Path, model: str | None) -> str:
    scores = []
    for image in read_images(directory / "shadow"):
        upright, rotated = (
            np.rot90(remove_shadows(np.rot90(image, turns), model=model).image, -turns).copy()
            for turns in (0, 1)
        )
        scores.append(metrics.compute_psnr(upright, rotated))
    count = np.less(scores, 30).sum()
    return f"{count} of {len(scores)} under 30 dB, median {np.median(scores):.1f} dB"


def score_unmasked(directory: Path, model: str | None) -> str:
    """PSNR with no mask, and how many photos lose PSNR."""
    pairs, scores, counts = Evaluation(directory, model=model, masks="detect"), [], []
    for image, result, target, exact, detected in map(pairs.compute_images, pairs.samples):
        scores.append([metrics.compute_psnr(x, target) for x in (image, result)])
        counts.append(metrics.count_detection_errors(detected, exact))
    change = np.diff(scores)[:, 0]
    return (
        "untouched {:.2f} dB, no mask {:.2f} dB; ".format(*np.mean(scores, 0))
        + f"balanced error {metrics.compute_balanced_error(*np.sum(counts, 0)):.2f}%; "
        + f"{(change < -0.5).sum()} of {len(change)} lose 0.5 dB, least gain {change.min():.2f} dB"
    )


def score_outlines(directory: Path, model: str | None) -> str:
    pairs = Evaluation(directory, model=model, masks="detect", size="native")
    segments, scores = [], []
    for image, result, target, exact, _ in map(pairs.compute_images, pairs.samples):
        segments += classify_segments(image, result, target, exact)
        scores.append(
            [metrics.compute_psnr(result, target), metrics.compute_edge_psnr(result, target, exact)]
        )
    is_visible, is_plain = np.transpose(segments)
    return (
        f"{is_visible.mean():.1%} visible, {is_visible[is_plain].mean():.1%} on plain surfaces; "
        + "PSNR {:.2f}, edge PSNR {:.2f}".format(*np.mean(scores, 0))
    )


def score_masked(directory: Path, model: str | None) -> str:
    cases = {"exact": {}}
    if (directory / "mask_brushed").exists():
        cases["brushed"] = {"masks": directory / "mask_brushed"}
        cases["strokes"] = {"masks": directory / "mask_strokes", "strokes": True}
    reports = {name: evaluate(directory, model=model, **options) for name, options in cases.items()}
    return ", ".join(f"{name} {report['all']['psnr']:.2f}" for name, report in reports.items())


def score_harm(images: Iterable[np.ndarray], model: str | None) -> str:
    """How many shadow-free images change, at their own size."""
    rows = []
    for image in {x.tobytes(): x for x in images}.values():
        result = remove_shadows(image, model=model).image
        change = np.atleast_3d(cv2.absdiff(result, image)).max(-1)
        center = change[tuple(slice(side // 4, -side // 4) for side in change.shape)]
        rows.append([change.max(), center.mean(), cv2.PSNR(result, image)])
    max_changes, center_changes, scores = np.transpose(rows)
    recolored = np.flatnonzero(center_changes > RECOLORED_LEVELS).tolist()
    return (
        f"of {len(rows)}, {np.count_nonzero(max_changes)} change, by up to {max_changes.max():.0f} "
        f"levels; {len(recolored)} recolored {recolored}; {(scores < 30).sum()} under 30 dB"
    )


def score_documents(directory: Path, model: str | None) -> str:
    """PSNR after one gain per channel is fitted to the target, which is brighter all over."""
    scores = []
    for sample in find_dataset(directory).splits["train"]:
        image, target = (
            read_rgb8(sample.shadow),
            metrics.resize_image(read_rgb8(sample.target), 256),
        )
        results = (remove_shadows(image, page=page, model=model).image for page in (False, True))
        versions = [metrics.resize_image(x, 256) * 1.0 for x in (image, *results)]
        fitted = [x * (x * target).sum((0, 1)) / (x * x).sum((0, 1)) for x in versions]
        scores.append(
            [metrics.compute_psnr(np.uint8(x.clip(0, 255).round()), target) for x in fitted]
        )
    return "untouched {:.2f} dB, no mask {:.2f}, page mode {:.2f}".format(*np.mean(scores, 0))


def list_cases(data: Path, srd: Path) -> dict[str, tuple[Callable, object]]:
    """Return each case's scoring function and its input. "report" cases guide no choice."""
    cases = {f"{name}, detection": (score_detection, data / name) for name in ("streets", "pages")}
    cases["streets, clicks"] = score_clicks, data / "streets"
    cases["streets, rotation"] = score_rotation, data / "streets"
    pairs = {"studio": data / "studio", "portraits": data / "portraits", "SRD": srd / "validation"}
    shadow_free = {f"{name} targets": read_images(x / "shadow_free") for name, x in pairs.items()}
    shadow_free["garments"] = read_images(data / "garments")
    for name in ("lit_faces", "photos"):
        shadow_free[f"held-out {name}"] = map(read_rgb8, split_images(data, name)[1])
    for name, names in (("photos", SAMPLE_PHOTOS), ("micrographs", SAMPLE_MICROGRAPHS)):
        shadow_free[f"scikit-image {name}"] = (getattr(samples, x)() for x in names.split())
    functions = figures.draw_chart, figures.draw_micrograph
    shadow_free["drawn figures"] = (
        drawings.render_drawing(function, seed, 512)
        for function in functions
        for seed in HELD_OUT_SEEDS
    )
    cases |= {f"{name}, harm": (score_harm, images) for name, images in shadow_free.items()}
    cases |= {f"{name}, outlines": (score_outlines, pairs[name]) for name in ("SRD", "studio")}
    pairs |= {"report: uiuc": data / "uiuc", "report: SRD test": srd / "test"}
    for name, directory in pairs.items():
        cases[f"{name}, unmasked"] = score_unmasked, directory
        cases[f"{name}, masks"] = score_masked, directory
    return cases | {"report: documents": (score_documents, data / "documents")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("srd", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--only", nargs="+", default=[""], help="cases whose name holds a word")
    options = parser.parse_args()
    for name, (score, subject) in list_cases(options.data, options.srd).items():
        if any(word in name for word in options.only):
            print(f"{name}: {score(subject, options.model)}", flush=True)


if __name__ == "__main__":
    main()
