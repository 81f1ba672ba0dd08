"""Notices when a model's code may take another path for a small batch, as `if x.shape[0] == 1` does.

The tracer's batch is a large number. A model's code reads it as a `WatchedSize`, which works every operation out for
small batches too. Where the answers differ, that batch size is doubted, and `small_batches` then tries it.
"""

import dis
import operator
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

from arctext.graph.formulas import is_named
from arctext.graph.shapes import Shape, at_batch, batched

_NOT_A_MODEL = ("arctext.", "torch.")
_ALWAYS_TRIED = (1, 2)
_LARGEST_TRIED = 1024


class BatchWatch:
    def __init__(self, locate: Callable[[], str]) -> None:
        self.was_read = False
        self.doubts: dict[int, str] = {}  # each batch size, with the place that first set it apart
        self._locate = locate
        self._needs_plain_sizes: dict[CodeType, bool] = {}
        self._shapes: dict[Shape, torch.Size] = {}

    def shape(self, sizes: Shape, reader: FrameType) -> torch.Size:
        """A shape as the code in that frame gets it."""
        if reader.f_globals.get("__name__", "").startswith(_NOT_A_MODEL):
            return torch.Size(sizes)
        if reader.f_code not in self._needs_plain_sizes:
            self._needs_plain_sizes[reader.f_code] = any(map(_asks_for_types, _reached(reader)))
        if self._needs_plain_sizes[reader.f_code] and any(map(batched, sizes)):
            self.doubt(1)  # `type(size) is int` must hold, so this reader gets the plain number
            return torch.Size(sizes)
        if is_named(sizes):  # to compare such a shape with others would add conditions
            return torch.Size(map(self.watched, sizes))
        if sizes not in self._shapes:
            self._shapes[sizes] = torch.Size(map(self.watched, sizes))
        return self._shapes[sizes]

    def watched(self, size: Any) -> Any:
        if type(size) is not int or not batched(size):
            return size
        self.was_read, watched = True, WatchedSize(size)
        watched.watch, watched.plain = self, size
        return watched

    def doubt(self, batch: int) -> None:
        if batch not in self.doubts:
            self.doubts[batch] = self._locate()


def _reached(frame: FrameType) -> list[CodeType]:
    """The frame's code, and that of the functions and methods that it names, that those name, and so on."""
    owner = type(frame.f_locals.get("self"))
    found = [(frame.f_code, frame.f_globals)]
    seen = {frame.f_code}
    for code, scope in found:
        for name in code.co_names:
            for function in scope.get(name), getattr(owner, name, None):
                if type(function) is not FunctionType or function.__code__ in seen:
                    continue
                if not str(function.__module__).startswith(_NOT_A_MODEL):
                    seen.add(function.__code__)
                    found.append((function.__code__, function.__globals__))
    return [code for code, _ in found]


@lru_cache(maxsize=256)
def _asks_for_types(code: CodeType) -> bool:
    """Whether it calls the builtin `type` and names `int`."""
    if "type" not in code.co_names:  # at once, since reading the instructions is slow
        return False
    return {"type", "int"} <= {x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"}


class WatchedSize(int):
    """A multiple of the batch size."""

    watch: BatchWatch
    plain: int

    def _escaping(self) -> int:
        """What becomes of a plain number cannot be followed."""
        self.watch.doubt(1)
        return self.plain

    def __int__(self) -> int:
        return self._escaping()

    def __float__(self) -> float:
        return float(self._escaping())

    def __hash__(self) -> int:
        return hash(self._escaping())

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (self._escaping(),)

    def computed(self, operation: Callable[[Any, Any], Any], other: Any) -> Any:
        other = without_watching(other)
        result = operation(self.plain, other)
        if type(other) in (int, float, bool):
            for batch in self._telling_batches(other, type(result) is bool):
                try:
                    is_same = operation(at_batch(self.plain, batch), _at(other, batch)) == _at(result, batch)
                except ArithmeticError:
                    is_same = False
                if not is_same:
                    self.watch.doubt(batch)
        return self.watch.watched(result)

    def _telling_batches(self, other: float, compares: bool) -> tuple[int, ...]:
        """The smallest batches and, for a comparison, those at which its two sides meet and just before."""
        meeting = other / at_batch(self.plain) if compares else 0
        return (*_ALWAYS_TRIED, int(meeting) - 1, int(meeting)) if 2 < meeting <= _LARGEST_TRIED else _ALWAYS_TRIED


def _at(value: Any, batch: int) -> Any:
    return at_batch(value, batch) if type(value) is int else value


def _follow(name: str, reflected: bool = False) -> None:
    operation = getattr(operator, f"__{name}__", divmod)
    applied = (lambda size, other: operation(other, size)) if reflected else operation
    setattr(WatchedSize, f"__{'r' * reflected}{name}__", lambda self, other: self.computed(applied, other))


for _name in "eq", "ne", "lt", "le", "gt", "ge":
    _follow(_name)
for _name in "add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow", "and", "rshift":
    _follow(_name)
    _follow(_name, reflected=True)

_SEQUENCES = {tuple, list, torch.Size}
_MAY_HOLD_ONE = {WatchedSize, slice, *_SEQUENCES}


def without_watching(value: Any) -> Any:
    """An argument of a torch call, with plain numbers in place of the watched ones."""
    kind = type(value)
    if kind in _SEQUENCES:
        if _MAY_HOLD_ONE.isdisjoint(map(type, value)):
            return value
        return kind([without_watching(item) if type(item) in _MAY_HOLD_ONE else item for item in value])
    if kind is slice:
        return slice(*without_watching((value.start, value.stop, value.step)))
    return value.plain if kind is WatchedSize else value
