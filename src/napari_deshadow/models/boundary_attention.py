"""Measure the residual step along a shadow's boundary, and propagate it by attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_deshadow.models import fields
from napari_deshadow.models.backbone import Head, to_channels_last


def measure_residual_step(result: Tensor, matte: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Regress the log image `result` on `matte` in 12-pixel windows, at quarter resolution.

    Return the negated slope, which is the residual step, and the local variances of `matte` (zero
    away from the boundary) and of `result` (which lowers the confidence in the step).
    """
    square = result.mean(1, keepdim=True).square()
    moments = torch.cat([result, result * matte, matte, matte.square(), square], 1)
    means = fields.compute_local_mean(F.avg_pool2d(moments, 4), 3)
    color, product, matte_mean, matte_square, square = means.split([3, 3, 1, 1, 1], 1)
    matte_variance = (matte_square - matte_mean.square()).relu()
    image_variance = (square - color.mean(1, keepdim=True).square()).relu()
    return (color * matte_mean - product) / (matte_variance + 0.004), matte_variance, image_variance


class BoundaryAttention(nn.Module):
    """Each token attends to nearby, confident boundary tokens of the same material.

    One head corrects luminance and the other color. A null key lets either output zero.
    """

    HEADS = 2
    WIDTH = 16
    TRUST_WIDTH = 32
    MAX_KEY_COUNT = 255

    def __init__(self, quarter_width: int, eighth_width: int) -> None:
        super().__init__()
        self.context = nn.Conv2d(quarter_width, self.TRUST_WIDTH, 1)
        self.evidence = nn.Conv2d(8, self.TRUST_WIDTH, 3, padding=1)
        self.trust = Head(self.TRUST_WIDTH, self.HEADS, 1)
        self.norm = nn.LayerNorm(eighth_width)
        self.match = nn.Linear(eighth_width, self.HEADS * 2 * self.WIDTH)
        self.gates = Head(eighth_width, 3 * self.HEADS, 1)

    def forward(self, result: Tensor, matte: Tensor, quarter: Tensor, eighth: Tensor) -> Tensor:
        """Return a log gain at 1/8 resolution. `quarter` and `eighth` are decoder features."""
        steps, weights, matte_variance = self._measure_boundary(result, matte, quarter)
        n, _, rows, columns = eighth.shape
        tokens = self.match(self.norm(eighth.flatten(2).mT)).float()
        queries, keys = tokens.unflatten(2, (2, self.HEADS, -1)).permute(2, 0, 3, 1, 4)
        gates = self.gates(eighth).float().flatten(2).unflatten(1, (3, -1))[..., None]
        null_logit, locality, scale = gates.unbind(1)

        # Boundary tokens are sparse, so only the top k become keys.
        edge_strength, key_indices = matte_variance.topk(
            min(rows * columns // 5 + 1, self.MAX_KEY_COUNT)
        )
        keys, steps, weights = (
            x.take_along_dim(key_indices[:, None, :, None], 2) for x in (keys, steps, weights)
        )
        # Weights taper to zero at rank k, so that the output is continuous in the ranking.
        min_strength = edge_strength[:, -1:]
        weights = (
            weights
            * ((edge_strength - min_strength) / (0.2 * min_strength + 1e-6)).clamp(1e-6, 1)[
                :, None, :, None
            ]
        )
        row_distance, column_distance = (
            (torch.arange(size, device=matte_variance.device)[:, None] - coordinates[:, None])
            .square()
            .float()
            for size, coordinates in (
                (rows, key_indices // columns),
                (columns, key_indices % columns),
            )
        )
        # Append the null key, whose value is zero and whose logit comes from `null_logit`.
        row_distance, column_distance = (
            F.pad(row_distance + 2, (0, 1), value=1),
            F.pad(column_distance, (0, 1)),
        )
        log_distance = (
            (row_distance[:, :, None] + column_distance[:, None]).log_().flatten(1, 2)[:, None]
        )
        keys = F.pad(torch.cat([keys, weights.log()], -1), (0, 1, 0, 1))
        keys[..., -1, -1] = 1
        queries = torch.cat(
            [queries / self.WIDTH, torch.ones_like(null_logit), 3 * null_logit - 1], -1
        )
        with torch.autocast(matte_variance.device.type, enabled=False):
            attention = (queries @ keys.mT).addcmul_(-1 - locality, log_distance).softmax(-1)
            attended = (0.7 + scale) * (F.pad(steps, (0, 0, 0, 1)).mT @ attention.mT).mT
        brightness, color = attended.unbind(1)
        level = color + (brightness - color).mean(-1, keepdim=True)
        return level.mT.reshape(n, 3, rows, columns)

    def _measure_boundary(
        self, result: Tensor, matte: Tensor, quarter: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return steps (N, heads, tokens, 3), their weights, and edge strength (N, tokens)."""
        step, matte_variance, image_variance = measure_residual_step(result, matte)
        size = step.mean(1, keepdim=True).abs()
        inputs = [
            4 * step,
            4 * size,
            6 * matte_variance,
            4 * image_variance.sqrt(),
            (image_variance + 1e-3).log() / 3 + 1,
        ]
        embedding = self.evidence(to_channels_last(torch.cat([*inputs, F.avg_pool2d(matte, 4)], 1)))
        trust = self.trust((embedding + self.context(quarter)).relu_()).float().contiguous()
        weight = matte_variance / (image_variance + 0.02) * torch.sigmoid(4 * trust)
        total = F.avg_pool2d(weight, 2).flatten(2)[..., None] + 1e-6
        sums = F.avg_pool2d((weight[:, :, None] * step[:, None]).flatten(1, 2), 2)
        steps = sums.unflatten(1, (-1, 3)).flatten(3).mT / total
        return steps, total, F.avg_pool2d(matte_variance, 2).flatten(1)
