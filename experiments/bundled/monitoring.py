"""Quick validation scores during a stage. score.py gives the figures of the model card."""

from pathlib import Path

import numpy as np
import torch
from images import map_threads, read_image
from objectives import predict_logits
from torch import Tensor
from torch.nn import functional as F

from napari_deshadow.models import fields
from napari_deshadow.models.model import Model
from napari_deshadow.training.losses import compute_seam_error

SIZE = 512
PAIRED_SETS = "srd", "studio", "portraits"


def load_validation_sets(directory: Path, device: torch.device) -> dict[str, Tensor]:
    """Return uint8 (N, 7, SIZE, SIZE) of image, target and mask. The image fills in for either."""

    def read_sample(path: Path) -> np.ndarray:
        others = (path.parents[1] / x for x in (f"target/{path.name}", f"mask/{path.stem}.png"))
        planes = [read_image(x if x.exists() else path, (SIZE, SIZE)) for x in (path, *others)]
        return np.dstack(planes)[..., :7].transpose(2, 0, 1)

    samples = {x.name: sorted(x.glob("shadow/*")) for x in sorted(directory.iterdir())}
    return {
        name: torch.from_numpy(np.stack(map_threads(read_sample, paths))).to(device)
        for name, paths in samples.items()
    }


def resize_images(images: Tensor, size: int) -> Tensor:
    return F.interpolate(images, size, mode="bilinear", antialias=True)


def detect_masks(model: Model, images: Tensor) -> Tensor:
    views = resize_images(images, model.detector.SIDE).split(24)
    logits = torch.cat([predict_logits(model, x) for x in views])
    return resize_images(logits, images.shape[-1]) > 0


def compute_psnr(result: Tensor, target: Tensor) -> Tensor:
    return -10 * (result.clamp(0, 1) - target).square().mean((1, 2, 3)).log10().mean()


def score_detector(model: Model, name: str, pixels: Tensor) -> dict[str, Tensor]:
    """In percent: balanced error, the area found in targets, and the area changed by rotation."""
    image, target, mask = pixels.split([3, 3, 1], 1)
    detected, scores = detect_masks(model, image), {}
    if name != "garments":
        miss_rate, false_rate = (~detected)[mask > 0.5].float(), detected[mask <= 0.5].float()
        scores["error"] = 50 * (miss_rate.mean() + false_rate.mean())
    if name in (*PAIRED_SETS, "garments"):
        scores["lit"] = 100 * detect_masks(model, target).float().mean()
    if name == "streets":
        rotated = detect_masks(model, image.rot90(1, (2, 3))).rot90(-1, (2, 3))
        scores["rotation"] = 100 * (rotated != detected).float().mean()
    return scores


def score_removal(model: Model, pixels: Tensor, is_upsampled: bool) -> dict[str, Tensor]:
    """PSNR and seam error with the detector's mask, at 256 pixels or upsampled to `SIZE`."""
    image, target, _ = resize_images(pixels, SIZE // 2).split([3, 3, 1], 1)
    gain = model(image, detect_masks(model, pixels[:, :3])[..., ::2, ::2].float())[-1].gain
    if is_upsampled:
        image, target = pixels[:, :3], pixels[:, 3:6]
        gain = model.edge.upsample_gain(image, gain)
    result = fields.apply_gain(image, gain).clamp(0, 1)
    seam = compute_seam_error(result - target, target).mean()
    return {"psnr": compute_psnr(result, target), "seam": 1000 * seam}


@torch.no_grad()
def describe_scores(stage_name: str, model: Model, sets: dict[str, Tensor]) -> str:
    parts = []
    for name, pixels in sets.items():
        if stage_name == "detector":
            scores = score_detector(model, name, pixels / 255)
        elif name in PAIRED_SETS:
            scores = score_removal(model, pixels / 255, is_upsampled=stage_name == "edge")
        else:
            continue
        parts.append(f"{name} " + " ".join(f"{key} {x:.2f}" for key, x in scores.items()))
    return "; ".join(parts)
