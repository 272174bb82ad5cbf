"""Remove shadows, in a real napari window."""

import threading

import numpy as np
import pytest
from napari._app_model import get_app_model
from napari.layers import Image, Labels, Points, Shapes
from napari.settings import get_settings
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QApplication, QWidget
from scenes import add_shadow, compute_psnr, make_disk_mask, make_scene, make_texture

from napari_deshadow import read_photo, remove_shadows
from napari_deshadow.core.errors import DeviceError, ImageFileError, InputError
from napari_deshadow.editing import rendering
from napari_deshadow.editing.marks import Tool
from napari_deshadow.widgets.remove import controller

IMAGE, TARGET, MASK = make_scene()
DIRECT = Qt.FindChildOption.FindDirectChildrenOnly


@pytest.fixture
def layers(viewer, widget):
    return viewer.add_image(IMAGE.copy(), name="photo"), viewer.add_labels(MASK.astype(np.uint8))


def get_layer_names(viewer):
    return [layer.name for layer in viewer.layers]


@pytest.mark.parametrize("method", ["learned", "otsu"])
def test_run_without_mask_detects_and_activates_the_selection_layer(viewer, widget, method):
    widget.method.value, widget.controls.options["sab_masks"].value = method, True
    result, soft, *raw = widget.run(viewer.add_image(IMAGE, name="photo"))
    assert compute_psnr(result.data, TARGET) > 30
    assert (soft.name, len(raw)) == ("photo soft mask", 3)
    assert (viewer.layers[-1].name, viewer.layers[-1].mode) == ("photo shadow mask", "paint")
    assert np.mean(viewer.layers[-1].data != MASK) < 0.02


def test_run_reuses_layers_unless_the_user_modified_them(viewer, widget, layers):
    first, soft = widget.run(*layers)
    assert widget.run() == [first, soft]
    first.name = "mine"
    second, _ = widget.run()
    second.data[0, 0] = 0
    third, _ = widget.run()
    third.data = IMAGE
    fourth, same_soft = widget.run()
    assert (len({first, second, third, fourth}), same_soft) == (4, soft)
    assert not second.data[0, 0].any()
    assert third.data is IMAGE


def test_run_with_empty_mask_returns_unchanged_layers(viewer, widget, layers):
    layers[1].data = np.zeros_like(layers[1].data)
    result, soft_mask = widget.run(*layers)
    assert np.array_equal(result.data, IMAGE)
    assert not soft_mask.data.any()
    assert "empty" in widget.status.text()


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("CUDA out of memory. Tried...")])
def test_task_error_is_shown_and_widget_recovers(
    widget, layers, wait_until_idle, monkeypatch, error
):
    def raise_error(*_, **__):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(rendering.Renderer, "render", raise_error)
        widget.remove_button.native.click()
        wait_until_idle()
    assert widget.status.text().startswith("Out of memory")
    assert not widget.progress_row.isVisible()
    assert len(widget.run()) == 2


def test_run_raises_task_error_and_status_is_plain_text(widget, layers, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    widget.device.value = "cuda"
    with pytest.raises(DeviceError, match="no CUDA"):
        widget.run()
    assert widget.status.textFormat() == Qt.TextFormat.PlainText


@pytest.mark.parametrize("interruption", ["cancel", "remove image", "close dock", "close viewer"])
def test_interrupted_task_adds_no_layer(
    qtbot, viewer, widget, layers, render_barrier, interruption
):
    widget.start_removal()
    assert render_barrier[0].wait(20)
    runners = list(widget._runners)
    threading.Timer(0.3, render_barrier[1].set).start()
    {
        "cancel": widget.cancel_button.native.click,
        "remove image": lambda: viewer.layers.remove(layers[0]),
        "close dock": lambda: viewer.window.remove_dock_widget(widget),
        "close viewer": viewer.close,
    }[interruption]()
    for runner in runners:
        runner.join_thread()
    qtbot.wait(30)
    assert "photo de-shadowed" not in get_layer_names(viewer)


def test_closing_the_dock_disconnects_events_and_keys(viewer, layers, widget):
    def get_connection_flags():
        emitters = [
            viewer.layers.events.inserted,
            viewer.layers.events.removed,
            layers[1].events.paint,
        ]
        return [
            any(isinstance(c, tuple) and c[0]() in (widget, widget.choices) for c in e.callbacks)
            for e in emitters
        ]

    assert all(get_connection_flags())
    assert viewer.keymap
    viewer.window.remove_dock_widget(widget)
    assert not any(get_connection_flags())
    assert not viewer.keymap


def test_result_tracks_mask_layer_edits(viewer, widget, wait_until_idle):
    viewer.add_image(IMAGE, name="photo")
    mask = viewer.add_labels(np.zeros(MASK.shape, np.uint8))
    widget.run()
    mask.brush_size = 100
    edits = [
        lambda: mask.paint((96, 128), 1),
        lambda: mask.paint((96, 60), 0),
        mask.undo,
        mask.redo,
        lambda: mask.fill((96, 150), 0),
    ]
    for edit in edits:
        edit()
        wait_until_idle()
        assert np.array_equal(
            viewer.layers["photo de-shadowed"].data, remove_shadows(IMAGE, mask.data).image
        )
    shown = viewer.layers["photo de-shadowed"].data
    mask.refresh()
    wait_until_idle()
    assert viewer.layers["photo de-shadowed"].data is shown
    assert viewer.layers.selection.active is mask


def test_strength_runs_no_network_and_key_toggles_original(
    qtbot, viewer, widget, layers, wait_until_idle, monkeypatch
):
    expected = remove_shadows(IMAGE, MASK, strength=0.4).image
    result, _ = widget.run(*layers)
    monkeypatch.setattr("torch.nn.Module.__call__", None)
    for value in (0.9, 0.1, 0.4):
        widget.strength.value = value
    wait_until_idle()
    assert np.array_equal(result.data, expected)
    for visible in (False, True):
        qtbot.keyClick(viewer.window._qt_viewer, Qt.Key.Key_Backslash)
        assert result.visible is visible


def test_continue_from_result_removes_shadows_in_sequence(viewer, widget):
    shadows = [make_disk_mask(MASK.shape, (0.5, column), 0.18) for column in (0.25, 0.75)]
    image = viewer.add_image(add_shadow(make_texture(), shadows[0] | shadows[1]), name="photo")
    first, _ = widget.run(image, viewer.add_labels(shadows[0]))
    widget.continue_button.native.click()
    assert (widget.image.value, first.name) == (first, "photo (step 1)")
    assert not widget.controller.selection.layer.data.any()
    widget.controller.selection.layer.data[shadows[1]] = 1
    second, _ = widget.run()
    assert compute_psnr(second.data, make_texture()) > max(
        30, compute_psnr(first.data, make_texture()) + 5
    )


def test_another_image_does_not_inherit_the_mask(viewer, widget, layers):
    widget.image.value = viewer.add_image(TARGET)
    assert widget.mask_source.value == "Detect automatically"
    widget.image.value = layers[0]
    assert widget.mask_source.value is layers[1]


def test_result_used_as_input_is_not_updated(widget, layers):
    first, _ = widget.run(*layers)
    widget.run(first, layers[1])
    assert widget.run(*layers)[0] is not first


def test_tools_respond_to_mouse_input(qtbot, viewer, widget, wait_until_idle, drag_mouse):
    image = viewer.add_image(IMAGE.copy(), name="photo")
    widget.remove_button.native.click()
    wait_until_idle()
    assert get_layer_names(viewer) == [
        "photo",
        "photo de-shadowed",
        "photo soft mask",
        "photo shadow mask",
    ]
    _, result, _, selection = viewer.layers
    first = result.data
    widget.tools.buttons["Brush"].native.click()
    drag_mouse((15, 20), (15, 50))
    assert (selection.data[15, 35], selection.data[96, 128]) == (1, 2)
    selection.mode = "erase"  # napari's own, from inside the shadow to well outside it
    qtbot.wait(10)
    drag_mouse((96, 128), (96, 200))
    assert np.array_equal(result.data[95:98, 130:198], IMAGE[95:98, 130:198])
    assert widget.edit.state.marks[-1].box[3] > 70
    widget.tools.buttons["Choose"].native.click()
    drag_mouse((80, 110))
    widget.controls.adjustments["brightness"].value = -0.8
    wait_until_idle()
    assert "shadow 2" in widget.controls.heading.text()
    assert result.data[70:80, 110:130].mean() < 0.7 * TARGET.mean()
    widget.tools.buttons["Match"].native.click()
    drag_mouse((96, 60))
    assert result.data[70:80, 110:130].mean() == pytest.approx(TARGET.mean(), rel=0.1)
    assert [mark.tool for mark in widget.edit.state.marks] == [Tool.PAINT, Tool.ERASE]
    for _ in range(4):
        qtbot.keyClick(viewer.window._qt_viewer, "z", Qt.KeyboardModifier.ControlModifier)
    wait_until_idle()
    assert np.array_equal(result.data, first)
    assert (selection.data[15, 35], widget.history.undo_button.enabled) == (0, False)
    assert np.array_equal(image.data, IMAGE)


def test_key_hides_the_outlines(qtbot, viewer, widget, press_key):
    widget.run(viewer.add_image(IMAGE))
    qtbot.wait(50)
    viewer.reset_view()
    outlined = viewer.screenshot(flash=False)
    press_key("h")
    plain = viewer.screenshot(flash=False)
    assert np.ptp(outlined[..., :3], axis=-1).max() > 120 > np.ptp(plain[..., :3], axis=-1).max()


def test_stale_task_result_is_never_shown(
    qtbot, viewer, widget, layers, wait_until_idle, render_barrier
):
    shown = []
    viewer.layers.events.inserted.connect(lambda event: shown.append(event.value.data))
    widget.start_removal()
    assert render_barrier[0].wait(20)
    layers[1].brush_size = 60
    request = widget.edit.request
    layers[1].paint((96, 128), 0)
    qtbot.waitUntil(lambda: widget.edit.request != request)
    render_barrier[1].set()
    wait_until_idle()
    assert np.array_equal(shown[0], remove_shadows(IMAGE, layers[1].data).image)


def test_preview_precedes_result_in_its_own_layer(
    viewer, widget, layers, wait_until_idle, monkeypatch
):
    monkeypatch.setattr(controller, "MAX_PIXELS_WITHOUT_PREVIEW", 1000)
    monkeypatch.setattr(rendering, "PREVIEW_PIXELS", 6000)
    layers[0].scale = layers[1].scale = (2, 3)
    added = []
    viewer.layers.events.inserted.connect(lambda event: added.append(event.value))
    widget.start_removal()
    wait_until_idle()
    preview, result = added[:2]
    assert (preview.name, preview.visible, result.visible) == ("photo preview", False, True)
    block_center = layers[0].data_to_world((31, 31))  # of rows and columns 30 to 32
    assert preview.data_to_world((10, 10)) == pytest.approx(block_center)
    assert result.data.shape == IMAGE.shape


def test_save_after_cancel_renders_the_latest_request(widget, layers, tmp_path):
    result, _ = widget.run(*layers)
    widget.strength.value = 0.5
    widget.cancel_tasks()
    with pytest.raises(ImageFileError, match="older than its marks"):
        result.save(str(tmp_path / "old.png"), plugin="napari-deshadow")
    widget.saver.save_result_as(tmp_path / "new.png")
    widget.wait_until_idle()
    expected = remove_shadows(IMAGE, MASK, strength=0.5).image
    assert np.array_equal(read_photo(tmp_path / "new.png").pixels, expected)


def test_run_accepts_the_functions_options(viewer, widget, layers):
    keep = make_disk_mask(MASK.shape, (0.5, 0.6), 0.05)
    options = {"strength": 0.5, "iterations": 1, "keep": keep}
    result, _ = widget.run(*layers, **options)
    assert np.array_equal(result.data, remove_shadows(IMAGE, MASK, **options).image)
    assert widget.strength.value == 0.5
    with pytest.raises(InputError, match="strenght"):
        widget.run(*layers, strenght=0.5)


def test_undo_and_redo_interleave_sliders_with_mask_layer_strokes(
    viewer, widget, layers, press_key
):
    widget.run(*layers)
    mask, control = layers[1], Qt.KeyboardModifier.ControlModifier
    viewer.layers.selection.active = mask

    def get_state():
        return widget.strength.value, np.count_nonzero(mask.data)

    states = [get_state()]
    for command in (
        lambda: mask.paint((20, 20), 1),
        lambda: setattr(widget.strength, "value", 0.5),
        lambda: mask.paint((20, 60), 1),
    ):
        command()
        widget.wait_until_idle()
        states.append(get_state())
    for expected in states[-2::-1]:
        press_key("z", control)
        assert get_state() == expected
    for expected in states[1:]:
        press_key("z", control | Qt.KeyboardModifier.ShiftModifier)
        assert get_state() == expected


def test_wheel_over_a_control_scrolls_the_panel_and_changes_no_value(widget, layers):
    widget.run(*layers)
    widget.panel_layout.sections["Adjust"].expand(animate=False)
    widget.verticalScrollBar().setMaximum(1000)
    request, position = widget.edit.request, QPointF(4, 4)
    for control in (*widget.controls.adjustments.values(), widget.method, widget.device):
        for target in (control.native, *control.native.findChildren(QWidget, options=DIRECT)):
            buttons = Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier
            phase = Qt.ScrollPhase.NoScrollPhase, False
            event = QWheelEvent(position, position, QPoint(), QPoint(0, -120), *buttons, *phase)
            QApplication.sendEvent(target, event)
    assert widget.verticalScrollBar().value() > 0
    assert widget.edit.request == request


def test_hint_describes_the_active_layer_and_brush_size_is_shared(viewer, widget, layers):
    widget.run(*layers)
    tools, mask, selection = widget.tools, layers[1], widget.controller.selection.layer
    mask.mode = "paint"
    assert tools.hint.text() == f"Painting on {mask.name} selects exactly those pixels."
    assert not any(button.native.isChecked() for button in tools.buttons.values())
    tools.brush_size.value = 30
    assert mask.brush_size == 30
    tools.buttons["Keep"].native.click()
    assert (tools.hint.text().split(":")[0], selection.brush_size) == ("Keep", 30)
    selection.brush_size = 12
    assert tools.brush_size.value == 12
    selection.mode = "pan_zoom"
    assert tools.hint.text().startswith("Dragging pans")


def test_otsu_is_offered_by_name_and_disables_sensitivity(widget, layers):
    widget.run(layers[0])
    widget.method.native.setCurrentText("Otsu")
    assert widget.edit.state.options.method == "otsu"
    assert not widget.controls.options["sensitivity"].enabled


def test_sections_start_collapsed_and_expand_one_at_a_time(widget):
    for title in ("Select", "Adjust", "Export"):
        assert not widget.panel_layout.sections[title].isExpanded()
        widget.panel_layout.sections[title].toggleButton().click()
        assert [name for name, x in widget.panel_layout.sections.items() if x.isExpanded()] == [
            title
        ]


def test_keys_do_not_collide_with_naparis(viewer, widget):
    shortcuts = get_settings().shortcuts.shortcuts.values()
    taken = {str(key) for keys in shortcuts for key in keys}
    taken |= {str(rule.keybinding) for rule in get_app_model().keybindings}
    taken |= {str(key) for x in (Image, Labels, Points, Shapes) for key in x.class_keymap}
    assert {"Y", "A", "S"} <= taken
    same_meaning = {"Ctrl+Z", "Ctrl+Shift+Z", "Ctrl+S", "Ctrl+Shift+S"}
    assert {str(key) for key in viewer.keymap} & taken <= same_meaning


def test_model_is_named_and_remembered(viewer, dock, widget, tmp_path):
    assert widget.model_choice.label.text() == "Model: bundled"
    (path := tmp_path / "shoes.safetensors").touch()
    widget.model.value = path
    viewer.window.remove_dock_widget(widget)
    reopened = dock("Remove shadows")
    assert reopened.get_defaults().model == path
    assert "shoes.safetensors" in reopened.model_choice.label.text()


def test_page_check_box_whitens_the_photo(viewer, widget, qtbot):
    sheet = add_shadow(make_texture(300, 400), make_disk_mask((300, 400), (0, 0.5), 0.4))
    result, _ = widget.run(viewer.add_image(sheet))
    box, expected = widget.controls.options["page"].native, remove_shadows(sheet, page=True).image
    assert np.median(result.data) < 200 < np.median(expected)
    widget.panel_layout.sections["Select"].expand(animate=False)
    qtbot.mouseClick(box, Qt.MouseButton.LeftButton, pos=QPoint(8, box.height() // 2))
    qtbot.waitUntil(lambda: np.array_equal(result.data, expected), timeout=60_000)
