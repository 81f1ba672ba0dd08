"""Runs a model again with plain integers for its sizes, to see whether it makes the calls that were recorded.

Python can read a size in ways that no stand-in notices, as `1.0 * n` and `type(n)` do. A replay shows what came of
that. It makes no nodes and gives each call its recorded result, so it costs a small part of a recording.
"""

import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from arctext.pytorch.batch.probe import Probe
from arctext.pytorch.batch.watch import WatchedSize, plain_size
from arctext.pytorch.bindings.registry import BINDINGS, METADATA
from arctext.pytorch.recording.traced import SIZE_READERS, Traced
from arctext.sizes.formulas import Formula

Call = tuple[Any, tuple[Any, ...], dict[str, Any], bool, Any]  # function, arguments, whether gradients were on, result

_SEQUENCES = (tuple, list, torch.Size)


@dataclass
class Log:
    """One run of a model."""

    inputs: list[torch.Tensor] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    form: Any = None
    outputs: list[torch.Tensor] = field(default_factory=list)


class Diverged(BaseException):
    """It is no Exception, which the model's code might catch."""


class Replay(TorchFunctionMode):
    def __init__(self, log: Log, batch: int) -> None:
        super().__init__()
        self._pending = log.calls[::-1]
        self._batch = batch
        self._has_diverged = False

    def is_complete(self) -> bool:
        return not (self._pending or self._has_diverged)

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if BINDINGS.get(func) is METADATA:
            if func in SIZE_READERS and isinstance(args[0], Traced):
                func = SIZE_READERS[func]
            return func(*args, **kwargs or {})
        if self._pending:
            function, operands, options, had_gradients, result = self._pending.pop()
            if function == func and had_gradients is torch.is_grad_enabled():
                if func is torch._assert:  # its message may quote a size
                    return result
                if self._are_same(operands, args) and (not (options or kwargs) or self._has_options(options, kwargs)):
                    return result
        self._has_diverged = True
        raise Diverged

    def _has_options(self, recorded: dict[str, Any], given: dict[str, Any] | None) -> bool:
        given = given or {}
        return recorded.keys() == given.keys() and self._are_same(recorded.values(), given.values())

    def _are_same(self, recorded: Any, given: Any) -> bool:
        if len(recorded) != len(given):
            return False
        return all(map(operator.is_, recorded, given)) or all(map(self.is_same, recorded, given))

    def is_same(self, recorded: Any, given: Any) -> bool:
        """Whether `given` is what the recorded value comes to at this batch and at the trial sizes."""
        kind = type(recorded)
        if recorded is given:
            return True
        if type(given) is Probe:
            return self.is_same(recorded, given.plain)
        if kind in _SEQUENCES:
            return type(given) in _SEQUENCES and self._are_same(recorded, given)
        if kind is WatchedSize:
            return self.is_same(recorded.plain, given)
        if kind is int or issubclass(kind, Formula):
            return type(given) is int and plain_size(recorded, self._batch) == given
        if issubclass(kind, torch.SymFloat):
            return type(given) is float and recorded.value == given
        if kind is not type(given):
            return False
        if kind is slice:
            return self._are_same((recorded.start, recorded.stop, recorded.step), (given.start, given.stop, given.step))
        if kind is dict:
            return self._has_options(recorded, given)
        return isinstance(recorded, float | str | torch.device) and recorded == given
