"""Prepare upright pixels for an encoder: inherit metadata, convert, downscale, strip location."""

from dataclasses import replace

import numpy as np

from napari_deshadow.core.export import ExportOptions
from napari_deshadow.core.nodata import mask_nodata
from napari_deshadow.core.photo import Photo, apply_orientation, convert_rgb_to_cmyk
from napari_deshadow.io.codecs import tiff_options
from napari_deshadow.io.downscaling import downscale_pixels
from napari_deshadow.io.formats import CAPABILITIES
from napari_deshadow.io.metadata import exif, georeference, photoshop, xmp
from napari_deshadow.io.rgb8 import estimate_shared_levels, get_color_channels, quantize_pixels


def prepare_photo(photo: Photo, like: Photo | None, export: ExportOptions) -> Photo:
    """Return `photo` in its stored orientation, with the metadata of `like` that still applies."""
    if like:
        photo = _inherit_metadata(photo, like)
    if export.max_size and max(photo.plane_shape) > export.max_size:
        photo = _downscale_photo(photo, export.max_size)
    if export.strip_location:
        photo = _strip_location(photo)
    if photo.format != "TIFF":
        _check_dimensions(photo)
        photo = replace(photo, pixels=np.asarray(photo.pixels))
        if export.format or export.quality:
            photo = _convert_for_format(photo)
        _check_pixel_type(photo)
    return photo


def _inherit_metadata(photo: Photo, like: Photo) -> Photo:
    is_same_shape = photo.plane_shape == like.plane_shape
    path, has_channels = photo.path, photo.has_channels
    if like.format != photo.format:
        photo = replace(
            photo,
            icc_profile=(like.icc_profile or like.implied_profile) if like.cmyk is None else None,
            dpi=like.dpi and (like.dpi[::-1] if like.orientation in range(5, 9) else like.dpi),
            **{
                name: getattr(like, name)
                for name in ("levels", "linear", "nodata", "has_bands", "color_bands")
            },
        )
    else:
        # AVIF stores its orientation in the container, and the encoder does not write it.
        orientation = 1 if like.format == "AVIF" else like.orientation
        pixels = apply_orientation(photo.pixels, orientation, has_channels, inverse=True)
        if like.cmyk is not None:
            no_ink = np.broadcast_to(like.cmyk.dtype.type(0), (*pixels.shape[:-1], 4))
            pixels = convert_rgb_to_cmyk(pixels, like.cmyk if is_same_shape else no_ink)
        photo = replace(like, pixels=pixels, has_channels=has_channels, orientation=orientation)
    is_reoriented = photo.orientation != like.orientation
    is_same_grid = is_same_shape and not is_reoriented
    photo = replace(
        photo,
        exif=exif.clean_block(like.exif, is_reoriented),
        xmp=xmp.clean_packet(like.xmp, is_reoriented),
        photoshop=photoshop.remove_stale_resources(like.photoshop),
        georeference_files=like.georeference_files if is_same_grid else {},
    )
    if not is_same_grid:
        photo.exif = exif.set_dimensions(photo.exif, photo.plane_shape)
    if photo.format == "TIFF":
        if not (path and like.path and path.name == like.path.name):
            photo.codec_options = tiff_options.remove_file_references(photo.codec_options)
        if not is_same_shape:
            photo.codec_options = tiff_options.reset_geometry(
                photo.codec_options, photo.plane_shape
            )
    return photo


def _downscale_photo(photo: Photo, max_size: int) -> Photo:
    old_shape = np.array(photo.plane_shape)
    rows, columns = (max(1, round(side * max_size / old_shape.max())) for side in old_shape)
    shape, scale = (rows, columns), (old_shape[1] / columns, old_shape[0] / rows)
    options = photo.codec_options
    if photo.format == "TIFF":
        options = tiff_options.downscale_options(options, shape, scale)
    return replace(
        photo,
        pixels=downscale_pixels(
            photo.pixels, shape, photo.has_channels, _has_alpha(photo), photo.nodata
        ),
        dpi=photo.dpi and (photo.dpi[0] / scale[0], photo.dpi[1] / scale[1]),
        exif=exif.set_dimensions(photo.exif, shape),
        codec_options=options,
        georeference_files=georeference.scale_files(photo.georeference_files, scale),
    )


def _strip_location(photo: Photo) -> Photo:
    options = photo.codec_options
    if photo.format == "TIFF":
        options = tiff_options.strip_location(options)
    elif "text" in options:  # ImageMagick copies EXIF and IPTC into PNG text chunks
        text = {
            key: value
            for key, value in options["text"].items()
            if not (xmp.LOCATION_NAME.search(key) or key.startswith("Raw profile"))
            and "MakerNote" not in key
        }
        options = options | {"text": text}
    return replace(
        photo,
        exif=exif.strip_location(photo.exif, photo.orientation),
        xmp=xmp.remove_properties(photo.xmp, xmp.LOCATION_NAME),
        photoshop=photoshop.strip_location(photo.photoshop),
        codec_options=options,
        georeference_files={},
    )


def _has_alpha(photo: Photo) -> bool:
    channel_counts = (2, 4) if photo.cmyk is None else (5,)
    return photo.has_channels and photo.pixels.shape[-1] in channel_counts


def _convert_for_format(photo: Photo) -> Photo:
    """Drop the bands, bit depth and transparency that `photo.format` cannot hold."""
    capabilities = CAPABILITIES[photo.format]
    if photo.has_bands and photo.pixels.ndim == 3:
        photo = replace(photo, pixels=get_color_channels(photo), has_channels=True, has_bands=False)
    if photo.is_multipage:
        return photo
    pixels, dtype = photo.pixels, capabilities.dtypes[-1]
    if pixels.dtype not in capabilities.dtypes:
        valid_photo = replace(photo, pixels=np.ma.filled(mask_nodata(pixels, photo.nodata), 0))
        levels = photo.levels or estimate_shared_levels([valid_photo])[valid_photo.pixels.dtype]
        pixels = quantize_pixels(valid_photo.pixels, levels, photo.linear, dtype)
        if _has_alpha(photo):
            opaque = 1 if photo.pixels.dtype.kind == "f" else np.iinfo(photo.pixels.dtype).max
            pixels[..., -1] = quantize_pixels(photo.pixels[..., -1], (0, opaque), False, dtype)
        photo = replace(photo, icc_profile=None if photo.linear else photo.icc_profile)
    if _has_alpha(photo) and pixels.shape[-1] not in capabilities.alpha_channel_counts:
        opacity = pixels[..., -1:] / np.float32(255)
        pixels = np.rint(255 - (255 - pixels[..., :-1]) * opacity).astype(np.uint8)
        pixels = pixels[..., 0] if pixels.shape[-1] == 1 else pixels
    return replace(photo, pixels=pixels, has_channels=pixels.ndim == 3)


def _check_dimensions(photo: Photo) -> None:
    capabilities, (rows, columns) = CAPABILITIES[photo.format], photo.plane_shape
    if max(rows, columns) > capabilities.max_side or rows * columns > capabilities.max_pixels:
        raise ValueError(
            f"{photo.format} cannot hold {columns}x{rows} pixels (the limits are "
            f"{capabilities.max_side} per side and {capabilities.max_pixels} in total); save it as "
            "TIFF or set a maximum size"
        )


def _check_pixel_type(photo: Photo) -> None:
    capabilities, pixels = CAPABILITIES[photo.format], photo.pixels
    if pixels.dtype not in capabilities.dtypes:
        raise ValueError(f"{photo.format} cannot hold {pixels.dtype} pixels; save it as TIFF")
    if photo.is_multipage:
        raise ValueError(f"{photo.format} cannot hold several planes; save it as TIFF")
    if _has_alpha(photo) and pixels.shape[-1] not in capabilities.alpha_channel_counts:
        raise ValueError(f"{photo.format} cannot hold transparency; save it as PNG or TIFF")
