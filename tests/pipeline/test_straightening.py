import cv2
import dask.array as da
import numpy as np
import pytest
from drawn_pages import (
    PICTURE,
    SHAPE,
    draw_blank_page,
    draw_illustrated_page,
    draw_shadow,
    draw_spreadsheet,
    draw_text,
    photograph_page,
    place_on_desk,
)
from scenes import make_texture, save_image

from napari_deshadow import read_photo, remove_files, remove_shadows
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.stack import Stack
from napari_deshadow.pipeline.straightening import compute_output_shape, detect_corners

PHOTO_SHAPE = 800, 600
CORNERS = np.array([(90, 110), (70, 500), (700, 560), (740, 50)])
SMALL_CORNERS = (3.5, 5.5), (3.5, 25.5), (19.5, 25.5), (19.5, 5.5)
"""The outline of the pixels [4:20, 6:26]."""


def project_sheet(rotation_degrees, focal_length=650):
    """Return the corners of a sheet of SHAPE, as a pinhole camera sees them."""
    points = np.array([(-1, -1, 0), (-1, 1, 0), (1, 1, 0), (1, -1, 0)]) * [*SHAPE, 0] / 2
    points = points @ cv2.Rodrigues(np.radians(rotation_degrees))[0].T + [0, 0, 1.7 * focal_length]
    return focal_length * points[:, :2] / points[:, 2:] + np.divide(PHOTO_SHAPE, 2)


def photograph_on_desk(page, corners=CORNERS, desk=None):
    desk = make_texture(*PHOTO_SHAPE) * [0.6, 0.4, 0.25] if desk is None else desk
    return photograph_page(place_on_desk(page, corners, desk), draw_shadow(PHOTO_SHAPE, 3))


def straighten_only(image, **options):
    return remove_shadows(image, np.zeros((24, 32), bool), **options)


@pytest.mark.parametrize("desk_name", ["wood", "white", "checkered"])
@pytest.mark.parametrize("rotation_degrees", [(0, 0, 0), (12, 25, 10)])
def test_corners_are_found(desk_name, rotation_degrees):
    squares = (np.indices(PHOTO_SHAPE) // 50).sum(0)[..., None] % 2
    desks = {"white": np.full((*PHOTO_SHAPE, 3), 238), "checkered": 60 + squares * [40, 80, 110]}
    corners = project_sheet(rotation_degrees)
    photo = photograph_on_desk(draw_spreadsheet()[0], corners, desks.get(desk_name))
    assert np.abs(detect_corners(Stack(photo)) - corners).max() < 3


def test_corner_outside_the_frame_is_found():
    corners = np.array([(60, 140), (130, 625), (720, 520), (660, 40)])
    photo = photograph_on_desk(draw_illustrated_page("camera"), corners)
    assert np.abs(detect_corners(Stack(photo)) - corners).max() < 3


@pytest.mark.parametrize("focal_length", [500, 650, 1300])
@pytest.mark.parametrize("rotation_degrees", [(0, 0, 20), (0, 8, 0), (20, 35, 5), (-25, 20, -30)])
def test_output_has_the_true_aspect_ratio(rotation_degrees, focal_length):
    height, width = compute_output_shape(project_sheet(rotation_degrees, focal_length), PHOTO_SHAPE)
    assert width / height == pytest.approx(SHAPE[1] / SHAPE[0], rel=0.02)


def test_straightened_page_matches_the_printed_one():
    page = draw_illustrated_page("camera")
    photo = photograph_on_desk(page, project_sheet((12, 25, 10)))
    result = remove_shadows(photo, page=True, straighten=True)
    assert result.image.shape[:2] == result.mask.shape == result.soft_mask.shape
    assert result.record["corners"] == np.array(result.corners).tolist()
    actual, expected = (
        cv2.resize(x, (155, 220), interpolation=cv2.INTER_AREA)
        for x in (result.image, page[2:-2, 2:-2])  # the sides are inset
    )
    assert np.abs(actual * 1.0 - expected).mean() < 6
    assert np.median(result.image[[0, -1]]) > 225  # no desk remains along the border


def draw_captioned_picture():
    page = draw_text(draw_blank_page(), [760])
    page[PICTURE] = draw_illustrated_page("rocket")[PICTURE]
    return photograph_page(page)


@pytest.mark.parametrize(
    "create_photo",
    [
        lambda: photograph_page(draw_spreadsheet()[0]),
        draw_captioned_picture,
        lambda: photograph_on_desk(draw_spreadsheet()[0], CORNERS + np.array([250, 0])),
        lambda: make_texture(*PHOTO_SHAPE),
        lambda: np.zeros((1, 1), np.uint8),
    ],
    ids=["table", "picture", "cut sheet", "texture", "one pixel"],
)
def test_photo_without_a_whole_sheet_is_left_whole(create_photo):
    photo = create_photo()
    result = remove_shadows(photo, np.zeros(photo.shape[:2], bool), straighten=True)
    assert result.corners is None
    assert np.array_equal(result.image, photo)


def test_stack_is_straightened_only_if_the_sheet_does_not_move():
    first, moved = (photograph_on_desk(draw_blank_page(), CORNERS + x) for x in (0, 30))
    assert detect_corners(Stack(np.stack([first, first]))) == detect_corners(Stack(first))
    assert detect_corners(Stack(np.stack([first, moved]))) is None


@pytest.mark.parametrize("dtype", ["u1", "u2", "i1", "i4", "f2", "f4"])
@pytest.mark.parametrize("shape", [(24, 32), (24, 32, 1), (24, 32, 4), (2, 24, 32, 3)])
def test_explicit_corners_crop_any_array(dtype, shape):
    image = np.random.default_rng(0).integers(1, 100, shape).astype(dtype)
    result = straighten_only(image, corners=SMALL_CORNERS).image
    assert result.dtype == image.dtype
    assert np.allclose(result, image[:, 4:20, 6:26] if image.ndim == 4 else image[4:20, 6:26], 1e-3)


def test_lazy_stack_stays_lazy():
    stack = np.stack([make_texture(24, 32, seed) for seed in range(3)])
    result = straighten_only(da.from_array(stack, (1, 24, 32, 3)), corners=SMALL_CORNERS)
    assert np.array_equal(result.image.compute(), stack[:, 4:20, 6:26])


def test_masked_samples_stay_masked():
    image = np.ma.masked_equal(np.where(np.eye(24, 32), -9999, 0.5), -9999)
    result = straighten_only(image, corners=np.add(SMALL_CORNERS, 0.3)).image
    assert result.mask.any()
    assert set(result.data[result.mask]) == {-9999}
    assert np.allclose(result.compressed(), 0.5)


def test_first_corner_becomes_the_top_left_and_nothing_is_mirrored():
    image, corners = make_texture(24, 32), np.array(SMALL_CORNERS)
    rotated = straighten_only(image, corners=corners[[1, 0, 3, 2]]).image
    assert np.array_equal(rotated, np.rot90(image[4:20, 6:26]))


@pytest.mark.parametrize(
    "corners",
    ["auto", CORNERS[:3], CORNERS[[0, 2, 1, 3]], np.zeros((4, 2)), CORNERS * np.nan, [(1, 2), 3]],
)
def test_invalid_corners_are_rejected(corners):
    with pytest.raises(InputError, match="corners must"):
        straighten_only(make_texture(24, 32), corners=corners)


@pytest.mark.parametrize("series", [False, True])
def test_batch_straightens_photos_and_names_those_without_a_sheet(tmp_path, series):
    sheet = photograph_on_desk(draw_blank_page())[::2, ::2]
    photos = {"a/1.png": sheet, "a/2.png": sheet, "b/3.png": make_texture(400, 300)}
    for name, photo in photos.items():
        save_image(tmp_path / "photos" / name, photo)
    options = {"straighten": True, "method": "otsu", "strength": 0}
    outcome = remove_files(
        tmp_path / "photos", tmp_path / "out", recursive=True, series=series, **options
    )
    assert [path.name for path in outcome.no_sheet] == ["3.png"]
    for name, photo in photos.items():
        expected = remove_shadows(photo, **options).image
        assert np.array_equal(read_photo(tmp_path / "out" / name).pixels, expected)
