"""Crop a result to its sheet of paper and undo the perspective. This follows the apply stage."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import numpy as np

from napari_deshadow.core.corners import check_corners
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.request import Corners, RemovalRequest
from napari_deshadow.core.stack import Stack
from napari_deshadow.core.types import Array, is_lazy
from napari_deshadow.pipeline import sheet_detection
from napari_deshadow.pipeline.result import Result

MAX_SIDE = 32_766
"""The limit of `cv2.warpPerspective`."""
TYPICAL_FOCAL_LENGTH = 0.65
"""In image diagonals: that of a phone's main camera."""
_UNIT_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32)


def detect_corners(stack: Stack) -> Corners | None:
    """Return the sheet's corners, or None unless every frame shows it at the same position."""
    _check_size(stack)
    scale = math.ceil(math.sqrt(math.prod(stack.plane_shape)) / sheet_detection.WORKING_SIDE)
    first = None
    for index in np.ndindex(stack.frame_shape):
        rgb, _ = stack.get_frame_plane(index).downsample(scale)
        corners = sheet_detection.find_sheet_corners(rgb)
        first = corners if first is None else first
        if corners is None or np.abs(corners - first).max() > sheet_detection.SEARCH_RADIUS:
            return None
    assert first is not None
    return check_corners(((first + 0.5) * scale - 0.5).round(1))


def resolve_corners(stack: Stack, request: RemovalRequest) -> Corners | None:
    """Return the corners to straighten to: the request's, or the detected ones."""
    if request.corners is not None:
        _check_size(stack)
        return check_corners(request.corners)
    return detect_corners(stack) if request.options.straighten else None


def straighten_result(result: Result, stack: Stack, corners: Corners | None) -> Result:
    """Warp the image and the masks of `result`. With no `corners`, return it unchanged."""
    if corners is None:
        return result
    shape = compute_output_shape(corners, stack.plane_shape)
    target = _UNIT_SQUARE * np.array(shape[::-1], np.float32) - 0.5
    matrix = cv2.getPerspectiveTransform(np.array(corners, np.float32)[:, ::-1], target)
    warp = partial(_warp_planes, matrix=matrix, shape=shape)
    return replace(
        result,
        image=warp(result.image, channel_ndim=int(stack.has_channels or stack.has_trailing_bands)),
        soft_mask=warp(result.soft_mask),
        mask=warp(result.mask),
        sab_masks={site: warp(mask) for site, mask in result.sab_masks.items()},
        record=result.record | {"corners": [list(corner) for corner in corners]},
        corners=corners,
    )


def compute_output_shape(corners: Corners, image_shape: tuple[int, ...]) -> tuple[int, int]:
    """Return a shape with the sheet's true aspect ratio and the resolution of its nearest side."""
    points = np.array(corners)
    aspect_ratio = _estimate_aspect_ratio(points, image_shape)
    top, right, bottom, left = np.hypot(*(np.roll(points, -1, 0) - points).T)
    height = max(left, right, top / aspect_ratio, bottom / aspect_ratio)
    max_area = 1.5 * math.prod(image_shape)
    height = min(height, math.sqrt(max_area / aspect_ratio), MAX_SIDE / max(1, aspect_ratio))
    return max(1, round(height)), max(1, round(height * aspect_ratio))


def _estimate_aspect_ratio(corners: Array, image_shape: tuple[int, ...]) -> float:
    """Return width over height, at the focal length that makes the sheet's sides perpendicular.

    Parallel sides do not determine the focal length, so it has a prior.
    """
    centered = (corners - np.divide(image_shape, 2)) / math.hypot(*image_shape)
    homography = cv2.getPerspectiveTransform(_UNIT_SQUARE, centered.astype(np.float32))
    log_ratios = np.linspace(-1, 2, 301)
    axes = np.repeat(homography[None, :, :2], len(log_ratios), 0)
    axes[:, 2] *= TYPICAL_FOCAL_LENGTH * np.exp(log_ratios)[:, None]
    lengths = np.linalg.norm(axes, axis=1)
    cosine = axes.prod(-1).sum(1) / lengths.prod(-1)
    error = np.minimum((cosine / 0.01) ** 2, 9)  # corners may fit no rectangle at all
    width, height = lengths[np.argmin(error + (log_ratios / 0.5) ** 2)]
    return float(width / height)


def _check_size(stack: Stack) -> None:
    if stack.is_chunked or max(stack.plane_shape) > MAX_SIDE:
        raise InputError(
            f"Straightening needs a plane in memory, with sides of at most {MAX_SIDE} pixels; "
            f"this one has the shape {stack.plane_shape}."
        )


def _warp_planes(array: Any, matrix: Array, shape: tuple[int, int], channel_ndim: int = 0) -> Any:
    """Warp every plane of `array`, (planes..., rows, columns[, channels]), preserving its dtype."""
    warp = partial(_warp_planes, matrix=matrix, shape=shape, channel_ndim=channel_ndim)
    leading_ndim = array.ndim - 2 - channel_ndim
    channel_shape = array.shape[leading_ndim + 2 :]
    if is_lazy(array):
        planes = array.rechunk((1,) * leading_ndim + (-1,) * (2 + channel_ndim))
        chunks = (1,) * leading_ndim + shape + channel_shape
        return planes.map_blocks(warp, chunks=chunks, meta=array._meta)
    if np.ma.isMaskedArray(array):
        mask = warp(np.ma.getmaskarray(array).astype(np.float32)) > 0
        masked = np.empty_like(array, shape=mask.shape)  # inherits the fill value
        masked[...] = np.ma.MaskedArray(warp(array.data), mask)
        masked.data[mask] = masked.filled()[mask]
        return masked
    if leading_ndim:
        return np.stack([warp(plane) for plane in array])
    if array.dtype == bool:
        return warp(array.view(np.uint8)).view(bool)
    if array.dtype not in (np.uint8, np.uint16, np.int16, np.float32, np.float64):
        warped = warp(array.astype(np.float64))
        return (warped if array.dtype.kind == "f" else warped.round()).astype(array.dtype)
    warped = cv2.warpPerspective(array, matrix, shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    return warped.reshape(shape + channel_shape)
