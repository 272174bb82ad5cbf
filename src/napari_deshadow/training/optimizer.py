"""Muon for weight matrices with AdamW for the rest, or the paper's plain Adam."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from napari_deshadow.models.backbone import Backbone, Head
from napari_deshadow.models.resnet_detector import ResNet

WEIGHT_DECAY = 0.04
ADAM_RATE_FACTOR = 0.3
"""AdamW's learning rate relative to Muon's."""
PRETRAINED_RATE_FACTOR = 0.3


class Muon(torch.optim.Optimizer):
    """Orthogonalized momentum, scaled to the magnitude of AdamW's updates.

    ``torch.optim.Muon`` rejects convolution kernels and always computes in bfloat16, which most
    laptop processors only emulate.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": 0.0})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
                    if not self.state[weight]:
                        self.state[weight]["momentum"] = torch.zeros_like(weight)
            for weights in by_shape.values():
                self._update_weights(weights, group["lr"])

    def _update_weights(self, weights: list[Tensor], learning_rate: float | Tensor) -> None:
        gradients: Any = [weight.grad for weight in weights]
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 0.05)
        nesterov_updates = torch._foreach_lerp(gradients, momenta, 0.95)
        updates = torch.stack([update.movedim(1, -1) for update in nesterov_updates])
        matrices = self._orthogonalize_matrices(updates.flatten(2)).float()
        matrices = matrices * (learning_rate * 0.2 * max(matrices.shape[1:]) ** 0.5)
        torch._foreach_mul_(weights, 1 - learning_rate * WEIGHT_DECAY)
        torch._foreach_sub_(weights, matrices.reshape(updates.shape).movedim(-1, 2).unbind())

    def _orthogonalize_matrices(self, matrices: Tensor) -> Tensor:
        """Apply five Newton-Schulz iterations, with the coefficients of Jordan et al. (2024)."""
        if matrices.shape[1] > matrices.shape[2]:
            return self._orthogonalize_matrices(matrices.mT).mT
        x: Tensor = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(self.dtype)
        for _ in range(5):
            gram = x @ x.mT
            x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
        return x


def make_optimizers(
    module: nn.Module, kind: str, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    """Return the optimizers of `module`. A group's "rate_factor" scales the learning rate."""
    if kind == "adam":
        return [torch.optim.Adam([{"params": list(module.parameters()), "rate_factor": 1.0}])]
    matrices: list[Tensor] = []
    pretrained: list[Tensor] = []
    others: list[Tensor] = []
    layers = list(module.modules())
    outputs = [
        x.head if isinstance(x, Backbone) else x for x in layers if isinstance(x, Backbone | Head)
    ]
    output_weights = {weight for layer in outputs for weight in layer.parameters()}
    pretrained_weights = {
        weight for x in layers if isinstance(x, ResNet) for weight in x.parameters()
    }
    for weight in module.parameters():
        if weight in pretrained_weights:
            pretrained.append(weight)
        elif weight.ndim > 1 and weight not in output_weights:
            matrices.append(weight)
        else:
            others.append(weight)
    groups = [
        {"params": others, "rate_factor": ADAM_RATE_FACTOR},
        {"params": pretrained, "rate_factor": PRETRAINED_RATE_FACTOR},
    ]
    return [
        Muon([{"params": matrices, "rate_factor": 1.0}], dtype),
        torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.0, fused=True),
    ]


def compute_rate_factor(progress: float, kind: str) -> float:
    """Return 1 for Adam. For Muon, return a linear warm-up followed by a linear decay."""
    return 1.0 if kind == "adam" else min(0.05 + progress / 0.02, 1.0, 0.01 + 1.3 * (1 - progress))
