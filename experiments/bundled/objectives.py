"""The loss of each stage: the package's own, plus what only the bundled model's data allows."""

from collections.abc import Callable

import torch
from sampling import append_mosaics
from torch import Tensor
from torch.nn import functional as F

from napari_deshadow.datasets.augment import Batch
from napari_deshadow.datasets.batch_rng import BatchRNG
from napari_deshadow.models.model import Model
from napari_deshadow.training import losses

Compiler = Callable[[Callable], Callable]
"""Returns a function compiled, or as it is."""
ROTATION_WEIGHT = 3.0
MIN_SCENE_SIDE = 128
"""Smaller crops are the close windows of small shadows."""


def predict_logits(model: Model, image: Tensor) -> Tensor:
    return model.detector(image, model.encode_for_detection(image), torch.zeros_like(image[:, :2]))


def compute_detector_loss(model: Model, batch: Batch, compiler: Compiler) -> Tensor:
    """Add mosaics, and penalize logits that differ when the first samples are rotated."""
    if batch.image.shape[-1] < MIN_SCENE_SIDE:
        return losses.compute_mask_loss(
            predict_logits(model, batch.image), batch.true_mask, batch.ignore_weight
        )
    rotated_count, batch = (len(batch.image) + 1) // 4, append_mosaics(batch)
    batch = Batch(*(torch.cat([x, x[:rotated_count].rot90(1, (2, 3))]) for x in batch[:-1]), 0)
    image, detector = batch.image, compiler(model.detector)
    features = compiler(Model.encode_for_detection)(model, image)
    features = losses.drop_channels(features, losses.FEATURE_DROPOUT, BatchRNG(None, image))
    logits = detector(image, features, torch.zeros_like(image[:, :2]))
    upright, rotated = logits[:rotated_count], logits[-rotated_count:].rot90(-1, (2, 3))
    inconsistency = ((upright / 2).sigmoid() - (rotated / 2).sigmoid()).square().mean()
    prompted = batch.select_samples(slice(None, None, 4))
    prompted_loss = losses.compute_prompted_loss(
        detector, prompted, features[::4], logits[::4], BatchRNG(None, prompted.image)
    )
    loss = losses.compute_mask_loss(logits, batch.true_mask, batch.ignore_weight)
    return loss + 0.4 * prompted_loss + ROTATION_WEIGHT * inconsistency


@torch.no_grad()
def use_detected_masks(model: Model, batch: Batch, samples: slice, compiler: Compiler) -> None:
    """Give `samples` the detector's mask at a random threshold, unless it misses the shadow."""
    image, _, true_mask, mask, _, ignore, _ = batch.select_samples(samples)
    side = min(image.shape[-1], model.detector.SIDE)
    view = F.interpolate(image, side, mode="bilinear", antialias=True)
    logits = F.interpolate(compiler(predict_logits)(model, view), image.shape[-1], mode="bilinear")
    detected = ((logits > BatchRNG(None, image).draw_uniform(-2.5, 2)) & (ignore < 0.9)).float()
    is_recalled = (detected * true_mask).sum((2, 3), True) >= 0.5 * true_mask.sum((2, 3), True)
    batch.mask[samples] = torch.where(is_recalled, detected, mask)


def shuffle_samples(batch: Batch) -> Batch:
    order = torch.rand(len(batch.image), device=batch.image.device).argsort()
    return Batch(*(x[order] for x in batch[:-1]), 0)


def compute_idb_loss(model: Model, batch: Batch, compiler: Compiler) -> Tensor:
    batch = shuffle_samples(batch)
    if batch.image.shape[-1] >= MIN_SCENE_SIDE:
        use_detected_masks(model, batch, slice(None, None, 2), compiler)
    return compiler(losses.compute_idb_loss)(model, batch)


def compute_edge_loss(model: Model, batch: Batch, compiler: Compiler) -> Tensor:
    batch = shuffle_samples(batch)
    use_detected_masks(model, batch, slice(len(batch.image) // 3), compiler)
    return compiler(losses.compute_edge_loss)(
        model, batch, losses.predict_coarse_gains(model, batch)
    )


LOSSES = {"detector": compute_detector_loss, "idb": compute_idb_loss, "edge": compute_edge_loss}
