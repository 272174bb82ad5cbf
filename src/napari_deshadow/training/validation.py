"""Score a model during training, through the public functions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from napari_deshadow.datasets.loading import Triplet
from napari_deshadow.datasets.pairs import Pixels
from napari_deshadow.evaluation import metrics
from napari_deshadow.models.model import Model, pad_to_multiple
from napari_deshadow.pipeline.api import detect_shadows, remove_shadows
from napari_deshadow.training.losses import compute_soft_mask_target
from napari_deshadow.training.recipe import Recipe


@dataclass(frozen=True)
class ValidationResult:
    score: float
    """Higher is better: PSNR, or the detector's negated balanced error."""
    errors: dict[str, float | None]
    """The Lab errors of the shadow and the lit region."""
    preview: Pixels
    """Input, result and target side by side."""


class Validator:
    def __init__(self, triplets: Sequence[Triplet], recipe: Recipe, device: torch.device) -> None:
        self.native_triplets = [(image, target, mask > 127) for image, target, mask in triplets]
        self.resized_triplets = [
            tuple(metrics.resize_image(x, recipe.validation_size) for x in triplet)
            for triplet in self.native_triplets
        ]
        self.confine, self.device = recipe.confine, device

    def score_model(self, model: Model, stage: str) -> ValidationResult:
        if stage == "detector":
            return self._score_detection(model)
        psnrs, totals, preview = [], np.zeros((2, 2)), None
        for image, target, mask in (
            self.native_triplets if stage == "edge" else self.resized_triplets
        ):
            if stage == "imb":
                result, target = self._run_imb(model, image), image
            else:
                result = remove_shadows(
                    image, mask, confine=self.confine, model=model, device=str(self.device)
                ).image
            psnrs.append(metrics.compute_psnr(result, target))
            error = metrics.compute_lab_error(result, target)
            totals += [(error[region].sum(), region.sum()) for region in (mask, ~mask)]
            preview = np.hstack([image, result, target]) if preview is None else preview
        assert preview is not None
        shadow, lit = (float(total / count) if count else None for total, count in totals)
        return ValidationResult(
            float(np.mean(psnrs)), {"shadow_error": shadow, "lit_error": lit}, preview
        )

    def _score_detection(self, model: Model) -> ValidationResult:
        detected_masks = [
            detect_shadows(image, model=model, device=str(self.device))
            for image, _, _ in self.resized_triplets
        ]
        counts = np.sum(
            [
                metrics.count_detection_errors(mask, triplet[2])
                for mask, triplet in zip(detected_masks, self.resized_triplets, strict=True)
            ],
            0,
        )
        image, _, true_mask = self.resized_triplets[0]
        masks = [np.dstack([mask * np.uint8(255)] * 3) for mask in (detected_masks[0], true_mask)]
        return ValidationResult(
            -metrics.compute_balanced_error(*counts), {}, np.hstack([image, *masks])
        )

    def _convert_to_tensor(self, model: Model, array: np.ndarray) -> torch.Tensor:
        tensor = torch.tensor(np.atleast_3d(array), device=self.device).permute(2, 0, 1)[None]
        return pad_to_multiple(
            tensor.float() if array.dtype == bool else tensor / 255, model.config.idb.size_multiple
        )

    @torch.no_grad()
    def _run_imb(self, model: Model, image: Pixels) -> Pixels:
        assert model.imb is not None
        result = model.imb(self._convert_to_tensor(model, image))[
            0, :, : len(image), : image.shape[1]
        ]
        return np.asarray((result * 255).round().byte().permute(1, 2, 0).contiguous().cpu())

    @torch.no_grad()
    def calibrate_soft_mask(self, model: Model) -> None:
        """Fit a scale and an offset that map the unsupervised SAB mask to the true soft mask."""
        raw, truth = [], []
        model.calibration.copy_(torch.tensor([1.0, 0.0]))
        for triplet in self.resized_triplets[:: max(1, len(self.resized_triplets) // 8)]:
            image, target, mask = (self._convert_to_tensor(model, array) for array in triplet)
            raw.append(model.compute_soft_mask(model(image, mask)[-1], mask).flatten())
            truth.append(compute_soft_mask_target(image, target, mask).flatten())
        x, y = torch.cat(raw), torch.cat(truth)
        slope = ((x - x.mean()) * (y - y.mean())).mean() / (x.var() + 1e-14)
        model.calibration.copy_(torch.stack([slope, y.mean() - slope * x.mean()]))
