"""`Predictor`: run a model's networks on NumPy arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from itertools import product
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from napari_deshadow.core.errors import ModelError
from napari_deshadow.core.morphology import dilate_mask
from napari_deshadow.core.resampling import upsample_bilinear
from napari_deshadow.core.types import Array, Floats, Mask
from napari_deshadow.models import fields, seam
from napari_deshadow.models.devices import lock_device, select_device, use_precision
from napari_deshadow.models.model import AnyDetector, pad_to_multiple
from napari_deshadow.models.store import ModelSource, get_inference_dtype, load_cached_model
from napari_deshadow.models.upsampler import compute_steepness

_UPSAMPLER_TILE_PIXELS = 2**15
"""Input pixels per call of the upsampler on a CPU, where larger tiles only cost memory."""
_UPSAMPLER_TILE_WIDTH = 256

Method = TypeVar("Method", bound=Callable[..., Any])


def _run_on_device(method: Method) -> Method:
    """Run a `Predictor` method in inference mode, holding the device's lock."""

    @wraps(method)
    def call_locked(self: "Predictor", *arguments: Any) -> Any:
        with lock_device(self.device), torch.inference_mode():
            return method(self, *arguments)

    return cast(Method, call_locked)


@dataclass(frozen=True)
class Prediction:
    """The IDB's outputs, at its input size."""

    log_gain: Floats
    """(rows, columns, 3)."""
    soft_mask: Floats
    sab_masks: dict[str, Floats]


class Predictor:
    """A model on a device."""

    def __init__(
        self,
        source: ModelSource = None,
        device: str | torch.device = "auto",
        is_draft: bool = False,
    ) -> None:
        """If `is_draft`, gains are upsampled bilinearly, which is faster and less sharp."""
        self.source, self.device, self._is_draft = source, select_device(device), is_draft
        with lock_device(self.device):
            self.model = load_cached_model(source, self.device)
        self._dtype = get_inference_dtype(self.model, self.device)

    def __reduce__(self) -> tuple[type, tuple[ModelSource, torch.device]]:
        """Another process loads the model from its source."""
        return Predictor, (self.source, self.device)

    @property
    def detector(self) -> AnyDetector:
        if self.model.detector is None:
            raise ModelError("This model has no detector. Give a mask, or choose another model.")
        return self.model.detector

    def to_tensor(self, array: Array) -> Tensor:
        """Convert (rows, columns[, channels]) to float32 (1, channels, rows, columns)."""
        tensor = torch.from_numpy(np.atleast_3d(array)).to(self.device, torch.float32)
        return tensor.permute(2, 0, 1)[None]

    def _to_batch(self, arrays: Sequence[Array]) -> Tensor:
        return torch.cat([self.to_tensor(x) for x in arrays])

    @staticmethod
    def _to_array(tensor: Tensor, shape: tuple[int, ...]) -> Floats:
        """Invert `to_tensor`, and crop any padding beyond `shape`."""
        pixels = tensor[0, :, : shape[0], : shape[1]].permute(1, 2, 0)
        return np.asarray(pixels.float().contiguous().cpu().numpy())

    def _run_checked(self, forward: Callable[[], list[Tensor]]) -> list[Tensor]:
        """Run `forward` in the inference dtype, and again in float32 if float16 overflows."""
        for dtype in [self._dtype] + [torch.float32] * (self._dtype == torch.float16):
            with use_precision(self.device, dtype):
                outputs = forward()
            if torch.stack([x.sum(dtype=torch.float32) for x in outputs]).isfinite().all():
                return outputs
        raise ModelError("The model's output is not finite. Try fewer iterations.")

    @_run_on_device
    def predict_gains(
        self,
        images: Sequence[Floats],
        masks: Sequence[Array],
        iterations: int | None,
        sites: Sequence[str],
    ) -> list[Prediction]:
        """Run the IMB and the IDB on a batch of equally shaped windows."""
        multiple = self.model.config.idb.size_multiple
        image, mask = (pad_to_multiple(self._to_batch(x), multiple) for x in (images, masks))

        def run_model() -> list[Tensor]:
            estimate = self.model(image, mask, iterations)[-1]
            raw_masks = (fields.resize_like(estimate.sab_masks[x].float(), mask) for x in sites)
            return [estimate.gain, self.model.compute_soft_mask(estimate, mask), *raw_masks]

        predictions = []
        for outputs in zip(*(x.split(1) for x in self._run_checked(run_model)), strict=True):
            log_gain, soft_mask, *raw_masks = (self._to_array(x, masks[0].shape) for x in outputs)
            sab_masks = {site: x[..., 0] for site, x in zip(sites, raw_masks, strict=True)}
            predictions.append(Prediction(log_gain, soft_mask[..., 0].clip(0, 1), sab_masks))
        return predictions

    @_run_on_device
    def upsample_gains(
        self, images: Sequence[Floats], gains: Sequence[Floats], regions: Sequence[Mask]
    ) -> list[Floats]:
        """Upsample equally shaped log gains by 2, to the size of their guide `images`.

        The network acts where a gain is steep, at least inside `regions`; the rest is bilinear.
        """
        if self._is_draft:
            return [upsample_bilinear(gain, 2, images[0].shape) for gain in gains]
        if len(images) == 1 and regions[0].size > _UPSAMPLER_TILE_PIXELS // 2:
            return [self._upsample_in_tiles(images[0], gains[0], regions[0])]
        upsampled = self.upsample_gain(self._to_batch(images), self._to_batch(gains))
        return [self._to_array(x, images[0].shape) for x in upsampled.split(1)]

    @_run_on_device
    def upsample_gain(self, image: Tensor, gain: Tensor) -> Tensor:
        """Return `gain` at the size of `image`, which is twice its own, rounded down or up."""
        padded = pad_to_multiple(image, 8), pad_to_multiple(gain, 4)
        [upsampled] = self._run_checked(lambda: [self.model.edge.upsample_gain(*padded)])
        return upsampled[..., : image.shape[2], : image.shape[3]]

    def _upsample_in_tiles(self, rgb: Floats, gain: Floats, region: Mask) -> Floats:
        """Run the upsampler only on the bounding box of each tile's steep pixels in `region`."""
        steepness = self._to_array(compute_steepness(self.to_tensor(gain)), gain.shape)
        steepness = steepness[..., 0] * region
        output = upsample_bilinear(gain, 2, rgb.shape)
        weight = upsample_bilinear(steepness, 2, rgb.shape)[..., None]
        is_steep, context = dilate_mask(steepness > 0, 1), self.model.edge.CONTEXT
        height, width = gain.shape[:2]
        if self.device.type == "cpu":
            width = min(width, _UPSAMPLER_TILE_WIDTH)
            height = max(4 * context, _UPSAMPLER_TILE_PIXELS // width // 4 * 4)
        for row, column in product(range(0, len(gain), height), range(0, gain.shape[1], width)):
            tile = is_steep[row : row + height, column : column + width]
            rows, columns = (np.flatnonzero(tile.any(axis)) for axis in (1, 0))
            if not rows.size:
                continue
            rows, columns = rows + row, columns + column
            # Starts are multiples of 4, so that each tile pools the same blocks as the whole would.
            top, left = (max(0, span[0] - context) // 4 * 4 for span in (rows, columns))
            bottom, right = (span[-1] // 4 * 4 + 4 + context for span in (rows, columns))
            upsampled = self._run_upsampler(
                rgb[2 * top : 2 * bottom, 2 * left : 2 * right], gain[top:bottom, left:right]
            )[:, :, 2 * (rows[0] - top) :, 2 * (columns[0] - left) :]
            box = np.s_[2 * rows[0] : 2 * rows[-1] + 2, 2 * columns[0] : 2 * columns[-1] + 2]
            output[box] += weight[box] * (
                self._to_array(upsampled, output[box].shape) - output[box]
            )
        return output

    def _run_upsampler(self, rgb: Floats, gain: Floats) -> Tensor:
        inputs = pad_to_multiple(self.to_tensor(rgb), 8), pad_to_multiple(self.to_tensor(gain), 4)
        return self._run_checked(lambda: [self.model.edge(*inputs)])[0]

    def get_seam_level(self, shapes: Sequence[Sequence[int]]) -> int | None:
        """Return the index of the pyramid level, among (rows, columns), for `correct_seam`."""
        if not self.model.config.seam_correction or min(shapes[-1]) < seam.MIN_SIDE:
            return None
        return next(i for i, shape in enumerate(shapes) if math.prod(shape) <= seam.MAX_PIXELS)

    @_run_on_device
    def correct_seam(self, image: Tensor, gain: Tensor, weight: Tensor) -> Tensor:
        """Return `gain` plus the seam correction. Only the fraction `weight` of it is applied."""
        return gain + seam.compute_seam_correction(image, gain * fields.resize_like(weight, gain))

    @_run_on_device
    def correct_seams(
        self, images: Sequence[Floats], gains: Sequence[Floats], weights: Sequence[Floats]
    ) -> list[Floats]:
        """Run `correct_seam` on a batch of equally shaped windows."""
        corrected = self.correct_seam(*map(self._to_batch, (images, gains, weights)))
        return [self._to_array(x, images[0].shape) for x in corrected.split(1)]

    @_run_on_device
    def encode_image(self, rgb: Floats) -> Tensor:
        """Return the detector's encoder features, which stay on the device."""
        image = pad_to_multiple(self.to_tensor(rgb), self.detector.MULTIPLE)
        return self._run_checked(lambda: [self.model.encode_for_detection(image)])[0].float()

    @_run_on_device
    def decode_logits(self, rgb: Floats, features: Tensor, marks: Mask) -> Floats:
        """Return the detector's logits, given stroke and keep `marks` (rows, columns, 2)."""
        detector = self.detector
        image, prompt = (
            pad_to_multiple(self.to_tensor(x), detector.MULTIPLE) for x in (rgb, marks)
        )
        [logits] = self._run_checked(lambda: [detector(image, features, prompt)])
        return self._to_array(logits, rgb.shape)[..., 0]

    @_run_on_device
    def predict_logits(self, images: Sequence[Floats]) -> list[Floats]:
        """Return the detector's logits for a batch of equally shaped windows without marks."""
        image = self._to_batch(images).contiguous()
        encode, marks = self.model.encode_for_detection, torch.zeros_like(image[:, :2])
        [logits] = self._run_checked(lambda: [self.detector(image, encode(image), marks)])
        return list(logits[:, 0].cpu().numpy())
