"""How the command combines the viewer's sidecars with explicit options and existing results."""

import os

import numpy as np
import pypdf
import pytest
from scenes import compute_psnr, make_disk_mask, make_scene, read_record, save_image

from napari_deshadow import read_photo, remove_files, remove_shadows
from napari_deshadow.cli.main import main
from napari_deshadow.core.options import Adjustment, RemovalOptions
from napari_deshadow.editing.identity import PhotoFile, identify_model
from napari_deshadow.editing.marks import Mark, Tool
from napari_deshadow.editing.sidecar import Sidecar, SidecarStore, Status
from napari_deshadow.editing.state import EditRequest, EditState

IMAGE, TARGET, MASK = make_scene(96, 128)
LEFT, RIGHT = (make_disk_mask(MASK.shape, (0.5, x), 0.08) for x in (0.4, 0.6))
INPUT_MASK = (Mark.from_mask(Tool.PAINT, MASK),)


@pytest.fixture(autouse=True)
def photo_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_image(tmp_path / "photos/a.png", IMAGE)


def write_sidecar(photo_path, *marks, directory="out", input_mask=INPUT_MASK, steps=(), **state):
    """Store an edit with status EDITED, and keep the record of earlier results."""
    file = PhotoFile(photo_path, read_photo(photo_path))
    store = SidecarStore(photo_path.parents[1] / directory)
    existing = store.find_sidecar(photo_path)
    request = EditRequest(EditState(marks, **state), input_mask)
    fields = {"photo": file.identity, "results": existing.results if existing else []}
    store.write_sidecar(
        file, Sidecar.from_steps((*steps, request), model=identify_model(None), **fields)
    )
    return store


def run_remove(*flags):
    return main(["remove", "photos", "--out", "out", *map(str, flags)])


def read_result():
    return read_photo("out/a.png").pixels


def test_explicit_keep_is_added_to_saved_marks(photo_path, tmp_path):
    marks = [(Tool.PAINT, MASK), (Tool.HEAL, MASK), (Tool.KEEP, LEFT)]
    write_sidecar(photo_path, *(Mark.from_mask(*mark) for mark in marks))
    assert run_remove("--keep", save_image(tmp_path / "keep.png", RIGHT)) == 0
    is_changed = (read_result() != IMAGE).any(-1)
    assert not is_changed[LEFT | RIGHT].any()
    assert is_changed[MASK & ~LEFT & ~RIGHT].mean() > 0.9


@pytest.mark.parametrize("saved_option", ["page", "strokes"])
def test_explicit_mask_replaces_saved_selection_and_keeps_adjustment(
    photo_path, tmp_path, saved_option
):
    options, adjustment = RemovalOptions(**{saved_option: True}), Adjustment(strength=0.5)
    erase_mark = Mark.from_mask(Tool.ERASE, LEFT)
    write_sidecar(photo_path, erase_mark, options=options, adjustment=adjustment)
    assert run_remove("--mask", save_image(tmp_path / "mask.png", MASK)) == 0
    assert np.array_equal(read_result(), remove_shadows(IMAGE, MASK, strength=0.5).image)


def test_explicit_page_replaces_saved_mask(photo_path):
    write_sidecar(photo_path)
    assert run_remove("--page") == 0
    assert np.array_equal(read_result(), remove_shadows(IMAGE, page=True).image)


def test_explicit_default_values_override_saved_values(photo_path):
    options = RemovalOptions(page=True, iterations=1, linear=True)
    write_sidecar(photo_path, options=options, adjustment=Adjustment(strength=0.2, warmth=0.5))
    assert run_remove("--no-page", "--strength", 1, "--no-linear") == 0
    expected = remove_shadows(IMAGE, MASK, iterations=1, adjustments={"warmth": 0.5})
    assert np.array_equal(read_result(), expected.image)
    assert read_record(read_photo("out/a.png").xmp)["strength"] == 1


@pytest.mark.parametrize("flags", [["--series"], ["--sensitivity", 0.9], ["--method", "otsu"]])
def test_option_that_cannot_apply_is_an_error(photo_path, tmp_path, capsys, flags):
    write_sidecar(photo_path)
    assert run_remove(*flags) == 1
    assert f"{flags[0]} cannot apply" in capsys.readouterr().err
    assert not (tmp_path / "out/a.png").exists()


def test_photo_without_mask_fails_despite_saved_marks(photo_path, tmp_path):
    write_sidecar(photo_path)
    save_image(tmp_path / "masks/b.png", MASK)
    assert "no mask of that name" in remove_files("photos", "out", mask="masks").failed.popitem()[1]


def test_previous_steps_are_replayed_and_reject_options(photo_path, capsys):
    half = Adjustment(strength=0.5)
    write_sidecar(
        photo_path, adjustment=half, steps=[EditRequest(EditState(adjustment=half), INPUT_MASK)]
    )
    assert run_remove("--strength", 1) == 1
    assert "continue from an earlier result" in capsys.readouterr().err
    assert run_remove() == 0
    first = remove_shadows(IMAGE, MASK, strength=0.5).image
    assert np.array_equal(read_result(), remove_shadows(first, MASK, strength=0.5).image)


def test_skip_existing_replaces_only_results_older_than_their_marks(photo_path):
    store = write_sidecar(photo_path)
    assert run_remove("--soft-masks") == 0
    assert store.find_sidecar(photo_path).status == Status.DONE
    assert len(remove_files("photos", "out", skip_existing=True).skipped) == 1
    write_sidecar(photo_path, Mark.from_mask(Tool.ERASE, LEFT))
    assert len(remove_files("photos", "out", skip_existing=True, soft_masks=True).done) == 1
    assert np.array_equal(read_result()[LEFT], IMAGE[LEFT])
    assert not read_photo("out/a_soft_mask.png").pixels[LEFT].any()
    assert len(remove_files("photos", "out", skip_existing=True).skipped) == 1


@pytest.mark.parametrize("directory", ["out", "edits"])
def test_outdated_result_of_unknown_origin_is_neither_skipped_nor_replaced(
    photo_path, tmp_path, capsys, directory
):
    os.utime(save_image(tmp_path / "out/a.png", TARGET), (0, 0))
    write_sidecar(photo_path, directory=directory)
    assert run_remove("--skip-existing", "--edits", directory) == 1
    assert "older than the marks" in capsys.readouterr().err
    assert np.array_equal(read_result(), TARGET)


def test_result_of_replaced_photo_is_not_skipped(photo_path, capsys):
    write_sidecar(photo_path)
    assert run_remove() == 0
    save_image(photo_path, IMAGE[::-1])
    assert run_remove("--skip-existing") == 1
    assert "another photo" in capsys.readouterr().err


def test_marks_apply_in_another_format_and_name_another_model(photo_path, capsys):
    store = write_sidecar(photo_path, Mark.from_mask(Tool.ERASE, LEFT))
    assert run_remove("--format", "tiff") == 0
    assert np.array_equal(read_photo("out/a.tif").pixels[LEFT], IMAGE[LEFT])
    assert "made with" not in capsys.readouterr().out
    sidecar = store.find_sidecar(photo_path)
    model = sidecar.model.model_copy(update={"name": "products", "sha256": "0" * 64})
    sidecar.model_copy(update={"model": model}).write_file(store.get_default_path(photo_path))
    assert run_remove() == 0
    assert "photos/a.png: The marks were made with model products" in capsys.readouterr().out


def test_pdf_combines_saved_marks_with_explicit_keep(photo_path, tmp_path):
    write_sidecar(photo_path, Mark.from_mask(Tool.ERASE, LEFT), directory="photos/de-shadowed")
    remove_files("photos", "out.pdf", keep=save_image(tmp_path / "keep.png", RIGHT))
    page = np.asarray(pypdf.PdfReader("out.pdf").pages[0].images[0].image)
    assert compute_psnr(page[LEFT | RIGHT], IMAGE[LEFT | RIGHT]) > 25
    assert page[MASK].mean() > 1.3 * IMAGE[MASK].mean()
