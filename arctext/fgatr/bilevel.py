"""The search's two alternating updates: of the supernet's weights, and of the architecture parameters."""

from typing import Any

import torch
from torch import Tensor, nn

from arctext.fgatr.augmentation import turned
from arctext.fgatr.optimisers import Optimisers
from arctext.fgatr.presets import Search
from arctext.fgatr.pruning import mixture
from arctext.fgatr.replay import Replayed, Step
from arctext.fgatr.supernet import Supernet
from arctext.fgatr.workers import Team


class Bilevel:
    """A supernet with its optimisers. Each step takes a batch's pixels, labels and turns, and counts its hits."""

    def __init__(self, alpha: Tensor, alive: Tensor, blocks: int, classes: int, settings: Search, team: Team) -> None:
        self.alpha, self.alive = alpha.to(team.device, copy=True).requires_grad_(), alive.to(team.device)
        self.supernet = Supernet(alive, blocks, settings.channels, classes).to(team.device)
        self.weights = list(self.supernet.parameters())
        self.for_weights = (
            Optimisers.muon_and_adamw(self.weights, settings.muon)
            if settings.muon
            else Optimisers.sgd(self.weights, settings.rate, settings.momentum, settings.decay)
        )
        self.for_alpha = Optimisers.adam([self.alpha], settings.architecture_rate, settings.architecture_decay)
        steps = self._steps(team, settings.batch)
        if team.replays:
            pool = torch.cuda.graph_pool_handle()
            steps = [Replayed(step, pool) for step in steps]
        self.update_weights, self.update_architecture, self.measure = steps

    def _steps(self, team: Team, batch: int) -> list[Step]:
        """Each update takes the gradients of its own parameters alone. None may refer to `self`: see `Replayed`."""
        supernet, alpha, alive, weights = self.supernet, self.alpha, self.alive, self.weights
        parallel, for_weights, for_alpha = team.parallel(supernet), self.for_weights, self.for_alpha

        def classify(network: nn.Module, pixels: Tensor, turns: Tensor, strengths: Tensor) -> Tensor:
            with team.reduced_precision(pixels):
                return network(turned(pixels, turns), mixture(strengths, alive))

        def update_weights(pixels: Tensor, labels: Tensor, turns: Tensor) -> Tensor:
            scores = classify(parallel, pixels, turns, alpha.detach())
            team.loss(scores, labels, batch).backward()
            for_weights.step()
            return _hits(scores, labels)

        def update_architecture(pixels: Tensor, labels: Tensor, turns: Tensor) -> Tensor:
            for weight in weights:
                weight.requires_grad_(False)
            scores = classify(supernet, pixels, turns, alpha)
            for weight in weights:
                weight.requires_grad_(True)
            (gradient,) = torch.autograd.grad(team.loss(scores, labels, batch), alpha)
            alpha.grad = team.total(gradient) / team.size
            for_alpha.step()
            return _hits(scores, labels)

        @torch.no_grad()
        def measure(pixels: Tensor, labels: Tensor, turns: Tensor) -> Tensor:
            return _hits(classify(supernet, pixels, turns, alpha), labels)

        return [update_weights, update_architecture, measure]

    def state(self) -> dict[str, Any]:
        weights, (alpha,) = self.for_weights.state(), self.for_alpha.state()
        return {"supernet": self.supernet.state_dict(), "weights": weights, "adam": alpha}

    def restore(self, state: dict[str, Any]) -> None:
        self.supernet.load_state_dict(state["supernet"])
        self.for_weights.restore([state["sgd"]] if "sgd" in state else state["weights"])
        self.for_alpha.restore([state["adam"]])


def _hits(scores: Tensor, labels: Tensor) -> Tensor:
    return (scores.argmax(1) == labels).sum()
