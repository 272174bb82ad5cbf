"""Simulate a camera: black clipping, saturation, noise, sharpening and JPEG artifacts."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_deshadow.datasets.batch_rng import BatchRNG, blur_images, cache_constants

_TO_YCC = [[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]]


def simulate_camera(
    image: Tensor, target: Tensor, probability: float | Tensor, rng: BatchRNG
) -> tuple[Tensor, Tensor]:
    """With `probability`, apply one random camera model to both images of a pair."""
    enabled = rng.draw_bernoulli(probability)
    saturation = torch.where(rng.draw_bernoulli(0.6), rng.draw_uniform(0.8, 1.55), 1)
    exposure, contrast = rng.draw_log_uniform(0.85, 1.25), rng.draw_uniform(-0.3, 0.7).relu()
    black = rng.draw_uniform(-0.06, 0.14).relu() * (1 + rng.draw_normal(0.2, 3))
    black = black.minimum(0.3 * target.mean((1, 2, 3), True))
    chroma_noise = torch.cat([rng.draw_field(rng.size // 4) for _ in range(3)], 1)
    noise = (rng.draw_noise() + 0.5 * chroma_noise) * rng.draw_log_uniform(0.001, 0.014)
    radius, sharpening = (
        rng.draw_uniform(0.6, 1.8),
        rng.draw_uniform(-0.7, 1.1) * rng.draw_bernoulli(0.6),
    )
    compressed, quantization_scale = rng.draw_bernoulli(0.55), rng.draw_log_uniform(0.1, 1.0)

    def apply_camera(x: Tensor) -> Tensor:
        linear = x.square()
        y = linear.mean(1, True).lerp(linear, saturation).relu().sqrt()
        y = ((y * exposure - black) / (1 - black)).clamp(0, 1)
        y = y.lerp(y.square() * (3 - 2 * y), contrast)
        y = (y + sharpening * (y - blur_images(y, radius)) + noise * (1.2 - y)).clamp(0, 1)
        y = torch.where(compressed, simulate_jpeg(y, quantization_scale), y)
        return torch.where(enabled, (y.clamp(0, 1) * 255).round() / 255, x)

    return apply_camera(image), apply_camera(target)


@cache_constants
def _build_jpeg_tables(device: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return RGB-to-YCbCr, its inverse, the 8x8 DCT, and quantization steps near quality 50."""
    index = torch.arange(8.0)
    dct = torch.cos((index + 0.5) * index[:, None] * math.pi / 8) / 2
    dct[0] /= math.sqrt(2)
    steps = (11 + 1.3 * (index.square() + index[:, None].square())).clamp(max=110) / 255
    to_ycc = torch.tensor(_TO_YCC)
    return to_ycc.to(device), to_ycc.inverse().to(device), dct.to(device), steps.to(device)


def simulate_jpeg(images: Tensor, quantization_scale: Tensor) -> Tensor:
    """Apply JPEG quantization with 4:2:0 chroma subsampling.

    `quantization_scale` is (N, 1, 1, 1): 1 corresponds to quality 50, and 0.1 to quality 95.
    """
    to_ycc, to_rgb, dct, steps = _build_jpeg_tables(str(images.device))

    def quantize_blocks(planes: Tensor, scale: Tensor) -> Tensor:
        blocks = planes.unflatten(2, (-1, 8)).unflatten(4, (-1, 8))
        step = (steps * scale)[:, :, None, :, None]
        spectrum = torch.einsum("ai,nchiwj,bj->nchawb", dct, blocks, dct)
        rounded = (spectrum / step).round() * step
        return torch.einsum("ai,nchawb,bj->nchiwj", dct, rounded, dct).reshape(planes.shape)

    side_length = images.shape[-1]
    padded = F.pad(images, [0, -side_length % 16] * 2, "replicate")
    luma, chroma = torch.einsum("ab,nbhw->nahw", to_ycc, padded).split([1, 2], 1)
    chroma = quantize_blocks(F.avg_pool2d(chroma, 2), 1.6 * quantization_scale)
    planes = [
        quantize_blocks(luma, quantization_scale),
        F.interpolate(chroma, scale_factor=2, mode="bilinear"),
    ]
    return torch.einsum("ab,nbhw->nahw", to_rgb, torch.cat(planes, 1))[
        ..., :side_length, :side_length
    ]
