"""Metadata keys of the plugin's layers, and layer list operations that preserve the selection."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

KEY = "napari-deshadow"
"""Metadata key of a plugin layer's role and, for a result, its provenance record."""
PHOTO = "napari-deshadow photo"
"""Metadata key of the `Photo` whose file metadata is written when the layer is saved."""
ORIENTATION = "napari-deshadow orientation"
"""Metadata key of the EXIF orientation that has not been applied to the layer's data."""
STALE = "napari-deshadow stale"
"""Metadata key that is set on previews, and on results that are older than their marks."""
RESULT, SOFT_MASK = "de-shadowed", "soft mask"


def is_output(layer: Any) -> bool:
    """Return whether the plugin manages `layer`, which is then not offered as an input."""
    return KEY in layer.metadata and not layer.metadata[KEY].get("kept")


def release_output(layer: Any) -> None:
    """Make an output layer an ordinary input, which the plugin no longer updates."""
    layer.metadata[KEY] = {**layer.metadata[KEY], "kept": True}  # a duplicate shares this dict
    layer.metadata.pop(STALE, None)


def get_full_data(layer: Any) -> Any:
    """Return `layer.data`, or its full-resolution level if the layer is multiscale."""
    return layer.data[0] if layer.multiscale else layer.data


@contextmanager
def preserve_selection(viewer: Any) -> Iterator[None]:
    """Restore the layer selection on exit. napari selects each layer that is added."""
    selected = list(viewer.layers.selection)
    yield
    if list(viewer.layers.selection) != selected:
        viewer.layers.selection = [layer for layer in selected if layer in viewer.layers]


def move_to_top(viewer: Any, layer: Any) -> None:
    if viewer.layers[-1] is not layer:
        with preserve_selection(viewer):
            viewer.layers.move(viewer.layers.index(layer), len(viewer.layers))
