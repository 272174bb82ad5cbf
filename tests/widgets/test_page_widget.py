"""Straightening and PDF export, in a real napari window."""

import numpy as np
import pypdf
import pytest
from drawn_pages import draw_blank_page, draw_text, photograph_page, place_on_desk
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog
from scenes import save_image

from napari_deshadow import read_photo, remove_shadows
from napari_deshadow.core.errors import InputError

CORNERS = np.array([(40, 50), (30, 250), (350, 280), (370, 30)])
PAGE = draw_text(draw_blank_page(), range(100, 800, 100))
ON_DESK = photograph_page(place_on_desk(PAGE, CORNERS, np.full((400, 300, 3), (110, 80, 50))))
CLOSE_UP = photograph_page(PAGE[:240, :320])


@pytest.fixture
def photos(tmp_path):
    save_image(tmp_path / "photos/1.png", ON_DESK)
    save_image(tmp_path / "photos/2.png", CLOSE_UP)
    return tmp_path / "photos"


@pytest.fixture
def scanner(widget, photos, wait_until_idle):
    """The widget, with Page and Straighten on, showing the first of `photos`."""
    widget.controls.options["page"].value = widget.controls.options["straighten"].value = True
    widget.open_photos(photos)
    wait_until_idle()
    return widget


def get_handles(widget):
    return widget.corners.get_layer("corners").data[:4]


def test_dragged_corner_changes_what_is_shown_and_saved(
    scanner, drag_mouse, wait_until_idle, photos
):
    assert np.abs(get_handles(scanner) - CORNERS).max() < 2
    camera_center = scanner.viewer.scene.camera.center
    drag_mouse(CORNERS[2], (330, 260), (300, 220))
    corners = scanner.edit.state.corners
    assert np.abs(np.subtract(corners, [*CORNERS[:2], (300, 220), CORNERS[3]])).max() < 3
    assert not scanner.edit.state.marks
    assert scanner.viewer.scene.camera.center == camera_center

    expected = remove_shadows(ON_DESK, page=True, corners=corners).image
    assert np.array_equal(scanner.corners.get_layer("straightened").data, expected)
    scanner.export.save_button.native.click()
    wait_until_idle()
    assert np.array_equal(read_photo(photos / "de-shadowed/1.png").pixels, expected)

    scanner.open_photos(photos / "1.png")
    wait_until_idle()
    assert np.allclose(get_handles(scanner), corners)


def test_corner_cannot_cross_the_others_and_undo_restores_it(scanner, drag_mouse, wait_until_idle):
    detected = get_handles(scanner).copy()
    drag_mouse(CORNERS[0], (80, 90), (340, 270))
    assert np.abs(get_handles(scanner)[0] - (80, 90)).max() < 3
    scanner.history.undo_button.native.click()
    wait_until_idle()
    assert np.array_equal(get_handles(scanner), detected)


def test_photo_without_a_sheet_starts_at_its_own_corners(scanner, drag_mouse, wait_until_idle):
    scanner.photos.move_index(1)
    wait_until_idle()
    assert "No sheet was found" in scanner.status.text()
    assert scanner.corners.get_layer("straightened") is None
    drag_mouse((0, 0), (20, 30))
    assert np.abs(get_handles(scanner)[0] - (20, 30)).max() < 2
    assert scanner.corners.get_layer("straightened") is not None

    scanner.controls.options["straighten"].value = False
    wait_until_idle()
    assert scanner.corners.get_layer("corners") is scanner.corners.get_layer("straightened") is None
    assert scanner.edit.render().image.shape == CLOSE_UP.shape


def test_run_returns_the_straightened_layer(viewer, widget):
    result, _ = widget.run(viewer.add_image(ON_DESK), page=True, corners=CORNERS)
    assert np.array_equal(result.data, remove_shadows(ON_DESK, page=True, corners=CORNERS).image)


def test_button_exports_the_queue_as_one_pdf(scanner, qtbot, monkeypatch, wait_until_idle, photos):
    monkeypatch.setattr(QFileDialog, "exec", lambda _: True)
    scanner.panel_layout.sections["Export"].expand(animate=False)
    qtbot.wait(50)
    scanner.pdf.paper.value = "Letter"
    qtbot.mouseClick(scanner.pdf.button.native, Qt.MouseButton.LeftButton)
    wait_until_idle()
    assert "Saved" in scanner.status.text()
    pages = pypdf.PdfReader(photos / "photos.pdf").pages
    assert [tuple(page.mediabox[2:]) for page in pages] == [(612, 792), (792, 612)]
    first, second = (np.asarray(page.images[0].image) for page in pages)
    assert first.shape == scanner.corners.get_layer("straightened").data.shape
    assert second.shape == CLOSE_UP.shape
    assert min(np.median(first), np.median(second)) >= 250
    assert "No sheet found, left whole: photos/2.png" in scanner.status.text()


def test_pdf_is_not_written_without_a_page_or_over_a_photo(scanner, wait_until_idle, photos):
    with pytest.raises(InputError, match="is an input"):
        scanner.pdf.export_pdf(photos / "1.png")
    (photos / "2.png").write_bytes(b"damaged")
    scanner.pdf.export_pdf(photos / "notes.pdf")
    wait_until_idle()
    assert "would lack photos/2.png" in scanner.status.text()
    assert not (photos / "notes.pdf").exists()
