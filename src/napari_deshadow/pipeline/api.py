"""`remove_shadows` and `detect_shadows`."""

from collections.abc import Mapping
from typing import Any

from napari_deshadow.core.errors import InputError
from napari_deshadow.core.options import (
    DEFAULT_ADJUSTMENT,
    DEFAULT_OPTIONS,
    Adjustment,
    RemovalOptions,
)
from napari_deshadow.core.request import Adjustments, Prompts, RemovalRequest, check_request
from napari_deshadow.core.stack import Stack
from napari_deshadow.core.types import Point, Progress
from napari_deshadow.models.store import ModelSource
from napari_deshadow.pipeline.execution.frames import FrameSource
from napari_deshadow.pipeline.execution.processing import process_stack, select_stack
from napari_deshadow.pipeline.predictor import Predictor
from napari_deshadow.pipeline.result import Result

DataRange = float | tuple[float, float] | None
_MARK_NAMES = ("add", "paint", "erase", "heal")


def remove_shadows(
    image: Any,
    mask: Any = None,
    *,
    keep: Any = None,
    marks: Mapping[str, Any] | None = None,
    method: str = DEFAULT_OPTIONS.method,
    sensitivity: float = DEFAULT_OPTIONS.sensitivity,
    page: bool = DEFAULT_OPTIONS.page,
    straighten: bool = DEFAULT_OPTIONS.straighten,
    corners: Any = None,
    steady: bool = DEFAULT_OPTIONS.steady,
    strokes: bool = DEFAULT_OPTIONS.strokes,
    confine: bool = DEFAULT_OPTIONS.confine,
    strength: float = DEFAULT_ADJUSTMENT.strength,
    adjustments: Mapping[str, Any] | None = None,
    iterations: int | None = None,
    rgb: bool | None = None,
    bands: tuple[int, int, int] | None = None,
    data_range: DataRange = None,
    linear: bool | None = None,
    model: ModelSource = None,
    device: str = "auto",
    progress: Progress | None = None,
    sab_masks: bool = DEFAULT_OPTIONS.sab_masks,
) -> Result:
    """Remove cast shadows from an image, at its full size. The input is not modified.

    The network predicts a gain at a low resolution, one group of shadows at a time, and that gain
    multiplies the original pixels. Texture and noise are preserved; detail that is pure black in
    the shadow cannot be recovered.

    Parameters
    ----------
    image : Photo or array, ([planes...,] rows, columns[, channels])
        Integers or floats. A dask or zarr array gives lazy results. The masked samples of a
        masked array are returned unchanged.
    mask : array, optional
        Nonzero in shadow, or above one half for probabilities; one plane, or one for each of the
        image's. By default, the shadows are detected.
    keep : array, optional
        Shaped like a mask. These pixels are returned bit for bit, and the correction fades out
        around them. A dot on a detected object protects the whole object.
    marks : dict of str to array, optional
        The viewer's other tools, each shaped like a mask: "add" selects the whole shadow around
        each stroke, "paint" selects and "erase" protects exactly its pixels, and "heal" gives its
        pixels the tone of their surroundings.
    method : {"learned", "otsu"}
        The detector: the model's, or Otsu's threshold on a color index, which selects any dark
        area and ignores `sensitivity`.
    sensitivity : float
        Detection sensitivity, from 0 (only certain shadows) to 1.
    page : bool
        Make a sheet of paper or a whiteboard evenly white. It takes no mask.
    straighten : bool
        Crop to the sheet of paper and correct its perspective. If no sheet is found, the image
        stays whole and ``result.corners`` is None.
    corners : four (row, column) pairs, optional
        Straighten to these corners, in order around the sheet. The first becomes the top left.
    steady : bool
        Where a stack's planes show one scene, unchanged regions reuse their correction, which
        prevents flicker. Unrelated planes stay independent.
    strokes : bool
        `mask` holds strokes, and each selects the whole shadow that contains it.
    confine : bool
        Change only the selected shadows and their penumbrae, and no pixel farther from the mask
        than 5% of the long side. False lets the network correct the whole frame.
    strength : float
        From 0 (the input) through 1 (the full correction) to 2.
    adjustments : dict, optional
        The viewer's sliders: "brightness", "warmth" and "tint" from -1 to 1, and "softness" from
        0 to 1. "shadows" is a list of such dicts for single shadows, each with "at": a (row,
        column) inside the shadow.
    iterations : int, optional
        Passes of the removal network. By default, as many as the model was trained with.
    rgb : bool, optional
        False takes the last two axes as rows and columns, whatever their length.
    bands : (int, int, int), optional
        The indices of the red, green and blue bands of a multispectral image. The bands are on
        the last axis if it is shorter than 16, and otherwise on the axis before the rows. One
        mask serves all of them.
    data_range : (black, white), optional
        By default 0 and 255 for uint8, and otherwise a robust estimate for each plane.
    linear : bool, optional
        The values are proportional to light. By default they are gamma-encoded, unless a `Photo`
        states otherwise.
    model : path, optional
        A model file or a run directory. By default, the bundled model.
    device : {"auto", "cpu", "cuda", "cuda:N", "mps"}
        Where the networks run.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1. Raise from it to cancel.
    sab_masks : bool
        Also return the raw mask of each smart aggregation block (SAB).

    Returns
    -------
    Result
        The image, its soft mask, the mask that was used, and the record of the settings.

    Examples
    --------
    >>> from napari_deshadow import remove_shadows
    >>> from napari_deshadow.sample import shadowed_photo
    >>> photo = shadowed_photo()
    >>> result = remove_shadows(photo.image, photo.mask)
    >>> bool(result.image[photo.mask].mean() > 1.3 * photo.image[photo.mask].mean())
    True
    """
    options = _collect_options(locals())
    check_request(options, mask is not None)
    stack, marks, values = Stack(image, options), marks or {}, dict(adjustments or {})
    if unknown := [name for name in marks if name not in _MARK_NAMES]:
        raise InputError(f"marks takes the keys {_MARK_NAMES}, not {unknown[0]!r}.")
    per_shadow = tuple(parse_shadow(x, stack.plane_shape) for x in values.pop("shadows", ()))
    request = RemovalRequest(
        options,
        Prompts(mask, marks.get("add"), keep, marks.get("paint"), marks.get("erase")),
        Adjustments(Adjustment(**{"strength": strength} | values), per_shadow, marks.get("heal")),
        corners=corners,
    )
    return process_stack(stack, request, Predictor(model, device), progress=progress)


def detect_shadows(
    image: Any,
    *,
    strokes: Any = None,
    keep: Any = None,
    sensitivity: float = DEFAULT_OPTIONS.sensitivity,
    steady: bool = DEFAULT_OPTIONS.steady,
    method: str = DEFAULT_OPTIONS.method,
    rgb: bool | None = None,
    bands: tuple[int, int, int] | None = None,
    data_range: DataRange = None,
    linear: bool | None = None,
    model: ModelSource = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> Any:
    """Detect cast shadows: the mask that `remove_shadows` would use.

    Parameters
    ----------
    image : Photo or array, ([planes...,] rows, columns[, channels])
        As for `remove_shadows`.
    strokes : array, optional
        Shaped like a mask. Each stroke adds the whole shadow that contains it.
    keep : array, optional
        Shaped like a mask. Each mark removes the whole object that contains it.
    sensitivity : float
        From 0 (only certain shadows) to 1.
    steady : bool
        Where a stack's planes show one scene, unchanged regions reuse their mask.
    method : {"learned", "otsu"}
        The model's detector, or Otsu's threshold on a color index, which needs no model.
    rgb, bands, data_range, linear, model, device, progress
        As for `remove_shadows`.

    Returns
    -------
    array of bool
        The image's shape without its channels; a dask array if the image is lazy.

    Examples
    --------
    >>> from napari_deshadow import detect_shadows
    >>> from napari_deshadow.sample import shadowed_photo
    >>> photo = shadowed_photo()
    >>> mask = detect_shadows(photo.image)
    >>> bool((mask == photo.mask).mean() > 0.9)
    True
    """
    options = _collect_options(locals() | {"strokes": False})
    stack, request = Stack(image, options), RemovalRequest(options, Prompts(None, strokes, keep))
    predictor = Predictor(model, device) if options.method == "learned" else None
    return select_stack(FrameSource(stack, request, predictor), progress)


def _collect_options(arguments: Mapping[str, Any]) -> RemovalOptions:
    """Validate those of a function's `arguments` that are fields of `RemovalOptions`."""
    return RemovalOptions(
        **{k: x for k, x in arguments.items() if k in RemovalOptions.model_fields}
    )


def parse_shadow(entry: Mapping[str, Any], shape: tuple[int, ...]) -> tuple[Point, Adjustment]:
    values = dict(entry)
    point = tuple(values.pop("at", ()))
    if len(point) != 2 or not all(0 <= x < size for x, size in zip(point, shape, strict=True)):
        raise InputError(f'"at" must be a (row, column) inside the shape {shape}, not {point}.')
    return (int(point[0]), int(point[1])), Adjustment(**values)
