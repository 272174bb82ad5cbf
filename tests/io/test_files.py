"""Pixels and metadata survive a read and write round trip in each format."""

import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps, PngImagePlugin
from scenes import compute_psnr, make_disk_mask, make_texture, save_image

from napari_deshadow import read_photo, write_photo
from napari_deshadow.core.errors import ImageFileError
from napari_deshadow.io.codecs import png
from napari_deshadow.io.photos import read_mask, read_rgb8

RGB = make_texture(48, 64)
RGB16 = RGB * np.uint16(256) + np.arange(64, dtype=np.uint16)[:, None]
ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def build_exif(orientation=1):
    tags = Image.Exif()
    tags.update(
        {271: "Maker", 274: orientation, 34665: {36867: "2020:01:02 03:04:05"}, 34853: {1: "N"}}
    )
    return tags.tobytes()


def round_trip_file(path, suffix=None):
    photo = read_photo(path)
    copy = path.with_name("copy" + (suffix or path.suffix))
    write_photo(copy, photo.pixels, photo)
    return photo, copy


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_icc_profile_and_exif_are_preserved(tmp_path, suffix, orientation):
    path = save_image(tmp_path / f"a{suffix}", RGB, exif=build_exif(orientation), icc_profile=ICC)
    photo, copy = round_trip_file(path)
    with path.open("rb") as first, copy.open("rb") as second:
        before, after = Image.open(first), Image.open(second)
        tags = after.getexif()
        assert (tags[271], tags.get_ifd(34665)[36867], tags.get_ifd(34853)[1]) == (
            "Maker",
            "2020:01:02 03:04:05",
            "N",
        )
        assert after.info["icc_profile"] == ICC
        assert np.array_equal(photo.pixels, ImageOps.exif_transpose(before))
        assert compute_psnr(photo.pixels, np.asarray(ImageOps.exif_transpose(after))) > 45


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_format_conversion_applies_orientation_and_preserves_metadata(tmp_path, suffix):
    photo, copy = round_trip_file(
        save_image(tmp_path / "a.jpg", RGB, exif=build_exif(6), icc_profile=ICC), suffix
    )
    with Image.open(copy) as after:
        assert np.array_equal(ImageOps.exif_transpose(after), photo.pixels)
        assert (after.info["icc_profile"], after.getexif()[271]) == (ICC, "Maker")


@pytest.mark.parametrize(
    ("mode", "options"), [("RGB", {"progressive": True}), ("L", {}), ("CMYK", {})]
)
def test_jpeg_preserves_mode_and_progressive_encoding(tmp_path, mode, options):
    Image.fromarray(RGB).convert(mode).save(tmp_path / "a.jpg", quality=90, **options)
    photo = read_photo(tmp_path / "a.jpg")
    brighter = (photo.pixels * 1.15).astype(np.uint8)
    write_photo(tmp_path / "b.jpg", brighter, photo)
    with Image.open(tmp_path / "b.jpg") as after:
        assert (after.mode, "progressive" in after.info) == (mode, bool(options))
        assert compute_psnr(np.asarray(after.convert("L" if mode == "L" else "RGB")), brighter) > 38


@pytest.mark.parametrize(
    "pixels", [RGB16, RGB16[..., 0], RGB16[..., :2], RGB[..., :2], RGB16[..., [0, 1, 2, 0]]]
)
def test_png_preserves_bit_depth_and_channels(tmp_path, pixels):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    photo, copy = round_trip_file(tmp_path / "a.png")
    assert np.array_equal(photo.pixels, pixels)
    assert np.array_equal(imagecodecs.png_decode(copy.read_bytes()), pixels)


def test_palette_png_preserves_transparency_and_text(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("Title", "IDAT é")
    Image.fromarray(RGB).quantize(16).save(tmp_path / "a.png", transparency=3, pnginfo=text)
    _, copy = round_trip_file(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as before, Image.open(copy) as after:
        assert np.array_equal(before.convert("RGBA"), after)
        assert after.text == {"Title": "IDAT é"}


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (RGB16, {"compression": "lzw", "byteorder": ">"}),
        (RGB[..., 0] / np.float32(7), {"compression": "zlib"}),
        (np.stack([RGB16] * 2), {"photometric": "rgb"}),
        (RGB16.transpose(2, 0, 1), {"photometric": "minisblack"}),
        (np.stack([RGB16.transpose(2, 0, 1)] * 2), {"imagej": True, "metadata": {"axes": "TZYX"}}),
    ],
)
def test_tiff_round_trip_preserves_pixels(tmp_path, pixels, options):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    photo, copy = round_trip_file(tmp_path / "a.tif")
    assert np.array_equal(photo.pixels, pixels)
    assert np.array_equal(tifffile.imread(copy), pixels)


def test_tiff_reads_planar_samples_and_appended_pages(tmp_path):
    tifffile.imwrite(
        tmp_path / "planar.tif", RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    )
    assert np.array_equal(read_photo(round_trip_file(tmp_path / "planar.tif")[1]).pixels, RGB)
    for page in (RGB, RGB[::-1]):
        tifffile.imwrite(tmp_path / "pages.tif", page, append=True)
    assert np.array_equal(read_photo(tmp_path / "pages.tif").pixels, [RGB, RGB[::-1]])
    tifffile.imwrite(tmp_path / "pages.tif", RGB[:9], append=True)
    with pytest.raises(ImageFileError, match="pages differ"):
        read_photo(tmp_path / "pages.tif")


@pytest.mark.parametrize("order", "<>")
def test_geotiff_tags_are_preserved(tmp_path, order):
    tags = {
        33550: ("d", (0.5, 0.5, 0.0)),
        33922: ("d", (0, 0, 0, 4e5, 5e6, 0)),
        34735: ("H", (1, 1, 0, 1, 1024, 0, 1, 1)),
        42113: ("s", "0"),
    }
    extra = [(code, kind, len(value), value, True) for code, (kind, value) in tags.items()]
    tifffile.imwrite(tmp_path / "a.tif", RGB16, extratags=extra, byteorder=order, tile=(16, 16))
    with tifffile.TiffFile(round_trip_file(tmp_path / "a.tif")[1]) as copy:
        assert {code: copy.pages[0].tags[code].value for code in tags} == {
            code: value for code, (_, value) in tags.items()
        }


def test_bmp_and_mismatched_suffix_round_trip(tmp_path):
    assert np.array_equal(
        read_photo(round_trip_file(save_image(tmp_path / "a.bmp", RGB))[1]).pixels, RGB
    )
    assert np.array_equal(
        read_photo(round_trip_file(save_image(tmp_path / "a.jpg", RGB, format="PNG"))[1]).pixels,
        RGB,
    )


@pytest.mark.parametrize("pixels", [RGB, RGB16])
def test_heic_round_trips_and_names_missing_extra(tmp_path, monkeypatch, pixels):
    pytest.importorskip("pillow_heif")
    source = read_photo(save_image(tmp_path / "a.png", RGB, exif=build_exif(), icc_profile=ICC))
    write_photo(tmp_path / "a.heic", pixels, source)
    photo = read_photo(round_trip_file(tmp_path / "a.heic")[1])
    assert (photo.pixels.dtype, photo.icc_profile) == (pixels.dtype, ICC)
    assert b"Maker" in photo.exif
    assert compute_psnr(read_rgb8(photo.path), RGB) > 36
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageFileError, match=r"napari-deshadow\[heic\]"):
        read_photo(tmp_path / "a.heic")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".bmp"])
@pytest.mark.parametrize("kept_fraction", [0, 0.01, 0.6])
def test_truncated_file_error_includes_path(tmp_path, suffix, kept_fraction):
    path = save_image(tmp_path / f"cut{suffix}", RGB)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(ImageFileError, match=f"cut{suffix}"):
        read_photo(path)


def test_animation_is_refused(tmp_path):
    path = save_image(
        tmp_path / "a.png", RGB, save_all=True, append_images=[Image.fromarray(RGB // 2)]
    )
    with pytest.raises(ImageFileError, match="animation"):
        read_photo(path)


def test_package_size_limit_overrides_pillow_limit(tmp_path, monkeypatch):
    path = save_image(tmp_path / "a.png", RGB)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read_photo(path).pixels.shape == RGB.shape
    assert Image.MAX_IMAGE_PIXELS == 10
    monkeypatch.setattr("napari_deshadow.core.limits.MAX_PIXELS", 10)
    with pytest.raises(ImageFileError, match="the limit is"):
        read_photo(path)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.jpg", RGB16),
        ("a.png", RGB / 255),
        ("a.jpg", RGB[..., :2]),
        ("a.png", np.stack([RGB] * 2)),
    ],
)
def test_unsupported_pixel_type_is_refused(tmp_path, name, pixels):
    with pytest.raises(ImageFileError, match="cannot hold"):
        write_photo(tmp_path / name, pixels)
    assert not list(tmp_path.iterdir())


def test_failed_write_preserves_existing_file(tmp_path, monkeypatch):
    def write_partially(path, photo, quality):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    path = save_image(tmp_path / "a.png", RGB)
    monkeypatch.setattr(png, "write_file", write_partially)
    with pytest.raises(ImageFileError, match="No space"):
        write_photo(path, RGB // 2)
    assert list(tmp_path.iterdir()) == [path]
    assert np.array_equal(read_photo(path).pixels, RGB)


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"compression": "lzw", "metadata": None}, {}]
)
def test_truncated_stack_is_refused(tmp_path, options):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.stack([RGB[..., 0]] * 10), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ImageFileError):
        read_photo(path)


@pytest.mark.parametrize(
    ("bands", "photometric"), [(4, "minisblack"), (3, "minisblack"), (5, "rgb"), (6, "minisblack")]
)
def test_multiband_tiff_preserves_gdal_mask(tmp_path, bands, photometric):
    pixels, valid = RGB16[..., np.arange(bands) % 3], RGB[..., 0] > 170
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(
            pixels,
            photometric=photometric,
            planarconfig="contig",
            metadata=None,
            software="é".encode(),
            extratags=[(37724, "B", 4, b"8BIM", True)],
        )
        file.write(valid, photometric="mask", subfiletype=4, metadata=None)
    photo, copy = round_trip_file(tmp_path / "a.tif")
    assert np.array_equal(read_photo(copy).pixels, photo.pixels)
    with tifffile.TiffFile(copy) as file:
        assert np.array_equal(file.pages[1].asarray(), valid)
        assert 37724 not in file.pages[0].tags  # Photoshop would show these layers instead


def test_iptc_color_chunks_xmp_and_resolution_are_preserved(tmp_path):
    caption = b"\xff\xed\x00\x22Photoshop 3.0\x008BIM\4\4\0\0\0\0\0\6hello!"
    xmp = b"<x:xmpmeta/>"
    path = save_image(
        tmp_path / "a.jpg", RGB, extra=caption, xmp=xmp, dpi=(300, 300), exif=build_exif()
    )
    assert caption in round_trip_file(path)[1].read_bytes()
    for suffix in (".tif", ".png", ".jpg"):
        photo = read_photo(path := round_trip_file(path, suffix)[1])
        assert (photo.xmp, round(photo.dpi[0]), b"Maker" in photo.exif) == (xmp, 300, True)
        assert photo.photoshop.endswith(b"hello!")
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (100_000).to_bytes(4))
    with Image.open(
        round_trip_file(save_image(tmp_path / "b.png", RGB, pnginfo=chunks))[1]
    ) as after:
        assert after.info["gamma"] == 1


def test_bmp_preserves_alpha(tmp_path):
    write_photo(tmp_path / "a.bmp", RGB[..., [0, 1, 2, 0]])
    assert np.array_equal(read_photo(tmp_path / "a.bmp").pixels, RGB[..., [0, 1, 2, 0]])


@pytest.mark.parametrize("white", [np.uint16(65535), np.uint16(4095), np.float32(1)])
def test_read_rgb8_preserves_low_exposure(tmp_path, white):
    write_photo(tmp_path / "a.tif", (RGB // 8 / 255 * white).astype(white.dtype))
    assert np.array_equal(read_rgb8(tmp_path / "a.tif"), RGB // 8)


def test_read_mask_accepts_palette_and_color_jpeg(tmp_path):
    mask = make_disk_mask(RGB.shape)
    mask_image = Image.fromarray(mask.astype(np.uint8))
    mask_image.putpalette([68, 1, 84, 33, 145, 140])
    mask_image.save(tmp_path / "a.png")
    assert np.array_equal(read_mask(tmp_path / "a.png"), mask)
    assert (
        np.mean(
            read_mask(save_image(tmp_path / "a.jpg", mask[..., None] * np.uint8([128, 0, 0])))
            != mask
        )
        < 0.01
    )
