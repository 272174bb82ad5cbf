"""Adapt the codec options of a TIFF to a result with another name, size or privacy setting."""

import re
from typing import Any

import numpy as np

from napari_deshadow.io.downscaling import downscale_pixels
from napari_deshadow.io.metadata.georeference import Scale
from napari_deshadow.io.metadata.xmp import LOCATION_NAME

Options = dict[str, Any]

_PIXEL_SCALE, _TIEPOINTS, _TRANSFORMATION, _GEO_KEYS = 33550, 33922, 34264, 34735
_UNSCALABLE_TAGS = (33920, 50844)  # Intergraph's matrix, and rational polynomial coefficients
_GEO_TAGS = (_PIXEL_SCALE, _TIEPOINTS, _TRANSFORMATION, _GEO_KEYS, 34736, 34737, *_UNSCALABLE_TAGS)
_IPTC, _GDAL_METADATA, _DNG_PRIVATE_DATA = 33723, 42112, 50740
_PIXEL_IS_POINT = [1025, 0, 1, 2]
_OME_FILE_REFERENCE = re.compile(rb"<((?:\w+:)?UUID) [^>]*?(?:/>|>.*?</\1>)", re.DOTALL)
_GDAL_ITEM = re.compile(rb'<Item name="([^"]*)"[^>]*(?<!/)>.*?</Item>', re.DOTALL)


def remove_file_references(options: Options) -> Options:
    """Remove the file names from OME-XML, by which a reader would open the original file."""
    if not (description := options.get("description")):
        return options
    description = None if options.get("is_multifile") else _OME_FILE_REFERENCE.sub(b"", description)
    return options | {"description": description}


def _remove_tags(options: Options, codes: tuple[int, ...]) -> Options:
    return options | {"extratags": [x for x in options.get("extratags", ()) if x[0] not in codes]}


def _set_ome_size(options: Options, shape: tuple[int, ...], scale: Scale = (1, 1)) -> Options:
    def replace_size(match: re.Match[bytes]) -> bytes:
        is_x = match[3] == b"X"
        value = float(match[4]) * scale[not is_x] if match[2] else shape[is_x]
        return match[1] + str(value).encode()

    if b"OME" not in (description := options.get("description") or b""):
        return options
    pattern = rb'(\b(Physical)?Size([XY])=")([-+.\deE]+)'
    return options | {"description": re.sub(pattern, replace_size, description)}


def reset_geometry(options: Options, shape: tuple[int, ...]) -> Options:
    """Drop what refers to the old pixel grid, for a cropped or warped image of `shape`."""
    if options.get("alpha") is not None:
        raise ValueError("the alpha channel of a multiband TIFF cannot follow a change of size")
    return _set_ome_size(_remove_tags(options, _GEO_TAGS), shape) | {"masks": []}


def downscale_options(options: Options, shape: tuple[int, int], scale: Scale) -> Options:
    """Downscale the masks to `shape`, and adapt the resolution and the georeferencing."""
    options = _set_ome_size(_remove_tags(options, _UNSCALABLE_TAGS), shape, scale)
    options["masks"] = [
        downscale_pixels((mask != 0) * np.uint8(255), shape) > 127
        for mask in options.get("masks", ())
    ]
    if options.get("alpha") is not None:
        options["alpha"] = downscale_pixels(options["alpha"], shape)
    if resolution := options.get("resolution"):
        options["resolution"] = resolution[0] / scale[0], resolution[1] / scale[1]
    tags, byte_order = options["extratags"], options.get("byteorder")
    keys: Any = next(
        (np.frombuffer(x[3], f"{byte_order}u2") for x in tags if x[0] == _GEO_KEYS), []
    )
    is_point = any(list(keys[i : i + 4]) == _PIXEL_IS_POINT for i in range(4, len(keys), 4))
    origin = (np.array(scale) - 1) / 2 * is_point  # of the new raster, in old raster coordinates
    for index, (code, data_type, count, data, write_once) in enumerate(tags):
        if code in (_PIXEL_SCALE, _TIEPOINTS, _TRANSFORMATION):
            values = np.frombuffer(data, f"{byte_order}f8").copy()
            if code == _PIXEL_SCALE:
                values[:2] *= scale
            elif code == _TIEPOINTS:
                raster_points = values.reshape(-1, 6)[:, :2]
                raster_points[:] = (raster_points - origin) / scale
            else:
                matrix = values.reshape(4, 4)
                matrix[:, 3] += matrix[:, :2] @ origin
                matrix[:, :2] *= scale
            tags[index] = code, data_type, count, values.tobytes(), write_once
    return options


def strip_location(options: Options) -> Options:
    """Remove the georeferencing, and the location items of GDAL's and tifffile's metadata."""

    def filter_item(match: re.Match[bytes]) -> bytes:
        return b"" if LOCATION_NAME.search(match[1].decode("latin-1")) else match[0]

    options = _remove_tags(options, (*_GEO_TAGS, _IPTC, _DNG_PRIVATE_DATA))
    options["extratags"] = [
        (tag[0], "s", 0, _GDAL_ITEM.sub(filter_item, tag[3]), True)
        if tag[0] == _GDAL_METADATA
        else tag
        for tag in options["extratags"]
    ]
    if metadata := options.get("metadata"):
        options["metadata"] = {k: v for k, v in metadata.items() if not LOCATION_NAME.search(k)}
    return options
