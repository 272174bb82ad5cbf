import pytest
import torch

from napari_deshadow.models import fields, seam

COLUMNS = torch.arange(840.0).expand(1, 3, 96, -1)
SHADOW = torch.sigmoid((COLUMNS - 420) / 1.5)


def correct_row(albedo, gain):
    """Return one row of the result in levels, before and after the correction."""
    image = fields.apply_gain(albedo, -0.8 * SHADOW)
    gains = gain, gain + seam.compute_seam_correction(image, gain)
    return [255 * fields.apply_gain(image, x)[0, 0, 48] for x in gains]


def compute_range(row):
    return float(row[410:431].max() - row[410:431].min())


def test_poisson_solve_inverts_the_gradient():
    noise = torch.rand(1, 3, 20, 31, generator=torch.Generator().manual_seed(0))
    field = torch.nn.functional.pad(noise - noise.mean((2, 3), True), [1] * 4)
    solution = seam.solve_poisson(*seam.compute_gradients(field), decay_length=100)
    torch.testing.assert_close(solution, field, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    "gain",
    [0.88 * SHADOW, 0.72 * SHADOW, 0.8 * torch.sigmoid((COLUMNS - 420.25) / 1.5)],
    ids=["too bright", "too dark", "rim"],
)
def test_seam_on_plain_surface_is_reduced(gain):
    before, after = correct_row(torch.full_like(SHADOW, 0.6), gain)
    assert compute_range(before) > 5
    assert compute_range(after) < 0.5 * compute_range(before)
    assert torch.equal(after[:390].round(), before[:390].round())


@pytest.mark.parametrize("offset", [-12, -6, 6, 12])
@pytest.mark.parametrize("other_albedo", [0.3, 0.5, 0.72])
def test_material_edge_beside_the_boundary_keeps_its_contrast(offset, other_albedo):
    """The penumbra spans about 4 pixels to each side; within it an edge is ambiguous."""
    edge = 420 + offset
    albedo = torch.where(edge > COLUMNS, 0.6, other_albedo)
    before, after = (x[edge + 4] - x[edge - 5] for x in correct_row(albedo, 0.8 * SHADOW))
    assert after / before == pytest.approx(1, abs=0.15)
