"""Measure how much of a shadow's boundary is still visible in a result, at native size.

The boundary is cut into segments. Along each, the error is averaged into one profile across the
boundary, which cancels noise and keeps a step, a rim or a tint. A blurred boundary would also
score well, so read the figure beside edge PSNR.
"""

from collections.abc import Iterator

import cv2
import numpy as np

SEGMENT_LENGTH, PROFILE_RADIUS = 0.025, 0.012
"""As fractions of the long side."""
VISIBLE_LEVELS = 4.0
"""A profile is visible if its range exceeds this plus the target's standard deviation there."""
MAX_PLAIN_DEVIATION = 4.0


def iterate_segments(mask: np.ndarray) -> Iterator[np.ndarray]:
    """Yield (x, y) sampling grids of shape (points along, points across, 2)."""
    length, radius = (round(x * max(mask.shape)) for x in (SEGMENT_LENGTH, PROFILE_RADIUS))
    offsets = np.arange(-radius, radius + 1, dtype=np.float32)[:, None]
    for contour in cv2.findContours(np.uint8(mask), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        if (count := len(contour)) < 3 * length:
            continue
        repeated = np.tile(np.float32(contour), (3, 1, 1))
        smooth = cv2.GaussianBlur(repeated, (1, 0), 0.1, sigmaY=length / 6)
        dx, dy = np.gradient(smooth, axis=0).T
        normals = (np.stack([dy, -dx]) / (np.hypot(dx, dy) + 1e-6)).T
        grids = (smooth + offsets * normals)[count : count + count // length * length]
        for grid in np.split(grids, count // length):
            if grid.min() >= 0 and (grid.max((0, 1)) < mask.shape[::-1]).all():
                yield np.ascontiguousarray(grid)


def classify_segments(
    image: np.ndarray, result: np.ndarray, target: np.ndarray, mask: np.ndarray
) -> list[tuple[bool, bool]]:
    """For each segment that is clearly visible in `image`, return (is_visible, is_plain)."""
    planes, rows = [np.float32(x) for x in (image, result, target)], []
    for grid in iterate_segments(mask):
        *strips, expected = (
            cv2.remap(x, grid, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for x in planes
        )
        deviation = expected.std((0, 1)).max()
        before, after = (np.ptp((x - expected).mean(0), axis=0).max() for x in strips)
        if before > 2 * (threshold := VISIBLE_LEVELS + deviation):
            rows.append((after > threshold, deviation < MAX_PLAIN_DEVIATION))
    return rows
