"""Ports and comparisons that running decides: python -m benchmarks.porting bugs|misses|programs|speed [FIRST COUNT]

The seeds begin where the tests' own end.
"""

import random
import sys
import time
import warnings

import torch

import arctext
from tests.porting import near_misses, planted_bugs
from tests.simplifying import programs as respelt


def bugs(first=1_000, count=200):
    held, missed = planted_bugs.judge_all(range(first, first + count))
    print(f"{count} bugs of {len(planted_bugs.KINDS)} kinds: {dict(held)}; missed: {dict(missed)}")


def misses(first=1_000, count=2_000):
    print(dict(near_misses.judge_all(range(first, first + count))))


def programs(first=1_000, count=10_000):
    refused = []
    for seed in range(first, first + count):
        torch.manual_seed(seed)
        steps = respelt.random_steps(random.Random(seed))
        source, target = (respelt.Program(steps, 2 * seed + side).double() for side in (0, 1))
        for tensor in source.state_dict().values():
            tensor.add_(torch.rand(tensor.shape).mul(0.5).to(tensor.dtype))
        if not respelt.ports(source, target, torch.randn(3, *respelt.SIZE, dtype=torch.float64)):
            refused.append(seed)
    print(f"{count - len(refused)} of {count} port; refused: {refused}")


def speed(repeats=3):
    """GPT-2's size, between transformers' fused attention and its attention by hand."""
    from transformers import GPT2Config, GPT2LMHeadModel

    source, target = (GPT2LMHeadModel(GPT2Config(attn_implementation=kind)).eval() for kind in ("sdpa", "eager"))
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        report = arctext.port(source, target, torch.randint(50_000, (1, 64)))
        times.append(time.perf_counter() - start)
    print(f"first {times[0]:.1f} s, least {min(times):.1f} s of wall time; sizes {report.sizes}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    part, *numbers = sys.argv[1:] or sys.exit(__doc__)
    {"bugs": bugs, "misses": misses, "programs": programs, "speed": speed}[part](*map(int, numbers))
