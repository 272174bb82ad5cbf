"""Split, the soft mask overlay, outline colors, the 100% key, and the saving shortcuts."""

import numpy as np
import pytest
from napari.utils.shortcuts import default_shortcuts
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QFileDialog
from scenes import make_scene, save_image

from napari_deshadow import read_mask, read_photo
from napari_deshadow.widgets.remove.zoom import ZOOM_KEY

IMAGE, TARGET, MASK = (array[::2, ::2] for array in make_scene())
LEFT_BUTTON, CONTROL = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.ControlModifier


def take_screenshot(viewer):
    return viewer.screenshot(flash=False)[..., :3].astype(int)


@pytest.fixture
def canvas(qtbot, viewer, widget):
    qtbot.wait(50)  # for the dock's layout
    return viewer.window._qt_viewer.canvas.native


def test_split_divider_is_dragged_without_painting(qtbot, viewer, widget, canvas):
    result, _ = widget.run(viewer.add_image(IMAGE, rotate=30))
    viewer.reset_view()
    after = take_screenshot(viewer)
    result.visible = False
    before = take_screenshot(viewer)
    result.visible = True
    widget.split.button.native.click()
    divider, start = widget.split.divider, widget.split.divider.rect().center()
    qtbot.mousePress(divider, LEFT_BUTTON, pos=start)
    qtbot.mouseMove(divider, start - QPoint(40, 0))
    qtbot.mouseRelease(divider, LEFT_BUTTON, pos=start)
    x, split = divider.x() + divider.width() // 2, take_screenshot(viewer)
    assert abs(x - (canvas.width() // 2 - 40)) <= 2
    for expected, other, columns in ((before, after, np.s_[:x]), (after, before, np.s_[x:])):
        assert np.array_equal(split[:, columns], expected[:, columns])
        assert not np.array_equal(split[:, columns], other[:, columns])
    labels = [(y.text(), y.isVisible(), y.x() > x) for y in widget.split.labels]
    assert labels == [("Before", True, False), ("After", True, True)]
    assert widget.edit.state.marks == ()
    widget.split.button.native.click()
    assert np.array_equal(take_screenshot(viewer), after) and not divider.isVisible()


def test_soft_mask_is_translucent_and_outlines_contrast_with_white(viewer, widget, canvas):
    white = np.where(MASK[..., None], 120, 255).astype(np.uint8).repeat(3, -1)
    labels = viewer.add_labels(MASK.astype(np.uint8), visible=False)
    widget.run(viewer.add_image(white), labels)
    viewer.reset_view()
    plain = take_screenshot(viewer)
    assert np.ptp(plain, axis=-1).max() > 140 and plain[np.ptp(plain, axis=-1) > 140].mean() < 150
    widget.controllers.soft_mask_button.native.click()
    tinted = take_screenshot(viewer)
    row, column = np.floor_divide(plain.shape[:2], 2)
    red, green, _ = tinted[row, column]
    assert 0.4 * plain[row, column, 1] < green < red - 60
    lit_pixel = row, round(column - 58 * viewer.scene.camera.zoom)
    assert tinted[lit_pixel].tolist() == plain[lit_pixel].tolist() == [255, 255, 255]


def test_zoom_key_toggles_between_full_size_and_previous_view(qtbot, viewer, widget, canvas):
    assert ZOOM_KEY not in {str(key) for keys in default_shortcuts.values() for key in keys}
    viewer.add_image(IMAGE, scale=(0.25, 0.25))
    camera = viewer.scene.camera
    camera.zoom, camera.center = 9, (5, 7)
    qtbot.keyClick(viewer.window._qt_viewer, ZOOM_KEY)
    assert camera.zoom == pytest.approx(4 / canvas.devicePixelRatioF())
    qtbot.keyClick(viewer.window._qt_viewer, ZOOM_KEY)
    assert (camera.zoom, *camera.center[-2:]) == pytest.approx((9, 5, 7))


def test_ctrl_s_asks_only_for_new_or_modified_file(
    qtbot, viewer, widget, canvas, tmp_path, monkeypatch
):
    path, dialogs = tmp_path / "result.png", []
    monkeypatch.setattr(
        QFileDialog, "getSaveFileName", lambda *args: (dialogs.append(args), (str(path), ""))[1]
    )
    result, _ = widget.run(viewer.add_image(IMAGE), viewer.add_labels(MASK.astype(np.uint8)))
    for strength, dialog_count in ((1, 1), (0.5, 1), (0.7, 2)):
        widget.strength.value = strength
        qtbot.keyClick(canvas, Qt.Key.Key_S, CONTROL)
        widget.wait_until_idle()
        assert len(dialogs) == dialog_count
        assert np.array_equal(read_photo(path).pixels, result.data)
        if strength == 0.5:
            save_image(path, TARGET)  # as another editor would
    widget.saver.save_mask_as(tmp_path / "mask.png")
    widget.wait_until_idle()
    assert np.array_equal(read_mask(tmp_path / "mask.png"), MASK)
    assert str(tmp_path / "mask.png") in widget.status.text()
