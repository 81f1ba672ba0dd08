"""The steps by which a `forward` computes its fixed tables, for `compare`. A text keeps only their results."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from arctext.pytorch.source.locate import users_line

_MOST_VALUES = 2**20


@dataclass(eq=False)
class TableStep:
    tensor: Tensor  # kept so that its id stays taken
    values: Tensor  # as they were, since a later step may write to the tensor
    inputs: list["TableStep"]
    line: tuple[str, int] | None


_steps: ContextVar[tuple[list[TableStep], dict[int, TableStep]] | None] = ContextVar("table steps", default=None)


@contextmanager
def recording_steps() -> Iterator[list[TableStep]]:
    steps: list[TableStep] = []
    token = _steps.set((steps, {}))
    try:
        yield steps
    finally:
        _steps.reset(token)


def note_step(result: Any, args: tuple[Any, ...]) -> None:
    recording = _steps.get()
    if recording is None or type(result) is not Tensor or not 0 < result.numel() <= _MOST_VALUES:
        return
    steps, latest = recording
    inputs = [latest[id(x)] for x in tree_leaves(args) if id(x) in latest]
    values = torch.view_as_real(result.resolve_conj()) if result.is_complex() else result
    steps.append(TableStep(result, values.detach().clone(), inputs, users_line(sys._getframe())))
    latest[id(result)] = steps[-1]
