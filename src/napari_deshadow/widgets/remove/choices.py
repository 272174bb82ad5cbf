"""The combo boxes that select the image layer and its mask layer."""

from contextlib import ExitStack
from typing import Any

from magicgui.widgets import ComboBox
from napari.layers import Image, Labels, Shapes
from psygnal import Signal

from napari_deshadow.core.errors import InputError
from napari_deshadow.widgets.shared.grids import TRANSFORM_EVENTS
from napari_deshadow.widgets.shared.layers import KEY, is_output, release_output
from napari_deshadow.widgets.shared.panel import Panel

DETECT = "Detect automatically"


class LayerChoices:
    """Each image layer remembers its own mask layer. The plugin's outputs are not offered."""

    image_changed = Signal()
    """The selected image, or the list of images, may have changed."""
    mask_changed = Signal()
    """Another mask was selected for the selected image."""
    mask_edited = Signal()
    """The selected mask's data or transform may have changed."""

    def __init__(self, panel: Panel) -> None:
        self._layers = panel.viewer.layers
        self._masks: dict[Any, Any] = {}
        self._mask_connections = ExitStack()
        self.image_box = ComboBox(
            label="Image", choices=self._list_images, tooltip="The photo. It is never changed."
        )
        self.mask_box = ComboBox(
            label="Mask",
            choices=self._list_masks,
            tooltip="A Labels, Shapes or Image layer to start from, instead of detection.",
        )
        self.image_box.changed.connect(self._on_image_changed)
        self.mask_box.changed.connect(self._on_mask_changed)
        panel.connect_event(self._layers.events.inserted, self._on_layer_inserted)
        panel.connect_event(self._layers.events.removed, self._on_layer_removed)
        panel.connect_event(self._layers.events.renamed, self.refresh_choices)
        panel.cleanup.callback(self._mask_connections.close)
        self._on_image_changed()
        if labels := [x for x in self._layers if isinstance(x, Labels) and not is_output(x)]:
            self.choose_mask(labels[-1])

    @property
    def image(self) -> Any:
        if self.image_box.value is None:
            raise InputError("There is no image. Open a photo first.")
        return self.image_box.value

    @property
    def mask(self) -> Any:
        """The mask layer, or None if the shadows are to be detected."""
        return None if self.mask_box.value == DETECT else self.mask_box.value

    def choose_image(self, layer: Any) -> None:
        """Select `layer` as the image. An output layer becomes an input permanently."""
        if not isinstance(layer, Image) or layer not in self._layers:
            raise InputError("The image must be an Image layer of this viewer.")
        if is_output(layer):
            release_output(layer)
        if layer not in self.image_box.choices:
            self.refresh_choices()
        self.image_box.value = layer

    def choose_mask(self, layer: Any) -> None:
        if layer is not None and layer not in self.mask_box.choices:
            raise InputError(
                "The mask must be another Labels, Shapes or Image layer of this viewer."
            )
        self.mask_box.value = DETECT if layer is None else layer

    def assign_mask(self, image: Any, mask: Any) -> None:
        """Record `mask` as the mask layer of `image`, without emitting `mask_changed`."""
        self._masks[image] = mask
        self._on_image_changed()

    def refresh_choices(self, _: object = None) -> None:
        image = self.image_box.value
        with self.image_box.changed.blocked():
            self.image_box.reset_choices()
            if image in self.image_box.choices:
                self.image_box.value = image
        self._on_image_changed()

    def _list_images(self, _: object = None) -> list[tuple[str, Any]]:
        return [(x.name, x) for x in self._layers if isinstance(x, Image) and not is_output(x)]

    def _list_masks(self, _: object = None) -> list[tuple[str, Any]]:
        layers = [x for x in self._layers if isinstance(x, Image | Labels | Shapes)]
        masks = [x for x in layers if x is not self.image_box.value and not is_output(x)]
        return [(DETECT, DETECT), *((x.name, x) for x in masks)]

    def _on_image_changed(self) -> None:
        """Select the image's mask layer, or `DETECT` if that layer has been removed."""
        with self.mask_box.changed.blocked():
            self.mask_box.reset_choices()
            mask = self._masks.get(self.image_box.value)
            self.mask_box.value = mask if mask in self.mask_box.choices else DETECT
        self._on_mask_changed()
        self.image_changed.emit()

    def _on_mask_changed(self) -> None:
        image = self.image_box.value
        has_changed = self._masks.get(image) is not self.mask
        if image is not None:
            self._masks[image] = self.mask
        self._mask_connections.close()
        # A Labels layer's undo and redo emit only set_data, as any refresh does.
        names = ["paint", "set_data"] if isinstance(self.mask, Labels) else ["data"]
        for name in (*names, *TRANSFORM_EVENTS) if self.mask else ():
            emitter = getattr(self.mask.events, name)
            emitter.connect(self._on_mask_event)
            self._mask_connections.callback(emitter.disconnect, self._on_mask_event)
        if has_changed:
            self.mask_changed.emit()

    def _on_mask_event(self, _: object) -> None:
        self.mask_edited.emit()

    def _on_layer_inserted(self, event: Any) -> None:
        layer = event.value
        if is_output(layer):
            if self._is_copy(layer):
                release_output(layer)
                self.refresh_choices()
            return
        is_new_mask = isinstance(layer, Labels | Shapes) and layer not in self._masks.values()
        self.refresh_choices()
        if is_new_mask and self.mask is None:
            self.choose_mask(layer)

    def _is_copy(self, layer: Any) -> bool:
        """Return whether `layer` was created from another layer's metadata, as a duplicate is."""
        others = (x.metadata.get(KEY) for x in self._layers if x is not layer)
        return layer.source.parent is not None or any(x is layer.metadata[KEY] for x in others)

    def _on_layer_removed(self, event: Any) -> None:
        self._masks.pop(event.value, None)
        self.refresh_choices()
