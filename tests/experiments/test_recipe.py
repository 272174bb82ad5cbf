"""The bundled model's recipe, on constructed banks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from outlines import classify_segments
from sampling import append_mosaics, sample_batch, sample_crops
from scenes import add_shadow, make_disk_mask, make_scene
from stages import STAGES
from trainer import StageTrainer

from napari_deshadow.datasets.augmentation_config import AugmentationConfig
from napari_deshadow.models.store import load_model


@pytest.fixture(scope="module")
def bank():
    image, target, mask = make_scene(80, 80)
    planes = np.dstack([image, target, mask * np.uint8(255), np.zeros_like(mask)])
    return torch.from_numpy(planes).permute(2, 0, 1).expand(2, -1, -1, -1)


def test_crop_shows_the_same_window_in_every_channel(bank):
    crops = sample_crops(bank[:, :1].expand(-1, 8, -1, -1), 6, 48, (0.5, 1), 0.5)
    assert crops.shape == (6, 8, 48, 48)
    assert (crops == crops[:, :1]).all()
    assert not torch.equal(crops[0], crops[1])


def test_mosaic_mask_covers_the_mosaic_shadows(bank):
    torch.manual_seed(0)
    spec = replace(STAGES["detector"].batch, pairs={"srd": 3}, hosts={"photos": 1})
    batch = sample_batch(lambda _: bank, replace(spec, augmentation=AugmentationConfig()), 128)
    mosaics = append_mosaics(batch.select_samples(slice(3))).select_samples(slice(3, None))
    is_darker = (mosaics.image / mosaics.target).mean(1, keepdim=True) < 0.75
    assert len(mosaics.image) == 2
    assert (is_darker == (mosaics.true_mask > 0)).float().mean() > 0.97


@pytest.mark.parametrize(("name", "size"), [("detector", 128), ("idb", 128), ("edge", 128)])
def test_step_changes_only_the_submodule_of_its_stage(bank, name, size):
    model = load_model().move_to_device(torch.device("cpu"))
    before = {key: x.clone() for key, x in model.state_dict().items()}
    trainer = StageTrainer(name, model)
    trainer.learning_rate.fill_(1e-3)
    trainer.run_step(lambda _: bank, size)
    changed = {
        key.split(".")[0] for key, x in model.state_dict().items() if not x.equal(before[key])
    }
    assert changed == {name}
    assert trainer.loss_sum.isfinite()


@pytest.mark.parametrize(("levels", "expected"), [(0, False), (3, False), (6, True)])
def test_outline_is_visible_above_four_levels_on_a_plain_surface(levels, expected):
    target, mask = np.full((400, 400, 3), 180, np.uint8), make_disk_mask((400, 400))
    result = target + np.uint8(levels) * mask[..., None]
    assert set(classify_segments(add_shadow(target, mask), result, target, mask)) == {
        (expected, True)
    }
