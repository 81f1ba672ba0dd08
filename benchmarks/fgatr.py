"""Whether FGATR-Net's `cpu` search beats chance on MTARSI, with near-copies kept on one side of the split.

    python -m benchmarks.fgatr FOLDER [JOB ...]

A job is a search's seed, or `random`; several processes can each take some. Every job uses the split of seed 0, so no
search sees a test image. Results stay in FOLDER, and the same command resumes. Each call ends with the table so far.
"""

import json
import random
import statistics
import sys
import time
from functools import partial
from pathlib import Path

from arctext.cells.spaces import sample_space
from arctext.fgatr.dataset import Dataset
from arctext.fgatr.presets import SEARCHES, TRAININGS
from arctext.fgatr.procedure import Procedure
from arctext.fgatr.producer import network
from arctext.fgatr.training import fresh_model, train_together
from arctext.fgatr.workers import team
from arctext.files import write_text
from tests.data import data_file

JOBS = ("random", "1", "2", "3")
RANDOM_GENOTYPES, TRIALS, TRAINING_SEEDS = 8, 24, (0, 1)
KINDS = {"random": "random", "final": "searched", "refined": "guided"}


class Bench:
    def __init__(self, folder, workers):
        self.folder, self.workers, self.dataset = folder, workers, Dataset(data_file("mtarsi/mtarsi.zip"))
        parts, side = self.dataset.split(0, data_file("mtarsi/groups.csv")), SEARCHES["cpu"].network_size
        self.train, self.images = parts[0], list(map(workers.keep, self.dataset.load(parts, (3, side, side))))
        self.network = partial(network, settings=SEARCHES["cpu"], classes=len(self.dataset.classes))

    def measure(self, cells):
        """Trains each cell, which come by name, on all the training images, once with each seed."""
        cells = {name: cell for name, cell in cells.items() if not (self.folder / f"{name}.json").exists()}
        runs = [(name, seed) for name in cells for seed in TRAINING_SEEDS]
        models = {run: fresh_model(self.network(cells[run[0]]), self.dataset.classes, run[1]) for run in runs}
        train_together([*models.values()], [seed for _, seed in runs], self.images[0], TRAININGS["cpu"], self.workers)
        for name, cell in cells.items():
            scores = [100 * models[name, seed].score(self.images[1], self.workers.device)[0] for seed in TRAINING_SEEDS]
            result = {"genotype": str(cell), "parameters": self.network(cell).parameters, "accuracies": scores}
            write_text(self.folder / f"{name}.json", json.dumps(result))

    def sample(self):
        chance = random.Random(0)
        self.measure({f"random-{number}": sample_space("darts", chance) for number in range(RANDOM_GENOTYPES)})

    def search(self, seed):
        (folder := self.folder / f"search-{seed}").mkdir(exist_ok=True)
        start, found = time.perf_counter(), {}
        procedure = Procedure(self.dataset, self.train, SEARCHES["cpu"], seed, self.workers, folder)
        for finding in procedure.run(TRIALS, TRAININGS["cpu"], self.network):
            if (stage := finding.provenance["stage"]) in KINDS:
                found[f"{KINDS[stage]}-{seed}"] = finding.cell
                print(f"seed {seed}: {KINDS[stage]} after {time.perf_counter() - start:.0f} s", flush=True)
        self.measure(found)


def report(folder):
    for kind in KINDS.values():
        results = [json.loads(path.read_text()) for path in sorted(folder.glob(f"{kind}-*.json"))]
        means = [statistics.mean(result["accuracies"]) for result in results]
        if len(means) > 1:
            each = ", ".join(f"{mean:.2f} ({result['parameters']:,})" for mean, result in zip(means, results))
            print(f"{kind}: {statistics.mean(means):.2f}, sd {statistics.stdev(means):.2f}: {each}")


def main(folder, *jobs):
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    with team("auto") as workers:
        bench = Bench(folder, workers)
        for job in jobs or JOBS:
            bench.sample() if job == "random" else bench.search(int(job))
    report(folder)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
