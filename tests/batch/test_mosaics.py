"""The command on tiled TIFFs that are processed in chunks."""

import numpy as np
import pytest
import tifffile
from scenes import compute_psnr, make_scene

from napari_deshadow.cli.main import main
from napari_deshadow.core import limits, windowed


def run_remove(*arguments):
    return main(["remove", *map(str, arguments)])


@pytest.mark.parametrize("masked", [False, True])
def test_mosaic_with_infrared_band_is_processed_in_chunks(tmp_path, monkeypatch, masked):
    for name in ("LARGE_PLANE_PIXELS", "CHUNKED_MIN_PIXELS"):
        monkeypatch.setattr(limits, name, 500_000)
    monkeypatch.setattr(limits, "MAX_PIXELS", 500_000)
    monkeypatch.setattr(windowed, "TILE_SIZE", 640)
    image, target, mask = make_scene(700, 1100)
    image, target = (np.dstack([x, x[..., 0] // 2 + 20]) for x in (image, target))
    image[:, :60] = 7
    options = {"photometric": "rgb", "extrasamples": ["unspecified"], "tile": (128, 128)}
    tifffile.imwrite(tmp_path / "map.tif", image, extratags=[(42113, "s", 0, "7")], **options)
    tifffile.imwrite(tmp_path / "mask.tif", mask * np.uint8(255), tile=(128, 128))
    mask_argument = ["--mask", tmp_path / "mask.tif", "--soft-masks"] * masked
    assert run_remove(tmp_path / "map.tif", "--out", tmp_path / "out", *mask_argument) == 0
    with tifffile.TiffFile(tmp_path / "out/map.tif") as file:
        assert file.pages.first.extrasamples == (0,)
        result = file.asarray()
    assert (result[:, :60] == 7).all()
    assert all(compute_psnr(result[:, 60:, band], target[:, 60:, band]) > 28 for band in range(4))
    if masked:
        assert tifffile.imread(tmp_path / "out/map_soft_mask.tif")[:, mask].mean() > 45_000


@pytest.mark.parametrize("layout", ["contig", "separate", "gray", "masked"])
def test_chunked_geotiff_keeps_georeferencing(tmp_path, monkeypatch, layout):
    for name in ("LARGE_PLANE_PIXELS", "CHUNKED_MIN_PIXELS"):
        monkeypatch.setattr(limits, name, 500_000)
    monkeypatch.setattr(limits, "MAX_PIXELS", 500_000)
    monkeypatch.setattr(windowed, "TILE_SIZE", 512)
    image, target, mask = (
        x[..., 1] if layout == "gray" and x.ndim > 2 else x for x in make_scene(700, 1100)
    )
    image[:, :60] = 7
    geo_tags = [(33550, "d", 3, (0.5, 0.5, 0)), (33922, "d", 6, (0, 0, 0, 4e5, 5e6, 0))]
    with tifffile.TiffWriter(tmp_path / "map.tif") as file:
        tags = geo_tags + [(42113, "s", 0, "7")] * (layout != "masked")
        options = {"tile": (128, 128), "metadata": None}
        format_options = (
            {"photometric": "rgb", "planarconfig": "separate"} if layout == "separate" else {}
        )
        file.write(
            np.moveaxis(image, -1, 0) if format_options else image,
            extratags=tags,
            **options | format_options,
        )
        if layout == "masked":
            file.write(image[..., 0] != 7, subfiletype=4, photometric="mask", **options)
        file.write(image[::2, ::2], subfiletype=1, **options)
    tifffile.imwrite(tmp_path / "mask.tif", mask * np.uint8(255), tile=(128, 128))
    mask_argument = ["--mask", tmp_path / "mask.tif", "--soft-masks"]
    assert run_remove(tmp_path / "map.tif", "--out", tmp_path / "out", *mask_argument) == 0
    with tifffile.TiffFile(tmp_path / "out/map.tif") as file:
        page, result = file.pages.first, file.pages.first.asarray()
        assert page.is_tiled
        assert [page.tags[code].value for code, *_ in geo_tags] == [tag[3] for tag in geo_tags]
        assert [other.is_mask for other in file.pages[1:]] == [True] * (layout == "masked")
    assert (result[:, :60] == 7).all()
    assert compute_psnr(result[:, 60:], target[:, 60:]) > 30
    assert tifffile.imread(tmp_path / "out/map_soft_mask.tif")[mask].mean() > 50_000
