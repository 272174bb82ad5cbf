"""Pages with known inks, and a camera model that adds illumination, blur and noise."""

import cv2
import numpy as np
from skimage import data

SHAPE = 880, 620
TEXT = "Seven quick otters carry 1,284 boxes of pears to the mill by noon"
PALE_INKS = [
    (226, 239, 218),
    (255, 199, 206),
    (221, 235, 247),
    (255, 242, 204),
    (198, 239, 206),
    (230, 230, 230),
]
PICTURE = np.s_[430:730, 250:570]
DAYLIGHT, WARM_LAMP = (0.97, 0.98, 1), (1, 0.85, 0.62)


def draw_text(page, rows, color=(30, 30, 40)):
    for row in rows:
        cv2.putText(page, TEXT, (40, row), 0, 0.5, color, 1, cv2.LINE_AA)
    return page


def draw_blank_page(color=(255, 255, 255)):
    return np.full((*SHAPE, 3), color, np.uint8)


def draw_spreadsheet(has_grid=True):
    """Return the page and the window of each filled cell. Cells are adjacent."""
    page, cells = draw_text(draw_blank_page(), [60, 85, 110, 800, 825]), []
    for row, column in np.ndindex(15, 5):
        top, left = 150 + 40 * row, 50 + 104 * column
        cell = np.s_[top : top + 40, left : left + 104]
        if (ink_index := (3 * row + 5 * column) % 8) < len(PALE_INKS):
            page[cell] = PALE_INKS[ink_index]
            cells.append(cell)
        cv2.putText(page, f"{row * 731 + column}", (left + 12, top + 26), 0, 0.5, (0, 0, 0), 1, 16)
        if has_grid:
            cv2.rectangle(page, (left, top), (left + 104, top + 40), (120, 120, 120))
    return page, cells


def draw_panels():
    """Return the page and the windows of four gray panels. Text runs across their edges."""
    page = draw_blank_page()
    panels = [np.s_[top : top + 110, 60:560] for top in range(150, 750, 150)]
    for panel, level in zip(panels, (233, 217, 184, 130), strict=True):
        page[panel] = level
    return draw_text(page, range(50, 850, 24)), panels


def draw_illustrated_page(name, paper_color=(255, 255, 255)):
    """Return a page with the scikit-image sample `name` at PICTURE."""
    page = draw_text(draw_blank_page(paper_color), [*range(50, 410, 24), 780, 804])
    picture = cv2.resize(getattr(data, name)(), (320, 300), interpolation=cv2.INTER_AREA)
    page[PICTURE] = np.atleast_3d(picture)
    return page


def draw_shadow(shape, softness, center=(0.85, 0.85)):
    """Return the occlusion in 0..1 of an ellipse, blurred with a sigma of `softness` pixels."""
    height, width = shape[:2]
    ellipse = (center[1] * width, center[0] * height), (0.95 * width, 0.75 * height), 30
    occlusion = cv2.ellipse(np.zeros((height, width), np.float32), ellipse, 1, -1)
    return cv2.GaussianBlur(occlusion, (0, 0), softness)


def photograph_page(page, occlusion=0.0, lamp=DAYLIGHT, blur=0.6):
    """Light `page` unevenly with `lamp`; full `occlusion` halves the level and tints it blue."""
    falloff = np.linspace(0.9, 0.72, page.shape[1])[:, None]
    light = falloff * lamp * (1 - np.atleast_3d(occlusion) * [0.5, 0.48, 0.42])
    photo = cv2.GaussianBlur(page * light, (0, 0), blur)
    noise = np.random.default_rng(0).normal(0, 1.5, page.shape)
    return (photo + noise).round().clip(0, 255).astype(np.uint8)


def draw_chalkboard(color=(45, 80, 60)):
    board = draw_blank_page(color)
    for row in range(80, 840, 70):
        cv2.putText(board, "E = m c2, and F = m a", (40, row), 0, 1.3, (235, 235, 225), 2, 16)
    return board


def place_on_desk(page, corners, desk):
    """Return `desk` with `page` projected to four (row, column) `corners`, clockwise."""
    height, width = page.shape[:2]
    source = np.float32([(0, 0), (width, 0), (width, height), (0, height)]) - 0.5
    matrix = cv2.getPerspectiveTransform(source, np.float32(corners)[:, ::-1])
    size = desk.shape[1::-1]
    alpha = cv2.warpPerspective(np.ones((height, width), np.float32), matrix, size)[..., None]
    projected = cv2.warpPerspective(page, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    return alpha * projected + (1 - alpha) * desk
