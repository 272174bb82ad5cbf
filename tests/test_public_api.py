import numpy as np
import pytest
from scenes import add_shadow, make_disk_mask, make_texture, read_record, save_image

from napari_deshadow import (
    DeshadowError,
    Photo,
    detect_shadows,
    read_mask,
    read_photo,
    remove_files,
    remove_shadows,
    write_photo,
)


def test_otsu_gives_the_same_pixels_through_function_and_batch(tmp_path, scene):
    path = save_image(tmp_path / "photo.png", scene[0])
    result = remove_shadows(read_photo(path), method="otsu")
    remove_files(path, tmp_path / "clean", method="otsu")
    assert np.array_equal(result.mask, detect_shadows(scene[0], method="otsu"))
    assert np.array_equal(result.image, read_photo(tmp_path / "clean/photo.png").pixels)


def test_otsu_with_strokes_selects_only_the_stroked_shadow():
    left, right = (make_disk_mask((96, 128), (0.5, x), 0.2) for x in (0.25, 0.75))
    image, stroke = (
        add_shadow(make_texture(96, 128), left | right),
        make_disk_mask((96, 128), (0.5, 0.25), 0.03),
    )
    mask = remove_shadows(image, stroke, strokes=True, method="otsu").mask
    assert mask[left].mean() > 0.9
    assert not mask[right].any()


def test_write_photo_stores_the_record_of_a_result(tmp_path, scene):
    photo = read_photo(save_image(tmp_path / "photo.png", scene[0]))
    mask = read_mask(str(save_image(tmp_path / "mask.png", scene[2])))
    result = remove_shadows(photo, mask, strength=0.5)
    write_photo(tmp_path / "clean.png", result, like=photo)
    written = read_photo(tmp_path / "clean.png")
    assert isinstance(written, Photo)
    assert np.array_equal(written.pixels, result.image)
    assert read_record(written.xmp) == result.record
    assert (result.record["strength"], result.record["mask"]) == (0.5, "given")


@pytest.mark.parametrize("name", ["photo.png", "directory/../photo.png"])
def test_write_photo_replaces_the_original_only_with_overwrite(tmp_path, scene, name):
    photo = read_photo(save_image(tmp_path / "photo.png", scene[0]))
    (tmp_path / "directory").mkdir()
    with pytest.raises(DeshadowError, match="overwrite=True"):
        write_photo(tmp_path / name, scene[1], like=photo)
    assert np.array_equal(read_photo(photo.path).pixels, scene[0])
    write_photo(tmp_path / name, scene[1], like=photo, overwrite=True)
    assert np.array_equal(read_photo(photo.path).pixels, scene[1])
