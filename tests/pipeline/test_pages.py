import cv2
import numpy as np
import pytest
from drawn_pages import (
    DAYLIGHT,
    PICTURE,
    SHAPE,
    WARM_LAMP,
    draw_blank_page,
    draw_chalkboard,
    draw_illustrated_page,
    draw_panels,
    draw_shadow,
    draw_spreadsheet,
    draw_text,
    photograph_page,
    place_on_desk,
)
from scenes import make_disk_mask, make_texture
from skimage import data

from napari_deshadow import remove_shadows
from napari_deshadow.core.errors import InputError
from napari_deshadow.pipeline.estimation.pages import estimate_page_gain

PHOTO, PANEL = np.s_[90:290, 470:720], np.s_[470:540, 470:720]
HIGHLIGHT, PENCIL, STAMP = np.s_[196:232, 130:400], np.s_[400:402, 130:700], np.s_[330:336, 500:680]
BARE_PAPER = np.s_[345:390, 120:730], np.s_[60:80, 120:730], np.s_[80:390, 425:455]


def draw_sheet(desk_color=None):
    """Return a sheet with text, a picture, a gray panel, highlighter, faint pencil and a stamp."""
    sheet = np.full((600, 840, 3), 252, np.uint8)
    sheet[HIGHLIGHT] = 250, 240, 110
    for row in [*range(110, 330, 22), *range(440, 550, 22)]:
        cv2.putText(sheet, "Shadows fall on the page", (130, row), 0, 0.6, (30, 30, 40), 1, 16)
    sheet[PHOTO] = cv2.resize(data.chelsea(), (250, 200), interpolation=cv2.INTER_AREA)
    sheet[PANEL], sheet[PENCIL], sheet[STAMP] = 200, 220, (200, 40, 50)
    if desk_color is not None:
        is_desk = np.ones(sheet.shape[:2], bool)
        is_desk[45:-25, 100:-90] = False
        sheet[is_desk] = (make_texture(600, 840) * np.array(desk_color))[is_desk]
    return sheet


def photograph_sheet(sheet, softness):
    """Apply dim, warm, uneven light and a shadow that crosses the picture."""
    shadow = make_disk_mask(sheet.shape, (0.05, 0.62), 0.3) | make_disk_mask(
        sheet.shape, (1.05, 0.2), 0.4
    )
    occlusion = cv2.GaussianBlur(shadow * 1.0, (0, 0), softness)[..., None]
    light = (
        np.linspace(0.65, 0.85, 840)[:, None] * [1, 0.94, 0.84] * (1 - occlusion * [0.5, 0.5, 0.42])
    )
    noise = np.random.default_rng(0).normal(0, 1, sheet.shape)
    return (sheet * light + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("softness", [1.5, 12])
@pytest.mark.parametrize(
    "desk_color", [None, (0.6, 0.4, 0.25), (0.15, 0.15, 0.15), (1.2, 1.3, 1.45)]
)
def test_paper_becomes_white_and_print_keeps_its_color(desk_color, softness):
    sheet = draw_sheet(desk_color)
    result = remove_shadows(photograph_sheet(sheet, softness), page=True).image
    smooth = cv2.blur(result, (5, 5))
    assert min(smooth[window].min() for window in BARE_PAPER) >= 240
    for window in (HIGHLIGHT, STAMP, PANEL):
        actual, expected = (np.median(x[window], (0, 1)) for x in (result, sheet))
        assert np.abs(actual - expected).max() < 16
    assert (result[PHOTO][12:-12, 12:-12].min(-1) < 250).all()
    assert abs(result[PENCIL].mean() - 220) < 8
    assert np.abs(smooth[PHOTO] - cv2.blur(sheet, (5, 5))[PHOTO].astype(int)).mean() < 14


def test_paper_becomes_white_for_any_dtype_and_size():
    photo = photograph_sheet(draw_sheet(), 6)
    gray = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
    for image, white in [(photo * np.uint16(257), 65535), (gray / 255, 1), (photo[::4, ::4], 255)]:
        assert 0.96 < np.median(remove_shadows(image, page=True).image) / white < 1.01


@pytest.mark.parametrize(
    "image", [np.zeros((40, 50)), np.full((1, 1), 0.5), np.full((3, 900), 0.5)]
)
def test_degenerate_image_gives_a_finite_result(image):
    result = remove_shadows(image, page=True).image
    assert result.shape == image.shape
    assert np.isfinite(result).all()


def test_keep_mask_is_preserved():
    photo, keep = photograph_sheet(draw_sheet(), 6), make_disk_mask((600, 840), radius=0.1)
    assert np.array_equal(remove_shadows(photo, page=True, keep=keep).image[keep], photo[keep])


def test_page_mode_rejects_a_mask():
    with pytest.raises(InputError, match="takes no mask"):
        remove_shadows(draw_sheet(), np.ones((600, 840)), page=True)


def whiten_page(photo):
    return remove_shadows(photo, page=True).image


def measure_paper_level(result, page):
    """Return the level of the darkest 1% of the bare paper, without the noise."""
    is_bare = cv2.erode(page.min(-1), np.ones((9, 9))) == 255
    return np.percentile(cv2.blur(result, (5, 5))[is_bare].min(-1), 1)


def measure_contrast_error(result, page, fill):
    """Return the error of the color of `fill`, relative to its contrast with the paper."""
    ink = np.median(page[fill], (0, 1))
    is_interior = cv2.erode((page[fill] == ink).all(-1).view(np.uint8), np.ones((5, 5))) > 0
    return np.abs(np.median(result[fill][is_interior], 0) - ink).max() / (255 - ink).max()


@pytest.mark.parametrize(
    ("softness", "lamp"), [(None, DAYLIGHT), (1.5, DAYLIGHT), (5, WARM_LAMP), (20, DAYLIGHT)]
)
@pytest.mark.parametrize(
    "draw_page",
    [draw_spreadsheet, lambda: draw_spreadsheet(has_grid=False), draw_panels],
    ids=["spreadsheet", "no grid", "panels"],
)
def test_every_fill_keeps_its_contrast(draw_page, softness, lamp):
    page, fills = draw_page()
    occlusion = draw_shadow(SHAPE, softness) if softness else 0.0
    result = whiten_page(photograph_page(page, occlusion, lamp))
    assert max(measure_contrast_error(result, page, fill) for fill in fills) <= 0.15
    assert measure_paper_level(result, page) >= 248


@pytest.mark.parametrize("softness", [2, 6])
def test_shadow_that_ends_inside_a_table_is_removed(softness):
    page, fills = draw_spreadsheet()
    hand = cv2.circle(np.zeros(SHAPE, np.float32), (290, 430), 170, 1, -1)
    cv2.line(hand, (290, 430), (620, 700), 1, 90)
    result = whiten_page(photograph_page(page, cv2.GaussianBlur(hand, (0, 0), softness)))
    errors = [measure_contrast_error(result, page, fill) for fill in fills]
    assert np.percentile(errors, 90) <= 0.15
    assert max(errors) <= 0.25  # no bare paper borders these cells


def test_round_shadow_as_sharp_as_print_is_removed():
    page = draw_blank_page()
    occlusion = cv2.circle(np.zeros(SHAPE, np.float32), (0, 440), 300, 1, -1)
    result = whiten_page(photograph_page(page, occlusion, blur=0.3))
    assert np.median(result[400:480, :200]) >= 250


def test_fills_that_reach_the_border_keep_their_contrast():
    page, fills = draw_blank_page(), [np.s_[:200], np.s_[700:]]
    page[fills[0]], page[fills[1]] = (221, 235, 247), 200
    draw_text(page, range(80, 800, 48))
    result = whiten_page(photograph_page(page, draw_shadow(SHAPE, 6)))
    assert max(measure_contrast_error(result, page, fill) for fill in fills) <= 0.15
    assert measure_paper_level(result, page) >= 248


@pytest.mark.parametrize(
    ("name", "softness"), [("camera", 1.5), ("camera", 8), ("rocket", 8), ("chelsea", 3)]
)
def test_picture_keeps_its_tones(name, softness):
    page = draw_illustrated_page(name)
    result = whiten_page(photograph_page(page, draw_shadow(SHAPE, softness)))
    actual, expected = (cv2.blur(x, (5, 5))[PICTURE][3:-3, 3:-3] * 1.0 for x in (result, page))
    assert np.abs(actual - expected).mean() < 12
    assert (actual.min(-1) > 245).mean() < (expected.min(-1) > 245).mean() + 0.01


@pytest.mark.parametrize("name", ["camera", "astronaut"])
@pytest.mark.parametrize(
    ("paper_color", "lamp"), [((240, 222, 170), DAYLIGHT), ((255, 255, 255), WARM_LAMP)]
)
def test_picture_does_not_turn_blue(name, paper_color, lamp):
    page = draw_illustrated_page(name, paper_color)
    result = whiten_page(photograph_page(page, draw_shadow(SHAPE, 6), lamp))
    red, _, blue = (result[PICTURE] * 1.0 - page[PICTURE]).mean((0, 1))
    assert abs(blue - red) < 10  # balancing by the yellowed paper alone gives 40
    assert measure_paper_level(result, draw_illustrated_page(name)) >= 245


@pytest.mark.parametrize("name", ["rocket", "camera", "coffee", "astronaut"])
def test_full_page_photo_is_not_taken_for_paper(name):
    rgb = np.atleast_3d(getattr(data, name)()) * np.ones(3, np.float32) / 255
    assert estimate_page_gain(rgb) is None


def test_sky_with_clouds_is_not_taken_for_paper():
    clouds = draw_shadow(SHAPE, 40)[..., None]
    assert (
        estimate_page_gain(np.float32(clouds * [0.9, 0.7, 0.5] + (1 - clouds) * [0.4, 0.55, 0.7]))
        is None
    )


def test_photo_without_a_page_has_its_shadows_removed_as_usual():
    photo = data.rocket()[::2, ::2]
    assert np.array_equal(whiten_page(photo), remove_shadows(photo).image)


@pytest.mark.parametrize("color", [(45, 80, 60), (50, 50, 55)])
@pytest.mark.parametrize("has_wall", [False, True])
def test_chalkboard_stays_dark_and_loses_its_shadow(color, has_wall):
    image = draw_chalkboard(color)
    if has_wall:
        corners = (60, 70), (40, 540), (800, 590), (830, 30)
        image = place_on_desk(image, corners, draw_blank_page((220, 220, 220)))
    result = cv2.blur(whiten_page(photograph_page(image, draw_shadow(SHAPE, 6))), (5, 5))
    is_board = cv2.erode((np.abs(image - color) < 1).all(-1).view(np.uint8), np.ones((15, 15))) > 0
    best_lit_color = 0.87 * np.multiply(color, DAYLIGHT)
    assert np.percentile(np.abs(result[is_board] - best_lit_color), 99) < 5
    is_chalk = (np.abs(image - (235, 235, 225)) < 1).all(-1)
    assert np.median(result[is_chalk]) > 2 * np.median(result[is_board])
