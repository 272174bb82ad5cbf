"""Show labeled images side by side, replacing the previous ones."""

from typing import Any

import numpy as np

from napari_deshadow.core.types import Array
from napari_deshadow.widgets.shared.layers import KEY, preserve_selection

LABEL_LAYER_NAME = "tile labels"
_GAP_FACTOR = 1.02


class ImageRow:
    """Image layers in a row above all other layers and as wide as those, so nothing is hidden."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self._geometry: object = None

    def show_images(self, images: dict[str, Array], **gray_style: Any) -> None:
        """Show `images`, keyed by label, and bring them into view if their placement changed.

        The tiles of any `ImageRow` are replaced, unless the user has renamed them. `gray_style`
        holds the `add_image` keywords for single-channel images.
        """
        layers = self._viewer.layers
        owned = [x for x in layers if x.metadata.get(KEY, {}).get("name") == x.name]
        extents = [x.extent.world[:, -2:] for x in layers if x not in owned]
        offsets = _GAP_FACTOR * np.cumsum([0, *(image.shape[1] for image in images.values())])
        top, left, scale = 0.0, 0.0, 1.0
        if np.isfinite(extents).any():
            (top, left), (_, right) = np.nanmin(extents, (0, 1)), np.nanmax(extents, (0, 1))
            scale = max(1, right - left) / offsets[-1]
        top -= 1.05 * scale * max(len(image) for image in images.values())
        roles = [*images, LABEL_LAYER_NAME]
        is_reused = [layer.metadata[KEY]["role"] for layer in owned] == roles
        with preserve_selection(self._viewer):
            if not is_reused:
                for layer in owned:
                    layers.remove(layer)
                owned = [self._add_tile(*item, gray_style) for item in images.items()]
                owned.append(self._add_labels(list(images)))
                for layer, role in zip(owned, roles, strict=True):
                    layer.metadata[KEY] = {"role": role, "name": layer.name}
        edges = left + scale * offsets
        for layer, image, edge in zip(owned, images.values(), edges, strict=False):
            layer.data, layer.scale, layer.translate = image, (scale, scale), (top, edge)
        # The points enlarge the extent, so that the labels are in view too.
        label_row, centers = top - 0.02 * scale * offsets[-1], (edges[:-1] + edges[1:]) / 2
        owned[-1].data = [(label_row, center) for center in centers]
        geometry = top, *edges
        if not is_reused or geometry != self._geometry:
            self._geometry = geometry
            self._viewer.reset_view(margin=0.1)

    def _add_tile(self, name: str, image: Array, gray_style: dict[str, Any]) -> Any:
        style = gray_style if image.ndim == 2 else {}
        return self._viewer.add_image(
            image, name=name, rgb=image.ndim == 3, metadata={KEY: {"role": name}}, **style
        )

    def _add_labels(self, labels: list[str]) -> Any:
        return self._viewer.add_points(
            np.zeros((len(labels), 2)),
            name=LABEL_LAYER_NAME,
            text={"string": labels, "size": 10, "color": "#868e93"},  # legible in both themes
            face_color="transparent",
            border_color="transparent",
            metadata={KEY: {"role": LABEL_LAYER_NAME}},
        )
