"""`process_stack`: the only choice among eager, lazy, series and chunked execution."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from napari_deshadow.core import limits, windowed
from napari_deshadow.core.nodata import copy_nodata_mask
from napari_deshadow.core.request import RemovalRequest
from napari_deshadow.core.stack import Stack
from napari_deshadow.core.types import (
    Array,
    Index,
    Progress,
    Window,
    get_full_window,
    ignore_progress,
    is_lazy,
    split_window,
)
from napari_deshadow.pipeline.compositing import apply_correction
from napari_deshadow.pipeline.execution.frames import FrameSource, StageCache
from napari_deshadow.pipeline.execution.prompts import create_mask_reader
from napari_deshadow.pipeline.predictor import Predictor
from napari_deshadow.pipeline.provenance import build_record
from napari_deshadow.pipeline.result import Result
from napari_deshadow.pipeline.straightening import resolve_corners, straighten_result


def process_stack(
    stack: Stack,
    request: RemovalRequest,
    predictor: Predictor,
    *,
    cache: StageCache | None = None,
    progress: Progress | None = None,
) -> Result:
    """Correct every plane, and then straighten it if `request` asks for that."""
    corners = resolve_corners(stack, request)
    result = correct_stack(stack, request, predictor, cache=cache, progress=progress)
    return straighten_result(result, stack, corners)


def correct_stack(
    stack: Stack,
    request: RemovalRequest,
    predictor: Predictor,
    *,
    cache: StageCache | None = None,
    progress: Progress | None = None,
) -> Result:
    """Select, estimate and apply for every plane. The arrays are lazy if `stack` is.

    With `cache`, a request that differs from the last only in its adjustments reruns only apply.
    """
    frames = cache.get_frames(stack, request, predictor) if cache else None
    frames = frames or FrameSource(stack, request, predictor)
    stack, options, heal = frames.stack, request.options, request.adjustments.heal
    read_heal = None if heal is None else create_mask_reader(stack, heal)
    adjustments = replace(request.adjustments, heal=None)
    sites = list(predictor.model.idb.sabs) if options.sab_masks else []

    def process_window(index: Index, window: Window, progress: Progress) -> list[Array]:
        plane, frame = stack.get_plane(index), frames.get_frame(index)
        correction = frame.get_correction(stack.get_band(index), progress)
        plane_adjustments = adjustments
        if read_heal and frames.includes_plane(index):
            plane_adjustments = replace(adjustments, heal=read_heal(stack.get_frame_index(index)))
        result = apply_correction(plane, correction, frame.selection, plane_adjustments, window)
        mask = frame.selection.read_mask(window)
        if options.page and not correction.get_patches(window):  # nothing was changed
            mask[...] = False
        sab_masks = (result.sab_masks.get(x, np.zeros(mask.shape, np.float32)) for x in sites)
        pixels = result.pixels if stack.has_channels else result.pixels[..., 0]
        return [pixels, mask, result.soft_mask, *sab_masks]

    layouts = [(stack.data.shape[len(stack.shape) :], stack.data.dtype), ((), bool)]
    layouts += [((), np.float32)] * (1 + len(sites))
    image, *masks = map_windows(stack, process_window, layouts, progress)
    if stack.has_trailing_bands:
        image = np.moveaxis(image, -3, -1)
    mask, soft_mask, *sab_masks = map(stack.merge_band_masks, masks)
    return Result(
        copy_nodata_mask(image, stack.input_data),
        soft_mask,
        mask,
        str(predictor.device),
        dict(zip(sites, sab_masks, strict=True)),
        build_record(request, predictor.source),
    )


def select_stack(frames: FrameSource, progress: Progress | None = None) -> Any:
    """Run only the select stage, and return the mask of every plane."""
    [mask] = map_windows(
        frames.stack,
        lambda index, window, _: [frames.get_frame(index).selection.read_mask(window)],
        [((), bool)],
        progress,
    )
    return frames.stack.merge_band_masks(mask)


def map_windows(
    stack: Stack,
    compute: Callable[[Index, Window, Progress], Sequence[Array]],
    layouts: Sequence[tuple[tuple[int, ...], Any]],
    progress: Progress | None = None,
) -> Sequence[Any]:
    """Assemble each output of `compute`, whose channel axes and dtype are in `layouts`."""
    report, full_window = progress or ignore_progress, get_full_window(stack.plane_shape)
    report(0.0)
    windows = [full_window]
    if limits.is_large(stack.plane_shape):
        windows = list(split_window(full_window, windowed.TILE_SIZE))
    outputs: Sequence[Any]
    if is_lazy(stack.data):
        from napari_deshadow.pipeline.execution.lazy import create_lazy_stacks

        outputs = create_lazy_stacks(
            lambda index, window: compute(index, window, ignore_progress),
            stack.shape,
            layouts,
            windowed.TILE_SIZE if stack.is_chunked else None,
        )
    elif len(windows) == 1 and not stack.leading_shape:
        outputs = compute((), full_window, report)
    else:
        outputs = [np.zeros((*stack.shape, *channels), dtype) for channels, dtype in layouts]
        tasks = list(product(np.ndindex(stack.leading_shape), windows))
        for done_count, (index, window) in enumerate(tasks):

            def report_task(fraction: float, done_count: int = done_count) -> None:
                report((done_count + fraction) / len(tasks))

            report_task(0)
            for output, block in zip(outputs, compute(index, window, report_task), strict=True):
                output[(*index, *window)] = block
    report(1.0)
    return outputs
