"""The quality, maximum size and location options of `write_photo`, and encoder limits."""

import dask.array as da
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin
from scenes import compute_psnr, make_texture, save_image

from napari_deshadow import read_photo, write_photo
from napari_deshadow.core.errors import ImageFileError, InputError
from napari_deshadow.core.export import ExportOptions
from napari_deshadow.io import downscaling
from napari_deshadow.io.metadata import exif, photoshop
from napari_deshadow.io.photos import save_pixels

RGB = make_texture(48, 64)
SUFFIXES = [".jpg", ".png", ".tif", ".webp", ".heic", ".avif"]
XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description
 xmlns:exif="http://ns.adobe.com/exif/1.0/" xmlns:ps="http://ns.adobe.com/photoshop/1.0/"
 xmlns:dji="http://www.dji.com/drone-dji/1.0/" xmlns:i="http://iptc.org/std/Iptc4xmpExt/2008-02-29/"
 xmlns:mm="http://ns.adobe.com/xap/1.0/mm/" exif:GPSLatitude="SECRET" dji:GpsLongtitude="SECRET"
 ps:City="SECRET" ps:Credit="Owner"><i:LocationShown><rdf:Bag><rdf:li i:City="SECRET"/></rdf:Bag>
</i:LocationShown><mm:Pantry><rdf:Bag><rdf:li><rdf:Description exif:GPSLongitude="SECRET"/></rdf:li>
</rdf:Bag></mm:Pantry></rdf:Description></rdf:RDF></x:xmpmeta>"""


def export_file(source, destination, **options):
    photo = read_photo(source)
    write_photo(destination, photo.pixels, photo, **options)
    return read_photo(destination)


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".heic", ".avif"])
def test_lower_quality_gives_smaller_file_and_larger_error(tmp_path, suffix):
    write_photo(source := tmp_path / f"a{suffix}", RGB)
    low, high = (export_file(source, tmp_path / f"{x}{suffix}", quality=x) for x in (20, 90))
    assert low.path.stat().st_size < high.path.stat().st_size
    assert compute_psnr(low.pixels, RGB) + 3 < compute_psnr(high.pixels, RGB)


@pytest.mark.parametrize("options", [{"quality": 0}, {"quality": 101}, {"max_size": 0}])
def test_invalid_option_is_named(tmp_path, options):
    with pytest.raises(InputError, match=next(iter(options))):
        write_photo(tmp_path / "a.jpg", RGB, **options)


@pytest.mark.parametrize("source_suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_strip_location_removes_every_copy(tmp_path, source_suffix, suffix):
    tags = Image.Exif()
    tags.update({271: "Maker", 274: 6, exif.GPS: {1: "N", 18: "SECRET"}})
    tags[exif.EXIF] = {36867: "2020:01:02 03:04:05", 37500: b"maker note SECRET"}
    photo = read_photo(save_image(tmp_path / "a.jpg", RGB, exif=tags, xmp=XMP))
    iptc = b"\x1c\x02\x5a\0\x06SECRET\x1c\x02\x78\0\x07Caption"
    photo.photoshop = photoshop.serialize_resource(photoshop.IPTC, iptc)
    write_photo(source := tmp_path / f"b{source_suffix}", photo.pixels, photo)
    assert exif.read_tags(read_photo(source).exif)[exif.GPS][18] == "SECRET"
    result = export_file(source, tmp_path / f"c{suffix}", strip_location=True)
    content = result.path.read_bytes() + result.xmp + result.exif + (result.photoshop or b"")
    assert b"SECRET" not in content
    tags = exif.read_tags(result.exif)
    assert (tags[271], exif.GPS in tags) == ("Maker", False)
    assert tags[exif.EXIF][36867] == "2020:01:02 03:04:05"
    assert b"Owner" in result.xmp
    assert (b"Caption" in content) == (suffix in SUFFIXES[:3])
    assert compute_psnr(result.pixels, photo.pixels) > 34


def test_strip_location_removes_png_text_and_malformed_xmp(tmp_path):
    chunks = PngImagePlugin.PngInfo()
    for key, text in {"exif:GPSLatitude": "SECRET", "Title": "Vase"}.items():
        chunks.add_text(key, text)
    chunks.add_itxt("XML:com.adobe.xmp", XMP[:-30])
    source = save_image(tmp_path / "a.png", RGB, pnginfo=chunks)
    content = export_file(source, tmp_path / "b.png", strip_location=True).path.read_bytes()
    assert (b"SECRET" in content, b"Vase" in content) == (False, True)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_max_size_downscales_and_updates_exif(tmp_path, suffix):
    tags = Image.Exif()
    tags.update({274: 6, exif.EXIF: {40962: 64, 40963: 48}})
    source = save_image(tmp_path / "a.jpg", RGB, exif=tags)
    result = export_file(source, tmp_path / f"b{suffix}", max_size=32)
    expected = np.asarray(Image.fromarray(read_photo(source).pixels).reduce(2))
    assert compute_psnr(result.pixels, expected) > 34
    size = [exif.read_tags(result.exif)[exif.EXIF][code] for code in (40962, 40963)]
    assert size == ([32, 24] if suffix == ".jpg" else [24, 32])
    assert export_file(source, tmp_path / f"c{suffix}", max_size=999).plane_shape == (64, 48)


def test_max_size_streams_lazy_array_in_tiles(tmp_path, monkeypatch):
    write_photo(tmp_path / "a.png", RGB, max_size=16)
    monkeypatch.setattr(downscaling, "_TILE_SIZE", 20)
    write_photo(tmp_path / "b.png", da.from_array(RGB, 16), max_size=16)
    assert np.array_equal(*(read_photo(tmp_path / x).pixels for x in ("a.png", "b.png")))


def test_max_size_excludes_transparent_and_nodata_pixels(tmp_path):
    pixels = np.full((8, 8, 4), (200, 100, 50, 255), np.uint8)
    pixels[:, :3] = 0
    write_photo(tmp_path / "a.png", pixels, max_size=4)
    assert read_photo(tmp_path / "a.png").pixels[0, 1].tolist() == [200, 100, 50, 128]
    heights = np.where(pixels[..., 0], 70, -9999).astype(np.int16)
    tifffile.imwrite(tmp_path / "a.tif", heights, extratags=[(42113, "s", 0, "-9999", True)])
    result = export_file(tmp_path / "a.tif", tmp_path / "b.tif", max_size=4)
    assert result.pixels[0].tolist() == [None, 70, 70, 70]


@pytest.mark.parametrize("options", [{"max_size": 32}, {}])
@pytest.mark.parametrize("name", ["cmyk.jpg", "a.ome.tif", "imagej.tif"])
def test_result_of_another_size_is_readable(tmp_path, name, options):
    if name == "cmyk.jpg":
        Image.fromarray(RGB).convert("CMYK").save(tmp_path / name, quality=95)
    else:
        stack, metadata = np.stack([RGB[..., 0]] * 5), {"axes": "TYX"}
        tifffile.imwrite(tmp_path / name, stack, imagej="imagej" in name, metadata=metadata)
    photo = read_photo(tmp_path / name)
    cropped = photo.pixels[:24, :32] if photo.has_channels else photo.pixels[:, :24, :32]
    write_photo(tmp_path / f"b{name}", photo.pixels if options else cropped, photo, **options)
    result = read_photo(tmp_path / f"b{name}").pixels
    assert result.shape == cropped.shape
    assert result.mean() == pytest.approx((photo.pixels if options else cropped).mean(), abs=1)


@pytest.mark.parametrize("white", [np.uint8(255), np.uint16(65535), np.float32(1)])
def test_explicit_format_reduces_bit_depth_and_composites_on_white(tmp_path, white):
    rgba = np.dstack([RGB, np.full(RGB.shape[:2], 255)])
    rgba[:16, :, 3] = 0
    pixels = (rgba / 255 * white).astype(white.dtype)
    save_pixels(tmp_path / "a.jpg", pixels, export=ExportOptions(format="jpeg"))
    expected = np.where(rgba[..., 3:], RGB, 255)
    assert compute_psnr(read_photo(tmp_path / "a.jpg").pixels, expected) > 36


@pytest.mark.parametrize(
    ("suffix", "max_side"),
    [(".jpg", 65_500), (".webp", 16_383), (".avif", 32_768), (".heic", 32_768), (".png", 10**6)],
)
def test_encoder_size_limit_is_reported(tmp_path, suffix, max_side):
    with pytest.raises(ImageFileError, match=f"{max_side} per side"):
        write_photo(tmp_path / f"a{suffix}", np.zeros((2, max_side + 1, 3), np.uint8))
    assert not list(tmp_path.iterdir())


def test_heic_wider_than_hevc_limit_is_written(tmp_path):
    write_photo(tmp_path / "a.heic", np.full((16, 17_000, 3), 90, np.uint8))
    assert read_photo(tmp_path / "a.heic").plane_shape == (16, 17_000)
