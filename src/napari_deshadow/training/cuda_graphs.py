"""Replay a training step as a CUDA graph, since launching its many small kernels idles the GPU."""

from collections import Counter
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from napari_deshadow.datasets.augment import Batch

_WARM_UP_STEPS = 3
"""Eager steps before a capture, in which optimizers allocate state and cuDNN selects kernels."""


class CudaGraphRunner:
    """Runs `update(batches, learning_rate)` through one captured graph per batch shape."""

    def __init__(self, update: Callable[[Sequence[Batch], Tensor], Tensor]) -> None:
        self._update = update
        self._learning_rate = torch.zeros((), device="cuda")
        self._stream = torch.cuda.Stream()
        self._step_counts: Counter[torch.Size] = Counter()
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Sequence[Batch], Tensor]] = {}

    def run_step(self, batches: Sequence[Batch], learning_rate: float) -> Tensor:
        self._learning_rate.fill_(learning_rate)
        shape = batches[0].image.shape
        self._step_counts[shape] += 1
        if shape not in self._graphs:
            inputs = [
                Batch._make([*(x.clone(memory_format=torch.contiguous_format) for x in b[:-1]), 0])
                for b in batches
            ]
            if self._step_counts[shape] <= _WARM_UP_STEPS:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    loss = self._update(inputs, self._learning_rate)
                self._stream.synchronize()
                return loss
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._graphs[shape] = graph, inputs, self._update(inputs, self._learning_rate)
        graph, static_batches, loss = self._graphs[shape]
        for static_batch, batch in zip(static_batches, batches, strict=True):
            torch._foreach_copy_(list(static_batch[:-1]), list(batch[:-1]))
        graph.replay()
        return loss.clone()
