"""One photo and one set of marks give the same bytes through every entry point."""

import numpy as np
import pytest
from scenes import add_shadow, make_disk_mask, make_texture, save_image

from napari_deshadow import read_photo, remove_shadows, write_photo
from napari_deshadow.cli.main import main
from napari_deshadow.editing import rendering
from napari_deshadow.editing.marks import Mark, Tool
from napari_deshadow.widgets.remove import controller

SHAPE = 240, 480
LEFT, MIDDLE, RIGHT = (make_disk_mask(SHAPE, (0.5, x), 0.2) for x in (0.17, 0.5, 0.83))
MARKS = {
    Tool.ADD: make_disk_mask(SHAPE, (0.5, 0.5), 0.02),
    Tool.KEEP: make_disk_mask(SHAPE, (0.5, 0.83), 0.02),
    Tool.PAINT: make_disk_mask(SHAPE, (0.1, 0.3), 0.04),
    Tool.ERASE: make_disk_mask(SHAPE, (0.6, 0.17), 0.04),
    Tool.HEAL: make_disk_mask(SHAPE, (0.3, 0.5), 0.05),
}


@pytest.mark.parametrize("mask", [None, LEFT | RIGHT], ids=["detected", "given"])
def test_function_command_and_widget_write_same_bytes(
    widget, wait_until_idle, press_key, tmp_path, monkeypatch, mask
):
    monkeypatch.setattr(controller, "MAX_PIXELS_WITHOUT_PREVIEW", 0)
    monkeypatch.setattr(rendering, "PREVIEW_PIXELS", 30_000)
    image = add_shadow(make_texture(*SHAPE), LEFT | MIDDLE | RIGHT)
    path = save_image(tmp_path / "photos/a.png", image)
    widget.open_photos(path.parent)
    wait_until_idle()
    if mask is not None:
        widget.edit.update_request(input_mask=(Mark.from_mask(Tool.PAINT, mask),))
    widget.edit.add_marks(*(Mark.from_mask(tool, pixels) for tool, pixels in MARKS.items()))
    widget.edit.update_adjustment(strength=0.9, warmth=-0.2, softness=0.1)
    widget.controller.match_color((120, 15))
    wait_until_idle()
    [(point, matched)] = widget.edit.state.shadow_adjustments
    assert LEFT[point] and matched.warmth > 0.1
    press_key("n")
    results = path.parent / "de-shadowed"

    assert main(["remove", str(path), "--edits", str(results), "--out", str(tmp_path / "cli")]) == 0

    photo, marks = read_photo(path), {tool.name.lower(): x for tool, x in MARKS.items()}
    adjustments = {"warmth": -0.2, "softness": 0.1, "shadows": [{"at": point, **dict(matched)}]}
    keep = marks.pop("keep")
    result = remove_shadows(
        photo, mask, keep=keep, marks=marks, strength=0.9, adjustments=adjustments
    )
    write_photo(tmp_path / "function.png", result, like=photo)

    assert np.array_equal(read_photo(results / "a.png").pixels, result.image)
    expected = (tmp_path / "function.png").read_bytes()
    assert (results / "a.png").read_bytes() == (tmp_path / "cli/a.png").read_bytes() == expected
    assert result.mask[MIDDLE].mean() > 0.9
    assert np.array_equal(result.image[keep], image[keep])
    assert (result.soft_mask[(result.image != image).any(-1)] > 0).all()
