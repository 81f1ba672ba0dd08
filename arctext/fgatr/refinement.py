"""The optional last stage: a guided search that starts from the emitted genotypes and trains each one briefly.

A supernet judges an operation while all the others stand beside it. This stage judges whole networks, as they train.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import cast

from arctext import cells
from arctext.architecture import Architecture
from arctext.cells import Cell
from arctext.cells.darts import DartsCell
from arctext.fgatr.gradients import check_gradients
from arctext.fgatr.images import Labelled
from arctext.fgatr.presets import Training
from arctext.fgatr.search import Finding, Searcher
from arctext.fgatr.training import fresh_model, train_together
from arctext.fgatr.workers import seed_for
from arctext.mining import Search
from arctext.mining.candidates import Space

ROUND = 4  # trials that are proposed together, and that a GPU trains at once


def starting_cells(emitted: Sequence[Cell], count: int) -> list[Cell]:
    """The last genotype, and others evenly spaced back through the search. They are too alike for more than a round."""
    distinct = list(dict.fromkeys(reversed(emitted)))
    return distinct[:: max(1, len(distinct) // count)][:count]


class Refiner:
    """Carries on from a finished `searcher`, in its checkpoint. `images` are those to train on and to validate on."""

    def __init__(
        self,
        searcher: Searcher,
        images: Sequence[Labelled],
        training: Training,
        network: Callable[[Cell], Architecture],
    ) -> None:
        self.searcher, self.images, self.network = searcher, images, network
        self.training = replace(training, epochs=searcher.settings.trial_epochs)
        self.log: list[tuple[str, float, float]] = searcher.checkpoint.setdefault("trials", [])
        self.checked = False

    def run(self, emitted: Sequence[Cell], trials: int) -> Iterator[Finding]:
        """Each trial, and then the one that is chosen. The loss guides, since it is less noisy than the accuracy."""
        searcher, settings, team = self.searcher, self.searcher.settings, self.searcher.team
        skeleton = {"channels": settings.network_channels, "input_size": settings.network_size, "stem": "fgatr"}
        search = Search(Space("darts", skeleton, self.network), seed=seed_for(searcher.seed, "trials"), minimise=True)
        findings: list[Finding] = []
        with team.progress(trials) as bar:
            for first in range(0, trials, ROUND):
                count = min(ROUND, trials - first)
                bar.set_description_str(f"trials {first + 1} to {first + count} of {trials}")
                planned = [] if first else starting_cells(emitted, count)
                planned += search.ask(count - len(planned))
                if len(self.log) == first:
                    self.log += self._train(team.agreed(list(map(str, planned))), first)
                    team.save(searcher.folder, searcher.checkpoint)
                for number, (notation, accuracy, loss) in enumerate(self.log[first : first + count], first + 1):
                    cell = cast(DartsCell, cells.parse(notation))
                    search.tell(cell, loss)
                    findings.append(Finding(cell, accuracy, {"stage": "trial", "trial": number}, loss))
                    yield findings[-1]
                bar.update(count)
        best = team.agreed([finding.cell for finding in findings].index(search.recommended.candidate))
        yield replace(findings[best], provenance={"stage": "refined", "trial": best + 1})

    def _train(self, notations: Sequence[str], first: int) -> list[tuple[str, float, float]]:
        """Each genotype with its accuracy and its loss on the validation images. The loss is NaN if it diverged."""
        team, classes = self.searcher.team, list(map(str, range(self.searcher.classes)))
        seeds = [seed_for(self.searcher.seed, "trial", first + index) for index in range(len(notations))]
        models = [fresh_model(self.network(cells.parse(each)), classes, seed) for each, seed in zip(notations, seeds)]
        if not self.checked:
            check_gradients(models[0], models[0].size, team.device)
            self.checked = True
        training, validation = self.images
        train_together(models, seeds, training, self.training, team)
        return team.agreed([(each, *model.score(validation, team.device)) for each, model in zip(notations, models)])
