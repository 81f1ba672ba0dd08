"""Independent work side by side on a GPU: the kernels of one branch, or of one small network, do not fill it."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor

LANES = 8


@cache
def _streams(device: torch.device) -> list[torch.cuda.Stream]:
    return [torch.cuda.Stream(device) for _ in range(LANES)]


class Lanes:
    """While a CUDA graph is captured, each `run` takes another stream, and so does its backward pass.

    Outside a graph, launching the kernels takes longer than running them, so `run` is a plain call.
    """

    def __init__(self, device: torch.device) -> None:
        captures = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        self.streams, self.runs = _streams(device) if captures else [], 0

    def run(self, branch: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """The result may be used only after `join`."""
        if not self.streams:
            return branch(*inputs)
        stream, main = self.streams[self.runs % len(self.streams)], torch.cuda.current_stream()
        self.runs += 1
        stream.wait_stream(main)
        for tensor in inputs:
            tensor.record_stream(stream)  # or its memory could be reused while the backward pass still reads it
        with torch.cuda.stream(stream):
            return branch(*inputs)

    def join(self) -> None:
        for stream in self.streams[: self.runs]:
            torch.cuda.current_stream().wait_stream(stream)


def interleave(jobs: Sequence[Iterator[object]], device: torch.device) -> None:
    """Runs each job to its end. On a GPU they take turns to queue a step, each on a stream of its own."""
    if device.type != "cuda":
        for job in jobs:
            deque(job, maxlen=0)
        return
    torch.cuda.synchronize()
    waiting = deque((job, torch.cuda.Stream()) for job in jobs)
    while waiting:
        job, stream = waiting.popleft()
        with torch.cuda.stream(stream), suppress(StopIteration):
            next(job)
            waiting.append((job, stream))
    torch.cuda.synchronize()
