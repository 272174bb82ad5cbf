"""Bring the contents of older model files and checkpoints to the current format, at load."""

from typing import Any

import torch
from torch import Tensor

FORMAT_VERSION = 3
READABLE_VERSIONS = [str(version) for version in range(1, FORMAT_VERSION + 1)]
_MAX_TRAILING_ZEROS = 256
"""No complete format 1 file ends in this many zeros."""


def migrate_metadata(metadata: dict[str, Any], version: str) -> dict[str, Any]:
    """Return `metadata` in the current format. Format 2 lacks only keys that have defaults."""
    if version == "1" and "config" in metadata:
        metadata["config"]["encoder"] = "resnet18"
        metadata.get("recipe", {}).pop("encoder", None)  # the source of a new detector's weights
    return metadata


def is_intact(tensors: dict[str, Tensor], version: str, checksum_matches: bool) -> bool:
    """Format 1 has no checksum, but a truncated copy ends in zeros; `tensors` keep file order."""
    if version != "1":
        return checksum_matches
    last = [tensor.flatten().float() for tensor in list(tensors.values())[-4:]]
    return bool(last and torch.cat(last)[-_MAX_TRAILING_ZEROS:].any())
