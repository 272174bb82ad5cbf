"""Every dtype, channel layout and kind of stack."""

import dask.array as da
import numpy as np
import pytest
import zarr
from scenes import add_shadow, compute_psnr, make_disk_mask, make_scene

from napari_deshadow import detect_shadows, remove_shadows
from napari_deshadow.core.levels import estimate_levels
from napari_deshadow.core.masks import binarize_mask
from napari_deshadow.core.stack import Stack
from napari_deshadow.pipeline.predictor import Predictor

IMAGE, TARGET, MASK = make_scene(96, 128)


@pytest.fixture(scope="module")
def expected():
    return remove_shadows(IMAGE, MASK).image


@pytest.mark.parametrize(
    ("dtype", "white"),
    [
        ("u2", 65535),
        (">u2", 65535),
        ("u2", 4095),
        ("u2", 255),
        ("i2", 32767),
        ("i2", 4095),
        ("i4", 255),
        ("i8", 65535),
        ("u4", 2**32 - 1),
        ("f2", 1),
        ("f4", 1),
        ("f8", 1),
        ("f4", 255),
        ("f8", 65535),
    ],
)
def test_result_is_independent_of_dtype(expected, dtype, white):
    scaled = IMAGE * (white / 255)
    image = (scaled if dtype.startswith("f") else scaled.round()).astype(dtype)
    result = remove_shadows(image, MASK).image
    assert result.dtype == image.dtype
    assert np.abs(result.astype(float) * (255 / white) - expected).max() < 1.5
    assert np.array_equal(result[:5], image[:5])


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (3e7, 0), (2 / 255, -1)])
def test_float_range_is_inferred(scale, shift):
    result = remove_shadows(IMAGE * scale + shift, MASK).image
    assert compute_psnr((result - shift) / scale, TARGET) > 30


def test_16_bit_precision_is_preserved():
    fine = np.random.default_rng(0).integers(0, 200, IMAGE.shape)
    result = remove_shadows((IMAGE * 257.0 + fine).astype(np.uint16), MASK).image
    assert len(np.unique(result[MASK] % 256)) == 256


def test_floats_are_not_clipped_and_integers_do_not_wrap():
    image = IMAGE.copy()
    image[48, 64] = 250
    assert remove_shadows(image / 255, MASK, strength=2).image[48, 64].min() > 1
    assert remove_shadows(image, MASK, strength=2).image[48, 64].min() == 255


def test_hot_pixel_does_not_affect_result():
    clean = IMAGE * 3.1e3
    hot = clean.copy()
    hot[0, 0] = 1e30
    results = [remove_shadows(x, MASK).image[MASK] for x in (clean, hot)]
    np.testing.assert_allclose(*results, rtol=0.01)


def test_nodata_value_is_excluded_from_levels():
    values = np.r_[np.full(500, -9999.0), np.linspace(0.1, 0.9, 500)]
    assert estimate_levels(values) == (0, 1)


def test_gray_layouts_give_same_result():
    gray, alpha = IMAGE[..., 1], np.full(MASK.shape, 200, np.uint8)
    plain = remove_shadows(gray, MASK).image
    assert compute_psnr(plain, TARGET[..., 1]) > 31
    assert np.array_equal(remove_shadows(gray[..., None], MASK).image[..., 0], plain)
    assert np.array_equal(
        remove_shadows(np.dstack([gray, alpha]), MASK).image, np.dstack([plain, alpha])
    )


@pytest.mark.parametrize("kind", ["nan", "inf", "transparent", "black"])
def test_nodata_border_is_unchanged_and_not_detected(kind):
    image, target, mask = make_scene()
    nodata_mask = np.zeros_like(mask)
    nodata_mask[:, :100] = True
    if kind == "transparent":
        image = np.dstack([image, ~nodata_mask * np.uint8(255)])
        image[nodata_mask, :3] = 7
    else:
        image = np.where(
            nodata_mask[..., None], {"nan": np.nan, "inf": np.inf, "black": 0}[kind], image
        )
    for input_mask in (mask, None):
        result = remove_shadows(image, input_mask, strength=0.99)
        np.testing.assert_array_equal(result.image[nodata_mask], image[nodata_mask])
        assert compute_psnr(result.image[~nodata_mask][:, :3], target[~nodata_mask]) > 29
    assert not result.mask[nodata_mask].any()
    assert not detect_shadows(image, method="otsu")[nodata_mask].any()


def test_image_without_data_is_unchanged():
    for image in (np.full((20, 30), np.nan), np.zeros((20, 30))):
        for mask in (None, np.ones((20, 30))):
            np.testing.assert_array_equal(remove_shadows(image, mask).image, image)


def test_stack_accepts_shared_or_per_plane_mask(expected):
    stack = np.broadcast_to(IMAGE, (2, 2, *IMAGE.shape))
    assert (remove_shadows(stack, MASK).image == expected).all()
    masks = np.zeros((2, 2, *MASK.shape), np.int32)
    masks[1, 0] = -7 * MASK
    result = remove_shadows(stack, masks).image
    assert np.array_equal(result[1, 0], expected)
    assert (result[0] == IMAGE).all()


def test_rgb_false_treats_last_axis_as_columns():
    assert remove_shadows(np.ones((6, 20, 3)), np.ones((20, 3)), rgb=False).soft_mask.shape == (
        6,
        20,
        3,
    )


@pytest.mark.parametrize("wrap", [lambda x: da.from_array(x, (1, 50, 50, 3)), zarr.array])
def test_lazy_stack_stays_lazy_and_ignores_later_mask_edits(monkeypatch, expected, wrap):
    runs, predict = [], Predictor.predict_gains
    monkeypatch.setattr(Predictor, "predict_gains", lambda *a: runs.append(a) or predict(*a))
    mask = MASK.copy()
    result = remove_shadows(wrap(np.stack([IMAGE] * 5)), mask)
    mask[:] = False
    assert isinstance(result.image, da.Array)
    assert not runs
    assert np.array_equal(result.image[3].compute(), expected)
    assert np.array_equal(result.mask[3].compute(), MASK)
    assert float(result.soft_mask[3].max()) > 0.9
    assert len(runs) == 1


def test_mask_images_are_binarized():
    mask = MASK.astype(np.uint8)
    red, clear = (
        np.dstack([255 * mask, 0 * mask, 0 * mask]),
        np.dstack([0 * mask] * 3 + [255 * mask]),
    )
    white_on_clear = np.dstack([0 * mask + 255] * 3 + [255 * mask])
    labels = mask * np.where(np.arange(128) < 64, 1, 5).astype(np.uint8)
    for mask_image in (
        mask,
        245 * mask + 4,
        red,
        clear,
        white_on_clear,
        labels,
        mask * np.linspace(1, 210, MASK.sum())[MASK.cumsum().reshape(MASK.shape) - 1].astype("u1"),
        np.where(MASK, 1, np.nan),
    ):
        assert np.array_equal(binarize_mask(mask_image, mask_image.ndim == 3), MASK)


@pytest.mark.parametrize(
    ("dtype", "black", "white"), [("f4", -1, 1), ("i1", -128, 127), ("i2", -32768, 32767)]
)
def test_signed_data_matches_uint8_result(dtype, black, white):
    mask = make_disk_mask(MASK.shape, radius=0.1)
    image = add_shadow(TARGET, mask)
    result = remove_shadows((image * ((white - black) / 255) + black).astype(dtype), mask).image
    assert (
        np.abs(
            (result * 1.0 - black) * (255 / (white - black)) - remove_shadows(image, mask).image
        ).max()
        < 1.01
    )


def test_white_level_of_dark_image_and_sparse_stack():
    assert estimate_levels(IMAGE // 5 * np.uint16(257)) == (0, 65535)
    stack = np.zeros((30, *MASK.shape), np.uint16)
    stack[2] = IMAGE[..., 0] * np.uint16(16)
    assert Stack(stack).get_plane((2,)).white == 4095
