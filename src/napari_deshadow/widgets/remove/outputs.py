"""The Image layers that show one photo's result."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from napari.layers import Image
from napari.utils import Colormap

from napari_deshadow.core.photo import Photo
from napari_deshadow.core.types import Array, Index, is_lazy
from napari_deshadow.widgets.shared.grids import ImageGrid
from napari_deshadow.widgets.shared.layers import (
    KEY,
    ORIENTATION,
    PHOTO,
    RESULT,
    SOFT_MASK,
    STALE,
    get_full_data,
    is_output,
    preserve_selection,
    release_output,
)

PREVIEW, DETAIL, SOFT_MASK_PREVIEW = "preview", "detail", "soft mask preview"
_PLANE_ROLES = (PREVIEW, DETAIL, SOFT_MASK_PREVIEW)
"""From the bottom layer up."""
_OVERLAY_COLORMAP = Colormap([[1, 0, 0.8, 0], [1, 0, 0.8, 0.4]], name="deshadow soft mask")


def _compute_checksum(array: Any) -> int:
    """Return a value that changes if `array` is edited in place, which a lazy array cannot be."""
    return id(array) if is_lazy(array) else zlib.crc32(np.ascontiguousarray(array).data)


@dataclass(frozen=True)
class LayerUpdate:
    """The content of one output layer, as the plugin last set it or is about to."""

    array: Any
    """As the renderer returned it."""
    data: Any
    """In the image layer's orientation and axis order."""
    checksum: int
    can_reuse_layer: bool
    """Whether the data that this replaces was not edited in place."""
    layer: Any = None
    name: str = ""


class OutputLayers:
    """A full-size layer for each role, and single-plane layers that are shown in their place."""

    def __init__(self, grid: ImageGrid) -> None:
        self._grid, self._viewer, self._source = grid, grid.viewer, grid.layer
        self.show_original = self.show_soft_mask = False
        self._is_previewing = False
        self._roles: list[str] = []
        self._contents: dict[str, LayerUpdate] = {}
        self._plane_layers: dict[str, Any] = {}
        self._plane_indices: dict[str, Index] = {}
        """For each plane layer with valid data, the plane that it holds."""
        self._soft_mask_state: tuple[Any, bool] | None = None

    @property
    def preview(self) -> Any:
        return self.get_layer(PREVIEW)

    def get_layer(self, role: str = RESULT) -> Any:
        content = self._contents.get(role)
        layer = content.layer if content else self._plane_layers.get(role)
        return layer if layer is not None and layer in self._viewer.layers else None

    def get_layers(self) -> list[Any]:
        """Return the last result's full-size layers that are still in the viewer, result first."""
        return [layer for role in self._roles if (layer := self.get_layer(role))]

    def get_all_layers(self) -> list[Any]:
        """Return `get_layers` and the single-plane layers."""
        return self.get_layers() + [x for x in map(self.get_layer, _PLANE_ROLES) if x]

    def get_owned_layers(self) -> list[Any]:
        """Return the layers that the user has not renamed, moved or replaced the data of."""
        layers = [*map(self.get_layer, _PLANE_ROLES), *map(self._get_owned_layer, self._contents)]
        return [layer for layer in layers if layer]

    def _get_owned_layer(self, role: str) -> Any:
        if not ((layer := self.get_layer(role)) and is_output(layer)):
            return None
        content = self._contents[role]
        is_unchanged = layer.name == content.name and get_full_data(layer) is content.data
        return layer if is_unchanged and self._grid.is_aligned(layer) else None

    def prepare_updates(self, arrays: dict[str, Any]) -> dict[str, LayerUpdate | None]:
        """Do the slow part of `show_result`, in a background task. None means no change."""
        updates: dict[str, LayerUpdate | None] = dict.fromkeys(arrays)
        for role, array in arrays.items():
            old = self._contents.get(role)
            if old is None or old.array is not array or self.get_layer(role) is None:
                data = self._grid.to_layer_array(array)
                can_reuse_layer = bool(old and _compute_checksum(old.data) == old.checksum)
                updates[role] = LayerUpdate(array, data, _compute_checksum(data), can_reuse_layer)
        return updates

    def show_result(
        self, updates: dict[str, LayerUpdate | None], record: dict[str, Any], photo: Photo
    ) -> None:
        self._roles = list(updates)
        with preserve_selection(self._viewer):
            for role, update in updates.items():
                if update:
                    self._apply_update(role, update)
        for role in updates:
            if layer := self.get_layer(role):
                layer.metadata[KEY] = {**record, "role": role}
                layer.metadata[ORIENTATION] = self._grid.orientation
                layer.metadata.pop(STALE, None)
        if photo.format != "array":
            pixels = self._grid.unroll_axes(photo.pixels)
            self.get_layer().metadata[PHOTO] = replace(photo, pixels=pixels)
        # napari would compute a lazy plane on the GUI thread, so the preview is shown instead.
        self._is_previewing = is_lazy(self._contents[RESULT].data)
        self.update_visibility()

    def _apply_update(self, role: str, update: LayerUpdate) -> None:
        layer = self._get_owned_layer(role) if update.can_reuse_layer else None
        if layer and _has_same_type(layer, update.data):
            # Setting the data of a visible layer computes the plane in view.
            layer.visible = layer.visible and not is_lazy(update.data)
            layer.data = self._build_pyramid(update.data)
        else:
            if layer:
                self._viewer.layers.remove(layer)
            elif previous_layer := self.get_layer(role):
                release_output(previous_layer)
            layer = self._add_full_layer(role, update.data)
        layer.name = f"{self._source.name} {role}"
        self._contents[role] = replace(update, layer=layer, name=layer.name)

    def mark_stale(self) -> None:
        """Record that the marks or the image have changed since the result was rendered."""
        for role in self._contents:
            if layer := self._get_owned_layer(role):
                layer.metadata[STALE] = True
        self.hide_plane(DETAIL)

    def hide_layers(self) -> None:
        """Hide the result, since the source holds other pixels. The layers are reused later."""
        self._is_previewing = True
        self._plane_indices.clear()
        self.mark_stale()

    def show_preview(self, pixels: Array, step: int, plane_index: Index) -> None:
        """Show one plane instead of the result, whose layer only ever holds the full size."""
        self._is_previewing = True
        self.show_plane(PREVIEW, pixels, plane_index, step)

    def show_plane(
        self, role: str, plane: Array, plane_index: Index, step: float = 1, origin: Index = (0, 0)
    ) -> None:
        """Show `plane` while the viewer is at `plane_index`. See `ImageGrid.set_plane_data`."""
        layer = self.get_layer(role)
        with preserve_selection(self._viewer):
            if layer and not _has_same_type(layer, plane):
                self._viewer.layers.remove(layer)
            if not self.get_layer(role):
                layer = self._plane_layers[role] = self._grid.create_plane_layer(
                    Image,
                    plane,
                    step,
                    metadata={KEY: {"role": role}, STALE: True},
                    **self._get_display_settings(role, plane),
                )
                above = map(self.get_layer, _PLANE_ROLES[_PLANE_ROLES.index(role) + 1 :])
                indices = [self._viewer.layers.index(x) for x in above if x]
                self._viewer.layers.insert(min(indices, default=len(self._viewer.layers)), layer)
        self._grid.set_plane_data(layer, plane, step, origin)
        layer.name = f"{self._source.name} {role}"
        self._plane_indices[role] = plane_index
        self.update_visibility()

    def hide_plane(self, role: str) -> None:
        self._plane_indices.pop(role, None)
        self.update_visibility()

    def update_visibility(self) -> None:
        """Show the original, the result or its preview, and never a plane that is not in view."""
        shows_result = not self.show_original
        shows_soft_mask = shows_result and self.show_soft_mask
        index = self._grid.get_plane_index() if self._grid.is_displayed else None
        if result := self.get_layer():
            _set_visible(result, shows_result and not self._is_previewing)
        for role in _PLANE_ROLES:
            is_current = self._is_previewing and self._plane_indices.get(role, False) == index
            is_enabled = shows_soft_mask if role == SOFT_MASK_PREVIEW else shows_result
            if layer := self.get_layer(role):
                _set_visible(layer, is_current and is_enabled)
        # Only on a change, so that the layer's own visibility button works too.
        state = self.get_layer(SOFT_MASK), shows_soft_mask and not self._is_previewing
        if state[0] and state != self._soft_mask_state:
            _set_visible(*state)
        self._soft_mask_state = state
        if self.show_original:
            _set_visible(self._source, True)

    def _build_pyramid(self, data: Any) -> Any:
        """Return strided views of `data` that match the source's levels, if it is multiscale."""
        if not self._source.multiscale:
            return data
        factors = np.round(self._source.downsample_factors).astype(int)
        return [data] + [
            data[tuple(slice(None, None, step) for step in steps)] for steps in factors[1:]
        ]

    def _get_display_settings(self, role: str, data: Any) -> dict[str, Any]:
        if role in (SOFT_MASK, SOFT_MASK_PREVIEW):
            return {"rgb": False, "contrast_limits": (0, 1), "colormap": _OVERLAY_COLORMAP}
        if role not in (RESULT, PREVIEW, DETAIL):
            return {"rgb": False, "contrast_limits": (0, 1)}
        names = ("rgb", "gamma", "colormap", "interpolation2d", "blending")
        # The file can hold 16 bits where the source's reader kept 8.
        scale = 257 if (self._source.dtype, data.dtype) == (np.uint8, np.uint16) else 1
        limits = [scale * float(limit) for limit in self._source.contrast_limits]
        return {name: getattr(self._source, name) for name in names} | {"contrast_limits": limits}

    def _add_full_layer(self, role: str, data: Any) -> Any:
        layer = self._grid.create_full_layer(
            Image,
            self._build_pyramid(data),
            name=f"{self._source.name} {role}",
            multiscale=self._source.multiscale,
            metadata={KEY: {}},
            visible=False,
            cache=False,
            **self._get_display_settings(role, data),
        )
        if role == RESULT and data.dtype == self._source.dtype:
            layer.contrast_limits_range = self._source.contrast_limits_range
        return self._viewer.add_layer(layer)


def _has_same_type(layer: Any, data: Any) -> bool:
    """Return whether `layer`'s contrast limits and `rgb` setting suit `data`."""
    return bool(layer.dtype == data.dtype and (not layer.rgb or data.shape[-1] in (3, 4)))


def _set_visible(layer: Any, visible: bool) -> None:
    """Assigning `visible` refreshes the layer even if the value is the same."""
    if layer.visible != visible:
        layer.visible = visible
