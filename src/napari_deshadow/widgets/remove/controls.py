"""The controls for an edit's options and adjustments."""

from collections.abc import Callable
from functools import partial
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FloatSlider
from qtpy.QtWidgets import QSlider

from napari_deshadow.core.limits import MAX_ITERATIONS
from napari_deshadow.core.options import Adjustment, OptionSet, RemovalOptions
from napari_deshadow.editing.edit import Edit
from napari_deshadow.widgets.shared.layout import create_label
from napari_deshadow.widgets.shared.panel import Panel

_CHECK_BOX_TEXTS = {
    "page": "Page",
    "straighten": "Straighten",
    "one_mask": "One mask for all planes",
    "steady": "Steady a series",
    "strokes": "The mask layer holds strokes",
    "confine": "Change only the selected shadows",
    "sab_masks": "Add the network's raw masks",
}


def _create_slider(option_set: type[OptionSet], name: str) -> FloatSlider:
    minimum, maximum = option_set.get_range(name)
    tooltip = option_set.get_help(name)
    return FloatSlider(
        label=name.capitalize(), min=minimum, max=maximum, step=0.01, tooltip=tooltip
    )


class EditControls:
    """Each control sends a command to `get_edit()`, and `update_controls` sets them from it."""

    def __init__(
        self, panel: Panel, get_edit: Callable[[], Edit], set_options: Callable[..., object]
    ) -> None:
        self.adjustments = {
            name: _create_slider(Adjustment, name) for name in Adjustment.model_fields
        }
        self.options: dict[str, Any] = {
            "method": ComboBox(
                label="Detector",
                choices=[("Learned", "learned"), ("Otsu", "otsu")],
                tooltip=RemovalOptions.get_help("method"),
            ),
            "sensitivity": _create_slider(RemovalOptions, "sensitivity"),
            "iterations": ComboBox(
                label="Passes",
                choices=[
                    ("As trained", None),
                    *((str(x), x) for x in range(1, MAX_ITERATIONS + 1)),
                ],
                tooltip=RemovalOptions.get_help("iterations"),
            ),
            **{
                name: CheckBox(text=text, tooltip=RemovalOptions.get_help(name))
                for name, text in _CHECK_BOX_TEXTS.items()
            },
        }
        self.heading = create_label()

        def send_value(command: Callable[..., object], name: str, control: Any) -> None:
            value = control.value
            command(**{name: round(value, 2) if isinstance(value, float) else value})

        for controls, command in (
            (self.adjustments, lambda **values: get_edit().update_adjustment(**values)),
            (self.options, set_options),
        ):
            for name, control in controls.items():
                control.changed.connect(
                    panel.catch_errors(partial(send_value, command, name, control))
                )
                for slider in control.native.findChildren(QSlider):
                    slider.sliderPressed.connect(lambda: get_edit().end_gesture())
                    position_count = slider.maximum() - slider.minimum()
                    slider.setPageStep(position_count // 20)
                    slider.setSingleStep(position_count // 100)

    def update_controls(self, edit: Edit, selected_label: int) -> None:
        options = edit.state.options
        for values, controls in (
            (edit.selected_adjustment, self.adjustments),
            (options, self.options),
        ):
            for name, control in controls.items():
                if control.value != getattr(values, name):
                    with control.changed.blocked():
                        control.value = getattr(values, name)
        self.options["sensitivity"].enabled = options.method != "otsu"
        target = f"shadow {selected_label} (orange)" if selected_label else "all shadows"
        self.heading.setText(f"Adjusting {target}")
