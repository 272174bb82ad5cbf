"""The API, the CLI and training interpret a file's samples identically."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin
from scenes import compute_psnr, make_disk_mask, make_scene, save_image

from napari_deshadow import (
    detect_shadows,
    evaluate,
    read_photo,
    remove_files,
    remove_shadows,
    write_photo,
)
from napari_deshadow.cli.main import main
from napari_deshadow.core.levels import decode_srgb, encode_srgb
from napari_deshadow.datasets.layouts import Sample
from napari_deshadow.datasets.loading import load_sample
from napari_deshadow.io.metadata.icc import create_profile
from napari_deshadow.io.photos import read_mask, read_rgb8

IMAGE, TARGET, MASK = make_scene()
ALPHA = np.full(MASK.shape, 200, np.uint8)


@pytest.fixture(scope="module")
def expected():
    return remove_shadows(IMAGE, MASK).image


def run_cli(path, *extra_arguments):
    mask, output_directory = save_image(path.parent / "masks/m.png", MASK), path.parent / "out"
    assert (
        main(
            [
                "remove",
                str(path),
                "--mask",
                str(mask),
                "--out",
                str(output_directory),
                *extra_arguments,
            ]
        )
        == 0
    )
    return output_directory / path.name


def write_geotiff(path, pixels, nodata):
    tifffile.imwrite(
        path, pixels, extratags=[(42113, "s", 0, str(nodata), True)], photometric="rgb"
    )
    return path


@pytest.mark.parametrize("bits", [4, 10, 12, 14])
@pytest.mark.parametrize("photometric", ["rgb", "minisblack", "miniswhite"])
def test_packed_samples_are_scaled_to_dtype_range(tmp_path, bits, photometric):
    max_value, image = 2**bits - 1, IMAGE if photometric == "rgb" else IMAGE[..., 1]
    stored = np.rint((255 - image if photometric == "miniswhite" else image) / 255 * max_value)
    path = tmp_path / "a.tif"
    tifffile.imwrite(
        path, stored.astype("u1" if bits < 8 else "u2"), bitspersample=bits, photometric=photometric
    )
    assert (
        np.abs(read_rgb8(path)[..., 1].astype(int) - IMAGE[..., 1]).max() <= 128 / max_value + 0.5
    )
    written, photo = tifffile.imread(run_cli(path)), read_photo(path)
    target = TARGET if photometric == "rgb" else TARGET[..., 1]
    assert compute_psnr(written / np.iinfo(written.dtype).max * 255, target) > (
        25 if bits == 4 else 30
    )
    for source in (photo, photo.pixels):
        assert np.array_equal(remove_shadows(source, MASK).image, written)


@pytest.mark.parametrize("mode", ["PA", "CMYK"])
def test_palette_and_cmyk_tiffs_preserve_alpha(tmp_path, mode):
    path = tmp_path / "a.tif"
    if mode == "PA":
        image = Image.fromarray(IMAGE).quantize(256).convert("PA")
        image.putalpha(Image.fromarray(ALPHA))
        image.save(path)
    else:
        cmyk = np.dstack([255 - IMAGE, 0 * ALPHA, ALPHA])
        tifffile.imwrite(path, cmyk, photometric="separated", extrasamples=["unassalpha"])
    result = read_photo(run_cli(path))
    assert np.array_equal(result.pixels[..., 3], ALPHA)
    assert compute_psnr(result.pixels[..., :3], TARGET) > 29
    assert (result.cmyk is not None) == (mode == "CMYK")


@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize("alpha", [False, True])
def test_near_infrared_band_is_corrected(tmp_path, expected, photometric, alpha):
    path, pixels = tmp_path / "a.tif", np.dstack([IMAGE, IMAGE[..., 0], *[ALPHA] * alpha])
    extras = ["unspecified"] * (1 if photometric == "rgb" else 3) + ["unassalpha"] * alpha
    tifffile.imwrite(
        path, pixels, photometric=photometric, extrasamples=extras, planarconfig="contig"
    )
    bands = np.moveaxis(tifffile.imread(run_cli(path)), -1, 0)  # interleaved, as the input is
    assert np.array_equal(np.moveaxis(bands[:3], 0, -1), expected)
    assert compute_psnr(bands[3], TARGET[..., 0]) > 29
    assert np.array_equal(bands[4:], pixels.transpose(2, 0, 1)[4:])
    photo = read_photo(path)
    assert (
        compute_psnr(np.asarray(remove_shadows(photo.pixels, MASK).image[3]), TARGET[..., 0]) > 29
    )
    detected = detect_shadows(photo)
    assert detected.any()
    assert (detected == detect_shadows(IMAGE)).all()
    assert np.array_equal(read_rgb8(path), IMAGE)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_imagej_lookup_table_is_not_applied_to_pixels(tmp_path, dtype):
    table = np.outer([0, 256, 0], np.arange(256)).astype("u2")
    stack = np.stack([IMAGE[..., 1]] * 2).astype(dtype)
    tifffile.imwrite(
        tmp_path / "a.tif", stack, imagej=True, colormap=table, metadata={"axes": "TYX"}
    )
    with tifffile.TiffFile(run_cli(tmp_path / "a.tif")) as file:
        assert (file.series[0].axes, file.series[0].dtype) == ("TYX", stack.dtype)
        assert np.array_equal(file.pages[0].colormap, table)
        assert np.array_equal(file.asarray(), remove_shadows(stack, MASK).image)


def test_multifile_ome_reads_only_planes_of_each_file(tmp_path):
    planes = [IMAGE[..., 0], IMAGE[..., 2]]
    parts = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="t{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(2)
    )
    (tmp_path / "in").mkdir()
    for t, plane in enumerate(planes):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{t}"><Image ID="Image:0"><Pixels '
            'DimensionOrder="XYCZT" Type="uint8" SizeX="256" SizeY="192" SizeC="1" SizeZ="1" '
            f'SizeT="2">{parts}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"in/t{t}.ome.tif", plane, description=xml, metadata=None)
    assert not remove_files(
        tmp_path / "in", tmp_path / "out", mask=save_image(tmp_path / "m.png", MASK)
    ).failed
    results = remove_shadows(np.stack(planes), MASK).image
    assert np.array_equal(tifffile.imread(tmp_path / "out/t1.ome.tif"), results)
    photo = read_photo(tmp_path / "in/t1.ome.tif")
    write_photo(tmp_path / "in/other.ome.tif", results[1], photo)
    assert np.array_equal(tifffile.imread(tmp_path / "in/other.ome.tif"), results[1])


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [
        ("u1", 255),
        ("u1", 0),
        ("u2", 65535),
        ("i2", -9999),
        ("f4", -3.4028234663852886e38),
        ("f4", np.nan),
    ],
)
def test_nodata_result_matches_between_api_and_cli(tmp_path, dtype, nodata):
    pixels = IMAGE.astype(dtype)
    pixels[:, :100] = nodata
    path = write_geotiff(tmp_path / "a.tif", pixels, nodata)
    photo, written = read_photo(path), read_photo(run_cli(path))
    np.testing.assert_array_equal([written.nodata, written.pixels.fill_value], [nodata] * 2)
    assert compute_psnr(written.pixels.data[:, 100:], TARGET[:, 100:]) > 29
    for source in (photo, photo.pixels):
        result = remove_shadows(source, MASK).image
        np.testing.assert_array_equal(result.data, written.pixels.data)
        assert np.array_equal(result.mask, photo.pixels.mask)
        detected = detect_shadows(source)
        assert (detected[:, :100].any(), detected[:, 100:].any()) == (False, True)
    assert np.array_equal(read_rgb8(path)[:, 100:], IMAGE[:, 100:])


@pytest.mark.parametrize("strength", [1, 0.8, 2])
def test_corrected_pixels_never_equal_nodata_value(tmp_path, strength):
    unmasked_result = remove_shadows(IMAGE, MASK, strength=strength).image
    nodata = next(v for v in np.unique(unmasked_result[MASK])[::-1] if v not in IMAGE[MASK])
    photo = read_photo(write_geotiff(tmp_path / "a.tif", IMAGE, nodata))
    result = remove_shadows(photo.pixels, MASK, strength=strength).image
    assert np.array_equal(result.data == nodata, nodata == IMAGE)


def test_masked_pixels_are_unchanged():
    nodata_mask = make_disk_mask(MASK.shape, radius=0.1)
    image = np.ma.MaskedArray(IMAGE, np.dstack([nodata_mask] * 3))
    result = remove_shadows(image, MASK).image
    assert np.array_equal(result.data[nodata_mask], IMAGE[nodata_mask])
    assert compute_psnr(result.data[~nodata_mask], TARGET[~nodata_mask]) > 30


def test_training_pair_shares_white_level(tmp_path):
    for directory, pixels in {"shadow": IMAGE // 2, "shadow_free": TARGET}.items():
        (tmp_path / directory).mkdir()
        write_photo(tmp_path / directory / "a.png", pixels * np.uint16(32))
    files = tmp_path / "shadow_free/a.png", tmp_path / "shadow/a.png"
    assert read_photo(files[1]).pixels.max() < 4095 < read_photo(files[0]).pixels.max()
    image, target, _ = load_sample(Sample(*files), color_fit=False)
    ratio = (IMAGE // 2).mean() / TARGET.mean()
    assert image.mean() / target.mean() == pytest.approx(ratio, rel=0.02)
    score = evaluate(tmp_path, results=tmp_path / "shadow", size="native")["all"]["psnr"]
    assert score == pytest.approx(compute_psnr(image, target))


@pytest.mark.parametrize("declaration", ["profile", "gAMA", "cICP", "flag"])
def test_linear_result_matches_gamma_encoded_result(tmp_path, expected, declaration):
    light = np.rint(decode_srgb(IMAGE / 255) * 65535).astype(np.uint16)
    path = tmp_path / ("a.tif" if declaration in ("profile", "flag") else "a.png")
    if path.suffix == ".tif":
        tifffile.imwrite(
            path, light, iccprofile=create_profile(None, 1.0) if declaration == "profile" else None
        )
    else:
        body = (100_000).to_bytes(4) if declaration == "gAMA" else bytes([1, 8, 0, 1])
        PngImagePlugin.putchunk(chunk := io.BytesIO(), declaration.encode(), body)
        data = imagecodecs.png_encode(light)
        path.write_bytes(data[:33] + chunk.getvalue() + data[33:])
    written = read_photo(run_cli(path, *["--linear"] * (declaration == "flag")))
    assert np.abs(encode_srgb(written.pixels / 65535) * 255 - expected).max() < 1.01
    assert np.array_equal(written.pixels[:5], light[:5])
    assert np.array_equal(remove_shadows(light, MASK, linear=True).image, written.pixels)
    if declaration != "flag":
        assert np.array_equal(read_rgb8(path), IMAGE)
        write_photo(tmp_path / "b.tif", written.pixels, written)
        assert read_photo(tmp_path / "b.tif").linear


@pytest.mark.parametrize(
    ("light", "shadow"), [(0.01, 1), (0.2, 0.8), (0, 0.3), (-6.5, 4.2), (2.5, 250.5), (3, 255)]
)
def test_probability_mask_is_thresholded(tmp_path, expected, light, shadow):
    probabilities = np.where(MASK, shadow, light).astype(np.float32)
    tifffile.imwrite(tmp_path / "m.tif", probabilities)
    assert np.array_equal(read_mask(tmp_path / "m.tif"), MASK)
    assert np.array_equal(remove_shadows(IMAGE, probabilities).image, expected)


@pytest.mark.parametrize("labels", [(1, 255), (128, 255), (2, 250)])
def test_low_label_value_is_selected_with_white_label(tmp_path, labels):
    mask_image = (MASK * np.where(np.arange(256) < 128, *labels)).astype(np.uint8)
    assert np.array_equal(read_mask(save_image(tmp_path / "m.png", mask_image)), MASK)


def test_antialiased_mask_is_thresholded_at_half(tmp_path):
    large = Image.fromarray(make_disk_mask((192, 256)) * np.uint8(255))
    mask_image = np.asarray(large.reduce(2))
    assert np.array_equal(read_mask(save_image(tmp_path / "m.png", mask_image)), mask_image > 127)
