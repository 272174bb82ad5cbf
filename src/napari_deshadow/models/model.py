"""The top-level module, whose state dict is a model file."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_deshadow.models import fields
from napari_deshadow.models.branches import IDB, IMB, Estimate
from napari_deshadow.models.config import ModelConfig
from napari_deshadow.models.detector import Detector
from napari_deshadow.models.encoder import Encoder
from napari_deshadow.models.gain import GainIDB
from napari_deshadow.models.resnet_detector import ResNetDetector
from napari_deshadow.models.upsampler import UPSAMPLERS

AnyDetector = Detector | ResNetDetector
"""Called as ``detector(image, features, marks)``. Class attributes state what each supports."""


def pad_to_multiple(tensor: Tensor, multiple: int) -> Tensor:
    """Pad by replication to a multiple of `multiple`, and to at least twice that."""
    rows, columns = (max(2 * multiple - size, -size % multiple) for size in tensor.shape[-2:])
    if rows or columns:
        tensor = F.pad(tensor, (0, columns, 0, rows), mode="replicate")
    return tensor.contiguous()


class Model(nn.Module):
    """The IMB/IDB network with its guided upsampler, `edge`, and its detector."""

    calibration: Tensor
    """Slope and intercept that take the last SAB's mask to 0 in light and 1 in shadow."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.imb = IMB(config.imb) if config.imb else None
        self.idb = GainIDB(config) if config.output == "gain" else IDB(config)
        self.edge = UPSAMPLERS[config.upsampler]()
        self.encoder = Encoder() if config.detector and config.encoder == "dinov2" else None
        self.detector: AnyDetector | None = None
        if config.detector:
            self.detector = Detector() if self.encoder else ResNetDetector()
        self.register_buffer("calibration", torch.tensor([4.0, -1.5]))

    def adopt_detector(self, other: "Model") -> None:
        self.encoder, self.detector = other.encoder, other.detector
        self.config = replace(
            self.config,
            detector=other.config.detector,
            encoder=other.config.encoder,
        )

    def adopt_upsampler(self, other: "Model") -> None:
        self.edge = other.edge
        self.config = replace(self.config, upsampler=other.config.upsampler)

    def move_to_device(self, device: torch.device) -> "Model":
        """Move to a device, in the channels-last layout."""
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor, mask: Tensor, passes: int | None = None) -> list[Estimate]:
        """Return one estimate per pass, for sRGB (N, 3, H, W) in 0..1 and a mask (N, 1, H, W).

        H and W are multiples of ``config.idb.size_multiple``.
        """
        with torch.no_grad():  # the IMB is frozen, and runs once whatever the number of passes
            guide = self.imb.extract_features(image) if self.imb else {}
        return self.idb.run_passes(image, mask, guide, passes or self.config.passes)

    def encode_for_detection(self, image: Tensor) -> Tensor:
        """Return the encoder's features, one token per `Detector.MULTIPLE` pixels."""
        if self.encoder is None:  # the detector has its own, and takes the image
            return image
        rows, columns = (side // Detector.MULTIPLE for side in image.shape[-2:])
        features: Tensor = self.encoder(image, (rows, columns))
        return features

    def compute_soft_mask(self, estimate: Estimate, mask: Tensor) -> Tensor:
        """Return the last SAB's mask, calibrated but not clipped; `mask` if there is no SAB."""
        if not estimate.sab_masks:
            return mask
        raw = list(estimate.sab_masks.values())[-1].float()
        return fields.resize_like(self.calibration[0] * raw + self.calibration[1], mask)
