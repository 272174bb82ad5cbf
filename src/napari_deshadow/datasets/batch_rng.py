"""Seeded random numbers and smooth random fields, one for each image of a batch."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

T = TypeVar("T")


def cache_constants(build: Callable[..., T]) -> Callable[..., T]:
    """Memoize `build`. torch.compile bypasses `functools.cache`, and would trace host copies."""
    results: dict[tuple[Any, ...], T] = {}

    def get_constant(*arguments: Any) -> T:
        if arguments not in results:
            results[arguments] = build(*arguments)
        return results[arguments]

    return get_constant


def blur_images(images: Tensor, sigma: Tensor) -> Tensor:
    """Apply a Gaussian blur to square `images`, with a per-image `sigma` (N, 1, 1, 1) in pixels."""
    coordinates = torch.arange(images.shape[-1], device=images.device)
    # The floor keeps denormal numbers, which are slow, out of the products.
    kernel = (
        (-0.5 * ((coordinates[:, None] - coordinates) / sigma).square()).clamp(min=-25).softmax(-1)
    )
    return kernel @ images @ kernel.mT


@cache_constants
def _build_upsampling_matrix(cell_count: int, size: int, device: str) -> Tensor:
    """Return the (cell_count, size) matrix of bicubic upsampling along one axis."""
    identity = torch.eye(cell_count, device=device)[None, None]
    return F.interpolate(identity, (cell_count, size), mode="bicubic", align_corners=True)[0, 0]


class BatchRNG:
    """Draws tensors that broadcast over a batch (N, C, S, S).

    With no `generator` it uses the default one of `like`'s device, as CUDA graphs require.
    """

    def __init__(self, generator: torch.Generator | None, like: Tensor) -> None:
        self.generator = generator
        self.device = like.device if generator is None else generator.device
        self.count, self.size = len(like), like.shape[-1]

    def _draw_tensor(self, distribution: str, *shape: int) -> Tensor:
        sample = torch.randn if distribution == "normal" else torch.rand
        if self.generator is None:  # torch.compile does not fuse a call that names a generator
            return sample(self.count, *shape, device=self.device)
        return sample(self.count, *shape, generator=self.generator, device=self.device)

    def draw_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return low + (high - low) * self._draw_tensor("uniform", channels, 1, 1)

    def draw_log_uniform(self, low: float, high: float) -> Tensor:
        return self.draw_uniform(math.log(low), math.log(high)).exp()

    def draw_normal(self, sigma: float, channels: int = 1) -> Tensor:
        return sigma * self._draw_tensor("normal", channels, 1, 1)

    def draw_bernoulli(self, probability: float | Tensor) -> Tensor:
        return self.draw_uniform(0, 1) < probability

    def draw_field(self, cell_count: int) -> Tensor:
        """Return standard normal noise on a grid of `cell_count` squared, upsampled smoothly."""
        matrix = _build_upsampling_matrix(cell_count, self.size, str(self.device))
        return matrix.T @ self._draw_tensor("normal", 1, cell_count, cell_count) @ matrix

    def draw_noise(self, channels: int = 1) -> Tensor:
        return self._draw_tensor("normal", channels, self.size, self.size)

    def draw_half_plane(self) -> Tensor:
        """Return the signed distance from a random line. The frame spans -1 to 1."""
        coordinates = torch.linspace(-1, 1, self.size, device=self.device)
        angle = self.draw_uniform(0, 2 * math.pi)
        return (
            angle.cos() * coordinates
            + angle.sin() * coordinates[:, None]
            + self.draw_uniform(-0.6, 0.6)
        )
