"""Describes seeded training scripts, and compares with running them: python -m benchmarks.scripts [COUNT]"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch

import arctext.loading.open_model  # noqa: F401
from tests.loading.random_scripts import outcome

if __name__ == "__main__":
    torch.optim.SGD([torch.zeros(1)], 0.1)  # its first use imports much, which the forks then share
    counts = Counter()
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 400):
        with tempfile.TemporaryDirectory() as folder:
            result = outcome(seed, Path(folder))
        if result not in ("hash", "needs the data"):
            print(f"seed {seed}: {result}", flush=True)
        counts[result.partition("\n")[0]] += 1
    print(dict(counts))
