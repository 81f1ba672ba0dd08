"""Inputs on which a file and its text are compared."""

from collections.abc import Sequence

import torch
from torch import Tensor

from arctext.ops import BOOL, EMBEDDING, FLOAT, Node


def random_input(node: Node, shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """Integers are tokens if an embedding reads them, and otherwise a mask of mostly ones."""
    if node.dtype == FLOAT:
        return torch.randn(shape, generator=generator)
    if entries := [user.attrs["entries"] for user in node.users if user.op is EMBEDDING]:
        return torch.randint(min(entries), shape, generator=generator)
    mask = torch.rand(shape, generator=generator) < 0.8
    return mask if node.dtype == BOOL else mask.long()
