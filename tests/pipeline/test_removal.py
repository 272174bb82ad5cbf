"""What `remove_shadows` does to shadows, and what it leaves crop_result."""

from itertools import chain

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import add_shadow, compute_psnr, make_disk_mask, make_scene, make_texture
from scipy.ndimage import distance_transform_edt, gaussian_filter

from napari_deshadow import remove_shadows
from napari_deshadow.core.errors import InputError
from napari_deshadow.models.devices import cpu_has_bfloat16
from napari_deshadow.pipeline import predictor
from napari_deshadow.pipeline.estimation.planning import MAX_WINDOWS, plan_windows
from napari_deshadow.sample import shadowed_photo


def test_sample_shadow_is_removed_without_modifying_input():
    image, target, mask = shadowed_photo()
    before = image.copy()
    result = remove_shadows(image, mask)
    assert compute_psnr(result.image, target) > compute_psnr(image, target) + 12
    assert np.array_equal(image, before)
    assert np.array_equal(result.mask, mask)
    assert (result.image.dtype, result.soft_mask.dtype) == (np.uint8, np.float32)


def test_soft_mask_fits_penumbra_better_than_blurred_mask():
    target, true_mask = make_texture(), make_disk_mask((192, 256))
    brushed = make_disk_mask(true_mask.shape, (0.51, 0.505), 0.28)
    truth = gaussian_filter(true_mask * 1.0, 2.5)
    soft = remove_shadows(add_shadow(target, true_mask, 2.5), brushed).soft_mask
    assert soft[truth > 0.999].mean() > 0.9
    assert soft[truth < 0.001].mean() < 0.01
    best_blur = min(np.abs(gaussian_filter(brushed * 1.0, s) - truth).mean() for s in (1, 2, 4, 8))
    assert np.abs(soft - truth).mean() < 0.7 * best_blur


@given(st.integers(1, 700), st.integers(1, 700), st.floats(0.02, 0.6), st.floats(0, 1))
def test_changes_stay_within_max_distance_and_soft_mask(rows, columns, radius, position):
    target = make_texture(rows, columns)
    mask = make_disk_mask(target.shape, (position, 0.5), radius)
    image = add_shadow(target, mask, 12)
    result = remove_shadows(image, mask)
    far = distance_transform_edt(~mask) > 0.05 * max(rows, columns) if mask.any() else ~mask
    assert result.image.shape == image.shape
    assert np.array_equal(result.image[far], image[far])
    assert (result.soft_mask[(result.image != image).any(-1)] > 0).all()
    assert 0 <= result.soft_mask.min() <= result.soft_mask.max() <= 1


@pytest.mark.parametrize("shape", [(1, 1), (1, 9000), (9000, 2), (300, 40_000)])
def test_extreme_shapes_are_corrected(shape):
    mask = np.zeros(shape, bool)
    mask[: max(2, shape[0] // 2), : max(2, shape[1] // 2)] = True
    image = np.where(mask, 80, 170).astype(np.uint8)
    result = remove_shadows(image, mask).image
    assert result.shape == shape
    assert shape == (1, 1) or abs(result[mask].mean() - 170) < 45


@pytest.mark.parametrize("size", [256, 900, 2400])
def test_adjacent_unmasked_shadow_is_unchanged(size):
    selected, other = np.zeros((2, size, size), bool)
    selected[size // 4 : -size // 4, size // 6 : size // 2] = True
    other[size // 4 : -size // 4, round(0.52 * size) : -size // 6] = True
    target = make_texture(size, size)
    image = add_shadow(target, selected | other, size / 500)
    result = remove_shadows(image, selected).image
    assert np.array_equal(result[other], image[other])
    assert abs(result[selected].mean() - target[selected].mean()) < 10


def test_confine_false_changes_whole_frame(scene):
    image, _, mask = scene
    result = remove_shadows(image / 255, mask, confine=False).image
    assert (result != image / 255)[:10].any()


def test_small_shadow_in_large_photo_matches_crop_quality():
    target, mask = make_texture(2400, 3200), np.zeros((2400, 3200), bool)
    crop = np.s_[400:720, 2400:2720]
    mask[crop] = make_disk_mask((320, 320), radius=0.15)
    mask |= make_disk_mask(mask.shape, (0.65, 0.3), 0.25)
    image = add_shadow(target, mask)
    full_result = remove_shadows(image, mask).image[crop]
    crop_result = remove_shadows(image[crop], mask[crop]).image
    assert compute_psnr(full_result, target[crop]) > compute_psnr(crop_result, target[crop]) - 1
    assert compute_psnr(full_result, target[crop]) > compute_psnr(image[crop], target[crop]) + 12


def test_texture_keeps_full_resolution():
    image, target, mask = make_scene(1800, 2400)
    inside = make_disk_mask(mask.shape, radius=0.2)
    actual, expected = (
        cv2.Laplacian(x[..., 1], cv2.CV_32F)[inside]
        for x in (remove_shadows(image, mask).image, target)
    )
    assert np.corrcoef(actual, expected)[0, 1] > 0.97
    assert 0.85 < actual.std() / expected.std() < 1.15


def test_upsampler_tiles_leave_no_seam(monkeypatch):
    image, _, mask = make_scene(600, 800)
    full_result = remove_shadows(image / 255, mask).image
    monkeypatch.setattr(predictor, "_UPSAMPLER_TILE_PIXELS", 1)
    np.testing.assert_allclose(
        remove_shadows(image / 255, mask).image, full_result, atol=1e-3
    )  # bfloat16


def test_each_masked_pixel_has_one_of_bounded_windows():
    mask = np.zeros((6000, 6000), bool)
    mask[::90, ::90] = True
    windows, owner_counts = list(chain(*plan_windows(mask))), np.zeros(mask.shape, np.uint8)
    for window in windows:
        owned = window.owned_cells.repeat(window.cell_size, 0).repeat(window.cell_size, 1)
        counts = owner_counts[window.region]
        counts += owned[: len(counts), : counts.shape[1]]
    assert len(windows) == MAX_WINDOWS + 1
    assert (owner_counts[mask] == 1).all()


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("shape", [(192, 256), (1500, 2001)])
def test_kept_pixels_are_exact_and_correction_fades(shape, dtype):
    image, target, mask = make_scene(*shape)
    image, keep = image.astype(dtype), make_disk_mask(shape, (0.5, 0.4), 0.1)
    keep[shape[0] // 2, -shape[1] * 2 // 5] = True
    result, full_result = (remove_shadows(image, mask, keep=x, strength=1.1) for x in (keep, None))
    assert np.array_equal(result.image[keep], image[keep])
    assert not (result.soft_mask[keep].any() or result.mask[keep].any())
    distance = distance_transform_edt(~keep)
    far, adjacent = distance > 0.006 * shape[1] + 2, mask & (distance == 1)
    assert np.array_equal(result.image[far], full_result.image[far])
    assert result.image[adjacent].mean() < 0.85 * target[adjacent].mean()


def test_dark_objects_inside_oversized_mask_keep_color():
    target, shadow = make_texture(256, 256), make_disk_mask((256, 256), (0.5, 0.35), 0.2)
    target[100:150, 175:205] = 45, 30, 28
    cv2.putText(target, "Ink", (105, 200), 0, 1, (25, 25, 30), 2)
    dark = (target[..., 0] < 50) & ~make_disk_mask((256, 256), (0.5, 0.35), 0.24)
    result = remove_shadows(
        add_shadow(target, shadow), make_disk_mask(shadow.shape, radius=0.42)
    ).image
    assert np.abs(result[dark].mean(0) - target[dark].mean(0)).max() < 12
    assert abs(result[shadow].mean() - target[shadow].mean()) < 10


def test_clipped_channel_is_filled_and_red_paint_is_preserved():
    target, shadow, paint = (
        make_texture(),
        make_disk_mask((192, 256), radius=0.35),
        np.s_[86:106, 118:138],
    )
    target[paint] = 215, 90, 80
    image = np.where(shadow[..., None], (target * [0.16, 0.2, 0.26] - [26, 4, 0]).clip(0), target)
    result = remove_shadows(image.astype(np.uint8), shadow).image * 1.0
    actual, expected = (np.median(x[shadow], 0) for x in (result, target))
    np.testing.assert_allclose(actual / actual.mean(), expected / expected.mean(), atol=0.04)
    assert result[paint][..., 0].mean() > 1.3 * result[paint][..., 1].mean()


def test_strength_scales_change(scene):
    image, _, mask = scene
    none, half, full = (remove_shadows(image, mask, strength=s).image for s in (0, 0.5, 1))
    assert np.array_equal(none, image)
    np.testing.assert_allclose(half, (image + full.astype(float)) / 2, atol=0.5)


def test_iterations_and_sab_masks_options(scene):
    image, _, mask = scene
    result = remove_shadows(image, mask, iterations=1, sab_masks=True)
    assert not np.array_equal(result.image, remove_shadows(image, mask).image)
    assert list(result.sab_masks) == ["first", "third", "last"]
    assert np.corrcoef(result.sab_masks["last"].ravel(), mask.ravel())[0, 1] > 0.8


def test_empty_mask_changes_nothing(scene):
    result = remove_shadows(scene[0], np.zeros_like(scene[2]))
    assert np.array_equal(result.image, scene[0])
    assert not np.shares_memory(result.image, scene[0])
    assert not result.soft_mask.any()


def test_progress_is_monotonic_and_can_cancel(scene):
    image, _, mask = scene
    fractions = []
    remove_shadows(np.stack([image] * 2), mask, progress=fractions.append)
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)
    with pytest.raises(ZeroDivisionError):
        remove_shadows(image, mask, progress=lambda fraction: 1 / (fraction < 0.5))


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros(5), {}, "rows and columns"),
        ("photo.jpg", {}, "array of integers or floats"),
        (np.zeros((0, 4)), {}, "empty"),
        (np.zeros((40, 40, 5)), {}, "rgb=False"),
        (np.zeros((40, 40)), {"rgb": True}, "last axis of 3 or 4"),
        (np.zeros((40, 40)), {"mask": np.zeros((40, 41))}, r"\(40, 41\).*\(40, 40\)"),
        (np.zeros((40, 40)), {"strength": float("nan")}, "strength"),
        (np.zeros((40, 40)), {"iterations": 0}, "iterations"),
        (np.zeros((40, 40)), {"strokes": True}, "needs a mask"),
        (np.zeros((40, 40)), {"data_range": (1, 1)}, "data_range"),
        (np.zeros((4, 40, 40)), {"bands": (0, 1, 4)}, "band 5"),
        (np.zeros((40, 40)), {"bands": (0, 1, 2)}, "has 1"),
        (np.zeros((4, 40, 40)), {"bands": (0, 1, 1)}, "different"),
        (np.zeros((40, 40)), {"marks": {"blur": None}}, "blur"),
        (np.zeros((40, 40)), {"adjustments": {"warmth": 2}}, "warmth"),
        (np.zeros((40, 40)), {"adjustments": {"shadows": [{"at": (40, 0)}]}}, "inside"),
        (np.broadcast_to(np.uint8(0), (10**6, 10**6)), {}, "limit is 300"),
    ],
)
def test_invalid_input_error_names_cause(image, options, message):
    with pytest.raises(InputError, match=message):
        remove_shadows(image, **options)


def test_thread_count_changes_only_rounding(scene):
    image, thread_count, results = scene[0] / 255, torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(remove_shadows(image, scene[2]).image)
    finally:
        torch.set_num_threads(thread_count)
    np.testing.assert_allclose(*results, atol=1 / 255 if cpu_has_bfloat16() else 0.01 / 255)
