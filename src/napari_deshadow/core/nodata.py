"""No-data samples, represented by masked arrays as in rasterio."""

import numpy as np

from napari_deshadow.core.photo import Array


def mask_nodata(pixels: Array, nodata: float | None, invalid: Array | None = None) -> Array:
    """Mask the samples that equal `nodata`, which becomes the fill value, and those `invalid`."""
    if nodata is not None and not _is_representable(pixels.dtype, nodata):
        nodata = None
    if nodata is None and invalid is None:
        return pixels
    if hasattr(pixels, "map_blocks"):  # a dask array
        meta = np.ma.MaskedArray(np.empty((0,) * pixels.ndim, pixels.dtype))
        return pixels.map_blocks(mask_nodata, nodata, invalid, meta=meta)
    mask = np.zeros(pixels.shape, bool)
    if nodata is not None:
        mask = np.isnan(pixels) if np.isnan(nodata) else pixels == pixels.dtype.type(nodata)
    if invalid is not None:
        mask |= invalid
    return np.ma.MaskedArray(pixels, mask, fill_value=nodata)


def _is_representable(dtype: np.dtype, value: float) -> bool:
    if dtype.kind == "f":
        return not np.isfinite(value) or abs(value) <= float(np.finfo(dtype).max) * (1 + 1e-8)
    return float(value).is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def restore_nodata(result: Array, original: Array) -> None:
    """Copy the masked samples of `original` into the unmasked array `result`, in place.

    A valid sample that now equals the no-data value moves one step toward its original value.
    """
    if not isinstance(original, np.ma.MaskedArray):
        return
    original_data, nodata = original.data, original.fill_value
    if (collides := (result == nodata) & (original_data != nodata)).any():
        if result.dtype.kind == "f":
            result[collides] = np.nextafter(result[collides], original_data[collides])
        else:
            result[collides] = np.where(
                original_data[collides] > nodata, int(nodata) + 1, int(nodata) - 1
            )
    np.copyto(result, original_data, where=original.mask)


def copy_nodata_mask(result: Array, original: object) -> Array:
    """Return `result` with the mask of `original`, if that is a masked array."""
    if not isinstance(original, np.ma.MaskedArray):
        return result
    # numpy's default fill value does not fit small integers, and cannot be set on them.
    is_valid_fill = _is_representable(result.dtype, float(original.fill_value))
    return np.ma.MaskedArray(
        result, original.mask.copy(), fill_value=original.fill_value if is_valid_fill else None
    )
