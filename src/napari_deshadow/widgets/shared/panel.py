"""The base class of the three widgets: a status line, task runners, key bindings and cleanup."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from magicgui.widgets import PushButton, Widget
from qtpy.QtCore import QEvent, QObject, QSize, Qt, QTimer
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSpinBox,
    QApplication,
    QComboBox,
    QDockWidget,
    QMainWindow,
    QMessageBox,
    QProgressBar,
    QScrollArea,
    QSlider,
    QStyle,
    QVBoxLayout,
    QWidget,
)
from superqt.utils import qdebounced

from napari_deshadow.core.errors import format_error
from napari_deshadow.widgets.shared.layout import create_label, create_row
from napari_deshadow.widgets.shared.tasks import SaveQueue, TaskRunner, stop_runners


def unwrap_proxy(value: Any) -> Any:
    """Return the object behind a napari proxy, which fails `is` and has no weak references."""
    return getattr(value, "__wrapped__", value)


def bind_keys(provider: Any, actions: Mapping[str, Callable[[], object]], scope: ExitStack) -> None:
    """Bind each key in the keymap of `provider`, a viewer or a layer, until `scope` closes."""
    keymap = provider.keymap
    previous = dict(keymap)
    for name, action in actions.items():
        provider.bind_key(name, lambda _, action=action: action(), overwrite=True)
    for key in [key for key in keymap if keymap[key] is not previous.get(key)]:
        scope.callback(keymap.update, {key: previous[key]} if key in previous else {})
        scope.callback(keymap.pop, key, None)


class _WheelFilter(QObject):
    """Redirects a control's wheel events to this filter's parent, so they change no value."""

    def eventFilter(self, watched: Any, event: Any) -> bool:
        if is_wheel := event.type() == QEvent.Type.Wheel:
            QApplication.sendEvent(self.parent(), event)
            event.accept()
        return bool(is_wheel)


class Panel(QScrollArea):
    _footer: QWidget | None = None

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._saved_status = self._latest_status = ""
        self.viewer = unwrap_proxy(viewer)
        self.status = create_label()
        self.progress_bar = QProgressBar()
        self.cancel_button = self.create_button("Cancel", "Stop the job.", self.cancel_tasks)
        self.progress_row = create_row(self.progress_bar, self.cancel_button)
        self.progress_row.hide()
        self.save_queue = SaveQueue(lambda _: None, self._on_error)
        self._runners: dict[TaskRunner, bool] = {self.save_queue: True}
        """Maps each runner to whether it is silent."""
        self.runner = self.create_runner()
        self.file_runner = self.create_runner()
        """For file access, which a new stroke must not cancel."""
        self._error: Exception | None = None
        # A dock's close button sends no close event, and a closing viewer only deletes its docks.
        self.cleanup = cleanup = ExitStack()
        runners = self._runners
        cleanup.callback(lambda: stop_runners(*runners))
        self.destroyed.connect(lambda: cleanup.close())
        if application := QApplication.instance():
            application.aboutToQuit.connect(self.shut_down)

    def create_runner(self, silent: bool = False) -> TaskRunner:
        """A `silent` runner shows no progress, and Cancel does not stop it."""
        runner = TaskRunner((lambda _: None) if silent else self._on_progress, self._on_error)
        self._runners[runner] = silent
        return runner

    def release_runners(self, *runners: TaskRunner) -> None:
        """Drop cancelled `runners`, except those whose thread must still be joined."""
        for runner in runners:
            if runner.is_thread_idle:
                del self._runners[runner]
        self._on_progress(None)

    def bind_keys(self, actions: dict[str, Callable[[], object]]) -> None:
        """Bind each key in the viewer's keymap until the panel closes."""
        handlers = {name: self.catch_errors(action) for name, action in actions.items()}
        bind_keys(self.viewer, handlers, self.cleanup)

    def fit_camera(self, *layers: Any) -> None:
        """Center and zoom the camera on `layers`, ignoring the extent of other layers."""
        viewer, extents = self.viewer, np.vstack([x.extent.world[:, -2:] for x in layers])
        minimum, maximum = extents.min(0), extents.max(0)
        viewer.reset_view()
        camera, size = viewer.scene.camera, maximum - minimum + 1
        camera.center = tuple((minimum + maximum) / 2)
        camera.zoom = 0.95 * min(np.divide(viewer.canvas.size, size))

    def set_contents(self, *controls: Any, stretch: bool = True) -> None:
        content = QWidget()
        layout = QVBoxLayout(content)
        for control in controls:
            layout.addWidget(control.native if isinstance(control, Widget) else control)
        if stretch:
            layout.addStretch()
        wheel_filter = _WheelFilter(self.viewport())
        for child in content.findChildren(QWidget):
            if isinstance(child, QSlider | QAbstractSpinBox | QComboBox):
                child.installEventFilter(wheel_filter)
                child.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
            if isinstance(child, QAbstractButton | QComboBox):
                # With focus after a click, it would take Space and the letter keys from the viewer.
                child.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)

    def set_footer(self, *widgets: QWidget) -> None:
        """Show `widgets` below the scrolling area, where their height moves no control."""
        # A scroll bar that appeared with the progress bar would resize a slider during a drag.
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self._footer = QWidget(self)
        layout = QVBoxLayout(self._footer)
        for widget in widgets:
            layout.addWidget(widget)

    def _position_footer(self, footer: QWidget) -> None:
        width = self.width() - self.style().pixelMetric(QStyle.PixelMetric.PM_ScrollBarExtent)  # type: ignore[union-attr]
        height = min(footer.heightForWidth(width), self.height() // 2)
        self.setViewportMargins(0, 0, 0, height)
        footer.setGeometry(0, self.height() - height, width, height)

    def sizeHint(self) -> QSize:
        content = self.widget()
        return QSize(340, max(620, content.sizeHint().height()) if content else 0)

    def create_button(self, text: str, tooltip: str, action: Callable[[], object]) -> PushButton:
        button = PushButton(text=text, tooltip=tooltip)
        button.clicked.connect(self.catch_errors(action))
        return button

    def create_toggle(self, text: str, tooltip: str, action: Callable[[], object]) -> PushButton:
        """Return a checkable button. Its state is `button.native.isChecked()`."""
        button = self.create_button(text, tooltip, action)
        button.native.setCheckable(True)
        button.native.setStyleSheet("QPushButton:checked { background: #007acc; color: white }")
        return button

    def catch_errors(self, action: Callable[[], object]) -> Callable[[], None]:
        """Wrap `action` in a handler that shows its exceptions in the status line."""

        def run_action() -> None:
            try:
                action()
            except Exception as error:
                self._on_error(error)

        return run_action

    def debounce(self, timeout_ms: int, action: Callable[[], object]) -> Any:
        """Return a callable that runs `action` `timeout_ms` after its last call.

        Its `cancel()` drops a pending call, and its `flush()` runs one immediately.
        """
        return qdebounced(self.catch_errors(action), timeout_ms, parent=self)

    def create_timer(self, interval_ms: int, action: Callable[[], object]) -> QTimer:
        """Return a stopped, repeating timer."""
        timer = QTimer(self)
        timer.setInterval(interval_ms)
        timer.timeout.connect(self.catch_errors(action))
        return timer

    def connect_event(self, emitter: Any, callback: Callable[..., object]) -> None:
        """Connect `callback` to `emitter` until the panel closes."""
        emitter.connect(callback)
        self.cleanup.callback(emitter.disconnect, callback)

    def show_status(self, text: str) -> None:
        self._latest_status = text
        self.status.setText("\n".join(filter(None, (self._saved_status, text))))

    def show_saved_status(self, text: str) -> None:
        """Show `text` above the status until the next call, so a new result does not hide it."""
        self._saved_status = text
        self.show_status("" if text.endswith("…") else self._latest_status)

    def ask_question(self, question: str) -> bool:
        """Show a modal dialog whose default is No. Return whether the answer is Yes."""
        buttons = QMessageBox.StandardButton
        icon = QMessageBox.Icon.Question
        dialog = QMessageBox(icon, "napari-deshadow", question, buttons.Yes | buttons.No, self)
        dialog.setDefaultButton(buttons.No)
        dialog.setTextFormat(Qt.TextFormat.PlainText)
        return bool(dialog.exec() == buttons.Yes)

    def cancel_tasks(self) -> None:
        for runner in self._get_busy_runners():
            runner.cancel_task()
        self._on_progress(None)
        self._discard_pending_status()
        self.show_status("Cancelled.")

    def wait_until_idle(self) -> None:
        """Block until every task is done, and raise the last error. For scripts."""
        self._error = None
        self.wait_for_tasks()

    def wait_for_tasks(self) -> None:
        while runners := self._get_busy_runners() or [self.save_queue] * self.save_queue.is_busy:
            runners[0].wait_for_tasks()
        if self._error:
            raise self._error

    @property
    def has_busy_runner(self) -> bool:
        return bool(self._get_busy_runners())

    def _get_busy_runners(self) -> list[TaskRunner]:
        return [runner for runner, silent in self._runners.items() if runner.is_busy and not silent]

    def shut_down(self) -> None:
        """Stop the timers and tasks, and disconnect from the viewer."""
        for timer in self.findChildren(QTimer):
            timer.stop()
        self.cleanup.close()

    def event(self, event: Any) -> bool:
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.shut_down()
        elif event.type() == QEvent.Type.ParentChange:
            self.debounce(0, self._tabify_dock)()
        elif event.type() in (QEvent.Type.Resize, QEvent.Type.LayoutRequest) and self._footer:
            self._position_footer(self._footer)
        return bool(super().event(event))

    def _tabify_dock(self) -> None:
        """Become a tab beside another `Panel` in the same dock area; stacking squeezes both."""
        dock = self.parent()
        while dock is not None and not isinstance(dock, QDockWidget):
            dock = dock.parent()
        if dock is None or not isinstance(window := dock.parent(), QMainWindow):
            return
        for other in window.findChildren(QDockWidget):
            same_area = window.dockWidgetArea(other) == window.dockWidgetArea(dock)
            if (
                other is not dock
                and same_area
                and not other.isFloating()
                and other.findChild(Panel)
            ):
                window.tabifyDockWidget(other, dock)
                self.debounce(0, dock.raise_)()
                return

    def _discard_pending_status(self) -> None:
        """Remove a saved status that announces work in progress, such as "Saving…"."""
        if self._saved_status.endswith("…"):
            self._saved_status = ""

    def _on_progress(self, fraction: float | None) -> None:
        self.progress_row.setVisible(bool(self._get_busy_runners()))
        self.progress_bar.setValue(round(100 * (fraction or 0)))

    def _on_error(self, error: Exception) -> None:
        self._error = error
        self._discard_pending_status()
        self.show_status(format_error(error))
