import itertools
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scenes import TINY, TINY_BRANCH, make_scene, make_texture, save_image, write_pairs

from napari_deshadow import remove_shadows, train
from napari_deshadow.core.errors import DatasetError, InputError, TrainingError
from napari_deshadow.models import store
from napari_deshadow.models.store import load_model
from napari_deshadow.training import losses
from napari_deshadow.training.checkpoint import Checkpoint
from napari_deshadow.training.initialization import build_initial_model
from napari_deshadow.training.recipe import make_recipe
from napari_deshadow.training.run_directory import RunDirectory
from napari_deshadow.training.summaries import count_opposite_changes, format_record
from napari_deshadow.training.validation import Validator

FIXTURES = Path(__file__).parents[1] / "fixtures"
SMALL_STAGE = {"size": 32, "final_size": 32, "batch": 2, "validations": 1}


def train_tiny_model(dataset, out, **options):
    return train(
        dataset,
        out,
        **{
            "preset": "compact",
            "recipe": TINY,
            "imb_steps": 3,
            "idb_steps": 12,
            "device": "cpu",
            **options,
        },
    )


def build_arguments(dataset, out, recipe, steps=12):
    options = f"--preset compact --imb-steps 3 --idb-steps {steps} --device cpu".split()
    return ["train", str(dataset), "--out", str(out), "--recipe", str(recipe), *options]


def assert_weights_equal(first, second, atol=0.0):
    torch.testing.assert_close(load_file(first), load_file(second), rtol=0, atol=atol)


def make_trigger(count):
    """Return a function that returns True from call `count` + 1 on."""
    calls = iter(range(10**6))
    return lambda: next(calls) >= count


def test_both_stages_reduce_error_and_idb_stage_freezes_imb(pairs, tmp_path):
    run, initial_weights = RunDirectory(tmp_path / "run"), {}

    def record_initial_weights(record):
        if record["stage"] == "idb" and not initial_weights:
            assert not run.model.exists()  # the first stage alone is no model
            initial_weights.update({k: t.clone() for k, t in load_file(run.checkpoint).items()})

    final = load_file(
        train_tiny_model(
            pairs, run.path, imb_steps=20, idb_steps=40, progress=record_initial_weights
        )
    )
    changed = {
        name.split(".")[0]
        for name in final
        if not torch.equal(final[name], initial_weights[f"model/{name}"])
    }
    assert changed == {"idb"}
    # Batches differ too much for their losses to be compared, so both use fixed images.
    image = torch.tensor(make_scene(48, 64)[0]).permute(2, 0, 1)[None] / 255
    untrained = build_initial_model(
        "compact", None, None, make_recipe("compact", TINY, {"edge": 0})
    )
    before, now = ((m.imb(image) - image).abs().mean() for m in (untrained, load_model(run.model)))
    assert now < 0.95 * before
    scores = [r["score"] for r in run.read_records() if r["stage"] == "idb" and "score" in r]
    assert scores[-1] > scores[0] + 0.1
    assert run.read_records()[-1]["moves"] == 2


@pytest.mark.parametrize("stop_at", [7, 12, 19])
def test_stopped_run_resumes_to_identical_weights(pairs, tmp_path, stop_at):
    train_tiny_model(pairs, tmp_path / "b", should_stop=make_trigger(stop_at))
    assert "before" not in RunDirectory(tmp_path / "b").read_records()[-1]
    moved = pairs.rename(tmp_path / "moved")
    assert_weights_equal(
        train(moved, tmp_path / "b", resume=True, device="cpu"),
        train_tiny_model(moved, tmp_path / "a"),
    )


def test_killed_run_resumes_to_identical_weights(pairs, tmp_path, tiny_recipe):
    run = RunDirectory(tmp_path / "killed")
    arguments = build_arguments(pairs, run.path, tiny_recipe, 45)
    # The child blocks in step 23 and prints a line, so that it is killed at a known step.
    code = """
import itertools, sys
from napari_deshadow.cli.main import main
from napari_deshadow.training.stage_trainer import StageTrainer
train_step, steps = StageTrainer.train_step, itertools.count(1)
def pause_then_train(*arguments):
    if next(steps) == 23:
        input("paused\\n")
    return train_step(*arguments)
StageTrainer.train_step = pause_then_train
main(sys.argv[1:])
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code, *arguments], **pipes) as child:
        assert "paused\n" in child.stdout
        child.kill()
    assert "before" not in run.read_records()[-1]
    with run.metrics.open("a") as log:
        log.write('{"stage": "idb", "st')
    # In fresh processes too: a napari window changes this one's threads, and so its rounding.
    for words in (
        [*arguments, "--resume"],
        build_arguments(pairs, tmp_path / "uninterrupted", tiny_recipe, 45),
    ):
        subprocess.run([sys.executable, "-m", "napari_deshadow", *words], check=True)
    assert_weights_equal(run.model, RunDirectory(tmp_path / "uninterrupted").model)
    steps = [
        r["step"] for r in map(json.loads, run.metrics.read_text().splitlines()) if "score" in r
    ]
    assert steps == [3, 15, 30, 45]


@pytest.mark.parametrize("failing_write", [1, 2, 3])
def test_run_resumes_after_disk_full_error(pairs, tmp_path, monkeypatch, failing_write):
    write, full = Path.write_bytes, make_trigger(failing_write)

    def write_until_full(path, data):
        if data[8:9] == b"{" and full():  # a safetensors header
            write(path, data[:100])
            raise OSError(28, "No space left on device")
        return write(path, data)

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="No space"):
        patch.setattr(Path, "write_bytes", write_until_full)
        train_tiny_model(pairs, tmp_path / "b")
    assert_weights_equal(
        train(None, tmp_path / "b", resume=True, device="cpu"),
        train_tiny_model(pairs, tmp_path / "a"),
    )


def test_two_ranks_match_single_process_weights(pairs, tmp_path, tiny_recipe):
    tiny_recipe.write_text(tiny_recipe.read_text() + "\nimb.shards = 2")
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    subprocess.run(
        [
            *launch,
            "-m",
            "napari_deshadow",
            *build_arguments(pairs, tmp_path / "two", tiny_recipe, 6),
        ],
        check=True,
    )
    one = train_tiny_model(pairs, tmp_path / "one", recipe=tiny_recipe, idb_steps=6)
    assert_weights_equal(tmp_path / "two/model.safetensors", one, atol=1e-3)


def test_run_directory_rejects_overwrite_and_concurrent_trainer(pairs, tmp_path):
    run = RunDirectory(tmp_path / "run")
    train_tiny_model(pairs, run.path)
    with pytest.raises(TrainingError, match="Resume it"):
        train_tiny_model(pairs, run.path)
    with pytest.raises(TrainingError, match="not empty"):
        train_tiny_model(pairs, pairs, resume=True)
    with run.acquire_lock(), pytest.raises(TrainingError, match="Another trainer"):
        train_tiny_model(pairs, run.path, resume=True)
    (pairs / "shadow/p0.png").unlink()
    with pytest.raises(DatasetError, match="began with"):
        train_tiny_model(pairs, run.path, resume=True)


def test_non_finite_loss_stops_run_and_keeps_last_model(pairs, tmp_path, monkeypatch):
    has_diverged = make_trigger(2 * 9)
    monkeypatch.setitem(
        losses.LOSSES,
        "idb",
        lambda *a: losses.compute_idb_loss(*a) * (np.nan if has_diverged() else 1),
    )
    with pytest.raises(TrainingError, match=r"not finite at step 10.*last good model"):
        train_tiny_model(pairs, tmp_path / "run")
    image, _, mask = make_scene(48, 64)
    assert (
        remove_shadows(image, mask, model=tmp_path / "run").image[mask].mean() > image[mask].mean()
    )


def test_fine_tuning_keeps_initial_weights_if_score_drops(pairs, tmp_path):
    unstable_stage = {**SMALL_STAGE, "learning_rate": 0.03}
    recipe = {
        "idb": unstable_stage,
        "detector": unstable_stage,
        "edge": {**SMALL_STAGE, "size": 128, "final_size": 0},
        "validation_size": 64,
    }
    model = train(
        pairs, tmp_path / "run", recipe=recipe, idb_steps=3, edge_steps=1, detector_steps=2
    )
    run = RunDirectory(tmp_path / "run")
    ends = [record for record in run.read_records() if "before" in record]
    assert [record["stage"] for record in ends] == ["idb", "edge", "detector"]
    first, final_score = (
        r["score"] for r in run.read_records() if r["stage"] == "idb" and "score" in r
    )
    assert final_score < first - 1
    assert ends[0]["after"] == first
    for name in ("imb", "idb"):
        actual, bundled = (getattr(store.load_model(m), name).state_dict() for m in (model, None))
        torch.testing.assert_close(actual, bundled, rtol=0, atol=0)


def test_paper_preset_keeps_last_weights_and_disables_color_fit(pairs, tmp_path, monkeypatch):
    validate, scores_sequence = Validator.score_model, itertools.count(0, -1)
    monkeypatch.setattr(
        Validator,
        "score_model",
        lambda *arguments: replace(validate(*arguments), score=next(scores_sequence)),
    )
    stage = {**SMALL_STAGE, "shards": 1, "validations": 3}
    narrow = {"widths": [8, 8, 8], "blocks": 1}
    recipe = {"imb": stage, "idb": stage, "validation_size": 32}
    recipe["network"] = {"imb": narrow, "idb": narrow}
    run = RunDirectory(tmp_path / "run")
    train(pairs, run.path, preset="paper", imb_steps=1, idb_steps=3, recipe=recipe)
    scores = [r["score"] for r in run.read_records() if r["stage"] == "idb" and "score" in r]
    assert run.read_records()[-1]["after"] == scores[-1] < max(scores)
    assert not Checkpoint.load_file(run.checkpoint).recipe.color_fit
    assert load_model(run.model).config.name == "paper"


def test_shadow_free_dataset_trains_model(tmp_path):
    for seed in range(4):
        save_image(tmp_path / f"walls/{seed}.png", make_texture(48, 64, seed))
    assert train_tiny_model(tmp_path / "walls", tmp_path / "run").exists()
    assert RunDirectory(tmp_path / "run").read_records()[-2]["shadow_error"] > 0


def test_test_split_is_not_decoded_or_trained_on(tmp_path):
    write_pairs(tmp_path / "set/train")
    (write_pairs(tmp_path / "set/test") / "shadow/p0.png").write_bytes(b"broken")
    assert train_tiny_model(tmp_path / "set", tmp_path / "run").exists()
    with pytest.raises(DatasetError, match="no training split"):
        train_tiny_model(tmp_path / "set/test", tmp_path / "other")


def test_corrupt_file_aborts_run_before_training(pairs, tmp_path):
    (pairs / "shadow/p2.png").write_bytes(b"broken")
    with pytest.raises(DatasetError, match=r"p2\.png"):
        train_tiny_model(pairs, tmp_path / "run")
    assert not RunDirectory(tmp_path / "run").list_files()


def test_time_budget_is_divided_among_stages_and_ends_run(pairs, tmp_path):
    recipe = make_recipe("fine-tune", minutes=10)
    assert recipe.idb.minutes + recipe.detector.minutes == pytest.approx(10)
    assert (recipe.idb.steps, recipe.imb.is_enabled) == (None, False)
    assert train_tiny_model(
        pairs, tmp_path / "run", imb_steps=None, idb_steps=None, minutes=0.005
    ).exists()


@pytest.mark.parametrize(
    ("recipe", "expected_text"),
    [
        ({"idb": {"step": 1}}, "no setting idb.step"),
        ({"seed": "x"}, "seed is .x.*integer"),
        ({"idb": {"mix": {"synthetic_fraction": 1}}}, "no setting idb.mix.synthetic_fraction"),
        ({"idb": {"mix": {"rough": 2}}}, "idb.mix.rough is 2"),
        ({"idb": {"learning_rate": float("nan")}}, "idb.learning_rate is nan"),
        ({"idb": {"shards": 3}}, "multiple of idb.shards"),
        ({"idb": {"size": 50}}, "multiples"),
        ({"idb": {"steps": -1}}, "idb.steps is -1"),
    ],
)
def test_invalid_recipe_error_names_key(recipe, expected_text):
    with pytest.raises(InputError, match=expected_text):
        make_recipe("compact", recipe)


@pytest.mark.parametrize(
    ("network", "expected_text"),
    [({"passes": 0}, "at least one pass"), ({"idb": {**TINY_BRANCH, "widths": [8] * 5}}, "of 32")],
)
def test_invalid_network_is_rejected_before_training(pairs, tmp_path, network, expected_text):
    with pytest.raises(InputError, match=expected_text):
        train_tiny_model(
            pairs, tmp_path / "run", recipe={**TINY, "network": {**TINY["network"], **network}}
        )


def test_dry_run_estimates_duration_and_writes_no_files(pairs, tmp_path):
    messages = []
    train_tiny_model(pairs, tmp_path / "run", idb_steps=10**10, dry_run=True, say=messages.append)
    assert "years" in messages[0]
    assert not (tmp_path / "run").exists()


def test_record_of_finished_stage_omits_remaining_time():
    record = {"stage": "idb", "step": 9, "loss": 0.5, "progress": 1, "seconds_left": 0}
    assert format_record(record) == "IDB step 9 (100%): loss 0.5000"
    assert format_record(record | {"seconds_left": 600}).endswith("10 minutes left in this stage")


def test_opposite_error_changes_are_counted():
    errors = [(5, 3), (4, 2), (3, 2.5), (4, 2), (5, 3)]
    assert count_opposite_changes(
        [{"stage": "idb", "shadow_error": s, "lit_error": t} for s, t in errors]
    ) == (2, 4)


def test_format_1_model_result_is_unchanged():
    stored = np.load(FIXTURES / "format_1/result.npz")
    result = remove_shadows(
        stored["image"],
        stored["mask"],
        confine=False,
        model=FIXTURES / "format_1/run",
        device="cpu",
    )
    assert np.abs(result.image.astype(int) - stored["result"]).max() <= 1


def test_format_2_model_result_is_unchanged():
    stored = np.load(FIXTURES / "format_2/result.npz")
    image, mask = (stored[name].repeat(10, 0).repeat(10, 1) for name in ("image", "mask"))
    result = remove_shadows(image, mask, model=FIXTURES / "format_2/run", device="cpu")
    # The tolerance covers CPUs that compute in bfloat16; the fixture was computed in float32.
    assert np.abs(result.image[::5, ::5].astype(int) - stored["result"]).max() <= 2


@pytest.mark.parametrize("version", [1, 2])
def test_run_of_earlier_format_resumes(tmp_path, version):
    run = RunDirectory(shutil.copytree(FIXTURES / f"format_{version}/run", tmp_path / "run"))
    initial_records = run.read_records()
    arguments = run.read_arguments()
    assert (arguments.preset, arguments.steps["idb"]) == ("compact", 30)
    train(write_pairs(tmp_path / "pairs"), run.path, resume=True)
    assert run.read_records()[: len(initial_records)] == initial_records
    assert (initial_records[-1]["step"], run.read_records()[-1]["step"]) == (20, 30)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("compiled", [False, True])
def test_cuda_trains_stops_and_resumes(pairs, tmp_path, compiled):
    train_tiny_model(
        pairs,
        tmp_path / "run",
        device="cuda",
        recipe={**TINY, "compile": compiled},
        should_stop=make_trigger(12),
    )
    train(None, tmp_path / "run", resume=True, device="cuda")
    assert RunDirectory(tmp_path / "run").read_records()[-1]["after"] > 20
