"""``deshadow remove --straighten``."""

import numpy as np
import pytest
from drawn_pages import draw_blank_page, place_on_desk
from scenes import make_texture, save_image

from napari_deshadow import read_photo
from napari_deshadow.cli.main import main

SHAPE = 800, 600
CORNERS = np.array([(90, 110), (70, 500), (700, 560), (740, 50)])


@pytest.mark.parametrize("flags", [[], ["--series"]])
def test_sheets_are_cropped_and_photos_without_one_are_named(tmp_path, monkeypatch, capsys, flags):
    monkeypatch.chdir(tmp_path)
    desk = make_texture(*SHAPE) * [0.6, 0.4, 0.25]
    sheet = np.uint8(place_on_desk(draw_blank_page(), CORNERS, desk))
    for name, pixels in {"a/1.png": sheet, "a/2.png": sheet, "b/desk.png": np.uint8(desk)}.items():
        save_image(tmp_path / "photos" / name, pixels)
    save_image(tmp_path / "mask.png", np.zeros(SHAPE, bool))
    command = "remove photos --recursive --mask mask.png --straighten --out out"
    assert main([*command.split(), *flags]) == 0
    assert "No sheet found in 1: b/desk.png." in capsys.readouterr().out
    assert np.array_equal(read_photo("out/b/desk.png").pixels, np.uint8(desk))
    for name in ("1.png", "2.png"):
        assert np.percentile(read_photo(f"out/a/{name}").pixels, 3) > desk.max()
