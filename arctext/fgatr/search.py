"""The paper's Algorithm 1.

Every epoch adds its architecture parameters and accuracy to a log, and every decision is a function of that log.
A resumed search therefore runs the same code from the top, and trains only the epochs that the log lacks.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arctext.cells.darts import DartsCell
from arctext.errors import ArcTextError
from arctext.fgatr.augmentation import draw_turns
from arctext.fgatr.bilevel import Bilevel
from arctext.fgatr.gradients import check_gradients
from arctext.fgatr.images import Labelled
from arctext.fgatr.presets import Search
from arctext.fgatr.pruning import SHAPE, decode, mixture, prune
from arctext.fgatr.workers import Team, seed_for

GREEDY, EXPLORING, SEARCHED = "greedy", "epsilon-greedy", "searched"
LEFT = "left"  # in a checkpoint: the weights that finished stages leave to later ones


@dataclass(frozen=True)
class Finding:
    """A genotype, the accuracy of the supernet or the trial that gave it, and its place in the search."""

    cell: DartsCell
    accuracy: float
    provenance: dict[str, Any]
    loss: float = math.nan  # of a trial alone


@dataclass(frozen=True)
class Stage:
    """A run of epochs on one supernet."""

    name: str
    phase: int
    weight_epochs: int
    joint_epochs: int

    @property
    def epochs(self) -> int:
        return self.weight_epochs + self.joint_epochs


class Searcher:
    def __init__(
        self,
        settings: Search,
        halves: list[Labelled],
        classes: int,
        seed: int,
        team: Team,
        folder: Path,
        fingerprint: str,
    ) -> None:
        self.classes, self.seed, self.team, self.folder, self.halves = classes, seed, team, folder, halves
        fewest = min(map(len, halves))
        self.settings = replace(settings, batch=team.batch_size(fewest, settings.batch))
        self.steps = fewest // self.settings.batch
        self.checkpoint = team.restore(folder, fingerprint)
        if settings.inherits:
            self.checkpoint.setdefault(LEFT, {})
        self.checked = False
        self.logged = 0  # how much of the log this process has gone through
        self.history: list[tuple[int, Tensor]] = []  # the phase and the mixture of each epoch

    def run(self) -> Iterator[Finding]:
        settings, last = self.settings, len(self.settings.blocks)
        alpha = 1e-3 * torch.randn(SHAPE, generator=torch.Generator().manual_seed(seed_for(self.seed, "alpha")))
        alive = torch.ones(SHAPE, dtype=torch.bool)
        chosen = ""
        with self.team.progress(self._work()) as self.bar:
            for phase in range(1, last + 1):
                stage = Stage("search", phase, settings.weight_epochs, settings.joint_epochs)
                epochs = self._epochs(stage, alpha, alive, inherited=chosen, left=SEARCHED)
                for epoch, (alpha, accuracy) in enumerate(epochs, 1):
                    self.history.append((phase, mixture(alpha, alive)))
                    if epoch > stage.weight_epochs:
                        yield Finding(decode(alpha, alive), accuracy, _place("search", phase, epoch, chosen or None))
                if phase < last:
                    chosen, alive = yield from self._judge(phase, alpha, alive)
        # The last, greedy, pruning leaves each edge its strongest candidate, which is what decoding does.
        yield Finding(decode(alpha, alive), accuracy, _place("final", last, epoch, GREEDY))

    def _judge(self, phase: int, alpha: Tensor, alive: Tensor) -> Generator[Finding, None, tuple[str, Tensor]]:
        """The potentiality judgment: heats both pruned supernets alike, and keeps the more accurate."""
        count = self.settings.pruned[phase - 1]
        epsilon = self.settings.epsilon * self.settings.epsilon_decay ** (phase - 1)
        candidates = {
            GREEDY: prune(alpha, alive, count),
            EXPLORING: prune(alpha, alive, count, epsilon, seed_for(self.seed, "prune", phase)),
        }
        stage = Stage("heating", phase, self.settings.heating_epochs, 0)
        curves = {
            name: [score for _, score in self._epochs(stage, alpha, kept, inherited=SEARCHED, left=name)]
            for name, kept in candidates.items()
        }
        winner = EXPLORING if max(curves[GREEDY]) <= max(curves[EXPLORING]) else GREEDY
        for name, curve in curves.items():
            place = _place("heating", phase, curve.index(max(curve)) + 1, name)
            details = {"chosen": name == winner, "epsilon": round(epsilon, 9) if name == EXPLORING else 0.0}
            yield Finding(decode(alpha, candidates[name]), max(curve), place | details)
        return winner, candidates[winner]

    def _epochs(
        self, stage: Stage, alpha: Tensor, alive: Tensor, inherited: str, left: str
    ) -> Iterator[tuple[Tensor, float]]:
        """The stage starts from the weights that were left under the name `inherited`, and leaves its own as `left`."""
        log, learner = self.checkpoint["log"], None
        for epoch in range(stage.epochs):
            if self.logged < len(log):
                self.bar.total = (self.bar.total or 0) - self._cost(stage, epoch) * self.steps
            else:
                if learner is None:
                    learner = self._learner(stage, alpha, alive, inherited)
                    if epoch:
                        learner.restore(self.checkpoint["learner"])
                self.bar.set_description_str(f"phase {stage.phase}, {stage.name} epoch {epoch + 1}/{stage.epochs}")
                accuracy = self._train(learner, stage, epoch)
                log.append((learner.alpha.detach().to("cpu", copy=True), accuracy))
                if self.settings.inherits and epoch + 1 == stage.epochs:
                    self.checkpoint[LEFT][left] = learner.supernet.parts()
                self.team.save(self.folder, self.checkpoint | {"learner": learner.state()})
            alpha, accuracy = log[self.logged]
            self.logged += 1
            yield alpha, accuracy

    def _learner(self, stage: Stage, alpha: Tensor, alive: Tensor, inherited: str) -> Bilevel:
        settings = self.settings
        torch.manual_seed(seed_for(self.seed, stage.name, stage.phase))
        learner = Bilevel(alpha, alive, settings.blocks[stage.phase - 1], self.classes, settings, self.team)
        if not self.checked:
            size = 3, settings.size, settings.size
            check_gradients(learner.supernet, size, self.team.device, mixture(alpha, alive))
            self.checked = True
        if settings.inherits:
            learner.supernet.inherit(self.checkpoint[LEFT].get(inherited, {}))
            if stage.name == "search":
                self.checkpoint[LEFT] = {}  # from now on the checkpoint holds this learner
        return learner

    def _train(self, learner: Bilevel, stage: Stage, epoch: int) -> float:
        """One epoch. Its result is the accuracy on the architecture half, or NaN where nothing reads it."""
        joint = epoch >= stage.weight_epochs
        learner.for_weights.set_rates((1 + math.cos(math.pi * epoch / stage.epochs)) / 2)
        first, second = (self._batches(stage, epoch, half) for half in range(2))
        hits = torch.zeros((), dtype=torch.int64, device=self.team.device)
        for batch in first:
            learner.update_weights(*batch)
            if joint:
                hits += learner.update_architecture(*next(second))
            self.bar.update(self._cost(stage, epoch))
        if not torch.cat([weight.detach().flatten() for weight in (learner.alpha, *learner.weights)]).isfinite().all():
            raise ArcTextError(f"the search diverged in phase {stage.phase}: try another --seed or a larger --batch")
        if stage.name == "heating":
            for batch in second:
                hits += learner.measure(*batch)
        elif not joint:
            return math.nan
        return int(self.team.total(hits)) / (self.steps * self.settings.batch)

    def _batches(self, stage: Stage, epoch: int, half: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """This process's pixels, labels and turns for each step."""
        images, team, place = self.halves[half], self.team, (self.seed, stage.name, stage.phase, epoch, half)
        batches = team.batches(len(images), self.settings.batch, seed_for(*place))[: self.steps]
        turns = draw_turns(batches, self.steps if self.settings.augmented else 0, seed_for(*place, team.rank))
        for indices, coins in zip(batches.to(images.pixels.device), turns.to(team.device)):
            yield *images.batch(indices, team.device), coins

    def _cost(self, stage: Stage, epoch: int) -> int:
        """A step's rough cost, for the time remaining."""
        prunings = stage.phase - 1 if stage.name == "search" else stage.phase
        candidates = SHAPE[-1] - sum(self.settings.pruned[:prunings])
        return self.settings.blocks[stage.phase - 1] * (candidates + 2) * (3 if epoch >= stage.weight_epochs else 2)

    def _work(self) -> int:
        settings, phases = self.settings, range(1, len(self.settings.blocks) + 1)
        stages = [Stage("search", phase, settings.weight_epochs, settings.joint_epochs) for phase in phases]
        stages += 2 * [Stage("heating", phase, settings.heating_epochs, 0) for phase in phases[:-1]]
        return self.steps * sum(self._cost(stage, epoch) for stage in stages for epoch in range(stage.epochs))


def _place(stage: str, phase: int, epoch: int, strategy: str | None) -> dict[str, Any]:
    return {"stage": stage, "phase": phase, "epoch": epoch, "strategy": strategy}
