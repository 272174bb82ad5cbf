"""`remove_files` and `detect_files`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from napari_deshadow.batch import writing
from napari_deshadow.batch.outcome import Outcome
from napari_deshadow.batch.removal import PhotoProcessor
from napari_deshadow.batch.runner import Batch, ErrorCallback, PathLike
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.export import ExportOptions, FormatName
from napari_deshadow.core.options import RemovalOptions
from napari_deshadow.core.types import Progress


def remove_files(
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    mask: PathLike | None = None,
    detect_missing: bool = False,
    keep: PathLike | None = None,
    edits: PathLike | None = None,
    format: FormatName | None = None,
    quality: int | None = None,
    max_size: int | None = None,
    strip_location: bool = False,
    paper: str | None = None,
    soft_masks: bool = False,
    series: bool = False,
    recursive: bool = False,
    overwrite: bool = False,
    skip_existing: bool = False,
    progress: Progress | None = None,
    on_error: ErrorCallback | None = None,
    **options: Any,
) -> Outcome:
    """Remove the shadows from image files, as ``deshadow remove`` does.

    Each result keeps its photo's name and metadata. An input is never overwritten, and an error in
    one file does not stop the others.

    Parameters
    ----------
    inputs : path or sequence of paths
        Image files, directories or wildcard patterns.
    out : path
        The output directory; an image file, for a single photo; or a ``.pdf`` file, which gets
        every result as a page.
    mask : path, optional
        One mask file for all photos, or a directory of masks that are named like the photos. By
        default, shadows are detected.
    detect_missing : bool
        Detect the shadows of a photo that has no mask in `mask`, instead of failing it.
    keep : path, optional
        A file or directory, like `mask`, of the pixels that must not change. A keep mask that
        pairs with no photo is an error.
    edits : path, optional
        The directory of the viewer's saved marks; by default the output directory. A photo's marks
        and settings are replayed, and `mask`, `keep` and `options` take precedence over them.
    format : {"jpeg", "png", "tiff", "webp", "avif", "heic", "bmp"}, optional
        The output format. By default, each photo's own.
    quality : int, optional
        The quality of a lossy format, from 1 to 100.
    max_size : int, optional
        Downscale each result to at most this many pixels on its longer side.
    strip_location : bool
        Remove GPS data from EXIF and XMP.
    paper : {"A4", "Letter"}, optional
        The page size of a PDF.
    soft_masks : bool
        Also write each soft mask, as ``NAME_soft_mask.png``.
    series : bool
        Process each directory's photos, in natural order, as the frames of one series.
    recursive : bool
        Search subdirectories, and mirror them in `out`, `mask`, `keep` and `edits`.
    overwrite : bool
        Replace existing outputs. By default, an existing output fails its input.
    skip_existing : bool
        Skip the inputs whose outputs exist, unless those are older than the saved marks.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1. Raise from it to cancel.
    on_error : callable, optional
        Called with the message of each file that fails.
    **options
        The scalar options of `remove_shadows`, such as `strength`, `page`, `straighten`, `bands`,
        `model` and `device`.

    Returns
    -------
    Outcome
        The input paths by status: `done`, `skipped`, `failed` (a dict of error messages),
        `ignored`, `replayed`, `no_shadow`, `no_sheet` and `model_mismatches`. Its ``describe()``
        returns a summary.

    Examples
    --------
    >>> from napari_deshadow import write_photo
    >>> from napari_deshadow.sample import shadowed_photo
    >>> write_photo("horse.png", shadowed_photo().image)
    >>> outcome = remove_files("horse.png", "clean", format="jpeg", max_size=400)
    >>> print(outcome.describe())
    1 done, 0 skipped, 0 failed.
    """
    export = ExportOptions(
        format=format, quality=quality, max_size=max_size, strip_location=strip_location
    )
    mask_path, keep_path, edits_path = (None if x is None else Path(x) for x in (mask, keep, edits))
    mask_paths = [path for path in (mask_path, keep_path) if path]
    batch = Batch(inputs, out, recursive, overwrite, skip_existing, progress, on_error, mask_paths)
    export = writing.resolve_export_options(batch, export)
    if batch.is_pdf and soft_masks:
        raise InputError(f"soft_masks needs an output directory or image file, not the PDF {out}.")
    if paper and not batch.is_pdf:
        raise InputError(f"paper={paper!r} needs an output that ends in .pdf, not {out}.")
    processor = PhotoProcessor(
        batch, mask_path, keep_path, edits_path, detect_missing, series, **options
    )
    if batch.is_pdf:
        return writing.write_document(batch, processor, paper)
    return writing.write_results(batch, processor, export, soft_masks)


def detect_files(
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    recursive: bool = False,
    overwrite: bool = False,
    skip_existing: bool = False,
    progress: Progress | None = None,
    on_error: ErrorCallback | None = None,
    **options: Any,
) -> Outcome:
    """Write a mask of each photo's shadows, as ``deshadow detect`` does.

    Parameters
    ----------
    inputs : path or sequence of paths
        Image files, directories or wildcard patterns.
    out : path
        The output directory, which gets ``NAME.png`` with 255 in shadow and 0 elsewhere; or an
        image file, for a single photo.
    recursive, overwrite, skip_existing, progress, on_error
        As for `remove_files`.
    **options
        The options of `detect_shadows`, such as `sensitivity`, `method` and `model`.

    Returns
    -------
    Outcome
        As for `remove_files`.

    Examples
    --------
    >>> from napari_deshadow import read_mask, write_photo
    >>> from napari_deshadow.sample import shadowed_photo
    >>> write_photo("horse.png", shadowed_photo().image)
    >>> outcome = detect_files("horse.png", "masks", method="otsu")
    >>> read_mask("masks/horse.png").shape
    (512, 768)
    """
    array_or_model_names = ("strokes", "keep", "model", "device")
    RemovalOptions(**{name: x for name, x in options.items() if name not in array_or_model_names})
    batch = Batch(inputs, out, recursive, overwrite, skip_existing, progress, on_error)
    if batch.is_pdf:
        raise InputError(f"Masks need an output directory or image file, not the PDF {out}.")
    return writing.write_detected_masks(batch, options)
