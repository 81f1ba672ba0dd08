"""A whole search on a data set's training images: the paper's stages, and then the guided one if it is asked for."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from arctext.architecture import Architecture
from arctext.cells import Cell
from arctext.errors import ArcTextError
from arctext.fgatr.dataset import Dataset, Sample, choose, without
from arctext.fgatr.images import Labelled
from arctext.fgatr.presets import Search, Training
from arctext.fgatr.search import LEFT, Finding, Searcher
from arctext.fgatr.workers import Team

VALIDATION_SHARE = 0.25  # of the training images, in the guided stage


def began_in_first_release(folder: Path, workers: Team) -> bool:
    """Whether the folder holds a search whose stages do not pass their weights on."""
    checkpoint = workers.read(folder)
    return checkpoint is not None and LEFT not in checkpoint


class Procedure:
    def __init__(
        self, dataset: Dataset, train: Sequence[Sample], settings: Search, seed: int, workers: Team, folder: Path
    ) -> None:
        self.dataset, self.train, self.settings, self.seed, self.workers = dataset, train, settings, seed, workers
        subset = choose(train, settings.share, seed, {})
        second = choose(subset, 0.5, seed + 1, dataset.groups if settings.grouped else {})
        first = sorted(without(subset, second), key=lambda sample: sample.name)
        # Every image is decoded, so that a corrupt one is named now and not after the search.
        others = without(dataset.samples, subset)
        halves = dataset.load([first, second, others], (3, settings.size, settings.size))[:2]
        classes, fingerprint = len(dataset.classes), dataset.identify(first, second)
        self.searcher = Searcher(settings, list(map(workers.keep, halves)), classes, seed, workers, folder, fingerprint)

    def run(self, trials: int, training: Training, network: Callable[[Cell], Architecture]) -> Iterator[Finding]:
        """`network` makes a genotype's network, and `training` says how the guided stage's `trials` train it."""
        if not trials:
            yield from self.searcher.run()
            return
        from arctext.fgatr.refinement import Refiner  # before the search, since it needs another extra

        refiner, emitted = Refiner(self.searcher, self._trial_images(), training, network), []
        for finding in self.searcher.run():
            emitted.append(finding.cell)
            yield finding
        yield from refiner.run(emitted, trials)

    def _trial_images(self) -> list[Labelled]:
        """Those that a trial trains on, and those that judge it."""
        validation = choose(self.train, VALIDATION_SHARE, self.seed + 2, self.dataset.groups)
        if not validation:
            raise ArcTextError("there are too few images or groups to keep a quarter of them for judging the trials")
        side = self.settings.network_size
        parts = self.dataset.load([without(self.train, validation), validation], (3, side, side))
        return list(map(self.workers.keep, parts))
