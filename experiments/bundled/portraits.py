"""Relight real faces with a directional light and a cast shadow.

Each face is mapped onto a height map, which shades it and deforms the shadow. The target keeps
the head's self-shadows.
"""

import cv2
import numpy as np
import torch
from torch.nn import functional as F

from napari_deshadow.datasets.batch_rng import BatchRNG, blur_images
from napari_deshadow.datasets.synthetic_shadows import generate_shapes

EYES, MOUTH = -0.08, 0.24
HALF_EXTENT = 0.72
"""Half the side length of an aligned face's frame; y points down."""


def align_face(photo, alpha, landmarks, size):
    """Return RGBA (size, size, 4), with the landmarks at canonical positions."""
    left, right, mouth = np.reshape(landmarks, (3, 2)) * photo.shape[1::-1] / 100
    middle = (left + right) / 2
    target_points = np.float32([[0, EYES], [0, MOUTH]]) * size / 2 / HALF_EXTENT + size / 2
    matrix = cv2.estimateAffinePartial2D(np.float32([middle, mouth]), target_points)[0]
    rgba = np.dstack([photo, alpha])
    return cv2.warpAffine(rgba, matrix, (size, size), None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)


def _generate_heightmap(x, y, alpha, rng):
    def make_gaussian(dx, dy, sigma_x, sigma_y):
        return torch.exp(-(((x.abs() - dx) / sigma_x).square() + ((y - dy) / sigma_y).square()))

    head = (1 - (x / 0.42).square() - (y / 0.56).square()).relu().sqrt()
    height = rng.draw_uniform(0.28, 0.5) * blur_images(
        head, rng.draw_uniform(2, 5)
    ) + 0.3 * blur_images(alpha, rng.draw_uniform(10, 25))
    nose = 0.12 * make_gaussian(0, 0.1, 0.06, 0.055) + 0.075 * make_gaussian(0, 0.01, 0.045, 0.1)
    rest = 0.02 * make_gaussian(0, MOUTH, 0.12, 0.04) + 0.025 * make_gaussian(
        0.16, EYES - 0.08, 0.13, 0.035
    )
    rest = rest - 0.055 * make_gaussian(0.15, EYES, 0.09, 0.05) + 0.015 * rng.draw_field(7)
    return height + (nose + rest) * rng.draw_uniform(0.7, 1.4)


def _warp_image(image, x, y):
    x, y = torch.broadcast_tensors(x, y)
    grid = torch.cat([x, y], 1).permute(0, 2, 3, 1) / HALF_EXTENT
    return F.grid_sample(image, grid, padding_mode="reflection", align_corners=False)


def relight_faces(faces, backdrops, generator):
    """Return image, target, mask and ignore weight, from RGBA `faces` and RGB `backdrops`."""
    rng = BatchRNG(generator, faces)
    coordinates = torch.linspace(-HALF_EXTENT, HALF_EXTENT, rng.size, device=faces.device)
    x, y = coordinates.expand(len(faces), 1, rng.size, -1), coordinates[:, None]
    colors, alpha = faces.split([3, 1], 1)
    height = _generate_heightmap(x, y, alpha, rng)

    def tint_region(fraction, region, factor):
        return colors * torch.lerp(
            torch.ones_like(factor), factor, region * rng.draw_bernoulli(fraction)
        )

    jaw = ((y - MOUTH + 0.08 + x.square() * 1.5) * 25).sigmoid() * (height > 0.42)
    beard = blur_images(
        jaw * (torch.hypot(x / 0.12, (y - MOUTH) / 0.04) > 1), rng.draw_uniform(2, 6)
    )
    hairs = (beard * (1 + 0.35 * rng.draw_field(rng.size // 2))).clamp(0, 1)
    colors = tint_region(0.15, hairs, rng.draw_uniform(0.15, 0.6))
    hair = blur_images(
        (torch.hypot(x / 0.33, (y - 0.1) / 0.45) + 0.08 * rng.draw_field(9) > 1) * alpha,
        rng.draw_uniform(1, 4),
    )
    colors = tint_region(0.35, hair * (y < rng.draw_uniform(0, 1)), rng.draw_uniform(0.25, 0.7))
    rims = (torch.hypot(x.abs() - 0.16, (y - EYES) * rng.draw_uniform(1, 1.5)) - 0.12).abs()
    colors = tint_region(
        0.12, (rims < rng.draw_uniform(0.005, 0.014)).float(), rng.draw_uniform(0.05, 0.4)
    )

    sun = F.normalize(
        torch.cat(
            [rng.draw_uniform(-1.3, 1.3), rng.draw_uniform(-0.9, 0.1), rng.draw_uniform(0.45, 1)], 1
        )
    )
    sx, sy, sz = sun.split(1, 1)
    dy, dx = torch.gradient(height, spacing=2 * HALF_EXTENT / rng.size, dim=(2, 3))
    facing = ((sz - sx * dx - sy * dy) / (1 + dx.square() + dy.square()).sqrt()).relu()
    visibility = torch.ones_like(height)
    for t in (0.015, 0.03, 0.05, 0.07, 0.09, 0.12, 0.15, 0.19, 0.24, 0.3, 0.38, 0.47):
        gap = height + t * sz - _warp_image(height, x + t * sx, y + t * sy)
        visibility = visibility.minimum((gap / t * 10 + 0.8).clamp(0, 1))
    self_shading = blur_images(
        (facing + 0.01) ** rng.draw_uniform(0.5, 1.2) * visibility, rng.draw_uniform(0.8, 2)
    )
    self_shading = self_shading / (0.5 + 0.3 * sz)
    direct = torch.lerp(
        torch.ones_like(self_shading), self_shading, rng.draw_uniform(-0.2, 3).clamp(0, 1)
    )

    near = torch.hypot(x - rng.draw_normal(0.15), y - rng.draw_normal(0.2)) < rng.draw_uniform(
        0.25, 2
    )
    shape, face = generate_shapes(rng) * near, torch.hypot(x, y) < 0.33
    for _ in range(5):  # most should fall on the face, and leave some of it lit
        fraction = (shape * face).mean((2, 3), True) / face.float().mean()
        shape = torch.where((fraction - 0.5).abs() < 0.38, shape, generate_shapes(rng) * near)
    shape = shape * rng.draw_bernoulli(0.8)
    lean = height - 0.6
    shape = _warp_image(shape, 1.1 * (x - lean * sx / sz), 1.1 * (y - lean * sy / sz))
    softness = rng.draw_log_uniform(1.2, 9)
    blocked = blur_images(shape, softness)
    # Subsurface scattering spreads red light furthest into the penumbra.
    glow = torch.cat([blur_images(shape, softness + 2.5).minimum(blocked), blocked, blocked], 1)
    blocked3 = torch.lerp(blocked.expand_as(glow), glow, rng.draw_uniform(0, 1))

    warmth = rng.draw_uniform(-0.05, 0.3)
    warm = torch.cat([warmth, 0 * warmth, -1.5 * warmth], 1).exp()
    sky = (
        rng.draw_log_uniform(0.04, 0.35)
        * torch.exp(rng.draw_normal(0.1, 3))
        * warm ** (0.5 + rng.draw_normal(0.9))
    )
    flush = rng.draw_uniform(-0.15, 0.5).relu()  # light that has passed through skin
    sky = sky * torch.cat([flush, -0.3 * flush, -0.5 * flush], 1).exp()
    linear = colors.square().clamp(min=1e-6) ** rng.draw_uniform(0.85, 1.25) * torch.exp(
        rng.draw_normal(0.06, 3)
    )
    skin = torch.hypot(x, y - 0.05) < 0.18
    level = (linear * skin).mean((1, 2, 3), True) / skin.float().mean()
    linear = linear * (rng.draw_log_uniform(0.25, 0.7) / level) ** 0.75

    has_torso = alpha[:, :, -1:].mean(3, True) > 0.2  # or else the head would float
    backdrop = blur_images(backdrops, rng.draw_log_uniform(0.4, 5))
    backdrop = torch.where(rng.draw_bernoulli(0.05 + 0.45 * has_torso), backdrop, colors)
    lights = (warm * direct * (1 - blocked3) + sky, warm * direct + sky)
    shoulder = rng.draw_uniform(0, 1.5)
    halfway = F.normalize(torch.cat([sx, sy, sz + 1], 1))
    normal = F.normalize(torch.cat([-dx, -dy, torch.ones_like(dy)], 1))
    sheen = (normal * halfway).sum(1, True).relu() ** rng.draw_uniform(15, 60) * rng.draw_uniform(
        0, 0.5
    )
    sheen = sheen * linear.mean(1, True)
    exposures = ((linear * light + sheen * (light - sky)).relu() / (1 + sky) for light in lights)
    image, target = (
        backdrop.lerp((e * (1 + 0.6 * shoulder) / (1 + shoulder * e)).sqrt(), alpha)
        for e in exposures
    )
    darker = (lights[0] / lights[1]).mean(1, True) < 0.8
    true_mask = ((blocked > 0.45) & darker & (alpha > 0.5)).float()
    return torch.cat([image, target, true_mask, torch.zeros_like(true_mask)], 1)
