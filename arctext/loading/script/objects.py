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

from arctext.loading.script.libraries import Callee
from arctext.loading.script.places import ANY_KEY, Place, settings_of
from arctext.loading.script.sources import IMMUTABLE
from arctext.loading.script.state import Script
from arctext.loading.script.values import (
    ITEMS,
    UNKNOWN,
    Bound,
    Made,
    Member,
    Real,
    Super,
    Values,
    existing,
    is_known,
    is_made,
    target_of,
)
from arctext.pytorch.state.model_state import ModelState

_INERT_PACKAGES = ("logging", "io", "_io", "re", "warnings", "typing", "unittest", "tqdm")
PROTOCOL = ("__getitem__", "__iter__", "__next__", "__len__")


class Arguments(NamedTuple):
    positional: list[Values]
    named: dict[str, Values]  # under ITEMS, what `*` and `**` spread

    def everything(self) -> Values:
        return set().union(*self.positional, *self.named.values())

    def first(self) -> Values:
        return self.positional[0] if self.positional else set()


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
    calls_unknown_library: bool = False  # it calls a library of which nothing is known
    may_configure: set[str] = field(default_factory=set)  # those libraries, if the call may change their settings
    reads_checkpoint: bool = False
    handled: list[nn.Module] = field(default_factory=list)  # the networks of which it calls a library's method
    refilled: list[nn.Module] = field(default_factory=list)  # given any `state_dict`
    starts_program: bool = False  # by a call of its own, whose command has been read
    writes_files: bool = False
    file_names: set[str] = field(default_factory=set)  # what may be the names of those files
    written: set[str] = field(default_factory=set)  # paths and patterns that it gives to a writer
    folders: set[str] = field(default_factory=set)  # those that it may make


class Objects(ABC):
    def __init__(self, script: Script) -> None:
        self.sources, self.places = script.sources, script.places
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

    def real_parts(self, target: Any) -> Values:
        return {Real(part) for part in self.sources.parts(target) if not isinstance(part, IMMUTABLE)} | {UNKNOWN}

    def anything_in(self, values: Values) -> Values:
        return {Real(part) for target in existing(values) for part in self.sources.reachable(target)}

    def container(self, spot: ast.AST, items: Values, kind: Any = "container", library: str = "") -> Made:
        made = self._made.setdefault((spot, (kind, library)), Made(kind, library=library))
        made.fields.setdefault(ITEMS, set()).update(items)
        return made

    def stored_in(self, owner: Any, key: Any) -> Values:
        """What this statement, or one that was skipped, would have put in a place."""
        found: Values = set()
        for place in Place(owner, key), Place(owner, ANY_KEY):
            found.update(self.effects.stored.get(place.address, ()))
            found.update(self.places.would_hold.get(place.address, ()))
        return found

    def attribute(self, owners: Values, name: str) -> Values:
        found: Values = set()
        for owner in owners:
            if isinstance(owner, Real):
                found |= self._real_attribute(owner, name)
            elif isinstance(owner, Super):
                found |= self.own_methods({owner.receiver}, name, overridden=True) or {UNKNOWN}
            elif is_made(owner, "instance"):
                found |= self._instance_attribute(owner, name)
            elif isinstance(owner, Member):
                found.add(Member(owner.owner, name))
            else:
                found.add(Member(owner, name))
        return found

    def _instance_attribute(self, instance: Made, name: str) -> Values:
        """A field, a variable of the class, a method of the project's, or else a method of a library's."""
        found: Values = set()
        if hasattr(instance.cls, name):
            inherited = self._real_attribute(Real(instance.cls), name)
            found = {x for x in inherited if isinstance(x, Real) and not callable(x.target)}
        own = instance.fields.get(name, set()) | instance.fields.get(ITEMS, set())
        own |= self.own_methods({instance}, name)
        return found | (own or {Member(instance, name)})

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
        self.effects.reads += self._settings_behind(target)
        stored = self.stored_in(target, name)
        methods = self.own_methods({owner}, name)
        if methods:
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
            target = owner.cls if isinstance(owner, Made) else target_of(owner)
            is_class = isinstance(owner, Real) and isinstance(target, type)
            cls = target if isinstance(target, type) else type(target)
            members = [vars(base)[name] for base in cls.__mro__ if name in vars(base) and self.sources.is_own(base)]
            if not overridden:
                members = members[:1]
            for member in members:
                if isinstance(member, property):
                    found |= self.call({Real(member.fget)}, Arguments([{owner}], {}), ast.Pass())
                elif isinstance(member, classmethod):
                    found.add(Bound(Real(member.__func__), Real(cls)))
                elif isinstance(member, staticmethod):
                    found.add(Real(member.__func__))
                elif isinstance(member, FunctionType):
                    found.add(Real(member) if is_class else Bound(Real(member), owner))
        return found

    def items(self, owners: Values, key: Any = ANY_KEY) -> Values:
        """What indexing or iterating may give."""
        found = self.call_special(owners, PROTOCOL, set())
        for owner in owners:
            if isinstance(owner, Made):
                found |= owner.everything()
                if owner.kind == "library":
                    found.add(owner)
            elif not isinstance(owner, Real):
                found.add(owner)
            elif is_known(owner) and not is_inert(owner.target):
                found |= self._real_items(owner.target, key)
        return found or {UNKNOWN}

    def _real_items(self, target: Any, key: Any) -> Values:
        self.effects.reads.append(Place(target, key))
        if isinstance(target, Iterator) or (isinstance(target, defaultdict) and key not in target):
            self.effects.writes.append(Place(target, key))  # reading changes these
        stored = self.stored_in(target, key)
        if isinstance(target, nn.Module):
            return stored | set(map(Real, target.children()))
        if isinstance(target, dict) and key is not ANY_KEY:
            return stored | self.real(dict.get(target, key, NotImplemented))
        module = _module_with_scope(target)
        if module:  # as in `models.__dict__[name]`
            return stored | self.any_variable(module)
        if hasattr(type(target), "shape"):  # an array's item is a view of it
            return stored | {Real(target)}
        return stored | self.real_parts(target)

    def any_variable(self, module: ModuleType) -> Values:
        """Whatever an unknown name may stand for in a module. A library's hundreds of functions count as one."""
        if self.sources.is_own(module):
            return self.real_parts(vars(module))
        self.effects.reads += self._settings_behind(module)
        self.effects.makes_module |= module.__name__.startswith(("torchvision.models", "timm."))
        return {UNKNOWN}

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
            self._call_setter(owner, key, values)
            if isinstance(owner, Made):
                is_field = owner.kind == "instance" and key is not ANY_KEY
                owner.fields.setdefault(key if is_field else ITEMS, set()).update(values)
            if isinstance(owner, Member) or is_made(owner, "library"):  # it may be a view of what it was made from
                self.store(self.anything_in({owner}), key, values)
            elif is_known(owner) and _can_matter(owner.target, key):
                place = Place(owner.target, key)
                self.effects.writes += [place, *self._settings_behind(owner.target)]
                self.effects.stored.setdefault(place.address, set()).update(values)

    def _call_setter(self, owner: Any, key: Any, values: Values) -> None:
        cls = owner.cls if isinstance(owner, Made) else type(target_of(owner))
        if isinstance(key, str) and self.sources.is_own(cls):
            setter = getattr(getattr(cls, key, None), "fset", None)
            if setter:
                self.call({Real(setter)}, Arguments([{owner}, values], {}), ast.Pass())

    def change_all(self, values: Values) -> None:
        for target in existing(values):
            for part in filter(self._is_state, self.sources.reachable(target)):
                self.effects.writes.append(Place(part, ANY_KEY))

    def _is_state(self, target: Any) -> bool:
        """Whether a library that is given this could change it in a way that matters."""
        if isinstance(target, type | ModuleType):
            return self.sources.is_own(target)
        return _can_matter(target, ANY_KEY) and not (inspect.isroutine(target) or isinstance(target, tuple))

    def _settings_behind(self, target: Any) -> list[Place]:
        """The variables of a library's module or class are its settings. Python's and torch's are known singly."""
        if is_instance(target) or self.sources.is_own(target):
            return []
        name = target.__name__ if isinstance(target, ModuleType) else target.__module__
        library = Callee(str(name), "")
        if library.is_standard or library.package in ("torch", "numpy", *self.sources.module_names):
            return []
        return [settings_of(library.package)]


def learned_statistics(module: nn.Module) -> dict[int, torch.Tensor]:
    """The buffers that stay out of the text, by id."""
    is_scripted = any(isinstance(x, torch.jit.ScriptModule) for x in module.modules())
    return {} if is_scripted else ModelState(module).statistics


def variables_of(value: Any) -> Any:
    variables = getattr(target_of(value), "__dict__", None)
    return Real(variables) if isinstance(variables, dict) else value


def _module_with_scope(scope: Any) -> ModuleType | None:
    name = scope.get("__name__") if type(scope) is dict else None
    module = sys.modules.get(name) if isinstance(name, str) else None
    return module if getattr(module, "__dict__", None) is scope else None


def is_instance(target: Any) -> bool:
    return not isinstance(target, type | ModuleType)


def is_inert(target: Any) -> bool:
    """Numbers, paths, loggers and open files: nothing that a model is made from can change in them."""
    return isinstance(target, IMMUTABLE) or type(target).__module__.partition(".")[0] in _INERT_PACKAGES


def _can_matter(target: Any, key: Any) -> bool:
    """A parameter's values and its `requires_grad` are not in the text, but new `data` may have another shape."""
    if isinstance(target, nn.Parameter):
        return key == "data"
    return not is_inert(target)
