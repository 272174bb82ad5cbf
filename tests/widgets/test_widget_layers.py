"""Each type of image and mask layer, and file round trips through the viewer."""

import threading

import dask.array as da
import imagecodecs
import numpy as np
import pytest
import zarr
from PIL import Image
from scenes import compute_psnr, make_scene, save_image

from napari_deshadow import read_photo, remove_shadows
from napari_deshadow.core.errors import InputError
from napari_deshadow.pipeline.execution import processing
from napari_deshadow.widgets.shared.grids import ImageGrid
from napari_deshadow.widgets.shared.mask_layers import MaskSource

IMAGE, TARGET, MASK = make_scene()
TRANSFORM = {
    "scale": (2, 0.5),
    "translate": (30, -8),
    "rotate": 25,
    "shear": [0.2],
    "units": ("mm", "mm"),
}


def are_arrays_equal(first, second):
    return np.array_equal(np.asarray(first), second)


@pytest.fixture(scope="module")
def expected():
    return remove_shadows(IMAGE, MASK).image


def test_outputs_copy_transform_and_display_settings(viewer, widget):
    display_settings = {"contrast_limits": [100, 3000], "gamma": 0.7, "colormap": "green"}
    image = viewer.add_image(
        IMAGE[..., 1] * np.uint16(16),
        affine=[[1, 0.1, 5], [0, 1, 2], [0, 0, 1]],
        **TRANSFORM,
        **display_settings,
    )
    widget.run(image)
    mask = viewer.layers[-1]
    result, soft_mask = widget.run()
    for layer in (result, soft_mask, mask):
        assert layer.data_to_world((7, 90)) == pytest.approx(image.data_to_world((7, 90)))
        assert layer.units == image.units
    assert (list(result.contrast_limits), result.gamma, result.colormap.name) == tuple(
        display_settings.values()
    )
    assert are_arrays_equal(result.data, remove_shadows(image.data).image)


def test_masks_on_other_grids_are_resampled(viewer):
    image = viewer.add_image(IMAGE, scale=(2, 2), translate=(10, 20))
    box = np.array([[48, 80], [48, 176], [144, 176], [144, 80]]) * 2 + (10, 20)
    layers = [
        viewer.add_labels(MASK[::2, ::2], scale=(4, 4), translate=(10, 20)),
        viewer.add_labels(MASK[40:, 70:], scale=(2, 2), translate=(90, 160)),
        viewer.add_labels(MASK.T, affine=[[0, 2, 10], [2, 0, 20], [0, 0, 1]]),
        viewer.add_image(np.dstack([MASK * np.uint8(255)] * 3), scale=(2, 2), translate=(10, 20)),
        viewer.add_shapes([box], shape_type="ellipse"),
    ]
    for layer in layers:
        assert (
            np.mean(MaskSource.from_layer(layer, ImageGrid(viewer, image)).read_plane(()) != MASK)
            < 0.008
        )
    outside = viewer.add_labels(MASK, translate=(5000, 0))
    with pytest.raises(InputError, match="outside the image"):
        MaskSource.from_layer(outside, ImageGrid(viewer, image)).read_plane(())


def test_shapes_and_image_layers_work_as_masks(viewer, widget):
    image = viewer.add_image(IMAGE)
    polygon = [96, 128] + 51 * np.array([[np.cos(t), np.sin(t)] for t in np.arange(0, 6.2, 0.3)])
    for mask in (viewer.add_shapes([polygon], shape_type="polygon"), viewer.add_image(MASK)):
        assert compute_psnr(widget.run(image, mask)[0].data, TARGET) > 31


@pytest.mark.parametrize("convert_array", [np.asarray, da.from_array])
def test_stack_processes_all_planes_or_current_plane(viewer, widget, expected, convert_array):
    image = viewer.add_image(convert_array(np.stack([IMAGE] * 3)), scale=(5, 1, 1))
    masks = np.stack([MASK, MASK & False, MASK])
    per_plane, shared = viewer.add_labels(masks, scale=(5, 1, 1)), viewer.add_labels(MASK)
    assert are_arrays_equal(widget.run(image, shared)[0].data, [expected] * 3)
    assert are_arrays_equal(widget.run(image, per_plane)[0].data, [expected, IMAGE, expected])
    widget.all_planes.value = False
    viewer.layers.remove(f"{image.name} de-shadowed")
    viewer.dims.set_point(0, 10)
    result, soft_mask = widget.run(image, per_plane)
    assert are_arrays_equal(result.data, [IMAGE, IMAGE, expected])
    assert np.asarray(soft_mask.data).any((1, 2)).tolist() == [False, False, True]
    viewer.dims.set_point(0, 0)
    assert are_arrays_equal(widget.run()[0].data, [expected, IMAGE, expected])
    widget.all_planes.value, widget.mask_source.value = True, "Detect automatically"
    assert np.asarray(widget.run()[1].data).any((1, 2)).all()


def test_lazy_stack_is_computed_on_worker_thread(qtbot, viewer, widget, expected, monkeypatch):
    threads, apply_correction = [], processing.apply_correction
    monkeypatch.setattr(
        processing,
        "apply_correction",
        lambda *a: (threads.append(threading.current_thread()), apply_correction(*a))[1],
    )
    image, mask = (
        viewer.add_image(zarr.array(np.stack([IMAGE] * 40))),
        viewer.add_labels(MASK.astype(np.uint8)),
    )
    viewer.dims.set_point(0, 7)
    result, _ = widget.run(image, mask)
    preview = widget.controller.outputs.preview
    previous_plane = preview.data
    viewer.dims.set_point(0, 30)
    qtbot.waitUntil(lambda: preview.data is not previous_plane, timeout=20_000)
    assert (preview.visible, are_arrays_equal(preview.data, expected)) == (True, True)
    assert threads and threading.main_thread() not in threads
    mask.data[:] = 0
    assert isinstance(result.data, da.Array)
    assert are_arrays_equal(result.data[30], expected)


def test_multiscale_layer_is_processed_at_full_resolution(viewer, widget, expected):
    image = viewer.add_image([da.from_array(IMAGE[::step, ::step]) for step in (1, 2, 4)], rgb=True)
    viewer.add_labels(MASK)
    result, _ = widget.run()
    assert widget.run()[0] is result
    assert (result.multiscale, len(result.data)) == (image.multiscale, 3)
    assert are_arrays_equal(result.data[0], expected)


def test_save_as_preserves_orientation_and_protects_input(viewer, widget, tmp_path):
    exif = Image.Exif()
    exif.update({274: 8, 271: "Maker"})
    path = save_image(tmp_path / "phone.jpg", IMAGE, exif=exif, quality=95)
    widget.open_photos(path)
    widget.wait_until_idle()
    assert viewer.layers["phone"].data.shape == (256, 192, 3)
    widget.start_removal()
    widget.saver.save_result_as(tmp_path / "out.jpg")  # waits for the removal
    widget.wait_until_idle()
    saved = read_photo(tmp_path / "out.jpg")
    assert compute_psnr(saved.pixels, np.rot90(TARGET)) > 29
    assert b"Maker" in saved.exif
    with pytest.raises(InputError, match="never overwritten"):
        widget.saver.save_result_as(path)


def test_16_bit_gray_with_alpha_round_trips(widget, tmp_path):
    pixels = np.dstack([IMAGE[..., 1] * np.uint16(257), np.full(MASK.shape, 60_000, np.uint16)])
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    widget.open_photos(tmp_path / "a.png")
    widget.wait_until_idle()
    widget.run()
    widget.saver.save_result_as(tmp_path / "b.png")
    widget.wait_until_idle()
    saved = read_photo(tmp_path / "b.png").pixels
    assert are_arrays_equal(saved[..., 1], pixels[..., 1])
    assert compute_psnr(saved[..., 0] / 257, TARGET[..., 1]) > 29
