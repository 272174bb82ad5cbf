"""Conversion between photos and layers, and the plugin's reader and writer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_deshadow.core.errors import ImageFileError, InputError
from napari_deshadow.core.nodata import mask_nodata
from napari_deshadow.core.photo import Photo, apply_orientation
from napari_deshadow.core.types import Array
from napari_deshadow.io.outputs import ProtectedPaths
from napari_deshadow.io.photos import read_photo, save_pixels, write_soft_mask
from napari_deshadow.widgets.shared.layers import (
    KEY,
    ORIENTATION,
    PHOTO,
    SOFT_MASK,
    STALE,
    get_full_data,
)

LayerData = tuple[Any, dict[str, Any], str]
_LAYER_ONLY_KEYS = ("role", "name", "source", "device", "seconds", "kept", "step")
_NAPARI_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp")


def _is_gray_with_alpha(photo: Photo) -> bool:
    return photo.has_channels and photo.pixels.shape[-1] == 2


def to_layer_pixels(pixels: Any, photo: Photo) -> Any:
    """Expand gray with alpha, which napari cannot display, to RGBA."""
    return pixels[..., [0, 0, 0, 1]] if _is_gray_with_alpha(photo) else pixels


def _from_layer_pixels(pixels: Any, photo: Photo) -> Any:
    """Invert `to_layer_pixels`, unless the layer has since been given colors."""
    was_expanded = _is_gray_with_alpha(photo) and pixels.shape[-1] == 4
    if was_expanded and np.array_equal(pixels[..., 0], pixels[..., 2]):
        return pixels[..., [1, 3]]
    return pixels


def build_layer_data(photo: Photo) -> LayerData:
    name = photo.path.stem if photo.path else "photo"
    keywords = {"name": name, "rgb": photo.has_channels, "metadata": {PHOTO: photo}}
    return to_layer_pixels(photo.pixels, photo), keywords, "image"


def get_source_path(layer: Any) -> Path | None:
    """Return the file that `layer`, or the layer that it duplicates, was read from."""
    if PHOTO in layer.metadata:
        return layer.metadata[PHOTO].path
    if layer.source.path:
        return Path(layer.source.path)
    parent = layer.source.parent and layer.source.parent()
    return get_source_path(parent) if parent else None


def read_layer_photo(layer: Any) -> tuple[Photo, int]:
    """Return an Image layer as an upright photo, and the orientation that its data lacks.

    If another reader opened the layer, its file is read again for what that reader discarded:
    metadata, orientation, 16-bit color and the meaning of CMYK.
    """
    data, photo = get_full_data(layer), layer.metadata.get(PHOTO)
    plain_photo = Photo(data, layer.rgb, "array")
    if photo:
        orientation = layer.metadata.get(ORIENTATION, 1)
        pixels = _from_layer_pixels(apply_orientation(data, orientation, layer.rgb), photo)
        return _replace_pixels(photo, pixels, layer.rgb), orientation
    if not ((path := get_source_path(layer)) and isinstance(data, np.ndarray)):
        return plain_photo, 1
    try:
        photo = read_photo(path)
    except (ImageFileError, InputError):  # a format or size that only the other reader supports
        return plain_photo, 1
    for orientation in dict.fromkeys((photo.orientation, 1)):
        if _is_decoded_from(apply_orientation(data, orientation, layer.rgb), photo, layer.rgb):
            return photo, orientation
    pixels = apply_orientation(data, photo.orientation, layer.rgb)
    return _replace_pixels(photo, pixels, layer.rgb), photo.orientation


def _is_decoded_from(pixels: Array, photo: Photo, has_channels: bool) -> bool:
    """Return whether `pixels` are those of `photo`, as a less complete reader decodes them."""
    expected = np.asarray(photo.pixels)
    if photo.cmyk is not None:
        expected = apply_orientation(photo.cmyk, photo.orientation, True)
    if (expected.dtype, pixels.dtype) == (np.uint16, np.uint8):
        expected = expected >> 8
    is_float = pixels.dtype.kind == "f"
    return has_channels == photo.has_channels and np.array_equal(pixels, expected, is_float)


def _replace_pixels(photo: Photo, pixels: Any, has_channels: bool) -> Photo:
    """Return `photo` with other pixels, and without the metadata that no longer describes them."""
    if not isinstance(pixels, np.ma.MaskedArray):
        pixels = mask_nodata(pixels, photo.nodata)
    if (pixels.shape, pixels.dtype) == (photo.pixels.shape, photo.pixels.dtype):
        return replace(photo, pixels=pixels, has_channels=has_channels)
    has_same_channels = has_channels == photo.has_channels and photo.cmyk is None
    return Photo(
        pixels,
        has_channels,
        "array",
        icc_profile=photo.icc_profile if has_same_channels else None,
        nodata=photo.nodata,
    )


def _read_layers(paths: str | Sequence[str]) -> list[LayerData]:
    """Read one photo, or several as one stack, as File > Open Files as Stack does."""
    paths = [paths] if isinstance(paths, str) else paths
    layers = [build_layer_data(read_photo(path)) for path in paths]
    if len(layers) == 1:
        return layers
    if len({(pixels.shape, pixels.dtype) for pixels, _, _ in layers}) > 1:
        raise InputError("Cannot stack these photos: they differ in shape or dtype.")
    stack, keywords = np.stack([pixels for pixels, _, _ in layers]), layers[0][1]
    first_photo = keywords["metadata"][PHOTO]
    photo = replace(first_photo, format="stack", pixels=stack, exif=None, xmp=None, photoshop=None)
    return [(stack, keywords | {"metadata": {PHOTO: photo}}, "image")]


def get_reader(path: str | Sequence[str]) -> Callable[[Any], list[LayerData]] | None:
    """Return the npe2 reader for local files, or None for URLs."""
    paths = [path] if isinstance(path, str) else path
    return _read_layers if all(Path(name).is_file() for name in paths) else None


def _write_plugin_layer(path: Path, data: Any, rgb: bool, metadata: dict[str, Any]) -> None:
    """Write full-resolution `data` with the file metadata of `metadata[PHOTO]`."""
    photo, record = metadata.get(PHOTO), metadata.get(KEY, {})
    if photo and photo.path and path in ProtectedPaths([photo.path]):
        raise ImageFileError(  # napari would swallow a ValueError
            f"{path.name} is an open photo, and is never overwritten. Choose another name."
        )
    if metadata.get(STALE):
        raise ImageFileError(
            "This layer is a preview, or older than its marks. Use Save as in Remove shadows."
        )
    pixels = data if hasattr(data, "dask") else np.asanyarray(data)
    pixels = apply_orientation(pixels, metadata.get(ORIENTATION, 1), rgb)
    if record.get("role") == SOFT_MASK:
        return write_soft_mask(path, pixels)
    record = {key: value for key, value in record.items() if key not in _LAYER_ONLY_KEYS}
    pixels = _from_layer_pixels(pixels, photo) if photo else pixels
    save_pixels(path, pixels, photo, rgb=rgb, record=record)


def write_layer(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """The npe2 writer. `layer.save` can route any layer here, so others go to napari's writer."""
    metadata = attributes.get("metadata", {})
    is_plugin_layer = PHOTO in metadata or KEY in metadata
    if not is_plugin_layer and Path(path).suffix.lower() in _NAPARI_SUFFIXES:
        from napari_builtins.io import napari_write_image

        return [written] if (written := napari_write_image(path, data, attributes)) else []
    full_data = data[0] if attributes.get("multiscale") else data
    _write_plugin_layer(Path(path), full_data, bool(attributes.get("rgb")), metadata)
    return [path]
