"""Compute the `Result` of one photo in a batch."""

from pathlib import Path
from typing import Any

from napari_deshadow.batch.frames import FrameSeries, is_single_frame
from napari_deshadow.batch.masks import MaskFiles
from napari_deshadow.batch.requests import create_conflict_error, override_request
from napari_deshadow.batch.runner import Batch
from napari_deshadow.batch.saved_marks import SavedMarks
from napari_deshadow.core.errors import InputError
from napari_deshadow.core.options import Adjustment, RemovalOptions
from napari_deshadow.core.photo import Photo
from napari_deshadow.core.request import RemovalRequest, check_request
from napari_deshadow.core.stack import Stack
from napari_deshadow.core.types import Progress, is_lazy
from napari_deshadow.models.store import ModelSource
from napari_deshadow.pipeline.execution.processing import process_stack
from napari_deshadow.pipeline.predictor import Predictor
from napari_deshadow.pipeline.result import Result


class PhotoProcessor:
    """Builds one request from a photo's saved marks, its mask files and the explicit options."""

    def __init__(
        self,
        batch: Batch,
        mask_path: Path | None,
        keep_path: Path | None,
        edits_directory: Path | None,
        detect_missing: bool,
        series: bool,
        /,
        model: ModelSource = None,
        device: str = "auto",
        **overrides: Any,
    ) -> None:
        """Validate the options, the masks and the model before any photo is read."""
        options = dict(overrides)
        Adjustment(**{name: options.pop(name) for name in overrides.keys() & {"strength"}})
        check_request(RemovalOptions(**options), has_mask=mask_path is not None)
        self.saved_marks = SavedMarks(batch, edits_directory)
        self._masks, self._keep_masks = MaskFiles(batch, mask_path), MaskFiles(batch, keep_path)
        self._keep_masks.check_all_paired()
        self.mask_paths = [*self._masks.paths, *self._keep_masks.paths]
        self._requires_mask = mask_path is not None and not detect_missing
        self._outcome, self._overrides = batch.outcome, overrides
        self._model, self._device, self._predictor = model, device, Predictor(model, device)
        self._mask_readers = self._masks.read_mask, self._keep_masks.read_mask
        self._series = (
            FrameSeries(batch.photos, self._mask_readers, self._process_frames) if series else None
        )
        self._exactly_replayed: set[Path] = set()

    def process_photo(self, path: Path, photo: Photo, progress: Progress) -> tuple[Photo, Result]:
        """Return the photo to take metadata from and the result, and update the batch's outcome."""
        mask, keep = masks = [read_mask(path, photo) for read_mask in self._mask_readers]
        if mask is None and self._requires_mask:
            raise InputError(
                f"{self._masks.source} has no mask of that name. --detect-missing would detect it."
            )
        has_overrides = bool(self._overrides) or mask is not None or keep is not None
        request = RemovalRequest()
        if sidecar := self.saved_marks.get_store(path).find_sidecar(path, photo):
            if self._series:
                raise create_conflict_error("--series", "belong to a single photo")
            if sidecar.previous_steps and has_overrides:
                raise create_conflict_error("Options and masks", "continue from an earlier result")
            edit = sidecar.create_edit(photo, self._model, self._device)
            photo, request = edit.photo, edit.request.to_removal_request(edit.photo.plane_shape)
        request = override_request(request, self._overrides, mask, keep)
        if self._series and is_single_frame(photo):
            result = self._series.compute_frame(path, photo, masks)
        else:
            stack = Stack(photo, request.options)
            result = process_stack(stack, request, self._predictor, progress=progress)
        if sidecar:
            self._outcome.replayed.append(path)
            if not has_overrides:
                self._exactly_replayed.add(path)
            if message := sidecar.describe_model_mismatch(self._model):
                self._outcome.model_mismatches[path] = message
        if request.options.confine and not (is_lazy(result.mask) or result.mask.any()):
            self._outcome.no_shadow.append(path)
        if request.options.straighten and result.corners is None:
            self._outcome.no_sheet.append(path)
        return photo, result

    def record_output(self, path: Path, photo: Photo, output_path: Path) -> None:
        """Record `output_path` in the sidecar beside it, if no option overrode that sidecar."""
        if path in self._exactly_replayed and self.saved_marks.is_beside_sidecar(path, output_path):
            self.saved_marks.get_store(path).record_result(path, photo, output_path, self._model)

    def _process_frames(self, frames: Photo, mask: Any, keep: Any) -> Result:
        request = override_request(RemovalRequest(), self._overrides, mask, keep)
        return process_stack(Stack(frames, request.options), request, self._predictor)
