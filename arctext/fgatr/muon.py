"""The Muon optimiser for convolution kernels: momentum whose singular values are all brought near one.

torch's own takes only matrices, one at a time, in bfloat16, which is slow on a CPU. A searched network has many
small kernels of few shapes, and here those of one shape are handled together.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: Iterable[Tensor], rate: float | Tensor, decay: float) -> None:
        by_shape = defaultdict(list)
        for kernel in kernels:
            by_shape[kernel.shape].append(kernel)
        super().__init__([{"params": alike} for alike in by_shape.values()], {"lr": rate, "weight_decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            kernels = group["params"]
            gradients = torch.stack([(k.grad if k.grad is not None else 0 * k).flatten(1) for k in kernels])
            state = self.state[kernels[0]]
            if not state:
                state["velocity"] = torch.zeros_like(gradients)
            velocity = state["velocity"].mul_(MOMENTUM).add_(gradients)
            updates = group["lr"] * _orthogonalised(gradients.add_(velocity, alpha=MOMENTUM))
            torch._foreach_mul_(kernels, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(kernels, updates.reshape(-1, *kernels[0].shape).unbind())


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, with Muon's published coefficients."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), matrices, beta=3.4445)
    return matrices
