"""The paper's three parts: IMB, IDB and SAB."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_deshadow.models import fields
from napari_deshadow.models.backbone import Backbone, to_channels_last
from napari_deshadow.models.config import BranchConfig, ModelConfig


class Estimate(NamedTuple):
    """The output of one IDB pass."""

    image: Tensor
    """(N, 3, H, W), de-shadowed. A first pass may work at a smaller size."""
    gain: Tensor
    """(N, 3, H, W), the log gain that turns the input into `image`."""
    sab_masks: dict[str, Tensor]
    """Each SAB's raw soft mask, (N, 1, h, w) at its own resolution."""


class IMB(Backbone):
    """Identical mapping branch: trained as an autoencoder, then frozen as a feature extractor."""

    def __init__(self, branch: BranchConfig) -> None:
        super().__init__(branch, inputs=3)

    def extract_features(self, image: Tensor) -> dict[str, Tensor]:
        """Return the feature at each SAB site."""
        features: dict[str, Tensor] = {}
        self.compute_features(self.stem(to_channels_last(image)).relu_(), features.setdefault)
        return features


class SAB(nn.Module):
    """Smart aggregation block: gates both branches' features with weights from the IDB's."""

    def __init__(self, imb_width: int, idb_width: int, kernel: int) -> None:
        super().__init__()
        total_width = imb_width + idb_width
        self.weigh = nn.Conv2d(idb_width, total_width, kernel, padding=kernel // 2)
        # One conv over cat(weighted features, soft mask), in two parts: odd widths are slow.
        self.aggregate = nn.Conv2d(total_width, idb_width, kernel, padding=kernel // 2)
        self.aggregate_mask = nn.Linear(kernel * kernel, idb_width, bias=False)
        if not self.aggregate_mask.weight.is_meta:  # there, normal_ imports torch._dynamo
            nn.init.normal_(self.aggregate_mask.weight, std=0.02)
        self.kernel = kernel

    def forward(self, imb: Tensor, idb: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.weigh(idb).sigmoid_()  # [W, W']
        soft_mask = weights.permute(0, 2, 3, 1).mean(-1)  # (N, h, w)
        merged = self.aggregate(torch.cat([imb, idb], 1).mul_(weights))
        k = self.kernel
        patches = F.pad(soft_mask, [k // 2] * 4).unfold(1, k, 1).unfold(2, k, 1).flatten(3)
        return merged + self.aggregate_mask(patches).permute(0, 3, 1, 2), soft_mask[:, None]


class IDB(Backbone):
    """Iterative de-shadow branch: the same weights run on each pass."""

    def __init__(self, config: ModelConfig, inputs: int = 4, outputs: int = 3) -> None:
        if config.passes < 1:
            raise ValueError("a network needs at least one pass")
        super().__init__(config.idb, inputs, outputs)
        self.sabs = nn.ModuleDict(
            {
                site: SAB(config.imb.get_width(site), config.idb.get_width(site), config.sab_kernel)
                for site in config.sites
                if config.imb
            }
        )

    def run_passes(
        self, image: Tensor, mask: Tensor, guide: dict[str, Tensor], passes: int
    ) -> list[Estimate]:
        """Return one estimate per pass. `guide` holds the IMB's features.

        After the first pass, the second-to-last layer's output replaces the first layer's.
        """
        feature = self.stem(to_channels_last(torch.cat([image, mask], 1))).relu_()
        estimates = []
        for _ in range(passes):
            (feature, *_), sab_masks = self.run_pass(feature, guide)
            rgb = self.decode_rgb(feature)
            estimates.append(Estimate(rgb, fields.to_log(rgb) - fields.to_log(image), sab_masks))
        return estimates

    def run_pass(
        self, feature: Tensor, guide: dict[str, Tensor]
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Return the decoder's features and each SAB's soft mask."""
        sab_masks = {}

        def apply_sab(site: str, feature: Tensor) -> Tensor:
            if site in self.sabs:
                feature, sab_masks[site] = self.sabs[site](guide[site], feature)
            return feature

        return self.compute_features(feature, apply_sab), sab_masks
