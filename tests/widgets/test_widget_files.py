"""Opening and saving in a real napari window."""

import npe2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import compute_psnr, make_scene, save_image

from napari_deshadow import read_photo, remove_shadows, write_photo
from napari_deshadow.core.errors import ImageFileError
from napari_deshadow.core.levels import decode_srgb
from napari_deshadow.io.formats import FORMATS, IMAGE_SUFFIXES
from napari_deshadow.io.metadata.icc import create_profile

IMAGE, TARGET, MASK = make_scene()
PLUGIN = "napari-deshadow"


@pytest.mark.parametrize(
    "next_action", ["choose", "remove", "live", "open", "open a bad file", "strength"]
)
def test_save_as_uses_state_at_time_of_request(
    qtbot, viewer, widget, tmp_path, render_barrier, next_action
):
    render_barrier[1].set()
    other_image = viewer.add_image(IMAGE[:64], name="other")
    strokes = viewer.add_labels(MASK[:64].astype(np.uint8))
    widget.run(other_image, strokes)
    widget.choices.choose_image(viewer.add_image(IMAGE, name="photo"))
    viewer.add_labels(MASK.astype(np.uint8))
    _, released = render_barrier
    released.clear()
    widget.start_removal()
    widget.saver.save_result_as(tmp_path / "saved.png")
    widget.image.value = other_image
    if next_action == "remove":
        widget.start_removal()
    elif next_action == "live":
        strokes.paint((5, 5), 1)
    elif next_action == "strength":
        widget.strength.value = 0.5
    elif next_action != "choose":
        widget.open_photos(
            save_image(tmp_path / "next.png", TARGET)
            if next_action == "open"
            else tmp_path / "gone.png"
        )
    qtbot.wait(50)
    released.set()
    qtbot.waitUntil((tmp_path / "saved.png").exists, timeout=30_000)
    widget.wait_until_idle()
    assert np.array_equal(
        read_photo(tmp_path / "saved.png").pixels, remove_shadows(IMAGE, MASK).image
    )


def test_consecutive_saves_all_complete(viewer, widget, tmp_path):
    widget.run(viewer.add_image(IMAGE), viewer.add_labels(MASK.astype(np.uint8)))
    for name in ("a.png", "b.tif"):
        widget.saver.save_result_as(tmp_path / name)
    widget.wait_until_idle()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "b.tif"]


@pytest.mark.parametrize("kind", ["no-data", "linear", "infrared"])
@pytest.mark.parametrize("strength", [1, 2])
def test_widget_and_function_interpret_samples_equally(widget, tmp_path, kind, strength):
    with_nodata = IMAGE.copy()
    with_nodata[:, :100] = 255
    pixels, options = {
        "no-data": (with_nodata, {"extratags": [(42113, "s", 0, "255", True)]}),
        "linear": (
            decode_srgb(IMAGE / 255).astype("f4"),
            {"iccprofile": create_profile(None, 1.0)},
        ),
        "infrared": (IMAGE[..., [0, 1, 2, 0]], {"extrasamples": ["unspecified"]}),
    }[kind]
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", **options)
    widget.open_photos(tmp_path / "a.tif")
    widget.wait_until_idle()
    widget.strength.value = strength
    assert widget.run()
    widget.saver.save_result_as(tmp_path / "b.tif")
    widget.wait_until_idle()
    expected = remove_shadows(read_photo(tmp_path / "a.tif"), strength=strength).image
    assert np.array_equal(np.asarray(read_photo(tmp_path / "b.tif").pixels), np.asarray(expected))


def test_reader_and_writer_preserve_orientation_depth_and_profile(viewer, widget, tmp_path):
    exif, profile = Image.Exif(), create_profile(None, 2.2)
    exif[274] = 6
    like = read_photo(save_image(tmp_path / "like.png", IMAGE, exif=exif, icc_profile=profile))
    write_photo(path := tmp_path / "phone.png", like.pixels * np.uint16(257), like)
    (layer,) = viewer.open(path, plugin=PLUGIN)
    assert (layer.data.shape, layer.data.dtype) == ((256, 192, 3), np.uint16)
    result, soft_mask = widget.run(layer, viewer.add_labels(np.rot90(MASK, -1).astype(np.uint8)))
    result.save(str(tmp_path / "out.tif"), plugin=PLUGIN)
    saved = read_photo(tmp_path / "out.tif")
    assert (saved.icc_profile, saved.pixels.dtype) == (profile, np.uint16)
    assert compute_psnr(saved.pixels / 257, np.rot90(TARGET, -1)) > 30
    soft_mask.save(str(tmp_path / "soft.png"), plugin=PLUGIN)
    np.testing.assert_allclose(
        read_photo(tmp_path / "soft.png").pixels / 65535, soft_mask.data, atol=1e-5
    )
    with pytest.raises(ImageFileError, match="never overwritten"):
        result.save(str(path), plugin=PLUGIN)


def test_writer_delegates_other_layers_to_napari(viewer, tmp_path):
    layer = viewer.add_image(IMAGE)
    for plugin in (PLUGIN, "napari"):
        layer.save(str(tmp_path / f"{plugin}.jpg"), plugin=plugin)
    assert (tmp_path / f"{PLUGIN}.jpg").read_bytes() == (tmp_path / "napari.jpg").read_bytes()


def test_reader_stacks_several_photos(viewer, tmp_path):
    paths = [save_image(tmp_path / f"{n}.png", pixels) for n, pixels in enumerate((IMAGE, TARGET))]
    (layer,) = viewer.open(paths, stack=True, plugin=PLUGIN)
    layer.save(str(tmp_path / "both.tif"), plugin=PLUGIN)
    assert np.array_equal(tifffile.imread(tmp_path / "both.tif"), [IMAGE, TARGET])


def test_manifest_registers_all_formats_except_tiff_and_bmp_readers():
    contributions = npe2.PluginManifest.from_distribution(PLUGIN).contributions
    patterns = {pattern[1:] for pattern in contributions.readers[0].filename_patterns}
    assert patterns == set(IMAGE_SUFFIXES) - {".tif", ".tiff", ".bmp"}
    assert set(contributions.writers[0].filename_extensions) == set(FORMATS)


def test_status_reports_cuda_failure(viewer, widget, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("napari_deshadow.models.devices._get_cuda_error", lambda _: "old driver")
    widget.run(viewer.add_image(IMAGE), viewer.add_labels(MASK.astype(np.uint8)))
    assert "on cpu" in widget.status.text()
    assert "old driver" in widget.status.text()


def test_geotiff_from_builtin_reader_preserves_nodata(viewer, widget, tmp_path):
    with_nodata, path = IMAGE.copy(), tmp_path / "a.tif"
    with_nodata[:, :100] = 7
    tifffile.imwrite(path, with_nodata, photometric="rgb", extratags=[(42113, "s", 0, "7", True)])
    (layer,) = viewer.open(path, plugin="napari")
    result, _ = widget.run(layer, viewer.add_labels(MASK.astype(np.uint8)))
    assert np.array_equal(
        np.asarray(result.data), remove_shadows(read_photo(path), MASK).image.data
    )
    assert (np.asarray(result.data)[:, :100] == 7).all()
    widget.saver.save_result_as(tmp_path / "b.tif")
    widget.wait_until_idle()
    assert read_photo(tmp_path / "b.tif").nodata == 7


def test_save_as_onto_other_result_preserves_its_sidecar(viewer, widget, tmp_path):
    output_path, sidecars = tmp_path / "result.png", []
    for name, pixels in (("first", IMAGE[:96]), ("second", IMAGE[96:])):
        (image,) = viewer.open(save_image(tmp_path / f"{name}.png", pixels), plugin=PLUGIN)
        widget.run(image, strength=0.5, method="otsu")
        widget.saver.save_result_as(output_path)
        widget.wait_until_idle()
        sidecars.append({path: path.read_bytes() for path in tmp_path.glob("*.json")})
    assert [len(files) for files in sidecars] == [1, 2]
    assert sidecars[0].items() < sidecars[1].items()
