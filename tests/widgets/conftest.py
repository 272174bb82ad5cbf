import threading

import numpy as np
import pytest
from qtpy.QtCore import QPoint, QSettings, Qt
from qtpy.QtWidgets import QMessageBox

from napari_deshadow.editing.rendering import Renderer


@pytest.fixture(autouse=True)
def clear_preferences():
    """Keep one test's model, directory and run from becoming the next one's."""
    for scope in ("remove", "train"):
        QSettings("napari-deshadow", scope).clear()


@pytest.fixture
def wait_until_idle(qtbot, widget):
    """Return a function that runs the event loop until the widget has no task left."""

    def is_idle():
        is_saving = widget.save_queue.is_busy or widget.has_busy_runner
        return widget.photos.is_idle and not (widget.controllers.is_busy or is_saving)

    def run_event_loop():
        qtbot.wait(40)
        qtbot.waitUntil(is_idle, timeout=60_000)

    return run_event_loop


@pytest.fixture
def render_barrier(monkeypatch):
    """Block each full-size render. Return the events `entered` and `released`."""
    entered, released, render = threading.Event(), threading.Event(), Renderer.render

    def wait_and_render(*arguments, **options):
        assert released.is_set() or threading.current_thread() is not threading.main_thread()
        entered.set()
        released.wait(20)
        return render(*arguments, **options)

    monkeypatch.setattr(Renderer, "render", wait_and_render)
    yield entered, released
    released.set()


@pytest.fixture
def press_key(qtbot, viewer, wait_until_idle):
    def send_key(*key_and_modifiers):
        qtbot.keyClick(viewer.window._qt_viewer, *key_and_modifiers)
        wait_until_idle()

    return send_key


@pytest.fixture
def drag_mouse(qtbot, viewer, wait_until_idle):
    """Return a function that presses, moves and releases the mouse over (row, column) points."""
    canvas, camera = viewer.window._qt_viewer.canvas.native, viewer.scene.camera

    def to_canvas_point(point):
        y, x = np.subtract(point, camera.center[-2:]) * camera.zoom
        return canvas.rect().center() + QPoint(round(x), round(y))

    def send_drag(*points):
        qtbot.mousePress(canvas, Qt.MouseButton.LeftButton, pos=to_canvas_point(points[0]))
        for point in points[1:]:
            qtbot.mouseMove(canvas, to_canvas_point(point))
            qtbot.wait(30)
        qtbot.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=to_canvas_point(points[-1]))
        wait_until_idle()

    return send_drag


class DialogStub:
    """Records the text of each message box, and answers it with `answer`."""

    def __init__(self):
        self.questions, self.answer = [], False

    def record_question(self, dialog):
        self.questions.append(dialog.text())
        return QMessageBox.StandardButton.Yes if self.answer else QMessageBox.StandardButton.No


@pytest.fixture
def dialogs(monkeypatch):
    stub = DialogStub()
    monkeypatch.setattr(QMessageBox, "exec", lambda dialog: stub.record_question(dialog))
    return stub
