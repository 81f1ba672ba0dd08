"""Optimisers whose rates are tensors, so that a replayed step sees them change."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

from arctext.fgatr.muon import Muon
from arctext.fgatr.presets import Training


class Optimisers:
    """Several optimisers that step as one, each at the same share of its own full rate."""

    def __init__(self, *members: Optimizer) -> None:
        self.members = members
        self.full_rates = [float(member.defaults["lr"]) for member in members]

    @classmethod
    def sgd(cls, weights: Sequence[Tensor], rate: float, momentum: float, decay: float) -> Self:
        return cls(SGD(weights, _rate(rate, weights), momentum, weight_decay=decay, fused=True))

    @classmethod
    def adam(cls, weights: Sequence[Tensor], rate: float, decay: float) -> Self:
        return cls(Adam(weights, _rate(rate, weights), weight_decay=decay, fused=True, capturable=weights[0].is_cuda))

    @classmethod
    def muon_and_adamw(cls, weights: Sequence[Tensor], settings: Training) -> Self:
        """Muon for the kernels that mix channels, and AdamW for every other weight."""
        kernels: list[Tensor] = []
        others: list[Tensor] = []
        for weight in weights:
            if weight.dim() == 4 and weight.shape[1] > 1:
                kernels.append(weight)
            else:
                others.append(weight)
        members: list[Optimizer] = []
        if others:
            rate, decay = _rate(settings.rate, others), settings.decay
            members.append(AdamW(others, rate, weight_decay=decay, fused=True, capturable=others[0].is_cuda))
        if kernels:
            members.append(Muon(kernels, _rate(settings.kernel_rate, kernels), settings.kernel_decay))
        return cls(*members)

    def set_rates(self, share: float | Tensor) -> None:
        for member, full_rate in zip(self.members, self.full_rates):
            member.defaults["lr"].fill_(share * full_rate)

    def step(self) -> None:
        """Applies the gradients and drops them."""
        for member in self.members:
            member.step()
            member.zero_grad()

    def state(self) -> list[dict[str, Any]]:
        return [member.state_dict() for member in self.members]

    def restore(self, states: Sequence[dict[str, Any]]) -> None:
        """Takes the moments alone, since the saved options may be another device's."""
        for member, saved in zip(self.members, states, strict=True):
            member.load_state_dict(member.state_dict() | {"state": saved["state"]})
            for group in member.param_groups:
                group["lr"] = member.defaults["lr"]  # loading gave each group a copy


def _rate(rate: float, weights: Sequence[Tensor]) -> Tensor:
    return torch.tensor(rate, device=weights[0].device)
