"""Export options, single output files, bands, keep masks and per-file errors."""

import errno
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image
from scenes import make_scene, save_image

from napari_deshadow import detect_files, read_mask, read_photo, remove_files, remove_shadows
from napari_deshadow.batch import writing
from napari_deshadow.cli.main import build_parser, main
from napari_deshadow.core.export import ExportOptions
from napari_deshadow.core.options import RemovalOptions

IMAGE, TARGET, MASK = make_scene(96, 128)


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "camera"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    save_image(tmp_path / "photos/a.png", IMAGE, exif=exif)
    save_image(tmp_path / "mask.png", MASK)
    save_image(tmp_path / "empty.png", np.zeros_like(MASK))


def run_remove(arguments):
    return main(["remove", *arguments.split()])


def list_files(directory):
    return sorted(path.name for path in directory.iterdir())


def test_every_option_has_a_flag_without_its_own_default(capsys):
    arguments = vars(build_parser().parse_args(["remove", "a.png", "--out", "out"]))
    assert arguments.keys() == {"inputs", "out", "run_command"}
    with pytest.raises(SystemExit):
        main(["remove", "--help"])
    help_text = capsys.readouterr().out
    for name in {*RemovalOptions.model_fields, *ExportOptions.model_fields} - {"rgb", "sab_masks"}:
        assert f"--{name.replace('_', '-')}" in help_text


def test_format_quality_and_max_size_apply_to_result_and_soft_mask(tmp_path):
    for quality in (30, 95):
        flags = f"--format jpeg --quality {quality} --max-size 64 --soft-masks"
        assert run_remove(f"photos --mask mask.png --out q{quality} {flags}") == 0
    assert list_files(tmp_path / "q30") == ["a.jpg", "a_soft_mask.png"]
    photo = read_photo("q30/a.jpg")
    assert (photo.format, photo.plane_shape) == ("JPEG", (48, 64))
    assert read_photo("q30/a_soft_mask.png").plane_shape == (48, 64)
    assert photo.path.stat().st_size < (tmp_path / "q95/a.jpg").stat().st_size


@pytest.mark.parametrize("mask_name", ["mask.png", "empty.png"])
@pytest.mark.parametrize("flag", ["", "--strip-location"])
def test_strip_location_removes_gps_even_from_unchanged_photo(mask_name, flag):
    assert run_remove(f"photos --mask {mask_name} --out out {flag}") == 0
    with Image.open("out/a.png") as image:
        exif = image.getexif()
    assert exif[ExifTags.Base.Make] == "camera"
    assert bool(exif.get_ifd(ExifTags.IFD.GPSInfo)) == (not flag)


def test_output_with_image_suffix_is_a_file(tmp_path):
    command = "photos/a.png --mask mask.png --out new/clean.tif --soft-masks"
    assert run_remove(command) == 0
    assert list_files(tmp_path / "new") == ["clean.tif", "clean_soft_mask.png"]
    assert np.array_equal(tifffile.imread("new/clean.tif"), remove_shadows(IMAGE, MASK).image)
    assert run_remove(command) == 1
    detect_files("photos", "detected.png", method="otsu")
    assert read_mask("detected.png")[MASK].mean() > 0.9


def test_single_output_file_never_replaces_an_input(capsys):
    for output in ("photos/a.png", "mask.png"):
        assert run_remove(f"photos/a.png --mask mask.png --out {output} --overwrite") == 1
        assert "never overwritten" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("photos mask.png --out clean.jpg", "there are 2 inputs"),
        ("photos --out clean.jpg --format png", "contradicts"),
        ("photos --out clean.png --quality 80", "lossless"),
        ("photos --out out --quality 101", "quality must be"),
        ("photos --out out --max-size 0", "max_size=0"),
        ("photos --out notes.pdf --max-size 500", "does not apply to a PDF"),
    ],
)
def test_contradictory_export_options_write_nothing(tmp_path, capsys, arguments, message):
    assert run_remove(arguments) == 1
    assert message in capsys.readouterr().err
    assert list_files(tmp_path) == ["empty.png", "mask.png", "photos"]


@pytest.mark.parametrize("name", ["a copy.png", "subdirectory/a.png"])
def test_unpaired_keep_mask_is_an_error(tmp_path, capsys, name):
    for mask_name in ("a.png", name):
        save_image(tmp_path / "keep" / mask_name, MASK)
    assert run_remove("photos --keep keep --recursive --out out") == 1
    assert name in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_unreadable_keep_subdirectory_fails_only_its_photos(tmp_path, monkeypatch):
    def list_or_deny(path, iterdir=Path.iterdir):
        if path == Path("keep/x"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return iterdir(path)

    for name in ("photos/x/a.png", "keep/a.png", "keep/x/a.png"):
        save_image(tmp_path / name, IMAGE if name.startswith("photos") else MASK)
    monkeypatch.setattr(Path, "iterdir", list_or_deny)
    outcome = remove_files("photos", "out", mask="mask.png", keep="keep", recursive=True)
    assert outcome.done == [Path("photos/a.png")]
    assert "Permission denied" in outcome.failed[Path("photos/x/a.png")]


def test_bands_flag_counts_from_one():
    bands = np.moveaxis(np.dstack([IMAGE[..., ::-1], IMAGE[..., 0] // 2]), -1, 0)
    tifffile.imwrite("bands.tif", bands, photometric="minisblack", planarconfig="separate")
    assert run_remove("bands.tif --bands 3,2,1 --mask mask.png --out out") == 0
    expected = np.moveaxis(remove_shadows(IMAGE, MASK).image, -1, 0)
    assert np.array_equal(tifffile.imread("out/bands.tif")[2::-1], expected)


@pytest.mark.parametrize("bands", ["2,1,0", "1,2", "1,1,2", "r,g,b"])
def test_invalid_bands_flag_is_rejected(capsys, bands):
    with pytest.raises(SystemExit):
        run_remove(f"photos --out out --bands {bands}")
    assert "start at 1" in capsys.readouterr().err


def test_unexpected_error_fails_only_its_file(tmp_path, monkeypatch):
    def read_or_fail(path, **options):
        if path.name == "0.png":
            raise RuntimeError("decoder limit")
        return read_photo(path, **options)

    monkeypatch.setattr(writing, "read_photo", read_or_fail)
    save_image(tmp_path / "photos/0.png", IMAGE)
    outcome = remove_files("photos", "out", mask="mask.png")
    assert [path.name for path in outcome.done] == ["a.png"]
    assert "decoder limit" in outcome.failed.popitem()[1]


def test_truncated_tiff_and_encoder_limit_fail_only_their_files(tmp_path):
    tifffile.imwrite(path := tmp_path / "photos/0.tif", IMAGE, tile=(32, 32), compression="zlib")
    path.write_bytes(path.read_bytes()[:9000])
    save_image(tmp_path / "photos/1.png", np.full((4, 16400, 3), 200, np.uint8))
    outcome = remove_files("photos", "out", method="otsu", format="webp")
    assert [path.name for path in outcome.failed] == ["0.tif", "1.png"]
    assert list_files(tmp_path / "out") == ["a.webp"]


@pytest.mark.parametrize("error_type", [RuntimeError, InterruptedError])
def test_exception_from_progress_cancels_batch(tmp_path, error_type):
    def cancel_during_first_photo(fraction):
        if fraction > 0:
            raise error_type

    save_image(tmp_path / "photos/b.png", IMAGE)
    errors = []
    with pytest.raises(error_type):
        remove_files(
            "photos",
            "out",
            mask="mask.png",
            progress=cancel_during_first_photo,
            on_error=errors.append,
        )
    assert (errors, list_files(tmp_path / "out")) == ([], [])
