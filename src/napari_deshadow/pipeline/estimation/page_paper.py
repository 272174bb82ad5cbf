"""Decide which regions of a page are bare paper, lit or shadowed.

Print has edges as sharp as the camera allows. A shadow has a penumbra, enters from outside the
sheet and continues over writing. The paper is every region that can be reached from the main one
without crossing a printed edge.
"""

import cv2
import numpy as np
from scipy import sparse

from napari_deshadow.core.morphology import dilate_mask
from napari_deshadow.core.types import Array, Floats, Mask
from napari_deshadow.pipeline.estimation.page_edges import (
    MIN_STEP,
    SEAM_RADIUS,
    STROKE_CONTRAST,
    Boundaries,
    average_channels,
    compute_region_means,
    find_rectangles,
    get_stroke_width,
    label_regions,
    measure_boundaries,
)

ENCLOSED_PENUMBRA_WIDTH = 1.75
"""In printed edge widths: a wider edge is a penumbra wherever it lies."""
OPEN_PENUMBRA_WIDTH = 1.45
"""The same for a region that extends beyond the sheet."""
LONG_EDGE = 40
"""In pixels. A shorter boundary may be texture, and is weak evidence of print."""
MAX_CELL_AREA = 0.03
"""As a fraction of the image. A larger rectangle may be the sky of a picture."""
MIN_WRITING_DENSITY = 0.002
"""The fraction of a surface that strokes must cover for it to count as written on."""


def find_writing(rgb: Floats) -> tuple[Mask, Mask]:
    """Return the dark strokes and the light strokes that lie on a uniform surface."""
    gray = cv2.convertScaleAbs(average_channels(rgb), alpha=255)
    width = get_stroke_width(gray.shape)
    kernel = np.ones((width, width), np.uint8)
    median = np.log(cv2.medianBlur(gray, width) + np.float32(16))
    contrast, above, below = (
        np.log(image + np.float32(16)) - median
        for image in (
            gray,
            cv2.morphologyEx(gray, cv2.MORPH_CLOSE, kernel),
            cv2.morphologyEx(gray, cv2.MORPH_OPEN, kernel),
        )
    )
    return (
        -contrast > np.maximum(STROKE_CONTRAST, 4 * above),
        contrast > np.maximum(STROKE_CONTRAST, -4 * below),
    )


def compute_centrality(shape: tuple[int, ...]) -> Floats:
    """Return a weight that is 1 at the center of the frame and small at its border."""
    return np.outer(*(1 - np.linspace(-0.9, 0.9, n, dtype=np.float32) ** 2 for n in shape[:2]))


def find_paper(
    background: Floats, contrast: Floats, writing: Mask, noise: Floats, print_edge_width: float
) -> tuple[Mask, Mask, Mask]:
    """Return the bare paper, the outlines of the printed regions, and the tables."""
    labels = label_regions(background, noise)
    # A deep penumbra that crosses text is a wide band of edges.
    boundaries = measure_boundaries(background, labels, contrast > STROKE_CONTRAST, 6 * SEAM_RADIUS)
    width = boundaries.width / print_edge_width
    step = boundaries.step
    # Either cue below makes up for a narrower penumbra.
    crosses_writing = np.minimum(boundaries.stroke_density / 0.05, 1)
    is_curved = np.minimum(2 * (1 - boundaries.straightness), 1) ** 2
    min_width = OPEN_PENUMBRA_WIDTH - (crosses_writing + is_curved) / 4
    min_width[boundaries.straightness < 0.25] -= 0.45  # print rarely crosses the border in an arc
    is_penumbra = boundaries.has_shadow_color & (width > min_width)
    is_continuous = (np.abs(step).max(-1) < MIN_STEP * (1 + crosses_writing)) | (
        width > ENCLOSED_PENUMBRA_WIDTH
    )

    at_border = np.zeros(labels.max() + 1, bool)
    at_border[get_border_values(labels)] = True
    seed = _select_seed(background, labels, writing, boundaries, at_border)
    paper = _propagate_paper_labels(seed, boundaries, is_continuous, is_penumbra, at_border)[labels]
    paper &= labels > 0
    seams = ~dilate_mask(~dilate_mask(paper, SEAM_RADIUS), SEAM_RADIUS)
    paper |= seams & ~dilate_mask((labels > 0) & ~paper, SEAM_RADIUS)

    paper = _expand_holes(paper)

    def find_edges(is_selected: Mask) -> Mask:
        edges = np.zeros_like(paper)
        edges[tuple(boundaries.points[:, is_selected[boundaries.point_rows]])] = True
        return dilate_mask(edges, SEAM_RADIUS - 2)

    outlines = dilate_mask(paper, SEAM_RADIUS - 2) | find_edges(boundaries.length > LONG_EDGE)
    is_small = np.bincount(labels.ravel()) < MAX_CELL_AREA * labels.size
    cells = (find_rectangles(labels, boundaries) & is_small)[labels]
    holes = cv2.connectedComponents((~paper).view(np.uint8))[1]
    tables = (compute_region_means(holes, cells) > 0.15)[holes] & ~paper
    return paper, outlines & ~find_edges(is_penumbra & (width > 1.1)), tables


def _select_seed(
    background: Floats, labels: Array, writing: Mask, boundaries: Boundaries, at_border: Mask
) -> int:
    """Return the label of the region that is largest, most central, lightest and written on."""
    darkest_channel = np.minimum.reduce(cv2.split(background))
    weight = compute_centrality(labels.shape) * np.exp(3 * darkest_channel) * (0.01 + writing)
    seed = int(np.bincount(labels.ravel(), (weight * (labels > 0)).ravel()).argmax())
    # Print only darkens: a region inside a lighter margin is a panel. A lighter desk has no
    # writing, and reaches the border.
    areas = np.bincount(labels.ravel())
    is_written = compute_region_means(labels, writing) > MIN_WRITING_DENSITY
    is_margin = (areas > areas[seed] / 10) & (is_written | ~at_border)
    from_seed = boundaries.source == seed
    encloses = (
        from_seed
        & is_margin[boundaries.target]
        & (boundaries.step.mean(-1) > MIN_STEP)
        & (boundaries.length > boundaries.length[from_seed].sum() / 3)
    )
    return int(boundaries.target[encloses][0]) if encloses.any() else seed


def _propagate_paper_labels(
    seed: int, boundaries: Boundaries, is_continuous: Mask, is_penumbra: Mask, at_border: Mask
) -> Mask:
    """Return for each label whether it is paper. Each boundary votes with its length."""
    source, target, length = boundaries.source, boundaries.target, boundaries.length
    count = len(at_border)
    is_paper = np.arange(count) == seed
    # Regions that meet at a corner only share a few pixels, which must not decide.
    min_votes = np.minimum(np.bincount(target, length, count) / 4, 8 * SEAM_RADIUS)
    # A shadow that coincides with part of a printed edge must not outvote the rest of that edge.
    print_weight = -3 * np.minimum(length / LONG_EDGE, 1)
    while True:
        links = ~is_paper[source] & ~is_paper[target]
        graph = sparse.coo_array((length[links], (source[links], target[links])), (count, count))
        groups = sparse.csgraph.connected_components(graph, directed=False)[1]
        # A shadow enters from outside; a fill is enclosed by paper.
        is_open = np.isin(groups, groups[at_border])
        weight = np.where(is_continuous | is_penumbra & is_open[target], 1, print_weight)
        votes = np.bincount(target, weight * length * is_paper[source], count)
        votes[is_paper | (votes <= min_votes)] = 0
        if not votes.any():
            return is_paper
        is_paper |= votes > votes.max() / 2


def _expand_holes(paper: Mask) -> Mask:
    """Expand each hole to its convex hull, which covers the white parts of a picture or table."""
    hulls = np.zeros(paper.shape, np.uint8)
    contours, _ = cv2.findContours(paper.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    for contour in contours:
        if cv2.contourArea(contour, oriented=True) > 0:  # holes run clockwise
            cv2.fillConvexPoly(hulls, cv2.convexHull(contour), 1)
    return paper & (hulls == 0)


def is_page(paper: Mask, writing: Mask) -> bool:
    """Return whether `paper` is a sheet or a board, and not the sky or a wall in a photo."""
    contours, _ = cv2.findContours(paper.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return False
    hull_area = cv2.contourArea(cv2.convexHull(np.vstack(contours)))
    if hull_area < 0.03 * paper.size:
        return False
    density = writing[paper].mean() / MIN_WRITING_DENSITY
    is_convex = sum(map(cv2.contourArea, contours)) > 0.9 * hull_area
    is_whole_sheet = is_convex and not get_border_values(paper).any()
    spans_frame = hull_area > 0.85 * paper.size
    return bool(spans_frame or is_whole_sheet or density > (1 if is_convex else 10))


def get_border_values(image: Array) -> Array:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
