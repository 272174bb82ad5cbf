"""Split a page into regions at its edges, and measure the boundaries between them.

Images are float32 (rows, columns, 3) in log units, where illumination is additive.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from napari_deshadow.core.morphology import dilate_mask
from napari_deshadow.core.types import Array, Floats, Mask

STROKE_WIDTH = 0.02
"""Print narrower than this fraction of the image's side is a stroke; wider print is a region."""
STROKE_CONTRAST = 0.2
"""The minimum log contrast of a stroke that counts as writing."""
MIN_STEP = 0.03
"""The minimum log contrast that can be distinguished from paper texture."""
SEAM_RADIUS = 8
"""The maximum distance in pixels from an edge to the regions that it separates."""


@dataclass(frozen=True)
class Boundaries:
    """Measurements with one row for each ordered pair of adjacent regions."""

    source: Array
    target: Array
    length: Array
    step: Floats
    """The median of target minus source, for each channel."""
    width: Floats
    """The median of the step divided by its steepest slope, in pixels."""
    stroke_density: Floats
    """The fraction covered by strokes, on the side that has fewer."""
    straightness: Floats
    """1 for the sides of a rectangle, 0 for a circle."""
    points: Array
    """The (row, column) of each sample on a boundary, as (2, sample count)."""
    point_rows: Array
    """For each of `points`, the row that it contributes to."""

    @property
    def has_shadow_color(self) -> Mask:
        """Whether the step changes every channel alike, and by more than the texture noise."""
        return np.abs(self.step.mean(-1)) > np.maximum(3 * MIN_STEP, np.ptp(self.step, axis=-1))


def get_stroke_width(shape: tuple[int, ...]) -> int:
    """Return STROKE_WIDTH as an odd number of pixels, at least 13."""
    return 2 * max(6, round(STROKE_WIDTH * math.sqrt(shape[0] * shape[1]) / 2)) + 1


def average_channels(image: Floats) -> Floats:
    """Return `image.mean(-1)`, which NumPy computes ten times slower."""
    return cv2.transform(image, np.full((1, 3), 1 / 3))


def compute_norm(image: Floats) -> Floats:
    """Return the root mean square of the channels."""
    return np.sqrt(average_channels(image * image))


def compute_gradient(image: Floats) -> list[Floats]:
    """Return the derivatives along the rows and the columns."""
    return [cv2.Sobel(image, -1, *order, scale=1 / 8) for order in ((0, 1), (1, 0))]


def compute_region_means(labels: Array, values: Array) -> Array:
    return np.bincount(labels.ravel(), values.ravel()) / np.bincount(labels.ravel()).clip(1)


def remove_strokes(log_image: Floats) -> Floats:
    """Return the morphological closing, which preserves the profile of every wider edge."""
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (get_stroke_width(log_image.shape),) * 2)
    return cv2.morphologyEx(cv2.GaussianBlur(log_image, (0, 0), 0.7), cv2.MORPH_CLOSE, kernel)


def remove_sharp_edges(derivative: Floats, axis: int, width: int) -> Floats:
    """Return `derivative` without its peaks that are narrower than `width` along `axis`."""
    kernel = np.ones((1, width) if axis else (width, 1), np.uint8)
    opened = cv2.morphologyEx(derivative, cv2.MORPH_OPEN, kernel)
    return cv2.morphologyEx(opened, cv2.MORPH_CLOSE, kernel)


def label_regions(background: Floats, noise: Floats, margin: int = 2) -> Array:
    """Label the areas between sharp edges from 1, and pixels within `margin` of an edge 0.

    `noise` is the standard deviation of each pixel.
    """
    peaks = []
    for axis, derivative in enumerate(compute_gradient(background)):
        derivative = cv2.blur(derivative, (1, 7) if axis else (7, 1))  # along the edge
        peak = cv2.absdiff(derivative, remove_sharp_edges(derivative, axis, 11))
        peaks.append(np.maximum.reduce(cv2.split(peak)))
    edges = cv2.magnitude(*peaks) > np.maximum(MIN_STEP / 4, noise / 2)
    # Dense text leaves short edges in the background; the outline of a region is longer.
    _, components, stats, _ = cv2.connectedComponentsWithStats(edges.view(np.uint8))
    edges &= (stats[:, 2:4].max(1) > 1.5 * get_stroke_width(edges.shape))[components]
    interior = ~dilate_mask(edges, margin)
    # Regions grow from wide cores, so that a gap in an edge does not join two of them.
    cores = ~dilate_mask(edges, SEAM_RADIUS)
    core_count, labels = cv2.connectedComponents(cores.view(np.uint8), connectivity=4)
    labels = labels.astype(np.uint16)
    for _ in range(2 * SEAM_RADIUS):
        cv2.copyTo(cv2.dilate(labels, None), (interior & (labels == 0)).view(np.uint8), labels)
    rest = cv2.connectedComponents((interior & (labels == 0)).view(np.uint8), connectivity=4)[1]
    return np.where(rest > 0, rest + (core_count - 1), labels)


def measure_boundaries(
    background: Floats, labels: Array, strokes: Mask, max_gap: int = 2 * SEAM_RADIUS
) -> Boundaries:
    """Sample `background` across each edge, between regions up to `max_gap` pixels apart."""
    nearest = ndimage.distance_transform_edt(labels == 0, None, False, True)
    cells = labels[tuple(nearest)]
    starts, ends = [], []
    for first, second in (np.s_[..., :-1, :], np.s_[..., 1:, :]), (np.s_[..., :-1], np.s_[..., 1:]):
        rows, columns = np.nonzero(cells[first] != cells[second])
        starts.append(nearest[first][:, rows, columns])
        ends.append(nearest[second][:, rows, columns])
    start, end = np.hstack(starts + ends), np.hstack(ends + starts)
    is_adjacent = np.hypot(*(end - start)) <= max_gap
    start, end = start[:, is_adjacent], end[:, is_adjacent]
    region_count = int(labels.max()) + 1
    keys, point_rows, length = np.unique(
        labels[tuple(start)] * np.int64(region_count) + labels[tuple(end)],
        return_inverse=True,
        return_counts=True,
    )

    def compute_medians(values: Floats) -> Floats:
        return values[np.lexsort((values, point_rows))][length.cumsum() - (length + 1) // 2]

    path = np.linspace(start, end, max_gap // 2 + 1, axis=1).round().astype(int)
    points = path[:, max_gap // 4]
    slope = cv2.magnitude(*map(compute_norm, compute_gradient(background)))[tuple(path)].max(0)
    step = background[tuple(end)] - background[tuple(start)]
    gradient = compute_gradient(cv2.blur(average_channels(background), (7, 7)))
    angle = np.arctan2(*(derivative[tuple(points)] for derivative in gradient))
    return Boundaries(
        source=keys // region_count,
        target=keys % region_count,
        length=length,
        step=np.stack([compute_medians(channel) for channel in step.T], -1),
        width=compute_medians(np.sqrt((step**2).mean(-1)) / (slope + 1e-6)),
        stroke_density=np.minimum(
            compute_region_means(point_rows, strokes[tuple(start)]),
            compute_region_means(point_rows, strokes[tuple(end)]),
        ),
        straightness=np.hypot(
            compute_region_means(point_rows, np.cos(4 * angle)),
            compute_region_means(point_rows, np.sin(4 * angle)),
        ),
        points=points,
        point_rows=point_rows,
    )


def find_rectangles(labels: Array, boundaries: Boundaries) -> Mask:
    """Return for each label whether straight edges make up most of its perimeter."""
    count = labels.max() + 1
    perimeter = np.zeros(count)
    for oriented in labels, labels.T:
        differs = oriented[1:] != oriented[:-1]
        perimeter += np.bincount(np.r_[oriented[1:][differs], oriented[:-1][differs]], None, count)
    length = boundaries.length
    is_straight = (boundaries.straightness > 0.7) & (length > get_stroke_width(labels.shape))
    return np.bincount(boundaries.target, length * is_straight, count) > 0.7 * perimeter


def measure_print_edge_width(contrast: Floats) -> float:
    """Return the `Boundaries.width` of a printed edge, from the blur of the strokes.

    `contrast` is the log contrast of each pixel with the stroke-free background.
    """
    depth = cv2.GaussianBlur(1 - np.exp(-contrast), (0, 0), 0.7)
    kernel = np.ones((7, 7), np.uint8)
    slope = cv2.dilate(cv2.magnitude(*compute_gradient(depth)), kernel)
    centers = (depth > STROKE_CONTRAST) & (depth == cv2.dilate(depth, kernel)) & (slope > 0)
    in_focus_width = 2.7
    if not centers.any():
        return in_focus_width
    return max(in_focus_width, 1.1 * float(np.median(depth[centers] / slope[centers])))
