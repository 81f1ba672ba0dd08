"""What is known about the script being loaded: the lines left out, and every place that they may have changed."""

import ast
import linecache
import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import nn

from arctext.loading.script.stale_files import StaleFiles
from arctext.loading.script.syntax_trees import Function
from arctext.pytorch.state.snapshot import is_plain_object

ANY_KEY: Any = object()  # stands for every attribute or item of an object
IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, range, os.PathLike, torch.dtype, torch.device)


class Place(NamedTuple):
    """An attribute or item of an object. A global variable is an item of its module's scope."""

    owner: Any
    key: Any


class Settings(NamedTuple):
    """The state of a library, as a key of `sys`. So it can be marked before the library is imported."""

    package: str


@dataclass(eq=False)
class Skip:
    filename: str
    line: int
    reason: str  # completes "because it ..."
    cause: "Skip | None" = None  # the earlier skip that this one follows from
    statement: ast.AST | None = None
    makes_module: bool = False
    is_argument: bool = False  # no line was left out: an argument of the script's, or a download, is lacking

    def __str__(self) -> str:
        where = f"line {self.line} of {os.path.basename(self.filename)}"
        return f"{where} {self.reason}" if self.is_argument else f"{where} was not run, because it {self.reason}"

    def chain(self) -> list["Skip"]:
        return [self, *(self.cause.chain() if self.cause else ())]

    def explained(self) -> str:
        """This skip and the first that it follows from, each with its source line."""
        ends = dict.fromkeys((self, self.chain()[-1]))
        return "\n".join(f"  {x}\n    | {linecache.getline(x.filename, x.line).strip()}" for x in ends)


@dataclass
class Ledger:
    entry: str = ""  # the file that was named, which runs as a script
    expression: str | None = None  # what was asked for in it
    skips: list[Skip] = field(default_factory=list)
    lacks_arguments: bool = False  # an argument of the script's is None, which may well make a line fail
    lacks_pretrained: bool = False  # it asked for published weights, and got none
    # What a skipped statement would have put in a place, as `Effects` sees it, by the id of the owner and the key.
    would_hold: dict[tuple[int, Any], set[Any]] = field(default_factory=dict)
    stale_files: StaleFiles = field(default_factory=StaleFiles)
    # The parameters that a skipped line would have filled from a checkpoint, and that nothing has filled since.
    unloaded: dict[torch.Tensor, Skip] = field(default_factory=dict)
    functions: dict[tuple[str, int], list[Function]] = field(default_factory=dict)  # by file and first line
    trees: dict[str, ast.Module] = field(default_factory=dict)  # each file of the project that has been run
    module_names: set[str] = field(default_factory=set)
    # The variables of the functions that were entered, such as `main.model`, each with the scope that holds it.
    variables: dict[str, dict[str, Any]] = field(default_factory=dict)
    modules_made: list[nn.Module] = field(default_factory=list)
    # The skips and the modules, each with its line, that come from under `__main__` or from an entered function.
    script_skips: list[Skip] = field(default_factory=list)
    script_modules: list[tuple[nn.Module, int]] = field(default_factory=list)
    model_calls: list[tuple[nn.Module, tuple[Any, ...], dict[str, Any], int]] = field(default_factory=list)
    needs_no_output: bool = False  # the running statement calls a model, and nothing needs the result
    # For `doubts` and `fixed_values`. A generator is stale if it was seeded, and a line was skipped since.
    seeded_generators: set[str] = field(default_factory=set)
    stale_generators: dict[str, Skip] = field(default_factory=dict)
    generator_states: dict[str, Any] = field(default_factory=dict)
    doubtful_memory: WeakKeyDictionary[torch.UntypedStorage, Skip] = field(default_factory=WeakKeyDictionary)
    doubtful_numbers: dict[tuple[nn.Module, str], Skip] = field(default_factory=dict)
    modules_run: set[nn.Module] = field(default_factory=set)  # by a skipped line
    takes_state: bool = False  # a skipped line took a `state_dict`, so a later checkpoint is the script's own
    _changed: dict[int, tuple[Any, dict[Any, Skip]]] = field(default_factory=dict)

    def start(self, entry: str = "", expression: str | None = None) -> None:
        vars(self).update(vars(Ledger(entry, expression)))

    def add_functions(self, tree: ast.AST, filename: str) -> None:
        found: dict[tuple[str, int], list[Function]] = {}
        for node in ast.walk(tree):
            if isinstance(node, Function):
                first = min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))
                found.setdefault((filename, first), []).append(node)
        self.functions |= found

    def mark(self, place: Place, skip: Skip) -> None:
        self._changed.setdefault(identity(place.owner), (place.owner, {}))[1].setdefault(place.key, skip)

    def clear(self, place: Place) -> None:
        self.marks(place.owner).pop(place.key, None)
        self.would_hold.pop((identity(place.owner), place.key), None)

    def marks(self, owner: Any) -> dict[Any, Skip]:
        return self._changed.get(identity(owner), (None, {}))[1]

    def changer(self, place: Place) -> Skip | None:
        """The skipped line that may have changed a place."""
        marks = self.marks(place.owner)
        if place.key is ANY_KEY:
            return next(iter(marks.values()), None)
        return marks.get(place.key) or marks.get(ANY_KEY)

    @property
    def has_marks(self) -> bool:
        return bool(self._changed)


ledger = Ledger()


def identity(owner: Any) -> int:
    """One number for an object and for `vars` of it, and for an array and its views."""
    if isinstance(owner, torch.Tensor | np.ndarray):
        base = owner._base if isinstance(owner, torch.Tensor) else owner.base
        return id(owner if base is None else base)
    if isinstance(owner, dict | list | type) or not type(owner).__dictoffset__:
        return id(owner)
    return id(object.__getattribute__(owner, "__dict__"))


def parts(value: Any) -> list[Any]:
    """What a container, a network or a plain object holds directly."""
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(value)
    if isinstance(value, type) and is_own(value):
        return [part for name, part in vars(value).items() if not name.startswith("__")]
    return list(vars(value).values()) if is_plain_object(value) and not isinstance(value, torch.Tensor) else []


def is_own(value: Any) -> bool:
    """Whether a class or a Python module is the project's own."""
    if isinstance(value, ModuleType):
        return vars(value).get("__file__") in ledger.trees
    return isinstance(value, type) and getattr(value, "__module__", None) in ledger.module_names


def reachable(root: Any) -> Iterator[Any]:
    """`root` and every changeable thing inside it. Of a module of the project, that is its variables."""
    pending, seen = [root], {id(root)}
    for value in pending:
        yield value
        is_open_module = value is root and isinstance(value, ModuleType) and is_own(value)
        inside = [x for name, x in vars(value).items() if not name.startswith("__")] if is_open_module else parts(value)
        for part in inside:
            if id(part) not in seen and not isinstance(part, (*IMMUTABLE, ModuleType)):
                seen.add(id(part))
                pending.append(part)
