"""Labels, Shapes and Image layers as boolean masks on an image's grid."""

from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from napari.layers import Labels, Shapes

from napari_deshadow.core.errors import InputError
from napari_deshadow.core.limits import check_plane_size
from napari_deshadow.core.masks import binarize_mask
from napari_deshadow.core.types import Array, Index, Mask
from napari_deshadow.widgets.shared.grids import (
    ImageGrid,
    get_scale_matrix,
    get_world_matrix,
    transpose_array,
)
from napari_deshadow.widgets.shared.layers import get_full_data

_SUBPIXEL_BITS = 4


@dataclass(frozen=True, eq=False)
class MaskSource:
    """A snapshot of a mask layer that a background task can read. Creating one reads no pixels."""

    name: str
    data: Any
    """An array with the plane axes last, or for Shapes a list of (vertices, type, edge width)."""
    matrix: Array
    """Homogeneous, from the grid's indices to those of `data`."""
    shape: Index
    """The grid's."""
    is_labels: bool
    has_channels: bool
    overview_step: int
    is_aligned: bool
    """Whether each plane of `data` matches the image's full-size planes pixel for pixel."""

    @classmethod
    def from_layer(cls, layer: Any, grid: ImageGrid) -> "MaskSource":
        size = layer.ndim + 1
        matrix = np.linalg.solve(
            get_world_matrix(layer, grid.viewer)[-size:], grid.get_world_matrix()[-size:]
        )
        plane_axes = [axis + layer.ndim - grid.layer.ndim for axis in grid.plane_axes]
        if min(plane_axes) < 0:  # napari draws such a layer on its own last two axes
            raise InputError(
                f"The mask {layer.name} has {layer.ndim} dimensions, and lacks a displayed axis of "
                f"{grid.layer.name}. Use a mask with {grid.layer.ndim} dimensions."
            )
        order = [*(axis for axis in range(layer.ndim) if axis not in plane_axes), *plane_axes]
        if isinstance(layer, Shapes):
            vertices = [np.array(x)[:, order] for x in layer.data]
            data: Any = list(zip(vertices, layer.shape_type, layer.edge_width, strict=True))
        else:
            data = transpose_array(get_full_data(layer), tuple(order))
        matrix, step = matrix[[*order, -1]], grid.overview_step
        is_aligned = (
            not isinstance(data, list)
            and data.shape[layer.ndim - 2 :][:2] == grid.full_shape[-2:]
            and np.allclose(matrix[-3:, -3:], get_scale_matrix(step), rtol=0, atol=1e-3)
        )
        return cls(
            layer.name,
            data,
            matrix,
            grid.shape,
            isinstance(layer, Labels),
            getattr(layer, "rgb", False),
            step,
            is_aligned,
        )

    @property
    def is_per_plane(self) -> bool:
        return len(self.shape) > 2 and len(self.matrix) > 3

    def read_plane(self, index: Index) -> Mask:
        """Return the mask over the grid's plane at `index`."""
        check_plane_size(*self.shape[-2:])
        linear, origin = self.matrix[-3:-1, -3:-1], (self.matrix @ [*index, 0, 0, 1])[-3:-1]
        mask_index = self._get_mask_index(index)
        if isinstance(self.data, list):
            return self._rasterize_shapes(mask_index, np.linalg.inv(linear), origin)
        if not self._has_plane(mask_index):
            return np.zeros(self.shape[-2:], bool)
        step = min(self.overview_step, max(1, round(abs(np.linalg.det(linear)) ** 0.5)))
        samples = slice(step // 2, None, step)
        pixels = np.asarray(self.data[(*mask_index, samples, samples)])
        mask = pixels != 0 if self.is_labels else binarize_mask(pixels, self.has_channels)
        resampled = self._resample_mask(mask, linear / step, (origin - step // 2) / step)
        if mask.any() and not resampled.any():
            raise InputError(f"All the pixels marked in {self.name} are outside the image.")
        return resampled

    def get_full_size_plane(self, index: Index) -> Any:
        """Return a dask mask for the image's plane at `index`. Requires `is_aligned`."""
        import dask.array as da

        data, mask_index = da.asarray(self.data), self._get_mask_index(index)
        if not self._has_plane(mask_index):
            return da.zeros(data.shape[len(mask_index) :][:2], dtype=bool)
        plane = data[mask_index]
        return plane != 0 if self.is_labels else binarize_mask(plane, self.has_channels)

    def _get_mask_index(self, index: Index) -> Index:
        return tuple(round(x) for x in (self.matrix @ [*index, 0, 0, 1])[:-3])

    def _has_plane(self, mask_index: Index) -> bool:
        return all(0 <= x < size for x, size in zip(mask_index, self.data.shape, strict=False))

    def _resample_mask(self, mask: Mask, linear: Array, origin: Array) -> Mask:
        """Sample `mask` at ``linear @ (row, column) + origin``, by nearest neighbor."""
        shape = self.shape[-2:]
        if mask.shape == shape and np.allclose([*linear, origin], np.eye(3, 2), atol=1e-6):
            return mask
        if abs(linear[0, 1]) + abs(linear[1, 0]) > 1e-9:
            from scipy.ndimage import affine_transform

            return np.asarray(
                affine_transform(mask, linear, origin, shape, order=0, mode="grid-constant")
            )
        padded = np.pad(mask, 1)
        for axis, size in enumerate(shape):
            nearest = np.floor(origin[axis] + linear[axis, axis] * np.arange(size) + 1.5)
            padded = padded.take(nearest.astype(int), axis, mode="clip")
        return padded

    def _rasterize_shapes(self, mask_index: Index, to_grid: Array, origin: Array) -> Mask:
        canvas = np.zeros(self.shape[-2:], np.uint8)
        for vertices, shape_type, edge_width in self.data:
            if tuple(np.round(vertices[0, :-2])) != mask_index:
                continue
            points = (vertices[:, -2:] - origin) @ to_grid.T
            if shape_type == "ellipse":  # stored as the corners of its bounding box
                angles = np.linspace(0, 2 * np.pi, 360)[:, None]
                first_axis, second_axis = (points[[1, 3]] - points[0]) / 2
                points = points.mean(0) + np.cos(angles) * first_axis + np.sin(angles) * second_axis
            contours = [np.round(points[:, ::-1] * 2**_SUBPIXEL_BITS).astype(np.int32)]
            if shape_type in ("line", "path"):
                thickness = max(1, round(edge_width * abs(np.linalg.det(to_grid)) ** 0.5))
                cv2.polylines(canvas, contours, False, 1, thickness, shift=_SUBPIXEL_BITS)
            else:
                cv2.fillPoly(canvas, contours, 1, shift=_SUBPIXEL_BITS)
        return canvas.view(bool)


@dataclass(frozen=True)
class LazyMask:
    """An input mask that is read on demand. Equal for the same lazy data and transform."""

    source: MaskSource = field(compare=False)
    key: tuple[object, bytes]

    @classmethod
    def from_source(cls, source: MaskSource) -> "LazyMask":
        name = source.data.name if hasattr(source.data, "dask") else id(source.data)
        return cls(source, (name, source.matrix.tobytes()))

    def __call__(self, index: Index) -> Mask:
        return self.source.read_plane(index)
