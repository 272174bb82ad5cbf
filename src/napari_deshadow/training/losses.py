"""The loss function of each stage."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_deshadow.datasets.augment import Batch
from napari_deshadow.datasets.batch_rng import BatchRNG
from napari_deshadow.datasets.clicks import simulate_corrections, simulate_region_overrides
from napari_deshadow.models import fields
from napari_deshadow.models.detector import Detector
from napari_deshadow.models.model import Model

FEATURE_DROPOUT = 0.15
LOGIT_OFFSET = 2.0
"""Subtracted from the detector's logits in its loss, so that training keeps them this much higher.

It is about the log ratio of lit to shadow pixels, which makes 0 the threshold of least balanced
error. Without it, fine-tuning lowers the logits until inference drops whole shadows.
"""
SEAM_LEVEL_WEIGHTS = (0.5, 1.0, 1.0, 0.7)
"""Weights of the seam error at full, half, quarter and eighth resolution."""


def compute_soft_mask_target(image: Tensor, target: Tensor, true_mask: Tensor) -> Tensor:
    """Return the pair's log ratio divided by that of the nearest umbra, clipped to 0..1."""
    ratio = (fields.to_log(target) - fields.to_log(image)).mean(1, keepdim=True)
    core = F.avg_pool2d(true_mask, 4).pow(4)
    umbra_ratio, _ = fields.push_pull_fill(F.avg_pool2d(ratio, 4), core)
    is_near_shadow = fields.compute_local_max(core, 9).gt(0.05)
    scale = fields.resize_like(is_near_shadow / umbra_ratio.clamp(min=0.1), ratio)
    return (1.2 * ratio * scale - 0.06).clamp(0, 1)


def compute_texture_energy(image: Tensor) -> Tensor:
    """Return the RMS of the high-pass detail in each 8x8 block."""
    gray = image.mean(1, keepdim=True)
    detail = gray - fields.resize_like(F.avg_pool2d(gray, 4), gray)
    return (F.avg_pool2d(detail.square(), 8) + 1e-6).sqrt()


def compute_seam_error(error: Tensor, target: Tensor) -> Tensor:
    """Return each image's RMS gradient of `error`, discounted where `target`'s texture masks it."""
    gray = target.mean(1, keepdim=True)
    moments, terms = torch.cat([gray, gray.square()], 1), []
    for level, weight in enumerate(SEAM_LEVEL_WEIGHTS):
        if level:
            error, moments = F.avg_pool2d(error, 2), F.avg_pool2d(moments, 2)
        mean, square = fields.compute_local_mean(moments, 3).split(1, 1)
        visibility = (0.025 / (0.025 + (square - mean.square()).relu().sqrt()))[..., 1:, 1:]
        corner = error[..., 1:, 1:]
        energy = (corner - error[..., :-1, 1:]).square() + (corner - error[..., 1:, :-1]).square()
        terms.append(weight * ((energy * visibility.square()).mean((1, 2, 3)) + 1e-7).sqrt())
    return torch.stack(terms).sum(0)


def compute_image_loss(result: Tensor, target: Tensor, seam_weight: float) -> Tensor:
    """Return L1 plus RMS error, with terms for color casts, lost texture and visible seams.

    Each image counts by its logarithm, as in mean PSNR, so that a misaligned pair does not
    outweigh a faint outline on a plain wall. Values above white are free where `target` is clipped.
    """
    result = torch.where(target >= 1, result.clamp(max=1), result)
    error, axes = result - target, (1, 2, 3)
    pixel = error.abs().mean(axes) + (error.square().mean(axes) + 1e-5).sqrt()
    coarse = F.avg_pool2d(error, 4)
    color = (coarse - coarse.mean(1, keepdim=True)).abs().mean(axes)
    detail = (compute_texture_energy(result) - compute_texture_energy(target)).abs().mean(axes)
    seam = seam_weight * compute_seam_error(error, target)
    return 0.07 * torch.log1p((pixel + 1.5 * color + detail + seam) / 0.04).mean()


def compute_imb_loss(model: Model, batch: Batch) -> Tensor:
    assert model.imb is not None
    return F.l1_loss(model.imb(batch.image), batch.image)


def compute_idb_loss(model: Model, batch: Batch) -> Tensor:
    *earlier, last = model(batch.image, batch.mask)
    if model.config.output == "rgb":  # as in the paper
        return F.l1_loss(last.image, batch.target)
    strength = compute_soft_mask_target(batch.image, batch.target, batch.true_mask)
    soft = model.compute_soft_mask(last, batch.mask)
    # Overshooting a 0 or a 1 costs nothing, since the soft mask is clipped when it is used.
    overshoot = ((strength == 0) & (soft < 0)) | ((strength == 1) & (soft > 1))
    loss = compute_image_loss(last.image, batch.target, seam_weight=1.5)
    loss = loss + 0.07 * ((soft - strength) * ~overshoot).abs().mean()
    for estimate in earlier:
        target = fields.resize_like(batch.target, estimate.image)
        loss = loss + 0.2 * compute_image_loss(estimate.image, target, seam_weight=0.3)
    return loss


@torch.no_grad()
def predict_coarse_gains(model: Model, batch: Batch) -> list[Tensor]:
    """Return the IDB's gains: of the even samples at half size, and the odd at quarter size."""
    gains = []
    for start, factor in [(0, 2), (1, 4)][: len(batch.image)]:
        image, mask = (F.avg_pool2d(x[start::2], factor) for x in (batch.image, batch.mask))
        gains.append(model(image, mask.round())[-1].gain)
    return gains


def compute_edge_loss(
    model: Model, batch: Batch, coarse_gains: list[Tensor] | None = None
) -> Tensor:
    """Score the gains of `predict_coarse_gains` after upsampling them to the batch's size."""
    gain, *quarter_gains = coarse_gains or predict_coarse_gains(model, batch)
    for quarter_gain in quarter_gains:
        half_image = F.avg_pool2d(batch.image[1::2], 2)
        gain = torch.cat([gain, model.edge.upsample_gain(half_image, quarter_gain)])
    image, target = (torch.cat([x[::2], x[1::2]]) for x in (batch.image, batch.target))
    result = fields.apply_gain(image, model.edge.upsample_gain(image, gain))
    return compute_image_loss(result, target, seam_weight=4.0)


def compute_mask_loss(logits: Tensor, true_mask: Tensor, ignore_weight: Tensor) -> Tensor:
    """Return cross-entropy plus a per-image IoU loss, which gives small shadows equal weight."""
    weight = 1 - ignore_weight
    probability = logits.sigmoid() * weight
    overlap = (probability * true_mask).sum((1, 2, 3))
    union = (probability + true_mask).sum((1, 2, 3)) - overlap
    smoothing = 0.01 * true_mask[0].numel()
    iou_loss: Tensor = 1 - (overlap + smoothing) / (union + smoothing)
    return F.binary_cross_entropy_with_logits(logits, true_mask, weight) + 0.5 * iou_loss.mean()


def drop_channels(features: Tensor, probability: float, rng: BatchRNG) -> Tensor:
    """Apply channel dropout, without which the decoder overfits a few hundred photos."""
    return features * (rng.draw_uniform(0, 1, features.shape[1]) > probability) / (1 - probability)


def compute_prompted_loss(
    detector: Callable[..., Tensor], batch: Batch, features: Tensor, logits: Tensor, rng: BatchRNG
) -> Tensor:
    """Return the mask loss after two rounds of simulated clicks on the errors of `logits`."""
    expected, ignore_weight, marks = simulate_region_overrides(
        batch.true_mask, batch.ignore_weight, rng
    )
    marks[:, :1] += batch.strokes * expected
    for is_scored in (False, True):
        clicks = simulate_corrections((logits > 0).float(), expected, ignore_weight, rng)
        marks = (marks + clicks).clamp(max=1)
        with torch.set_grad_enabled(is_scored):
            logits = detector(batch.image, features, marks)
    return compute_mask_loss(logits, expected, ignore_weight)


def compute_detector_loss(model: Model, batch: Batch) -> Tensor:
    """Score each image without marks, and every other image with simulated corrections too."""
    assert model.detector is not None
    image = batch.image
    if not isinstance(model.detector, Detector):
        return compute_mask_loss(
            model.detector(image, image, batch.strokes), batch.true_mask, batch.ignore_weight
        )
    generator = torch.Generator(image.device).manual_seed(batch.seed)
    features = model.encode_for_detection(image)
    features = drop_channels(features, FEATURE_DROPOUT, BatchRNG(generator, image))
    decoder = model.detector

    def predict_logits(*inputs: Tensor) -> Tensor:
        logits: Tensor = decoder(*inputs)
        return logits - LOGIT_OFFSET

    logits = predict_logits(image, features, torch.zeros_like(image[:, :2]))
    prompted = batch.select_samples(slice(None, None, 2))
    rng = BatchRNG(generator, prompted.image)
    prompted_loss = compute_prompted_loss(predict_logits, prompted, features[::2], logits[::2], rng)
    return compute_mask_loss(logits, batch.true_mask, batch.ignore_weight) + 0.6 * prompted_loss


LOSSES = {
    "imb": compute_imb_loss,
    "idb": compute_idb_loss,
    "edge": compute_edge_loss,
    "detector": compute_detector_loss,
}
