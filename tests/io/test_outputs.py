"""The output policy that the queue and the batch share."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scenes import make_scene, save_image

from napari_deshadow import read_photo
from napari_deshadow.core.errors import InputError, OutputExists
from napari_deshadow.core.export import ExportOptions
from napari_deshadow.io.discovery import find_photos
from napari_deshadow.io.outputs import (
    ProtectedPaths,
    SaveStatus,
    compute_sha256,
    get_output_name,
    plan_outputs,
    save_result,
)

IMAGE, TARGET, _ = make_scene(24, 32)
RESULT = SimpleNamespace(image=TARGET, record={"strength": 1})


@pytest.fixture
def photo(tmp_path):
    return read_photo(save_image(tmp_path / "photo.png", IMAGE))


def test_directory_is_listed_in_natural_order(tmp_path):
    for name in ("10.png", "2.png", "1.png", "1.pgw", "notes.txt"):
        (tmp_path / name).touch()
    discovered = find_photos([tmp_path])
    assert [path.name for path in discovered.photos] == ["1.png", "2.png", "10.png"]
    assert discovered.ignored == [tmp_path / "notes.txt"]


@pytest.mark.parametrize(
    ("name", "file_format", "expected"),
    [
        ("a.JPEG", "jpeg", "a.JPEG"),
        ("a.b.png", "jpeg", "a.b.jpg"),
        ("a.nef", None, "a.tif"),
        ("a.nef", "webp", "a.webp"),
    ],
)
def test_output_name_follows_export_format(name, file_format, expected):
    assert get_output_name(Path(name), ExportOptions(format=file_format)) == expected


def test_plan_reports_collisions_of_results_and_companions():
    names = ["a.png", "a_mask.png", "b.jpg", "B.png", "c.png"]
    photos = dict.fromkeys(map(Path, names), Path())
    assert not any(item.error for item in plan_outputs(photos, Path("out")))
    items = plan_outputs(photos, Path("out"), companion_suffix="_mask.png")
    assert [bool(item.error) for item in items] == [True, True, True, True, False]


def test_existing_file_is_replaced_only_with_matching_hash(tmp_path, photo):
    path = save_image(tmp_path / "result.png", IMAGE // 2)
    with pytest.raises(OutputExists):
        save_result(RESULT, photo, path, expected_sha256=compute_sha256(photo.path))
    assert save_result(RESULT, photo, path, if_exists="skip") == SaveStatus.SKIPPED
    assert np.array_equal(read_photo(path).pixels, IMAGE // 2)
    save_result(RESULT, photo, path, expected_sha256=compute_sha256(path))
    assert np.array_equal(read_photo(path).pixels, TARGET)


def test_input_and_protected_paths_are_never_replaced(tmp_path, photo):
    other_path = save_image(tmp_path / "other.png", IMAGE)
    (link_path := tmp_path / "link.png").hardlink_to(other_path)
    protected_paths = ProtectedPaths([other_path])
    for path in (photo.path, other_path, link_path):
        with pytest.raises(InputError, match="never overwritten"):
            save_result(RESULT, photo, path, if_exists="replace", protected_paths=protected_paths)
        assert np.array_equal(read_photo(path).pixels, IMAGE)


def test_input_is_not_copied_if_its_pixels_were_replaced(tmp_path, photo):
    photo.pixels = TARGET
    save_result(RESULT, photo, tmp_path / "out/photo.png")
    assert np.array_equal(read_photo(tmp_path / "out/photo.png").pixels, TARGET)
