"""``deshadow remove`` and ``deshadow detect``."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import compute_psnr, make_disk_mask, make_scene, make_texture, save_image

from napari_deshadow import read_photo, remove_files, remove_shadows
from napari_deshadow.cli.main import main

IMAGE, TARGET, MASK = make_scene()


def run_command(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture
def photos(tmp_path):
    for name in ("a.png", "é b.JPG"):
        save_image(tmp_path / "in" / name, IMAGE, quality=95)
    return tmp_path / "in"


def test_mask_directory_is_paired_by_name(photos, tmp_path):
    for name in ("A.PNG", "é b_mask.png"):
        save_image(tmp_path / "masks" / name, MASK)
    (photos / "._a.png").write_bytes(b"resource fork")
    out = tmp_path / "out"
    assert (
        run_command("remove", photos, "--out", out, "--mask", tmp_path / "masks", "--soft-masks")
        == 0
    )
    assert sorted(p.name for p in out.iterdir()) == [
        "a.png",
        "a_soft_mask.png",
        "é b.JPG",
        "é b_soft_mask.png",
    ]
    expected = remove_shadows(IMAGE, MASK)
    assert np.array_equal(read_photo(out / "a.png").pixels, expected.image)
    np.testing.assert_allclose(
        read_photo(out / "a_soft_mask.png").pixels / 65535, expected.soft_mask, atol=1e-5
    )
    assert compute_psnr(read_photo(out / "é b.JPG").pixels, TARGET) > 30


def test_detected_masks_reproduce_automatic_result(photos, tmp_path):
    assert run_command("detect", photos, "--out", tmp_path / "masks") == 0
    assert (
        run_command("remove", photos, "--out", tmp_path / "out", "--mask", tmp_path / "masks") == 0
    )
    assert np.array_equal(read_photo(tmp_path / "out/a.png").pixels, remove_shadows(IMAGE).image)


@pytest.mark.parametrize("upright", [True, False])
def test_rotated_photo_accepts_upright_or_stored_mask(tmp_path, upright):
    target, mask = make_texture(), np.roll(MASK, -60, 1)
    tags = Image.Exif()
    tags[274] = 6
    path = save_image(
        tmp_path / "a.jpg", np.where(mask[..., None], target // 2, target), exif=tags, quality=95
    )
    mask_argument = save_image(tmp_path / "m.png", np.rot90(mask, -1) if upright else mask)
    assert not remove_files(path, tmp_path / "out", mask=mask_argument).failed
    assert compute_psnr(read_photo(tmp_path / "out/a.jpg").pixels, np.rot90(target, -1)) > 28


def test_every_tiff_page_is_processed(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", np.stack([IMAGE[..., 1] * np.uint16(257)] * 3), photometric="minisblack"
    )
    assert run_command("remove", tmp_path / "a.tif", "--out", tmp_path / "out", "--soft-masks") == 0
    assert (
        min(
            compute_psnr(page / 257, TARGET[..., 1])
            for page in tifffile.imread(tmp_path / "out/a.tif")
        )
        > 29
    )
    assert tifffile.imread(tmp_path / "out/a_soft_mask.tif").shape == (3, *MASK.shape)


def test_photo_without_shadow_is_copied(tmp_path):
    path = save_image(tmp_path / "a.jpg", TARGET)
    remove_files(path, tmp_path / "out")
    assert (tmp_path / "out/a.jpg").read_bytes() == path.read_bytes()


def test_inputs_are_never_overwritten(photos, tmp_path, capsys):
    before = {path: path.read_bytes() for path in photos.iterdir()}
    assert run_command("remove", photos, "--out", photos / ".." / "in", "--overwrite") == 1
    mask = save_image(tmp_path / "masks/a.png", MASK)
    before[mask] = mask.read_bytes()
    assert (
        run_command("remove", photos / "a.png", "--mask", mask, "--out", mask.parent, "--overwrite")
        == 1
    )
    assert capsys.readouterr().err.count("never overwritten") == 3
    assert before == {path: path.read_bytes() for path in before}


def test_existing_outputs_are_refused_skipped_or_replaced(photos, tmp_path):
    existing_path = save_image(tmp_path / "out/a.png", TARGET // 3)
    command, before = ("remove", photos, "--out", existing_path.parent), existing_path.read_bytes()
    assert run_command(*command) == 1
    assert run_command(*command, "--skip-existing", "--soft-masks") == 0
    assert existing_path.read_bytes() == before
    assert len(list(existing_path.parent.iterdir())) == 4
    assert run_command(*command, "--overwrite") == 0
    assert existing_path.read_bytes() != before


def test_colliding_output_names_fail(photos, tmp_path):
    other = save_image(tmp_path / "other/A.png", TARGET)
    outcome = remove_files([photos, other, photos / "é b.JPG"], tmp_path / "out", overwrite=True)
    assert set(outcome.failed) == {photos / "a.png", other}
    assert [path.name for path in outcome.done] == ["é b.JPG"]


def test_invalid_files_are_reported_and_batch_continues(photos, tmp_path, capsys):
    (photos / "0 empty.jpg").touch()
    (photos / "1 text.png").write_text("not an image")
    (photos / "notes.txt").write_text("not an image")
    assert run_command("remove", photos, tmp_path / "gone.jpg", "--out", tmp_path / "out") == 1
    captured = capsys.readouterr()
    assert all(name in captured.err for name in ("0 empty.jpg", "1 text.png", "gone.jpg"))
    assert "2 done" in captured.out
    assert "notes.txt" in captured.out


@pytest.mark.parametrize(
    "option", [("--model", "none"), ("--device", "tpu"), ("--strength", "9"), ("--mask", "none")]
)
def test_invalid_option_prints_single_line_error(photos, tmp_path, capsys, option):
    assert run_command("remove", photos, "--out", tmp_path / "out", *option) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_help_does_not_import_torch_and_batch_does_not_import_napari(photos, tmp_path):
    script = f"""
import contextlib, sys
from napari_deshadow.cli.main import main
with contextlib.suppress(SystemExit):
    main(["--help"])
assert "torch" not in sys.modules
assert main(["remove", {str(photos)!r}, "--out", {str(tmp_path / "out")!r}]) == 0
assert not {{"napari", "qtpy"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_masks_matched_by_wildcard_are_not_inputs(tmp_path):
    save_image(tmp_path / "in/a.png", IMAGE)
    save_image(tmp_path / "in/a_mask.png", MASK)
    outcome = remove_files(tmp_path / "in/*.png", tmp_path / "out", mask=tmp_path / "in")
    assert ([path.name for path in outcome.done], outcome.failed) == (["a.png"], {})
    assert np.array_equal(
        read_photo(tmp_path / "out/a.png").pixels, remove_shadows(IMAGE, MASK).image
    )


def process_geotiff(directory, pixels, nodata, **options):
    tifffile.imwrite(directory / "a.tif", pixels, extratags=[(42113, "s", 0, str(nodata), True)])
    assert not remove_files(directory / "a.tif", directory / "out", **options).failed
    return tifffile.imread(directory / "out/a.tif")


@pytest.mark.parametrize("channels", [1, slice(3), slice(4)])
def test_nodata_border_does_not_affect_white_level(tmp_path, channels):
    pixels = np.dstack([IMAGE, 0 * IMAGE[..., 0] + 200])[..., channels] * np.uint16(16)
    pixels[:, :12] = 65535
    result = process_geotiff(tmp_path, pixels, 65535)
    distant_mask = ~make_disk_mask(MASK.shape, radius=0.35)
    assert np.array_equal(result[distant_mask], pixels[distant_mask])
    green = result[..., 1] if result.ndim == 3 else result
    assert compute_psnr(green[MASK] / 16, TARGET[MASK][:, 1]) > 28


def test_brightened_pixel_does_not_become_nodata(tmp_path):
    pixels = IMAGE.copy()
    pixels[94:98, 126:130] = 250
    result = process_geotiff(tmp_path, pixels, 255, mask=save_image(tmp_path / "m.png", MASK))
    assert result.max() == 254


def test_recursive_skips_viewer_output_directory(tmp_path):
    for name in ("a.png", "de-shadowed/a.png"):
        save_image(tmp_path / "in" / name, make_scene(48, 64)[0])
    assert run_command("remove", tmp_path / "in", "--recursive", "--out", tmp_path / "out") == 0
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.png"]
