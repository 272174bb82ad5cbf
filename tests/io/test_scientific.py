"""Multispectral TIFFs, georeferencing and RAW exposure."""

import numpy as np
import pytest
import tifffile
from scenes import make_texture, save_image

from napari_deshadow import read_photo, remove_files, write_photo
from napari_deshadow.core import limits
from napari_deshadow.core.errors import ImageFileError, OutputExists
from napari_deshadow.io.photos import read_rgb8

RGB = make_texture(48, 64)
BANDS = np.stack([RGB[..., 0] + band for band in range(5)])
WORLD_FILE = "2\n0\n0\n-2\n1001\n4999\n"


def copy_photo(source, destination, **options):
    photo = read_photo(source)
    write_photo(destination, photo.pixels, photo, **options)
    return destination


@pytest.mark.parametrize("band_count", [2, 5])
@pytest.mark.parametrize(
    ("band_axis", "options"),
    [
        (-1, {"planarconfig": "contig"}),
        (0, {"planarconfig": "separate"}),
        (-1, {}),
        (0, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (0, {"ome": True, "metadata": {"axes": "CYX"}}),
    ],
)
def test_multispectral_tiff_is_one_image(tmp_path, band_count, band_axis, options):
    stored = np.moveaxis(BANDS[:band_count], 0, band_axis)
    tifffile.imwrite(path := tmp_path / "a.tif", stored, photometric="minisblack", **options)
    photo = read_photo(path)
    assert photo.has_bands
    assert np.array_equal(photo.pixels, BANDS[:band_count])
    assert np.array_equal(tifffile.imread(copy_photo(path, tmp_path / "b.tif")), stored)


@pytest.mark.parametrize("options", [{}, {"imagej": True, "metadata": {"axes": "TYX"}}])
def test_pages_are_not_bands(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", BANDS, **options)
    assert not read_photo(tmp_path / "a.tif").has_bands


def test_gdal_band_names_are_read_and_statistics_are_removed(tmp_path):
    items = [
        f'<Item name="COLORINTERP" sample="{index}" role="colorinterp">{name}</Item>'
        f'<Item name="STATISTICS_MEAN" sample="{index}">9</Item>'
        for index, name in enumerate(["Blue", "Green", "Red"])
    ]
    tags = [(42112, "s", 0, f"<GDALMetadata>{''.join(items)}</GDALMetadata>", True)]
    options = {"photometric": "minisblack", "planarconfig": "separate", "extratags": tags}
    tifffile.imwrite(tmp_path / "a.tif", BANDS, **options)
    path = copy_photo(tmp_path / "a.tif", tmp_path / "b.tif")
    assert b"STATISTICS" not in path.read_bytes()
    assert read_photo(path).color_bands == (2, 1, 0)
    assert np.array_equal(read_rgb8(path), np.dstack(BANDS[2::-1]))


@pytest.mark.parametrize("is_changed", [False, True])
@pytest.mark.parametrize(
    ("name", "world_name", "expected_name"),
    [("a.tif", "a.TFW", "a.tfw"), ("a.png", "a.pgw", "a.pgw"), ("a.jpg", "a.wld", "a.jgw")],
)
def test_batch_copies_georeference_files(tmp_path, name, world_name, expected_name, is_changed):
    source, output_directory = save_image(tmp_path / "in" / name, RGB), tmp_path / "out"
    source.with_name(world_name).write_text(WORLD_FILE)
    source.with_suffix(".prj").write_text("PROJCS")
    source.with_name(f"{name}.aux.xml").write_text(
        '<P><SRS>WGS</SRS><MDI key="STATISTICS_MEAN">9</MDI><Histograms>1</Histograms></P>'
    )
    mask = np.zeros(RGB.shape[:2], np.uint8)
    mask[10:30, 10:30] = is_changed
    mask_path = save_image(tmp_path / "mask.png", mask)
    assert not remove_files(source.parent, output_directory, mask=mask_path).failed
    assert (output_directory / expected_name).read_text() == WORLD_FILE
    assert (output_directory / "a.prj").read_text() == "PROJCS"
    assert (output_directory / f"{name}.aux.xml").read_text() == "<P><SRS>WGS</SRS></P>"


def test_world_file_is_scaled_and_stripped(tmp_path):
    source = save_image(tmp_path / "a.tif", RGB)
    (tmp_path / "a.tfw").write_text(WORLD_FILE)
    copy_photo(source, tmp_path / "b.png", max_size=32)
    assert np.loadtxt(tmp_path / "b.pgw").tolist() == [4, 0, 0, -4, 1002, 4998]
    copy_photo(source, tmp_path / "b.png", strip_location=True)
    assert not (tmp_path / "b.pgw").exists()
    with pytest.raises(OutputExists, match=r"a\.tfw"):
        copy_photo(source, tmp_path / "a.tiff", max_size=32)
    assert (tmp_path / "a.tfw").read_text() == WORLD_FILE


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize(("raster_type", "expected_origin"), [(1, 0), (2, -0.25)])
def test_geotiff_is_scaled_and_stripped(tmp_path, byte_order, raster_type, expected_origin):
    tags = [
        (33550, "d", 3, (0.5, 0.5, 0), True),
        (33922, "d", 6, (0, 0, 0, 4e5, 5e6, 0), True),
        (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, raster_type), True),
    ]
    tifffile.imwrite(source := tmp_path / "a.tif", RGB, extratags=tags, byteorder=byte_order)
    with tifffile.TiffFile(copy_photo(source, tmp_path / "b.tif", max_size=32)) as file:
        assert file.pages[0].tags[33550].value == (1, 1, 0)
        assert file.pages[0].tags[33922].value == (expected_origin, expected_origin, 0, 4e5, 5e6, 0)
    with tifffile.TiffFile(copy_photo(source, tmp_path / "c.tif", strip_location=True)) as file:
        assert not any(code in file.pages[0].tags for code, *_ in tags)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("compression", [None, "zlib", "jpeg"])
def test_truncated_tiled_tiff_is_refused_when_opened(tmp_path, monkeypatch, lazy, compression):
    monkeypatch.setattr(limits, "LARGE_PLANE_PIXELS", 100)
    tifffile.imwrite(path := tmp_path / "a.tif", RGB, tile=(16, 16), compression=compression)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ImageFileError, match="truncated"):
        read_photo(path, lazy=lazy)


def build_xmp(rights):
    return (
        b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-'
        b'syntax-ns#"><rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" dc:rights="%s" '
        b'xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/" crs:Exposure2012="+1"/>'
        b"</rdf:RDF></x:xmpmeta>" % rights
    )


@pytest.mark.parametrize("peak", [9000, 14_000])
def test_raw_frames_develop_equally_and_preserve_xmp(tmp_path, peak):
    pytest.importorskip("rawpy")
    packet, mosaic = build_xmp(b"Embedded"), np.full((64, 96), 1500, np.uint16)
    tags = [(700, "B", len(packet), packet), (33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    tags += [(50706, "B", 4, (1, 4, 0, 0)), (50717, "H", 1, 16383), (50728, 5, 3, (1,) * 6)]
    tifffile.imwrite(tmp_path / "a.dng", mosaic, photometric="cfa", extratags=tags, metadata=None)
    mosaic[10:30, 10:30] = peak
    tifffile.imwrite(tmp_path / "b.dng", mosaic, photometric="cfa", extratags=tags, metadata=None)
    (tmp_path / "b.xmp").write_bytes(build_xmp(b"Sidecar"))
    first, second = (
        read_photo(copy_photo(tmp_path / f"{x}.dng", tmp_path / f"{x}.tif")) for x in "ab"
    )
    assert np.array_equal(first.pixels[50, 80], second.pixels[50, 80])
    assert (b"Embedded" in first.xmp, b"Sidecar" in second.xmp) == (True, True)
    assert b"Exposure2012" not in first.xmp
