"""The parts of the compact network that build a gain, on fields with known answers."""

import pytest
import torch

from napari_deshadow.models.boundary_attention import BoundaryAttention, measure_residual_step
from napari_deshadow.models.config import PRESETS
from napari_deshadow.models.model import Model
from napari_deshadow.models.texture_match import TextureMatch
from napari_deshadow.models.upsampler import compute_steepness
from napari_deshadow.training.losses import compute_image_loss

STEP = torch.tensor([0.3, 0.2, 0.1]).view(1, 3, 1, 1)


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


def make_left_half_mask(rows=64, columns=96):
    return (torch.arange(columns) < columns // 2).float().expand(1, 1, rows, columns)


def apply_boundary_attention(result, matte):
    rows, columns = matte.shape[-2:]
    features = (torch.zeros(1, 8, rows // size, columns // size) for size in (4, 8))
    return BoundaryAttention(8, 8)(result, matte, *features)


def test_residual_step_is_measured_only_at_boundary():
    matte = make_left_half_mask()
    step, edge, _ = measure_residual_step(-0.5 - STEP * matte, matte)
    torch.testing.assert_close(step[..., 11:13], STEP.expand(1, 3, 16, 2), rtol=0.03, atol=0)
    assert not edge[..., :11].any() and not edge[..., 13:].any()


def test_boundary_attention_propagates_step_without_overshoot():
    matte = make_left_half_mask()
    fraction = apply_boundary_attention(-0.5 - STEP * matte, matte) / STEP
    assert fraction.min() > 0.3 and fraction.max() < 1


@pytest.mark.parametrize(
    "matte", [make_left_half_mask(), make_left_half_mask() * 0, make_left_half_mask() * 0 + 1]
)
def test_boundary_attention_is_zero_for_uniform_result(matte):
    assert apply_boundary_attention(torch.full((1, 3, 64, 96), -0.7), matte).abs().max() < 1e-4


def apply_texture_match(lit, shadowed, matte):
    """The strength of a chequered material's grain in the shadow and in light, once matched."""
    grain = (-1.0) ** (torch.arange(64)[:, None] + torch.arange(96))
    result = -0.7 + grain * torch.where(matte > 0, shadowed, lit).expand(1, 3, -1, -1)
    with torch.no_grad():
        result = result + TextureMatch(8)(result, matte, torch.zeros(1, 8, 4, 6))
    return [float((half + 0.7).abs().mean()) for half in result.chunk(2, -1)]


@pytest.mark.parametrize("scale", [0.2, 1])
@pytest.mark.parametrize("before", [0.15, 0.26])
def test_texture_match_reduces_contrast_ratio_at_any_matte_scale(before, scale):
    after, lit = apply_texture_match(0.2, before, scale * make_left_half_mask())
    assert 0.4 < (after - before) / (0.2 - before) < 1
    assert lit == pytest.approx(0.2)


def test_texture_match_does_not_fade_print_to_match_blank_paper():
    assert apply_texture_match(0.005, 0.4, make_left_half_mask())[0] == pytest.approx(0.4, rel=0.01)


@pytest.mark.parametrize(
    "matte", [make_left_half_mask(), make_left_half_mask() * 0, make_left_half_mask() * 0 + 1]
)
def test_texture_match_preserves_uniform_contrast(matte):
    assert apply_texture_match(0.2, 0.2, matte) == pytest.approx([0.2, 0.2], rel=1e-3)


def test_texture_match_ignores_nodata_and_near_zero_matte():
    lit = torch.where(torch.arange(96) < 80, 0.2, 0)
    assert apply_texture_match(lit, 0.2, make_left_half_mask())[0] == pytest.approx(0.2, rel=0.01)
    assert apply_texture_match(0.2, 0.15, 0.01 * make_left_half_mask())[0] == pytest.approx(
        0.15, rel=1e-3
    )


def test_outlier_pair_has_smaller_gradient():
    result = torch.tensor([0.01, 0.1]).view(2, 1, 1, 1).repeat(1, 3, 16, 16).requires_grad_()
    compute_image_loss(result, torch.zeros_like(result), 1).backward()
    near, far = result.grad.sum((1, 2, 3))
    assert near > 3 * far > 0


@pytest.mark.parametrize(
    ("passes", "sizes"),
    [(1, [(80, 128)]), (2, [(48, 64), (80, 128)]), (3, [(48, 64), (80, 128), (80, 128)])],
)
def test_only_the_first_of_several_passes_is_at_half_size(passes, sizes):
    estimates = Model(PRESETS["compact"])(
        torch.rand(1, 3, 80, 128), make_left_half_mask(80, 128), passes
    )
    assert [estimate.gain.shape[-2:] for estimate in estimates] == sizes


def test_steepness_is_nonzero_for_step_and_zero_for_ramp():
    fraction = compute_steepness(make_left_half_mask().expand(1, 3, -1, -1))
    assert (fraction[..., 45:51] == 1).all()
    assert not fraction[..., :45].any() and not fraction[..., 51:].any()
    assert not compute_steepness(torch.linspace(0, 1, 96).expand(1, 3, 64, 96)).any()
