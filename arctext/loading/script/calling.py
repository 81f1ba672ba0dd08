"""What a call may do to the objects that exist.

A library's code is not read. Its call is assumed to change all that it is given, unless it is known not to.
"""

import ast
import gc
import importlib
import os
import random
import sys
from abc import abstractmethod
from collections import deque
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from arctext.loading.script.ledger import ANY_KEY, Place, Settings, is_own, ledger
from arctext.loading.script.libraries import (
    WRITING_MODE,
    Callee,
    callee_of,
    harm_of_making,
    is_module_class,
    makes_module,
    method_callee,
)
from arctext.loading.script.objects import (
    PROTOCOL,
    Arguments,
    Objects,
    is_inert,
    is_instance,
    learned_statistics,
    variables_of,
)
from arctext.loading.script.stale_files import ANYTHING, pattern_of, written_by_command
from arctext.loading.script.values import (
    ITEMS,
    UNKNOWN,
    Absent,
    Bound,
    Closure,
    Made,
    Member,
    Real,
    Values,
    anything_in,
    existing,
    real_parts,
    words_in,
)  # fmt: skip
from arctext.pytorch.state.modes import switches_mode

_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
_READS_A_CONTAINER = (
    "get", "items", "keys", "values", "copy", "count", "index", "union", "intersection", "difference", "issubset",
    "issuperset", "isdisjoint", "most_common", "_asdict", "_replace", "__getitem__", "__contains__", "__len__",
)  # fmt: skip
_RETURNS_THE_MODULE = ("train", "eval", "to", "cuda", "cpu", "float", "requires_grad_", "zero_grad", "share_memory")
_GIVES_SUBMODULES = (
    "modules", "children", "buffers", "named_modules", "named_children", "named_buffers", "get_submodule",
    "get_buffer", "get_input_embeddings", "get_output_embeddings", "get_classifier",
)  # fmt: skip
_GIVES_SOMETHING_NEW = ("deepcopy", "len", "str", "repr", "print", "isinstance", "hasattr", "sum", "int", "float")
_OPENERS = ("open", "File", "ZipFile", "memmap")
_READ_EXACTLY = (getattr, hasattr, setattr, delattr, vars, type, importlib.import_module)


class Calls(Objects):
    @abstractmethod
    def enter(self, function: FunctionType | Closure, arguments: Arguments) -> Values:
        """Reads one of the project's functions, and returns what it may return."""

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
        if isinstance(function, Made):  # such as a `partial`, which calls what it holds
            self._call_back(function.everything(), arguments.everything(), spot)
        return self._call_library(Callee(getattr(function, "library", ""), "__call__"), arguments, spot)

    def _call_real(self, target: Any, arguments: Arguments, spot: ast.AST) -> Values:
        self.effects.harm = self.effects.harm or harm_of_making(target)
        self.effects.makes_module |= makes_module(target)
        if isinstance(target, nn.Module):
            self.effects.reads_inside.append(target)
            self.effects.runs_module = True
            return {UNKNOWN}
        name, first = getattr(target, "__name__", ""), (arguments.positional or [set()])[0]
        networks = {x for x in first if _is_network(x)}
        if networks and target is getattr(nn.Module, name, None):  # as in `nn.Module.add_module(model, ...)`
            return self.call({Member(x, name) for x in networks}, arguments, spot)
        if isinstance(target, FunctionType):
            if target.__code__.co_filename in ledger.trees:
                return self.enter(target, arguments)
        elif isinstance(target, MethodType) and is_instance(target.__self__):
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
            return self._call_real(inner, arguments, spot) | self._cached(target, spot)  # under a library's decorator
        return self._call_builtin(target, arguments) or self._call_library(callee_of(target), arguments, spot)

    def _cached(self, wrapper: Any, spot: ast.AST) -> Values:
        """What `functools.cache` returns is shared by all callers, whether or not it exists yet."""
        if not hasattr(wrapper, "cache_info"):
            return set()
        self.effects.reads.append(Place(wrapper, ANY_KEY))
        held = [x for x in gc.get_referents(wrapper) if not callable(x) and x is not vars(wrapper)]
        return {self.container(spot, {Real(wrapper)}, "library"), *map(Real, held)}.union(*map(real_parts, held))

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
        if not arguments.positional or not any(function is x for x in _READ_EXACTLY):
            return None
        owners, *rest = arguments.positional
        if function is vars:
            return set(map(variables_of, owners))
        if function is importlib.import_module:
            return {Real(sys.modules.get(getattr(name, "target", ""), NotImplemented)) for name in owners}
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
            callee = Callee("pathlib", name) if target is None else method_callee(target, name)
            if target is None:  # it may be a path, as from `folder / name`
                self._note_files(callee, given | {owner}, spot)
            if name not in _READS_A_CONTAINER and callee.may_change_its_object:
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
            return results | self._call_library(Callee(owner.library, name), arguments, spot, {owner})
        if isinstance(owner, Absent):
            return self._call_library(Callee(owner.name, name), arguments, spot)
        callee = Callee("", name) if owner == UNKNOWN or target is None else method_callee(target, name)
        if isinstance(owner, Real) and owner != UNKNOWN and not is_inert(target):
            self.effects.reads_inside.append(target)
            if name.endswith("_") if isinstance(target, torch.Tensor) else callee.may_change_its_object:
                self.change_all({owner})
        return self._call_library(callee, arguments, spot, {owner})

    def _call_on_module(self, module: nn.Module, name: str, arguments: Arguments, spot: ast.AST) -> Values:
        self.effects.handled.append(module)
        if name == "train" and not switches_mode(type(module).train):
            self.effects.harm = "trains"
        if name in _RETURNS_THE_MODULE:
            return {Real(module)}
        inside = {Real(x) for x in (module.buffers() if "buffer" in name else module.modules())}
        if name == "apply":
            self.call(arguments.everything(), Arguments([inside], {}), spot)
            return {Real(module)}
        if name in _GIVES_SUBMODULES:
            self.effects.reads += [Place(x, ANY_KEY) for x in module.modules()]
            if name.startswith("get_"):
                return inside
            return {self.container(spot, {self.container(spot, inside, "pairs")} if "named" in name else inside)}
        if name in ("state_dict", "load_state_dict"):
            return self._call_on_state(module, name, arguments, spot)
        callee = method_callee(module, name)
        self._note_files(callee, arguments.everything(), spot)
        if callee.may_change_its_object:
            self.change_all({Real(module)})
            self.store({Real(module)}, ANY_KEY, arguments.everything())
        return {UNKNOWN}

    def _call_on_state(self, module: nn.Module, name: str, arguments: Arguments, spot: ast.AST) -> Values:
        """Only the fixed values matter. A handmade dict changes them, and `fixed_values` judges a checkpoint."""
        learned = learned_statistics(module)
        fixed = {Real(x) for key, x in module.named_buffers() if id(x) not in learned and "num_batches" not in key}
        if name == "state_dict":
            self.effects.takes_state = True
            return {self.container(spot, fixed, "library")}
        self.effects.sets_up = True
        if not self.is_dormant:
            self.effects.refilled.append(module)
        if not (self.is_dormant or self.effects.takes_state):
            self.effects.loaded.append(module)
        given = arguments.everything()
        if any(getattr(x, "kind", None) == "container" or type(getattr(x, "target", None)) is dict for x in given):
            self.change_all(fixed)
        return {UNKNOWN}

    def _call_library(self, callee: Callee, arguments: Arguments, spot: ast.AST, owner: Values | None = None) -> Values:
        effects, given = self.effects, arguments.everything()
        effects.reads_inside += [*existing(given), *([os.environ] if callee.name == "getenv" else [])]
        self._note_files(callee, given | (owner or set()), spot)
        effects.calls_strangers |= bool(callee.module) and not callee.is_familiar
        effects.sets_up |= callee.seems_to_set_up or (callee.reads_a_checkpoint and any(map(_is_network, given)))
        changes_settings = callee.may_change_settings(is_result_used=bool(owner) or spot not in self._unused_results)
        effects.seeds |= "seed" in callee.name or (changes_settings and bool(callee.module))
        self.change_all({x for x in given if isinstance(getattr(x, "target", None), _GENERATORS)})
        if callee.module and not callee.is_standard:
            effects.reads.append(Place(sys, Settings(callee.package)))
            if changes_settings and not callee.is_familiar:
                effects.written.add(ANYTHING)  # its effect may as well be a file
            if changes_settings:
                effects.writes.append(Place(sys, Settings(callee.package)))
        if callee.may_change_arguments:
            self.change_all(given)
        self.change_all(arguments.named.get("out", set()))
        results = self._call_back(given, given, spot) | self.call_special(given, PROTOCOL, set())
        if callee.is_standard and callee.name in _GIVES_SOMETHING_NEW:
            return {UNKNOWN}
        if callee.package in ("builtins", "itertools", "tqdm", "collections"):  # as `list`, `zip` and `next` do
            items = self.items(given) | results | set().union(*arguments.named.values())
            return {self.container(spot, items), *(items if callee.name in ("next", "min", "max") else ())}
        return {self.container(spot, given | results | (owner or set()), "library", _library_of_result(callee))}

    def _note_files(self, callee: Callee, given: Values, spot: ast.AST) -> None:
        """What a library's call may do to files, if it is given these values."""
        effects = self.effects
        effects.reads_checkpoint |= callee.reads_a_checkpoint and not self.is_dormant
        if callee.starts_a_program:
            effects.starts_program = True
            commands = getattr(spot, "args", [])[:1]
            files, folders = written_by_command(pattern_of(commands[0]) if commands else ANYTHING)
            effects.written.update(files)
            effects.folders.update(folders)
        elif callee.may_change_any_file:
            effects.written.add(ANYTHING)
        elif callee.makes_folders:
            effects.folders |= _folders_in(given)
        elif callee.writes_files or (callee.name in _OPENERS and any(map(WRITING_MODE.fullmatch, words_in(given)))):
            effects.writes_files = True
            effects.written |= {word for word in words_in(given) if word.strip("./")}
        elif not callee.is_familiar and callee.may_change_arguments:
            effects.written |= {word for word in words_in(given) if _may_be_a_path(word)}

    def _call_back(self, candidates: Values, given: Values, spot: ast.AST) -> Values:
        """A library that is handed one of the project's functions may call it, with anything else that it got."""
        functions = {x for x in candidates if isinstance(x, Closure | Bound) or _is_own_function(x)}
        if not functions or spot in self._in_progress:
            return set()
        self._in_progress.add(spot)
        others = (given | candidates) - functions
        held = set().union(*[x.everything() for x in others if isinstance(x, Made) and x.kind == "container"])
        results = self.call(functions, Arguments([], {ITEMS: others | held}), spot)
        self._in_progress.remove(spot)
        return results


def _library_of_result(callee: Callee) -> str:
    """The module whose tables hold for the methods of what a call returns. A wrapper's are anybody's."""
    is_wrapper = callee.package in ("functools", "contextlib", "importlib", "pickle", "_pickle", "copy")
    return "" if is_wrapper else callee.module


def _folders_in(given: Values) -> set[str]:
    """A path that is joined from parts may be any folder within one of them."""
    words = words_in(given)
    if all(isinstance(x, Real) and x != UNKNOWN for x in given) and words:
        return words
    return {os.path.join(word, ANYTHING) for word in words} or {ANYTHING}


def _may_be_a_path(word: str) -> bool:
    return bool(word.strip("./*")) and (bool(os.path.splitext(word)[1]) or os.path.exists(word))


def _is_network(value: Any) -> bool:
    return isinstance(getattr(value, "target", None), nn.Module)


def _is_own_function(value: Any) -> bool:
    target = getattr(value, "target", None)
    target = target.func if isinstance(target, partial) else target
    return isinstance(target, FunctionType | MethodType) and target.__module__ in ledger.module_names
