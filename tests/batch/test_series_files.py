"""The command on a directory of frames."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from scenes import make_scene, save_image

from napari_deshadow import read_photo, remove_shadows
from napari_deshadow.cli.main import main
from napari_deshadow.io.codecs import jpeg


def run_remove(*arguments):
    return main(["remove", *map(str, arguments)])


def test_series_decodes_each_frame_once(tmp_path, monkeypatch):
    image, _, mask = make_scene(96, 128)
    for index in range(5):
        save_image(tmp_path / f"in/{index}.jpg", image)
    decoded, read_jpeg = [], jpeg.read_file
    monkeypatch.setattr(
        jpeg, "read_file", lambda path: decoded.append(path.stem) or read_jpeg(path)
    )
    mask_path = save_image(tmp_path / "mask.png", mask)
    assert (
        run_remove(tmp_path / "in", "--series", "--mask", mask_path, "--out", tmp_path / "out") == 0
    )
    assert decoded == list("01234")


@pytest.mark.parametrize("masked", [False, True])
def test_series_directory_matches_stack_result(tmp_path, masked):
    image, _, mask = make_scene(96, 128)
    frames = (image + np.random.default_rng(0).normal(0, 1, (4, *image.shape))).astype(np.uint8)
    names = [f"f{index}.png" for index in (8, 9, 10, 11)]
    for name, frame in zip(names, frames, strict=True):
        save_image(tmp_path / "in" / name, frame)
    save_image(tmp_path / "in/f12.png", image[:50, :128, 0] if not masked else image[..., 0])
    (tmp_path / "in/f1.png").write_bytes(b"broken")
    mask_argument = ["--mask", save_image(tmp_path / "mask.png", mask)] * masked
    assert run_remove(tmp_path / "in", "--series", "--out", tmp_path / "out", *mask_argument) == 1
    results = [read_photo(tmp_path / "out" / name).pixels for name in names]
    assert np.array_equal(results, remove_shadows(frames, mask if masked else None).image)
    assert read_photo(tmp_path / "out/f12.png").pixels.ndim == 2


@pytest.mark.parametrize("has_bands", [False, True])
def test_series_of_geotiffs_keeps_nodata_and_bands(tmp_path, has_bands):
    image = make_scene(96, 128)[0]
    frames = np.uint16((image + np.random.default_rng(0).normal(0, 1, (3, *image.shape))) * 16)
    frames[:, 40:50, 60:70] = 7
    layout = {"photometric": "rgb"}
    if has_bands:
        frames = np.moveaxis(frames[..., [0, 1, 2, 1]], -1, 1)
        layout = {"photometric": "minisblack", "planarconfig": "separate"}
    for index, frame in enumerate(frames):
        tifffile.imwrite(
            tmp_path / f"{index}.tif", frame, extratags=[(42113, "s", 0, "7")], **layout
        )
    assert run_remove(tmp_path, "--series", "--out", tmp_path / "out") == 0
    results = np.stack([tifffile.imread(tmp_path / f"out/{index}.tif") for index in range(3)])
    stack = replace(read_photo(tmp_path / "0.tif"), pixels=np.ma.masked_equal(frames, 7))
    assert np.array_equal(results, remove_shadows(stack).image.data)
    assert np.array_equal(results == 7, frames == 7)
    assert results.mean() > frames.mean()
