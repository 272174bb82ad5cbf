"""Tests of the bundled model on real photos, which are not in the repository."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from images import split_images

from napari_deshadow import detect_shadows, evaluate, read_photo, remove_shadows
from napari_deshadow.evaluation.metrics import compute_balanced_error, count_detection_errors
from napari_deshadow.io.photos import read_mask

DATA_DIRECTORY = Path(__file__).parents[2] / "shared/data"
pytestmark = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="needs the photos in ../shared/data"
)


def read_masked_photos(dataset_name, pattern="*"):
    for path in sorted((DATA_DIRECTORY / dataset_name / "shadow").glob(pattern)):
        yield (
            read_photo(path).pixels,
            read_mask(DATA_DIRECTORY / dataset_name / "mask" / f"{path.stem}.png"),
        )


@pytest.mark.parametrize(("dataset_name", "max_error"), [("streets", 8), ("pages", 4)])
def test_balanced_detection_error_is_below_limit(dataset_name, max_error):
    counts = [
        count_detection_errors(detect_shadows(image), mask)
        for image, mask in read_masked_photos(dataset_name)
    ]
    assert compute_balanced_error(*np.sum(counts, 0)) < max_error


@pytest.mark.parametrize(("dataset_name", "min_psnr"), [("studio", 22.3), ("portraits", 22)])
def test_psnr_with_detected_masks_is_above_limit(dataset_name, min_psnr):
    assert evaluate(DATA_DIRECTORY / dataset_name, masks="detect")["all"]["psnr"] > min_psnr


@pytest.mark.parametrize("name", ["sbu_2", "sbu_20"])
def test_deep_shadow_matches_surrounding_hue(name):
    [(image, mask)] = read_masked_photos("streets", f"{name}.*")
    lab = cv2.cvtColor(remove_shadows(image, mask).image / np.float32(255), cv2.COLOR_RGB2Lab)
    inside, outside = (np.median(lab[region], 0) for region in (mask, ~mask))
    assert np.hypot(*(inside - outside)[1:]) < 10


def test_held_out_evenly_lit_faces_are_unchanged():
    for path in split_images(DATA_DIRECTORY, "lit_faces")[1]:
        assert not detect_shadows(read_photo(path)).any(), path.name


def test_detection_finds_shadows_in_mosaic():
    tile = read_photo(DATA_DIRECTORY / "streets/shadow/uiuc_6.jpg").pixels
    assert detect_shadows(np.tile(tile, (4, 4, 1))).mean() > 0.5 * detect_shadows(tile).mean()


def test_page_mode_whitens_darkest_paper():
    for image, _ in read_masked_photos("pages", "*1.*"):
        gray = cv2.cvtColor(remove_shadows(image, page=True).image, cv2.COLOR_RGB2GRAY)
        assert np.percentile(cv2.dilate(gray, np.ones((15, 15))), 2) >= 235
