from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from scenes import add_shadow, make_disk_mask, make_texture
from skimage import data

from napari_deshadow import detect_shadows, remove_shadows
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.plane import Plane
from napari_deshadow.models.config import PRESETS
from napari_deshadow.models.model import Model
from napari_deshadow.models.store import load_model
from napari_deshadow.pipeline.detection import medium_shadows
from napari_deshadow.pipeline.detection.detector import ShadowDetector
from napari_deshadow.pipeline.detection.inputs import DetectorInput
from napari_deshadow.pipeline.predictor import Predictor
from napari_deshadow.sample import shadowed_photo


def compute_iou(a, b):
    return (a & b).sum() / (a | b).sum()


def test_detector_finds_sample_shadow():
    image, _, mask = shadowed_photo()
    detected = detect_shadows(image)
    assert detected.dtype == bool
    assert compute_iou(detected, mask) > 0.85
    assert np.array_equal(remove_shadows(image).mask, detected)


def test_otsu_method_needs_no_model(scene):
    assert compute_iou(detect_shadows(scene[0], method="otsu", model="missing"), scene[2]) > 0.9


@pytest.mark.parametrize("method", ["learned", "otsu"])
def test_plain_texture_has_no_shadow(method):
    assert not detect_shadows(make_texture(), method=method).any()


@pytest.mark.parametrize("name", ["hubble_deep_field", "brick", "grass", "checkerboard"])
def test_dark_objects_are_unchanged(name):
    image = getattr(data, name)()
    assert np.array_equal(remove_shadows(image).image, image)


@pytest.mark.parametrize(("shape", "radius"), [((240, 320), 0.2), ((2000, 3000), 0.03)])
def test_stroke_selects_only_its_shadow(shape, radius):
    selected, other = (
        make_disk_mask(shape, (0.5, 0.27), radius),
        make_disk_mask(shape, (0.5, 0.73), 0.2),
    )
    stroke = make_disk_mask(shape, (0.5, 0.27), radius / 2)
    stroke[: shape[0] // 2 - 2] = stroke[shape[0] // 2 + 2 :] = False
    image = add_shadow(make_texture(*shape), selected | other)
    result = remove_shadows(image, stroke, strokes=True)
    assert compute_iou(result.mask, selected) > 0.85
    assert np.array_equal(result.image[other], image[other])


def test_unknown_method_raises(scene):
    with pytest.raises(InputError, match="learned"):
        detect_shadows(scene[0], method="magic")


@pytest.mark.parametrize("shape", [(640, 840), (2400, 3200)])
def test_dot_selects_large_shadow(shape):
    shadow, dot = make_disk_mask(shape), make_disk_mask(shape, radius=0.002)
    assert (
        compute_iou(
            remove_shadows(add_shadow(make_texture(*shape), shadow), dot, strokes=True).mask, shadow
        )
        > 0.9
    )


def test_dark_field_background_is_unchanged():
    cells = np.where(
        make_disk_mask((192, 256), radius=0.3)[..., None], make_texture(), make_texture() // 40
    )
    assert np.array_equal(remove_shadows(cells).image, cells)


def test_small_shadow_in_large_photo_is_detected():
    shadow = make_disk_mask((4000, 6000), (0.3, 0.6), 15 / 4000)
    assert compute_iou(detect_shadows(add_shadow(make_texture(4000, 6000), shadow)), shadow) > 0.6


def make_small_shadow_scene(seed):
    """Return an image with twelve 30-pixel shadows on paving, their mask and their centers."""
    shadows = np.zeros((2000, 3000), np.uint8)
    centers = np.random.default_rng(seed).integers(100, (1900, 2900), (12, 2))
    for row, column in centers:
        cv2.ellipse(shadows, ((float(column), float(row)), (34, 26), float(row)), 1, -1)
    paving = cv2.resize(shadowed_photo().target, (3000, 2000))
    return add_shadow(paving, shadows), shadows > 0, tuple(centers.T)


def test_small_shadows_on_texture_are_detected_precisely():
    counts = []
    for image, shadows, centers in map(make_small_shadow_scene, range(3)):
        detected = detect_shadows(image)
        counts.append([x.sum() for x in (detected[centers], detected & ~shadows, shadows)])
    detected_count, false_area, shadow_area = np.sum(counts, 0)
    assert detected_count >= 26
    assert false_area < 0.2 * shadow_area


def test_keep_dot_deselects_one_small_shadow():
    image, _, centers = make_small_shadow_scene(0)
    before = detect_shadows(image)
    center = np.transpose(centers)[before[centers]][0] / before.shape
    after = detect_shadows(image, keep=make_disk_mask(before.shape, center, 0.001))
    assert not after[make_disk_mask(before.shape, center, 0.01)].any()
    assert after[centers].sum() == before[centers].sum() - 1


def test_eyes_and_printed_dots_are_not_detected():
    dotted = np.full((2000, 3000, 3), 235, np.uint8)
    for row, column in np.ndindex(6, 9):
        cv2.circle(
            dotted, (300 + 300 * column, 250 + 300 * row), 18, (150, 30, 40), -1, cv2.LINE_AA
        )
    assert not detect_shadows(dotted).any()
    portrait = cv2.resize(data.astronaut(), None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    assert not detect_shadows(portrait)[380:440, 780:1020].any()


def test_largest_shadow_of_a_wide_scene_is_found():
    shape = 2050, 3075
    shadows = [
        make_disk_mask(shape, (0.25, x), r) for x, r in ((0.17, 0.073), (0.3, 0.016), (0.4, 0.007))
    ]
    gravel = np.tile(cv2.resize(data.gravel(), (128, 128), interpolation=cv2.INTER_AREA), (17, 25))
    image = np.uint8(gravel[: shape[0], : shape[1], None] * 0.3 + [140, 130, 110])
    image[np.any(shadows, 0)] //= 2
    mask = detect_shadows(image)
    assert [mask[shadow].mean() > 0.8 for shadow in shadows] == [True] * 3


def test_second_scale_adds_only_confident_compact_regions_without_keep_marks():
    shape = (medium_shadows.SIDE,) * 2
    image = DetectorInput.from_plane(Plane(make_texture(*shape), 0, 255), medium_shadows.SIDE)
    accepted, weak, kept = (make_disk_mask(shape, (0.2, x), 0.04) for x in (0.2, 0.5, 0.8))
    large = make_disk_mask(shape, (0.7, 0.5), 0.2)
    logits = np.float32(np.select([accepted | kept | large, weak], [6, 1], -6))
    mask, keep = np.zeros(shape, bool), make_disk_mask(shape, (0.2, 0.8), 0.005)
    medium_shadows.add_regions(mask, image, logits, np.full((320, 320), -6, np.float32), keep)
    assert np.array_equal(mask, accepted)


@pytest.fixture
def two_shadows():
    left, right = (make_disk_mask((240, 320), (0.5, across), 0.2) for across in (0.25, 0.75))
    return add_shadow(make_texture(240, 320), left | right), left, right


@pytest.mark.parametrize("method", ["learned", "otsu"])
def test_keep_dot_deselects_only_its_shadow(two_shadows, method):
    image, left, right = two_shadows
    detected = detect_shadows(
        image, keep=make_disk_mask(left.shape, (0.5, 0.25), 0.01), method=method
    )
    assert detected[left].mean() < 0.05
    assert compute_iou(detected, right) > 0.85


def test_strokes_extend_detected_mask(two_shadows):
    image, left, right = two_shadows
    stroke = make_disk_mask(left.shape, (0.1, 0.5), 0.02)
    assert detect_shadows(image, strokes=stroke)[stroke | left | right].mean() > 0.9


def test_mask_grows_monotonically_with_sensitivity():
    masks = [detect_shadows(data.camera(), sensitivity=s) for s in (0, 0.25, 0.5, 0.75, 1)]
    assert all((higher | ~lower).mean() > 0.999 for lower, higher in pairwise(masks))
    assert masks[-1].mean() > masks[0].mean() + 0.02


@pytest.mark.parametrize("sensitivity", [-0.1, 2, float("nan"), "high"])
def test_invalid_sensitivity_raises(scene, sensitivity):
    for function in (detect_shadows, remove_shadows):
        with pytest.raises(InputError, match="sensitivity"):
            function(scene[0], sensitivity=sensitivity)


def test_marks_rerun_only_the_decoder(two_shadows):
    image, left, right = two_shadows
    model, runs = load_model(), []
    model.encoder.register_forward_hook(lambda *_: runs.append("encoder"))
    model.detector.register_forward_hook(lambda *_: runs.append("decoder"))
    detector = ShadowDetector(Plane(image, 0, 255), Predictor(model, "cpu"))
    for marks in ({}, {"sensitivity": 0.9}, {"strokes": left}, {"strokes": left, "keep": right}):
        detector.detect_mask(**marks)
    assert runs == ["encoder", "decoder", "decoder", "decoder"]


def test_pie_chart_is_unchanged():
    image = np.full((600, 800, 3), 255, np.uint8)
    for index, color in enumerate(
        [(30, 70, 130), (60, 110, 180), (120, 160, 215), (190, 210, 240)]
    ):
        cv2.ellipse(image, (400, 300), (250, 250), 0, 90 * index, 90 * index + 90, color, -1)
    assert np.array_equal(remove_shadows(image).image, image)


def test_format_1_detector_supports_strokes_and_keep_marks(two_shadows):
    image, left, right = two_shadows
    model = Model(replace(PRESETS["compact"], encoder="resnet18"))
    model.detector.register_forward_hook(
        lambda _, inputs, __: 60 * (0.46 - inputs[0].mean(1, keepdim=True))
    )
    dot = make_disk_mask(left.shape, (0.5, 0.25), 0.01)
    assert compute_iou(detect_shadows(image, model=model), left | right) > 0.9
    assert compute_iou(detect_shadows(image, keep=dot, model=model), right) > 0.9
    assert compute_iou(remove_shadows(image, dot, strokes=True, model=model).mask, left) > 0.9
