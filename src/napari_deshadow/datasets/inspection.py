"""Decode a dataset's files before use, to find unreadable, misaligned and swapped pairs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_deshadow.core.errors import DatasetError
from napari_deshadow.core.threads import join_messages, map_collecting_errors
from napari_deshadow.datasets.layouts import Sample
from napari_deshadow.datasets.loading import Triplet, load_sample
from napari_deshadow.datasets.pairs import estimate_shift
from napari_deshadow.datasets.roles import is_pair_swapped
from napari_deshadow.datasets.scenes import Descriptors, compute_scene_descriptor
from napari_deshadow.io.discovery import format_paths

MAX_SHIFT = 1.0
"""In pixels of the loaded pair, whose short side is at most 640."""
ROLE_SAMPLE_COUNT = 5


@dataclass
class DatasetInspection:
    errors: list[str]
    """One message for each sample that cannot be loaded."""
    misaligned: list[Path]
    descriptors: dict[Sample, Descriptors]

    def format_summary(self) -> str:
        lines = [join_messages(self.errors)] if self.errors else []
        if self.misaligned:
            lines.append(
                "These photos are misaligned with their targets, which trains a model to blur. "
                f"Retake or remove them: {format_paths(self.misaligned)}."
            )
        return "\n".join(lines)


def select_evenly(samples: Sequence[Sample], max_count: int) -> list[Sample]:
    """Return up to `max_count` evenly spaced `samples`, in order."""
    indices = np.linspace(0, len(samples) - 1, min(len(samples), max_count)).astype(int)
    return [samples[index] for index in indices]


def validate_dataset(
    samples: Sequence[Sample],
    load: Callable[[Sample], Triplet],
    progress: Callable[[float], object] | None = None,
) -> DatasetInspection:
    """Decode all `samples` with `load`, and collect their errors and scene descriptors."""

    def inspect_sample(sample: Sample) -> tuple[Descriptors, float]:
        image, target, _ = load(sample)
        shift = estimate_shift(image, target) if sample.path != sample.target else 0.0
        return compute_scene_descriptor(target), shift

    results, errors = map_collecting_errors(inspect_sample, samples, 4, progress)
    misaligned = [sample.path for sample, (_, shift) in results.items() if shift > MAX_SHIFT]
    return DatasetInspection(errors, misaligned, {x: result[0] for x, result in results.items()})


def check_directory_roles(samples: Sequence[Sample]) -> None:
    """Raise DatasetError if a few of `samples` fail to load, or most have swapped roles."""
    checked = select_evenly([sample for sample in samples if sample.shadow], ROLE_SAMPLE_COUNT)
    swapped = [x.path for x in checked if is_pair_swapped(*load_sample(x, color_fit=False)[:2])]
    if len(swapped) > 0.6 * len(checked):
        raise DatasetError(
            f"The targets have the shadows, and the photos have none: {format_paths(swapped)}. "
            "Swap the names of the two directories."
        )
