"""The encoder-decoder backbone of both branches."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_deshadow.models.config import BranchConfig


class Head(nn.Conv2d):
    """A zero-initialized output convolution, so that a residual path starts as the identity."""

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


def to_channels_last(x: Tensor) -> Tensor:
    """Convert to NHWC, which speeds up convolutions but slows arithmetic on few channels."""
    return x.contiguous(memory_format=torch.channels_last)


def compute_attention(q: Tensor, k: Tensor, v: Tensor, fused: bool = True) -> Tensor:
    """Compute scaled dot-product attention.

    On a CPU with this few tokens, the fused kernel is slower in the backward pass and in bfloat16.
    """
    if q.is_cpu and (q.requires_grad or not fused):
        return (q * q.shape[-1] ** -0.5 @ k.mT).softmax(-1) @ v
    return F.scaled_dot_product_attention(q, k, v)


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.second(self.first(x).relu_())
        return output.add_(x)


class Attention(nn.Module):
    """Global self-attention, which relates shadowed and lit tokens of one material."""

    HEAD_WIDTH = 32

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        nn.init.zeros_(self.merge.weight)

    def forward(self, x: Tensor) -> Tensor:
        n, c, h, w = x.shape
        tokens = self.norm(x.permute(0, 2, 3, 1))
        q, k, v = self.qkv(tokens).reshape(n, h * w, 3, -1, self.HEAD_WIDTH).permute(2, 0, 3, 1, 4)
        attended = compute_attention(q, k, v)
        return x + self.merge(attended.transpose(1, 2).reshape(n, h, w, c)).permute(0, 3, 1, 2)


class Backbone(nn.Module):
    """By default: 7x7 conv, two stride-2 convs, 8 blocks, two transposed convs, 7x7 conv."""

    def __init__(self, branch: BranchConfig, inputs: int, outputs: int = 3) -> None:
        super().__init__()
        self.skips = branch.skips
        stem_width, bottleneck_width = branch.widths[0], branch.widths[-1]
        self.head: nn.Module
        if branch.stride == 1:
            self.stem = nn.Conv2d(inputs, stem_width, 7, padding=3, padding_mode="reflect")
            self.head = nn.Conv2d(stem_width, outputs, 7, padding=3, padding_mode="reflect")
        else:
            self.stem = nn.Conv2d(inputs, stem_width, 4, stride=2, padding=1)
            self.head = nn.Sequential(
                Head(stem_width, 4 * outputs, 3, padding=1), nn.PixelShuffle(2)
            )

        def build_blocks(first: int) -> nn.ModuleList:
            return nn.ModuleList(
                Residual(width) if branch.level_blocks and level >= first else nn.Identity()
                for level, width in enumerate(branch.widths[:-1])
            )

        width_pairs = list(pairwise(branch.widths))
        self.down = nn.ModuleList(nn.Conv2d(a, b, 4, stride=2, padding=1) for a, b in width_pairs)
        self.up = nn.ModuleList(
            nn.ConvTranspose2d(b, a, 4, stride=2, padding=1) for a, b in width_pairs
        )
        self.encode, self.decode = build_blocks(1), build_blocks(0)
        layer_types = (Residual, Attention) if branch.attention else (Residual,)
        self.body = nn.Sequential(
            *(
                layer_type(bottleneck_width)
                for _ in range(branch.blocks)
                for layer_type in layer_types
            )
        )

    def compute_features(self, x: Tensor, hook: Callable[[str, Tensor], Tensor]) -> list[Tensor]:
        """Map the stem's output `x` to the decoder's features, highest resolution first.

        `hook` receives the feature at each SAB site and returns its replacement.
        """
        x = hook("first", x)
        skips = []
        for level, (block, down) in enumerate(zip(self.encode, self.down, strict=True)):
            skips.append(x := block(x))
            x = down(x).relu_()  # stride 2
            if level == 1:
                x = hook("third", x)
        decoded = [x := self.body(x)]
        for level in reversed(range(len(skips))):
            x = self.up[level](x).relu_()  # upsampled by 2
            decoded.insert(0, x := self.decode[level](x + skips[level] if self.skips else x))
        return [hook("last", x), *decoded[1:]]

    def decode_rgb(self, feature: Tensor) -> Tensor:
        """Apply the output layer to `feature`, and return an image in 0..1."""
        return (torch.tanh(self.head(feature).float().contiguous()) + 1) / 2

    def forward(self, x: Tensor) -> Tensor:
        feature, *_ = self.compute_features(
            self.stem(to_channels_last(x)).relu_(), lambda _, feature: feature
        )
        return self.decode_rgb(feature)
