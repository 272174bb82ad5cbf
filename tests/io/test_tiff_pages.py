import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin, TiffImagePlugin

from napari_deshadow import read_photo, write_photo
from napari_deshadow.core.errors import ImageFileError
from napari_deshadow.io.discovery import find_photos
from napari_deshadow.io.metadata import exif

GRAY = np.tile(np.arange(100, 164, dtype=np.uint8), (48, 1))
PALETTE = (np.arange(256) * np.array([[257], [200], [100]])).astype(np.uint16)


def write_pages(path, pages, **common_options):
    with tifffile.TiffWriter(path) as writer:
        for pixels, options in pages:
            writer.write(pixels, **common_options, **options)
    return path


def copy_photo(source, destination):
    photo = read_photo(source)
    write_photo(destination, photo.pixels, like=photo)
    return destination


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("page_count", [3, 4])
def test_pages_with_different_compression_keep_their_order(tmp_path, page_count, metadata):
    pages = [(GRAY + i, {"compression": ["lzw", "zlib"][i % 2]}) for i in range(page_count)]
    path = write_pages(tmp_path / "a.tif", pages, metadata=metadata)
    assert np.array_equal(read_photo(path).pixels, [pixels for pixels, _ in pages])


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize(
    ("first_options", "second_page", "message"),
    [
        ({}, (GRAY[::2, ::2], {}), "size"),
        ({}, (GRAY, {"photometric": "miniswhite"}), "photometric"),
        ({"colormap": PALETTE}, (GRAY, {"colormap": PALETTE[:, ::-1]}), "palette"),
        ({"iccprofile": b"first"}, (GRAY, {"iccprofile": b"second"}), "profile"),
        ({}, (GRAY, {"extratags": [(274, "H", 1, 3, False)]}), "orientation"),
    ],
)
def test_pages_with_different_layouts_are_refused(
    tmp_path, first_options, second_page, message, metadata
):
    path = write_pages(tmp_path / "a.tif", [(GRAY, first_options), second_page], metadata=metadata)
    with pytest.raises(ImageFileError, match=message):
        read_photo(path)


def test_ome_file_that_lacks_declared_planes_is_refused(tmp_path):
    stack, path = np.stack([GRAY] * 6), tmp_path / "a.ome.tif"
    tifffile.imwrite(path, stack, metadata={"axes": "TYX"})
    options = {"description": tifffile.tiffcomment(path), "metadata": None, "ome": False}
    tifffile.imwrite(path, stack[:5], **options)
    with pytest.raises(ImageFileError, match="declares planes"):
        read_photo(path)


def test_renamed_ome_file_holds_no_reference_to_the_original(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.ome.tif", GRAY)
    reference = '"><UUID FileName="a.ome.tif">urn:uuid:1</UUID></TiffData>'
    xml = tifffile.tiffcomment(path).replace('PlaneCount="1"/>', f'PlaneCount="1{reference}')
    assert "FileName" in xml
    tifffile.tiffcomment(path, xml)
    with tifffile.TiffFile(copy_photo(path, tmp_path / "b.ome.tif")) as copy:
        assert "FileName" not in copy.ome_metadata
        assert np.array_equal(copy.asarray(), GRAY)


@pytest.mark.parametrize("pixels", [GRAY, np.stack([GRAY] * 5)])
def test_trailing_axis_of_length_one_is_a_channel(tmp_path, pixels):
    tifffile.imwrite(tmp_path / "a.tif", pixels[..., None])
    assert np.array_equal(read_photo(tmp_path / "a.tif").pixels, pixels)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_premultiplied_alpha_keeps_its_color(tmp_path, suffix):
    samples = np.full((8, 8, 4), (100, 90, 80, 128), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", extrasamples=["assocalpha"])
    with Image.open(copy_photo(tmp_path / "a.tif", tmp_path / f"b{suffix}")) as copy:
        assert copy.getpixel((0, 0)) == (199, 179, 159, 128)


@pytest.mark.parametrize(("planarconfig", "axis"), [("contig", -1), ("separate", 0)])
@pytest.mark.parametrize("lazy", [False, True])
def test_rgb_with_infrared_keeps_its_interleave(tmp_path, monkeypatch, planarconfig, axis, lazy):
    monkeypatch.setattr("napari_deshadow.core.limits.LARGE_PLANE_PIXELS", 100)
    monkeypatch.setattr("napari_deshadow.core.limits.CHUNKED_MIN_PIXELS", 100)
    monkeypatch.setattr("napari_deshadow.io.codecs.tiff_lazy._TILE_SIZE", 16)
    monkeypatch.setattr("napari_deshadow.io.codecs.tiff_lazy._BLOCK_SIZE", 32)
    samples = np.stack([GRAY + band for band in range(4)], axis)
    options = {"photometric": "rgb", "extrasamples": ["unspecified"], "planarconfig": planarconfig}
    tifffile.imwrite(tmp_path / "a.tif", samples, tile=(16, 16), **options)
    photo = read_photo(tmp_path / "a.tif", lazy=lazy)
    assert hasattr(photo.pixels, "dask") == lazy
    write_photo(tmp_path / "b.tif", photo.pixels, photo)
    assert np.array_equal(tifffile.imread(tmp_path / "b.tif"), samples)


def test_every_page_of_result_has_orientation_tag(tmp_path):
    options = {"extratags": [(274, "H", 1, 6, False)], "description": "Scan", "metadata": None}
    path = write_pages(tmp_path / "a.tif", [(GRAY, {}), (GRAY + 1, {})], **options)
    copy = read_photo(copy_photo(path, tmp_path / "b.tif"))
    assert np.array_equal(copy.pixels, np.rot90([GRAY, GRAY + 1], -1, (1, 2)))


def test_alpha_before_other_bands_is_not_a_band(tmp_path):
    samples = np.full((8, 8, 5), (100, 90, 80, 128, 7), np.uint8)
    options = {"photometric": "rgb", "extrasamples": ["assocalpha", "unspecified"]}
    tifffile.imwrite(path := tmp_path / "a.tif", samples, **options)
    assert read_photo(path).pixels[:, 0, 0].tolist() == [199, 179, 159, 7]
    copy = tifffile.imread(copy_photo(path, tmp_path / "b.tif"))
    assert copy[0, 0].tolist() == [199, 179, 159, 128, 7]


def test_premultiplied_heic_is_converted_to_straight_alpha(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    file = pillow_heif.from_bytes("RGBa", (16, 16), bytes([100, 90, 80, 128]) * 256)
    file.save(tmp_path / "a.heic", quality=95)
    pixel = read_photo(tmp_path / "a.heic").pixels[8, 8]
    np.testing.assert_allclose(pixel, (199, 179, 159, 128), atol=4)


def test_planar_ycbcr_is_refused(tmp_path):
    options = {"photometric": "ycbcr", "planarconfig": "separate", "subsampling": (1, 1)}
    tifffile.imwrite(tmp_path / "a.tif", np.stack([GRAY] * 3), compression="jpeg", **options)
    with pytest.raises(ImageFileError, match="YCBCR"):
        read_photo(tmp_path / "a.tif")


def test_description_and_json_metadata_are_kept(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GRAY, description="Plot 7", metadata={"exposure_ms": 3})
    with tifffile.TiffFile(copy_photo(tmp_path / "a.tif", tmp_path / "b.tif")) as copy:
        assert copy.pages.first.description == "Plot 7"
        assert copy.shaped_metadata[0]["exposure_ms"] == 3


def test_gps_value_of_nonstandard_type_does_not_block_the_photo(tmp_path):
    tags = Image.Exif()
    tags[exif.GPS] = {1: "N", 6: TiffImagePlugin.IFDRational(25, 2)}
    block = tags.tobytes().replace(b"\0\x06\0\x05", b"\0\x06\0\x0a")  # to a signed rational
    block = block.replace((25).to_bytes(4), (-25).to_bytes(4, signed=True))
    Image.fromarray(GRAY).save(tmp_path / "a.jpg", exif=block)
    assert exif.read_tags(copy_photo(tmp_path / "a.jpg", tmp_path / "b.tif"))[exif.GPS] == {1: "N"}


def test_png_with_over_one_mebibyte_of_compressed_text_opens(tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("History", "ab" * 600_000, zip=True)
    Image.fromarray(GRAY).save(tmp_path / "a.png", pnginfo=chunks)
    assert np.array_equal(read_photo(tmp_path / "a.png").pixels, GRAY)


def test_search_skips_thumbnails_and_reports_unreadable_directories(tmp_path, monkeypatch):
    for name in ("@eaDir", "locked", "open"):
        (tmp_path / name).mkdir()
        Image.fromarray(GRAY).save(tmp_path / name / "a.png")
    list_directory = type(tmp_path).iterdir

    def deny_locked(path):  # permission bits do not apply to root
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return list_directory(path)

    monkeypatch.setattr(type(tmp_path), "iterdir", deny_locked)
    discovered = find_photos([tmp_path], recursive=True)
    assert list(discovered.photos) == [tmp_path / "open/a.png"]
    assert list(discovered.unreadable) == [tmp_path / "locked"]
