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

from arctext.loading.script.libraries import (
    WRITING_MODE,
    Callee,
    callee_of,
    harm_of_making,
    is_module_class,
    is_torch_class,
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
from arctext.loading.script.places import ANY_KEY, Place, settings_of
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
    existing,
    is_known,
    is_made,
    target_of,
    words_in,
)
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
        if is_known(function):
            return self._call_real(function.target, arguments, spot)
        if isinstance(function, Made) and is_module_class(function.cls):
            self.effects.runs_module = True
            return {UNKNOWN}
        methods = self.own_methods({function}, "__call__")
        if methods:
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
        name = getattr(target, "__name__", "")
        networks = set(filter(_is_network, arguments.first()))
        if networks and target is getattr(nn.Module, name, None):  # as in `nn.Module.add_module(model, ...)`
            return self.call({Member(x, name) for x in networks}, arguments, spot)
        if isinstance(target, FunctionType) and target.__code__.co_filename in self.sources.trees:
            return self.enter(target, arguments)
        if isinstance(target, MethodType) and is_instance(target.__self__):
            return self.call(self.attribute({Real(target.__self__)}, name), arguments, spot)
        if isinstance(target, MethodType) and self.sources.defines(target):
            return self._call(Bound(Real(target.__func__), Real(target.__self__)), arguments, spot)
        if isinstance(target, partial):
            named = {name: {Real(value)} for name, value in target.keywords.items()} | arguments.named
            positional = [{Real(value)} for value in target.args] + arguments.positional
            return self._call_real(target.func, Arguments(positional, named), spot)
        if self.sources.is_own(target):
            return self._instantiate(target, arguments, spot)
        methods = self.own_methods({Real(target)}, "__call__")
        if methods:
            return self.call(methods, arguments, spot)
        if not callable(target):
            return {UNKNOWN}
        wrapped = getattr(target, "__wrapped__", None)
        if self.sources.defines(wrapped):  # under a library's decorator
            return self._call_real(wrapped, arguments, spot) | self._cached(target, spot)
        result = self._call_builtin(target, arguments)
        return result or self._call_library(callee_of(target), arguments, spot, is_plain=is_torch_class(target))

    def _cached(self, wrapper: Any, spot: ast.AST) -> Values:
        """What `functools.cache` returns is shared by all callers, whether or not it exists yet."""
        if not hasattr(wrapper, "cache_info"):
            return set()
        self.effects.reads.append(Place(wrapper, ANY_KEY))
        held = [x for x in gc.get_referents(wrapper) if not callable(x) and x is not vars(wrapper)]
        return {self.container(spot, {Real(wrapper)}, "library"), *map(Real, held)}.union(*map(self.real_parts, held))

    def _instantiate(self, cls: type, arguments: Arguments, spot: ast.AST) -> Values:
        made = self._made.setdefault((spot, cls), Made("instance", cls))
        self.effects.reads += [Place(base, ANY_KEY) for base in cls.__mro__]
        for base in cls.__mro__:  # an inherited constructor may read its library's settings
            library = callee_of(base)
            if library.has_unknown_settings:
                self.effects.reads.append(settings_of(library.package))
        constructors = self.own_methods({made}, "__init__")
        if not constructors or "__dataclass_fields__" in vars(cls):
            self.store({made}, ANY_KEY, arguments.everything())
        self.call(constructors | self.own_methods({made}, "__post_init__"), arguments, spot)
        if harm_of_making(cls):  # it may be a thread
            self.call(self.own_methods({made}, "run"), Arguments([], {}), spot)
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
            return {Real(type(x.target)) if is_known(x) else UNKNOWN for x in owners}
        if not rest:
            return None
        names, *values = rest
        found: Values = set().union(*values)  # the default, or the value to set
        if function is not getattr:
            found.add(UNKNOWN)
        for name in map(target_of, names):
            key = name if isinstance(name, str) else ANY_KEY
            if function in (setattr, delattr):
                self.store(owners, key, found)
            elif key is ANY_KEY:
                found |= self.items(owners) | self._variables_of_modules(owners)
            else:
                found |= self.attribute(owners, key)
        return found

    def _variables_of_modules(self, owners: Values) -> Values:
        modules = [x for x in existing(owners) if isinstance(x, ModuleType)]
        return set().union(*map(self.any_variable, modules))

    def _call_member(self, owner: Any, name: str, arguments: Arguments, spot: ast.AST) -> Values:
        target = target_of(owner)
        if isinstance(target, _CONTAINERS) or is_made(owner, "container"):
            return self._call_on_container(owner, name, arguments, spot)
        if isinstance(target, nn.Module):
            return self._call_on_module(target, name, arguments, spot)
        if isinstance(owner, Made):
            return self._call_on_wrapper(owner, name, arguments, spot)
        if isinstance(owner, Absent):
            return self._call_library(Callee(owner.name, name), arguments, spot)
        if owner == UNKNOWN or target is None:
            return self._call_library(Callee("", name), arguments, spot, {owner})
        callee = method_callee(target, name)
        if not is_inert(target):
            self.effects.reads_inside.append(target)
            is_in_place = name.endswith("_") if isinstance(target, torch.Tensor) else callee.may_change_its_object
            if is_in_place:
                self.change_all({owner})
        return self._call_library(callee, arguments, spot, {owner})

    def _call_on_container(self, owner: Any, name: str, arguments: Arguments, spot: ast.AST) -> Values:
        given = arguments.everything()
        if isinstance(owner, Real):
            callee = method_callee(owner.target, name)
        else:  # it may be a path, as from `folder / name`
            callee = Callee("pathlib", name)
            self._note_files(callee, given | {owner}, spot)
        if name not in _READS_A_CONTAINER and callee.may_change_its_object:
            self.store({owner}, ANY_KEY, given | self.items(given))
        keys = list(map(target_of, arguments.first()))
        gets_known_key = name == "get" and len(keys) == 1 and isinstance(keys[0], str)
        items = self.items({owner}, keys[0] if gets_known_key else ANY_KEY) | given
        if name in ("get", "pop", "setdefault"):
            return items
        return {self.container(spot, items)}

    def _call_on_wrapper(self, owner: Made, name: str, arguments: Arguments, spot: ast.AST) -> Values:
        """What a library has made may pass the call on to what it holds."""
        if name in _RETURNS_THE_MODULE:
            return {owner}
        results: Values = set()
        if owner.kind == "library" and (owner, name) not in self._in_progress:  # what it holds may hold it in turn
            self._in_progress.add((owner, name))
            held = {x for x in self.anything_in({owner}) if name in dir(x.target)}
            results = self.call(self.attribute(held, name), arguments, spot)
            self._in_progress.remove((owner, name))
        return results | self._call_library(Callee(owner.library, name), arguments, spot, {owner})

    def _call_on_module(self, module: nn.Module, name: str, arguments: Arguments, spot: ast.AST) -> Values:
        self.effects.handled.append(module)
        if name == "train" and not switches_mode(type(module).train):
            self.effects.harm = "trains"
        if name in _RETURNS_THE_MODULE:
            return {Real(module)}
        inside: Values = {Real(x) for x in (module.buffers() if "buffer" in name else module.modules())}
        if name == "apply":
            self.call(arguments.everything(), Arguments([inside], {}), spot)
            return {Real(module)}
        if name in _GIVES_SUBMODULES:
            self.effects.reads += [Place(x, ANY_KEY) for x in module.modules()]
            if name.startswith("get_"):
                return inside
            if name.startswith("named_"):
                inside = {self.container(spot, inside, "pairs")}
            return {self.container(spot, inside)}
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
        if any(is_made(x, "container") or type(target_of(x)) is dict for x in given):
            self.change_all(fixed)
        return {UNKNOWN}

    def _call_library(
        self, callee: Callee, arguments: Arguments, spot: ast.AST, owner: Values | None = None, is_plain: bool = False
    ) -> Values:
        """`owner` is a method's object. A plain call only makes a layer, a data set or the like."""
        effects = self.effects
        given = arguments.everything()
        owner = owner or set()
        effects.reads_inside += existing(given)
        if callee.name == "getenv":
            effects.reads_inside.append(os.environ)
        effects.calls_unknown_library |= bool(callee.module) and not callee.is_familiar
        effects.sets_up |= callee.seems_to_set_up or (callee.reads_a_checkpoint and any(map(_is_network, given)))
        self._note_files(callee, given | owner, spot)
        self._note_settings(callee, is_result_used=bool(owner) or spot not in self._unused_results)
        is_library = callee.package not in self.sources.module_names
        if is_library and callee.has_unknown_settings and callee.may_change_arguments and not is_plain:
            effects.may_configure.add(callee.package)
            effects.written.add(ANYTHING)

        self.change_all({x for x in given if isinstance(target_of(x), _GENERATORS)})
        if callee.may_change_arguments:
            self.change_all(given)
        self.change_all(arguments.named.get("out", set()))

        results = self.call_special(given, PROTOCOL, set())
        if callee.is_standard and callee.name in _GIVES_SOMETHING_NEW:  # and none of these calls its arguments
            return {UNKNOWN}
        results |= self._call_back(given, given, spot)
        if callee.package in ("builtins", "itertools", "tqdm", "collections"):  # as `list`, `zip` and `next` do
            items = self.items(given) | results | set().union(*arguments.named.values())
            if callee.name in ("next", "min", "max"):
                return {self.container(spot, items), *items}
            return {self.container(spot, items)}
        return {self.container(spot, given | results | owner, "library", _library_of_result(callee))}

    def _note_settings(self, callee: Callee, is_result_used: bool) -> None:
        """Any call reads its library's settings, and one that is made for a side effect may change anything."""
        effects = self.effects
        effects.seeds |= "seed" in callee.name
        if not callee.module or callee.is_standard:
            return
        effects.reads.append(settings_of(callee.package))
        if callee.is_for_side_effect(is_result_used):
            effects.seeds = True
            effects.writes.append(settings_of(callee.package))
            if not callee.is_familiar:
                effects.written.add(ANYTHING)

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
        elif callee.writes_files or _opens_for_writing(callee, given):
            effects.writes_files = True
            effects.written |= {word for word in words_in(given) if word.strip("./")}
        elif not callee.is_familiar and callee.may_change_arguments:
            effects.written |= {word for word in words_in(given) if _may_be_a_path(word)}

    def _call_back(self, candidates: Values, given: Values, spot: ast.AST) -> Values:
        """A library that is handed one of the project's functions may call it, with anything else that it got."""
        functions = {x for x in candidates if isinstance(x, Closure | Bound) or self._is_own_function(x)}
        if not functions or spot in self._in_progress:
            return set()
        self._in_progress.add(spot)
        others = (given | candidates) - functions
        held = set().union(*[x.everything() for x in others if is_made(x, "container")])
        results = self.call(functions, Arguments([], {ITEMS: others | held}), spot)
        self._in_progress.remove(spot)
        return results

    def _is_own_function(self, value: Any) -> bool:
        target = target_of(value)
        if isinstance(target, partial):
            target = target.func
        return isinstance(target, FunctionType | MethodType) and self.sources.defines(target)


def _library_of_result(callee: Callee) -> str:
    """The module whose tables hold for the methods of what a call returns. A wrapper's are anybody's."""
    is_wrapper = callee.package in ("functools", "contextlib", "importlib", "pickle", "_pickle", "copy")
    return "" if is_wrapper else callee.module


def _opens_for_writing(callee: Callee, given: Values) -> bool:
    return callee.name in _OPENERS and any(map(WRITING_MODE.fullmatch, words_in(given)))


def _folders_in(given: Values) -> set[str]:
    """A path that is joined from parts may be any folder within one of them."""
    words = words_in(given)
    if all(is_known(x) for x in given) and words:
        return words
    return {os.path.join(word, ANYTHING) for word in words} or {ANYTHING}


def _may_be_a_path(word: str) -> bool:
    return bool(word.strip("./*")) and (bool(os.path.splitext(word)[1]) or os.path.exists(word))


def _is_network(value: Any) -> bool:
    return isinstance(target_of(value), nn.Module)
