"""The controls that select the model and the device."""

from psygnal import Signal

from napari_deshadow.widgets.shared.layout import (
    create_device_box,
    create_label,
    create_model_edit,
    get_path,
)
from napari_deshadow.widgets.shared.panel import Panel
from napari_deshadow.widgets.shared.preferences import describe_model, load_path, store_path


class ModelChoice:
    """The model is remembered between sessions."""

    changed = Signal()

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self.path = load_path("model")
        """The last valid value of `path_edit`. None is the bundled model."""
        self.path_edit, self.device_box = create_model_edit(), create_device_box()
        self.path_edit.line_edit.value = str(self.path or "")
        self.label = create_label()
        self.label.setText(f"Model: {describe_model(self.path)}")
        self.path_edit.changed.connect(panel.catch_errors(self._on_path_changed))
        self.device_box.changed.connect(panel.catch_errors(self.changed.emit))

    def _on_path_changed(self) -> None:
        path = get_path(self.path_edit)
        if path is None or path.is_file() or (path / "model.safetensors").is_file():
            self.path = path
            store_path("model", path)
            self.label.setText(f"Model: {describe_model(path)}")
            self.changed.emit()
        else:  # which is also the case while the path is being typed
            self._panel.show_status(f"There is no model at {path}.")
