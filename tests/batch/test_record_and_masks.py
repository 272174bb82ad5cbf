"""The record in the command's results, and masks for only some of the photos."""

import hashlib

import numpy as np
import pytest
from scenes import compute_psnr, make_disk_mask, make_scene, read_record, save_image

from napari_deshadow import __version__, read_photo, remove_files
from napari_deshadow.cli.main import main
from napari_deshadow.io.photos import save_pixels
from napari_deshadow.models.store import BUNDLED

IMAGE, TARGET, MASK = make_scene()
ERASED = make_disk_mask(MASK.shape, (0.5, 0.6), 0.1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
def test_record_has_settings_and_no_paths(tmp_path, suffix):
    save_pixels(photo := tmp_path / f"a.{suffix}", IMAGE, record={"an earlier": "<record>"})
    remove_files(
        photo,
        tmp_path / "out",
        mask=save_image(tmp_path / "m.png", MASK),
        strength=0.7,
        model=BUNDLED,
    )
    packet = read_photo(tmp_path / "out" / photo.name).xmp
    record = read_record(packet)
    assert (record["version"], record["strength"], record["mask"]) == (__version__, 0.7, "given")
    assert record["model_sha256"] == hashlib.sha256(BUNDLED.read_bytes()).hexdigest()
    assert not any(word.encode() in packet for word in (tmp_path.name, "weights", "earlier"))


def test_detect_missing_combines_with_keep(tmp_path, capsys):
    photos = save_image(tmp_path / "photos/a.png", IMAGE).parent
    save_image(photos / "b.png", IMAGE[::-1])
    save_image(tmp_path / "masks/a.png", MASK)
    save_image(tmp_path / "keep/b.png", ERASED)
    command = ["remove", photos, "--out", tmp_path / "out", "--mask", tmp_path / "masks"]
    assert main([*map(str, command), "--detect-missing", "--keep", str(tmp_path / "keep")]) == 0
    a, b = (read_photo(tmp_path / f"out/{name}.png").pixels for name in "ab")
    assert compute_psnr(a, TARGET) > 30
    assert np.array_equal(b[ERASED], IMAGE[::-1][ERASED])
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out.endswith(f"deshadow {__version__}\n")
