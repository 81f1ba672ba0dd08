"""What taking an attribute, storing a value and making a call may do to the objects that exist.

A library's code is not read. Its call is assumed to change all that it is given, unless it is known not to.
"""

import ast
import inspect
import os
import re
import sys
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

from arctext.loading.script.ledger import ANY_KEY, IMMUTABLE, Place, identity, is_own, ledger, reachable
from arctext.loading.script.libraries import Callee, callee_of, harm_of_making, is_module_class, makes_module
from arctext.loading.script.values import (
    ITEMS,
    UNKNOWN,
    Bound,
    Closure,
    Made,
    Member,
    Real,
    Super,
    Values,
    anything_in,
    existing,
    real_parts,
)  # fmt: skip
from arctext.pytorch.capture.modes import switches_mode

_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_CHANGES_A_CONTAINER = re.compile(r"append\w*|extend\w*|insert|update|pop\w*|remove|clear|setdefault|add|sort|reverse")
_RETURNS_THE_MODULE = ("train", "eval", "to", "cuda", "cpu", "float", "requires_grad_", "zero_grad", "share_memory")
_GIVES_SUBMODULES = re.compile(r"(named_)?(modules|children|buffers)|get_(submodule|buffer|\w+_embeddings|classifier)")
_ONLY_READS = re.compile(
    r"(named_)?parameters|(load_)?state_dict|forward\w*|generate|get\w*|is_?\w+|to_\w+|num_\w+|items|keys|values|copy"
    r"|parse_\w*args|format\w*|dump\w*|clone"
)
_GIVES_SOMETHING_NEW = ("deepcopy", "len", "str", "repr", "print", "isinstance", "hasattr", "sum", "int", "float")
_INERT_PACKAGES = ("logging", "io", "_io", "re", "warnings", "typing", "unittest", "tqdm")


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
    calls_strangers: bool = False  # it calls a library of which nothing is known
    writes_files: bool = False
    strings: set[str] = field(default_factory=set)  # among them, the names of those files


class Objects(ABC):
    def __init__(self) -> None:
        self.effects = Effects()
        self._made: dict[tuple[ast.AST, Any], Made] = {}
        self._calling_back: set[ast.AST] = set()

    @abstractmethod
    def enter(self, function: FunctionType | Closure, arguments: Arguments) -> Values:
        """Reads one of the project's functions, and returns what it may return."""

    def real(self, target: Any) -> Values:
        if isinstance(target, str | os.PathLike):
            self.effects.strings.add(str(target))
        return {Real(target)}

    def container(self, spot: ast.AST, items: Values, kind: Any = "container") -> Made:
        made = self._made.setdefault((spot, kind), Made(kind))
        made.fields.setdefault(ITEMS, set()).update(items)
        return made

    def stored_in(self, owner: Any, key: Any) -> Values:
        """What this statement, or one that was skipped, would have put in a place."""
        places = [(identity(owner), key), (identity(owner), ANY_KEY)]
        return set().union(*[table.get(x, ()) for table in (self.effects.stored, ledger.would_hold) for x in places])

    # Attributes and items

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
        if owner == UNKNOWN or _is_inert(target):
            return {Member(owner, name)}
        if name == "__dict__" or (name == "data" and isinstance(target, torch.Tensor)):
            return {owner}
        lineage = target.__mro__ if isinstance(target, type) else (target, *type(target).__mro__)
        self.effects.reads += [Place(x, name) for x in lineage]
        stored = self.stored_in(target, name)
        if methods := self.own_methods({owner}, name):
            return stored | methods
        value = NotImplemented
        with suppress(Exception):  # a lazy module or a property may raise anything
            value = getattr(target, name)
        if inspect.isroutine(value) and getattr(value, "__self__", None) is target and _is_instance(target):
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
        found: Values = set()
        for owner in owners:
            if isinstance(owner, Made):
                found |= owner.everything() | ({owner} if owner.kind == "library" else set())
            elif not isinstance(owner, Real):
                found.add(owner)
            elif owner != UNKNOWN and not _is_inert(target := owner.target):
                self.effects.reads.append(Place(target, key))
                found |= self.stored_in(target, key)
                if isinstance(target, nn.Module):
                    found.update(map(Real, target.children()))
                elif isinstance(target, dict) and key is not ANY_KEY:
                    found |= self.real(dict.get(target, key, NotImplemented))
                else:
                    found |= {owner} if hasattr(type(target), "shape") else real_parts(target)  # an array's is a view
        return found or {UNKNOWN}

    def store(self, owners: Values, key: Any, values: Values) -> None:
        for owner in owners:
            if isinstance(owner, Made):
                named = owner.kind == "instance" and key is not ANY_KEY
                owner.fields.setdefault(key if named else ITEMS, set()).update(values)
            if isinstance(owner, Member) or (isinstance(owner, Made) and owner.kind == "library"):
                self.store(anything_in({owner}), key, values)
            elif isinstance(owner, Real) and owner != UNKNOWN and _can_matter(owner.target, key):
                self.effects.writes.append(Place(owner.target, key))
                self.effects.stored.setdefault((identity(owner.target), key), set()).update(values)

    def change_all(self, values: Values) -> None:
        for target in existing(values):
            self.effects.writes += [Place(part, ANY_KEY) for part in reachable(target) if _is_state(part)]

    # Calls

    def call(self, functions: Values, arguments: Arguments, spot: ast.AST) -> Values:
        return set().union(*[self._call(function, arguments, spot) for function in list(functions)])

    def _call(self, function: Any, arguments: Arguments, spot: ast.AST) -> Values:
        if isinstance(function, Closure):
            return self.enter(function, arguments)
        if isinstance(function, Bound):
            with_receiver = Arguments([{function.receiver}, *arguments.positional], arguments.named)
            return self._call(function.function, with_receiver, spot)
        if isinstance(function, Member):
            return self._call_member(function.owner, function.name, arguments, spot)
        if isinstance(function, Real) and function != UNKNOWN:
            return self._call_real(function.target, arguments, spot)
        if isinstance(function, Made) and is_module_class(function.cls):
            self.effects.runs_module = True
            return {UNKNOWN}
        if methods := self.own_methods({function}, "__call__"):
            return self.call(methods, arguments, spot)
        name = getattr(getattr(spot, "func", None), "id", "")
        if isinstance(function, Made):  # such as a `partial`, which calls what it holds
            self._call_back(function.everything(), arguments.everything(), spot)
        return self._call_library(Callee("", name), arguments, spot)

    def _call_real(self, target: Any, arguments: Arguments, spot: ast.AST) -> Values:
        self.effects.harm = self.effects.harm or harm_of_making(target)
        self.effects.makes_module |= makes_module(target)
        if isinstance(target, nn.Module):
            self.effects.reads_inside.append(target)
            self.effects.runs_module = True
            return {UNKNOWN}
        if isinstance(target, FunctionType):
            if target.__code__.co_filename in ledger.trees:
                return self.enter(target, arguments)
        elif isinstance(target, MethodType) and _is_instance(target.__self__):
            return self.call(self.attribute({Real(target.__self__)}, target.__name__), arguments, spot)
        elif isinstance(target, MethodType) and target.__module__ in ledger.module_names:
            return self._call(Bound(Real(target.__func__), Real(target.__self__)), arguments, spot)
        elif isinstance(target, partial):
            named = {name: {Real(value)} for name, value in target.keywords.items()} | arguments.named
            positional = [{Real(value)} for value in target.args] + arguments.positional
            return self._call_real(target.func, Arguments(positional, named), spot)
        elif is_own(target):
            return self._instantiate(target, arguments, spot)
        elif methods := self.own_methods({Real(target)}, "__call__"):
            return self.call(methods, arguments, spot)
        if not callable(target):
            return {UNKNOWN}
        if getattr(inner := getattr(target, "__wrapped__", None), "__module__", None) in ledger.module_names:
            return self._call_real(inner, arguments, spot)  # under a library's decorator
        return self._call_builtin(target, arguments) or self._call_library(callee_of(target), arguments, spot)

    def _instantiate(self, cls: type, arguments: Arguments, spot: ast.AST) -> Values:
        made = self._made.setdefault((spot, cls), Made("instance", cls))
        self.effects.reads += [Place(base, ANY_KEY) for base in cls.__mro__]
        constructors = self.own_methods({made}, "__init__")
        if not constructors or "__dataclass_fields__" in vars(cls):
            self.store({made}, ANY_KEY, arguments.everything())
        self.call(constructors | self.own_methods({made}, "__post_init__"), arguments, spot)
        self.call(self.own_methods({made}, "run") if harm_of_making(cls) else set(), Arguments([], {}), spot)
        return {made}

    def _call_builtin(self, function: Any, arguments: Arguments) -> Values | None:
        """`getattr(x, "a")` is `x.a`, and so on."""
        if not arguments.positional or not any(function is x for x in (getattr, hasattr, setattr, delattr, vars, type)):
            return None
        owners, *rest = arguments.positional
        if function is vars:
            return owners
        if function is type:
            return {Real(type(x.target)) if isinstance(x, Real) and x != UNKNOWN else UNKNOWN for x in owners}
        names = [getattr(x, "target", None) for x in (rest[0] if rest else ())]
        found: Values = set().union(*rest[1:], {UNKNOWN} if function is not getattr else ())
        for key in [name if isinstance(name, str) else ANY_KEY for name in names]:
            if function in (setattr, delattr):
                self.store(owners, key, found)
            else:
                found |= self.items(owners) | self._variables(owners) if key is ANY_KEY else self.attribute(owners, key)
        return found

    def _variables(self, owners: Values) -> Values:
        """Whatever `getattr(module, name)` may give, for an unknown name."""
        modules = [x for x in existing(owners) if isinstance(x, ModuleType)]
        self.effects.makes_module |= any(x.__name__.startswith(("torchvision.models", "timm.")) for x in modules)
        return set().union(*[real_parts(vars(module)) for module in modules if is_own(module)])

    def _call_member(self, owner: Any, name: str, arguments: Arguments, spot: ast.AST) -> Values:
        given = arguments.everything()
        target = owner.target if isinstance(owner, Real) else None
        if isinstance(target, _CONTAINERS) or getattr(owner, "kind", None) == "container":
            if _CHANGES_A_CONTAINER.fullmatch(name):
                self.store({owner}, ANY_KEY, given | self.items(given))
            first = [getattr(x, "target", None) for x in (arguments.positional or [set()])[0]]
            key = first[0] if name == "get" and len(first) == 1 and isinstance(first[0], str) else ANY_KEY
            items = self.items({owner}, key) | given
            return items if name in ("get", "pop", "setdefault") else {self.container(spot, items)}
        if isinstance(target, nn.Module):
            return self._call_on_module(target, name, arguments, spot)
        if isinstance(owner, Made):  # a wrapper passes the call on to what it holds
            if name in _RETURNS_THE_MODULE:
                return {owner}
            held = {x for x in anything_in({owner}) if name in dir(x.target)} if owner.kind == "library" else set()
            results = self.call(self.attribute(held, name), arguments, spot)
            return results | self._call_library(Callee("", name), arguments, spot, {owner})
        callee = Callee("" if owner == UNKNOWN else type(target).__module__, name)
        if isinstance(owner, Real) and owner != UNKNOWN and not _is_inert(target):
            self.effects.reads_inside.append(target)
            looks = _ONLY_READS.fullmatch(name) or not Callee("", name).may_change_arguments
            if name.endswith("_") if isinstance(target, torch.Tensor) else not looks:
                self.change_all({owner})
        return self._call_library(callee, arguments, spot, {owner})

    def _call_on_module(self, module: nn.Module, name: str, arguments: Arguments, spot: ast.AST) -> Values:
        if name == "train" and not switches_mode(type(module).train):
            self.effects.harm = "trains"
        if name in _RETURNS_THE_MODULE:
            return {Real(module)}
        inside = {Real(x) for x in (module.buffers() if "buffer" in name else module.modules())}
        if name == "apply":
            self.call(arguments.everything(), Arguments([inside], {}), spot)
            return {Real(module)}
        if _GIVES_SUBMODULES.fullmatch(name):
            self.effects.reads += [Place(x, ANY_KEY) for x in module.modules()]
            if name.startswith("get_"):
                return inside
            return {self.container(spot, {self.container(spot, inside, "pairs")} if "named" in name else inside)}
        self.effects.sets_up |= name == "load_state_dict"
        self.effects.writes_files |= Callee("", name).writes_files
        if not _ONLY_READS.fullmatch(name) and Callee("", name).may_change_arguments:
            self.change_all({Real(module)})
            self.store({Real(module)}, ANY_KEY, arguments.everything())
        return {UNKNOWN}

    def _call_library(self, callee: Callee, arguments: Arguments, spot: ast.AST, owner: Values | None = None) -> Values:
        effects, given = self.effects, arguments.everything()
        effects.reads_inside += [*existing(given), *([os.environ] if callee.name == "getenv" else [])]
        effects.writes_files |= callee.writes_files or callee.name in ("open", "connect", "File")
        effects.calls_strangers |= bool(callee.module) and not callee.is_familiar
        effects.sets_up |= callee.changes_settings and bool(callee.module)
        if (package := sys.modules.get(callee.package)) and not callee.is_standard:
            effects.reads.append(Place(package, "its settings"))
            if callee.changes_settings and (callee.package not in ("torch", "numpy") or "default_dt" in callee.name):
                effects.writes.append(Place(package, "its settings"))
        if callee.may_change_arguments:
            self.change_all(given)
        results = self._call_back(given, given, spot)
        if callee.name in _GIVES_SOMETHING_NEW:
            return {UNKNOWN}
        if callee.package in ("builtins", "itertools", "tqdm", "collections"):  # as `list`, `zip` and `next` do
            items = self.items(given) | results | set().union(*arguments.named.values())
            return {self.container(spot, items), *(items if callee.name in ("next", "min", "max") else ())}
        return {self.container(spot, given | results | (owner or set()), "library")}

    def _call_back(self, candidates: Values, given: Values, spot: ast.AST) -> Values:
        """A library that is handed one of the project's functions may call it, with anything else that it got."""
        functions = {x for x in candidates if isinstance(x, Closure | Bound) or _is_own_function(x)}
        if not functions or spot in self._calling_back:
            return set()
        self._calling_back.add(spot)
        others = (given | candidates) - functions
        held = set().union(*[x.everything() for x in others if isinstance(x, Made) and x.kind == "container"])
        results = self.call(functions, Arguments([], {ITEMS: others | held}), spot)
        self._calling_back.remove(spot)
        return results


def _is_own_function(value: Any) -> bool:
    target = getattr(value, "target", None)
    target = target.func if isinstance(target, partial) else target
    return isinstance(target, FunctionType | MethodType) and target.__module__ in ledger.module_names


def _is_instance(target: Any) -> bool:
    return not isinstance(target, type | ModuleType)


def _is_inert(target: Any) -> bool:
    """Numbers, paths, loggers and open files: nothing that a model is made from can change in them."""
    return isinstance(target, IMMUTABLE) or type(target).__module__.partition(".")[0] in _INERT_PACKAGES


def _can_matter(target: Any, key: Any) -> bool:
    """A parameter's values and its `requires_grad` are not in the text, but new `data` may have another shape."""
    return key == "data" if isinstance(target, nn.Parameter) else not _is_inert(target)


def _is_state(target: Any) -> bool:
    """Whether a library that is given this could change it in a way that matters."""
    if isinstance(target, type | ModuleType):
        return is_own(target)
    return _can_matter(target, ANY_KEY) and not (inspect.isroutine(target) or isinstance(target, tuple))
