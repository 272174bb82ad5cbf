"""Write a batch's results, soft masks, detected masks or PDF under the output policy."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_deshadow.batch.outcome import Outcome
from napari_deshadow.batch.removal import PhotoProcessor
from napari_deshadow.batch.runner import Batch
from napari_deshadow.core.atomic import write_atomically
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.export import ExportOptions
from napari_deshadow.core.photo import Photo
from napari_deshadow.core.types import Progress, is_lazy
from napari_deshadow.io.discovery import format_paths
from napari_deshadow.io.formats import FORMATS, detect_format
from napari_deshadow.io.outputs import (
    ProtectedPaths,
    SaveStatus,
    check_output,
    get_output_name,
    save_file,
    save_result,
)
from napari_deshadow.io.pdf import PdfWriter
from napari_deshadow.io.photos import read_photo, save_pixels, write_soft_mask
from napari_deshadow.pipeline.api import detect_shadows

_SOFT_MASK_SUFFIX = "_soft_mask.png"


def write_results(
    batch: Batch, processor: PhotoProcessor, export: ExportOptions, soft_masks: bool
) -> Outcome:
    """Write one image for each photo, and with `soft_masks` its soft mask."""
    companion_suffix = _SOFT_MASK_SUFFIX if soft_masks else ""
    batch.plan_outputs(partial(get_output_name, export=export), companion_suffix)
    protected_paths = ProtectedPaths([*batch.photos, *processor.mask_paths])

    def write_outputs(path: Path, progress: Progress) -> bool:
        output_path = batch.get_output_path(path)
        get_photo = cache(partial(read_photo, path, lazy=True))
        needs_result = check_output(output_path, batch.if_exists, protected_paths)
        outdated_sha256 = (
            None if needs_result else processor.saved_marks.check_outdated(path, output_path)
        )
        mask_path, mask_if_exists = None, "replace" if outdated_sha256 else batch.if_exists
        if soft_masks:
            mask_path = output_path.with_name(output_path.stem + _SOFT_MASK_SUFFIX)
            mask_path = _adapt_mask_suffix(mask_path, path, get_photo)
            if not check_output(mask_path, mask_if_exists, protected_paths):
                mask_path = None
        if not (needs_result or outdated_sha256 or mask_path):
            return False
        photo, result = processor.process_photo(path, get_photo(), progress)
        status = save_result(
            result,
            photo,
            output_path,
            if_exists=batch.if_exists,
            expected_sha256=outdated_sha256,
            export=export,
        )
        if status == SaveStatus.WRITTEN:
            processor.record_output(path, get_photo(), output_path)
        if mask_path is None:
            return status == SaveStatus.WRITTEN
        write_mask = partial(write_soft_mask, mask_path, result.soft_mask, max_size=export.max_size)
        mask_status = save_file(
            lambda overwrite: write_mask(overwrite=overwrite), mask_path, if_exists=mask_if_exists
        )
        return SaveStatus.WRITTEN in (status, mask_status)

    return batch.process_photos(write_outputs)


def write_document(batch: Batch, processor: PhotoProcessor, paper: str | None) -> Outcome:
    """Write all results as one PDF. If any input fails, raise instead of omitting its page."""
    output_path, writer = batch.output_path, PdfWriter(batch.output_path.stem, paper)
    if output_path.exists() and batch.if_exists == "error":
        raise InputError(f"{output_path} exists. Use --overwrite to replace it.")
    if output_path.exists() and batch.if_exists == "skip":
        for path in batch.photos:
            processor.saved_marks.check_outdated(path, output_path)
        return replace(batch.outcome, skipped=list(batch.photos))

    def add_pages(path: Path, progress: Progress) -> bool:
        photo, result = processor.process_photo(path, read_photo(path), progress)
        writer.add_photo(replace(photo, pixels=result.image))
        return True

    if failed := batch.process_photos(add_pages).failed:
        raise InputError(f"{output_path} was not written, as it would lack {format_paths(failed)}.")
    with write_atomically(output_path, batch.if_exists == "replace") as temporary_path:
        writer.save_document(temporary_path)
    return batch.outcome


def write_detected_masks(batch: Batch, options: dict[str, Any]) -> Outcome:
    """Write each photo's mask from `detect_shadows` with `options`, as 0 and 255."""
    batch.plan_outputs(lambda path: f"{path.stem}.png")
    protected_paths = ProtectedPaths(batch.photos)

    def write_mask(path: Path, progress: Progress) -> bool:
        get_photo = cache(partial(read_photo, path, lazy=True))
        output_path = batch.get_output_path(path)
        if not batch.is_single_file:
            output_path = _adapt_mask_suffix(output_path, path, get_photo)

        def detect_and_write(overwrite: bool) -> None:
            mask = detect_shadows(get_photo(), progress=progress, **options)
            save_pixels(output_path, mask * np.uint8(255), rgb=False, overwrite=overwrite)
            if not mask.any():
                batch.outcome.no_shadow.append(path)

        status = save_file(
            detect_and_write,
            output_path,
            if_exists=batch.if_exists,
            protected_paths=protected_paths,
        )
        return status == SaveStatus.WRITTEN

    return batch.process_photos(write_mask)


def resolve_export_options(batch: Batch, export: ExportOptions) -> ExportOptions:
    """Take the format from a single output file's suffix, and reject options that cannot apply."""
    if batch.is_pdf:  # it has no metadata, so `strip_location` holds already
        for name in ("format", "quality", "max_size"):
            if getattr(export, name) is not None:
                raise InputError(f"{name} does not apply to a PDF, such as {batch.output_path}.")
    if batch.is_single_file:
        suffix_format = FORMATS[batch.output_path.suffix.lower()].lower()
        if export.format not in (None, suffix_format):
            raise InputError(f"format={export.format!r} contradicts the name {batch.output_path}.")
        export = export.replace(format=suffix_format)
    if export.quality and export.format in ("png", "tiff", "bmp"):
        raise InputError(f"quality does not apply to {export.format}, which is lossless.")
    return export


def _adapt_mask_suffix(mask_path: Path, photo_path: Path, get_photo: Callable[[], Photo]) -> Path:
    """Use .tif for a multi-page or streamed TIFF. Photos in other formats are not decoded."""
    if photo_path.is_file() and detect_format(photo_path) == "TIFF":
        photo = get_photo()
        if photo.is_multipage or is_lazy(photo.pixels):
            return mask_path.with_suffix(".tif")
    return mask_path
