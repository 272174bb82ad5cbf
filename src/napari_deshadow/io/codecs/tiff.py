"""TIFF, through tifffile: interpret the samples, and write a result with the same layout."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from napari_deshadow.core import nodata
from napari_deshadow.core.photo import Array, Photo, divide_by_alpha, expand_bit_depth
from napari_deshadow.io.codecs import tiff_tags
from napari_deshadow.io.codecs.tiff_lazy import get_data_options, list_lazy_pages, open_lazy_samples
from napari_deshadow.io.codecs.tiff_pages import check_data_offsets, read_samples

BIGTIFF_MIN_BYTES = 2**32 * 5 // 8
"""The pixel data size from which a file can exceed 4 GB, since LZW expands noise by 50%."""
_LOSSLESS = (COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.ZSTD)
_JPEG_YCBCR = PHOTOMETRIC.YCBCR, COMPRESSION.JPEG, PLANARCONFIG.CONTIG, 3
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


def read_file(path: Path) -> Photo:
    with tifffile.TiffFile(path) as file:
        xml = file.ome_metadata or ""
        if "<BinaryOnly" not in xml and len(set(re.findall(r'FileName="(.*?)"', xml))) < 2:
            return _read_pages(file, path)
    # One file of a multi-file OME dataset: read only its own pages.
    with tifffile.TiffFile(path, is_ome=False, is_mmstack=False) as file:
        photo = _read_pages(file, path)
    return replace(photo, codec_options=photo.codec_options | {"is_multifile": True})


def read_lazily(path: Path) -> Photo | None:
    """Return a photo with a dask array, or None unless the file is large, tiled and upright."""
    with tifffile.TiffFile(path) as file:
        if not (pages := list_lazy_pages(file)):
            return None
        check_data_offsets(file, pages)
        photo = tiff_tags.read_metadata(file, pages[0], path)
        if photo.orientation != 1:
            return None
        samples, *masks = (open_lazy_samples(path, page) for page in pages)
        photo.codec_options["masks"] = [mask[..., 0] != 0 for mask in masks]
        return _arrange_samples(replace(photo, pixels=samples), pages[0])


def _read_pages(file: tifffile.TiffFile, path: Path) -> Photo:
    samples, page, masks, has_channel_axis = read_samples(file)
    photo = replace(tiff_tags.read_metadata(file, page, path), pixels=samples)
    photo.codec_options |= {
        "compression": page.compression if page.compression in _LOSSLESS else "zlib",
        "masks": masks,
    }
    if page.photometric == PHOTOMETRIC.PALETTE and not _is_lookup_table(file, page, samples):
        return _apply_palette(photo, page)
    photo = _arrange_samples(_scale_samples(photo, page), page)
    return replace(photo, has_bands=True) if has_channel_axis else photo


def _is_lookup_table(file: tifffile.TiffFile, page: Any, samples: Array) -> bool:
    """Return whether the palette is an ImageJ display table for gray values, not indexed color."""
    if page.colormap is None:
        return True
    is_smooth = np.abs(np.diff(page.colormap / 65535)).mean() < 0.03
    return bool(file.is_imagej and (samples.ndim > 3 or is_smooth))


def _apply_palette(photo: Photo, page: Any) -> Photo:
    """Convert palette indices to RGB, with alpha for an alpha sample or a no-data index."""
    indices, alpha = photo.pixels[..., 0].astype(np.uint16), photo.pixels[..., 1:2]
    table = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)  # some writers use 8 bits
    alpha = np.rint(alpha * np.float32(255 / (2**page.bitspersample - 1))).astype(np.uint8)
    if photo.nodata is not None:
        alpha = (indices != photo.nodata)[..., None] * (alpha if alpha.size else np.uint8(255))
    pixels = np.concatenate([table.astype(np.uint8)[indices], alpha], -1)
    return replace(photo, pixels=pixels, nodata=None, background=tuple(table[0].tolist()))


def _scale_samples(photo: Photo, page: Any) -> Photo:
    """Invert min-is-white samples, and scale packed ones to the full range of their dtype."""
    samples, bits = photo.pixels, page.bitspersample
    if samples.dtype == bool:
        samples = samples.astype(np.uint8)
    if samples.dtype.kind != "u":
        return photo
    is_indexed = page.photometric == PHOTOMETRIC.PALETTE
    is_packed = isinstance(bits, int) and bits < 8 * samples.itemsize and not is_indexed
    max_value = int(np.iinfo(samples.dtype).max)
    nodata_value = photo.nodata
    if is_packed and bits <= 16:
        samples, photo = expand_bit_depth(samples, bits), replace(photo, levels=(0, max_value))
        nodata_value = nodata_value and float(np.rint(nodata_value * max_value / (2**bits - 1)))
    elif is_packed:
        photo = replace(photo, levels=(0, 2**bits - 1))
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        samples[..., 0] = ~samples[..., 0]
        nodata_value = None if nodata_value is None else max_value - nodata_value
    return replace(photo, pixels=samples, nodata=nodata_value)


def _check_color_space(page: Any, samples: Array) -> None:
    layout = page.photometric, page.compression, page.planarconfig, samples.shape[-1]
    if page.photometric == PHOTOMETRIC.SEPARATED:
        ink_count = samples.shape[-1] - len(page.extrasamples)
        has_spot_colors = any(extra not in _ALPHAS for extra in page.extrasamples)
        if ink_count != 4 or has_spot_colors or samples.dtype.kind != "u":
            raise ValueError("it has inks other than CMYK; save it as RGB")
    elif page.photometric > PHOTOMETRIC.PALETTE and layout != _JPEG_YCBCR:
        raise ValueError(f"its color space is {PHOTOMETRIC(page.photometric).name}; save it as RGB")


def _arrange_samples(photo: Photo, page: Any) -> Photo:
    """Arrange the samples as gray or color with optional alpha, or else as bands."""
    samples, extras, options = photo.pixels, list(page.extrasamples), photo.codec_options
    _check_color_space(page, samples)
    sample_count, alpha_index = samples.shape[-1], None
    color_count = sample_count - len(extras)
    if position := next((i for i, extra in enumerate(extras, 1) if extra in _ALPHAS), 0):
        alpha_index = color_count + position - 1
        if extras[position - 1] == EXTRASAMPLE.ASSOCALPHA:
            samples = divide_by_alpha(samples, color_count, alpha_index)
            extras[position - 1] = EXTRASAMPLE.UNASSALPHA
    if extras:
        options["extrasamples"] = tuple(extras)
        options["photometric"] = "rgb" if color_count == 3 else "minisblack"
    if page.photometric == PHOTOMETRIC.SEPARATED:
        options["photometric"] = "separated"
        return replace(photo, pixels=samples, cmyk=samples, nodata=None)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        options |= {"colormap": page.colormap, "photometric": "palette"}
    if photo.color_bands and max(photo.color_bands) >= sample_count - (alpha_index is not None):
        photo = replace(photo, color_bands=None)
    masks = [mask for mask in options["masks"] if mask.shape == samples.shape[:-1]]
    invalid = (masks[0] == 0)[..., None] if masks else None
    # Some writers omit the ExtraSamples tag for the alpha of RGB or gray pixels.
    alpha_layouts = (PHOTOMETRIC.RGB, 4), (PHOTOMETRIC.MINISBLACK, 2)
    if not extras and (page.photometric, page.samplesperpixel) in alpha_layouts:
        alpha_index = sample_count - 1
    if (sample_count, alpha_index) in ((1, None), (2, 1), (3, None), (4, 3)):
        pixels = nodata.mask_nodata(samples, photo.nodata, invalid)
        return replace(
            photo,
            pixels=pixels if sample_count > 1 else pixels[..., 0],
            has_channels=sample_count > 1,
        )
    if alpha_index is not None:  # alpha is not a band, so it is passed directly to the writer
        alpha = samples[..., [alpha_index]]
        samples = samples[..., [index for index in range(sample_count) if index != alpha_index]]
        options |= {"alpha": np.moveaxis(alpha, -1, -3), "alpha_index": alpha_index}
        invalid = alpha == 0 if invalid is None else invalid | (alpha == 0)
    options["planarconfig"] = "separate" if page.planarconfig == PLANARCONFIG.SEPARATE else "contig"
    bands = np.moveaxis(nodata.mask_nodata(samples, photo.nodata, invalid), -1, -3)
    if not photo.color_bands and (page.photometric == PHOTOMETRIC.RGB or samples.shape[-1] == 4):
        photo = replace(photo, color_bands=(0, 1, 2))  # four bands are usually RGB and infrared
    return replace(photo, pixels=bands, has_channels=False, has_bands=True)


def write_file(path: Path, photo: Photo, quality: int | None) -> None:
    pixels, options = photo.pixels, dict(photo.codec_options)
    masks, alpha, alpha_index, _ = (
        options.pop(key, None) for key in ("masks", "alpha", "alpha_index", "is_multifile")
    )
    if alpha is not None:
        before, after = pixels[..., :alpha_index, :, :], pixels[..., alpha_index:, :, :]
        pixels = np.concatenate([before, alpha, after], -3)
    if options.get("planarconfig") == "contig":  # interleaved bands
        pixels = np.moveaxis(pixels, -3, -1)
    rgb = photo.has_channels and pixels.shape[-1] > 2
    options = {
        "compression": "zlib",
        "photometric": "separated" if photo.cmyk is not None else "rgb" if rgb else "minisblack",
        "resolution": photo.dpi,
        "planarconfig": "contig" if photo.has_channels else None,
        **options,
        "bigtiff": options.get("bigtiff") or pixels.nbytes > BIGTIFF_MIN_BYTES,
    }
    if photo.has_channels and pixels.shape[-1] == 2:
        options.setdefault("extrasamples", ["unassalpha"])
    options, directories = tiff_tags.add_metadata(photo, options)
    data_options = get_data_options(pixels, options["planarconfig"], path.parent)
    tifffile.imwrite(path, **data_options, **options)
    for mask in masks or ():
        with tifffile.TiffWriter(path, append="force") as file:
            file.write(
                **get_data_options(mask),
                photometric="mask",
                subfiletype=4,
                compression="zlib",
                metadata=None,
            )
    for code, entries in directories.items():
        tiff_tags.append_directory(path, code, entries)
