"""Choose the validation samples, and the training samples that would leak into a scored split."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress

import numpy as np

from napari_deshadow.core.errors import DatasetError
from napari_deshadow.datasets.layouts import Dataset, Sample
from napari_deshadow.datasets.loading import Triplet
from napari_deshadow.datasets.provenance import hash_file
from napari_deshadow.datasets.scenes import (
    Descriptors,
    compute_scene_descriptor,
    match_scenes,
    select_holdout,
)
from napari_deshadow.io.discovery import format_paths


def _find_test_copies(samples: Sequence[Sample], datasets: Sequence[Dataset]) -> list[Sample]:
    """Return the `samples` whose photo is byte-identical to a test photo or target."""
    test_samples = [x for dataset in datasets for x in dataset.splits.get("test", [])]
    sizes = {sample.path.stat().st_size for sample in samples}
    paths = {path for x in test_samples for path in (x.path, x.target)}
    hashes = {hash_file(x) for x in paths if x.exists() and x.stat().st_size in sizes}
    return [sample for sample in samples if hashes and hash_file(sample.path) in hashes]


def plan_holdout(
    datasets: Sequence[Dataset],
    descriptors: Mapping[Sample, Descriptors],
    load: Callable[[Sample], Triplet],
    log_message: Callable[[str], object],
) -> tuple[list[str], list[list[str]]]:
    """Return the names to hold out of the first dataset, and the names to exclude from each."""
    splits = [dataset.splits["train"] for dataset in datasets]
    validation, holdout = datasets[0].splits.get("validation", []), []

    def stack_descriptors(samples: Sequence[Sample]) -> Descriptors:
        return np.stack([descriptors[sample] for sample in samples])

    guarantee = "No training image shows their scenes."
    if not validation:
        indices = select_holdout(scenes := stack_descriptors(splits[0]))
        if splits[0][0].is_mask_only and match_scenes(scenes, scenes[indices]).all():
            # Photos of one scene share no label unless their masks match, so compare those.
            masks = {x: compute_scene_descriptor(np.dstack([load(x)[2]] * 3)) for x in splits[0]}
            descriptors = {**descriptors, **masks}
            indices = select_holdout(stack_descriptors(splits[0]))
            guarantee = "All photos show one scene, so the scores apply only to that scene."
        validation = holdout = [splits[0][index] for index in indices]
    references = stack_descriptors(validation)
    leaks = [set(compress(x, match_scenes(stack_descriptors(x), references))) for x in splits]
    if not holdout and leaks[0]:  # the user's own division of the main dataset stands
        log_message(
            f"{len(leaks[0])} of {len(splits[0])} training samples show a scene of the validation "
            "split, so the validation scores are optimistic."
        )
        leaks[0] = set()
    for split, split_leaks in zip(splits, leaks, strict=True):
        split_leaks.update(_find_test_copies(split, datasets))
    if leaks[0].issuperset(splits[0]):
        raise DatasetError(
            f"Every training image in {datasets[0].root} shows one scene or is a copy of a test "
            "image, so a hold-out for validation leaves none to train on. Add another scene, or "
            "a validation directory."
        )
    leaks[0].difference_update(holdout)
    if holdout:
        log_message(f"Holding out {len(holdout)} of {len(splits[0])} for validation. {guarantee}")
    if paths := sorted(sample.path for split_leaks in leaks for sample in split_leaks):
        log_message(
            f"Not training on {len(paths)} that show a validation scene or are copies of test "
            f"images: {format_paths(paths)}."
        )
    return [x.name for x in holdout], [sorted(x.name for x in samples) for samples in leaks]
