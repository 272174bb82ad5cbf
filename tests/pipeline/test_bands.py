"""Multispectral images: one mask serves all bands."""

import dask.array as da
import numpy as np
import pytest
from scenes import compute_psnr, make_scene

from napari_deshadow import Photo, detect_shadows, remove_shadows
from napari_deshadow.core.options import Adjustment, RemovalOptions
from napari_deshadow.editing.rendering import Renderer
from napari_deshadow.editing.state import EditRequest, EditState

RGB, RGB_TARGET, MASK = make_scene(120, 160)
IMAGE, TARGET = (
    np.stack([*np.moveaxis(x, -1, 0)[::-1], x[..., 0] // 2]) for x in (RGB, RGB_TARGET)
)
"""Blue, green, red and near infrared."""
BANDS = 2, 1, 0


@pytest.mark.parametrize("band_count", [2, 4])
def test_unnamed_bands_share_one_mask(band_count):
    photo = Photo(IMAGE[:band_count], False, "TIFF", has_bands=True)
    result = remove_shadows(photo)
    assert (result.mask == result.mask[0]).all()
    assert np.mean(result.mask[0] == MASK) > 0.97
    assert np.array_equal(detect_shadows(photo), result.mask)
    assert all(compute_psnr(x, y) > 28 for x, y in zip(result.image, TARGET, strict=False))


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize("band_axis", [0, 2])
def test_named_bands_match_rgb_result(wrap, band_axis):
    adjustments = {"warmth": 0.1}
    expected = remove_shadows(RGB, adjustments=adjustments)
    image = np.moveaxis(IMAGE, 0, band_axis)
    result = remove_shadows(wrap(image), bands=BANDS, adjustments=adjustments)
    assert result.image.shape == image.shape
    assert result.mask.shape == (MASK.shape if band_axis else IMAGE.shape)
    assert (np.asarray(result.mask) == expected.mask).all()
    bands = np.moveaxis(np.asarray(result.image), band_axis, -1)
    assert np.array_equal(bands[..., BANDS], expected.image)
    assert compute_psnr(bands[..., 3], TARGET[3]) > 28


def test_per_band_masks_are_united():
    masks = np.zeros(IMAGE.shape, bool)
    masks[3] = MASK
    assert (remove_shadows(IMAGE, masks, bands=BANDS).mask == MASK).all()


def test_time_series_of_bands_reuses_each_band_correction():
    result = remove_shadows(np.stack([IMAGE] * 2), MASK, bands=BANDS).image
    assert (result == remove_shadows(IMAGE, MASK, bands=BANDS).image).all()


@pytest.mark.parametrize(("band_axis", "index"), [(0, (2,)), (2, ())])
def test_renderer_previews_bands(band_axis, index):
    image = np.moveaxis(IMAGE, 0, band_axis)
    renderer = Renderer(Photo(image, band_axis == 2, "array"))
    state = EditState(adjustment=Adjustment(tint=0.2), options=RemovalOptions(bands=BANDS))
    first_preview = renderer.render_preview(EditRequest(state), index)
    expected = renderer.render(EditRequest(state)).image[index]
    assert compute_psnr(first_preview, expected) > 28
    assert np.array_equal(renderer.render_preview(EditRequest(state), index), expected)
