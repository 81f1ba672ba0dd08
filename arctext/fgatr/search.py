"""The paper's Algorithm 1.

Every epoch adds its architecture parameters and accuracy to a log, and every decision is a function of that log.
A resumed search therefore runs the same code from the top, and trains only the epochs that the log lacks.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arctext.cells.darts import DartsCell
from arctext.errors import ArcTextError
from arctext.fgatr.bilevel import Bilevel
from arctext.fgatr.images import Labelled
from arctext.fgatr.presets import Search
from arctext.fgatr.pruning import SHAPE, decode, mixture, prune
from arctext.fgatr.workers import Team, seed_for

GREEDY, EXPLORING = "greedy", "epsilon-greedy"


@dataclass(frozen=True)
class Finding:
    """A genotype, the supernet's accuracy on the architecture half when it was decoded, and its place in the search."""

    cell: DartsCell
    accuracy: float
    provenance: dict[str, Any]


@dataclass(frozen=True)
class Stage:
    """A run of epochs on a fresh supernet."""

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
        self.settings, self.classes, self.seed, self.team, self.folder = settings, classes, seed, team, folder
        self.for_weights, self.for_architecture = halves
        self.steps = min(team.steps(len(half), settings.batch) for half in halves)
        self.checkpoint = team.restore(folder, fingerprint)
        self.logged = 0  # how much of the log this process has gone through
        self.history: list[tuple[int, Tensor]] = []  # the phase and the mixture of each epoch

    def run(self) -> Iterator[Finding]:
        settings, last = self.settings, len(self.settings.blocks)
        alpha = 1e-3 * torch.randn(SHAPE, generator=torch.Generator().manual_seed(seed_for(self.seed, "alpha")))
        alive = torch.ones(SHAPE, dtype=torch.bool)
        chosen = None
        with self.team.progress(self._work()) as self.bar:
            for phase in range(1, last + 1):
                stage = Stage("search", phase, settings.weight_epochs, settings.joint_epochs)
                epochs = self._epochs(stage, alpha, alive)
                for epoch, (alpha, accuracy) in enumerate(epochs, 1):
                    self.history.append((phase, mixture(alpha, alive)))
                    if epoch > stage.weight_epochs:
                        yield Finding(decode(alpha, alive), accuracy, _place("search", phase, epoch, chosen))
                if phase < last:
                    chosen, alive = yield from self._judge(phase, alpha, alive)
        # The last, greedy, pruning leaves each edge its strongest candidate, which is what decoding does.
        yield Finding(decode(alpha, alive), accuracy, _place("final", last, epoch, GREEDY))

    def _judge(self, phase: int, alpha: Tensor, alive: Tensor) -> Generator[Finding, None, tuple[str, Tensor]]:
        """The potentiality judgment: heats both pruned supernets alike, and keeps the more accurate."""
        count, epsilon = (
            self.settings.pruned[phase - 1],
            self.settings.epsilon * self.settings.epsilon_decay ** (phase - 1),
        )
        candidates = {
            GREEDY: prune(alpha, alive, count),
            EXPLORING: prune(alpha, alive, count, epsilon, seed_for(self.seed, "prune", phase)),
        }
        stage = Stage("heating", phase, self.settings.heating_epochs, 0)
        curves = {name: [score for _, score in self._epochs(stage, alpha, kept)] for name, kept in candidates.items()}
        winner = EXPLORING if max(curves[GREEDY]) <= max(curves[EXPLORING]) else GREEDY
        for name, curve in curves.items():
            place = _place("heating", phase, curve.index(max(curve)) + 1, name)
            details = {"chosen": name == winner, "epsilon": round(epsilon, 9) if name == EXPLORING else 0.0}
            yield Finding(decode(alpha, candidates[name]), max(curve), place | details)
        return winner, candidates[winner]

    def _epochs(self, stage: Stage, alpha: Tensor, alive: Tensor) -> Iterator[tuple[Tensor, float]]:
        log, learner = self.checkpoint["log"], None
        for epoch in range(stage.epochs):
            if self.logged < len(log):
                self.bar.total = (self.bar.total or 0) - self._cost(stage, epoch) * self.steps
            else:
                if learner is None:
                    torch.manual_seed(seed_for(self.seed, stage.name, stage.phase))
                    blocks = self.settings.blocks[stage.phase - 1]
                    learner = Bilevel(alpha, alive, blocks, self.classes, self.settings, self.team)
                    if epoch:
                        learner.restore(self.checkpoint["learner"])
                self.bar.set_description_str(f"phase {stage.phase}, {stage.name} epoch {epoch + 1}/{stage.epochs}")
                accuracy = self._train(learner, stage, epoch)
                log.append((learner.alpha.detach().to("cpu", copy=True), accuracy))
                self.team.save(self.folder, self.checkpoint | {"learner": learner.state()})
            alpha, accuracy = log[self.logged]
            self.logged += 1
            yield alpha, accuracy

    def _train(self, learner: Bilevel, stage: Stage, epoch: int) -> float:
        """One epoch; its result is the accuracy on the architecture half."""
        team, device = self.team, self.team.device
        learner.sgd.param_groups[0]["lr"] = self.settings.rate * (1 + math.cos(math.pi * epoch / stage.epochs)) / 2
        first, second = (
            team.batches(len(half), self.settings.batch, seed_for(self.seed, stage.name, stage.phase, epoch, index))
            for index, half in enumerate((self.for_weights, self.for_architecture))
        )
        for for_weights, for_architecture in zip(first, second):
            learner.update_weights(*self.for_weights.batch(for_weights, device))
            if epoch >= stage.weight_epochs:
                learner.update_architecture(*self.for_architecture.batch(for_architecture, device))
            self.bar.update(self._cost(stage, epoch))
        if not all(weight.isfinite().all() for weight in (learner.alpha, *learner.weights)):
            raise ArcTextError(f"the search diverged in phase {stage.phase}: try another --seed or a larger --batch")
        correct = torch.stack([learner.correct(*self.for_architecture.batch(batch, device)) for batch in second]).sum()
        return int(team.total(correct)) / (second.numel() * team.size)

    def _cost(self, stage: Stage, epoch: int) -> int:
        """A step's rough cost, for the time remaining."""
        candidates = SHAPE[-1] - sum(self.settings.pruned[: stage.phase - (stage.name == "search")])
        return self.settings.blocks[stage.phase - 1] * (candidates + 2) * (3 if epoch >= stage.weight_epochs else 2)

    def _work(self) -> int:
        settings, phases = self.settings, range(1, len(self.settings.blocks) + 1)
        stages = [Stage("search", phase, settings.weight_epochs, settings.joint_epochs) for phase in phases]
        stages += 2 * [Stage("heating", phase, settings.heating_epochs, 0) for phase in phases[:-1]]
        return self.steps * sum(self._cost(stage, epoch) for stage in stages for epoch in range(stage.epochs))


def _place(stage: str, phase: int, epoch: int, strategy: str | None) -> dict[str, Any]:
    return {"stage": stage, "phase": phase, "epoch": epoch, "strategy": strategy}
