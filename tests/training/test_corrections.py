"""Mask-only datasets, subdirectories, and the verdict of a run."""

import re

import numpy as np
import pytest
import torch
from scenes import add_shadow, make_disk_mask, make_scene, make_texture, save_image, write_pairs

from napari_deshadow import read_photo, train
from napari_deshadow.core.errors import DatasetError
from napari_deshadow.datasets.augment import Batch
from napari_deshadow.datasets.layouts import find_dataset
from napari_deshadow.datasets.pairs import estimate_shift
from napari_deshadow.models.encoder import Encoder
from napari_deshadow.models.store import load_model
from napari_deshadow.training.feature_cache import cache_encoder_features
from napari_deshadow.training.losses import compute_detector_loss
from napari_deshadow.training.run_directory import RunDirectory
from napari_deshadow.training.summaries import format_verdict

SMALL_RECIPE = {
    "validation_size": 64,
    "detector": {"size": 64, "validations": 1, "keep_last": True},
}


def test_mask_only_dataset_updates_only_detector(tmp_path):
    masked = write_pairs(tmp_path / "set", 4, ("photos", None, "masks"))
    new = load_model(
        train(masked, tmp_path / "run", detector_steps=3, recipe=SMALL_RECIPE)
    ).state_dict()
    changed = {name for name, old in load_model().state_dict().items() if not old.equal(new[name])}
    assert {name.split(".")[0] for name in changed} == {"detector"}
    assert read_photo(RunDirectory(tmp_path / "run").comparison).pixels.shape == (48, 3 * 64, 3)
    with pytest.raises(DatasetError, match="only the detector"):
        train(masked, tmp_path / "other", idb_steps=3)


def test_before_and_after_files_pair_within_subdirectories(tmp_path):
    for seed, day in enumerate(("", "monday", "tuesday/late")):
        for directory, pixels in zip(("Before", "After"), make_scene(32, 32, seed), strict=False):
            save_image(tmp_path / directory / day / "1.png", pixels)
    samples = find_dataset(tmp_path).splits["train"]
    assert [sample.name for sample in samples] == ["1.png", "monday/1.png", "tuesday/late/1.png"]
    assert all(sample.target == tmp_path / "After" / sample.name for sample in samples)


def test_feature_cache_encodes_each_image_once():
    encoder, runs, images = Encoder().requires_grad_(False), [], torch.rand(2, 3, 32, 32)
    expected = encoder(images, (2, 2))
    encoder.patches.register_forward_hook(lambda *_: runs.append(1))
    with cache_encoder_features(encoder):
        encoder(images, (2, 2))
        again = encoder(images.flip(0), (2, 2))
    assert len(runs) == 2
    torch.testing.assert_close(again.flip(0), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("stage", "before", "after", "expected_text"),
    [
        ("detector", -20, -12, "is better.*Pass it as --model"),
        ("detector", -20, -19.9, "no better.*add photos"),
        ("idb", 30, 31, "is better.*Pass it as --model"),
        ("idb", 30, 29, "is worse.*Keep the old one"),
        ("idb", None, 29, "no old one.*evaluate it"),
    ],
)
def test_verdict_compares_models_and_recommends_action(stage, before, after, expected_text):
    assert re.search(
        expected_text, format_verdict([{"stage": stage, "before": before, "after": after}])
    )


def test_shift_estimate_ignores_shadow_with_object_outline():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        target, object_mask = (
            np.full((224, 224, 3), 200, np.uint8),
            make_disk_mask((224, 224), radius=0.15),
        )
        target[object_mask] = rng.integers(60, 180)
        image = add_shadow(
            target,
            make_disk_mask(object_mask.shape, rng.uniform(0.3, 0.7, 2), 0.15) & ~object_mask,
            0.4,
        )
        assert estimate_shift(image, target) < 1
    moved = np.roll(make_texture(), (2, -3), (0, 1))
    assert estimate_shift(make_scene()[0], moved) == pytest.approx(13**0.5, abs=0.3)


def test_detector_loss_raises_ambiguous_logits_above_threshold(monkeypatch):
    """Inference drops regions whose logits are low, so calibrating them to 0 loses recall."""
    model, logit = load_model(), torch.tensor(1.0, requires_grad=True)
    monkeypatch.setattr(model.detector, "forward", lambda image, *_: logit + 0 * image[:, :1])
    image, zeros = torch.full((2, 3, 32, 32), 0.5), torch.zeros(2, 1, 32, 32)
    mask = zeros + (torch.arange(32) < 16)
    compute_detector_loss(model, Batch(image, image, mask, mask, zeros, zeros, 0)).backward()
    assert logit.grad < 0
