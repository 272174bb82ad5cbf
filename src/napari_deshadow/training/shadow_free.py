"""Check that images without targets are shadow-free, or a model learns to keep their shadows."""

from collections.abc import Callable, Sequence

from napari_deshadow.core.errors import DatasetError
from napari_deshadow.datasets.inspection import select_evenly
from napari_deshadow.datasets.layouts import Sample
from napari_deshadow.datasets.loading import Triplet
from napari_deshadow.io.discovery import format_paths
from napari_deshadow.pipeline.api import detect_shadows

MAX_CHECKED_COUNT = 16
MIN_SHADOW_AREA = 0.03
"""The fraction of an image that must be shadow for it to count as shadowed."""
MAX_SHADOWED_FRACTION = 0.6
"""Of the checked images. Everyday photos stay below it, and photos of shadows exceed it."""


def check_shadow_free(
    samples: Sequence[Sample],
    load: Callable[[Sample], Triplet],
    progress: Callable[[float], object] = lambda _: None,
) -> None:
    """Raise DatasetError if the bundled detector finds shadows in most unpaired `samples`."""
    checked = select_evenly([x for x in samples if x.shadow is None], MAX_CHECKED_COUNT)
    shadowed = []
    for index, sample in enumerate(checked):
        progress(index / len(checked))
        if detect_shadows(load(sample)[1], device="cpu").mean() > MIN_SHADOW_AREA:
            shadowed.append(sample.path)
    if len(shadowed) > MAX_SHADOWED_FRACTION * len(checked):
        raise DatasetError(
            "Photos without targets or masks must be shadow-free, but "
            f"{len(shadowed)} of the {len(checked)} that were checked have shadows: "
            f"{format_paths(shadowed, 4)}. Put them in a directory named shadow, beside their "
            "targets in shadow_free; or give only photos that have no shadows."
        )
