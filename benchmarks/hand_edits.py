"""Hand edits of texts, built with the old weights: python -m benchmarks.hand_edits [COUNT [FIRST_SEED]]"""

import sys
import tempfile
from pathlib import Path

from tests.learned.hand_edits import outcomes


def main(count=500, first_seed=1000):
    with tempfile.TemporaryDirectory() as folder:
        for (way, outcome), times in sorted(outcomes(count, Path(folder), first_seed).items()):
            print(f"{way}: {times} {outcome}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
