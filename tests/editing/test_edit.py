"""An `Edit` with no viewer: selecting, retouching and undo."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import add_shadow, compute_psnr, make_disk_mask, make_scene, make_texture

from napari_deshadow import remove_shadows
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.options import Adjustment, RemovalOptions
from napari_deshadow.core.photo import Photo
from napari_deshadow.core.plane import Plane
from napari_deshadow.core.request import Adjustments, Prompts
from napari_deshadow.editing import rendering
from napari_deshadow.editing.edit import Edit
from napari_deshadow.editing.marks import Mark, Tool, rasterize_marks
from napari_deshadow.editing.state import EditRequest, EditState
from napari_deshadow.pipeline.compositing import apply_correction
from napari_deshadow.pipeline.correction import Correction, GainPatch
from napari_deshadow.pipeline.predictor import Predictor
from napari_deshadow.pipeline.selection import Selection, select_shadows

IMAGE, TARGET, MASK = make_scene()
SHAPE = MASK.shape
LEFT, RIGHT = (make_disk_mask(SHAPE, (0.5, column), 0.18) for column in (0.25, 0.75))
TWO_SHADOWS = add_shadow(make_texture(), LEFT | RIGHT)


def create_edit(pixels, mask=None):
    given = None if mask is None else (Mark.from_mask(Tool.PAINT, mask),)
    return Edit(Photo(pixels, pixels.ndim == 3, "array"), EditRequest(input_mask=given))


def create_dot_mark(tool, row, column, radius=0.015):
    return Mark.from_mask(tool, make_disk_mask(SHAPE, (row / SHAPE[0], column / SHAPE[1]), radius))


def apply_adjustments(image, correction=None, **adjustments):
    plane, correction = Plane(image, 0, 255), correction or Correction()
    return apply_correction(plane, correction, Selection(MASK), Adjustments(**adjustments)).pixels


@given(st.integers(0, 99), st.integers(1, 5))
def test_mark_rasterizes_at_any_step(seed, step):
    mask = np.random.default_rng(seed).random((23, 31)) < 0.02
    small = -(-23 // step), -(-31 // step)
    expected = np.zeros(small, bool)
    expected[tuple(axis // step for axis in np.nonzero(mask))] = True
    assert np.array_equal(
        rasterize_marks([Mark.from_mask(Tool.ADD, mask)], small, (), step) > 0, expected
    )


@pytest.mark.parametrize("mask", [None, MASK], ids=["detected", "given"])
def test_unmodified_edit_matches_function(mask):
    assert np.array_equal(
        create_edit(IMAGE, mask).render().image, remove_shadows(IMAGE, mask).image
    )


def test_paint_extends_detection_with_one_label_per_shadow():
    edit = create_edit(IMAGE)
    edit.add_marks(
        create_dot_mark(Tool.PAINT, 15, 128, 0.04), create_dot_mark(Tool.PAINT, 180, 20, 0.04)
    )
    labels = edit.render().labels
    assert sorted(labels[point] for point in ((15, 128), (96, 128), (180, 20))) == [1, 2, 3]


def test_add_mark_selects_whole_shadow():
    edit = create_edit(TWO_SHADOWS, LEFT)
    edit.add_marks(create_dot_mark(Tool.ADD, 96, 192))
    assert (edit.render().labels[RIGHT] > 0).mean() > 0.9


def test_keep_mark_protects_detected_object_without_slivers():
    shoe = make_disk_mask(SHAPE, (0.5, 0.6), 0.08)

    def detect_mask(strokes=None, keep=None, *_, **__):  # a mark also moves the outline by a pixel
        return MASK.copy() if keep is None else make_disk_mask(SHAPE, radius=0.245) & ~shoe

    plane, keep = Plane(IMAGE, 0, 255), make_disk_mask(SHAPE, (0.5, 0.6), 0.015)
    detector = SimpleNamespace(plane=plane, detect_mask=detect_mask)
    selection = select_shadows(plane, Prompts(keep=keep), RemovalOptions(), detector)
    assert selection.protected[shoe].all()
    assert not selection.get_labels()[shoe].any()
    assert not selection.protected[:, :128].any()
    selection = select_shadows(plane, Prompts(MASK, keep=keep), RemovalOptions(), detector)
    assert np.array_equal(selection.protected, keep)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_erased_pixels_are_exact_under_all_adjustments(dtype):
    image = IMAGE.astype(dtype) * {np.uint8: 1, np.uint16: 257, np.float32: 1 / 255}[dtype]
    erased, edit = make_disk_mask(SHAPE, (0.5, 0.68), 0.1), create_edit(image, MASK)
    edit.add_marks(
        Mark.from_mask(Tool.ERASE, erased),
        Mark.from_mask(Tool.HEAL, make_disk_mask(SHAPE, (0.5, 0.7), 0.15)),
    )
    edit.update_adjustment(strength=1.5, brightness=0.3, warmth=0.5, tint=-0.4, softness=0.7)
    result = edit.render().image
    assert result.dtype == dtype
    assert np.array_equal(result[erased], image[erased])
    assert np.array_equal(result[:, :40], image[:, :40])
    assert result[96, 110, 0] > 1.5 * image[96, 110, 0]


def test_adjustment_runs_no_network_and_affects_only_selected_shadow(monkeypatch):
    edit = create_edit(TWO_SHADOWS, LEFT | RIGHT)
    first = edit.render()
    expected = remove_shadows(TWO_SHADOWS, LEFT | RIGHT, strength=0.4).image
    monkeypatch.setattr(Predictor, "predict_gains", None)
    edit.select_shadow((96, 64), first.labels)
    edit.update_adjustment(warmth=0.5, softness=0.3)
    change = edit.render().image.astype(int) - first.image
    assert change[96, 64, 0] > 15 > -15 > change[96, 64, 2]
    assert not change[:, 140:].any()
    edit.select_shadow((90, 70), first.labels)
    assert edit.selected_adjustment.warmth == 0.5
    edit.select_shadow((2, 2), first.labels)
    edit.update_adjustment(strength=0.4)
    assert np.array_equal(edit.render().image[:, 140:], expected[:, 140:])


def test_softness_blurs_correction_edge():
    flat = np.full((*SHAPE, 3), 100, np.uint8)
    log_gain = np.float32(MASK[..., None] * np.log([207.65 / 107.65] * 3))
    correction = Correction((GainPatch(np.s_[0:192, 0:256], 1, log_gain, np.float32(MASK), 1),))
    softened = apply_adjustments(flat, correction, overall=Adjustment(softness=1))
    line = softened[96, :128, 0].astype(int)
    assert (line[0], line[-1]) == (100, 200)
    assert np.abs(np.diff(line)).max() < 12


def test_match_removes_color_cast_whether_or_not_full_size_is_ready(monkeypatch):
    monkeypatch.setattr(rendering, "PREVIEW_PIXELS", 13_000)
    edit = create_edit(IMAGE, MASK)
    edit.update_adjustment(brightness=-0.15, warmth=-0.4)
    renderer = edit.get_renderer()
    renderer.render_preview(edit.request, ())
    matched, tinted = renderer.match_color(edit.request, (), (96, 195)), edit.render().image
    assert renderer.match_color(edit.request, (), (96, 195)) == matched
    edit.set_adjustment(*matched)
    assert compute_psnr(edit.render().image, TARGET) > compute_psnr(tinted, TARGET) + 8
    with pytest.raises(InputError, match="in a shadow"):
        renderer.match_color(edit.request, (), (96, 128))


@pytest.mark.parametrize("width", [0.006, 0.03])
def test_healing_removes_outline_and_preserves_texture(width):
    ring, brushed = (
        make_disk_mask(SHAPE, radius=0.25 + w) & ~make_disk_mask(SHAPE, radius=0.25 - w)
        for w in (width, 0.06)
    )
    dark = 1 - 0.25 * cv2.GaussianBlur(ring.astype(np.float32), (0, 0), 1)
    outlined = (TARGET * dark[..., None]).astype(np.uint8)
    healed = apply_adjustments(outlined, heal=brushed)
    assert abs(np.mean(healed[ring] / TARGET[ring]) - 1) < 0.05
    assert np.array_equal(healed[~brushed], outlined[~brushed])
    grain = [(x[:, 1:, 0] - x[:, :-1, 0].astype(float))[brushed[:, 1:]] for x in (healed, TARGET)]
    assert np.corrcoef(*grain)[0, 1] > 0.85


def test_commands_can_be_undone_and_drag_is_one_step():
    edit, states = create_edit(IMAGE), [EditState()]
    for command in (
        lambda: edit.add_marks(create_dot_mark(Tool.KEEP, 9, 9)),
        lambda: [edit.update_adjustment(tint=value) for value in (0.1, 0.2, 0.3)],
        lambda: (edit.end_gesture(), edit.update_adjustment(tint=0.5)),
        lambda: edit.set_options(sensitivity=0.9),
        edit.reset_state,
    ):
        command()
        states.append(edit.state)
    for state in states[-2::-1]:
        edit.undo()
        assert edit.state == state
    assert not bool(edit.undo_stack)
    for state in states[1:]:
        edit.redo()
        assert edit.state == state
    with pytest.raises(InputError, match="warmth"):
        edit.update_adjustment(warmth=float("nan"))


def test_preview_approximates_full_size(monkeypatch):
    monkeypatch.setattr(rendering, "PREVIEW_PIXELS", 13_000)
    edit = create_edit(TWO_SHADOWS, LEFT | RIGHT)
    edit.add_marks(Mark.from_mask(Tool.ERASE, make_disk_mask(SHAPE, (0.5, 0.75), 0.25)))
    preview = edit.get_renderer().render_preview(edit.request, ())
    assert (
        compute_psnr(preview, edit.render().image[::2, ::2])
        > 28
        > compute_psnr(preview, TWO_SHADOWS[::2, ::2])
    )


def test_mark_applies_to_single_plane():
    edit = Edit(Photo(np.stack([IMAGE] * 2), True, "array"))
    edit.add_marks(replace(Mark.from_mask(Tool.ERASE, MASK | True), plane=(1,)))
    first, second = edit.render().image
    assert compute_psnr(first, TARGET) > 28
    assert np.array_equal(second, IMAGE)
