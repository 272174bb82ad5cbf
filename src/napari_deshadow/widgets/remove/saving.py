"""Save, Save as and Save mask, for the selected image."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from qtpy.QtCore import QEvent, QObject
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QFileDialog

from napari_deshadow.core.errors import InputError
from napari_deshadow.core.export import ExportOptions
from napari_deshadow.editing.edit import Edit
from napari_deshadow.editing.sidecar import write_result_sidecar
from napari_deshadow.io.formats import FORMATS
from napari_deshadow.io.outputs import (
    ProtectedPaths,
    compute_sha256,
    get_output_name,
    save_result,
)
from napari_deshadow.io.photos import save_pixels
from napari_deshadow.widgets.remove.controller import EditController
from napari_deshadow.widgets.remove.registry import ControllerRegistry
from napari_deshadow.widgets.shared.layer_files import get_source_path
from napari_deshadow.widgets.shared.layers import is_output
from napari_deshadow.widgets.shared.panel import Panel
from napari_deshadow.widgets.shared.tasks import BackgroundTask

PathLike = str | os.PathLike[str]
_MASK_SUFFIXES = (".png", ".tif", ".tiff")


class ResultSaver(QObject):
    """Each file holds the state of the marks when it was requested, whatever is done next."""

    def __init__(self, panel: Panel, controllers: ControllerRegistry) -> None:
        super().__init__(panel)
        self._panel, self._controllers = panel, controllers
        self.get_protected_paths: Callable[[], Iterable[Path]] = tuple
        """Input files besides those of the viewer's layers."""
        self.get_export_options: Callable[[], ExportOptions] = ExportOptions
        self.save_queue_photo: Callable[[EditController], bool] = lambda _: False
        """Save the controller's photo and return True, if that photo belongs to the queue."""
        self._saved_files: WeakKeyDictionary[Edit, tuple[Path, str]] = WeakKeyDictionary()
        """The path and the SHA-256 of the file that each edit was last saved as."""
        self.save_as_button = panel.create_button(
            "Save as…",
            "Save the result at full size, with its metadata. (Ctrl+Shift+S)",
            self._ask_result_path,
        )
        self.save_mask_button = panel.create_button(
            "Save mask…", "Save the selection, white on black.", self._ask_mask_path
        )
        panel.bind_keys({"Control-S": self.save_result, "Control-Shift-S": self._ask_result_path})
        panel.viewer.window._qt_window.installEventFilter(self)

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """Take Ctrl+S from napari's Save Selected Layers, unless another layer is selected."""
        is_override = event.type() == QEvent.Type.ShortcutOverride
        if not (is_override and event.matches(QKeySequence.StandardKey.Save)):
            return False
        choices = self._controllers.choices
        if self._controllers.active_controller is None or not all(
            is_output(layer) or layer in (choices.image, choices.mask)
            for layer in self._panel.viewer.layers.selection
        ):
            return False
        event.accept()  # the key press then reaches the viewer's keymap
        return True

    def save_result(self) -> None:
        """Save to the queue's output directory, or to the last path, or else ask for a path."""
        controller = self._get_controller()
        if self.save_queue_photo(controller):
            return
        path, sha256 = self._saved_files.get(controller.edit, (None, ""))
        if path and path.is_file() and compute_sha256(path) == sha256:
            self.save_result_as(path)
        else:
            self._ask_result_path()

    def save_result_as(self, path: PathLike) -> None:
        """Write the result in the background, in the format that the suffix of `path` names."""
        path, controller = self._check_path(path), self._get_controller()
        edit, request, grid = controller.edit, controller.edit.request, controller.grid
        large_image, export = controller.large_image, self.get_export_options()
        snapshot = edit.copy_with_request(request)  # the layer's data can be replaced meanwhile
        if large_image and not export.max_size:
            _check_tiff_suffix(path)
        # A requested format converts pixels that it cannot hold, such as 16 bits for JPEG.
        file_format = FORMATS.get(path.suffix.lower(), "BMP").lower()
        export = export.model_copy(update={"format": None if file_format == "bmp" else file_format})

        def write_result(_: BackgroundTask) -> None:
            rendering = (large_image or snapshot.get_renderer()).render(request)
            result = replace(rendering, image=grid.unroll_axes(rendering.image))
            photo = (large_image or snapshot).photo
            photo = replace(photo, pixels=grid.unroll_axes(photo.pixels))
            save_result(result, photo, path, if_exists="replace", export=export)
            self._saved_files[edit] = path, compute_sha256(path)
            if not (grid.is_rolled or large_image):  # marks on other grids cannot be replayed
                write_result_sidecar(snapshot, request, path)

        self._submit_write(write_result, path)

    def save_mask_as(self, path: PathLike) -> None:
        """Write the selection in the background, as 255 in shadow and 0 elsewhere."""
        path, controller = self._check_path(path), self._get_controller()
        if path.suffix.lower() not in _MASK_SUFFIXES:
            raise InputError(f"Cannot write the mask as {path.name}: use .png or .tif.")
        edit, request, grid = controller.edit, controller.edit.request, controller.grid
        large_image, snapshot = controller.large_image, edit.copy_with_request(request)
        if large_image:
            _check_tiff_suffix(path)

        def write_mask(_: BackgroundTask) -> None:
            labels = (large_image or snapshot.get_renderer()).render(request).labels
            save_pixels(path, grid.unroll_axes((labels > 0) * np.uint8(255)), rgb=False)

        self._submit_write(write_mask, path)

    def _get_controller(self) -> EditController:
        image = self._controllers.choices.image
        is_new = self._controllers.get_controller(image) is None
        return self._controllers.ensure_controller(image, reload=is_new)

    def _check_path(self, path: PathLike) -> Path:
        path = Path(path).absolute()
        layer_paths = filter(None, map(get_source_path, self._panel.viewer.layers))
        if path in ProtectedPaths([*layer_paths, *self.get_protected_paths()]):
            raise InputError(
                f"{path.name} is an open photo, and is never overwritten. Choose another name."
            )
        return path

    def _submit_write(self, write: Callable[[BackgroundTask], None], path: Path) -> None:
        self._panel.show_saved_status(f"Saving {path.name}…")
        self._panel.save_queue.submit_task(
            write, lambda _: self._panel.show_saved_status(f"Saved {path}")
        )

    def _ask_result_path(self) -> None:
        name = Path(get_output_name(self._get_input_path(), self.get_export_options()))
        suffix = ".tif" if self._get_controller().large_image else name.suffix
        if path := self._ask_path("Save result", f"de-shadowed{suffix}", FORMATS):
            self.save_result_as(path)

    def _ask_mask_path(self) -> None:
        controller = self._get_controller()
        suffix = ".tif" if controller.large_image or controller.source.ndim > 2 else ".png"
        if path := self._ask_path("Save mask", f"mask{suffix}", _MASK_SUFFIXES):
            self.save_mask_as(path)

    def _get_input_path(self) -> Path:
        image = self._controllers.choices.image
        return get_source_path(image) or Path(f"{image.name.replace('/', '_')}.tif")

    def _ask_path(self, title: str, name_suffix: str, suffixes: Iterable[str]) -> str:
        """Show a file dialog, which itself confirms replacing a file. Return "" if cancelled."""
        input_path = self._get_input_path()
        default_path = input_path.with_name(f"{input_path.stem} {name_suffix}")
        patterns = " ".join(f"*{suffix} *{suffix.upper()}" for suffix in suffixes)
        return QFileDialog.getSaveFileName(
            self._panel, title, str(default_path), f"Images ({patterns})"
        )[0]


def _check_tiff_suffix(path: Path) -> None:
    if FORMATS.get(path.suffix.lower()) != "TIFF":
        raise InputError(
            f"Cannot write {path.name}: a large lazy image can be streamed only into a .tif file."
        )
