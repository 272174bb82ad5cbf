"""Page mode: light a sheet or a board evenly, make paper white, and preserve what is printed.

Bare paper shows the light that falls on it. `page_paper` finds it, `page_light` continues that
light over everything else, and `page_fills` refines it where print has one color.
"""

import math

import cv2
import numpy as np

from napari_deshadow.core.morphology import dilate_mask
from napari_deshadow.core.options import RemovalOptions
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.request import Prompts
from napari_deshadow.core.resampling import downsample_mean, resize_array
from napari_deshadow.core.types import Floats, Mask, Progress, get_full_window
from napari_deshadow.models.fields import OFFSET
from napari_deshadow.pipeline.correction import Correction, GainPatch
from napari_deshadow.pipeline.detection.detector import ShadowDetector
from napari_deshadow.pipeline.estimation.page_edges import (
    MIN_STEP,
    SEAM_RADIUS,
    average_channels,
    measure_print_edge_width,
    remove_strokes,
)
from napari_deshadow.pipeline.estimation.page_fills import refine_over_fills
from napari_deshadow.pipeline.estimation.page_light import (
    interpolate_illumination,
)
from napari_deshadow.pipeline.estimation.page_paper import (
    MIN_WRITING_DENSITY,
    compute_centrality,
    find_paper,
    find_writing,
    is_page,
)
from napari_deshadow.pipeline.estimation.shadows import estimate_shadow_correction
from napari_deshadow.pipeline.inpainting import find_nodata, inpaint_field
from napari_deshadow.pipeline.predictor import Predictor
from napari_deshadow.pipeline.selection import select_shadows

WORKING_SIDE = 800
"""The gain is estimated on at most this many pixels squared."""
MIN_BLANK_PAPER_LEVEL = 0.45
MAX_BLANK_PAPER_HUE_SIGMA = 0.15
"""A surface with no writing that is darker, or varies more in log(red / blue), is not paper."""


def estimate_page_correction(
    plane: Plane, options: RemovalOptions, predictor: Predictor, progress: Progress
) -> Correction:
    """Return the page's gain; the soft mask is the depth below the best-lit paper.

    A plane that shows no page, such as a full-page photo, has its detected shadows removed.
    """
    scale = math.ceil(math.sqrt(math.prod(plane.shape)) / WORKING_SIDE)
    rgb, is_missing = plane.downsample(scale)
    if (nodata := find_nodata(rgb, is_missing)).all():
        return Correction()
    log_gain = estimate_page_gain(inpaint_field(rgb, nodata) if nodata.any() else rgb)
    progress(0.5)
    if log_gain is None:
        options = options.replace(page=False)
        detector = ShadowDetector(plane, predictor if options.method == "learned" else None)
        selection = select_shadows(plane, Prompts(), options, detector)
        return estimate_shadow_correction(plane, selection, options, predictor, progress)
    depth = average_channels(log_gain)
    low, high = np.percentile(depth[::4, ::4], [5, 98]).tolist()
    soft_mask = ((depth - low) / max(high - low, 0.2)).clip(0, 1)
    window, has_black_border = get_full_window(plane.shape), bool((nodata & ~is_missing).any())
    patch = GainPatch(window, scale, log_gain, soft_mask, scale, preserves_black=has_black_border)
    return Correction((patch,), device=str(predictor.device))


def estimate_page_gain(rgb: Floats) -> Floats | None:
    """Return the log gain for gamma-encoded `rgb` in 0..1, or None if it shows no page."""
    dark_writing, light_writing = find_writing(rgb)
    centrality = compute_centrality(rgb.shape)
    dark_density, light_density = (
        np.average(strokes, weights=centrality) for strokes in (dark_writing, light_writing)
    )
    # A chalkboard is a page in negative, except that it keeps its own color.
    is_chalkboard = light_density > max(2 * dark_density, MIN_WRITING_DENSITY)
    polarity, writing = (-1, light_writing) if is_chalkboard else (1, dark_writing)
    log_image = polarity * np.log(rgb + np.float32(OFFSET))
    background = remove_strokes(log_image)
    noise = cv2.exp(-polarity * average_channels(background)) * _measure_noise(rgb)
    contrast = average_channels(background - log_image)
    edge_width = measure_print_edge_width(contrast)
    paper, print_edges, tables = find_paper(background, contrast, writing, noise, edge_width)
    if not is_page(paper, writing):
        return None
    background = _remove_grain_bias(background, log_image)
    samples = polarity * background[paper][::16]
    paper_color = np.percentile(_decode_log(samples), 90, axis=0)
    is_uniform = np.std(samples[:, 0] - samples[:, 2]) < MAX_BLANK_PAPER_HUE_SIGMA
    looks_blank = is_uniform and paper_color.max() >= MIN_BLANK_PAPER_LEVEL
    if not looks_blank and writing[paper].mean() < MIN_WRITING_DENSITY:
        return None

    light = interpolate_illumination(background, paper, print_edges, tables)
    flattened = log_image - light
    reflectance = _remove_grain_bias(remove_strokes(flattened), flattened)
    correction, fills = refine_over_fills(reflectance, light, paper, tables, noise, edge_width)
    scale = np.reciprocal(_decode_log(polarity * (light + correction)))
    surface = _decode_log(polarity * background)
    if is_chalkboard:
        scale *= paper_color
    else:
        _preserve_picture_colors(scale, surface * scale, paper, fills, paper_color)
    # The gain applies to x + OFFSET, which would lift and tint dark print in a shadow.
    darkening = cv2.blur(average_channels(rgb), (3, 3)) / average_channels(surface)
    level = surface * np.minimum(darkening, 1)[..., None]
    return np.log((level * scale + OFFSET) / (level + OFFSET))


def _decode_log(log_image: Floats) -> Floats:
    return np.maximum(np.exp(log_image) - OFFSET, 1 / 255)


def _measure_noise(rgb: Floats) -> float:
    """Return the standard deviation of the noise, from the quietest quarter of the pixels."""
    gray = average_channels(rgb)
    return float(np.percentile(np.abs(gray - cv2.blur(gray, (3, 3)))[::2, ::2], 25)) / 0.3


def _remove_grain_bias(background: Floats, log_image: Floats) -> Floats:
    """Lower `background`, which follows the maxima of the texture, to the mean between strokes."""
    residual = log_image - background
    is_blank = ~dilate_mask(np.minimum.reduce(cv2.split(residual)) < -4 * MIN_STEP, 1)
    weight = is_blank.astype(np.float32)[..., None]
    coverage = downsample_mean(weight, 8)
    bias = inpaint_field(
        downsample_mean(residual * weight, 8) / (coverage + 1e-6), coverage[..., 0] < 0.1
    )
    return background + resize_array(bias, background.shape)


def _preserve_picture_colors(
    scale: Floats, balanced: Floats, paper: Mask, fills: Mask, paper_color: Floats
) -> None:
    """Undo the white balance in `scale`, in place, for pictures that lack the paper's tint.

    A lamp tints a picture as it tints the paper, but a photo on yellowed paper is not yellowed.
    Each picture takes the fraction of the tint that leaves most of its pixels gray, without
    exceeding white.
    """
    tint = np.log(paper_color / paper_color.max())
    if tint.min() > -2 * MIN_STEP:
        return
    fractions = np.linspace(0, 1, 11)
    _, holes, stats, _ = cv2.connectedComponentsWithStats((~paper).view(np.uint8))
    for label in 1 + np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] > 0.005 * paper.size):
        hole = holes == label
        texture = hole & ~dilate_mask(fills | paper, SEAM_RADIUS)
        if texture.sum() < hole.sum() / 10:
            continue
        candidates = np.log(balanced[texture][::7]) + fractions[:, None, None] * tint
        gray_fraction = (np.ptp(candidates, axis=-1) < 2 * MIN_STEP).mean(-1)
        clipped_fraction = (candidates.max(-1) > 2 * MIN_STEP).mean(-1)
        fraction = fractions[np.argmax(gray_fraction - 10 * clipped_fraction - 0.1 * fractions)]
        # The hole includes a rim of paper, which must stay white.
        is_print = (np.abs(np.log(balanced[hole])).max(-1) / (3 * MIN_STEP) - 1).clip(0, 1)
        scale[hole] *= np.exp(fraction * is_print[:, None] * tint)
