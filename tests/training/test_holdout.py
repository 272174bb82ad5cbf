"""No validation scene or test image is trained on."""

import shutil

import numpy as np
import pytest
from scenes import TINY, add_shadow, make_disk_mask, make_texture, save_image, write_pairs

from napari_deshadow import train
from napari_deshadow.core.errors import DatasetError
from napari_deshadow.datasets.provenance import hash_file, read_training_hashes
from napari_deshadow.training.data import TrainingData
from napari_deshadow.training.recipe import make_recipe


def write_targets(root, targets):
    for index, target in enumerate(targets):
        target = np.uint8(target)
        save_image(root / f"target/{index:02}.png", target)
        save_image(root / f"shadow/{index:02}.png", add_shadow(target, make_disk_mask((48, 64))))
    return root


def split_samples(*directories, recipe="fine-tune"):
    data, messages = TrainingData(directories, make_recipe(recipe)), []
    data.apply_holdout(*data.check_samples(messages.append, lambda _: None))
    return data, "\n".join(messages)


def test_holdout_consists_of_whole_scenes(tmp_path):
    targets = [make_texture(48, 64, index // 3) * (1 - index % 3 / 20) for index in range(15)]
    data, _ = split_samples(write_targets(tmp_path, targets))
    scenes = [int(sample.path.stem) // 3 for sample in data.validation]
    assert (len(scenes), len(set(scenes)), len(data.training[0])) == (3, 1, 12)


def test_noisy_copies_of_one_scene_are_rejected(tmp_path):
    noise = np.random.default_rng(0).normal(0, 3, (6, 48, 64, 1))
    with pytest.raises(DatasetError, match="one scene"):
        split_samples(write_targets(tmp_path, make_texture(48, 64) + noise))


def test_masks_of_one_scene_are_held_out_by_mask_and_reported_as_one_scene(tmp_path):
    for index in range(6):
        mask = make_disk_mask((48, 64), (0.5, 0.2 + 0.3 * (index // 2)), 0.1)
        photo = make_texture(48, 64) // np.uint8(1 + np.arange(64)[:, None] // 8 % 2)
        save_image(tmp_path / f"photos/{index}.png", photo - np.uint8(20) * mask[..., None])
        save_image(tmp_path / f"masks/{index}.png", mask)
    data, log = split_samples(tmp_path, recipe="corrections")
    assert [int(sample.path.stem) for sample in data.validation] in ([0, 1], [2, 3], [4, 5])
    assert "All photos show one scene" in log


def test_gradually_changing_scene_leaves_gap_between_training_and_validation(tmp_path):
    first, last = (make_texture(48, 64, seed) for seed in (0, 1))
    frames = [first * (1 - weight) + last * weight for weight in np.linspace(0, 1, 14)]
    data, log = split_samples(write_targets(tmp_path, frames))
    distances = [
        abs(int(a.path.stem) - int(b.path.stem)) for a in data.validation for b in data.training[0]
    ]
    assert min(distances) > 3
    assert f"Not training on {14 - len(data.validation) - len(data.training[0])} " in log


@pytest.mark.parametrize("has_validation_split", [False, True])
def test_additional_dataset_excludes_validation_scenes_and_test_copies(
    tmp_path, has_validation_split
):
    write_pairs(tmp_path / "set/train", 4)
    write_pairs(tmp_path / "set/test", 1, seed=20)
    if has_validation_split:
        write_pairs(tmp_path / "set/validation", 1, seed=3)
    also = write_targets(
        tmp_path / "also", [make_texture(48, 64, x) * 0.9 for x in (0, 1, 2, 3, 9)]
    )
    for role, source in (("shadow", "shadow"), ("target", "shadow_free")):
        shutil.copy(tmp_path / "set/test" / source / "p0.png", also / role / "copy.png")
    data, log = split_samples(tmp_path / "set", also)
    seed = 3 if has_validation_split else int(data.validation[0].path.stem[1:])
    assert [x.name for x in data.training[1]] == [f"0{x}.png" for x in range(5) if x != seed]
    assert "Not training on 2 " in log
    assert ("optimistic" in log) == has_validation_split


def test_resumed_run_keeps_excluding_held_out_targets(pairs, tmp_path):
    also = shutil.copytree(pairs, tmp_path / "also")
    options = {"preset": "compact", "recipe": TINY, "imb_steps": 1, "idb_steps": 1, "also": [also]}
    records = []
    train(pairs, tmp_path / "run", progress=records.append, should_stop=records.__len__, **options)
    hashes = read_training_hashes(train(None, tmp_path / "run", resume=True))
    assert sum(hash_file(path) in hashes for path in pairs.glob("shadow_free/*")) == 5


def test_additional_dataset_must_be_usable(pairs, tmp_path):
    write_pairs(tmp_path, 2, ("monday", None, None), size=(192, 256), seed=30)
    with pytest.raises(DatasetError, match="must be shadow-free"):
        split_samples(pairs, tmp_path / "monday")
    masked = write_pairs(tmp_path / "masked", 2, ("photos", None, "masks"), seed=40)
    with pytest.raises(DatasetError, match="detector stage has 0 steps"):
        train(pairs, tmp_path / "run", also=[masked], detector_steps=0)
