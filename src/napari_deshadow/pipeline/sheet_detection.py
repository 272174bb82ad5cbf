"""Find the four corners of a sheet: the largest quadrilateral whose sides all lie on edges."""

from dataclasses import dataclass
from itertools import combinations

import cv2
import numpy as np

from napari_deshadow.core.corners import compute_area, compute_cross, is_convex
from napari_deshadow.core.morphology import dilate_mask
from napari_deshadow.core.types import Array, Floats
from napari_deshadow.pipeline.estimation.page_edges import (
    MIN_STEP,
    STROKE_CONTRAST,
    average_channels,
    compute_gradient,
    compute_norm,
    remove_strokes,
)
from napari_deshadow.pipeline.estimation.page_paper import (
    MIN_WRITING_DENSITY,
    find_writing,
)

WORKING_SIDE = 640
"""The sheet is found on at most this many pixels squared."""
MAX_LINE_COUNT = 24
SEARCH_RADIUS = 4
"""The distance in pixels by which the edge of a curled sheet may deviate from its line."""
MIN_SUPPORT = 0.7
"""The fraction of each side's visible part that must lie on an edge."""
INSET = 0.6
"""Each side moves inward by this many pixels, so that its blur leaves no line of the desk."""
MIN_AREA = 0.04
"""The fraction of the image that a sheet must cover."""


@dataclass(frozen=True)
class Lines:
    """Lines that are sampled at every pixel, from `-extent` to `extent` around `origin`."""

    origin: Array
    direction: Array
    extent: int
    strength: Array
    """The step across the line at each sample, or 0 where there is no edge."""
    is_visible: Array
    """Whether each sample is inside the image."""
    offset: Array
    """The distance from the line to that step, along the normal."""

    def project_points(self, indices: Array, points: Array) -> Array:
        """Return the index of the sample nearest to each point, on the lines `indices`."""
        distance = ((points - self.origin[indices]) * self.direction[indices]).sum(-1)
        return (distance + self.extent).clip(0, 2 * self.extent).astype(int)


def find_sheet_corners(rgb: Floats) -> Array | None:
    """Return the (row, column) corners clockwise from the top left, or None if there is no sheet.

    `rgb` is gamma-encoded, in 0..1. A sheet that the frame cuts along a whole side is not found.
    """
    if min(rgb.shape[:2]) < 8 * SEARCH_RADIUS:
        return None
    log_image = np.log(rgb + np.float32(0.1))
    background = remove_strokes(log_image)
    lines = _sample_lines(background, _detect_segments(background))
    sides = _list_quadrilaterals(lines)
    corners = _intersect_sides(lines.origin[sides], lines.direction[sides])
    scores = _score_quadrilaterals(lines, sides, corners)
    scores[np.abs(compute_area(corners)) < MIN_AREA * rgb.size / 3] = 0
    if not (scores > 0).any():
        return None
    best = scores.argmax()
    sheet = _refine_corners(lines, sides[best], corners[best])
    if not is_convex(sheet) or _is_printed_frame(rgb, background, sheet):
        return None
    sheet = sheet[:: 1 if compute_area(sheet) > 0 else -1]
    direction = np.roll(sheet, -1, 0) - sheet
    direction /= np.hypot(*direction.T)[:, None]
    sheet = _intersect_sides(sheet + INSET * _get_normal(direction), direction)
    return np.roll(sheet, -direction[:, 1].argmax(), 0)


def _detect_segments(background: Floats) -> Array:
    """Return the end points (count, 2, 2) of the longest segments that are not collinear."""
    red, _, blue = cv2.split(background)
    detector, segments = cv2.createLineSegmentDetector(scale=0.5, quant=0.7), []
    for channel in 100 * average_channels(background) + 240, 150 * (red - blue) + 128:
        if (found := detector.detect(channel.clip(0, 255).astype(np.uint8))[0]) is not None:
            segments.extend(found.reshape(-1, 2, 2)[..., ::-1].astype(float))
    selected: list[Array] = []
    for segment in sorted(segments, key=lambda ends: -np.hypot(*(ends[1] - ends[0]))):
        if len(selected) == MAX_LINE_COUNT:
            break
        if not any(
            np.abs(compute_cross(end - start, segment - start)).max() < 2 * np.hypot(*(end - start))
            for start, end in selected
        ):
            selected.append(segment)
    return np.reshape(selected, (-1, 2, 2))


def _get_normal(direction: Array) -> Array:
    return direction[..., ::-1] * [1, -1]


def _sample_lines(background: Floats, segments: Array) -> Lines:
    extent = int(np.hypot(*background.shape[:2]))
    origin, direction = segments.mean(1), segments[:, 1] - segments[:, 0]
    direction /= np.hypot(*direction.T)[:, None]
    along = np.arange(-extent, extent + 1)[:, None]
    across = np.arange(-SEARCH_RADIUS - 4, SEARCH_RADIUS + 5)
    strength, is_visible, offset = np.zeros((3, len(segments), len(along)))
    for index, (center, unit) in enumerate(zip(origin, direction, strict=True)):
        points = center + along * unit + across[:, None, None] * _get_normal(unit)
        grid = points[..., ::-1].astype(np.float32)
        strip = cv2.remap(background, grid, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        # A sheet's edge has a smooth margin on one side; an edge within a texture has none.
        roughness = cv2.blur(compute_norm(compute_gradient(strip)[1]), (31, 3))[[1, -2]].min(0)
        strip = cv2.blur(strip, (15, 1))
        slope = strip[2:] - strip[:-2]
        # A peak in the slope is an edge; a constant slope is shading.
        peak = compute_norm(slope[3:-3]) - compute_norm(slope[:-6] + slope[6:]) / 2
        center_line = points[len(across) // 2]
        is_visible[index] = ((center_line >= 0) & (center_line < background.shape[:2])).all(-1)
        strength[index] = peak.max(0) * (peak.max(0) > MIN_STEP / 3 + 20 * roughness)
        weight = (peak - peak.max(0) / 2).clip(1e-9)
        offset[index] = across[4:-4] @ weight / weight.sum(0)
    return Lines(origin, direction, extent, strength * is_visible, is_visible, offset)


def _list_quadrilaterals(lines: Lines) -> Array:
    """Return the line indices (count, 4) of all cycles whose angles a rectangle can project to."""
    cosine = np.abs(lines.direction @ lines.direction.T)
    opposite = [pair for pair in combinations(range(len(cosine)), 2) if cosine[pair] > 0.75]
    sides = np.array(list(combinations(opposite, 2)), int).reshape(-1, 4)[:, [0, 2, 1, 3]]
    return sides[(cosine[sides, np.roll(sides, 1, 1)] < 0.7).all(1)]


def _intersect_sides(origin: Array, direction: Array) -> Array:
    """Return the corners (..., 4, 2). Side i runs from corner i to corner i + 1."""
    previous_origin, previous_direction = np.roll(origin, 1, -2), np.roll(direction, 1, -2)
    distance = compute_cross(previous_origin - origin, previous_direction)
    return origin + (distance / compute_cross(direction, previous_direction))[..., None] * direction


def _score_quadrilaterals(lines: Lines, sides: Array, corners: Array) -> Array:
    """Return the perimeter that lies on edges minus a penalty for the rest; 0 if it is no sheet."""
    start = lines.project_points(sides, corners)
    end = lines.project_points(sides, np.roll(corners, -1, 1))

    def compute_mean(values: Array, first: Array, last: Array) -> Array:
        first, last = (index.clip(0, 2 * lines.extent) for index in (first, last))
        sums = values.cumsum(1)
        return np.abs(sums[sides, last] - sums[sides, first]) / np.abs(last - first).clip(1)

    support = compute_mean(lines.strength > 0, start, end)
    visibility = compute_mean(lines.is_visible, start, end).clip(MIN_SUPPORT)
    # If both neighbors of a side continue past it, that side is a shadow or a rule on the sheet.
    outward, threshold = np.sign(end - start), compute_mean(lines.strength, start, end) / 3
    overshoots_end = compute_mean(lines.strength, end + 8 * outward, end + 24 * outward) > threshold
    overshoots_start = (
        compute_mean(lines.strength, start - 8 * outward, start - 24 * outward) > threshold
    )
    is_inner = np.roll(overshoots_end, 1, 1) & np.roll(overshoots_start, -1, 1)
    is_valid = is_convex(corners) & ((support > MIN_SUPPORT * visibility) & ~is_inner).all(1)
    return is_valid * (np.abs(end - start) * (3 * support - 2 * visibility)).sum(1)


def _refine_corners(lines: Lines, sides: Array, corners: Array) -> Array:
    """Fit each side to the edge along its whole length, and intersect the sides again."""
    ends = lines.project_points(sides, np.stack([corners, np.roll(corners, -1, 0)]))
    fits = []
    for side, (first, last) in zip(sides, np.sort(ends.T), strict=True):
        samples = first + np.flatnonzero(lines.strength[side, first : last + 1])
        points = lines.origin[side] + np.outer(samples - lines.extent, lines.direction[side])
        points += np.outer(lines.offset[side, samples], _get_normal(lines.direction[side]))
        fits.append(cv2.fitLine(points.astype(np.float32), cv2.DIST_L1, 0, 0.01, 0.001).ravel())
    return _intersect_sides(np.array(fits, float)[:, 2:], np.array(fits, float)[:, :2])


def _is_printed_frame(rgb: Floats, background: Floats, corners: Array) -> bool:
    """Return whether `corners` outline a picture, table or shadow on a page that surrounds it."""
    polygon = corners[:, ::-1].round().astype(np.int32)
    inside = cv2.fillConvexPoly(np.zeros(rgb.shape[:2], np.uint8), polygon, 1) > 0
    outside = ~dilate_mask(inside, SEARCH_RADIUS)
    if not outside.any():
        return False
    brightness = average_channels(background)
    margin = inside & dilate_mask(outside, 4 * SEARCH_RADIUS)
    step = np.median(brightness[margin]) - np.median(brightness[outside])
    density = find_writing(rgb)[0][outside].mean() / MIN_WRITING_DENSITY
    # Print is darker than its page, so even a caption counts. A dark desk may be textured.
    return bool(density > np.interp(step / STROKE_CONTRAST, [-0.25, 0, 1], [0.1, 2, 25]))
