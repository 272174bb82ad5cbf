"""Many small shadows, thin ones, and planes that are processed in chunks."""

import cv2
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client
from scenes import add_shadow, compute_psnr, make_disk_mask, make_texture

from napari_deshadow import detect_shadows, remove_shadows
from napari_deshadow.core import limits, windowed
from napari_deshadow.core.errors import InputError
from napari_deshadow.pipeline.detection import prompted
from napari_deshadow.pipeline.estimation import planning


def scatter_ellipses(shape, count, size):
    mask = np.zeros(shape, np.uint8)
    for center in np.random.default_rng(0).uniform(0, shape[::-1], (count, 2)):
        cv2.ellipse(mask, (center, (size, 0.7 * size), center[0]), 1, -1)
    return mask > 0


def compute_removed_fraction(image, result, target, mask):
    near = cv2.dilate(mask.view(np.uint8), np.ones((7, 7))) > 0
    before, after = (cv2.blur(x - target.astype(float), (2, 2))[near] for x in (image, result))
    return 1 - np.abs(after).mean() / np.abs(before).mean()


@pytest.mark.parametrize(("shape", "width"), [((4000, 6000), 6), ((2000, 3000), 3)])
@pytest.mark.parametrize("drop", [0, 0.7])
def test_thin_shadow_is_removed(shape, width, drop):
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    offset = rows - shape[0] * (0.1 + drop * columns / shape[1])
    mask, target = (offset >= 0) & (offset < width), make_texture(*shape)
    image = add_shadow(target, mask, 0.6)
    assert compute_removed_fraction(image, remove_shadows(image, mask).image, target, mask) > 0.75


def test_quality_is_independent_of_shadow_count():
    target, scores = make_texture(1600, 2400), []
    few = scatter_ellipses(target.shape[:2], 10, 40)
    for mask in (few, few | scatter_ellipses(few.shape, 400, 40)):
        image = add_shadow(target, mask)
        scores.append(
            compute_removed_fraction(image, remove_shadows(image, mask).image, target, few)
        )
    assert scores[1] > scores[0] - 0.03 > 0.8


@pytest.fixture(scope="module")
def mosaic():
    """A shadow that covers whole chunks, small ones on the chunks' borders, and a thin one."""
    target = make_texture(900, 1300)
    mask = make_disk_mask(target.shape, (0.45, 0.3), 0.24)
    for center in [
        (256, 1024),
        (512, 900),
        (100, 1200),
        *((768, x) for x in range(768, 1300, 110)),
    ]:
        mask |= make_disk_mask(target.shape, np.divide(center, mask.shape), 0.03)
    mask[20:22, 30:1100] = True
    return add_shadow(target, mask, 1), target, mask


def lower_limits(monkeypatch, is_large):
    """Make `mosaic` a chunked plane and, if `is_large`, one whose masks are windowed too."""
    monkeypatch.setattr(limits, "CHUNKED_MIN_PIXELS", 10**6)
    monkeypatch.setattr(windowed, "TILE_SIZE", 256)
    if is_large:
        monkeypatch.setattr(limits, "LARGE_PLANE_PIXELS", 10**6)
        monkeypatch.setattr(prompted, "TILE_SIZE", 1024)
        monkeypatch.setattr(prompted, "OVERVIEW_PIXELS", 300_000)


def assert_results_agree(actual, expected):
    image, mask, soft_mask = da.compute(actual.image, actual.mask, actual.soft_mask)
    assert np.array_equal(mask, expected.mask)
    assert np.mean(np.abs(image.astype(int) - expected.image).max(-1) <= 2) >= 0.999
    assert np.abs(soft_mask - expected.soft_mask).max() < 0.02


@pytest.mark.parametrize(
    ("wrap", "is_large"), [(zarr.array, False), (lambda x: da.from_array(x, 300), True)]
)
def test_chunked_result_matches_eager_with_soft_mask_and_marks(mosaic, monkeypatch, wrap, is_large):
    image, target, mask = mosaic
    # A threshold chosen per chunk would select the faint background of the empty chunks.
    probabilities = np.where(mask, 230, np.random.default_rng(0).integers(0, 40, mask.shape))
    probabilities = probabilities.astype(np.uint8)
    keep, heal = (make_disk_mask(mask.shape, (0.57, x), 0.03) for x in (0.2, 0.39))
    shadows = [{"at": (256, 1024), "warmth": 0.5, "softness": 0.3}]
    options = dict(keep=keep, marks={"heal": heal}, adjustments={"tint": 0.1, "shadows": shadows})
    expected = remove_shadows(image, probabilities, **options)
    assert np.array_equal(expected.mask, mask & ~keep)
    assert compute_removed_fraction(image[:50], expected.image[:50], target[:50], mask[:50]) > 0.6
    lower_limits(monkeypatch, is_large)
    actual = remove_shadows(wrap(image), wrap(probabilities), **options)
    assert actual.image.chunksize == (256, 256, 3)
    assert_results_agree(actual, expected)


def test_large_plane_is_detected_alike_in_memory_and_in_chunks(mosaic, monkeypatch):
    image, target, mask = mosaic
    keep = make_disk_mask(mask.shape, (256 / 900, 1024 / 1300), 0.005)
    lower_limits(monkeypatch, is_large=True)
    expected = remove_shadows(image, keep=keep)
    assert_results_agree(remove_shadows(da.from_array(image), keep=keep), expected)
    assert expected.mask[mask].mean() > 0.9
    assert expected.mask[700:, 730:][mask[700:, 730:]].mean() > 0.8
    assert np.array_equal(expected.image[keep], image[keep])
    assert compute_psnr(expected.image, target) > compute_psnr(image, target) + 10


def test_large_plane_detects_shadow_that_spans_several_tiles(monkeypatch):
    target = make_texture(1500, 2100)
    mask = make_disk_mask(target.shape, (0.5, 0.36), 0.42)
    for center in [(512, 1700), (1024, 1536), (200, 1900), (1300, 1536)]:
        mask |= make_disk_mask(target.shape, np.divide(center, mask.shape), 0.03)
    lower_limits(monkeypatch, is_large=True)
    detected = detect_shadows(add_shadow(target, mask, 2))
    assert detected[mask].mean() > 0.95
    assert detected[:, 1450:][mask[:, 1450:]].mean() > 0.8


def test_coarse_gain_of_large_plane_is_refined_without_seams(monkeypatch):
    target = make_texture(900, 1300)
    mask = make_disk_mask(target.shape, radius=0.4)
    image = add_shadow(target, mask, 0.6)
    lower_limits(monkeypatch, is_large=True)
    monkeypatch.setattr(planning, "WORKING_SIDE", 128)
    monkeypatch.setattr(planning, "MAX_UPSAMPLER_PIXELS", 100_000)
    monkeypatch.setattr(planning, "MAX_REFINED_SCALE", 100)
    coarse = remove_shadows(image, mask).image
    monkeypatch.setattr(planning, "MAX_REFINED_SCALE", 2)
    refined = remove_shadows(image, mask)
    assert compute_psnr(refined.image, target) > compute_psnr(coarse, target) + 1
    monkeypatch.setattr(windowed, "TILE_SIZE", 2048)
    assert_results_agree(refined, remove_shadows(image, mask))


def test_lazy_detected_mask_can_be_passed_to_removal(mosaic, monkeypatch):
    lower_limits(monkeypatch, is_large=True)
    lazy = da.from_array(mosaic[0])
    result = remove_shadows(lazy, detect_shadows(lazy, method="otsu")).image.compute()
    assert compute_psnr(result, mosaic[1]) > compute_psnr(mosaic[0], mosaic[1]) + 10


def test_second_window_reads_only_its_own_chunk(mosaic, monkeypatch):
    lower_limits(monkeypatch, is_large=True)
    block_ids = []

    def read_block(block, block_id):
        block_ids.append(block_id[:2])
        return block

    image = da.from_array(mosaic[0], 256).map_blocks(read_block, meta=mosaic[0][:0])
    result = remove_shadows(image, mosaic[2]).image
    result[:10, :10].compute()
    block_ids.clear()
    result[300:310, 300:310].compute()
    assert block_ids == [(1, 1)]


def test_distributed_scheduler_gives_same_result(mosaic, monkeypatch):
    monkeypatch.setattr(limits, "CHUNKED_MIN_PIXELS", 10**6)
    lazy = remove_shadows(da.from_array(mosaic[0]), mosaic[2]).image
    expected = lazy.compute()
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"):
        assert np.abs(lazy.compute().astype(int) - expected).max() <= 1


@pytest.mark.parametrize("options", [{}, {"page": True}, {"confine": False}])
def test_lazy_plane_may_exceed_in_memory_limit(options):
    image = da.zeros((20_000, 20_000), dtype=np.uint8)
    assert remove_shadows(image, **options).image.shape == image.shape
    with pytest.raises(InputError, match="limit is 300"):
        remove_shadows(np.broadcast_to(np.uint8(0), image.shape), **options)
