"""Ordinary files open, whatever they are called, and can be written round_trip_file."""

import os
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import compute_psnr, make_scene, make_texture, save_image

from napari_deshadow import read_photo, remove_files, write_photo
from napari_deshadow.core.errors import ImageFileError
from napari_deshadow.core.levels import decode_srgb
from napari_deshadow.io.metadata.icc import create_profile
from napari_deshadow.io.photos import read_rgb8

RGB = make_texture(48, 64)
IMAGE, TARGET, MASK = make_scene(96, 128)
JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_blocks": 1}]


def test_batch_detects_formats_by_signature(tmp_path):
    names = {"a.jfif": "JPEG", "b.jpe": "JPEG", "c.tif": "JPEG", "d.heic": "JPEG", "e": "JPEG"}
    names |= {"f.dat": "PNG", "g.jpg": "TIFF", f"{'h' * 251}.png": "PNG", "[i] 影.bmp": "BMP"}
    if sys.platform == "linux":
        names[os.fsdecode(b"caf\xe9.tif")] = "TIFF"
    for name, file_format in {**names, "a.jfif.bak": "JPEG"}.items():
        save_image(tmp_path / "in" / name, IMAGE, format=file_format)
    outcome = remove_files(
        tmp_path / "in", tmp_path / "out", mask=save_image(tmp_path / "m.png", MASK)
    )
    assert [path.name for path in outcome.ignored] == ["a.jfif.bak"]
    for name, file_format in names.items():
        result = read_photo(tmp_path / "out" / name)
        assert result.format == file_format
        assert compute_psnr(result.pixels, TARGET) > 26


@pytest.mark.parametrize("options", JPEG_OPTIONS)
def test_jpeg_truncated_at_any_offset_is_refused(tmp_path, options):
    path = save_image(tmp_path / "a.jpg", RGB[:32, :32], **options)
    data = path.read_bytes()
    for length in range(data.index(b"\xff\xda"), len(data) - 5):
        path.write_bytes(data[:length])
        with pytest.raises(ImageFileError, match=r"truncated|corrupt|Truncated"):
            read_photo(path)
    path.write_bytes(data + b"appended by a phone")
    assert read_photo(path).plane_shape == (32, 32)


def test_incompressible_progressive_jpeg_is_written(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (400, 400, 3), np.uint8)
    with monkeypatch.context() as patch:
        patch.setattr("PIL.ImageFile.MAXBLOCK", 2**22)
        path = save_image(tmp_path / "a.jpg", noise, quality=100, subsampling=0, progressive=True)
    photo = read_photo(path)
    write_photo(tmp_path / "b.jpg", photo.pixels, photo)
    assert compute_psnr(read_photo(tmp_path / "b.jpg").pixels, noise) > 40


def test_avif_applies_orientation_and_preserves_metadata(tmp_path):
    tags, profile = Image.Exif(), create_profile(None, 2.2)
    tags.update({271: "Maker", 274: 6})
    photo = read_photo(
        save_image(tmp_path / "a.avif", RGB, exif=tags, icc_profile=profile, quality=95)
    )
    write_photo(tmp_path / "b.avif", photo.pixels, photo)
    copy = read_photo(tmp_path / "b.avif")
    assert compute_psnr(copy.pixels, np.rot90(RGB, -1)) > 36
    assert (copy.icc_profile, b"Maker" in copy.exif) == (profile, True)


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("channels", [1, [0, 1, 2], [0, 1, 2, 0]])
def test_avif_preserves_bit_depth_and_cicp_codes(tmp_path, bits, channels):
    pixels = np.ascontiguousarray(RGB[..., channels])
    deep = np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)
    (tmp_path / "a.avif").write_bytes(
        imagecodecs.avif_encode(deep, bitspersample=bits, primaries=9, transfer=16)
    )
    photo = read_photo(tmp_path / "a.avif")
    write_photo(tmp_path / "b.avif", photo.pixels, photo)
    copy = read_photo(tmp_path / "b.avif")
    assert copy.codec_options == {"bits": bits, "codes": bytes([0, 9, 0, 16])}
    assert compute_psnr(copy.pixels / 257, pixels) > 36


def test_raw_is_developed_into_a_sixteen_bit_tiff(tmp_path, monkeypatch):
    pytest.importorskip("rawpy")
    light, mosaic = decode_srgb(IMAGE / 255) * 4095, np.zeros(MASK.shape, np.uint16)
    for row, column in np.ndindex(2, 2):
        mosaic[row::2, column::2] = light[row::2, column::2, row + column]
    tags = [
        (271, "s", 0, "Maker"),
        (274, "H", 1, 6),
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50717, "H", 1, 4095),
        (50728, 5, 3, (1,) * 6),
    ]
    tifffile.imwrite(
        path := tmp_path / "a.DNG", mosaic, photometric="cfa", extratags=tags, metadata=None
    )
    upright = np.rot90(MASK, -1)
    assert not remove_files(
        path, tmp_path / "out", mask=save_image(tmp_path / "m.png", upright)
    ).failed
    result, before = read_photo(tmp_path / "out/a.tif"), read_rgb8(path)
    assert (result.pixels.dtype, result.pixels.shape) == (np.uint16, (128, 96, 3))
    assert b"Maker" in result.exif
    assert before[upright].mean() < 0.6 * before[~upright].mean()
    assert result.pixels[upright].mean() > 0.9 * result.pixels[~upright].mean()
    with pytest.raises(ImageFileError, match="suffix must be"):
        write_photo(tmp_path / "b.dng", result.pixels, read_photo(path))
    monkeypatch.setitem(sys.modules, "rawpy", None)
    with pytest.raises(ImageFileError, match=r"napari-deshadow\[raw\]"):
        read_photo(path)
