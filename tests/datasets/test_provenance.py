"""Evaluation excludes training data, and training rejects shadowed "shadow-free" images."""

import json
import shutil

import pytest
from safetensors import safe_open
from scenes import TINY, write_pairs

from napari_deshadow import evaluate, train
from napari_deshadow.core.errors import DatasetError
from napari_deshadow.datasets.layouts import find_dataset
from napari_deshadow.datasets.loading import load_sample
from napari_deshadow.datasets.provenance import hash_file, read_bundled_hashes
from napari_deshadow.evaluation import scoring
from napari_deshadow.training.shadow_free import check_shadow_free


def test_evaluation_excludes_training_pairs(pairs, tmp_path):
    steps = {"imb_steps": 1, "idb_steps": 1, "edge_steps": 0, "detector_steps": 0}
    model = train(pairs, tmp_path / "run", preset="compact", recipe=TINY, **steps)
    with safe_open(model.with_name("checkpoint.safetensors"), "np") as file:
        held_out = json.loads(file.metadata()["held_out"])
    copy = shutil.copytree(pairs, tmp_path / "copy")
    report = evaluate(copy, model=model, size=32)
    assert [row.sample.path.name for row in report.rows] == held_out
    assert f"Excluded {6 - len(held_out)} more" in report.format_table()
    for name in held_out:
        for directory in copy.iterdir():
            (directory / name).unlink()
    assert "trained on ALL" in evaluate(copy, model=model.parent, size=32).format_table()
    other = evaluate(write_pairs(tmp_path / "other", 2, seed=50), model=model, size=32)
    assert (len(other.rows), "trained_on" in other.protocol) == (2, False)


def test_model_inherits_training_hashes_of_initial_model(pairs, tmp_path):
    steps = {"idb_steps": 1, "edge_steps": 0, "detector_steps": 0}
    first = train(pairs, tmp_path / "first", preset="compact", recipe=TINY, imb_steps=1, **steps)
    other = write_pairs(tmp_path / "other", 2, seed=50)
    recipe = {"idb": TINY["idb"], "validation_size": 32}
    second = train(other, tmp_path / "second", start=first, recipe=recipe, **steps)
    moved = second.rename(tmp_path / "moved.safetensors")
    assert evaluate(pairs, model=moved, size=32)["protocol"]["trained_on"] == 5


def test_bundled_training_pairs_are_excluded_and_shared_targets_are_counted(pairs, monkeypatch):
    assert len(read_bundled_hashes()) > 2486  # SRD's training photos, and their targets
    names = "shadow/p0.png", "shadow_free/p0.png", "shadow_free/p1.png", "shadow_free/p2.png"
    hashes = frozenset(hash_file(pairs / name) for name in names)
    monkeypatch.setattr(scoring, "read_bundled_hashes", lambda: hashes)
    report = evaluate(pairs, size=32)
    assert [row.sample.name for row in report.rows] == [f"p{index}.png" for index in range(1, 6)]
    assert "Excluded 1 more" in report.format_table()
    assert "2 of the 5 targets are also training targets in SRD" in report.format_table()
    notes = evaluate(pairs, results=pairs / "shadow", size=32)["notes"]
    assert notes[-1].startswith("3 of the 6 targets")


@pytest.mark.parametrize(
    "directories", [("shadow", None, None), ("train_A", "train_C", None), ("images", "gt", None)]
)
def test_shadow_directory_alone_is_rejected(tmp_path, directories):
    with pytest.raises(DatasetError, match="photos with shadows"):
        find_dataset(write_pairs(tmp_path, 2, directories) / directories[0])


def test_shadow_free_check_ignores_directory_name(tmp_path):
    write_pairs(tmp_path, 3, ("monday", "tuesday", None), size=(192, 256))
    shadowed, free = (find_dataset(tmp_path / n).splits["train"] for n in ("monday", "tuesday"))
    check_shadow_free(free, load_sample)
    with pytest.raises(DatasetError, match="3 of the 3"):
        check_shadow_free(shadowed, load_sample)
