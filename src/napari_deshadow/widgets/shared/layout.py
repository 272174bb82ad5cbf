"""Factories for the controls and containers that the three widgets share."""

from functools import partial
from pathlib import Path
from typing import Any, Literal

from magicgui.widgets import ComboBox, Container, FileEdit, FloatSlider, Slider, Widget
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAbstractSpinBox, QLabel, QSizePolicy, QWidget
from superqt import QCollapsible


def create_label() -> QLabel:
    """Return a word-wrapping label that shows plain text, never HTML."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setMinimumWidth(1)  # a long path must not widen the dock
    return label


def create_path_edit(
    label: str, tooltip: str, mode: str = "d", placeholder: str = "", filter: str | None = None
) -> FileEdit:
    edit = FileEdit(mode=mode, label=label, tooltip=tooltip, filter=filter, nullable=True)  # type: ignore[arg-type]
    edit.line_edit.native.setPlaceholderText(placeholder)
    edit.choose_btn.text = "…"
    edit.line_edit.tooltip = edit.choose_btn.tooltip = tooltip
    return edit


def get_path(edit: FileEdit) -> Path | None:
    """Return the path in `edit` with `~` expanded, or None if it is blank."""
    text = edit.line_edit.value.strip()
    return Path(text).expanduser() if text else None


def create_model_edit(
    tooltip: str = "A model file from a training run. Leave empty for the bundled model.",
) -> FileEdit:
    return create_path_edit("Model", tooltip, "r", "bundled", "*.safetensors")


def create_device_box() -> ComboBox:
    tooltip = "Where the network runs. auto is CUDA if it works here, and otherwise the CPU."
    return ComboBox(label="Device", choices=["auto", "cpu", "cuda", "mps"], tooltip=tooltip)


def _create_container(
    controls: tuple[Any, ...], layout: Literal["horizontal", "vertical"]
) -> QWidget:
    """Return the native widget of a `Container`. `controls` may mix magicgui and Qt widgets."""
    widgets = [control for control in controls if isinstance(control, Widget)]
    container: Any = Container(layout=layout, labels=layout == "vertical")
    container.extend(widgets)  # unlike `widgets=`, this aligns the labels
    container.margins = 0, 0, 0, 0
    native: QWidget = container.native
    for label in native.findChildren(QLabel):  # magicgui measures a smaller font than napari's
        label.setMinimumWidth(round(1.2 * label.minimumWidth()))
    for index, control in enumerate(controls):
        if not isinstance(control, Widget):
            container.native.layout().insertWidget(index, control)
    return native


def create_row(*controls: Any) -> QWidget:
    return _create_container(controls, "horizontal")


def create_form(*controls: Any) -> QWidget:
    """Return labelled rows. Buttons, check boxes and Qt widgets span the full width."""
    for control in controls:
        if isinstance(control, ComboBox):  # a long item must not widen the dock
            control.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        elif isinstance(control, Slider | FloatSlider):
            control.native.findChild(QAbstractSpinBox).setFixedWidth(52)
            control.native.setToolTip(control.tooltip)  # for the number box too
    return _create_container(controls, "vertical")


def create_collapsible(title: str, *controls: Any) -> QCollapsible:
    """Return a collapsed section that holds a form of `controls`."""
    section = QCollapsible(title, expandedIcon="▼", collapsedIcon="▶")
    section.setDuration(0)
    section.toggleButton().setToolTip(f"Show or hide: {title.lower()}")
    for widget in (section, section.content()):
        if layout := widget.layout():
            layout.setContentsMargins(0, 0, 0, 0)
    section.addWidget(create_form(*controls))
    return section


def create_accordion(**groups: tuple[Any, ...]) -> dict[str, QCollapsible]:
    """Return a collapsible section for each group of controls. Expanding one collapses the rest."""
    sections = {title: create_collapsible(title, *controls) for title, controls in groups.items()}

    def collapse_others(expanded_title: str, is_expanded: bool) -> None:
        for title, section in sections.items():
            if is_expanded and title != expanded_title and section.isExpanded():
                section.collapse(animate=False)

    for title, section in sections.items():
        section.toggled.connect(partial(collapse_others, title))
    return sections
