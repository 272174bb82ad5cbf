"""The detector's encoder: DINOv2's small vision transformer (Oquab et al., 2023)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_deshadow.models.backbone import compute_attention


class Block(nn.Module):
    """Self-attention and an MLP on tokens (N, token count, width), each with LayerScale."""

    def __init__(self, width: int, heads: int, hidden: int, scale: float = 1.0) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.qkv, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.scale1 = nn.Parameter(torch.full([width], scale))
        self.scale2 = nn.Parameter(torch.full([width], scale))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = (
            compute_attention(q, k, v, fused=q.dtype != torch.bfloat16).transpose(1, 2).flatten(2)
        )
        x = x.addcmul(self.scale1, self.merge(attended))
        return x.addcmul(self.scale2, self.fc2(F.gelu(self.fc1(self.norm2(x)))))


class Encoder(nn.Module):
    PATCH = 14
    WIDTH = 384
    TAPS = (3, 6, 9, 12)
    """The 1-based indices of the blocks whose outputs are concatenated."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, self.WIDTH, self.PATCH, self.PATCH)
        self.summary = nn.Parameter(torch.zeros(1, 1, self.WIDTH))
        self.positions = nn.Parameter(torch.zeros(1, self.WIDTH, 37, 37))
        self.blocks = nn.ModuleList(Block(self.WIDTH, 6, 4 * self.WIDTH) for _ in range(12))

    def forward(self, image: Tensor, grid: tuple[int, int]) -> Tensor:
        """Return features (N, 4 * WIDTH, *grid) of sRGB images (N, 3, H, W) in 0..1."""
        size = grid[0] * self.PATCH, grid[1] * self.PATCH
        image = F.interpolate(image, size, mode="bilinear", antialias=True)
        x = self.patches(image - 0.5) + F.interpolate(self.positions, grid, mode="bicubic")
        x = torch.cat([self.summary.expand(len(x), -1, -1), x.flatten(2).mT], 1)
        taps = []
        for depth, block in enumerate(self.blocks, 1):
            x = block(x)
            if depth in self.TAPS:
                taps.append(F.layer_norm(x[:, 1:], [self.WIDTH]))
        return torch.cat(taps, 2).mT.unflatten(2, grid)
