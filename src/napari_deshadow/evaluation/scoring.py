"""Read one sample's files, run the model on it, and score the result."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from napari_deshadow.core.errors import DatasetError, InputError
from napari_deshadow.core.threads import join_messages, map_collecting_errors
from napari_deshadow.datasets.layouts import Sample
from napari_deshadow.datasets.loading import check_aspect_ratio
from napari_deshadow.datasets.pairs import compute_pair_mask
from napari_deshadow.datasets.provenance import hash_file, read_bundled_hashes, read_training_hashes
from napari_deshadow.evaluation import metrics
from napari_deshadow.evaluation.inputs import match_files, select_samples
from napari_deshadow.evaluation.metrics import Mask, Pixels
from napari_deshadow.evaluation.report import Report, Row
from napari_deshadow.io.photos import read_mask, read_photo
from napari_deshadow.io.rgb8 import convert_to_rgb8, estimate_shared_levels

PathLike = str | os.PathLike[str]


class ScoredImages(NamedTuple):
    """The arrays of one sample, at the scoring size."""

    image: Pixels
    result: Pixels
    target: Pixels
    true_mask: Mask
    detected_mask: Mask | None
    """Detected, or grown from strokes. None if the model was given a complete mask."""


@dataclass
class Evaluation:
    """A dataset paired with a model or with results. The fields are those of `evaluate`."""

    dataset: PathLike
    model: PathLike | None = None
    results: PathLike | None = None
    masks: PathLike | None = None
    regions: PathLike | None = None
    size: int | str = 256
    protocol: str = "default"
    strokes: bool = False
    confine: bool = True
    iterations: int | None = None
    lpips: bool = False
    device: str = "auto"

    def __post_init__(self) -> None:
        self._check_options()
        self.samples = select_samples(Path(self.dataset))
        first = self.samples[0]
        has_input_masks = self.masks not in (None, "detect") and not self.strokes
        if first.is_mask_only and (self.results or has_input_masks):
            raise DatasetError(
                f"{first.get_root(first.path)} has masks but no shadow-free targets, so only "
                "detected or stroke-grown masks can be scored on it."
            )
        if first.path == first.target and not self.results:  # there is no pair to derive masks from
            self.masks = self.masks or "detect"
        self._provenance = self._exclude_training_samples()
        mask_directory = None if self.masks in ("pair", "detect") else self.masks
        self._result_paths = self._match_files(self.results, "result")
        self._input_mask_paths = self._match_files(mask_directory, "mask")
        own_masks = {sample.path: sample.mask for sample in self.samples if sample.mask}
        own_root = next((x.get_root(x.mask) for x in self.samples if x.mask), None)
        # With `results` no model runs, so `masks` can only mean the regions.
        regions = self.regions or (mask_directory if self.results and not own_masks else None)
        self._true_mask_paths = self._match_files(regions, "mask") or own_masks
        self._true_mask_source = str(regions or own_root or "pair")

    def _check_options(self) -> None:
        if self.model and self.results:
            raise InputError("Give a model or a directory of results, not both.")
        if self.protocol not in metrics.PROTOCOLS:
            raise InputError(f"protocol must be one of {metrics.PROTOCOLS}, not {self.protocol!r}.")
        if self.size != "native" and not (isinstance(self.size, int) and 16 <= self.size <= 4096):
            raise InputError(
                f'size must be "native" or a number from 16 to 4096, not {self.size!r}.'
            )
        if self.results and self.masks == "detect":
            raise InputError('masks="detect" needs a model, and cannot be used with results.')

    def _exclude_training_samples(self) -> dict[str, Any]:
        """Drop the model's training samples, unless no others exist. Return protocol entries."""
        # Every model is fine-tuned from the bundled one or includes some of its submodules.
        hashes = read_bundled_hashes() | (read_training_hashes(self.model) if self.model else set())
        entries: dict[str, Any] = {}
        unseen = [x for x in self.samples if self.results or hash_file(x.path) not in hashes]
        if not unseen:
            return {"trained_on": "all"}
        if len(unseen) < len(self.samples):
            entries["trained_on"], self.samples = len(self.samples) - len(unseen), unseen
        targets = [hash_file(x.target) for x in self.samples if x.path != x.target]
        if overlap := [target for target in targets if target in hashes]:
            is_srd = read_bundled_hashes().issuperset(overlap)
            entries["srd_training_targets" if is_srd else "training_targets"] = len(overlap)
        return entries

    def _match_files(self, directory: PathLike | None, kind: str) -> dict[Path, Path]:
        return match_files(self.samples, Path(directory).expanduser(), kind) if directory else {}

    def _build_protocol(self) -> dict[str, Any]:
        first = self.samples[0]
        protocol = {
            "name": self.protocol,
            "size": self.size,
            "targets": str(first.get_root(first.target)),
            "regions": self._true_mask_source,
            "masks": str((not self.results and self.masks) or self._true_mask_source),
            **self._provenance,
        }
        if first.path == first.target:
            protocol["dataset"] = "photos with masks" if first.shadow else "shadow-free images"
        if 0 < len(self._true_mask_paths) < len(self.samples):
            protocol["missing_masks"] = len(self.samples) - len(self._true_mask_paths)
        if self.results:
            return protocol | {"results": str(self.results), "confine": None}
        return protocol | {"model": str(self.model or "bundled"), **self._get_removal_options()}

    def _get_removal_options(self) -> dict[str, Any]:
        return {"strokes": self.strokes, "confine": self.confine, "iterations": self.iterations}

    def compute_images(self, sample: Sample, *, with_input: bool = True) -> ScoredImages:
        """Return the arrays of `sample`. Without `with_input`, `image` may be the target."""
        size = self.size if isinstance(self.size, int) else None
        true_mask_path = self._true_mask_paths.get(sample.path)
        photos = {sample.target: read_photo(sample.target)}
        needs_input = with_input or not self.results or not true_mask_path
        is_8_bit = photos[sample.target].pixels.dtype == np.uint8
        if (needs_input or not is_8_bit) and sample.path not in photos:
            photos[sample.path] = read_photo(sample.path)
        levels = estimate_shared_levels(list(photos.values()))  # a result must not set the scale
        target = convert_to_rgb8(photos[sample.target], levels)

        def resize_to_target(path: Path, array: Any) -> Any:
            if array.shape[:2] in (target.shape[:2], array.dtype == bool and (size, size)):
                return array
            check_aspect_ratio(path, array.shape, target.shape)
            return metrics.resize_image(array, target.shape[1::-1])

        def read_mask_or_derive(path: Path | None) -> Mask:
            mask: Mask = (
                resize_to_target(path, read_mask(path))
                if path
                else compute_pair_mask(image, target)
            )
            return metrics.resize_image(mask, size)

        image = target
        if sample.path != sample.target and sample.path in photos:
            image = resize_to_target(sample.path, convert_to_rgb8(photos[sample.path], levels))
        true_mask, detected_mask = read_mask_or_derive(true_mask_path), None
        resized_target = metrics.resize_image(target, size)
        resized_image = metrics.resize_image(image, size) if needs_input else resized_target
        if self.results:
            result = convert_to_rgb8(read_photo(path := self._result_paths[sample.path]), levels)
            shape = result.shape[:2]
            is_expected_size = shape in (target.shape[:2], (size, size))
            if not is_expected_size and shape != read_photo(sample.path).plane_shape:
                sizes = (f"{array.shape[1]}x{array.shape[0]}" for array in (result, target))
                raise DatasetError("{} is {}, but its target is {}.".format(path, *sizes))
            result = metrics.resize_image(result, resized_target.shape[1::-1])
        else:
            from napari_deshadow.pipeline.api import remove_shadows  # imports torch

            mask = None if self.masks == "detect" else true_mask
            if self.masks and mask is not None:
                mask = read_mask_or_derive(self._input_mask_paths.get(sample.path))
            options = self._get_removal_options()
            removal = remove_shadows(
                resized_image, mask, model=self.model, device=self.device, **options
            )
            result = removal.image
            detected_mask = removal.mask if mask is None or self.strokes else None
        return ScoredImages(resized_image, result, resized_target, true_mask, detected_mask)

    def _score_sample(
        self, sample: Sample, lpips: Callable[[Pixels, Pixels], float | None] | None
    ) -> Row:
        _, result, target, true_mask, detected_mask = self.compute_images(sample, with_input=False)
        row = Row(sample)
        if detected_mask is not None:
            row.detection = metrics.count_detection_errors(detected_mask, true_mask)
        if sample.is_mask_only:
            return row
        error = metrics.compute_lab_error(result, target, self.protocol)
        for name, region in metrics.split_regions(true_mask).items():
            pair = [metrics.zero_outside_region(image, region) for image in (result, target)]
            row.pixel_counts[name] = int(np.count_nonzero(region))
            row.scores[name] = {
                "psnr": metrics.compute_psnr(*pair),
                "ssim": metrics.compute_ssim(pair[0], pair[1], self.protocol),
                "lab_mae": cv2.mean(error, np.ascontiguousarray(region).view(np.uint8))[0],
                "lpips": lpips(*pair) if lpips else None,
            }
        if self.size == "native":
            row.edge_psnr = metrics.compute_edge_psnr(result, target, true_mask)
        return row

    def score_samples(self, progress: Callable[[float], object] | None = None) -> Report:
        lpips = None
        if self.lpips:
            from napari_deshadow.evaluation.lpips import Lpips

            lpips = Lpips(self.device)
        # torch uses its own threads.
        worker_count = min(8, os.cpu_count() or 1) if self.results and not lpips else 1
        rows, errors = map_collecting_errors(
            lambda sample: self._score_sample(sample, lpips), self.samples, worker_count, progress
        )
        if errors:
            raise DatasetError(join_messages(errors))
        return Report(list(rows.values()), self._build_protocol())
