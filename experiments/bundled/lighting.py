"""Shade the tracer's layers into image pairs with and without cast shadows."""

import torch

from napari_deshadow.datasets.batch_rng import BatchRNG, blur_images

ATTACHED_IGNORE_WEIGHT = 0.4
FILL_PROBABILITY = 0.45
"""The fraction of scenes whose target also has its attached shadows removed."""


def generate_heightmaps(generator, count=64, size=256):
    """Return height maps (count, size, size, 1) in 0..1 of folded cloth."""
    rng = BatchRNG(generator, torch.empty(count, size))
    height = 0.3 * rng.draw_field(5)
    for cells in (3, 4, 6):
        phase = rng.draw_half_plane() * rng.draw_uniform(4, 22) + rng.draw_field(
            cells
        ) * rng.draw_uniform(0.5, 2.5)
        height = height + phase.sin() * (rng.draw_field(4) + 0.2).relu() * rng.draw_uniform(
            0.1, 0.8
        )
    low, high = height.amin((2, 3), True), height.amax((2, 3), True)
    return ((height - low) / (high - low)).permute(0, 2, 3, 1).contiguous()


def _generate_sky(backdrops, rng):
    rows = torch.linspace(0, 1, rng.size, device=backdrops.device)[:, None]
    blue = torch.cat(
        [rng.draw_uniform(0.1, 0.5), rng.draw_uniform(0.45, 0.6), rng.draw_uniform(0.8, 1)], 1
    )
    blue = blue * rng.draw_uniform(0.2, 1.1) + rows * rng.draw_uniform(0.1, 1)
    clouds = (
        rng.draw_field(5)
        + 0.5 * rng.draw_field(14)
        + 0.25 * rng.draw_field(40)
        - rng.draw_uniform(0, 2)
    )
    sky = blue + (0.9 + 0.06 * rng.draw_field(9) - blue) * clouds.clamp(0, 1)
    return torch.where(rng.draw_bernoulli(0.5), sky, backdrops)


def shade_layers(layers, indoors, backdrops, generator):
    """Return (N, 8, S, S) in 0..1: image, target, mask and ignore weight."""
    rng = BatchRNG(generator, backdrops)
    indoors = indoors[:, None, None, None] > 0
    blue = torch.where(indoors, rng.draw_normal(0.06), rng.draw_normal(0.2) + 0.25)
    sky = torch.exp(torch.cat([-blue, 0 * blue, blue], 1) + rng.draw_normal(0.04, 3))
    sky = sky * torch.where(
        indoors, rng.draw_log_uniform(0.06, 1.1), rng.draw_log_uniform(0.025, 0.5)
    )
    sun = torch.exp(
        rng.draw_field(3) * rng.draw_uniform(0, 0.2) * indoors + rng.draw_normal(0.04, 3)
    )
    denoise_sigma = rng.draw_uniform(0.6, 0.8)
    ambient = layers["sky"] * sky + layers["bounce"] * (sky + rng.draw_uniform(0.15, 0.6) * sun)
    ambient = ambient.lerp(blur_images(ambient, denoise_sigma), 0.6)
    filled = rng.draw_bernoulli(FILL_PROBABILITY)
    shadowed = ambient + sun * layers["sun"]
    lit = ambient + sun * torch.where(filled, layers["filled"], layers["unblocked"])

    covered = layers["covered"]
    bright = lit.amax(1)[:, ::4, ::4].flatten(1).quantile(0.9, 1)[:, None, None, None]
    exposure = rng.draw_uniform(0.35, 1.15) / bright.clamp(min=0.03)
    gamma, shoulder = rng.draw_uniform(1.6, 2.3), rng.draw_uniform(0, 0.8)
    backdrop, lens_sigma = _generate_sky(backdrops, rng), rng.draw_uniform(0.25, 0.6)

    def apply_camera_response(light):
        linear = light / covered.clamp(min=0.25) * exposure
        curved = (linear * (1 + shoulder) / (1 + shoulder * linear)).clamp(1e-6, 1) ** (1 / gamma)
        return blur_images(backdrop.lerp(curved, covered), lens_sigma)

    image, target = apply_camera_response(shadowed), apply_camera_response(lit)
    cast = blur_images(layers["cast"], denoise_sigma) > 0.45
    attached = blur_images(layers["cast"] + layers["attached"], denoise_sigma) > 0.45
    # At grazing incidence a shadow has no visible contrast.
    is_visible = (
        blur_images((lit.sum(1, True) + 1e-4) / (shadowed.sum(1, True) + 1e-4), denoise_sigma)
        > 1.15
    )
    true_mask = torch.where(filled, attached, cast) & is_visible
    ignore_weight = ATTACHED_IGNORE_WEIGHT * (attached & ~true_mask)
    return torch.cat([image, target, true_mask.float(), ignore_weight], 1)
