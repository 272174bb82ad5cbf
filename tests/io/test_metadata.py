"""Valid metadata is preserved, and copies of the unedited image are removed."""

import io
import struct
from xml.dom import minidom

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, PngImagePlugin
from scenes import make_texture, save_image

from napari_deshadow import read_photo, write_photo
from napari_deshadow.io.codecs import tiff
from napari_deshadow.io.metadata import photoshop

RGB = make_texture(48, 64)
SUFFIXES = [".jpg", ".png", ".tif", ".webp", ".heic", ".avif"]
Image.fromarray(RGB[:16, :16]).save(_buffer := io.BytesIO(), "JPEG")
THUMBNAIL = _buffer.getvalue()


def round_trip_file(path, suffix):
    photo = read_photo(path)
    write_photo(copy := path.with_name(f"copy{suffix}"), photo.pixels, photo)
    return copy


def build_packet(attributes="", elements=""):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description '
        'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:tiff="http://ns.adobe.com/tiff/1.0/" '
        f"{attributes}><dc:rights>Mine é</dc:rights>{elements}</rdf:Description></rdf:RDF>"
        "</x:xmpmeta>"
    ).encode()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_thumbnails_are_removed(tmp_path, suffix):
    first = struct.pack("<HHHI4sI", 1, 271, 2, 4, b"Cam\0", 26)
    second = struct.pack("<HHHIIHHIII", 2, 513, 4, 1, 56, 514, 4, 1, len(THUMBNAIL), 0)
    block = b"Exif\0\0II*\0\x08\0\0\0" + first + second + THUMBNAIL + b"note" + THUMBNAIL
    body = b"Photoshop 3.0\0" + photoshop.serialize_resource(1036, bytes(28) + THUMBNAIL)
    extra = b"\xff\xed" + (len(body) + 2).to_bytes(2) + body
    copy = round_trip_file(save_image(tmp_path / "a.jpg", RGB, exif=block, extra=extra), suffix)
    assert THUMBNAIL[-40:] not in copy.read_bytes()
    photo, tags = read_photo(copy), Image.Exif()
    tags.load(photo.exif)
    assert (tags[271], tags.get_ifd(-1), photo.photoshop) == ("Cam", {}, None)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_stale_xmp_properties_are_removed(tmp_path, suffix):
    xmp = build_packet(
        'xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0" '
        'xmlns:C="http://ns.google.com/photos/1.0/camera/" C:MotionPhoto="1" C:BurstID="7" '
        'xmlns:Container="http://ns.google.com/photos/1.0/container/" tiff:Orientation="6"',
        "<Container:Directory><rdf:Seq><rdf:li>GainMap</rdf:li></rdf:Seq></Container:Directory>",
    )
    kept = read_photo(round_trip_file(save_image(tmp_path / "a.jpg", RGB, xmp=xmp), suffix))
    assert not any(word in kept.xmp for word in (b"hdrgm", b"Motion", b"GainMap", b"Container"))
    assert all(word in kept.xmp for word in ("Mine é".encode(), b"BurstID"))
    assert kept.pixels.shape == (64, 48, 3)
    minidom.parseString(kept.xmp)


def test_extended_xmp_round_trips_through_jpeg(tmp_path):
    history = "".join(f"<rdf:li>step {n}</rdf:li>" for n in range(9000))
    xmp = build_packet(elements=f"<dc:source><rdf:Seq>{history}</rdf:Seq></dc:source>")
    tifffile.imwrite(path := tmp_path / "a.tif", RGB, extratags=[(700, "B", len(xmp), xmp, True)])
    for suffix in (".jpg", ".jpeg", ".png"):
        path = round_trip_file(path, suffix)
        assert history.encode() in read_photo(path).xmp
        with Image.open(path) as image:  # which reads only a JPEG's standard packet
            assert "Mine é".encode() in image.info["xmp"]


@pytest.mark.parametrize("order", "<>")
def test_rational_tiff_tags_keep_their_count(tmp_path, order):
    tags = [
        (286, 5, 1, (3, 2), True),
        (318, 5, 2, (31, 100, 33, 100), True),
        (65000, 10, 1, (-1, 3), True),
    ]
    tifffile.imwrite(tmp_path / "a.tif", RGB, extratags=tags, byteorder=order)
    with tifffile.TiffFile(round_trip_file(tmp_path / "a.tif", ".tif")) as file:
        stored = file.pages[0].tags
        assert [
            (c, stored[c].dtype, stored[c].count, stored[c].value, True) for c, *_ in tags
        ] == tags


@pytest.mark.parametrize("is_bigtiff", [False, True])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_exif_round_trips_through_tiff_to_any_format(tmp_path, monkeypatch, suffix, is_bigtiff):
    if is_bigtiff:
        monkeypatch.setattr(tiff, "BIGTIFF_MIN_BYTES", 100)
    expected_tags = {270: "A caption", 271: "Maker", 305: "Firmware", 18246: 4, 40091: b"T\0\0\0"}
    tags = Image.Exif()
    tags.update(expected_tags | {274: 6, 34665: {33434: 0.25}, 34853: {1: "N"}})
    tiff_path = round_trip_file(save_image(tmp_path / "a.jpg", RGB, exif=tags), ".tiff")
    with tifffile.TiffFile(tiff_path) as file:
        assert file.is_bigtiff == is_bigtiff
    photo, after = read_photo(round_trip_file(tiff_path, suffix)), Image.Exif()
    after.load(photo.exif)
    assert {code: after.get(code) for code in expected_tags} == expected_tags
    assert (after.get_ifd(34665)[33434], after.get_ifd(34853)[1]) == (0.25, "N")
    assert photo.pixels.shape == (64, 48, 3)


@pytest.mark.parametrize("order", "<>")
def test_conversion_to_bigtiff_preserves_tags(tmp_path, monkeypatch, order):
    tifffile.imwrite(tmp_path / "a.tif", RGB, byteorder=order)
    photo, tags = read_photo(tmp_path / "a.tif"), Image.Exif()
    tags[34853] = {1: "N"}
    photo.exif = tags.tobytes()
    monkeypatch.setattr(tiff, "BIGTIFF_MIN_BYTES", 100)
    write_photo(tmp_path / "b.tif", RGB, photo)
    with tifffile.TiffFile(round_trip_file(tmp_path / "b.tif", ".tif")) as file:
        assert (file.is_bigtiff, file.pages[0].tags[34853].value) == (True, {"GPSLatitudeRef": "N"})


@pytest.mark.parametrize("suffix", [".jpg", ".tif", ".webp"])
def test_cicp_chunk_is_converted_to_icc_profile(tmp_path, suffix):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([12, 13, 0, 1]))  # Display P3
    copy = read_photo(round_trip_file(save_image(tmp_path / "a.png", RGB, pnginfo=chunks), suffix))
    red = ImageCms.ImageCmsProfile(io.BytesIO(copy.icc_profile)).profile.red_primary[0]
    np.testing.assert_allclose(red, (0.515, 0.241, -0.001), atol=0.003)
    assert not copy.linear


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("block", [b"II*\0\xff\xff\0\0junk", b"junk" * 9, b"II"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_corrupt_exif_does_not_prevent_writing(tmp_path, suffix, block):
    photo = read_photo(save_image(tmp_path / "a.jpg", RGB))
    photo.exif = b"Exif\0\0" + block
    write_photo(tmp_path / f"b{suffix}", photo.pixels, photo)
    assert read_photo(tmp_path / f"b{suffix}").pixels.shape == RGB.shape
