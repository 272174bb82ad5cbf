import pickle

import cloudpickle
import cv2
import dask.array as da
import numpy as np
import pytest
from scenes import add_shadow, compute_psnr, make_disk_mask, make_texture
from scipy.ndimage import gaussian_filter

from napari_deshadow import detect_shadows, remove_shadows
from napari_deshadow.core.stack import Stack
from napari_deshadow.sample import shadowed_photo

TARGET = make_texture(160, 256)
STATIC_MASK = make_disk_mask(TARGET.shape, (0.5, 0.15), 0.17)


def add_noise(frames):
    noise = np.random.default_rng(0).normal(0, 1, np.shape(frames))
    return (frames + noise).round().clip(0, 255).astype(np.uint8)


def measure_flicker(frames):
    return np.percentile(gaussian_filter(frames * 1.0, (0, 3, 3, 0)).std(0), 99.9)


def make_moving_frames(count=5):
    masks = [
        STATIC_MASK | make_disk_mask(STATIC_MASK.shape, (0.5, 0.6 + 0.04 * t), 0.2)
        for t in range(count)
    ]
    return add_noise([add_shadow(TARGET, mask) for mask in masks])


@pytest.mark.parametrize("options", [{}, {"page": True}, {"confine": False}])
def test_static_scene_does_not_flicker(options):
    frames = add_noise([shadowed_photo().image[::2, ::2]] * 6)
    result = remove_shadows(frames, **options)
    assert measure_flicker(result.image) < 1.5
    assert (result.soft_mask == result.soft_mask[0]).all()
    assert (result.mask == result.mask[0]).all()
    assert not np.array_equal(result.image[1], result.image[2])  # each keeps its own grain


def test_moving_shadow_is_tracked_and_static_one_is_steady():
    frames = make_moving_frames()
    steady, independent = (remove_shadows(frames, steady=steady) for steady in (True, False))
    assert np.array_equal(steady.image[..., 110:, :], independent.image[..., 110:, :])
    assert (steady.soft_mask[..., :80] == steady.soft_mask[0, :, :80]).all()
    assert compute_psnr(steady.image, TARGET) > compute_psnr(independent.image, TARGET) - 0.5
    assert np.array_equal(detect_shadows(frames), steady.mask)


def test_static_jpeg_frames_share_one_correction():
    frames = add_noise([shadowed_photo().image[::2, ::2]] * 4)
    files = [cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 90])[1] for frame in frames]
    result = remove_shadows(np.stack([cv2.imdecode(x, cv2.IMREAD_COLOR) for x in files]))
    assert result.mask.any()
    assert (result.soft_mask == result.soft_mask[0]).all()


def test_scene_cut_starts_new_steady_series():
    first, second = (
        add_shadow(TARGET, STATIC_MASK),
        add_shadow(make_texture(160, 256, 1)[..., ::-1], STATIC_MASK[:, ::-1]),
    )
    frames = add_noise([first] * 3 + [second] * 6)
    result = remove_shadows(frames).image
    assert np.array_equal(result[3:], remove_shadows(frames[3:]).image)
    assert np.array_equal(result[3], remove_shadows(frames[3]).image)
    assert measure_flicker(result[3:]) < 0.6


def test_per_frame_masks_are_applied():
    frames, masks = (
        add_noise([add_shadow(TARGET, STATIC_MASK)] * 3),
        np.stack([STATIC_MASK, STATIC_MASK & False, STATIC_MASK]),
    )
    result = remove_shadows(frames, masks).image
    assert np.array_equal(result[1], frames[1])
    assert compute_psnr(result[2], TARGET) > 30


def test_lazy_series_is_independent_of_order_and_pickling():
    frames = np.concatenate([make_moving_frames(3), add_noise([make_moving_frames(3)[2]] * 3)])
    expected, lazy = remove_shadows(frames).image, remove_shadows(da.from_array(frames)).image
    for time in (5, 1, 4, 0, 2):
        assert np.array_equal(lazy[time].compute(), expected[time])
    assert np.array_equal(pickle.loads(cloudpickle.dumps(lazy))[4].compute(), expected[4])


def test_late_frame_reads_few_other_frames(monkeypatch):
    shots = [
        da.from_array(add_shadow(make_texture(64, 64, n) // (n + 1), STATIC_MASK[:64, :64]))
        for n in (0, 1)
    ]
    series = da.concatenate([da.broadcast_to(x, (1000, *x.shape), (1, *x.shape)) for x in shots])
    times, read = set(), Stack._read_window
    monkeypatch.setattr(Stack, "_read_window", lambda *a: times.add(a[1]) or read(*a))
    remove_shadows(series).image[1777].compute()
    assert (1000,) in times
    assert len(times) < 16


def test_dark_frames_of_16_bit_series_match_single_images():
    image = add_shadow(TARGET, STATIC_MASK).astype(np.uint16)
    frames = np.stack([image * gain for gain in (4, 4, 200, 200)])
    result = remove_shadows(frames).image
    assert np.array_equal(result[1], remove_shadows(frames[1]).image)
    assert compute_psnr(result[1] / 4, TARGET) > 28 < compute_psnr(result[3] / 200, TARGET)


def test_frames_in_order_are_read_once():
    frames, read_times = add_noise([add_shadow(TARGET, STATIC_MASK)] * 5) * np.uint16(257), []

    def read_frame(block, block_id):
        read_times.append(block_id[0])
        return block

    lazy = da.from_array(frames, (1, -1, -1, -1)).map_blocks(read_frame, meta=frames[:0])
    result = remove_shadows(lazy, STATIC_MASK).image
    for frame in result:
        frame.compute()
    assert read_times == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("is_image_lazy", [False, True])
def test_dask_mask_with_one_plane_per_frame(is_image_lazy):
    frames = np.stack([add_shadow(TARGET, STATIC_MASK)] * 2)
    masks = np.stack([STATIC_MASK * np.float32(0.9), STATIC_MASK * np.float32(0)])
    image = da.from_array(frames) if is_image_lazy else frames
    result = remove_shadows(image, da.from_array(masks, (1, 70, 70))).image
    assert np.array_equal(np.asarray(result), remove_shadows(frames, masks).image)
