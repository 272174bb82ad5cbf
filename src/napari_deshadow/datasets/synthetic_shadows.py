"""Cast synthetic shadows on shadow-free images."""

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_deshadow.datasets.batch_rng import BatchRNG, blur_images


def generate_shapes(rng: BatchRNG) -> Tensor:
    """Return binary occluder shapes: blobs, ellipses, bands, corners, lines and speckles."""
    roughness = rng.draw_field(14) * rng.draw_log_uniform(0.03, 1.0)
    blob = rng.draw_field(4) + 0.4 * rng.draw_field(7) + roughness > rng.draw_uniform(0.2, 0.9)
    oval = torch.hypot(rng.draw_half_plane(), rng.draw_half_plane()) < rng.draw_uniform(0.15, 0.6)
    blob = torch.where(rng.draw_bernoulli(0.25), oval, blob)
    limbs = (rng.draw_field(5).abs() < rng.draw_uniform(0.06, 0.25)) & (rng.draw_field(3) > -0.3)
    blob = blob ^ (limbs & rng.draw_bernoulli(0.3))
    edge = rng.draw_half_plane() + rng.draw_field(3) * rng.draw_uniform(0, 0.15)
    corner = (edge > 0) & ((rng.draw_half_plane() > 0) | rng.draw_bernoulli(0.3))
    pole = edge.abs() < rng.draw_log_uniform(0.03, 0.4)
    straight = torch.where(rng.draw_bernoulli(0.7), corner, pole)
    shape = torch.where(rng.draw_bernoulli(0.55), blob, straight)
    thin_line = edge.abs() < rng.draw_log_uniform(0.7, 4) / rng.size
    speckles = rng.draw_field(rng.size // 12 + 2) + 0.3 * roughness > rng.draw_uniform(1.1, 2)
    fine = torch.where(rng.draw_bernoulli(0.6), thin_line, speckles)
    return torch.where(
        rng.draw_bernoulli(0.18), fine | (shape & rng.draw_bernoulli(0.3)), shape
    ).float()


def generate_speckles(rng: BatchRNG) -> Tensor:
    """Return soft masks of up to a few dozen spots, each 6 to 30 pixels wide."""
    centers = (rng.draw_noise() > rng.draw_uniform(3.3, 4.1)).float()
    radius = rng.draw_log_uniform(3, 11)
    shifted = torch.where(
        rng.draw_bernoulli(0.5), centers.roll((3, 9), (2, 3)), centers.roll(-6, 2)
    )
    density = blur_images(centers.lerp(shifted, rng.draw_uniform(-0.3, 0.6).relu()), radius)
    roughness = rng.draw_field(rng.size // 6) * rng.draw_uniform(
        -0.1, 0.2
    ).relu() + 0.05 * rng.draw_field(12)
    blobs = (density * 2 * torch.pi * radius.square() * (1 + roughness) > 0.5).float()
    shape = torch.where(rng.draw_bernoulli(0.15), F.max_pool2d(centers, 15, 1, 7), blobs)
    return blur_images(shape, rng.draw_log_uniform(0.28, 1.6))


def compute_penumbra(shape: Tensor, rng: BatchRNG) -> Tensor:
    """Return the fraction of direct light that `shape` occludes, with a varying edge width."""
    sigma = torch.where(
        rng.draw_bernoulli(0.75), rng.draw_log_uniform(0.28, 2.5), rng.draw_log_uniform(2, 9)
    )
    near, far = blur_images(shape, sigma), blur_images(shape, sigma * rng.draw_uniform(1, 2.5))
    return torch.lerp(near, far, torch.sigmoid(2 * rng.draw_field(3)))


def cast_shadow(images: Tensor, occlusion: Tensor, rng: BatchRNG) -> Tensor:
    """Darken sRGB `images` (N, 3, S, S) by `occlusion` in linear light, under a random curve."""
    depth = torch.where(
        rng.draw_bernoulli(0.8), rng.draw_uniform(0.6, 2.4), rng.draw_uniform(0.2, 3.4)
    )
    blue = torch.where(rng.draw_bernoulli(0.65), rng.draw_uniform(0.0, 0.22), rng.draw_normal(0.14))
    tint = 1 + torch.cat([blue, 0.15 * blue, -blue], 1)
    tint = tint + rng.draw_normal(1, 3) * rng.draw_log_uniform(0.01, 0.09)
    # Ambient occlusion darkens the interior of the shadow and a margin around it.
    ambient_occlusion = (
        blur_images(occlusion, rng.draw_uniform(5, 22))
        * rng.draw_uniform(0, 0.3)
        * rng.draw_bernoulli(0.7)
    )
    uneven = 1 + rng.draw_field(3) * rng.draw_uniform(0, 0.1)
    ambient = torch.exp(-depth * tint * uneven) * (1 - ambient_occlusion)
    light = torch.lerp(1 - 0.12 * ambient_occlusion, ambient, occlusion)

    gamma, shoulder = (
        rng.draw_uniform(1.7, 2.4),
        rng.draw_uniform(0, 0.75) * rng.draw_bernoulli(0.7),
    )
    toe = rng.draw_uniform(0.002, 0.06)
    curved = torch.exp(gamma * torch.log((images + toe) / (1 + toe)))
    linear = light * curved / (1 - shoulder * curved)
    dimmed = torch.exp(torch.log(linear / (1 + shoulder * linear)) / gamma)
    return (dimmed * (1 + toe) - toe).clamp(0, 1)


def generate_stains(images: Tensor, probability: float | Tensor, rng: BatchRNG) -> Tensor:
    """Return a factor that, with `probability`, darkens and saturates patches of an image."""
    noise = (
        rng.draw_field(5)
        + 0.55 * rng.draw_field(13)
        + rng.draw_uniform(0.15, 0.4) * rng.draw_field(36)
    )
    alpha = ((noise - rng.draw_uniform(0.2, 1.1)) * rng.draw_log_uniform(1.5, 12)).clamp(0, 1)
    alpha = alpha * (1 + 0.12 * rng.draw_field(18)).clamp(min=0) * rng.draw_bernoulli(probability)
    warmth = rng.draw_uniform(0, 0.16)
    tint = torch.cat([warmth, -0.3 * warmth, -0.7 * warmth], 1)
    log_factor = (
        rng.draw_uniform(0.2, 0.8) * torch.log(images + 0.05) - rng.draw_uniform(0.05, 0.5) + tint
    )
    return torch.exp(alpha * log_factor.clamp(max=0))
