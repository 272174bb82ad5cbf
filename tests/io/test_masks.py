"""Files, arrays and lazy arrays of the same mask select the same pixels."""

import cv2
import dask.array as da
import numpy as np
import pytest
import tifffile
from scenes import make_disk_mask, save_image

from napari_deshadow import read_mask, read_photo
from napari_deshadow.core import limits, masks
from napari_deshadow.core.errors import ImageFileError
from napari_deshadow.core.masks import binarize_mask

DISK = make_disk_mask((192, 256))
ROWS, COLUMNS = np.mgrid[:192, :256]
BLOB = np.exp(-((ROWS - 96) ** 2 + (COLUMNS - 128) ** 2) / (2 * 45**2))
NOISE = np.random.default_rng(0).integers(1, 41, DISK.shape)


def paint_disk(color, background):
    return np.where(DISK[..., None], color, background).astype(np.uint8)


CASES = {
    "zero_and_one": (DISK.astype("u1"), DISK),
    "touching_labels": ((DISK * (1 + ROWS // 16 * 16 + COLUMNS // 16)).astype("u1"), DISK),
    "isolated_labels": (np.where(ROWS % 20 + COLUMNS % 20, 0, ROWS + 1).astype("u2"), None),
    "wide_integer_labels": (DISK * NOISE, DISK),
    "probabilities": (np.rint(BLOB * 255).astype("u1"), BLOB > 0.5),
    "probabilities_peak_0.7": (np.rint(BLOB * 0.7 * 255).astype("u1"), BLOB * 0.7 > 0.5),
    "probabilities_peak_0.3": (np.rint(BLOB * 0.3 * 255).astype("u1"), BLOB > 1),
    "probabilities_bimodal": ((np.where(DISK, 37 + NOISE, NOISE // 2)).astype("u1"), BLOB > 1),
    "probabilities_16_bit": (np.rint(BLOB * 0.3 * 65535).astype("u2"), BLOB > 1),
    "probabilities_float": ((BLOB * 0.3).astype("f4"), BLOB > 1),
    "white_and_noise": (np.where(DISK, 255, NOISE * (COLUMNS < 30)).astype("u1"), DISK),
    "red_on_white": (paint_disk((255, 0, 0), 255), DISK),
    "highlighter_on_white": (paint_disk((255, 255, 190), 255), DISK),
    "black_on_transparency": (paint_disk((0, 0, 0, 255), 0), DISK),
    "viridis": (paint_disk((253, 231, 37), (68, 1, 84)), DISK),
}


@pytest.mark.parametrize("name", CASES)
def test_file_array_and_chunks_select_expected_pixels(tmp_path, monkeypatch, name):
    pixels, expected = CASES[name]
    expected, has_channels = pixels != 0 if expected is None else expected, pixels.ndim == 3
    tifffile.imwrite(path := tmp_path / "mask.tif", pixels, tile=(32, 32))
    assert np.array_equal(read_mask(path), expected)
    assert np.array_equal(binarize_mask(pixels, has_channels), expected)
    monkeypatch.setattr(masks, "_BLOCK_SIZE", 100)
    monkeypatch.setattr(limits, "LARGE_PLANE_PIXELS", 100)
    chunked = binarize_mask(da.from_array(pixels, (50, 70, 2)[: pixels.ndim]), has_channels)
    assert np.array_equal(chunked.compute(), expected)
    assert np.array_equal(read_mask(path, lazy=True).compute(), expected)


@pytest.mark.parametrize("quality", [40, 75, 100])
@pytest.mark.parametrize(
    ("color", "background"), [(255, 0), ((128, 0, 0), 0), (76, 0), ((255, 0, 0), 255)]
)
def test_jpeg_mask_is_identical_as_file_and_as_array(tmp_path, color, background, quality):
    pixels = np.broadcast_to(paint_disk(color, background), (*DISK.shape, 3))
    path = save_image(tmp_path / "mask.jpg", pixels.copy(), quality=quality)
    assert np.array_equal(read_mask(path), binarize_mask(read_photo(path).pixels, True))
    assert (read_mask(path) != DISK).sum() < 0.03 * DISK.sum()


def test_upsampled_low_probabilities_are_not_labels():
    probabilities = cv2.resize(BLOB * 0.3 * 255, None, fx=6, fy=6).round().astype(np.uint8)
    assert not binarize_mask(probabilities).any()


@pytest.mark.parametrize("chunked_min_pixels", [100, 10**6])
def test_lazy_stack_is_binarized_per_plane(monkeypatch, chunked_min_pixels):
    monkeypatch.setattr(limits, "CHUNKED_MIN_PIXELS", chunked_min_pixels)
    planes, expected = zip(CASES["zero_and_one"], CASES["probabilities"], strict=True)
    assert np.array_equal(binarize_mask(np.stack(planes)), expected)
    assert np.array_equal(binarize_mask(da.from_array(np.stack(planes), 64)).compute(), expected)


def test_ambiguous_background_color_is_refused(tmp_path):
    on_white = paint_disk((255, 0, 0), 255)
    on_white[:4] = 0
    for pixels in (on_white, paint_disk((255, 0, 0), (0, 255, 0))):
        with pytest.raises(ImageFileError, match=r"mask\.png.*ambiguous"):
            read_mask(save_image(tmp_path / "mask.png", pixels))
