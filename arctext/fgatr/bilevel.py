"""The search's two alternating updates: of the supernet's weights, and of the architecture parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from arctext.fgatr.presets import Search
from arctext.fgatr.pruning import mixture
from arctext.fgatr.supernet import Supernet
from arctext.fgatr.workers import Team

Gradients = Callable[[Tensor, Tensor], Sequence[Tensor]]


class Captured:
    """A function without side effects, replayed as a CUDA graph. Its results last until the next replay in `pool`."""

    def __init__(self, function: Gradients, pool: Any) -> None:
        self.function, self.pool = function, pool
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, images: Tensor, labels: Tensor) -> Sequence[Tensor]:
        if self.graph is None:
            self.images, self.labels = images.clone(), labels.clone()
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(3):  # cuDNN picks its kernels before the capture
                    self.function(self.images, self.labels)
            torch.cuda.current_stream().wait_stream(side)
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, pool=self.pool):
                self.results = self.function(self.images, self.labels)
        self.images.copy_(images)
        self.labels.copy_(labels)
        self.graph.replay()
        return self.results


class Bilevel:
    """A supernet with its optimisers. Each update takes the gradients of its own parameters alone."""

    def __init__(self, alpha: Tensor, alive: Tensor, blocks: int, classes: int, settings: Search, team: Team) -> None:
        self.team, self.alive = team, alive.to(team.device)
        self.alpha = alpha.to(team.device, copy=True).requires_grad_()
        self.supernet = Supernet(alive, blocks, settings.channels, classes).to(team.device)
        self.weights = list(self.supernet.parameters())
        self.parallel = team.parallel(self.supernet)
        self.sgd = torch.optim.SGD(
            self.weights, settings.rate, settings.momentum, weight_decay=settings.decay, foreach=True
        )
        self.adam = torch.optim.Adam([self.alpha], settings.architecture_rate, weight_decay=settings.architecture_decay)
        self.weight_gradients: Gradients = self._weight_gradients
        self.alpha_gradients: Gradients = self._alpha_gradients
        if team.device.type == "cuda" and team.size == 1:
            pool = torch.cuda.graph_pool_handle()
            self.weight_gradients = Captured(self._weight_gradients, pool)
            self.alpha_gradients = Captured(self._alpha_gradients, pool)

    def update_weights(self, images: Tensor, labels: Tensor) -> None:
        for weight, gradient in zip(self.weights, self.weight_gradients(images, labels), strict=True):
            weight.grad = gradient
        self.sgd.step()
        self.sgd.zero_grad()

    def update_architecture(self, images: Tensor, labels: Tensor) -> None:
        self.alpha.grad = self.team.total(self.alpha_gradients(images, labels)[0]) / self.team.size
        self.adam.step()

    @torch.no_grad()
    def correct(self, images: Tensor, labels: Tensor) -> Tensor:
        return (self.supernet(images, mixture(self.alpha, self.alive)).argmax(1) == labels).sum()

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in ("supernet", "sgd", "adam")}

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in state.items():
            getattr(self, name).load_state_dict(part)

    def _weight_gradients(self, images: Tensor, labels: Tensor) -> Sequence[Tensor]:
        F.cross_entropy(self.parallel(images, mixture(self.alpha.detach(), self.alive)), labels).backward()
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        self.sgd.zero_grad()
        return gradients

    def _alpha_gradients(self, images: Tensor, labels: Tensor) -> Sequence[Tensor]:
        for weight in self.weights:
            weight.requires_grad_(False)
        loss = F.cross_entropy(self.supernet(images, mixture(self.alpha, self.alive)), labels)
        for weight in self.weights:
            weight.requires_grad_(True)
        return torch.autograd.grad(loss, self.alpha)
