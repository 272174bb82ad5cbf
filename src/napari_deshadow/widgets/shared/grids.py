"""The mapping between an Image layer and the array that an `Edit` works on."""

import math
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from napari_deshadow.core.photo import apply_orientation
from napari_deshadow.core.types import Array, Index
from napari_deshadow.widgets.shared.layers import get_full_data

TRANSFORM_EVENTS = ("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")


def get_layer_matrix(layer: Any) -> Array:
    """Return `layer.data_to_world` as a homogeneous matrix, in the layer's own units."""
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    columns = [np.array(layer.data_to_world(unit)) - origin for unit in np.eye(layer.ndim)]
    return np.vstack([np.column_stack([*columns, origin]), [*np.zeros(layer.ndim), 1]])


def get_world_matrix(layer: Any, viewer: Any) -> Array:
    """Return the homogeneous matrix from `layer`'s indices to the viewer's axes and units.

    napari converts units when it draws a layer, but not in `data_to_world`. Viewer axes that the
    layer lacks are at their sliders' positions.
    """
    matrix, world_units = get_layer_matrix(layer), viewer.dims.units
    if world_units and len(world_units) >= layer.ndim:
        for axis in range(-layer.ndim, 0):
            matrix[axis - 1] *= (1 * layer.units[axis]).m_as(str(world_units[axis]))
    slider_positions = viewer.dims.point[: -layer.ndim]
    return np.vstack([np.outer(slider_positions, matrix[-1]), matrix])


def get_plane_axes(layer: Any, viewer: Any) -> Index:
    """Return the two axes of `layer` that are displayed, or else its last two."""
    offset = viewer.dims.ndim - layer.ndim
    axes = sorted(axis - offset for axis in viewer.dims.displayed[-2:] if axis >= offset)
    return tuple(axes) if len(axes) == 2 else (layer.ndim - 2, layer.ndim - 1)


def transpose_array(array: Any, order: Index) -> Any:
    """Return a view of `array` with its leading axes in `order`. A lazy array stays lazy."""
    if order == tuple(range(len(order))):
        return array
    if not hasattr(array, "transpose"):  # zarr
        import dask.array as da

        array = da.from_array(array, array.chunks)
    return array.transpose(*order, *range(len(order), array.ndim))


class ImageGrid:
    """An Image layer as an upright array of shape (planes..., rows, columns[, channels]).

    That array differs from `layer.data` by the order of its axes, where the viewer's dimensions
    are rolled; by `orientation`, where the layer's reader ignored it; and by `overview_step`.
    Layers that are created here follow the image's transform.
    """

    def __init__(
        self, viewer: Any, layer: Any, orientation: int = 1, plane_axes: Index | None = None
    ) -> None:
        self.viewer, self.layer = viewer, layer
        self.orientation = orientation
        self.overview_step = 1
        """The downsampling factor for an image that is too large for memory."""
        self.plane_axes = plane_axes or get_plane_axes(layer, viewer)
        leading_axes = (axis for axis in range(layer.ndim) if axis not in self.plane_axes)
        self.axis_order = (*leading_axes, *self.plane_axes)
        self.is_rolled = self.axis_order != tuple(range(layer.ndim))
        self._matrix = get_layer_matrix(layer)
        """As last applied to the layers below."""
        self._full_layers: WeakSet[Any] = WeakSet()
        self._plane_layers: WeakKeyDictionary[Any, tuple[float, Index]] = WeakKeyDictionary()
        """Each with the size of its pixels in the grid's, and its origin in its own."""
        self._hidden_layers: WeakSet[Any] = WeakSet()

    @property
    def full_shape(self) -> Index:
        """Upright, without channels, and before `overview_step` is applied."""
        *leading, rows, columns = (get_full_data(self.layer).shape[x] for x in self.axis_order)
        return (*leading, columns, rows) if self.orientation > 4 else (*leading, rows, columns)

    @property
    def shape(self) -> Index:
        return (*self.full_shape[:-2], *self.plane_shape)

    @property
    def plane_shape(self) -> Index:
        return tuple(max(1, size // self.overview_step) for size in self.full_shape[-2:])

    @property
    def is_valid(self) -> bool:
        """False once the layer's number of dimensions has changed, or it has been removed."""
        return bool(len(self.axis_order) == self.layer.ndim <= self.viewer.dims.ndim)

    @property
    def is_displayed(self) -> bool:
        """Whether the viewer displays the plane axes, and not a cross-section of the planes."""
        return self.plane_axes == get_plane_axes(self.layer, self.viewer)

    def roll_axes(self, array: Any) -> Any:
        """Return a view of `array`, which has the layer's axis order, with the plane axes last."""
        return transpose_array(array, self.axis_order)

    def unroll_axes(self, array: Any) -> Any:
        return transpose_array(array, tuple(np.argsort(self.axis_order).tolist()))

    def to_layer_array(self, array: Any) -> Any:
        """Convert an array of `full_shape` to the layer's orientation and axis order."""
        has_channels = array.ndim > len(self.axis_order)
        return self.unroll_axes(
            apply_orientation(array, self.orientation, has_channels, inverse=True)
        )

    def get_index_matrix(self) -> Array:
        """Return the homogeneous matrix from the grid's indices to the layer's."""
        corners = apply_orientation(np.indices((2, 2)).transpose(1, 2, 0), self.orientation, True)
        origin = corners[0, 0]
        last_pixel = [get_full_data(self.layer).shape[axis] - 1 for axis in self.plane_axes]
        matrix = np.eye(len(self.axis_order) + 1)
        matrix[-3:-1, -3:] = np.column_stack(
            [corners[1, 0] - origin, corners[0, 1] - origin, origin * last_pixel]
        )
        matrix[:, -3:] = matrix[:, -3:] @ get_scale_matrix(self.overview_step)
        return matrix[[*np.argsort(self.axis_order), -1]]

    def get_world_matrix(self) -> Array:
        """Return the homogeneous matrix from the grid's indices to the viewer's coordinates."""
        return np.asarray(get_world_matrix(self.layer, self.viewer) @ self.get_index_matrix())

    def to_grid_point(self, position: Any) -> Array:
        """Convert a position in the viewer's coordinates to fractional indices of the grid."""
        size = len(self.axis_order) + 1
        return np.linalg.solve(self.get_world_matrix()[-size:], [*position, 1][-size:])[:-1]

    def get_plane_index(self) -> Index:
        """Return the index of the plane in view, which is empty for a single plane."""
        if len(self.axis_order) == 2 or not self.is_valid:
            return ()
        index = np.round(self.to_grid_point(self.viewer.dims.point)[:-2])
        return tuple(np.clip(index, 0, np.subtract(self.shape[:-2], 1)).astype(int).tolist())

    def get_pixel(self, position: Any) -> tuple[int, int]:
        """Return the (row, column) at a mouse event's `position`. It can be out of bounds."""
        row, column = self.to_grid_point(position)[-2:]
        return round(row), round(column)

    def get_pixel_size(self) -> float:
        """Return the width of one pixel of the grid, in the viewer's units."""
        return math.hypot(*self.get_world_matrix()[:-1, -2]) if self.is_valid else 1.0

    def create_full_layer(self, layer_type: Any, data: Any, **keywords: Any) -> Any:
        """Return a layer for `data`, which has the image layer's shape."""
        layer = layer_type(data, **self._get_full_transform(), **keywords)
        self._full_layers.add(layer)
        return layer

    def create_plane_layer(
        self, layer_type: Any, plane: Array, step: float = 1, **keywords: Any
    ) -> Any:
        """Return an Image or Labels layer that shows `plane` over the plane in view.

        Each pixel of `plane` covers `step` x `step` pixels of the grid.
        """
        layer = layer_type(
            self._expand_plane(plane), **self._get_plane_transform(step, (0, 0)), **keywords
        )
        self._plane_layers[layer] = step, (0, 0)
        return layer

    def set_plane_data(
        self, layer: Any, plane: Array, step: float = 1, origin: Index = (0, 0)
    ) -> None:
        """Replace a plane layer's data. `origin` is its first pixel, in multiples of `step`."""
        layer.data = self._expand_plane(plane)
        self._plane_layers[layer] = step, origin
        _set_transform(layer, self._get_plane_transform(step, origin))

    def get_plane_data(self, layer: Any) -> Array:
        """Return a plane layer's data as a view of shape (rows, columns[, channels])."""
        return np.asarray(layer.data).squeeze(self.axis_order[:-2] if self.is_rolled else ())

    def create_vector_layer(self, layer_type: Any, **keywords: Any) -> Any:
        """Return an empty Points or Shapes layer, for coordinates from `to_layer_points`."""
        transform = self._get_plane_transform(1, (0, 0))
        layer = layer_type(ndim=len(transform["units"]), **transform, **keywords)
        self._plane_layers[layer] = 1, (0, 0)
        return layer

    def to_layer_points(self, points: Any) -> Array:
        """Convert (row, column) pairs to the coordinates of a vector layer."""
        if not self.is_rolled:
            return np.asarray(points, float)
        coordinates = np.zeros((len(points), len(self.axis_order)))
        coordinates[:, self.plane_axes] = points
        return coordinates

    def from_layer_points(self, coordinates: Any) -> Array:
        return np.asarray(coordinates)[:, self.plane_axes if self.is_rolled else (0, 1)]

    def is_aligned(self, layer: Any) -> bool:
        """Return whether a layer from `create_full_layer` still has the image's transform."""
        matrix = get_layer_matrix(layer)
        return any(_is_close(matrix, x) for x in (self._matrix, get_layer_matrix(self.layer)))

    def update_units(self) -> None:
        """Copy the image's units at once. napari warns while those of two layers conflict."""
        for layer in (*self._full_layers, *self._plane_layers):
            layer.units = self.layer.units[-layer.ndim :]

    def update_transforms(self) -> None:
        """Copy the image's transform to the layers created here, unless the user moved them."""
        for layer in [x for x in self._full_layers if self.is_aligned(x)]:
            _set_transform(layer, self._get_full_transform())
        self._matrix = get_layer_matrix(self.layer)
        self.update_plane_layers()

    def update_plane_layers(self) -> None:
        """Move the plane layers to the plane in view, or hide them in a cross-section."""
        for layer, (step, origin) in list(self._plane_layers.items()) if self.is_valid else []:
            _set_transform(layer, self._get_plane_transform(step, origin))
            if not self.is_displayed and layer.visible:
                layer.visible = False
                self._hidden_layers.add(layer)
        while self.is_displayed and self._hidden_layers:
            self._hidden_layers.pop().visible = True

    def _expand_plane(self, plane: Array) -> Array:
        """napari puts a 2-D layer on the last two axes, so other axes need all the dimensions."""
        return np.expand_dims(plane, self.axis_order[:-2]) if self.is_rolled else plane

    def _get_full_transform(self) -> dict[str, Any]:
        transform = {name: getattr(self.layer, name) for name in TRANSFORM_EVENTS}
        return transform | {"affine": np.array(self.layer.affine.affine_matrix)}

    def _get_plane_transform(self, step: float, origin: Index) -> dict[str, Any]:
        to_grid = np.eye(len(self.axis_order) + 1)
        to_grid[-3:, -3:] = get_scale_matrix(step)
        to_grid[:-1, -1] += [*self.get_plane_index(), *np.multiply(origin, step)]
        matrix = get_layer_matrix(self.layer) @ self.get_index_matrix() @ to_grid
        matrix = (
            matrix[:, [*np.argsort(self.axis_order), -1]] if self.is_rolled else matrix[-3:, -3:]
        )
        ndim = len(matrix) - 1
        names = {name: getattr(self.layer, name)[-ndim:] for name in ("units", "axis_labels")}
        return {"affine": matrix, **names}


def get_scale_matrix(step: float) -> Array:
    """Return the matrix from the index of a `step` x `step` block to the block's center."""
    return np.array([[step, 0, (step - 1) / 2], [0, step, (step - 1) / 2], [0, 0, 1]])


def _is_close(first: Array, second: Array) -> bool:
    """Compare relative to the matrices' scale, which is tiny for microscopy in meters."""
    if first.shape != second.shape:
        return False
    return np.allclose(first, second, 1e-9, 1e-9 * np.abs(first[:-1, :-1]).max())


def _set_transform(layer: Any, transform: dict[str, Any]) -> None:
    """Assign only the attributes that differ, since each assignment redraws the layer."""
    for name, value in transform.items():
        current = layer.affine.affine_matrix if name == "affine" else getattr(layer, name)
        if not np.array_equal(current, value):
            setattr(layer, name, value)
