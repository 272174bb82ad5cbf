"""The Match tool: the adjustment that gives a shadow the color of a lit patch."""

import cv2
import numpy as np

from napari_deshadow.core.errors import InputError
from napari_deshadow.core.options import DEFAULT_ADJUSTMENT, Adjustment
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.types import Array, Floats, Point
from napari_deshadow.editing.state import EditState
from napari_deshadow.pipeline.compositing import COLOR_AXES, get_color_vector
from napari_deshadow.pipeline.gains import ADJUSTMENT_OFFSET


def match_shadow_color(
    rendered: Plane,
    soft_mask: Floats,
    labels: Array,
    step: int,
    state: EditState,
    lit_point: Point,
    shadow_point: Point | None,
) -> tuple[Point, Adjustment]:
    """Return a point in the shadow at `shadow_point`, or else the nearest, and its adjustment.

    The arrays hold every `step`-th pixel of the result of `state`; points are at full size. The
    shadow's side that faces `lit_point` is compared, as it most likely shows the same surface.
    """

    def get_label(point: Point) -> int:
        return int(labels[point[0] // step, point[1] // step])

    row, column = lit_point[0] // step, lit_point[1] // step
    if labels[row, column]:
        raise InputError("That patch is in a shadow. Click a lit part of the same surface.")
    rows, columns = np.nonzero(labels)
    if not rows.size:
        raise InputError("There is no shadow to match. Add one first.")
    distances, pixel_labels = np.hypot(rows - row, columns - column), labels[rows, columns]
    label = (shadow_point and get_label(shadow_point)) or pixel_labels[distances.argmin()]
    depth = cv2.distanceTransform((labels == label).view(np.uint8), cv2.DIST_L2, 3)[rows, columns]
    is_sampled = depth >= np.quantile(depth[pixel_labels == label], 0.25)
    is_sampled &= distances <= np.quantile(distances[is_sampled], 0.3)
    samples = rows[is_sampled], columns[is_sampled]

    existing = [x for x in state.shadow_adjustments if get_label(x[0]) == label]
    center = int(rows[depth.argmax()]) * step, int(columns[depth.argmax()]) * step
    point, adjustment = existing[-1] if existing else (center, DEFAULT_ADJUSTMENT)
    log_image = np.log(rendered.downsample(1)[0] + ADJUSTMENT_OFFSET)
    radius = max(2, max(labels.shape) // 80)
    patch = tuple(slice(max(0, x - radius), x + radius + 1) for x in (row, column))
    difference = np.median(log_image[patch][labels[patch] == 0], 0) - np.median(
        log_image[samples], 0
    )
    weight = max(0.2, float(np.median(soft_mask[samples])))
    color = get_color_vector(adjustment) + np.linalg.solve(COLOR_AXES.T, difference / weight)
    brightness, warmth, tint = np.clip(color, *Adjustment.get_range("tint")).round(2).tolist()
    return point, adjustment.replace(brightness=brightness, warmth=warmth, tint=tint)
