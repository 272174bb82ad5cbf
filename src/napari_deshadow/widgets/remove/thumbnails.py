"""The strip of a queue's thumbnails, each showing its photo's result and status."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from psygnal import Signal
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QColor, QIcon, QImage, QPainter, QPixmap
from qtpy.QtWidgets import QListWidget

from napari_deshadow.core.errors import DeshadowError
from napari_deshadow.core.types import Array
from napari_deshadow.editing.queue import PhotoQueue
from napari_deshadow.editing.queue_entry import QueueEntry
from napari_deshadow.editing.sidecar import Status
from napari_deshadow.editing.state import EditRequest
from napari_deshadow.io.photos import read_photo
from napari_deshadow.io.rgb8 import create_thumbnail
from napari_deshadow.widgets.remove.controller import MAX_PIXELS_WITHOUT_PREVIEW
from napari_deshadow.widgets.shared.panel import Panel
from napari_deshadow.widgets.shared.tasks import BackgroundTask

ICON_SIZE = QSize(72, 54)
_BADGES = {
    Status.EDITED: ("edited", "#b36b00"),
    Status.DONE: ("done", "#1e7d32"),
    Status.NO_SHADOW: ("no shadow", "#455a64"),
    Status.RESULT_CHANGED: ("changed", "#6a1b9a"),
    Status.FAILED: ("failed", "#c62828"),
}


@dataclass(frozen=True, eq=False)
class Thumbnail:
    pixels: Array | None
    """None if the photo cannot be read."""
    result_key: object = None
    """What `pixels` was rendered from, or None for the unprocessed photo."""


class ThumbnailStrip(QListWidget):
    """Only the thumbnails in view are computed: first from the photo, then from its result."""

    photo_clicked = Signal(int)

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._queue: PhotoQueue | None = None
        self._defaults: EditRequest | None = None
        self.thumbnails: dict[QueueEntry, Thumbnail] = {}
        self._drawn_keys: dict[int, object] = {}
        self.runner = panel.create_runner(silent=True)
        self.setViewMode(QListWidget.ViewMode.IconMode)
        self.setMovement(QListWidget.Movement.Static)
        self.setWrapping(False)
        self.setIconSize(ICON_SIZE)
        self.setGridSize(ICON_SIZE + QSize(8, 24))
        self.setUniformItemSizes(True)
        self.setFixedHeight(ICON_SIZE.height() + 42)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # key presses go to the viewer
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setToolTip("Click a photo to work on it.")
        self.itemClicked.connect(lambda item: self.photo_clicked.emit(self.row(item)))
        if scroll_bar := self.horizontalScrollBar():
            scroll_bar.valueChanged.connect(lambda _: self._update_visible_items())

    def set_queue(self, queue: PhotoQueue) -> None:
        self.runner.cancel_task()
        self._queue, self._defaults, self.thumbnails, self._drawn_keys = None, None, {}, {}
        self.clear()
        self.addItems([entry.path.name for entry in queue.entries])
        for index in range(self.count()):
            if item := self.item(index):
                item.setSizeHint(self.gridSize())
        self._queue = queue
        self.setVisible(len(queue.entries) > 1)

    def set_current_index(self, index: int) -> None:
        self.setCurrentRow(index)
        self.scrollToItem(self.item(index), QListWidget.ScrollHint.PositionAtCenter)

    def update_thumbnails(self, defaults: EditRequest | None) -> None:
        """Render results with `defaults`. None suspends that, while other work has priority."""
        self._defaults = defaults
        if defaults is None and self.runner.task_kind == "result":
            self.runner.cancel_task()
        self._update_visible_items()

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        self._update_visible_items()

    def _update_visible_items(self) -> None:
        if self._queue is None or len(entries := self._queue.entries) == 1:
            return
        item_width, offset = self.gridSize().width(), -self.visualItemRect(self.item(0)).left()
        stop = min(len(entries), math.ceil((offset + self.width()) / item_width))
        indices = range(max(0, offset // item_width), stop)
        for index in (0, *indices):  # item 0 determines the uniform item size
            thumbnail, status = self.thumbnails.get(entries[index]), entries[index].status
            if (item := self.item(index)) and self._drawn_keys.get(index) != (thumbnail, status):
                self._drawn_keys[index] = thumbnail, status
                item.setIcon(_create_icon(thumbnail.pixels if thumbnail else None, status))
        if not self.runner.is_busy:
            self._load_next_thumbnail(self._queue, [entries[index] for index in indices])

    def _load_next_thumbnail(self, queue: PhotoQueue, entries: list[QueueEntry]) -> None:
        def on_done(entry: QueueEntry, thumbnail: Thumbnail) -> None:
            self.thumbnails[entry] = thumbnail
            self._update_visible_items()

        if entry := next((x for x in entries if x not in self.thumbnails), None):
            self.runner.submit_task(partial(_read_thumbnail, entry), partial(on_done, entry))
        elif defaults := self._defaults:
            for entry in sorted(entries, key=lambda x: x is not queue.current_entry):
                key = entry.steps or (EditRequest(defaults.state),), defaults.model
                if (previous := self.thumbnails[entry]).result_key != key:
                    fallback = replace(previous, result_key=key)
                    function = partial(_render_thumbnail, queue, entry, defaults, fallback)
                    self.runner.submit_task(function, partial(on_done, entry), "result")
                    return


def _read_thumbnail(entry: QueueEntry, _: BackgroundTask) -> Thumbnail:
    with suppress(DeshadowError, MemoryError):  # opening the photo reports the error
        return Thumbnail(create_thumbnail(read_photo(entry.path), ICON_SIZE.width()))
    return Thumbnail(None)


def _render_thumbnail(
    queue: PhotoQueue,
    entry: QueueEntry,
    defaults: EditRequest,
    fallback: Thumbnail,
    task: BackgroundTask,
) -> Thumbnail:
    with suppress(Exception):  # opening the photo reports the error
        edit = queue.load_edit(entry, defaults)
        request, photo, renderer = edit.request, edit.photo, edit.get_renderer()
        is_large = math.prod(photo.plane_shape) > MAX_PIXELS_WITHOUT_PREVIEW
        if is_large and not (photo.is_multipage or request.state.options.straighten):
            pixels = renderer.render_preview(request, (), task.report_progress)
        else:
            pixels = renderer.render(request, task.report_progress).image
        pixels = create_thumbnail(replace(photo, pixels=np.asanyarray(pixels)), ICON_SIZE.width())
        return Thumbnail(pixels, (edit.get_steps(request), defaults.model))
    return fallback


def _create_icon(pixels: Array | None, status: Status) -> QIcon:
    pixmap = QPixmap(ICON_SIZE)
    pixmap.fill(QColor("#303030"))
    painter = QPainter(pixmap)
    if pixels is not None:
        height, width = pixels.shape[:2]
        data = pixels.tobytes()
        image = QImage(data, width, height, 3 * width, QImage.Format.Format_RGB888)
        image = image.scaled(ICON_SIZE, Qt.AspectRatioMode.KeepAspectRatio)
        margin = (ICON_SIZE - image.size()) / 2
        painter.drawImage(margin.width(), margin.height(), image)
    if status in _BADGES:
        text, color = _BADGES[status]
        rectangle, font = pixmap.rect().adjusted(0, ICON_SIZE.height() - 14, 0, 0), painter.font()
        font.setPixelSize(11)
        painter.setFont(font)
        painter.fillRect(rectangle, QColor(color))
        painter.setPen(QColor("white"))
        painter.drawText(rectangle, Qt.AlignmentFlag.AlignCenter, text)
    painter.end()
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)  # otherwise Qt tints it
    return icon
