"""Controls for the options that say what an image's samples mean."""

import re
from collections.abc import Callable
from typing import Any

from magicgui.widgets import ComboBox, LineEdit

from napari_deshadow.core.errors import InputError
from napari_deshadow.core.options import RemovalOptions
from napari_deshadow.widgets.shared.panel import Panel


class SampleOptions:
    """`linear`, `data_range` and `bands`. Each change is sent to ``set_options(name=value)``."""

    def __init__(self, panel: Panel, set_options: Callable[..., object]) -> None:
        self._set_options = set_options
        self._shown_options: tuple[object, ...] | None = None
        self.linear = ComboBox(
            label="Values",
            choices=[("As the file says", None), ("Linear", True), ("Gamma-encoded", False)],
            value=None,
            tooltip=RemovalOptions.get_help("linear"),
        )
        self.data_range = LineEdit(
            label="Data range", tooltip="The values of black and white, such as 0, 4095."
        )
        self.bands = LineEdit(
            label="Bands",
            tooltip="The indices of the red, green and blue bands, as on napari's slider: 2, 1, 0.",
        )
        self.controls = self.linear, self.data_range, self.bands
        self.linear.changed.connect(
            panel.catch_errors(lambda: set_options(linear=self.linear.value))
        )
        for control, placeholder, handler in (
            (self.data_range, "automatic, or: 0, 4095", self._on_data_range_entered),
            (self.bands, "automatic, or: 2, 1, 0", self._on_bands_entered),
        ):
            control.native.setPlaceholderText(placeholder)
            control.native.editingFinished.connect(panel.catch_errors(handler))

    def show_options(self, options: RemovalOptions) -> None:
        """Display `options`, without disturbing text that is being typed if they are unchanged."""
        values = options.linear, options.data_range, options.bands
        if values != self._shown_options:
            self._shown_options = values
            with self.linear.changed.blocked():
                self.linear.value = options.linear
            self.data_range.value, self.bands.value = map(_format_numbers, values[1:])

    def _on_data_range_entered(self) -> None:
        numbers = _parse_numbers(self.data_range, float, (1, 2), "white, or black and white")
        self._set_options(data_range=(0.0, *numbers)[-2:] if numbers else None)

    def _on_bands_entered(self) -> None:
        self._set_options(bands=_parse_numbers(self.bands, int, (3,), "three integers") or None)


def _parse_numbers(
    control: LineEdit, number_type: type, counts: tuple[int, ...], description: str
) -> tuple[Any, ...]:
    """Return the numbers in `control`, which commas or spaces separate. A blank gives ()."""
    try:
        numbers = tuple(map(number_type, re.findall(r"[^,\s]+", control.value)))
    except ValueError:
        numbers = None
    if numbers is None or len(numbers) not in (0, *counts):
        raise InputError(f"{control.label} must be {description}; got {control.value!r}.")
    return numbers


def _format_numbers(value: Any) -> str:
    numbers = () if value is None else value if isinstance(value, tuple) else (value,)
    return ", ".join(f"{number:.10g}" for number in numbers)
