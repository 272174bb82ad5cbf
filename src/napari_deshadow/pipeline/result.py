"""`Result`: what every entry point returns."""

from dataclasses import dataclass, field
from typing import Any

from napari_deshadow.core.request import Corners


@dataclass(frozen=True)
class Result:
    """The output of `remove_shadows`. The arrays are dask arrays if the input was lazy.

    Parameters
    ----------
    image : array
        The image without its shadows, with the input's shape and dtype.
    soft_mask : array of float32
        0 in light and 1 in full shadow, and above 0 wherever a pixel changed.
    mask : array of bool
        The shadows that were removed.
    device : str
        The device that ran the networks.
    sab_masks : dict of str to array
        With ``sab_masks=True``, the raw mask of each smart aggregation block (SAB), by site.
    record : dict
        The release, the model file's SHA-256 and the settings, which `write_photo` stores.
    corners : tuple or None
        With ``straighten=True``, the sheet's four (row, column) corners in the input, or None if
        no sheet was found.

    Examples
    --------
    >>> from napari_deshadow import remove_shadows
    >>> from napari_deshadow.sample import shadowed_photo
    >>> photo = shadowed_photo()
    >>> result = remove_shadows(photo.image, photo.mask, strength=0.8)
    >>> result.image.shape == photo.image.shape, result.record["strength"]
    (True, 0.8)
    """

    image: Any
    soft_mask: Any
    mask: Any
    device: str = "cpu"
    sab_masks: dict[str, Any] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)
    corners: Corners | None = None
