"""Working through a directory of photos, in a real napari window."""

import napari
import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog
from scenes import make_scene, save_image

from napari_deshadow import read_photo, remove_shadows
from napari_deshadow.editing.marks import Tool
from napari_deshadow.editing.queue import PhotoQueue
from napari_deshadow.editing.sidecar import Status

FIRST, SECOND, THIRD = make_scene()[0], make_scene(120, 90, 1)[0], make_scene(96, 128, 2)[0]
CONTROL_ALT = Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.AltModifier


@pytest.fixture
def photos(tmp_path):
    for name, pixels in {"1": FIRST, "2": SECOND, "10": THIRD}.items():
        save_image(tmp_path / f"photos/{name}.png", pixels)
    return tmp_path / "photos"


@pytest.fixture
def opened(widget, photos, wait_until_idle):
    """The widget, showing the first of `photos`."""
    widget.open_photos(photos)
    wait_until_idle()
    return widget


def get_result(widget):
    widget.wait_until_idle()
    return widget.controller.outputs.get_layer().data


def reopen_photos(viewer, dock, widget, photos):
    """Close the widget, and open `photos` in a new one."""
    viewer.window.remove_dock_widget(widget)
    widget = dock("Remove shadows")
    widget.open_photos(photos)
    widget.wait_until_idle()
    return widget


def test_photos_share_layers_and_get_statuses(viewer, widget, photos, wait_until_idle, press_key):
    save_image(photos / "11.png", np.full_like(FIRST, 180))
    save_image(photos / "12.png", THIRD[..., 1])
    (photos / "13.png").write_bytes(b"broken")
    widget.open_photos(photos)
    wait_until_idle()
    layers, prefetched = list(viewer.layers), widget.photos.queue.entries[1].edit
    widget.strength.value = 0.5
    press_key("n")
    assert (list(viewer.layers), widget.edit) == (layers, prefetched)
    assert [x.name for x in layers] == ["2", "2 de-shadowed", "2 soft mask", "2 shadow mask"]
    assert np.array_equal(layers[1].data, remove_shadows(SECOND).image)
    assert viewer.scene.camera.center[-2:] == (59.5, 44.5)
    output_path = photos / "de-shadowed/1.png"
    assert f"Saved {output_path}" in widget.status.text()
    assert np.array_equal(read_photo(output_path).pixels, remove_shadows(FIRST, strength=0.5).image)
    widget.controls.adjustments["tint"].value = 0.2
    for _ in range(3):
        press_key(".")
    assert [x.name[:2] for x in viewer.layers] == ["12"] * 4
    press_key(".")
    assert "13.png" in widget.status.text()
    statuses = ["done", "edited", "waiting", "no shadow found", "waiting", "failed"]
    assert [entry.status for entry in widget.photos.queue.entries] == statuses


def test_export_all_writes_what_each_photo_shows(opened, photos, tmp_path, press_key, dialogs):
    opened.controller.selection.layer.paint((96, 128), 0)
    opened.strength.value = 0.4
    expected = {"1": get_result(opened), "10": remove_shadows(THIRD).image}
    press_key(".")
    expected["2"] = get_result(opened)
    press_key(",")
    opened.export.results.value = tmp_path / "results"
    save_image(tmp_path / "results/2.png", FIRST)
    dialogs.answer = True
    opened.export.export_all_button.native.click()
    opened.wait_until_idle()
    assert ["2.png" in question for question in dialogs.questions] == [True]
    assert f"Exported 3 to {tmp_path / 'results'}" in opened.status.text()
    for name, pixels in expected.items():
        assert np.array_equal(read_photo(tmp_path / f"results/{name}.png").pixels, pixels)
    assert {x.status for x in PhotoQueue([photos], tmp_path / "results").entries} == {Status.DONE}


def test_save_uses_export_options_and_confirms_replacing_a_changed_result(
    opened, photos, press_key, dialogs
):
    opened.export.format.value, opened.export.max_size.value = "jpeg", "128"
    for strength in (0.5, 0.6):
        opened.strength.value = strength
        press_key("s", Qt.KeyboardModifier.ControlModifier)
    output_path = photos / "de-shadowed/1.jpg"
    assert (read_photo(output_path).pixels.shape, dialogs.questions) == ((96, 128, 3), [])
    output_path.write_bytes(b"retouched")
    press_key("n")
    assert (output_path.read_bytes(), len(dialogs.questions)) == (b"retouched", 1)
    assert opened.image.value.name == "1"


def test_marks_are_drawn_and_deletable_after_a_restart(viewer, dock, opened, photos, drag_mouse):
    for tool, point in (("Erase", (96, 128)), ("Brush", (20, 20))):
        opened.tools.buttons[tool].native.click()
        drag_mouse(point)
    opened.strength.value = 0.7
    expected = get_result(opened)
    widget = reopen_photos(viewer, dock, opened, photos)
    assert np.array_equal(get_result(widget), expected)
    [overlay] = widget.controller.mark_overlay.layers
    assert overlay.data[96, 128, 3] and overlay.data[20, 20, 3]
    widget.tools.buttons["Delete mark"].native.click()
    drag_mouse((96, 128))
    widget.wait_until_idle()
    assert [mark.tool for mark in widget.edit.state.marks] == [Tool.PAINT]
    assert not overlay.data[96, 128, 3]


def test_continued_edit_is_saved_and_restored(viewer, dock, opened, photos, dialogs):
    opened.strength.value = 0.2
    first_step = get_result(opened)
    opened.continue_button.native.click()
    layer = opened.controller.selection.layer
    layer.brush_size = 90
    layer.paint((96, 128), 1)
    expected = get_result(opened)
    assert np.abs(expected - first_step.astype(int)).max() > 20
    opened.export.save_photo(opened.controller)
    opened.wait_until_idle()
    assert np.array_equal(read_photo(photos / "de-shadowed/1.png").pixels, expected)
    widget = reopen_photos(viewer, dock, opened, photos / "1.png")
    assert np.array_equal(get_result(widget), expected)
    dialogs.answer = True
    widget.back_button.native.click()
    assert np.array_equal(get_result(widget), first_step)


def test_second_window_keeps_the_first_windows_marks(opened, photos):
    other_viewer = napari.Viewer(show=False)
    _, other = other_viewer.window.add_plugin_dock_widget("napari-deshadow", "Remove shadows")
    other.open_photos(photos / "1.png")
    other.wait_until_idle()
    opened.controller.selection.layer.paint((30, 30), 1)
    opened.wait_until_idle()
    other.strength.value = 0.9
    other.wait_until_idle()
    assert (len(other.edit.state.marks), "elsewhere" in other.photos.warning.text()) == (1, True)
    other.edit.undo()
    other.wait_until_idle()
    assert other.edit.state == opened.edit.state
    other_viewer.close()


def test_setting_reaches_the_prefetched_photo_and_those_after(opened, press_key):
    assert opened.photos.queue.entries[1].edit is not None
    opened.controls.options["page"].value = True
    for pixels in (SECOND, THIRD):
        press_key(".")
        assert opened.controls.options["page"].value
        assert np.array_equal(get_result(opened), remove_shadows(pixels, page=True).image)


def test_copy_paste_and_apply_to_all(opened, press_key, dialogs):
    opened.strength.value = 0.5
    press_key("c", CONTROL_ALT)
    press_key(".")
    assert opened.strength.value == 1
    press_key("v", CONTROL_ALT)
    assert opened.strength.value == 0.5
    opened.strength.value, dialogs.answer = 0.8, True
    opened.export.apply_all_button.native.click()
    opened.wait_until_idle()
    assert dialogs.questions == ["Replace the settings and adjustments of photos/1.png?"]
    for keys in (",", ".."):
        for key in keys:
            press_key(key)
        assert opened.strength.value == 0.8


def test_thumbnails_show_results_in_natural_order(qtbot, opened):
    strip, entries = opened.photos.thumbnails, opened.photos.queue.entries
    assert [strip.item(index).text() for index in range(3)] == ["1.png", "2.png", "10.png"]
    opened.strength.value = 0
    opened.wait_until_idle()
    qtbot.waitUntil(lambda: not strip.runner.is_busy, timeout=60_000)
    first, _, third = (strip.thumbnails[entry].pixels[27, 36].mean() for entry in entries)
    assert first == pytest.approx(FIRST[94:98, 126:130].mean(), rel=0.1)
    assert third > 1.4 * THIRD[46:50, 62:66].mean()


def test_write_warning_persists_and_guards_opening_other_photos(photos, opened, press_key, dialogs):
    (photos / "de-shadowed").touch()
    opened.strength.value = 0.5
    for key in "..,,":
        press_key(key)
        assert "not on disk" in opened.photos.warning.text()
    opened.open_photos(photos / "2.png")
    opened.wait_until_idle()
    assert (opened.image.value.name, opened.strength.value, len(dialogs.questions)) == ("1", 0.5, 1)
    (photos / "de-shadowed").unlink()
    opened.wait_until_idle()
    assert opened.photos.warning.isHidden()


def test_open_dialog_starts_in_the_last_directory(opened, photos, monkeypatch):
    directories = []
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *x: directories.append(x[2]))
    opened.panel_layout._ask_directory()
    assert directories == [str(photos)]


def test_learn_button_fine_tunes_on_the_saved_photos(qtbot, dock, opened, press_key, monkeypatch):
    for _ in range(3):
        press_key("n")
    trainer = dock("Train shadow model")
    start = trainer.start

    def start_short_run():
        trainer.settings.steps["detector"].value = "2"
        start()

    monkeypatch.setattr(trainer, "start", start_short_run)
    opened.export.learn_button.native.click()
    opened.wait_until_idle()
    assert trainer.wait().exists()
    assert trainer.status.text().startswith("The new model is")
    qtbot.wait(20)
    assert opened.viewer.window._qt_window.tabifiedDockWidgets(opened.parent()) == [
        trainer.parent()
    ]
