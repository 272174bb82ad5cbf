"""The edit follows its layers: data, transforms, units, displayed axes, duplicates and readers."""

import dask.array as da
import imagecodecs
import numpy as np
import pytest
import tifffile
from napari.components import ViewerModel
from napari.layers import Labels
from napari.layers._layer_actions import _duplicate_layer
from PIL import Image
from scenes import compute_psnr, make_scene, save_image

from napari_deshadow import read_photo, remove_shadows
from napari_deshadow.core.photo import apply_orientation
from napari_deshadow.editing.marks import Mark, Tool
from napari_deshadow.io.metadata.icc import create_profile
from napari_deshadow.widgets.shared.grids import ImageGrid, get_layer_matrix
from napari_deshadow.widgets.shared.layer_files import read_layer_photo
from napari_deshadow.widgets.shared.mask_layers import MaskSource

IMAGE, TARGET, MASK = (array[::2, ::2] for array in make_scene())
LABELS = MASK.astype(np.uint8)


def save_and_read(widget, path):
    widget.saver.save_result_as(path)
    widget.wait_until_idle()
    return read_photo(path)


def test_replaced_data_is_processed_and_saved(viewer, widget, tmp_path):
    image = viewer.add_image(IMAGE.copy())
    result, _ = widget.run(image, viewer.add_labels(LABELS))
    image.data = IMAGE[..., ::-1].copy()
    assert not result.visible
    saved = save_and_read(widget, tmp_path / "a.png").pixels
    assert compute_psnr(saved, TARGET[..., ::-1]) > 27
    assert result.visible and np.array_equal(result.data, saved)
    image.data[0, 0] = 7  # in place, which emits no event
    assert save_and_read(widget, tmp_path / "b.png").pixels[0, 0].tolist() == [7, 7, 7]
    image.data = np.stack([IMAGE[:80]] * 2)
    widget.wait_until_idle()
    assert [x.data.shape for x in viewer.layers if "de-shadowed" in x.name] == [(2, 80, 128, 3)]


def test_layers_follow_new_transform_unless_moved_by_user(viewer, widget):
    image = viewer.add_image(IMAGE)
    result, soft_mask = widget.run(image)
    soft_mask.translate = (500, 0)
    image.scale, image.translate, image.rotate, image.units = (2, 0.5), (9, 4), 20, ("um", "um")
    widget.wait_until_idle()
    for layer in (result, widget.controller.selection.layer):
        np.testing.assert_allclose(get_layer_matrix(layer), get_layer_matrix(image))
        assert layer.units == image.units
    assert soft_mask.data_to_world((0, 0)) == (500, 0)
    assert widget.controller.grid.get_pixel(image.data_to_world((40, 80))) == (40, 80)


def test_moving_mask_layer_updates_result(viewer, widget):
    mask = viewer.add_labels(np.roll(LABELS, -30, 1))
    result, _ = widget.run(viewer.add_image(IMAGE), mask)
    mask.translate = (0, 30)
    widget.wait_until_idle()
    assert compute_psnr(result.data, TARGET) > 27


def test_mask_and_plane_index_convert_units():
    viewer = ViewerModel()
    image = viewer.add_image(np.stack([IMAGE] * 5), units=("s", "mm", "mm"))
    masks = np.stack([LABELS * (index == 3) for index in range(5)])
    labels = viewer.add_labels(masks, scale=(1000,) * 3, units=("ms", "um", "um"))
    viewer.dims.set_point(0, 3000)
    grid = ImageGrid(viewer, image)
    assert grid.get_plane_index() == (3,)
    assert grid.get_pixel((3000, 40_000, 80_000)) == (40, 80)
    assert np.array_equal(MaskSource.from_layer(labels, grid).read_plane((3,)), MASK)


def test_rolled_dimensions_process_displayed_plane(viewer, widget, drag_mouse, tmp_path):
    stack = np.stack([IMAGE[..., 1]] * 6, -1)
    image = viewer.add_image(stack, rgb=False)
    labels = viewer.add_labels(np.stack([LABELS] * 6, -1))
    viewer.dims.order = (2, 0, 1)
    viewer.dims.set_point(2, 4)
    widget.all_planes.value = False
    result, _ = widget.run(image, labels)
    assert (result.data != stack).any((0, 1)).nonzero()[0].tolist() == [4]
    assert compute_psnr(result.data[..., 4], TARGET[..., 1]) > 27
    save_and_read(widget, tmp_path / "a.tif")
    assert np.array_equal(tifffile.imread(tmp_path / "a.tif"), result.data)

    selection = widget.controller.selection.layer
    widget.tools.select_tool("Erase")
    drag_mouse((40, 60))
    [(top, left, rows, columns)] = [mark.box for mark in widget.edit.state.marks]
    assert (top + rows // 2, left + columns // 2) == pytest.approx((40, 60), abs=1)
    assert result.data[40, 60, 4] == stack[40, 60, 4]
    viewer.dims.order = (0, 1, 2)
    assert not selection.visible
    widget.run()
    assert widget.edit.photo.plane_shape == (128, 6)
    viewer.dims.order = (2, 0, 1)
    widget.run()
    assert len(widget.edit.state.marks) == 1


def test_duplicated_result_is_offered_as_image(viewer, widget):
    result, _ = widget.run(viewer.add_image(IMAGE), viewer.add_labels(LABELS))
    viewer.layers.selection.active = result
    _duplicate_layer(viewer.layers)
    assert viewer.layers[f"{result.name} copy"] in widget.image.choices
    assert result not in widget.image.choices


def test_empty_or_deleted_labels_layer_keeps_previous_mask(viewer, widget):
    widget.run(viewer.add_image(IMAGE))
    saved_mask = (Mark.from_mask(Tool.PAINT, MASK),)
    widget.edit.update_request(input_mask=saved_mask)
    labels = viewer.add_labels(np.zeros_like(LABELS))
    widget.wait_until_idle()
    assert widget.edit.request.input_mask == saved_mask
    labels.data = np.roll(LABELS, 9, 0)
    widget.wait_until_idle()
    assert widget.edit.request.input_mask != saved_mask
    viewer.layers.remove(labels)
    assert widget.edit.request.input_mask == saved_mask


@pytest.mark.parametrize("orientation", range(1, 9))
def test_plane_layer_is_aligned_for_each_orientation(orientation):
    viewer = ViewerModel()
    image = viewer.add_image(np.arange(12).reshape(3, 4), scale=(2, 5), translate=(1, 7))
    grid = ImageGrid(viewer, image, orientation)
    upright = apply_orientation(image.data, orientation, False)
    layer = grid.create_plane_layer(Labels, upright)
    assert np.array_equal(grid.to_layer_array(upright), image.data)
    for index in np.ndindex(upright.shape):
        stored_index = np.rint(image.world_to_data(layer.data_to_world(index))).astype(int)
        assert image.data[tuple(stored_index)] == upright[index]


def test_rotated_jpeg_from_builtin_reader_is_saved_upright_with_metadata(viewer, widget, tmp_path):
    exif, profile = Image.Exif(), create_profile(None, 2.2)
    exif.update({274: 6, 271: "Maker"})
    path = save_image(tmp_path / "a.jpg", IMAGE, exif=exif, icc_profile=profile, quality=98)
    (image,) = viewer.open(path, plugin="napari")
    result, _ = widget.run(image, viewer.add_labels(LABELS))
    assert compute_psnr(result.data, TARGET) > 27
    result.save(str(tmp_path / "layer.png"), plugin="napari-deshadow")
    for saved in (save_and_read(widget, tmp_path / "b.png"), read_photo(tmp_path / "layer.png")):
        assert np.array_equal(saved.pixels, np.rot90(result.data, -1))
        assert saved.icc_profile == profile and b"Maker" in saved.exif


def test_builtin_reader_layer_regains_bit_depth_and_cmyk(tmp_path):
    pixels = IMAGE.astype(np.uint16) * 256 + 99
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(pixels))
    Image.fromarray(IMAGE).convert("CMYK").save(tmp_path / "cmyk.jpg")
    for path in tmp_path.iterdir():
        (layer,) = ViewerModel().open(path, plugin="napari")
        assert np.array_equal(read_layer_photo(layer)[0].pixels, read_photo(path).pixels)
        layer.data = layer.data // 2
        assert np.array_equal(read_layer_photo(layer)[0].pixels, layer.data)


def test_previous_lazy_plane_is_hidden_until_next_is_computed(viewer, widget):
    planes = np.stack([IMAGE, IMAGE[::-1] // 2])
    image = viewer.add_image(da.from_array(planes))
    viewer.dims.set_point(0, 0)
    widget.run(image, viewer.add_labels(LABELS))
    preview, selection = widget.controller.outputs.preview, widget.controller.selection.layer
    assert preview.visible and selection.data.any()
    viewer.dims.set_point(0, 1)
    assert not preview.visible and not selection.data.any()
    widget.wait_until_idle()
    assert preview.visible and np.array_equal(preview.data[0], planes[1][0])


def test_linear_data_range_and_bands_controls_reach_pipeline(qtbot, viewer, widget):
    bands = np.moveaxis(IMAGE[..., [2, 1, 0, 0, 1]], -1, 0) * np.uint16(8)
    result, _ = widget.run(viewer.add_image(bands), viewer.add_labels(LABELS))
    controls = widget.sample_options
    controls.linear.value = True
    for control, text in ((controls.data_range, "4095"), (controls.bands, "2, 1, 0")):
        qtbot.keyClicks(control.native, text + "\r")
    widget.wait_until_idle()
    expected = remove_shadows(bands, MASK, linear=True, data_range=4095, bands=(2, 1, 0)).image
    np.testing.assert_allclose(result.data, expected, atol=1)
    assert controls.data_range.value == "0, 4095"
    qtbot.keyClicks(controls.bands.native, " x\r")
    assert "Bands must be three integers" in widget.status.text()
