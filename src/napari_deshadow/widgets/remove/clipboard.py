"""Copy and paste for a photo's settings and overall adjustment."""

from collections.abc import Callable

from napari_deshadow.core.errors import InputError
from napari_deshadow.editing.edit import Edit, copy_settings
from napari_deshadow.editing.state import EditState
from napari_deshadow.widgets.shared.panel import Panel


class SettingsClipboard:
    def __init__(self, panel: Panel, get_edit: Callable[[], Edit]) -> None:
        self._panel, self._get_edit = panel, get_edit
        self._state: EditState | None = None
        self.copy_button = panel.create_button(
            "Copy", "Copy this photo's settings and adjustments. (Ctrl+Alt+C)", self.copy_state
        )
        self.paste_button = panel.create_button(
            "Paste", "Apply the copied settings and adjustments. (Ctrl+Alt+V)", self.paste_state
        )
        self.paste_button.enabled = False
        panel.bind_keys({"Control-Alt-C": self.copy_state, "Control-Alt-V": self.paste_state})

    def copy_state(self) -> None:
        self._state, self.paste_button.enabled = self._get_edit().state, True
        self._panel.show_status("Copied the settings and adjustments.")

    def paste_state(self) -> None:
        if self._state is None:
            raise InputError("There is nothing to paste. Copy a photo's settings first.")
        edit = self._get_edit()
        edit.commit_state(copy_settings(self._state, edit.state))
