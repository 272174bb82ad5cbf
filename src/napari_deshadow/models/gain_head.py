"""Map the IDB's decoder features to the log gain of a full shadow."""

import torch
from torch import Tensor, nn

from napari_deshadow.models import fields
from napari_deshadow.models.backbone import Head


class GainHead(nn.Module):
    """Scales the measured boundary step, and adds terms linear in each pixel's log color.

    A shadow lowers contrast and saturation as well as luminance, which a smooth gain cannot invert.
    """

    def __init__(self, quarter_width: int, bottleneck_width: int) -> None:
        super().__init__()
        self.level = Head(bottleneck_width, 6, 1)
        self.tone = Head(quarter_width, 4, 1)

    def forward(
        self, log: Tensor, small: Tensor, steps: Tensor | None, quarter: Tensor, bottleneck: Tensor
    ) -> Tensor:
        """Return a log gain. `small` is the log image `log` at quarter resolution.

        `steps` concatenates the two outputs of `fields.estimate_boundary_step`.
        """
        coarse = fields.resize_like(self.level(bottleneck).float(), small)
        local_weight, global_weight, slope, shift = coarse.split([1, 1, 1, 3], 1)
        contrast, saturation = self.tone(quarter).float().split([3, 1], 1)
        slope, contrast = 0.5 * slope + saturation, contrast - saturation
        local_mean = fields.compute_local_mean(small, 3)
        level = 0.5 * shift - slope * local_mean - contrast * local_mean.mean(1, keepdim=True)
        if steps is not None:
            level = (
                level + (0.3 + local_weight) * steps[:, :3] + (0.4 + global_weight) * steps[:, 3:]
            )
        terms = fields.resize_like(torch.cat([level, slope, contrast], 1).contiguous(), log)
        level, slope, contrast = terms.split([3, 1, 3], 1)
        return level.addcmul(slope, log).addcmul(contrast, log.mean(1, keepdim=True))
