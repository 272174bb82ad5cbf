"""LPIPS, VGG variant, version 0.1 (Zhang et al., CVPR 2018).

The libraries that offer it all need torchvision, whose build must match torch's exactly, so the
thirteen convolutions are run here. `lpips_vgg.safetensors` holds the authors' channel weights
(BSD-2-Clause, github.com/richzhang/PerceptualSimilarity).
"""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from napari_deshadow.evaluation.metrics import Pixels
from napari_deshadow.models.devices import lock_device, select_device
from napari_deshadow.models.store import download_weights

BACKBONE = "timm/vgg16.tv_in1k"
_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Lpips:
    def __init__(self, device: str) -> None:
        self.device = select_device(device)
        weights = download_weights(BACKBONE) | load_file(
            Path(__file__).with_name("lpips_vgg.safetensors")
        )
        with lock_device(self.device):
            self.weights = {
                k: w.to(self.device)
                for k, w in weights.items()
                if k.startswith(("features", "lin"))
            }

    def __call__(self, result: Pixels, target: Pixels) -> float | None:
        if min(result.shape[:2]) < 16:
            return None
        with lock_device(self.device):
            return self._compute_distance(result, target)

    @torch.inference_mode()
    def _compute_distance(self, result: Pixels, target: Pixels) -> float:
        pair = ((np.stack([result, target]) / 255 - _MEAN) / _STD).astype(np.float32)
        x, total = torch.from_numpy(pair).to(self.device).permute(0, 3, 1, 2), 0.0
        for stage, layers in enumerate(_STAGES):
            x = F.max_pool2d(x, 2) if stage else x
            for layer in layers:
                kernel, bias = (
                    self.weights[f"features.{layer}.{name}"] for name in ("weight", "bias")
                )
                x = F.conv2d(x, kernel, bias, padding=1).relu_()
            result_features, target_features = F.normalize(x, dim=1, eps=1e-10)
            total += float(
                (result_features - target_features).square().mean((1, 2))
                @ self.weights[f"lin{stage}"]
            )
        return total
