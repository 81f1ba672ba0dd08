"""Reading texts: python -m benchmarks.text"""

import sys
import tempfile
import tracemalloc
from itertools import pairwise
from pathlib import Path

import arctext
from arctext.loading.network import open_network
from benchmarks.timing import command_seconds, seconds, table
from tests.core.texts import chain, residual_chain, twin_chains

MODELS = ["resnet50", "densenet201", "inception_v3", "efficientnet_b0", "convnext_tiny", "vit_b_16", "swin_t"]


def main():
    texts = {name: open_network(f"torchvision:{name}").architecture.text for name in MODELS}
    rows = []
    for name, text in texts.items():
        (time,) = seconds(lambda text=text: arctext.parse(text).hash, repeats=9)
        rows.append([name, text.count("\n"), f"{len(text):,}", f"{text.count(chr(10)) / time:,.0f}"])
    table(["text", "lines", "bytes", "lines a second"], *rows)

    rows = []
    for make in chain, residual_chain, twin_chains:
        sized = [make(units) for units in (1_000, 10_000, 100_000)]
        times = [seconds(lambda text=text: arctext.parse(text).hash, repeats=2)[0] for text in sized]
        tracemalloc.start()
        arctext.parse(sized[1])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        growth = ", ".join(f"{after / before:.1f}x" for before, after in pairwise(times))
        rows.append([make.__name__, *(f"{time:.3f}" for time in times), growth, f"{peak / 1e7:.1f}"])
    table(["seconds", "1,000 units", "10,000", "100,000", "growth", "kB a unit"], *rows)

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "net.arc")).write_text(texts["resnet50"])
        ours = command_seconds(Path(sys.executable).with_name("arctext"), "hash", path)
    torch = command_seconds(sys.executable, "-c", "import torch")
    print(f"arctext hash: {ours:.2f} s; import torch: {torch:.2f} s; ratio {ours / torch:.2f}")


if __name__ == "__main__":
    main()
