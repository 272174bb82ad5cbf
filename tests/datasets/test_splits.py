import re
import shutil

import numpy as np
import pytest
from scenes import add_shadow, make_disk_mask, make_scene, save_image, write_pairs

from napari_deshadow import evaluate, read_mask, train
from napari_deshadow.core.errors import DatasetError
from napari_deshadow.datasets.layouts import find_dataset
from napari_deshadow.datasets.loading import load_sample

ROLES = "input", "gt", "mask"


def write_subdirectories(root, *names):
    for seed, name in enumerate(names):
        write_pairs(root, 2, [f"{role}/{name}" for role in ROLES], seed=10 * seed)
    return root


def test_split_directories_inside_the_role_directories_are_splits(tmp_path):
    splits = find_dataset(write_subdirectories(tmp_path, "train", "Test", "val")).splits
    assert {name: {x.subdirectory.name for x in split} for name, split in splits.items()} == {
        "train": {"train"},
        "validation": {"val"},
        "test": {"Test"},
    }


def test_linked_subdirectory_is_followed_once(tmp_path):
    write_subdirectories(tmp_path / "set", "day1")
    write_subdirectories(tmp_path / "other", "day2")
    for role in ROLES:
        (tmp_path / "set" / role / "day2").symlink_to(tmp_path / "other" / role / "day2")
        (tmp_path / "set" / role / "day1/cycle").symlink_to(tmp_path / "set" / role)
    assert len(find_dataset(tmp_path / "set").splits["train"]) == 4


def test_evaluation_pairs_within_subdirectories_and_names_a_missing_target(tmp_path):
    write_subdirectories(tmp_path / "set", "day1", "day2")
    results = shutil.copytree(tmp_path / "set/gt", tmp_path / "results")
    report = evaluate(tmp_path / "set", results=results, size=32)
    assert (report["images"], report["all"]["psnr"]) == (4, 100)
    (tmp_path / "set/gt/day2/p1.png").unlink()
    with pytest.raises(DatasetError, match="unpaired"):
        evaluate(tmp_path / "set", results=results, size=32)


@pytest.mark.parametrize("use_dataset", [evaluate, lambda root: train(root, root / "../run")])
@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (("after", "before", None), "Swap the names"),
        ((None, "gt", "input"), "mask, not a photo"),
        (("images", None, "gt"), "mask, not a target"),
        (("train_A", "train_B", None), "color photo"),
    ],
)
def test_training_and_evaluation_reject_wrong_roles(tmp_path, use_dataset, directories, message):
    with pytest.raises(DatasetError, match=message):
        use_dataset(write_pairs(tmp_path / "set", 2, directories))


def test_grayscale_photo_is_rejected_as_mask_and_text_page_is_accepted_as_target(tmp_path):
    save_image(tmp_path / "a/train_A/p.png", make_scene()[0][..., 0])
    save_image(tmp_path / "a/train_B/p.png", make_scene()[1][..., 0])
    with pytest.raises(DatasetError, match="grayscale photo"):
        load_sample(find_dataset(tmp_path / "a").splits["train"][0])
    page, mask = np.full((192, 256, 3), 255, np.uint8), make_scene()[2]
    page[::12] = 0
    save_image(tmp_path / "b/input/p.png", add_shadow(page, mask))
    save_image(tmp_path / "b/gt/p.png", page)
    assert np.array_equal(
        load_sample(find_dataset(tmp_path / "b").splits["train"][0], False)[1], page
    )


def test_evaluation_reports_unpaired_files_of_scored_split_only(tmp_path):
    root = write_subdirectories(tmp_path / "set", "train", "test")
    (root / "gt/train/p0.png").unlink()
    for results in ("gt", "gt/test"):
        assert evaluate(root, results=root / results, size=32)["images"] == 2
    shutil.rmtree(root / "gt/test")
    with pytest.raises(DatasetError, match=r"unpaired: test/p0\.png"):
        evaluate(root, results=root / "input", size=32)


def test_validation_directory_beside_training_split_keeps_its_split(tmp_path):
    for name in ("train", "val"):
        write_pairs(tmp_path / name, 2)
    assert list(find_dataset(tmp_path / "val").splits) == ["validation"]


def test_summary_lists_unused_entries_and_skips_thumbnail_directories(tmp_path):
    write_pairs(tmp_path, 1, ("input", "gt", "labels"))
    write_pairs(tmp_path, 1, (".", "input/@eaDir", None))
    summary = find_dataset(tmp_path).format_summary()
    assert re.search(r"excluded: .*p0\.png, .*labels", summary)
    assert "eaDir" not in summary


def test_subdirectories_of_shadow_free_directory_are_included(tmp_path):
    for seed, name in enumerate(("clean", "clean/day1", "clean/test")):
        write_pairs(tmp_path, 1, (None, name, None), seed=seed)
    splits = find_dataset(tmp_path).splits
    assert {name: [x.name for x in split] for name, split in splits.items()} == {
        "train": ["p0.png", "day1/p0.png"],
        "test": ["test/p0.png"],
    }


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("color", [(255, 0, 0), (0, 90, 200), (255, 240, 0)])
def test_mask_painted_on_white_selects_the_paint(tmp_path, color, suffix):
    expected = make_disk_mask((96, 128))
    path = save_image(
        tmp_path / f"mask{suffix}", np.uint8(np.where(expected[..., None], color, 255))
    )
    assert np.mean(read_mask(path) != expected) < 0.02
