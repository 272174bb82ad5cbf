"""The Split view: the original to the left of a draggable divider, and the result to its right."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from qtpy.QtCore import QEvent, QObject, QPoint, QRectF, Qt
from qtpy.QtGui import QColor, QPainter
from qtpy.QtWidgets import QLabel, QWidget
from vispy.visuals.filters import Clipper

from napari_deshadow.widgets.remove.registry import ControllerRegistry
from napari_deshadow.widgets.shared.panel import Panel

_DIVIDER_WIDTH = 20
"""In screen pixels, as are the two below. The whole width accepts the mouse."""
_LABEL_MARGIN = 8
_UNBOUNDED = 1e6
_LABEL_STYLE = "background: rgba(0, 0, 0, 170); color: white; padding: 3px 8px; border-radius: 3px"


class _Divider(QWidget):
    """A child of the canvas, so a drag on it never reaches the active layer's brush."""

    def __init__(self, canvas: QWidget, on_drag: Callable[[int], None]) -> None:
        super().__init__(canvas)
        self._on_drag = on_drag
        self.setCursor(Qt.CursorShape.SplitHCursor)
        self.setStyleSheet("background: transparent")
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)

    def paintEvent(self, _: Any) -> None:
        painter, center = QPainter(self), self.width() / 2
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.fillRect(QRectF(center - 2, 0, 4, self.height()), QColor(0, 0, 0, 150))
        painter.fillRect(QRectF(center - 1, 0, 2, self.height()), QColor("white"))
        painter.setPen(QColor("black"))
        painter.setBrush(QColor("white"))
        painter.drawRoundedRect(QRectF(center - 6, self.height() / 2 - 18, 12, 36), 4, 4)
        painter.end()

    def mousePressEvent(self, event: Any) -> None:
        event.accept()

    def mouseMoveEvent(self, event: Any) -> None:
        self._on_drag(self.mapToParent(QPoint(round(event.position().x()), 0)).x())


class SplitView(QObject):
    """Clips the result's layers in screen space, which suits any transform, size or zoom."""

    def __init__(self, panel: Panel, controllers: ControllerRegistry) -> None:
        super().__init__(panel)
        self._controllers = controllers
        # napari has no public way to clip a 2-D image, or to reach its visual.
        self._vispy_canvas = panel.viewer.window._qt_viewer.canvas
        self._canvas: QWidget = self._vispy_canvas.native
        self._fraction = 0.5
        self._clippers: dict[Any, Clipper] = {}
        self.button = panel.create_toggle(
            "Split", "Compare with the original. Drag the divider.", self.update_view
        )
        self.divider = _Divider(self._canvas, self._on_drag)
        self.labels = [QLabel(text, self._canvas) for text in ("Before", "After")]
        for label in self.labels:
            label.setStyleSheet(_LABEL_STYLE)
            label.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self._canvas.installEventFilter(self)
        controllers.changed.connect(self.update_view)
        panel.connect_event(panel.viewer.dims.events.ndisplay, self._on_ndisplay_changed)
        panel.cleanup.callback(self._remove_overlay)
        self.update_view()

    def update_view(self) -> None:
        controller, width = self._controllers.active_controller, self._canvas.width()
        is_enabled = self.button.native.isChecked() and self._vispy_canvas.viewer.dims.ndisplay == 2
        layers = controller.outputs.get_all_layers() if controller and is_enabled else []
        if controller and layers and not controller.source.visible:
            controller.source.visible = True
        x = round(self._fraction * width)
        self._clip_layers(layers, x)
        self.divider.setGeometry(x - _DIVIDER_WIDTH // 2, 0, _DIVIDER_WIDTH, self._canvas.height())
        for widget in (self.divider, *self.labels):
            widget.setVisible(bool(layers))
        for label in self.labels:
            label.adjustSize()
        self.labels[0].move(x - _LABEL_MARGIN - self.labels[0].width(), _LABEL_MARGIN)
        self.labels[1].move(x + _LABEL_MARGIN, _LABEL_MARGIN)

    def _clip_layers(self, layers: list[Any], x: int) -> None:
        """Draw `layers` only to the right of column `x` of the canvas, and all others whole."""
        nodes = [self._vispy_canvas.layer_to_visual[layer].node for layer in layers]
        for node in [node for node in self._clippers if node not in nodes]:
            node.detach(self._clippers.pop(node))
            node.update()
        for node in nodes:
            if node not in self._clippers:
                self._clippers[node] = Clipper()
                node.attach(self._clippers[node])
            left = x * self._canvas.devicePixelRatioF()
            self._clippers[node].bounds = left, 0, _UNBOUNDED, _UNBOUNDED
            node.update()

    def _on_drag(self, x: int) -> None:
        self._fraction = min(max(x / self._canvas.width(), 0.01), 0.99)
        self.update_view()

    def _on_ndisplay_changed(self, _: object) -> None:
        self.update_view()

    def eventFilter(self, watched: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.Resize and self._clippers:
            self.update_view()
        return False

    def _remove_overlay(self) -> None:
        self._controllers.changed.disconnect(self.update_view)
        with suppress(RuntimeError):  # a closing viewer has deleted the canvas already
            self._clip_layers([], 0)
            for widget in (self.divider, *self.labels):
                widget.hide()
                widget.deleteLater()
