"""A search step's time and peak memory beside the plain supernet's: python -m benchmarks.supernet [SIZE BATCH]

A step updates the architecture and then the weights. On a CPU each measurement has a process of its own, and the two
supernets take turns, so that a drift in the machine's speed meets both. With OMP_NUM_THREADS=1 the time is CPU
time, which other programs disturb least.
"""

import gc
import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import torch

from arctext.fgatr.bilevel import Bilevel
from arctext.fgatr.presets import SEARCHES
from arctext.fgatr.pruning import SHAPE
from arctext.fgatr.workers import team
from benchmarks.plain_supernet import plain_step

GPU = torch.cuda.is_available()
ROUNDS = 1 if GPU else 3


def median_seconds(step):
    times = []
    for _ in range(7 if GPU else 3):
        start = time.perf_counter()
        step()
        if GPU:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def plain(blocks, candidates, size, batch):
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        return median_seconds(plain_step(blocks, candidates, size, batch, "cuda" if GPU else "cpu"))


def fast(blocks, candidates, size, batch):
    alive = (torch.arange(SHAPE[-1]) < candidates).expand(SHAPE).clone()
    with team("auto") as workers:
        learner = Bilevel(1e-3 * torch.randn(SHAPE), alive, blocks, 20, SEARCHES["paper"], workers)
        pixels = torch.randint(256, (batch, 3, size, size), dtype=torch.uint8, device=workers.device)
        labels = torch.randint(20, (batch,), device=workers.device)
        turns = torch.rand(3, batch, device=workers.device) < 0.5

        def step():
            learner.update_architecture(pixels, labels, turns)
            learner.update_weights(pixels, labels, turns)

        return median_seconds(step)


def with_peak_memory(function, *shape):
    if not GPU and torch.get_num_threads() == 1:
        time.perf_counter = time.process_time  # for both supernets
    if GPU:
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    seconds = function(*shape)
    peak = torch.cuda.max_memory_reserved() if GPU else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return seconds, peak / 2**20


def main(size=156, batch=12):
    print(f"{size} px, batch {batch},", torch.cuda.get_device_name() if GPU else f"{torch.get_num_threads()} thread(s)")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=None if GPU else 1) as pool:
        for blocks, candidates in (5, 8), (10, 3):
            rounds = [
                [pool.submit(with_peak_memory, net, blocks, candidates, size, batch).result() for net in (plain, fast)]
                for _ in range(ROUNDS)
            ]
            (before, before_peak), (after, after_peak) = (map(statistics.median, zip(*runs)) for runs in zip(*rounds))
            each = ", ".join(f"{slow[0] / quick[0]:.2f}" for slow, quick in rounds)
            print(
                f"{blocks} blocks, {candidates} candidates: plain {before:.3f} s and {before_peak:,.0f} MiB, "
                f"ours {after:.3f} s and {after_peak:,.0f} MiB: {before / after:.2f}x (rounds: {each})",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
