"""Paths that are remembered between sessions, in the platform's settings store."""

from pathlib import Path
from typing import Literal

from qtpy.QtCore import QSettings

PreferenceKey = Literal["directory", "model"]


def _open_settings() -> QSettings:
    return QSettings("napari-deshadow", "remove")


def load_path(key: PreferenceKey) -> Path | None:
    """Return the stored path, or None if none is stored or it no longer exists."""
    text = str(_open_settings().value(key, ""))
    return Path(text) if text and Path(text).exists() else None


def store_path(key: PreferenceKey, path: Path | None) -> None:
    _open_settings().setValue(key, str(path.absolute()) if path else "")


def describe_model(path: Path | None) -> str:
    """Return the display name of a model file, with its run directory; None is the bundled one."""
    return f"{path.parent.name}/{path.name}" if path else "bundled"
