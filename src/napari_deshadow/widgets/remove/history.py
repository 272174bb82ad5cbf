"""Undo and redo, in the order of the user's actions on an edit and on its mask layer."""

from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

from napari.layers import Labels

from napari_deshadow.widgets.remove.registry import ControllerRegistry
from napari_deshadow.widgets.shared.panel import Panel, bind_keys

Direction = Literal["undo", "redo"]
_KEYS: dict[Direction, str] = {"undo": "Control-Z", "redo": "Control-Shift-Z"}


class UndoHistory:
    """A Labels layer keeps its own history, and its Ctrl+Z takes precedence over the viewer's."""

    def __init__(self, panel: Panel, controllers: ControllerRegistry) -> None:
        self._panel, self._controllers = panel, controllers
        self._mask_layer: Any = None
        self._selection_layer: Any = None
        self._layer_bindings = ExitStack()
        actions = {name: panel.catch_errors(partial(self.apply_step, name)) for name in _KEYS}
        self._keys = {_KEYS[name]: action for name, action in actions.items()}
        self.undo_button = panel.create_button("Undo", "Ctrl+Z", actions["undo"])
        self.redo_button = panel.create_button("Redo", "Ctrl+Shift+Z", actions["redo"])
        bind_keys(panel.viewer, self._keys, panel.cleanup)
        panel.cleanup.callback(self._layer_bindings.close)
        controllers.choices.mask_changed.connect(self.update_controls)

    def apply_step(self, direction: Direction) -> None:
        """Undo or redo one step: the mask layer's, if it changed since the edit's own."""
        if (controller := self._controllers.active_controller) is None:
            if self._mask_layer is not None:
                getattr(self._mask_layer, direction)()
            return
        self._controllers.flush_marks(controller)
        edit, mask = controller.edit, controller.edit.request.input_mask
        stack = edit.undo_stack if direction == "undo" else edit.redo_stack
        if self._mask_layer is not None and not (stack and stack[-1].input_mask == mask):
            getattr(self._mask_layer, direction)()
            self._controllers.flush_marks(controller)
        if edit.request.input_mask == mask:
            getattr(edit, direction)()

    def update_controls(self) -> None:
        mask, controller = self._controllers.choices.mask, self._controllers.active_controller
        layer = mask if isinstance(mask, Labels) else None
        layers = layer, controller.selection.layer if controller else None
        if layers != (self._mask_layer, self._selection_layer):
            self._mask_layer, self._selection_layer = layers
            self._layer_bindings.close()
            for provider in filter(None, layers):
                bind_keys(provider, self._keys, self._layer_bindings)
        if controller:
            self.undo_button.enabled = bool(controller.edit.undo_stack) or layer is not None
            self.redo_button.enabled = bool(controller.edit.redo_stack) or layer is not None
