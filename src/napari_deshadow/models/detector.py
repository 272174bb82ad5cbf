"""The shadow detector's decoder: a U-Net with the encoder's features at its bottleneck."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_deshadow.models import fields
from napari_deshadow.models.backbone import Head, Residual, to_channels_last
from napari_deshadow.models.encoder import Block, Encoder


def compute_mark_similarity(features: Tensor, marks: Tensor) -> Tensor:
    """Return each token's maximum cosine similarity to a marked token: (N, mark types, h, w)."""
    tokens = F.normalize(features[:, -Encoder.WIDTH :].detach().flatten(2), dim=1)
    marked = marks.flatten(2)[:, :, None] > 0
    return ((tokens.mT @ tokens)[:, None] * marked).amax(3).unflatten(2, features.shape[2:])


class Detector(nn.Module):
    """Predicts per-pixel shadow logits, conditioned on "shadow" and "keep" marks."""

    MULTIPLE = 16
    """The stride of the encoder's tokens, in pixels."""
    SIDE = 320
    """The side length of a square with the area of the default input."""
    ACCEPTS_KEEP_MARKS = True
    IS_MULTISCALE = True
    """Whether it was also trained on close crops of small shadows."""
    WIDTHS = (32, 48, 80, 128)
    TOKEN_WIDTH = 192

    def __init__(self) -> None:
        super().__init__()
        widths, token_width = self.WIDTHS, self.TOKEN_WIDTH
        self.stem = nn.Conv2d(8, widths[0], 4, stride=2, padding=1)
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, 4, stride=2, padding=1), nn.ReLU(True), Residual(b))
            for a, b in pairwise(widths)
        )
        self.project = nn.Conv2d(len(Encoder.TAPS) * Encoder.WIDTH, token_width, 1)
        self.local = nn.Conv2d(widths[-1], token_width, 1)
        self.prompt = nn.Conv2d(4, token_width, 3, padding=1)
        self.blocks = nn.Sequential(
            *(Block(token_width, 6, 2 * token_width, scale=0.3) for _ in range(3)),
            nn.LayerNorm(token_width),
        )
        self.up = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise([*widths, token_width]))
        self.decode = nn.ModuleList(Residual(width) for width in widths)
        self.head = nn.Sequential(Head(widths[0], 4, 3, padding=1), nn.PixelShuffle(2))

    def forward(self, image: Tensor, features: Tensor, marks: Tensor) -> Tensor:
        """Map sRGB (N, 3, H, W), its features and marks (N, 2, H, W) to logits (N, 1, H, W)."""
        log = fields.to_log(image)
        inputs = torch.cat([2 * (log - log.mean((2, 3), True)), 4 * image - 2, 4 * marks], 1)
        skips = [self.stem(to_channels_last(inputs)).relu_()]
        for down in self.down:
            skips.append(down(skips[-1]))

        grid = features.shape[2], features.shape[3]
        marked = F.adaptive_max_pool2d(marks, grid)
        prompt = 4 * torch.cat([marked, compute_mark_similarity(features, marked)], 1)
        x = self.local(F.adaptive_avg_pool2d(skips[-1], grid))
        x = x + self.project(features) + self.prompt(prompt)
        x = self.blocks(x.flatten(2).mT.float()).mT.unflatten(2, grid)

        for level in reversed(range(len(skips))):
            x = self.decode[level](
                skips[level] + fields.resize_like(self.up[level](x), skips[level])
            )
        logits: Tensor = self.head(x).float().contiguous()
        return 2 * logits - 1
