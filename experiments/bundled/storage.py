"""The files of a rebuild: banks, and the checkpoint of each stage."""

import time
from pathlib import Path

import numpy as np
import torch
from images import map_threads
from torch import Tensor

from napari_deshadow.core.atomic import write_atomically
from napari_deshadow.models import store
from napari_deshadow.models.model import Model

_CHUNK_BYTES = 2**26


def log_message(message: str) -> None:
    print(time.strftime("%H:%M:%S"), message, flush=True)


def wait_for_file(path: Path) -> Path:
    """Return `path` once another process has written it."""
    if not path.exists():
        log_message(f"Waiting for {path}")
    while not path.exists():
        time.sleep(0.2)
    return path


def _split_into_chunks(bank: Tensor) -> list[slice]:
    step = max(1, _CHUNK_BYTES // bank[0].nbytes)
    return [slice(start, start + step) for start in range(0, len(bank), step)]


def save_bank(bank: Tensor, path: Path) -> None:
    with write_atomically(path) as temporary:
        array = np.lib.format.open_memmap(temporary, "w+", np.uint8, tuple(bank.shape))
        mapped = torch.from_numpy(array)
        map_threads(lambda rows: mapped[rows].copy_(bank[rows].cpu()), _split_into_chunks(bank))
    log_message(f"{path.stem}: {len(bank)} samples")


def load_bank(path: Path, device: torch.device) -> Tensor:
    """Memory-map the bank on a CPU, or upload it through pinned memory."""
    mapped = torch.from_numpy(np.load(path, mmap_mode="c"))
    if device.type == "cpu":
        return mapped
    bank = torch.empty_like(mapped, device=device)
    map_threads(lambda rows: bank[rows].copy_(mapped[rows].pin_memory()), _split_into_chunks(bank))
    return bank


def load_stage(model: Model, path: Path) -> float:
    """Load a stage's weights into `model`, and return the seconds that it has trained for."""
    tensors, metadata = store.read_tensors(path, "stage")
    unexpected = model.load_state_dict(tensors, strict=False).unexpected_keys
    if unexpected:
        raise ValueError(f"{path} has tensors that the model lacks: {unexpected}")
    return metadata["seconds"]


def save_stage(tensors: dict[str, Tensor], path: Path, seconds: float) -> None:
    halves = {name: tensor.half() for name, tensor in tensors.items()}
    store.write_tensors(path, "stage", halves, seconds=seconds)
