"""The Train and Evaluate widgets, and the layout rules of all three widgets."""

import contextlib
import re
import shlex
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import numpy as np
import psutil
import pytest
from qtpy.QtWidgets import QAbstractButton, QAbstractSpinBox, QComboBox, QLineEdit, QListWidget
from scenes import make_scene, save_image, write_pairs

from napari_deshadow.core.errors import TrainingError
from napari_deshadow.training.run_directory import RunArguments, RunDirectory
from napari_deshadow.widgets.shared.preferences import store_path
from napari_deshadow.widgets.train.process import ChildProcess


@pytest.fixture
def trainer(dock, tiny_recipe):
    widget = dock("Train shadow model")
    widget.settings.show_arguments(
        RunArguments("compact", recipe=str(tiny_recipe), steps={"imb": 2, "idb": 12})
    )
    return widget


def assert_tiles_visible(viewer, labels):
    assert list(viewer.layers["tile labels"].text.values) == labels
    camera = viewer.scene.camera
    for name in [*labels, "tile labels"]:
        offsets = (viewer.layers[name].extent.world - camera.center[-2:]) * camera.zoom
        assert (np.abs(offsets) < np.divide(viewer.canvas.size, 2)).all(), name


def test_dataset_is_summarized_previewed_and_timed(qtbot, viewer, trainer, pairs):
    (pairs / "shadow/p5.png").write_bytes(b"broken")
    save_image(pairs / "shadow/alone.png", make_scene()[0])
    trainer.dataset.value = pairs
    trainer.wait_until_idle()
    for text in ("SRD", "6 pairs", "alone.png", "p5.png"):
        assert text in trainer.dataset_summary.text()
    assert_tiles_visible(viewer, ["dataset photo", "dataset mask", "dataset target"])
    with pytest.raises(TrainingError, match=r"p5\.png"):
        trainer.run()
    (pairs / "shadow/p5.png").unlink()
    trainer.settings.steps["idb"].value = "10000000"
    qtbot.waitUntil(lambda: "will take about" in trainer.time_estimate.text(), timeout=120_000)
    assert re.search("hours|days|weeks", trainer.time_estimate.text())


def test_timing_message_is_cleared_by_cancel_and_by_start(qtbot, trainer, pairs):
    trainer.dataset.value = pairs
    for steps, button in (("13", trainer.cancel_button), ("14", trainer.start_button)):
        trainer.settings.steps["idb"].value = steps
        qtbot.waitUntil(lambda: trainer.time_estimate.text() == "Timing a few steps…")
        button.native.click()
        assert trainer.time_estimate.text() == ""
    trainer.stop()
    trainer.wait()
    assert trainer.status.text().startswith("Stopped")


def test_stopped_run_reopens_with_its_settings_and_resumes(qtbot, viewer, dock, trainer, pairs):
    viewer.add_image(make_scene(600, 800)[0])
    run = RunDirectory(pairs.with_name("my run; $HOME"))
    trainer.dataset.value, trainer.run_directory.value = pairs, run.path
    trainer.settings.steps["idb"].value = "60"
    command = trainer.command.value
    assert shlex.split(command)[:5] == ["deshadow", "train", str(pairs), "--out", str(run.path)]
    trainer.start_button.native.click()
    assert not trainer.use_button.enabled
    qtbot.waitUntil(lambda: any(x["stage"] == "idb" for x in run.read_records()), timeout=120_000)
    trainer.stop_button.native.click()
    trainer.wait()
    assert "Stopped" in trainer.status.text()
    viewer.window.remove_dock_widget(trainer)

    reopened = dock("Train shadow model")
    assert reopened is not trainer
    assert reopened.command.value == command
    reopened.resume_button.native.click()
    assert reopened.wait() == run.model
    assert not reopened.resume_button.enabled
    assert 'Press "Use this model"' in reopened.status.text()
    assert "after" in reopened.run_view.summary.text()
    lines = reopened.run_view.curves.lines
    assert len(lines["idb", "shadow_error"].xData) == 3
    assert list(lines["imb", "loss"].xData) == [1, 2]
    assert [layer.name for layer in viewer.layers].count("tile labels") == 1
    assert len(viewer.layers) == 5
    assert_tiles_visible(viewer, ["validation photo", "current result", "target"])
    remover = reopened.use_model()
    image, _, mask = make_scene()
    result, _ = remover.run(viewer.add_image(image), viewer.add_labels(mask))
    expected = sha256(run.model.read_bytes()).hexdigest()
    assert result.metadata["napari-deshadow"]["model_sha256"] == expected
    assert dock("Evaluate shadow model").model.value == run.model
    reopened.dataset.value = write_pairs(pairs.with_name("other"))
    assert shlex.split(reopened.command.value)[5:] == ["--minutes", "10"]


def test_evaluate_follows_and_names_active_model(dock, pairs):
    model = Path(__file__).parents[1] / "fixtures/format_2/run/model.safetensors"
    widget = dock("Evaluate shadow model")
    assert widget.model_name.text() == "Model: bundled, as in Remove shadows."
    store_path("model", model)
    assert widget.run(pairs)["protocol"]["model"] == str(model)
    assert widget.model_name.text() == "Model: run/model.safetensors, as in Remove shadows."
    widget.model.line_edit.value = ""
    assert widget.run(pairs)["protocol"]["model"] == "bundled"


def test_trainer_exits_when_parent_is_killed(qtbot, pairs, tmp_path, tiny_recipe):
    run = RunDirectory(tmp_path / "run")
    arguments = [
        "train",
        str(pairs),
        "--out",
        str(run.path),
        "--preset",
        "compact",
        "--recipe",
        str(tiny_recipe),
        "--imb-steps",
        "1000000",
    ]
    code = f"from {ChildProcess.__module__} import ChildProcess; ChildProcess({arguments}).wait()"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        qtbot.waitUntil(lambda: bool(run.read_records()), timeout=120_000)
        (child,) = psutil.Process(parent.pid).children()
        parent.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        qtbot.waitUntil(lambda: child.status() == psutil.STATUS_ZOMBIE, timeout=120_000)
    assert run.checkpoint.exists()
    assert not run.model.exists()


def test_evaluate_sorts_images_by_score_and_shows_selection(viewer, dock, tmp_path):
    split = write_pairs(tmp_path / "split", 3)
    for number in range(3):
        save_image(
            tmp_path / f"results/p{number}.png", make_scene(48, 64, number)[int(number != 1)]
        )
    widget = dock("Evaluate shadow model")
    widget.results.value = tmp_path / "results"
    assert widget.run(split)["images"] == 3
    assert "PSNR" in widget.table.text()
    assert "masks that define shadow and lit were computed" in widget.status.text()
    assert not re.search(r"\w=", widget.status.text())
    assert widget.image_list.item(0).text().endswith("p1.png")
    labels = ["input", "result", "target", "error map"]
    for row, has_error in ((0, True), (2, False)):
        widget.image_list.setCurrentRow(row)
        widget.wait_until_idle()
        assert [layer.name for layer in viewer.layers] == [*labels, "tile labels"]
        assert np.any(viewer.layers["error map"].data) == has_error
        assert_tiles_visible(viewer, labels)


@pytest.mark.parametrize("name", ["Remove shadows", "Train shadow model", "Evaluate shadow model"])
def test_controls_have_tooltips_and_widget_fits_laptop_screen(dock, name):
    widget = dock(name)
    for kind in (QAbstractButton, QAbstractSpinBox, QComboBox, QLineEdit, QListWidget):
        for control in widget.findChildren(kind):
            if control.window() is widget.window():
                parents = (control, control.parent(), control.parent().parent())
                assert any(ancestor.toolTip() for ancestor in parents), control
    size = widget.widget().minimumSizeHint()
    assert size.width() <= 380
    assert size.height() <= 620
