import numpy as np
from scenes import add_shadow, make_disk_mask, make_texture

from napari_deshadow import remove_shadows
from napari_deshadow.core.options import RemovalOptions
from napari_deshadow.core.photo import Photo
from napari_deshadow.editing.rendering import Renderer
from napari_deshadow.editing.state import EditRequest, EditState


def test_page_render_matches_function_and_preview_is_white():
    sheet = add_shadow(
        make_texture(600, 800, grain=0.005), make_disk_mask((600, 800), (0, 0.5), 0.4)
    )
    renderer, request = (
        Renderer(Photo(sheet, True, "PNG")),
        EditRequest(EditState(options=RemovalOptions(page=True))),
    )
    assert np.percentile(renderer.render_preview(request, ()), 2) > 235
    assert np.array_equal(renderer.render(request).image, remove_shadows(sheet, page=True).image)


def test_one_mask_shares_first_plane_detection():
    frames = np.stack(
        [add_shadow(make_texture(), make_disk_mask((192, 256), (0.5, x), 0.2)) for x in (0.3, 0.7)]
    )
    renderer = Renderer(Photo(frames, True, "TIFF"))
    independent, shared = (
        renderer.render(EditRequest(EditState(options=RemovalOptions(one_mask=x))))
        for x in (False, True)
    )
    assert not np.array_equal(*independent.labels)
    assert (shared.labels == independent.labels[0]).all()
