"""Split a mask into inference windows, so that the network sees each shadow at its own scale."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from napari_deshadow.core import limits
from napari_deshadow.core.morphology import measure_components
from napari_deshadow.core.resampling import downsample_mask
from napari_deshadow.core.types import (
    Array,
    Floats,
    Mask,
    Window,
    downscale_window,
    get_full_window,
    get_window_shape,
    intersect_windows,
    offset_window,
    pad_window,
    upscale_window,
)
from napari_deshadow.core.windowed import PlaneMask

WORKING_SIDE = 370
"""The network's input has at most this many pixels squared."""
MAX_SMALL_SIZE = 384
"""If many shadows are up to this many pixels long, each gets an input of `SMALL_SIDE`."""
SMALL_SIDE = 64
WINDOW_BUDGET = 6
"""Larger shadows share the network time of this many full-size inputs."""
MAX_WINDOWS = 4000
"""Per 100 megapixels or part thereof. The rest of the mask shares one window."""
MAX_DOUBLINGS = 3
MAX_UPSAMPLER_PIXELS = 9_000_000
"""The upsampler's largest output. From there, the gain is upsampled bilinearly."""
MAX_REFINED_SCALE = 4
"""On a large plane, each tile's gain is upsampled further when it is applied, to this scale."""
MAX_DISTANCE = 0.05
"""As a fraction of the long side: no pixel farther from the mask changes."""
_MIN_WINDOW_SIDE = 256
SMALL_CELL_SIZE = 4


@dataclass(frozen=True, eq=False)
class InferenceWindow:
    region: Window
    factor: int
    """`region` is downsampled by this for the upsampler's output."""
    doublings: int
    """It is halved this many more times for the IDB."""
    max_distance: float
    """How many pixels beyond the mask may change."""
    cell_size: int = 1
    owned_cells: Mask | None = None
    """The blocks of `cell_size` pixels that hold this window's shadows; None for all."""
    blend_weight: Floats | None = None
    """For an overlapping tile, its fraction of the correction in each of those blocks."""

    @property
    def step(self) -> int:
        """Plane pixels per IDB pixel, along each axis."""
        return int(self.factor * 2**self.doublings)


def choose_scale(
    shape: tuple[int, ...], region: Window, side: float, upsampler_pixels: float
) -> tuple[int, int]:
    """Return the `factor` and `doublings` at which `region` fits `side` pixels squared."""
    rows, columns = get_window_shape(region)
    if is_refined := limits.is_large(shape):
        upsampler_pixels /= 4
    # A strip thinner than the network's smallest input is padded to that, which costs as much.
    step = max(1.0, math.sqrt(rows * columns) / side, max(rows, columns) * 32 / side**2)
    max_doublings = min(MAX_DOUBLINGS, max(1, int(math.log2(math.sqrt(upsampler_pixels) / side))))
    choices = [(math.ceil(step / 2**n), n) for n in range(max_doublings + 1)]
    # More doublings give sharper edges, unless rounding then shrinks the IDB's input too much.
    min_step = min(factor * 2**n for factor, n in choices)
    factor, doublings = min((x, n) for x, n in choices if x * 2**n <= 1.35 * min_step)
    multiple = 2 ** count_refinements(factor) if is_refined else 1
    return math.ceil(factor / multiple) * multiple, doublings


def count_refinements(scale: int) -> int:
    """Return how many doublings take a gain from `scale` to at most `MAX_REFINED_SCALE`."""
    return max(0, math.ceil(math.log2(scale / MAX_REFINED_SCALE)))


def plan_whole_frame(shape: tuple[int, ...]) -> InferenceWindow:
    region = get_full_window(shape)
    scale = choose_scale(shape, region, WORKING_SIDE, MAX_UPSAMPLER_PIXELS)
    return InferenceWindow(region, *scale, MAX_DISTANCE * max(shape))


def get_cell_size(shape: tuple[int, ...]) -> int:
    """Return the block size of the grid on which a mask is split into components."""
    side = math.sqrt(math.prod(shape))
    return min(math.ceil(side / 1024), max(10, math.ceil(side / 2048)))


class _Components:
    """The connected components of `grid`, whose corner is at cell `origin`. 0 is the background."""

    def __init__(
        self, grid: Mask, cell_size: int, shape: tuple[int, ...], origin: tuple[int, int] = (0, 0)
    ) -> None:
        self.shape, self.cell_size = shape, cell_size
        self.labels, starts, stops = measure_components(grid)
        self.starts, self.stops = (starts + origin) * cell_size, (stops + origin) * cell_size
        self.sizes, self.count = (self.stops - self.starts).max(1), len(starts)
        rows, columns = (slice(x, x + size) for x, size in zip(origin, grid.shape, strict=True))
        self._cells = rows, columns

    def get_labels(self, region: Window) -> Array:
        """Return the labels of the cells of `region`; 0 outside the grid."""
        cells = downscale_window(region, self.cell_size)
        labels = np.zeros(get_window_shape(cells), self.labels.dtype)
        if overlap := intersect_windows(cells, self._cells):
            labels[offset_window(overlap, cells)] = self.labels[offset_window(overlap, self._cells)]
        return labels

    def plan_small_window(self, label: int) -> InferenceWindow:
        """Return a window whose region and scale depend on this component alone."""
        size, cell_size = int(self.sizes[label]), self.cell_size
        step = 1 if size <= 0.6 * SMALL_SIDE else 2 * math.ceil(size / (1.2 * SMALL_SIDE))
        side, center = step * SMALL_SIDE, (self.starts[label] + self.stops[label]) // 2
        starts = np.clip(center - side // 2, 0, np.maximum(0, np.subtract(self.shape, side)))
        rows, columns = (
            slice(start, size if size - start < side + cell_size else start + side)
            for start, size in zip(
                (starts // cell_size * cell_size).tolist(), self.shape, strict=True
            )
        )
        scale = max(1, step // 2), int(step > 1)
        max_distance = min(MAX_DISTANCE * max(self.shape), 0.2 * side)
        owned_cells = self.get_labels((rows, columns)) == label
        return InferenceWindow((rows, columns), *scale, max_distance, cell_size, owned_cells)

    def find_fragments(self, group: Mask, candidates: Mask, max_distance: float) -> Mask:
        """Return the `candidates` within `max_distance` pixels of a component in `group`."""
        is_close = np.zeros_like(group)
        if (candidates & ~group).any():
            box = pad_window(self.get_box(group), int(1.1 * max_distance) + 1, self.shape)
            labels = self.get_labels(box)
            distance = cv2.distanceTransform((~group[labels]).view(np.uint8), cv2.DIST_L2, 3)
            is_close[labels[distance < max_distance / self.cell_size]] = True
        return is_close & candidates

    def get_box(self, group: Mask) -> Window:
        (top, left), (bottom, right) = self.starts[group].min(0), self.stops[group].max(0)
        return slice(int(top), int(bottom)), slice(int(left), int(right))

    def add_context(self, box: Window, margin: float) -> Window:
        """Return `box` plus `margin`, shifted inside the plane and aligned to the cells."""
        spans = []
        for span, size in zip(box, self.shape, strict=True):
            length = min(size, max(span.stop - span.start + 2 * margin, _MIN_WINDOW_SIDE))
            start = int(np.clip((span.start + span.stop - length) / 2, 0, size - length))
            spans.append(slice(start, math.ceil(start + length)))
        cells = downscale_window((spans[0], spans[1]), self.cell_size)
        return upscale_window(cells, self.cell_size, self.shape)


def plan_small_windows(mask: PlaneMask, region: Window) -> list[InferenceWindow]:
    """Return the windows that intersect `region`, for a `mask` that holds only small shadows."""
    cells = downscale_window(pad_window(region, 2 * MAX_SMALL_SIZE, mask.shape), SMALL_CELL_SIZE)
    padded = upscale_window(cells, SMALL_CELL_SIZE, mask.shape)
    grid, origin = downsample_mask(mask[padded], SMALL_CELL_SIZE), (cells[0].start, cells[1].start)
    components = _Components(grid, SMALL_CELL_SIZE, mask.shape, origin)
    windows = map(components.plan_small_window, range(1, components.count))
    return [window for window in windows if intersect_windows(window.region, region)]


def plan_windows(mask: PlaneMask) -> tuple[list[InferenceWindow], list[InferenceWindow]]:
    """Return the windows of the large shadows, largest first, and those of the small ones.

    A large shadow's window also takes the neighbors that its scale resolves.
    """
    shape, pixel_count, cell_size = mask.shape, math.prod(mask.shape), get_cell_size(mask.shape)
    components = _Components(downsample_mask(mask, cell_size), cell_size, shape)
    starts, stops, sizes = components.starts, components.stops, components.sizes
    max_windows = MAX_WINDOWS * math.ceil(pixel_count / 1e8)
    dominant_size = 0.2 * max(shape) if pixel_count < 2**20 else math.inf
    pending = np.arange(components.count) > 0
    groups: list[tuple[Window, Mask, float]] = []
    small_windows: list[InferenceWindow] = []
    while pending.any():
        largest = int(np.argmax(sizes * pending))
        is_small = sizes[largest] <= min(MAX_SMALL_SIZE, dominant_size)
        if is_small and not small_windows and pending.sum() > WINDOW_BUDGET:
            labels = np.argsort(-sizes * pending, kind="stable")[: min(pending.sum(), max_windows)]
            small_windows, pending[labels] = list(map(components.plan_small_window, labels)), False
            continue
        size = max(float(sizes[largest]), 0.4 * _MIN_WINDOW_SIDE)
        step = min(2.5 * size, math.sqrt(pixel_count)) / WORKING_SIDE
        gap = np.maximum(starts - stops[largest], starts[largest] - stops).max(1)
        is_resolved = (sizes >= 32 * step) | (step <= 3)
        group = (np.arange(components.count) == largest) | pending & is_resolved & (
            gap < 0.5 * size
        )
        group |= components.find_fragments(group, pending & (gap < 0.1 * size), 0.06 * size)
        if small_windows or len(groups) == max_windows or size > dominant_size:
            group = pending.copy()
        pending &= ~group
        region = components.add_context(components.get_box(group), 0.75 * size)
        owned_cells = group[components.get_labels(region)]
        groups.append((region, owned_cells, min(MAX_DISTANCE * max(shape), 0.5 * size)))
    fraction = min(1.0, WINDOW_BUDGET / max(1, len(groups)))
    budget: tuple[float, float] = WORKING_SIDE, MAX_UPSAMPLER_PIXELS
    large_windows = []
    for region, owned_cells, max_distance in groups:
        owned = owned_cells if len(groups) > 1 or small_windows else None
        scale = choose_scale(shape, region, *budget)
        large_windows.append(InferenceWindow(region, *scale, max_distance, cell_size, owned))
        side = max(2 * SMALL_SIDE, WORKING_SIDE * math.sqrt(fraction))
        budget = side, MAX_UPSAMPLER_PIXELS * fraction / 8
    return large_windows, small_windows
