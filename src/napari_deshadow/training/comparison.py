"""Write one validation photo beside the results of the initial model and the new one."""

import copy
from contextlib import suppress
from pathlib import Path

import numpy as np

from napari_deshadow.core.errors import ImageFileError
from napari_deshadow.datasets.loading import Triplet
from napari_deshadow.io.photos import read_rgb8, write_photo
from napari_deshadow.models.model import Model
from napari_deshadow.pipeline.api import remove_shadows


def append_comparison(path: Path, triplets: list[Triplet], model: Model, device: str) -> None:
    """Append the result of `model` to the image at `path`, which begins with the photo."""
    photo, _, mask = max(triplets[:8], key=lambda triplet: triplet[2].mean())
    model = copy.deepcopy(model)  # inference changes a model's mode and memory layout
    input_mask = mask if model.detector is None else None
    result = remove_shadows(photo, input_mask, model=model, device=device).image
    with suppress(ImageFileError):  # an image viewer may have locked the file
        previous = read_rgb8(path) if path.exists() else photo
        write_photo(path, np.hstack([previous[:, : 2 * photo.shape[1]], result]))
