"""Several small trainings on one GPU at once, each on a stream of its own. One alone leaves most of the GPU idle.

The jobs are threads of which only one runs at a time. It hands over to the next before each replayed step.
"""

import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch

from arctext.fgatr import replay


class Turns:
    """A lock that serves in the order of asking."""

    def __init__(self):
        self.guard, self.waiting = threading.Lock(), deque()

    def take(self):
        with self.guard:
            self.waiting.append(own := threading.Event())
            self.waiting[0].set()
        own.wait()

    def give(self):
        with self.guard:
            self.waiting.popleft()
            if self.waiting:
                self.waiting[0].set()


def side_by_side(jobs, count):
    """The results of the jobs, which are functions without arguments. On a CPU they run one after another."""
    if not torch.cuda.is_available():
        return [job() for job in jobs]
    turns, call = Turns(), replay.Replayed.__call__

    def handing_over(self, *arguments):
        turns.give()
        turns.take()
        return call(self, *arguments)

    def run(job):
        turns.take()
        try:
            return job()
        finally:
            turns.give()

    torch.cuda.synchronize()
    with (
        mock.patch.object(replay.Replayed, "__call__", handing_over),
        mock.patch.object(replay, "_capture_stream", torch.cuda.current_stream),
        ThreadPoolExecutor(count, initializer=lambda: torch.cuda.set_stream(torch.cuda.Stream())) as threads,
    ):
        return list(threads.map(run, jobs))
