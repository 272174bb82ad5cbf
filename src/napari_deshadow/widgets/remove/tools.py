"""The mouse tools, their one brush size, and the line that says what a click does."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from magicgui.widgets import Slider
from napari.layers import Labels, Shapes

from napari_deshadow.editing.marks import Tool
from napari_deshadow.widgets.remove.registry import ControllerRegistry
from napari_deshadow.widgets.remove.selection import TOOL_LABELS
from napari_deshadow.widgets.shared.layout import create_label
from napari_deshadow.widgets.shared.panel import Panel

DEFAULT_BRUSH_FRACTION, MAX_BRUSH_FRACTION = 0.02, 0.2
"""Of the photo's longer side."""
_DRAWING_MODES = ("paint", "fill", "polygon")


@dataclass(frozen=True)
class ToolSpec:
    mark_tool: Tool | None
    """None for a tool that takes a click, and pans when dragged."""
    hint: str
    key: str = ""


TOOLS = {
    "Add": ToolSpec(Tool.ADD, "Click a shadow to select all of it.", "G"),
    "Keep": ToolSpec(Tool.KEEP, "Click an object to keep it as it was.", "K"),
    "Brush": ToolSpec(Tool.PAINT, "Paint the pixels to select."),
    "Erase": ToolSpec(Tool.ERASE, "Paint the pixels to restore."),
    "Delete mark": ToolSpec(None, "Click a mark to delete it."),
    "Choose": ToolSpec(None, "Click a shadow to adjust it alone, or a lit area to adjust all."),
    "Match": ToolSpec(None, "Click a lit patch to give its color to the nearest or chosen shadow."),
    "Heal": ToolSpec(Tool.HEAL, "Paint over a leftover outline or patch to blend it in."),
}


class ToolBox:
    """Shows the state of napari's active layer, which alone decides what the mouse does."""

    def __init__(self, panel: Panel, controllers: ControllerRegistry) -> None:
        self._viewer, self._controllers = panel.viewer, controllers
        self.tool_name = "Add"
        """The tool that was last selected here."""
        self._brush_fraction = DEFAULT_BRUSH_FRACTION
        self._layer_connections = ExitStack()
        self.buttons = {
            name: panel.create_toggle(
                name, spec.hint + f" ({spec.key})" * bool(spec.key), partial(self.select_tool, name)
            )
            for name, spec in TOOLS.items()
        }
        self.keys: dict[str, Callable[[], object]] = {
            spec.key: partial(self.select_tool, name) for name, spec in TOOLS.items() if spec.key
        }
        tooltip = "In pixels. The same as napari's brush size, which [ and ] change."
        self.brush_size = Slider(label="Brush size", min=1, max=100, tooltip=tooltip)
        self.brush_size.changed.connect(panel.catch_errors(self._on_brush_size_changed))
        self.hint = create_label()
        self.hint.setStyleSheet("font-weight: bold")
        panel.connect_event(self._viewer.layers.selection.events.active, self._on_active_changed)
        panel.cleanup.callback(self._layer_connections.close)
        self._on_active_changed()

    def select_tool(self, name: str, activate_layer: bool = True) -> None:
        self.tool_name = name
        if controller := self._controllers.active_controller:
            brush_size = max(1, round(self._brush_fraction * max(controller.grid.plane_shape)))
            controller.selection.add_layer()
            controller.selection.set_tool(TOOLS[name].mark_tool, brush_size)
            if activate_layer:
                self._viewer.layers.selection.active = controller.selection.layer
        self.update_controls()

    def update_controls(self, _: object = None) -> None:
        active_tool, layer = self._get_active_tool(), self._get_paintable_layer()
        for name, button in self.buttons.items():
            button.native.setChecked(name == active_tool)
        self.hint.setText(
            f"{active_tool}: {TOOLS[active_tool].hint}" if active_tool else self._describe_click()
        )
        self.hint.setHidden(not self.hint.text())
        self.brush_size.enabled = layer is not None and layer.mode in ("paint", "erase")
        if layer is not None:
            with self.brush_size.changed.blocked():
                max_size = round(MAX_BRUSH_FRACTION * self._get_side_length())
                self.brush_size.max = max(2, max_size, int(layer.brush_size))
                self.brush_size.value = max(1, int(layer.brush_size))

    def _get_side_length(self) -> int:
        controller = self._controllers.active_controller
        return max(controller.grid.plane_shape) if controller else 1

    def _get_paintable_layer(self) -> Any:
        """Return the active layer if painting on it changes the result."""
        controller, layer = (
            self._controllers.active_controller,
            self._viewer.layers.selection.active,
        )
        layers = (controller.selection.layer, self._controllers.choices.mask) if controller else ()
        return layer if isinstance(layer, Labels) and layer in layers else None

    def _get_active_tool(self) -> str | None:
        """Return the tool that a click applies now, whether it was set here or in napari."""
        controller, layer = (
            self._controllers.active_controller,
            self._viewer.layers.selection.active,
        )
        if controller is None or layer is not controller.selection.layer:
            return None
        if layer.mode == "pan_zoom" and TOOLS[self.tool_name].mark_tool is None:
            return self.tool_name
        if layer.mode not in (*_DRAWING_MODES, "erase"):
            return None
        if layer.mode == "erase" or layer.selected_label == 0:
            return "Erase"
        names = {TOOL_LABELS[x.mark_tool]: name for name, x in TOOLS.items() if x.mark_tool}
        return names.get(layer.selected_label, "Brush")

    def _describe_click(self) -> str:
        """Return the hint for when none of the tools is active."""
        controller, layer = (
            self._controllers.active_controller,
            self._viewer.layers.selection.active,
        )
        is_mask = layer is not None and layer is self._controllers.choices.mask
        uses_strokes = controller is not None and controller.edit.state.options.strokes
        target = "the whole shadow under it" if uses_strokes else "exactly those pixels"
        if is_mask and isinstance(layer, Labels) and layer.mode in (*_DRAWING_MODES, "erase"):
            if layer.mode == "erase" or layer.selected_label == 0:
                return f"Erasing on {layer.name} takes those pixels out of the mask."
            return f"Painting on {layer.name} selects {target}."
        if is_mask and isinstance(layer, Shapes) and layer.mode != "pan_zoom":
            return f"Drawing on {layer.name} selects {target}."
        if controller is None:
            return ""
        if layer is None or layer.mode == "pan_zoom":
            return "Dragging pans. Pick a tool under Select or Adjust to correct the result."
        return f"A click acts on the layer {layer.name}, and does not change the selection."

    def _on_active_changed(self, _: object = None) -> None:
        self._layer_connections.close()
        if (layer := self._viewer.layers.selection.active) is not None:
            connections = [(layer.events.mode, self.update_controls)]
            if isinstance(layer, Labels):
                connections.append((layer.events.selected_label, self.update_controls))
                connections.append((layer.events.brush_size, self._on_layer_brush_changed))
            for emitter, callback in connections:
                emitter.connect(callback)
                self._layer_connections.callback(emitter.disconnect, callback)
        self.update_controls()

    def _on_layer_brush_changed(self, _: object = None) -> None:
        if (layer := self._get_paintable_layer()) is not None:
            side_length = self._get_side_length()
            if layer.brush_size != max(1, round(self._brush_fraction * side_length)):
                self._brush_fraction = layer.brush_size / side_length
        self.update_controls()

    def _on_brush_size_changed(self) -> None:
        if (layer := self._get_paintable_layer()) is not None:
            layer.brush_size = self.brush_size.value
