"""The IDB as the bundled model uses it: each pass adds to a log gain on the input."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_deshadow.models import fields
from napari_deshadow.models.backbone import to_channels_last
from napari_deshadow.models.boundary_attention import BoundaryAttention
from napari_deshadow.models.branches import IDB, Estimate
from napari_deshadow.models.config import ModelConfig
from napari_deshadow.models.gain_head import GainHead
from napari_deshadow.models.texture_match import TextureMatch


class _PassState(NamedTuple):
    """The recurrent state between gain passes."""

    gain: Tensor
    matte: Tensor
    feature: Tensor | None = None
    bottleneck: Tensor | None = None


class GainIDB(IDB):
    """Submodule names are state-dict keys in stored model files, so they are fixed."""

    def __init__(self, config: ModelConfig) -> None:
        widths = config.idb.widths
        if config.idb.stride != 2 or len(widths) < 3:
            raise ValueError("a gain needs an IDB of stride 2 with at least three widths")
        super().__init__(config, inputs=8, outputs=4)
        self.multiple = config.idb.size_multiple
        self.step_in = nn.Conv2d(6, widths[0], 1, bias=False)
        self.readout = GainHead(widths[1], widths[-1])
        self.leveller = BoundaryAttention(*widths[1:3]) if config.boundary_attention else None
        self.matcher = TextureMatch(widths[-1]) if config.texture_match else None

    def run_passes(
        self, image: Tensor, mask: Tensor, guide: dict[str, Tensor], passes: int
    ) -> list[Estimate]:
        """Return one estimate per pass. If `passes` > 1, the first runs at half resolution."""
        estimates, state = [], _PassState(torch.zeros_like(image), mask)
        if passes > 1:
            rows, columns = image.shape[-2:]
            half_rows, half_columns = (
                -(-n // (2 * self.multiple)) * self.multiple for n in (rows, columns)
            )

            def downsample(x: Tensor) -> Tensor:
                return fields.resize(
                    x, (x.shape[2] * half_rows // rows, x.shape[3] * half_columns // columns)
                )

            small, small_mask = downsample(image), downsample(mask)
            estimate, (gain, matte, feature, _) = self._run_gain_pass(
                small,
                small_mask,
                {site: downsample(x) for site, x in guide.items()},
                _PassState(torch.zeros_like(small), small_mask),
            )
            assert feature is not None
            estimates.append(estimate)
            state = _PassState(
                fields.resize_like(gain, image),
                fields.resize_like(matte, image),
                fields.resize(feature, (rows // 2, columns // 2)),
            )
        while len(estimates) < passes:
            estimate, state = self._run_gain_pass(image, mask, guide, state)
            estimates.append(estimate)
        if self.matcher is None:
            return estimates
        assert state.bottleneck is not None
        result = fields.to_log(image) + state.gain.detach()
        gain = state.gain + self.matcher(result, state.matte, state.bottleneck)
        estimates[-1] = Estimate(fields.apply_gain(image, gain), gain, estimate.sab_masks)
        return estimates

    def _run_gain_pass(
        self, image: Tensor, mask: Tensor, guide: dict[str, Tensor], previous: _PassState
    ) -> tuple[Estimate, _PassState]:
        """Add a residual to `previous.gain`, then cancel the remaining step at the boundary."""
        log, previous_gain = fields.to_log(image), previous.gain.detach()
        log_estimate = log + previous_gain
        inputs = to_channels_last(
            torch.cat([log_estimate + 1, mask - 0.5, previous_gain, previous.matte - 0.5], 1)
        )
        small = F.avg_pool2d(inputs, 4)
        small_log = small[:, :3].contiguous() - 1
        first, steps = self.stem(2 * inputs), None
        if previous.feature is None:  # later passes use boundary attention only
            step, mean_step = fields.estimate_boundary_step(small_log, small[:, 7:] + 0.5)
            steps = torch.cat([step, mean_step.expand_as(step)], 1)
            first = (first + F.interpolate(self.step_in(steps), scale_factor=2.0)).relu_()
        else:
            first = first.relu_().add(previous.feature, alpha=0.5)
        decoded, sab_masks = self.run_pass(first, guide)
        feature, quarter, eighth = decoded[:3]
        logit, residual = self.head(feature).float().contiguous().split([1, 3], 1)
        matte = torch.sigmoid(4 * (logit + mask) - 2)
        level = self.readout(log_estimate, small_log, steps, quarter, decoded[-1])
        gain = previous.gain.add(residual, alpha=0.25).addcmul(matte, level)
        if self.leveller is not None:
            boundary_gain = self.leveller(log + gain.detach(), matte.detach(), quarter, eighth)
            gain = gain.addcmul(matte, fields.resize_like(boundary_gain, log))
        estimate = Estimate(fields.apply_gain(image, gain), gain, sab_masks)
        return estimate, _PassState(gain, matte.detach(), feature, decoded[-1])
