"""Remembers what Python objects hold, so that it can be put back."""

import argparse
import operator
import sys
from collections import deque
from collections.abc import Iterable
from functools import lru_cache, partial
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

_ATOMS = frozenset({type(None), bool, int, float, str, bytes, torch.dtype, torch.device, torch.Size, nn.Parameter})
_CONTAINERS = (dict, list, set, deque)
# How far a module's attributes are followed. Further away lie a trainer's data and loggers, which are not the model.
_DEPTH = 5
_LARGEST_ARRAY = 1 << 20
_ABSENT = object()


class Snapshot:
    def __init__(self) -> None:
        self.tensors: list[torch.Tensor] = []  # those met on the way, other than parameters
        self.modules: list[nn.Module] = []  # likewise; the caller decides whether to remember them
        self._seen: set[int] = set()
        self._empty: list[Any] = []
        self._filled: list[tuple[Any, Any]] = []
        self._arrays: list[tuple[np.ndarray, np.ndarray]] = []
        self._cells: list[tuple[CellType, Any]] = []
        self._globals: list[tuple[dict[str, Any], str, Any]] = []
        self._classes: list[tuple[type, dict[str, Any]]] = []

    def add_module(self, module: nn.Module) -> None:
        """Remembers a module's attributes, hooks and class, but not its submodules."""
        attributes = module.__dict__
        self._filled.append((attributes, attributes.copy()))
        for name, value in attributes.items():
            if type(value) in _ATOMS:
                continue
            if isinstance(value, _CONTAINERS) and not value:  # as nearly all of a module's tables of hooks are
                self._empty.append(value)
            elif name in ("_parameters", "_buffers", "_modules"):
                self._filled.append((value, dict(value)))
            else:
                self.add(value)
        if id(type(module)) not in self._seen:
            self._add_class(type(module))

    def add(self, value: Any, depth: int = _DEPTH) -> None:
        """Remembers a value and what it holds."""
        if type(value) in _ATOMS or id(value) in self._seen or not depth:
            return
        if isinstance(value, tuple):
            return self._add_all(value, depth)
        self._seen.add(id(value))
        if isinstance(value, torch.Tensor):
            self.tensors.append(value)
        elif isinstance(value, nn.Module):
            self.modules.append(value)
        elif isinstance(value, _CONTAINERS):
            self._filled.append((value, dict(value) if isinstance(value, dict) else list(value)))
            self._add_all(value.values() if isinstance(value, dict) else value, depth)
        elif isinstance(value, np.ndarray):
            if value.flags.writeable and value.size <= _LARGEST_ARRAY:
                self._arrays.append((value, value.copy()))
        elif isinstance(value, FunctionType):
            self._add_function(value, depth)
        elif isinstance(value, MethodType):
            self._add_all((value.__self__, value.__func__), depth)
        elif isinstance(value, partial):
            self._add_all((value.func, *value.args, *value.keywords.values()), depth)
        elif is_plain_object(value):
            self.add(vars(value), depth)

    def _add_all(self, values: Iterable[Any], depth: int) -> None:
        for value in values:
            if type(value) not in _ATOMS:
                self.add(value, depth - 1)

    def _add_function(self, function: FunctionType, depth: int) -> None:
        """A hook or a `forward` may keep things in its closure, its defaults and the globals that it names."""
        if _is_foreign(function.__module__):
            return
        held = [*(function.__defaults__ or ())]
        for cell in function.__closure__ or ():
            self._cells.append((cell, _contents(cell)))
            held.append(_contents(cell))
        scope = function.__globals__
        for name in scope.keys() & function.__code__.co_names:
            self._globals.append((scope, name, scope[name]))
            held.append(scope[name])
        self._add_all(held, depth)

    def _add_class(self, cls: type) -> None:
        for base in cls.__mro__:
            if id(base) not in self._seen and not _is_foreign(base.__module__):
                self._classes.append((base, dict(vars(base))))
                self._add_all((value for name, value in vars(base).items() if not name.startswith("__")), _DEPTH)
            self._seen.add(id(base))

    def changed(self) -> bool:
        return (
            any(self._empty)
            or not all(_same_items(now, before) for now, before in self._filled)
            or not all(_same_items(vars(cls), before) for cls, before in self._classes)
            or any(now.tobytes() != before.tobytes() for now, before in self._arrays)
            or any(_contents(cell) is not before for cell, before in self._cells)
            or any(scope.get(name) is not before for scope, name, before in self._globals)
        )

    def restore(self) -> None:
        for container in filter(None, self._empty):
            container.clear()
        for container, before in self._filled:
            if not _same_items(container, before):
                container.clear()
                (container.extend if isinstance(container, list | deque) else container.update)(before)
        for array, values in self._arrays:
            array[...] = values
        for cell, value in self._cells:
            if value is not _ABSENT:
                cell.cell_contents = value
        for scope, name, value in self._globals:
            scope[name] = value
        for cls, before in self._classes:
            for name in vars(cls).keys() - before.keys():
                delattr(cls, name)
            for name, value in before.items():
                if vars(cls).get(name, _ABSENT) is not value:
                    setattr(cls, name, value)


def is_plain_object(value: Any) -> bool:
    """Whether a value is a bag of attributes, such as a configuration. Python's locks, queues and loggers are not."""
    if isinstance(value, SimpleNamespace | argparse.Namespace):
        return True
    if isinstance(value, type | ModuleType) or not type(value).__dictoffset__:
        return False
    return type(value).__module__.partition(".")[0] not in sys.stdlib_module_names


@lru_cache(maxsize=1024)
def _is_foreign(module_name: str | None) -> bool:
    """Whether code belongs to Python or to an installed library, whose globals serve more than this model."""
    name = module_name or ""
    filename = getattr(sys.modules.get(name), "__file__", None) or ""
    return "-packages" in filename or name.partition(".")[0] in sys.stdlib_module_names


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return _ABSENT


def _same_items(now: Any, before: Any) -> bool:
    if isinstance(before, dict):
        now, before = now.values(), before.values()
    return len(now) == len(before) and all(map(operator.is_, now, before))
