"""Replaying a training step as a CUDA graph, which launches its thousands of small kernels in one call."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

PLAIN_CALLS = 2  # in which cuDNN picks its kernels and the optimisers make their state

Step = Callable[..., Tensor]


@cache
def _spare_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def _capture_stream() -> torch.cuda.Stream:
    """The default stream cannot capture. Graphs of one stream share cuBLAS's workspace, so they must not overlap."""
    current = torch.cuda.current_stream()
    return _spare_stream() if current == torch.cuda.default_stream() else current


class Replayed:
    """A step on tensors of fixed shapes. Each call runs it exactly once: plainly at first, and then as a graph.

    A result lasts until the next call of any step that shares `pool`. `step` must not refer to the object that holds
    this one: the cycle would keep the graph's memory, and the collector could destroy it during another capture.
    """

    def __init__(self, step: Step, pool: Any = None) -> None:
        self.step, self.pool, self.calls = step, pool, 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *arguments: Tensor) -> Tensor:
        self.calls += 1
        if self.calls <= PLAIN_CALLS:
            return self._run_plainly(*arguments)
        graph = self.graph or self._capture(*arguments)
        for kept, argument in zip(self.arguments, arguments, strict=True):
            kept.copy_(argument)
        graph.replay()
        return self.result

    def _run_plainly(self, *arguments: Tensor) -> Tensor:
        stream = _capture_stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            result = self.step(*arguments)
        torch.cuda.current_stream().wait_stream(stream)
        return result

    def _capture(self, *arguments: Tensor) -> torch.cuda.CUDAGraph:
        self.arguments, self.graph = [argument.clone() for argument in arguments], torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, self.pool, _capture_stream()):
            self.result = self.step(*self.arguments)
        return self.graph
