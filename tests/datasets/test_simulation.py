"""The simulated camera and clicks."""

import cv2
import numpy as np
import pytest
import torch
from scenes import compute_psnr, make_disk_mask, make_scene
from skimage import data

from napari_deshadow.datasets.batch_rng import BatchRNG
from napari_deshadow.datasets.camera import simulate_camera, simulate_jpeg
from napari_deshadow.datasets.clicks import simulate_corrections, simulate_region_overrides


def make_batch(array, count=1):
    return torch.tensor(np.atleast_3d(array)).permute(2, 0, 1).expand(count, -1, -1, -1).float()


def make_rng(like):
    return BatchRNG(torch.Generator().manual_seed(0), like)


@pytest.mark.parametrize(("quantization_scale", "quality"), [(1, 50), (0.2, 90)])
def test_simulated_jpeg_matches_libjpeg_psnr(quantization_scale, quality):
    photo = data.astronaut()[:200, 150:350]
    actual = simulate_jpeg(make_batch(photo) / 255, torch.full((1, 1, 1, 1), quantization_scale))[
        0
    ].permute(1, 2, 0)
    real = cv2.imencode(".jpg", photo[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    expected = compute_psnr(cv2.imdecode(real, cv2.IMREAD_COLOR_RGB), photo)
    assert compute_psnr(actual.numpy() * 255, photo) == pytest.approx(expected, abs=1.5)


def test_simulated_camera_clips_shadows_with_shared_parameters():
    _, target, mask = make_scene(96, 96)
    image = np.where(mask[..., None], target * [0.08, 0.13, 0.2], target)
    pair = make_batch(image, 32) / 255, make_batch(target, 32) / 255
    dark, lit = simulate_camera(*pair, 1, make_rng(pair[0]))
    assert torch.equal(dark[..., :8, :8], lit[..., :8, :8])
    clipped = (dark[:, :, 44:52, 44:52].mean((2, 3)) < 0.01).float().mean(0)
    assert clipped[0] > 0.25 > clipped[2]
    assert torch.equal(simulate_camera(*pair, 0, make_rng(pair[0]))[0], pair[0])


def test_simulated_clicks_mark_false_negatives_and_false_positives():
    both, missed, false = (
        make_batch(make_disk_mask((96, 96), (0.5, x), 0.12), 16) for x in (0.2, 0.5, 0.8)
    )
    marks = simulate_corrections(both + false, both + missed, 0 * both, make_rng(both))
    for clicks, error in zip(marks.split(1, 1), (missed, false), strict=True):
        assert clicks.sum() == (clicks * error).sum() > 0


def test_region_override_applies_to_whole_clicked_component():
    left, right, shade = (
        make_batch(make_disk_mask((96, 96), (0.5, x), 0.1), 64) for x in (0.15, 0.5, 0.85)
    )
    expected, _, marks = simulate_region_overrides(left + right, 0.4 * shade, make_rng(left))
    for region, clicks, start in ((left, marks[:, 1:], 1), (shade, marks[:, :1], 0)):
        marked = (clicks * region).sum((1, 2, 3)) > 0
        fraction = (expected * region).sum((1, 2, 3)) / region[0].sum()
        assert marked.any() and not marked.all()
        torch.testing.assert_close(fraction, (start - marked.float()).abs(), atol=0.02, rtol=0)
