"""Notices when a model's code may take another path for a small batch, as `if x.shape[0] == 1` does.

The tracer's batch is a large number. A model's code reads it as a `WatchedSize`, which works every operation out for
small batches too. Where the answers differ, that batch size is doubted, and is then tried.
"""

import operator
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from arctext.graph.shapes import BATCH, Shape, at_batch, batched
from arctext.pytorch.batch.probe import Probe
from arctext.sizes.formulas import is_named, value_of

_NOT_A_MODEL = ("arctext.", "torch.")
# These do nothing to a batch size that a `WatchedSize` would miss, so they are spared the time of a replay.
_FULLY_WATCHED = ("timm.models.", "timm.layers.", "torchvision.models.", "torchvision.ops.")
_ALWAYS_TRIED = (1, 2)
_LARGEST_TRIED = 1024


def is_models(frame: FrameType) -> bool:
    """Whether the code is the model's own, and not torch's or ours."""
    return not frame.f_globals.get("__name__", "").startswith(_NOT_A_MODEL)


def plain_size(size: Any, batch: int) -> int:
    """A size as a plain integer, at this batch size and at the trial values of any named sizes."""
    return value_of(size) if batch == BATCH else at_batch(size, batch)


class BatchWatch:
    def __init__(self, locate: Callable[[], str]) -> None:
        self.is_watching = True  # or else the model reads the batch as a plain integer
        self.replayed: int | None = None  # the batch size of the replay that is running
        self.is_probing = False  # whether that replay reads the batch as a `Probe`
        self.first_reader: str | None = None  # the place at which the model first read a free size
        self.may_miss_uses = False  # whether a reader may use a size in a way that no stand-in notices
        self.doubts: dict[int, str] = {}  # each batch size, with the place that first set it apart
        self.squeezed: str | None = None  # the place of a squeeze that would drop a batch of one
        self._locate = locate
        self._shapes: dict[tuple[Shape, int | None], torch.Size] = {}

    def shape(self, sizes: Shape, reader: FrameType) -> torch.Size:
        """A shape as the code in that frame gets it."""
        if not self.replayed:
            module = reader.f_globals.get("__name__", "")
            if module.startswith(_NOT_A_MODEL):
                return torch.Size(sizes)
            if not module.startswith(_FULLY_WATCHED):
                self.may_miss_uses = True
        if is_named(sizes) or self.is_probing:  # to compare such a shape with others would add conditions
            self.note_reading()
            return torch.Size(map(self._as_read, sizes))
        if (sizes, self.replayed) not in self._shapes:
            self._shapes[sizes, self.replayed] = torch.Size(map(self._as_read, sizes))
        return self._shapes[sizes, self.replayed]

    def _as_read(self, size: Any) -> Any:
        if not self.replayed:
            return self.watched(size)
        plain = plain_size(size, self.replayed)
        return Probe(plain) if self.is_probing and type(size) is int and batched(size) else plain

    def note_reading(self) -> None:
        if self.first_reader is None:
            self.first_reader = self._locate()

    def note_squeezing(self) -> None:
        if self.squeezed is None:
            self.squeezed = self._locate()

    def watched(self, size: Any) -> Any:
        if type(size) is not int or not batched(size):
            return size
        self.note_reading()
        if not self.is_watching:
            return size
        watched = WatchedSize(size)
        watched.watch, watched.plain = self, size
        return watched

    def doubt(self, batch: int) -> None:
        if batch not in self.doubts:
            self.doubts[batch] = self._locate()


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
        if is_named([other]):
            return NotImplemented  # the named size answers, as it does for a plain integer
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
        if 2 < meeting <= _LARGEST_TRIED:
            return *_ALWAYS_TRIED, int(meeting) - 1, int(meeting)
        return _ALWAYS_TRIED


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
