"""A long run of the fuzzers: python -m benchmarks.fuzz [SEED]"""

import random
import sys
import tempfile
import warnings
from pathlib import Path

from tests.core.fuzz import fuzz_graphs, fuzz_sizes, fuzz_texts, seed_texts
from tests.formats.fuzz import fuzz_files, keras_seeds, onnx_seeds
from tests.sizes.fuzz import fuzz_formulas


def main():
    warnings.simplefilter("ignore")
    rng = random.Random(int(sys.argv[1]) if sys.argv[1:] else 1)
    print("input sizes:", dict(fuzz_sizes(300_000, rng)), flush=True)
    print("random graphs:", dict(fuzz_graphs(50_000, rng)), flush=True)
    print("damaged texts:", dict(fuzz_texts(seed_texts(), 700_000, rng)), flush=True)
    print("formulas and conditions:", dict(fuzz_formulas(8_000, rng)), flush=True)
    with tempfile.TemporaryDirectory() as name:
        for kind, seeds, count in ("ONNX", onnx_seeds, 2_500), ("Keras", keras_seeds, 1_300):
            print(f"damaged {kind} files:", dict(fuzz_files(seeds(Path(name)), count, rng, Path(name))), flush=True)


if __name__ == "__main__":
    main()
