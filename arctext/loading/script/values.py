"""What an expression may stand for, in code that is read and not run."""

import os
from dataclasses import dataclass, field
from types import CellType
from typing import Any, Literal, NamedTuple

from arctext.loading.script.sources import IMMUTABLE
from arctext.loading.script.syntax_trees import Function

Values = set[Any]  # of the classes below

ITEMS = "[]"  # the field of a `Made` that stands for all that it was given


class Real:
    """An object that exists."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Real) and other.target is self.target


@dataclass(eq=False)
class Made:
    """An object that the code would make. One stands for all that are made at one spot in the source."""

    kind: Literal["container", "pairs", "instance", "library"]  # "pairs" are what `named_modules` gives
    cls: Any = None  # for an instance of one of the project's classes
    library: str = ""  # the module of the library's function that made it
    fields: dict[str, Values] = field(default_factory=dict)

    def everything(self) -> Values:
        return set().union(*self.fields.values())


@dataclass(eq=False)
class Frame:
    scope: dict[str, Any]  # the globals
    names: set[str] = field(default_factory=set)  # which names are local
    outer: "Frame | None" = None
    variables: dict[str, Values] = field(default_factory=dict)
    cells: dict[str, CellType] = field(default_factory=dict)  # those of its variables that exist, in a closure
    returned: Values = field(default_factory=set)
    receiver: Values = field(default_factory=set)  # the first argument, which `super()` refers to

    def holder(self, name: str) -> "Frame | None":
        """The frame whose variable this is, or None for a global."""
        frame: Frame | None = self
        while frame and name not in frame.names:
            frame = frame.outer
        return frame


class Closure(NamedTuple):
    """A function that the code would define."""

    syntax: Function
    frame: Frame


class Bound(NamedTuple):
    """A method of the project's, with its object."""

    function: Real
    receiver: Any


class Member(NamedTuple):
    """A method of a library's object, or an attribute of something unknown."""

    owner: Any
    name: str


@dataclass(frozen=True)
class Absent:
    """A library's module that has not been imported, and may not be installed."""

    name: str


class Super(NamedTuple):
    receiver: Any


UNKNOWN = Real(NotImplemented)  # a value that leads to nothing that exists, such as a loss or a sum


def target_of(value: Any) -> Any:
    """The object that a `Real` stands for, or else None."""
    return value.target if isinstance(value, Real) else None


def is_known(value: Any) -> bool:
    return isinstance(value, Real) and value != UNKNOWN


def is_made(value: Any, kind: str) -> bool:
    return isinstance(value, Made) and value.kind == kind


def existing(values: Values) -> list[Any]:
    """The existing objects that the values are, or that they would hold."""
    targets = (x.target for x in _with_parts(values) if is_known(x))
    return [x for x in targets if not isinstance(x, IMMUTABLE)]


def _with_parts(values: Values) -> list[Any]:
    pending, seen = list(values), set(values)
    for value in pending:
        if isinstance(value, Made):
            inner = value.everything()
        elif isinstance(value, Member):
            inner = {value.owner}
        elif isinstance(value, Bound | Super):
            inner = {value.receiver}
        else:
            continue
        pending += inner - seen
        seen |= inner
    return pending


def words_in(values: Values) -> set[str]:
    """The strings and paths that the values are, or that they would be made from."""
    targets = (x.target for x in _with_parts(values) if isinstance(x, Real))
    return {str(x) for x in targets if isinstance(x, str | os.PathLike)}
