"""Match the local contrast of a shadowed material to that of its lit part."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_deshadow.models import fields
from napari_deshadow.models.backbone import Head


class TextureMatch(nn.Module):
    """Pools lit and shadowed contrast per material, and reduces their log ratio.

    The contrast loss depends on the camera's tone curve, which is observable only from this ratio.
    """

    WIDTH = 14
    SPATIAL_SIGMA = 6
    """The kernel's spatial standard deviation, in 16-pixel tokens."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.material = nn.Conv2d(width, self.WIDTH, 1)
        self.gates = Head(width, 1, 1)

    def forward(self, result: Tensor, matte: Tensor, features: Tensor) -> Tensor:
        """Return a log gain for the log image `result`. `features` are from the bottleneck."""
        # The loss does not constrain the matte's scale, so normalize by its weighted mean.
        typical_matte = matte.square().sum((2, 3), True) / (matte.sum((2, 3), True) + 1e-3)
        shadow_weight = (matte / (0.7 * typical_matte.clamp(min=0.1))).clamp(max=1)
        gray = result.mean(1, keepdim=True)
        small, mean, square = (F.avg_pool2d(x, 4) for x in (shadow_weight, gray, gray.square()))
        variance = (square - mean.square()).relu()
        # Exclude blocks of zero variance, which are clipped or inpainted no-data.
        weights = (5 * (torch.cat([1 - small, small], 1) - 0.8)).relu() * (variance / 1e-5).clamp(
            max=1
        )
        sums = torch.cat([weights, weights * variance.sqrt()], 1)
        area, deviation = self._pool_by_material(sums, features).chunk(2, 1)

        lit, shadowed = (deviation / (area + 1e-4) + 0.005).log().chunk(2, 1)
        confidence = torch.mul(*(area / (area + 0.02)).chunk(2, 1))
        log_ratio = lit - shadowed
        # Suppress large ratios, which indicate two materials, such as print and blank paper.
        log_ratio = log_ratio / (1 + (log_ratio / 0.6) ** 4)
        # The gate has a lower bound, since per-pixel losses are biased toward low contrast.
        slope = (0.4 + 0.6 * self.gates(features).float().sigmoid()) * confidence * log_ratio
        local_mean = fields.resize_like(fields.compute_local_mean(mean, 3), gray)
        return shadow_weight * fields.resize_like(slope, gray) * (gray - local_mean)

    def _pool_by_material(self, sums: Tensor, features: Tensor) -> Tensor:
        """Average `sums` per token, with a Gaussian kernel on position and material embedding."""
        shape = features.shape[-2:]
        sums = F.avg_pool2d(sums, sums.shape[-1] // shape[1]).flatten(2)
        axes = (torch.arange(size, device=features.device) / self.SPATIAL_SIGMA for size in shape)
        position = torch.stack(torch.meshgrid(*axes, indexing="ij")).expand(
            len(features), -1, -1, -1
        )
        embedding = torch.cat([0.5 * self.material(features).float(), position], 1).flatten(2)
        with torch.autocast(features.device.type, enabled=False):
            square_distance = embedding.square().sum(1, keepdim=True)
            square_distance = (square_distance + square_distance.mT).baddbmm(
                embedding.mT, embedding, alpha=-2
            )
            affinity = (-0.5 * square_distance.clamp(max=60)).softmax(
                -1
            )  # the clamp avoids denormals
            return (sums @ affinity.mT).unflatten(2, shape)
