"""A rebuilt module's training step beside the original's: python -m benchmarks.rebuilt"""

import warnings
from itertools import accumulate
from statistics import median

import torch
from torch.profiler import ProfilerActivity, profile

import arctext
from arctext.loading.zoos import zoo_model
from benchmarks.describe import GROUPS
from benchmarks.timing import seconds, table

BATCH = 2
PAIRS = 9


def step(model, x):
    model.zero_grad()
    result = model(x)
    sum(part.sum() for part in (result if isinstance(result, tuple) else [result])).backward()


def peak_bytes(model, x):
    """The most that torch's allocator holds during a step, beyond the weights."""
    model.zero_grad()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step(model, x)
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


def compare(name):
    model, size = zoo_model("torchvision", name)
    x = torch.randn(BATCH, *size)
    rebuilt = arctext.build(arctext.describe(model, x, training=True), arctext.weights(model, x, training=True))
    memory = [peak_bytes(network, x) for network in (model, rebuilt)]
    pairs = [seconds(lambda: step(model, x), lambda: step(rebuilt, x), repeats=1) for _ in range(PAIRS)]
    time = median(ours / original for original, ours in pairs)
    return name, f"{min(pairs)[0] * 1e3:.0f}", f"{time:.2f}x", f"{memory[0] / 1e6:.0f}", f"{memory[1] / memory[0]:.2f}x"


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    table(["model", "original ms", "rebuilt", "original MB", "rebuilt"], *map(compare, GROUPS["convolutional"]))


if __name__ == "__main__":
    main()
