"""Group samples by scene, so that training and validation share none."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from napari_deshadow.datasets.pairs import Pixels

Descriptors = NDArray[np.float32]

SAME_SCENE_SIMILARITY = 0.8
"""Two images show the same scene if the dot product of their descriptors exceeds this."""
HOLDOUT_FRACTION = 0.15
MAX_HOLDOUT_COUNT = 100
_BLOCK_SIZE = 512


def compute_scene_descriptor(target: Pixels) -> Descriptors:
    """Return the high-pass thumbnail of `target` as a unit vector, which ignores exposure."""
    small = cv2.resize(target, (24, 24), interpolation=cv2.INTER_AREA).mean(-1, dtype=np.float32)
    detail = (small - cv2.blur(small, (7, 7))).ravel() + np.float32(1e-3)
    return np.asarray(detail / np.linalg.norm(detail))


def match_scenes(descriptors: Descriptors, references: Descriptors) -> NDArray[np.bool_]:
    """Return, for each row of `descriptors`, whether a row of `references` is the same scene."""
    blocks = np.array_split(descriptors, len(descriptors) // _BLOCK_SIZE + 1)
    return np.concatenate([(x @ references.T > SAME_SCENE_SIMILARITY).any(1) for x in blocks])


def _group_scenes(descriptors: Descriptors) -> list[list[int]]:
    """Return the row indices of each connected component of the same-scene relation."""
    unique, inverse = np.unique(descriptors, axis=0, return_inverse=True)
    components = DisjointSet(range(len(unique)))
    for start in range(0, len(unique), _BLOCK_SIZE):
        similarity = unique[start : start + _BLOCK_SIZE] @ unique[: start + _BLOCK_SIZE].T
        for row, column in np.argwhere(similarity > SAME_SCENE_SIMILARITY):
            components.merge(start + int(row), int(column))
    groups: dict[int, list[int]] = {}
    for index, unique_index in enumerate(inverse):
        groups.setdefault(components[int(unique_index)], []).append(index)
    return list(groups.values())


def select_holdout(descriptors: Descriptors) -> list[int]:
    """Return the sorted row indices to validate on: whole scenes, about `HOLDOUT_FRACTION`.

    If all rows are connected, as the frames of a pan are, return the most atypical row and its
    nearest matches. The caller must then exclude the other rows that match those.
    """
    target_count = min(max(1, round(HOLDOUT_FRACTION * len(descriptors))), MAX_HOLDOUT_COUNT)
    groups = _group_scenes(descriptors)
    if len(groups) == 1:
        similarity = descriptors @ descriptors[np.argmin(descriptors @ descriptors.mean(0))]
        nearest = np.argsort(-similarity, kind="stable")[:target_count]
        return sorted(nearest[similarity[nearest] > SAME_SCENE_SIMILARITY].tolist())
    shuffled = [groups[index] for index in np.random.default_rng(0).permutation(len(groups))]
    holdout: list[int] = []
    for group in sorted(shuffled, key=lambda group: max(len(group), target_count))[:-1]:
        fits = not holdout or len(holdout) + len(group) <= 2 * target_count
        if len(holdout) < target_count and fits:
            holdout += group
    return sorted(holdout)
