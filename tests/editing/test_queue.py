"""A directory's queue: sidecars, statuses, concurrent windows and exports."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from scenes import make_disk_mask, make_scene, save_image

from napari_deshadow import read_photo
from napari_deshadow.cli.main import main
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.export import ExportOptions
from napari_deshadow.core.options import Adjustment, RemovalOptions
from napari_deshadow.datasets.layouts import find_dataset
from napari_deshadow.editing.corrections import write_corrections
from napari_deshadow.editing.edit import Edit
from napari_deshadow.editing.marks import Mark, Tool, rasterize_marks
from napari_deshadow.editing.merging import merge_steps
from napari_deshadow.editing.queue import PhotoQueue
from napari_deshadow.editing.queue_export import (
    ExportReport,
    export_entries,
)
from napari_deshadow.editing.queue_settings import apply_settings, find_adjusted_entries
from napari_deshadow.editing.sidecar import SidecarStore, Status, write_result_sidecar
from napari_deshadow.editing.state import EditRequest, EditState
from napari_deshadow.io.photos import read_mask
from napari_deshadow.models.store import BUNDLED

IMAGE, _, MASK = make_scene(96, 128)
ERASED = make_disk_mask(MASK.shape, (0.5, 0.6), 0.1)
ERASE_MARK, PAINT_MARK = Mark.from_mask(Tool.ERASE, ERASED), Mark.from_mask(Tool.PAINT, MASK)
DEFAULTS = EditRequest()
FIXTURE = Path(__file__).parents[1] / "fixtures/edit_format_1"
WAITING, EDITED, DONE = Status.WAITING, Status.EDITED, Status.DONE


@pytest.fixture
def photos(tmp_path):
    for name, pixels in {"a.png": IMAGE, "b.png": IMAGE[::-1, ::-1]}.items():
        save_image(tmp_path / "photos" / name, pixels)
    return tmp_path / "photos"


def show_photo(queue, index=0, defaults=DEFAULTS):
    return queue.load_edit(queue.entries[index], defaults, for_display=True)


def edit_photo(queue, index=0, command=lambda edit: edit.add_marks(ERASE_MARK), edit=None):
    """Run `command` on a photo's edit and save the marks, as the widget does."""
    edit = edit or show_photo(queue, index)
    old_steps = edit.steps
    command(edit)
    queue.storage.update_steps(queue.entries[index], old_steps, edit.steps)
    queue.storage.save_marks(queue.entries[index], None)
    return edit


def export_all(queue, defaults=DEFAULTS, overwrite=False, **options):
    report = ExportReport()
    export_entries(queue, queue.entries, defaults, ExportOptions(**options), report, overwrite)
    return report


def get_statuses(*arguments):
    return [entry.status for entry in PhotoQueue(*arguments).entries]


def test_marks_survive_a_restart_and_the_command_replays_them(photos):
    inputs = {path: path.read_bytes() for path in photos.iterdir()}
    edit = edit_photo(PhotoQueue([photos]))
    assert get_statuses([photos]) == [EDITED, WAITING]
    assert show_photo(PhotoQueue([photos])).state == edit.state
    assert main(["remove", str(photos), "--out", str(photos / "de-shadowed")]) == 0
    assert np.array_equal(read_photo(photos / "de-shadowed/a.png").pixels, edit.render().image)
    assert inputs == {path: path.read_bytes() for path in inputs}
    assert str(photos) not in (photos / "de-shadowed/a.png.deshadow.json").read_text()


def test_export_writes_each_photos_own_state_and_only_when_stale(photos):
    queue = PhotoQueue([photos])
    edits = [
        edit_photo(queue, 0, lambda x: x.update_adjustment(strength=0.3)),
        show_photo(queue, 1),
    ]
    page_defaults = EditRequest(EditState(options=RemovalOptions(page=True)))
    assert export_all(queue, page_defaults).written == queue.entries
    assert get_statuses([photos]) == [DONE, DONE]
    edit_photo(queue)
    assert get_statuses([photos]) == [EDITED, DONE]
    report = export_all(queue := PhotoQueue([photos]))
    assert (report.written, report.up_to_date) == (queue.entries[:1], queue.entries[1:])
    for name, edit in zip("ab", edits, strict=True):
        saved = read_photo(photos / f"de-shadowed/{name}.png").pixels
        assert np.array_equal(saved, edit.render().image)
    assert len(export_all(queue, format="jpeg", max_size=64).written) == 2
    assert read_photo(photos / "de-shadowed/a.jpg").pixels.shape == (48, 64, 3)
    assert get_statuses([photos]) == [DONE, DONE]


def test_export_replaces_a_changed_or_foreign_result_only_with_overwrite(photos):
    export_all(PhotoQueue([photos / "a.png"]))
    paths = [save_image(photos / f"de-shadowed/{name}.png", IMAGE // 2) for name in "ab"]
    assert get_statuses([photos]) == [Status.RESULT_CHANGED, WAITING]
    queue = PhotoQueue([photos])
    assert export_all(queue).conflicts == queue.entries
    assert all(np.array_equal(read_photo(path).pixels, IMAGE // 2) for path in paths)
    assert export_all(queue, overwrite=True).written == queue.entries


def test_marks_follow_a_change_of_output_directory(photos, tmp_path):
    queue = PhotoQueue([photos])
    edit = edit_photo(queue)
    queue.set_output_directory(tmp_path / "results")
    export_all(queue)
    assert np.array_equal(read_photo(tmp_path / "results/a.png").pixels, edit.render().image)
    assert get_statuses([photos], tmp_path / "results") == [DONE, DONE]
    edit = edit_photo(queue, 0, lambda x: x.update_adjustment(tint=0.2))
    for directory in (None, tmp_path / "results", tmp_path / "unused"):
        assert show_photo(PhotoQueue([photos], directory)).state == edit.state
    with pytest.raises(InputError, match="holds the photos"):
        queue.set_output_directory(photos)


def test_two_queues_merge_their_edits(photos):
    first, second = PhotoQueue([photos]), PhotoQueue([photos])
    first_edit, second_edit = show_photo(first), show_photo(second)
    edit_photo(first, edit=first_edit)
    edit_photo(second, 0, lambda x: x.update_adjustment(strength=0.9), second_edit)
    edit_photo(first, 0, lambda x: x.update_adjustment(tint=0.1), first_edit)
    edit_photo(second, 0, lambda x: x.add_marks(PAINT_MARK), second_edit)
    state = show_photo(PhotoQueue([photos])).state
    assert state == EditState((ERASE_MARK, PAINT_MARK), Adjustment(strength=0.9, tint=0.1))


def test_merge_keeps_a_deletion_and_a_step_added_elsewhere():
    base, local = (EditRequest(EditState(x)) for x in [(ERASE_MARK,), ()])
    remote, step = EditRequest(EditState((ERASE_MARK, PAINT_MARK))), EditRequest(input_mask=())
    expected = EditRequest(EditState((PAINT_MARK,))), step
    assert merge_steps((base,), (local,), (remote, step)) == expected


def test_marks_follow_swapped_names_and_a_metadata_edit_but_not_a_copy(photos):
    edit_photo(PhotoQueue([photos]))
    for old, new in ("ac", "ba", "cb"):
        (photos / f"{old}.png").rename(photos / f"{new}.png")
    shutil.copy(photos / "b.png", photos / "c.png")
    assert get_statuses([photos])[:2] == [WAITING, EDITED]
    queue = PhotoQueue([photos])
    edit_photo(queue, 0, lambda x: x.add_marks(PAINT_MARK))
    edit_photo(queue, 1, lambda x: x.update_adjustment(tint=0.1))
    (tags := PngImagePlugin.PngInfo()).add_text("Rating", "5")
    Image.fromarray(IMAGE).save(photos / "b.png", pnginfo=tags)
    queue = PhotoQueue([photos])
    marks = [show_photo(queue, index).state.marks for index in range(3)]
    assert marks == [(PAINT_MARK,), (ERASE_MARK,), ()]


def test_replaced_photo_is_not_done_and_inherits_no_marks(photos):
    edit_photo(queue := PhotoQueue([photos]))
    export_all(queue)
    save_image(photos / "a.png", IMAGE // 2)
    assert get_statuses([photos]) == [WAITING, DONE]
    assert show_photo(queue).state == EditState()
    assert "another photo" in queue.entries[0].notice
    assert export_all(queue).conflicts == queue.entries[:1]


def test_save_as_leaves_another_photos_sidecar_intact(photos):
    queue = PhotoQueue([photos])
    edit_photo(queue, 1)
    sidecar_path = photos / "de-shadowed/b.png.deshadow.json"
    expected = sidecar_path.read_bytes()
    edit = Edit(read_photo(photos / "a.png"), EditRequest(EditState((PAINT_MARK,))))
    write_result_sidecar(edit, edit.request, save_image(photos / "de-shadowed/b.png", IMAGE))
    assert sidecar_path.read_bytes() == expected
    assert export_all(queue).conflicts == queue.entries[1:]


def test_save_as_under_another_photos_name_does_not_mark_it_done(photos):
    edit = Edit(read_photo(photos / "a.png"))
    write_result_sidecar(edit, edit.request, save_image(photos / "de-shadowed/b.png", IMAGE))
    assert get_statuses([photos])[1] == WAITING


def test_format_1_sidecar_does_not_mark_a_replaced_photo_done(tmp_path):
    shutil.copy(FIXTURE / "ramp.png", tmp_path)
    values = json.loads((FIXTURE / "ramp.png.deshadow.json").read_text())
    save_image(tmp_path / "de-shadowed/ramp.png", IMAGE)
    sidecar_path = tmp_path / "de-shadowed/ramp.png.deshadow.json"
    sidecar_path.write_text(json.dumps(values | {"status": "done", "written": True}))
    assert get_statuses([tmp_path]) == [DONE]
    save_image(tmp_path / "ramp.png", IMAGE)
    assert get_statuses([tmp_path]) == [WAITING]


def test_sidecar_names_its_model_and_reports_another(photos, tmp_path):
    edit_photo(PhotoQueue([photos]))
    sidecar = SidecarStore(photos / "de-shadowed").find_sidecar(photos / "a.png")
    assert (sidecar.model.name, sidecar.describe_model_mismatch(BUNDLED)) == ("bundled", "")
    (other_model := tmp_path / "other.safetensors").write_bytes(b"other weights")
    show_photo(queue := PhotoQueue([photos]), 0, replace(DEFAULTS, model=other_model))
    assert all(name in queue.entries[0].notice for name in ("bundled", "other.safetensors"))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"format_version": 3}, "upgrade"),
        ({"look": {"strength": 9}}, "strength"),
        ({"options": {"model": "/elsewhere"}}, "model"),
        ({"marks": [{"tool": "add", "box": [0, 0, 999, 9], "plane": None, "bits": ""}]}, "outside"),
        ({"marks": [{"tool": "add", "box": [0, 0, 9, 9], "plane": None, "bits": ""}]}, "marks"),
    ],
)
def test_invalid_sidecar_fails_its_photo_and_is_preserved(photos, change, reason):
    edit_photo(PhotoQueue([photos]))
    path = photos / "de-shadowed/a.png.deshadow.json"
    path.write_text(text := json.dumps(json.loads(path.read_text()) | change))
    report = export_all(queue := PhotoQueue([photos / "a.png"]))
    assert report.failed == queue.entries
    assert reason in queue.entries[0].error
    assert path.read_text() == text


@pytest.mark.parametrize("name", ["ramp.png", "renamed.png"])
def test_format_1_sidecar_opens_and_migrates_without_loss(tmp_path, name):
    shutil.copy(FIXTURE / "ramp.png", tmp_path / name)
    shutil.copytree(FIXTURE, tmp_path / "de-shadowed", ignore=shutil.ignore_patterns("*.png"))
    edit = show_photo(queue := PhotoQueue([tmp_path]))
    state = edit.state
    tools = rasterize_marks(state.marks, (24, 32), ())[2:12:2, 4]
    assert tools.tolist() == [tool.value for tool in Tool]
    assert np.count_nonzero(rasterize_marks(edit.request.input_mask, (24, 32), ())) == 80
    assert (state.adjustment, state.options.sensitivity) == (Adjustment(strength=0.8), 0.7)
    assert state.shadow_adjustments == (((15, 20), Adjustment(warmth=0.25, softness=0.5)),)
    edit_photo(queue, 0, lambda x: x.delete_mark(1))
    [path] = (tmp_path / "de-shadowed").iterdir()
    assert json.loads(path.read_text())["format_version"] == 2
    assert show_photo(PhotoQueue([tmp_path])).steps == edit.steps


def test_write_error_persists_until_the_marks_are_written(photos, tmp_path):
    (photos / "de-shadowed").touch()
    edit_photo(queue := PhotoQueue([photos]))
    queue.entries[0].edit = None
    assert show_photo(queue).state.marks == (ERASE_MARK,)
    assert queue.entries[0].status == Status.FAILED
    queue.set_output_directory(tmp_path / "results")
    queue.storage.save_marks(queue.entries[0], None)
    assert queue.entries[0].status == get_statuses([photos], tmp_path / "results")[0] == EDITED


def test_apply_settings_keeps_marks_and_survives_a_restart(photos):
    queue = PhotoQueue([photos])
    edit_photo(queue, 0, lambda x: (x.add_marks(ERASE_MARK), x.update_adjustment(tint=0.5)))
    source = EditState((PAINT_MARK,), Adjustment(warmth=0.2), options=RemovalOptions(method="otsu"))
    assert find_adjusted_entries(queue, queue.entries, source) == queue.entries[:1]
    assert apply_settings(queue, queue.entries, source, DEFAULTS) == []
    states = [show_photo(PhotoQueue([photos]), index).state for index in range(2)]
    assert states == [replace(source, marks=(ERASE_MARK,)), replace(source, marks=())]


def test_export_applies_one_mask_to_every_plane(tmp_path):
    pages = [Image.fromarray(x) for x in (IMAGE, np.roll(IMAGE, 40, axis=1))]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    defaults = EditRequest(EditState(options=RemovalOptions(one_mask=True)))
    export_all(PhotoQueue([tmp_path]), defaults)
    photo, saved = (read_photo(tmp_path / name) for name in ("a.tif", "de-shadowed/a.tif"))
    assert np.array_equal(saved.pixels, Edit(photo, defaults).render().image)
    assert not np.array_equal(saved.pixels, Edit(photo).render().image)


def test_long_file_name_gets_a_sidecar(photos):
    (photos / "a.png").rename(photos / f"{'a' * 250}.png")
    edit_photo(PhotoQueue([photos]))
    assert get_statuses([photos]) == [EDITED, WAITING]


def test_corrections_dataset_omits_pages_and_unreviewed_photos(photos, tmp_path):
    for seed in range(3):
        save_image(photos / f"c{seed}.png", make_scene(96, 128, seed + 1)[0])
    edit_photo(queue := PhotoQueue([photos]))
    edit_photo(queue, 1, lambda x: x.set_options(page=True))
    edit_photo(queue, 2)
    apply_settings(queue, queue.entries[4:], EditState(adjustment=Adjustment(tint=0.1)), DEFAULTS)
    with pytest.raises(InputError, match=r"three or more.*there are 2"):
        write_corrections(queue, tmp_path / "set", DEFAULTS)
    edit_photo(queue, 3)
    assert write_corrections(PhotoQueue([photos]), tmp_path / "set", DEFAULTS) == 3
    samples = find_dataset(tmp_path / "set").splits["train"]
    assert [x.mask.name for x in samples] == ["a.png.png", "c0.png.png", "c1.png.png"]
    assert np.mean(read_mask(samples[0].mask) != (MASK & ~ERASED)) < 0.02
