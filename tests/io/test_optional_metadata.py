"""Unusual or corrupt metadata does not prevent reading or writing valid pixels."""

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin, TiffImagePlugin
from scenes import compute_psnr, make_texture, save_image

from napari_deshadow import read_photo, write_photo

RGB = make_texture(48, 64)


def write_png_chunk(directory, name, payload):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(name, payload)
    return save_image(directory / "a.png", RGB, pnginfo=chunks)


def write_png_with_bad_checksum(directory):
    path = write_png_chunk(directory, b"tEXt", b"Title\0Vase")
    path.write_bytes(path.read_bytes().replace(b"Vase", b"Bowl"))
    return path


def write_tiff_tag(directory, *tag):
    tifffile.imwrite(directory / "a.tif", RGB, extratags=[tag])
    return directory / "a.tif"


def write_jpeg_tags(directory, tags):
    block = Image.Exif()
    block.update(tags)
    return save_image(directory / "a.jpg", RGB, exif=block, quality=98)


def write_tiff_resolution(directory, numerator, denominator):
    resolution = TiffImagePlugin.IFDRational(numerator, denominator)
    return save_image(directory / "a.tif", RGB, tiffinfo={282: resolution, 283: resolution, 296: 2})


ZERO_BY_ZERO = TiffImagePlugin.IFDRational(0, 0)
WRITERS = {
    "png_checksum": (write_png_with_bad_checksum,),
    "png_short_cicp": (write_png_chunk, b"cICP", b"\1"),
    "png_short_chrm": (write_png_chunk, b"cHRM", b"\1\2\3"),
    "png_invalid_hex": (write_png_chunk, b"tEXt", b"Raw profile type exif\0\nexif\n3\nxyz"),
    "png_text_exif": (write_png_chunk, b"iTXt", b"exif\0\0\0\0\0text"),
    "png_large_malformed_xmp": (
        write_png_chunk,
        b"iTXt",
        b"XML:com.adobe.xmp\0\0\0\0\0" + b"<" * 70_000,
    ),
    "png_corrupt_icc": (write_png_chunk, b"iCCP", b"name\0\0junk"),
    "tiff_text_nodata": (write_tiff_tag, 42113, "s", 0, "none"),
    "tiff_two_orientations": (write_tiff_tag, 274, "H", 2, (1, 1)),
    "tiff_corrupt_icc": (write_tiff_tag, 34675, 7, 4, b"junk"),
    "tiff_zero_resolution": (write_tiff_resolution, 0, 1),
    "tiff_undefined_resolution": (write_tiff_resolution, 0, 0),
    "tiff_huge_resolution": (write_tiff_resolution, 4 * 10**9, 1),
    "jpeg_undefined_resolution": (write_jpeg_tags, {282: ZERO_BY_ZERO, 296: 2}),
    "jpeg_undefined_gps": (write_jpeg_tags, {34853: {2: (ZERO_BY_ZERO,) * 3}}),
    "jpeg_zero_orientation": (write_jpeg_tags, {274: 0}),
    "jpeg_undefined_primaries": (
        write_jpeg_tags,
        {318: (ZERO_BY_ZERO,) * 2, 319: (ZERO_BY_ZERO,) * 6},
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_unusual_metadata_does_not_prevent_any_conversion(tmp_path, name):
    write_source, *arguments = WRITERS[name]
    photo = read_photo(write_source(tmp_path, *arguments))
    for suffix in (".jpg", ".png", ".tif", ".webp", ".bmp", ".avif", ".heic"):
        write_photo(path := tmp_path / f"b{suffix}", photo.pixels, photo)
        assert compute_psnr(read_photo(path).pixels, RGB) > 34


def test_png_round_trips_icc_profile_and_xmp_over_one_mebibyte(tmp_path):
    photo = read_photo(save_image(tmp_path / "a.tif", RGB))
    photo.icc_profile, photo.xmp = bytes(2**21), b"<x>" + b" " * 2**21 + b"</x>"
    write_photo(tmp_path / "b.png", RGB, photo)
    result = read_photo(tmp_path / "b.png")
    assert (result.icc_profile, result.xmp) == (photo.icc_profile, photo.xmp)


def test_heic_with_two_images_gives_primary_image(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    file = pillow_heif.from_pillow(Image.fromarray(np.zeros((32, 32, 3), np.uint8)))
    file.add_from_pillow(Image.fromarray(RGB))
    file.save(tmp_path / "a.heic", primary_index=1, quality=90)
    assert compute_psnr(read_photo(tmp_path / "a.heic").pixels, RGB) > 34
