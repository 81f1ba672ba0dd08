"""A long run of the text and input-size fuzzers: python -m tests.benchmarks.fuzz [SEED]"""

import random
import sys
import warnings

from tests.core.fuzz import fuzz_graphs, fuzz_sizes, fuzz_texts, seed_texts


def main():
    warnings.simplefilter("ignore")
    rng = random.Random(int(sys.argv[1]) if sys.argv[1:] else 1)
    print("input sizes:", dict(fuzz_sizes(300_000, rng)), flush=True)
    print("random graphs:", dict(fuzz_graphs(50_000, rng)), flush=True)
    print("damaged texts:", dict(fuzz_texts(seed_texts(), 700_000, rng)))


if __name__ == "__main__":
    main()
