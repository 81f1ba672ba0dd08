"""The project's own code, as against that of libraries, and the objects that it can reach."""

import ast
import os
import sys
import traceback
from collections import deque
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import torch

from arctext.loading.script.syntax_trees import Function
from arctext.pytorch.state.snapshot import is_plain_object

IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, range, os.PathLike, torch.dtype, torch.device)


class Sources:
    def __init__(self) -> None:
        self.trees: dict[str, ast.Module] = {}  # each file of the project that has been run
        self.module_names: set[str] = set()
        self._functions: dict[tuple[str, int], list[Function]] = {}  # by file and first line

    def add_file(self, module_name: str, filename: str, tree: ast.Module) -> None:
        self.trees[filename] = tree
        self.module_names.add(module_name)
        self.add_functions(tree, filename)

    def add_functions(self, tree: ast.AST, filename: str) -> None:
        """They replace any that were known at the same lines."""
        found: dict[tuple[str, int], list[Function]] = {}
        for node in ast.walk(tree):
            if isinstance(node, Function):
                first_line = min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))
                found.setdefault((filename, first_line), []).append(node)
        self._functions |= found

    def syntax_of_function(self, function: Any) -> list[Function]:
        """There are several where lambdas share a line."""
        code = function.__code__
        return self._functions.get((code.co_filename, code.co_firstlineno), [])

    def syntax_of(self, module: ModuleType) -> ast.Module:
        """An installed library's module counts as empty."""
        filename = getattr(module, "__file__", None) or ""
        return self.trees.get(filename) or ast.Module([], [])

    def running_line(self) -> tuple[str, int]:
        """The innermost file and line of the project that is running."""
        for frame, line in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_filename in self.trees:
                return frame.f_code.co_filename, line
        return "", 0

    def defines(self, value: Any) -> bool:
        """Whether a function or a class comes from the project."""
        return getattr(value, "__module__", None) in self.module_names

    def is_own(self, value: Any) -> bool:
        """Whether it is a class or a Python module of the project's."""
        if isinstance(value, ModuleType):
            return vars(value).get("__file__") in self.trees
        return isinstance(value, type) and self.defines(value)

    def parts(self, value: Any) -> list[Any]:
        """What a container, a network or a plain object holds directly."""
        if is_scope(value):
            return _public_variables(value)
        if isinstance(value, dict):
            return list(value.values())
        if isinstance(value, list | tuple | set | frozenset | deque):
            return list(value)
        if isinstance(value, type) and self.is_own(value):
            return _public_variables(vars(value))
        if is_plain_object(value) and not isinstance(value, torch.Tensor):
            return list(vars(value).values())
        return []

    def reachable(self, root: Any) -> Iterator[Any]:
        """`root` and every mutable thing inside it. Of a module of the project, that is its variables."""
        pending = [root]
        seen = {id(root)}
        for value in pending:
            yield value
            is_own_module = isinstance(value, ModuleType) and self.is_own(value)
            inside = self.parts(vars(value) if is_own_module else value)
            for part in inside:
                if id(part) not in seen and not isinstance(part, (*IMMUTABLE, ModuleType)):
                    seen.add(id(part))
                    pending.append(part)


def is_scope(value: Any) -> bool:
    """Whether it is the dict of a module's globals."""
    return type(value) is dict and "__builtins__" in value


def _public_variables(variables: Mapping[str, Any]) -> list[Any]:
    """The others are Python's and ours, such as `__loader__`."""
    return [value for name, value in variables.items() if not name.startswith("__")]
