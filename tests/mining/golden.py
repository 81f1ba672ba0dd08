"""Writes the golden corpus of the current format: `python -m tests.mining.golden`. Never rewrite a released one."""

from pathlib import Path

from arctext.mining import Corpus
from arctext.mining.database import FORMAT
from tests.mining.networks import bottleneck, excited, inverted, plain, stack

FOLDER = Path(__file__).parents[1] / "golden"


def main():
    path = FOLDER / f"corpus-{FORMAT}.db"
    path.unlink(missing_ok=True)
    with Corpus(path) as corpus:
        corpus.add(stack(bottleneck), "bottleneck", "first", {"accuracy": 90.0, "latency": 2.5})
        corpus.add(stack(bottleneck), "bottleneck again", "second", {"accuracy": 91.0})
        corpus.add(stack(bottleneck, bottleneck), "deeper", "first", {"accuracy": 92.0})
        corpus.add(stack(inverted, excited), "mobile", "first")
        corpus.add(stack(plain, plain), "plain", "first", {"accuracy": 80.0})


if __name__ == "__main__":
    main()
