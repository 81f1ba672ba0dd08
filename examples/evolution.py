"""Regularised evolution on the NAS-Bench-201 table, and how many trainings the cell hash saves it.

    python examples/evolution.py nb201.csv.gz

The table needs the columns `arch`, `cifar10_valid` and `cifar10_test`. Looking a cell up stands for training it.
"""

import random
import statistics
import sys
from collections import deque
from collections.abc import Callable

from arctext import cells
from arctext.cells.lists import read_cells
from arctext.cells.nb201 import NasBench201Cell
from arctext.cells.operations import NASBENCH201

POPULATION, TOURNAMENT, CANDIDATES, RUNS = 20, 5, 500, 20
Scores = dict[str, tuple[float, float]]  # by notation: validation and test accuracy


def evolve(scores: Scores, identify: Callable[[cells.Cell], str], seed: int) -> tuple[int, float]:
    """How many trainings the search needed, and the test accuracy of the cell that was best on validation."""
    chance, operations = random.Random(seed), list(NASBENCH201)
    trained: Scores = {}
    population: deque[tuple[float, NasBench201Cell]] = deque(maxlen=POPULATION)  # the oldest drops out
    for _ in range(CANDIDATES):
        if len(population) < POPULATION:
            edges = chance.choices(operations, k=6)
        else:
            _, parent = max(chance.sample(population, TOURNAMENT), key=lambda member: member[0])
            edges, mutated = list(parent.ops), chance.randrange(6)
            edges[mutated] = chance.choice([name for name in operations if name != edges[mutated]])
        cell = NasBench201Cell(edges)
        if (key := identify(cell)) not in trained:
            trained[key] = scores[str(cell)]
        population.append((trained[key][0], cell))
    return len(trained), max(trained.values())[1]


def main(path: str) -> None:
    rows = [row.values for row in read_cells(path).table.rows]
    scores = {row["arch"]: (float(row["cifar10_valid"]), float(row["cifar10_test"])) for row in rows}
    for name, identify in ("notation", str), ("cell hash", lambda cell: cell.hash):
        trainings, accuracy = map(statistics.mean, zip(*(evolve(scores, identify, seed) for seed in range(RUNS))))
        print(f"remembering by {name}: {trainings:.1f} trainings for {CANDIDATES} candidates, accuracy {accuracy:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
