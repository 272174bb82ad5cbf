"""Upsample a log gain by 2, guided by the shadow's boundary in the larger image."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_deshadow.models import fields
from napari_deshadow.models.backbone import Head, Residual, to_channels_last

_MIN_GAIN_RANGE = 0.12
"""The log gain's range over five pixels at which the blend weight is 0; it is 1 at twice this."""


def compute_steepness(gain: Tensor) -> Tensor:
    """Return the blend weight (N, 1, h, w) of the network's output against bilinear upsampling.

    Where `gain` is flat there is no halo to remove, and the network would only blur texture.
    """
    depth = F.pad(
        fields.compute_local_mean(gain.detach().mean(1, keepdim=True), 3), [2] * 4, "replicate"
    )
    extremes = torch.cat([depth, -depth], 1)
    for axis in (2, 3):
        for offset in (1, 1, 2):
            length = extremes.shape[axis] - offset
            extremes = extremes.narrow(axis, 0, length).maximum(
                extremes.narrow(axis, offset, length)
            )
    return (extremes.sum(1, keepdim=True) / _MIN_GAIN_RANGE - 1).clamp(0, 1)


class Upsampler(nn.Module):
    """Initialized as bilinear upsampling. The output is zero where the gain is zero."""

    CONTEXT: int
    """Pixels of the input gain that a band needs beyond its edges."""

    def upsample_gain(self, image: Tensor, gain: Tensor) -> Tensor:
        """Blend `forward` with bilinear upsampling, weighted by `compute_steepness`."""
        weight = fields.resize_like(compute_steepness(gain), image)
        return fields.resize_like(gain, image).lerp(self(image, gain), weight)


class GuidedUpsampler(Upsampler):
    """A single residual block, as stored in model files of formats 1 and 2."""

    CONTEXT = 8
    WIDTH = 32

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(16, self.WIDTH, 3, padding=1, padding_mode="replicate")
        self.body = Residual(self.WIDTH)
        self.head = Head(self.WIDTH, 16, 1)

    def forward(self, image: Tensor, gain: Tensor) -> Tensor:
        """Map an image (N, 3, 2h, 2w) and a log gain (N, 3, h, w) to a log gain (N, 3, 2h, 2w)."""
        log = fields.to_log(image)
        upsampled = fields.resize_like(gain, log)
        estimate = log + upsampled
        # High-pass filter the estimate, which keeps halos and removes the scene's color.
        high_pass = estimate - fields.resize_like(F.avg_pool2d(estimate, 8, ceil_mode=True), log)
        depth = gain.mean(1, keepdim=True)
        gain_mean = fields.compute_local_mean(depth, 5)
        inputs = torch.cat([F.pixel_unshuffle(4 * high_pass, 2), gain, 8 * (depth - gain_mean)], 1)
        output = self.head(self.body(self.stem(to_channels_last(inputs)).relu_()).relu_())
        output = output.float().contiguous()
        offset, color = F.pixel_shuffle(output * gain_mean.clamp(0, 1), 2).split([1, 3], 1)
        return upsampled + 0.5 * offset + 0.2 * color


class UNetUpsampler(Upsampler):
    """A three-level U-Net. The gain's rows and columns must be multiples of 4."""

    CONTEXT = 32
    WIDTHS = (32, 64, 96)

    def __init__(self) -> None:
        super().__init__()
        pairs = list(pairwise(self.WIDTHS))
        self.stem = nn.Conv2d(24, self.WIDTHS[0], 3, padding=1)
        self.down = nn.ModuleList(nn.Conv2d(a, b, 4, stride=2, padding=1) for a, b in pairs)
        self.body = nn.Sequential(Residual(self.WIDTHS[-1]), Residual(self.WIDTHS[-1]))
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, stride=2) for a, b in pairs)
        self.decode = nn.ModuleList(Residual(width) for width in self.WIDTHS[:-1])
        self.head = Head(self.WIDTHS[0], 16, 1)

    def forward(self, image: Tensor, gain: Tensor) -> Tensor:
        """Map an image (N, 3, 2h, 2w) and a log gain (N, 3, h, w) to a log gain (N, 3, 2h, 2w)."""
        upsampled = fields.resize_like(gain, image)
        estimate = fields.to_log(image) + upsampled
        pooled = F.avg_pool2d(estimate, 2)
        high_pass = estimate - fields.resize_like(fields.compute_local_mean(pooled, 3), image)
        gain_mean = fields.compute_local_mean(gain, 7)
        inputs = [
            F.pixel_unshuffle(8 * high_pass, 2),
            8 * (pooled - fields.compute_local_mean(pooled, 9)),
            pooled + 1,
            gain,
            6 * (gain - gain_mean),
        ]
        x, skips = self.stem(to_channels_last(torch.cat(inputs, 1))).relu_(), []
        for down in self.down:
            skips.append(x)
            x = down(x).relu_()
        x = self.body(x)
        for level in reversed(range(len(skips))):
            x = self.decode[level](self.up[level](x) + skips[level])
        # The correction scales with the local gain, so it is zero outside shadows.
        scale = (2 * gain_mean.mean(1, keepdim=True)).clamp(0, 1)
        output = F.pixel_shuffle(self.head(x).float().contiguous() * scale, 2)
        luminance, color = output.split([1, 3], 1)
        return upsampled + 0.3 * luminance + 0.12 * color


UPSAMPLERS: dict[str, type[Upsampler]] = {"residual": GuidedUpsampler, "unet": UNetUpsampler}
