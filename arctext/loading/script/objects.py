"""What taking an attribute or an item, and storing a value, may do to the objects that exist."""

import ast
import inspect
import os
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

from arctext.loading.script.ledger import ANY_KEY, IMMUTABLE, Place, Settings, identity, is_own, ledger, reachable
from arctext.loading.script.libraries import Callee
from arctext.loading.script.values import (
    ITEMS,
    UNKNOWN,
    Bound,
    Made,
    Member,
    Real,
    Super,
    Values,
    anything_in,
    existing,
    real_parts,
)  # fmt: skip
from arctext.pytorch.state.model_state import ModelState

_INERT_PACKAGES = ("logging", "io", "_io", "re", "warnings", "typing", "unittest", "tqdm")
PROTOCOL = ("__getitem__", "__iter__", "__next__", "__len__")


class Arguments(NamedTuple):
    positional: list[Values]
    named: dict[str, Values]  # under ITEMS, what `*` and `**` spread

    def everything(self) -> Values:
        return set().union(*self.positional, *self.named.values())


@dataclass
class Effects:
    reads: list[Place] = field(default_factory=list)
    reads_inside: list[Any] = field(default_factory=list)  # objects of which any part may be read
    writes: list[Place] = field(default_factory=list)
    stored: dict[tuple[int, Any], Values] = field(default_factory=dict)  # what the writes put there
    harm: str | None = None  # why it must not run
    makes_module: bool = False
    runs_module: bool = False
    sets_up: bool = False  # it seeds, sets a library's option or loads a checkpoint, which a model may depend on
    seeds: bool = False
    takes_state: bool = False  # it calls `state_dict`
    loaded: list[nn.Module] = field(default_factory=list)  # given a checkpoint that the statement did not make
    calls_strangers: bool = False  # it calls a library of which nothing is known
    reads_checkpoint: bool = False
    handled: list[nn.Module] = field(default_factory=list)  # the networks of which it calls a library's method
    refilled: list[nn.Module] = field(default_factory=list)  # given any `state_dict`
    starts_program: bool = False  # by a call of its own, whose command has been read
    writes_files: bool = False
    file_names: set[str] = field(default_factory=set)  # what may be the names of those files
    written: set[str] = field(default_factory=set)  # paths and patterns that it gives to a writer
    folders: set[str] = field(default_factory=set)  # those that it may make


class Objects(ABC):
    def __init__(self) -> None:
        self.effects = Effects()
        self.is_dormant = False  # the code being read is under a test that is known to be false
        self._made: dict[tuple[ast.AST, Any], Made] = {}
        self._unused_results: set[ast.AST] = set()  # the calls that are statements
        self._in_progress: set[Any] = set()  # the implicit calls being read, which could go round for ever

    @abstractmethod
    def call(self, functions: Values, arguments: Arguments, spot: ast.AST) -> Values:
        """Notes what calling any of them may do, and returns what they may return."""

    def real(self, target: Any) -> Values:
        if isinstance(target, str | os.PathLike) and "." in os.path.basename(target):
            self.effects.file_names.add(str(target))
        return {Real(target)}

    def container(self, spot: ast.AST, items: Values, kind: Any = "container", library: str = "") -> Made:
        made = self._made.setdefault((spot, (kind, library)), Made(kind, library=library))
        made.fields.setdefault(ITEMS, set()).update(items)
        return made

    def stored_in(self, owner: Any, key: Any) -> Values:
        """What this statement, or one that was skipped, would have put in a place."""
        places = [(identity(owner), key), (identity(owner), ANY_KEY)]
        return set().union(*[table.get(x, ()) for table in (self.effects.stored, ledger.would_hold) for x in places])

    def attribute(self, owners: Values, name: str) -> Values:
        found: Values = set()
        for owner in owners:
            if isinstance(owner, Real):
                found |= self._real_attribute(owner, name)
            elif isinstance(owner, Super):
                found |= self.own_methods({owner.receiver}, name, overridden=True) or {UNKNOWN}
            elif isinstance(owner, Made) and owner.kind == "instance":
                inherited = self._real_attribute(Real(owner.cls), name) if hasattr(owner.cls, name) else set()
                own = owner.fields.get(name, set()) | owner.fields.get(ITEMS, set())
                plain = {x for x in inherited if isinstance(x, Real) and not callable(x.target)}
                found |= own | plain | (self.own_methods({owner}, name) or (set() if own else {Member(owner, name)}))
            else:
                found.add(Member(owner.owner if isinstance(owner, Member) else owner, name))
        return found

    def _real_attribute(self, owner: Real, name: str) -> Values:
        target = owner.target
        if owner == UNKNOWN or is_inert(target):
            return {Member(owner, name)}
        if name == "__dict__":
            return {variables_of(owner)}
        if name == "data" and isinstance(target, torch.Tensor):
            return {owner}
        lineage = target.__mro__ if isinstance(target, type) else (target, *type(target).__mro__)
        self.effects.reads += [Place(x, name) for x in lineage]
        self.effects.reads += _settings_behind(target)
        stored = self.stored_in(target, name)
        if methods := self.own_methods({owner}, name):
            return stored | methods
        value = NotImplemented
        with suppress(Exception):  # a lazy module or a property may raise anything
            value = getattr(target, name)
        if inspect.isroutine(value) and getattr(value, "__self__", None) is target and is_instance(target):
            return stored | {Member(owner, name)}
        return stored | self.real(value)

    def own_methods(self, owners: Values, name: str, overridden: bool = False) -> Values:
        """The project's methods of this name. For a property, what it may return."""
        found: Values = set()
        for owner in owners:
            target = owner.cls if isinstance(owner, Made) else getattr(owner, "target", None)
            is_class = isinstance(owner, Real) and isinstance(target, type)
            cls = target if isinstance(target, type) else type(target)
            members = [vars(base)[name] for base in cls.__mro__ if name in vars(base) and is_own(base)]
            for member in members if overridden else members[:1]:
                if isinstance(member, property):
                    found |= self.call({Real(member.fget)}, Arguments([{owner}], {}), ast.Pass())
                elif isinstance(member, classmethod):
                    found.add(Bound(Real(member.__func__), Real(cls)))
                elif isinstance(member, staticmethod | FunctionType):
                    function = Real(getattr(member, "__func__", member))
                    found.add(function if is_class or isinstance(member, staticmethod) else Bound(function, owner))
        return found

    def items(self, owners: Values, key: Any = ANY_KEY) -> Values:
        """What indexing or iterating may give."""
        found = self.call_special(owners, PROTOCOL, set())
        for owner in owners:
            if isinstance(owner, Made):
                found |= owner.everything() | ({owner} if owner.kind == "library" else set())
            elif not isinstance(owner, Real):
                found.add(owner)
            elif owner != UNKNOWN and not is_inert(target := owner.target):
                self.effects.reads.append(Place(target, key))
                found |= self.stored_in(target, key)
                if isinstance(target, Iterator) or (isinstance(target, defaultdict) and key not in target):
                    self.effects.writes.append(Place(target, key))  # reading changes these
                if isinstance(target, nn.Module):
                    found.update(map(Real, target.children()))
                elif isinstance(target, dict) and key is not ANY_KEY:
                    found |= self.real(dict.get(target, key, NotImplemented))
                else:
                    found |= {owner} if hasattr(type(target), "shape") else real_parts(target)  # an array's is a view
        return found or {UNKNOWN}

    def call_special(self, owners: Values, names: tuple[str, ...], given: Values) -> Values:
        """Calls the project's methods that Python or a library would call unseen, such as `__getitem__`."""
        found: Values = set()
        for method in [method for name in names for method in self.own_methods(owners, name)]:
            if method not in self._in_progress:
                self._in_progress.add(method)
                found |= self.call({method}, Arguments([], {ITEMS: given | {UNKNOWN}}), ast.Pass())
                self._in_progress.remove(method)
        return found

    def store(self, owners: Values, key: Any, values: Values) -> None:
        self.call_special(owners, ("__setitem__", "__setattr__"), values)
        for owner in owners:
            cls = owner.cls if isinstance(owner, Made) else type(getattr(owner, "target", None))
            if isinstance(key, str) and is_own(cls) and (setter := getattr(getattr(cls, key, None), "fset", None)):
                self.call({Real(setter)}, Arguments([{owner}, values], {}), ast.Pass())
            if isinstance(owner, Made):
                named = owner.kind == "instance" and key is not ANY_KEY
                owner.fields.setdefault(key if named else ITEMS, set()).update(values)
            if isinstance(owner, Member) or (isinstance(owner, Made) and owner.kind == "library"):
                self.store(anything_in({owner}), key, values)
            elif isinstance(owner, Real) and owner != UNKNOWN and _can_matter(owner.target, key):
                self.effects.writes += [Place(owner.target, key), *_settings_behind(owner.target)]
                self.effects.stored.setdefault((identity(owner.target), key), set()).update(values)

    def change_all(self, values: Values) -> None:
        for target in existing(values):
            self.effects.writes += [Place(part, ANY_KEY) for part in reachable(target) if _is_state(part)]


def learned_statistics(module: nn.Module) -> dict[int, torch.Tensor]:
    """The buffers that stay out of the text, by id."""
    is_scripted = any(isinstance(x, torch.jit.ScriptModule) for x in module.modules())
    return {} if is_scripted else ModelState(module).statistics


def variables_of(value: Any) -> Any:
    variables = getattr(getattr(value, "target", None), "__dict__", None)
    return Real(variables) if isinstance(variables, dict) else value


def is_instance(target: Any) -> bool:
    return not isinstance(target, type | ModuleType)


def is_inert(target: Any) -> bool:
    """Numbers, paths, loggers and open files: nothing that a model is made from can change in them."""
    return isinstance(target, IMMUTABLE) or type(target).__module__.partition(".")[0] in _INERT_PACKAGES


def _settings_behind(target: Any) -> list[Place]:
    """The variables of a library's module or class are among its settings. Python's and torch's are known singly."""
    if not isinstance(target, type | ModuleType) or is_own(target):
        return []
    name = target.__name__ if isinstance(target, ModuleType) else target.__module__
    library = Callee(str(name), "")
    if library.is_standard or library.package in ("torch", "numpy", *ledger.module_names):
        return []
    return [Place(sys, Settings(library.package))]


def _can_matter(target: Any, key: Any) -> bool:
    """A parameter's values and its `requires_grad` are not in the text, but new `data` may have another shape."""
    return key == "data" if isinstance(target, nn.Parameter) else not is_inert(target)


def _is_state(target: Any) -> bool:
    """Whether a library that is given this could change it in a way that matters."""
    if isinstance(target, type | ModuleType):
        return is_own(target)
    return _can_matter(target, ANY_KEY) and not (inspect.isroutine(target) or isinstance(target, tuple))
