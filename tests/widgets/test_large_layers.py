"""Large lazy layers. The size limits are lowered, so a small image takes their code path."""

import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from scenes import compute_psnr, make_scene

from napari_deshadow import remove_shadows
from napari_deshadow.core import limits, windowed
from napari_deshadow.core.errors import InputError
from napari_deshadow.editing.marks import Mark, Tool
from napari_deshadow.widgets.remove import large_images
from napari_deshadow.widgets.remove.outputs import DETAIL
from napari_deshadow.widgets.shared.tasks import TaskCancelled

IMAGE, TARGET, MASK = (array[:190, :255] for array in make_scene())


@pytest.fixture(autouse=True)
def lower_limits(monkeypatch):
    monkeypatch.setattr(limits, "CHUNKED_MIN_PIXELS", 20_000)
    monkeypatch.setattr(limits, "LARGE_PLANE_PIXELS", 30_000)
    monkeypatch.setattr(limits, "MAX_PIXELS", 40_000)
    monkeypatch.setattr(windowed, "TILE_SIZE", 128)
    monkeypatch.setattr(large_images, "MAX_OVERVIEW_PIXELS", 4_000)


def test_region_in_view_and_export_equal_function_result(viewer, widget, tmp_path):
    levels = [da.from_array(IMAGE[::step, ::step], 64) for step in (1, 2, 8)]
    image = viewer.add_image(levels, rgb=True, scale=(2, 2), translate=(10, 0))
    mask = da.from_array(MASK.astype(np.uint8), 64)
    result, _ = widget.run(image, viewer.add_labels(mask, scale=(2, 2), translate=(10, 0)))
    outputs, expected = widget.controller.outputs, remove_shadows(levels[0], mask).image.compute()
    assert (outputs.preview.data.shape, result.visible) == ((47, 63, 3), False)

    viewer.scene.camera.center, viewer.scene.camera.zoom = (150, 200), 8
    widget.detail.schedule_update.flush()
    widget.wait_until_idle()
    detail = outputs.get_layer(DETAIL)
    top, left = np.rint(image.world_to_data(detail.data_to_world((0, 0)))).astype(int)
    rows, columns, _ = detail.data.shape
    assert detail.visible and 0 < top < 70 < top + rows < 190 and 0 < left < 100 < left + columns
    assert np.array_equal(detail.data, expected[top : top + rows, left : left + columns])

    widget.saver.save_result_as(tmp_path / "result.tif")
    widget.saver.save_mask_as(tmp_path / "mask.tif")
    widget.strength.value = 0.5
    assert not detail.visible
    widget.wait_until_idle()
    assert np.array_equal(tifffile.imread(tmp_path / "result.tif"), expected)
    assert np.array_equal(tifffile.imread(tmp_path / "mask.tif"), MASK * 255)
    with pytest.raises(InputError, match=r"only into a \.tif"):
        widget.saver.save_result_as(tmp_path / "result.png")


def test_marks_on_overview_apply_at_full_size(viewer, widget):
    image = viewer.add_image(zarr.array(IMAGE, chunks=(64, 64, 3)))
    result, _ = widget.run(image, viewer.add_labels(MASK.astype(np.uint8)))
    grid = widget.controller.grid
    assert grid.get_pixel((41.5, 81.5)) == (10, 20)
    erased = np.zeros(grid.plane_shape, bool)
    erased[:, 32:] = True
    widget.edit.add_marks(Mark.from_mask(Tool.ERASE, erased))
    widget.wait_until_idle()
    pixels = result.data.compute()
    assert np.array_equal(pixels[:, 128:], IMAGE[:, 128:])
    gain = compute_psnr(pixels[:, :128], TARGET[:, :128]) - compute_psnr(IMAGE, TARGET)
    assert gain > 6


def test_cancellation_stops_at_next_chunk():
    def raise_cancelled():
        raise TaskCancelled

    array = da.zeros((4, 4), chunks=2).map_blocks(large_images._pass_block, dtype=float)
    with pytest.raises(TaskCancelled):
        large_images.compute_cancellably(array, raise_cancelled)
    assert array.compute().shape == (4, 4)
