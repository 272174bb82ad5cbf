"""Distributed training under ``torchrun``. Without its variables there is a single rank."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import distributed

from napari_deshadow.models.devices import select_device


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0, which validates and writes the files."""
        return self.rank == 0

    def reduce_max(self, *values: float) -> list[float]:
        """Return the maximum of each value over the ranks. This is also a barrier."""
        if self.world_size == 1:
            return list(values)
        tensor = torch.tensor(values, device=self.device)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()


@contextmanager
def open_distributed_context(device: str) -> Iterator[DistributedContext]:
    selected_device = select_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext(selected_device)
        return
    if selected_device.type == "cuda":
        selected_device = select_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(selected_device)
    # The timeout covers validation, which only rank 0 runs.
    use_nccl = (
        selected_device.type == "cuda" and distributed.is_nccl_available()
    )  # Windows has no NCCL
    distributed.init_process_group("nccl" if use_nccl else "gloo", timeout=timedelta(hours=2))
    try:
        yield DistributedContext(
            selected_device, distributed.get_rank(), distributed.get_world_size()
        )
    finally:
        distributed.destroy_process_group()
