"""Looks at every function that the project's own code calls, before it is called.

Python announces its own file operations to `stopping`, but a library written in C or Rust reads and writes unannounced,
and not every system can refuse that. So the project's code is compiled with `f(x)` as `checked(f)(x)`. That also holds
after loading, for a `forward` or a `__del__`.
"""

import ast
import os
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import FrameType
from typing import Any
from unittest.mock import MagicMock

import numpy as np
from torch import nn

from arctext.loading.script import file_calls
from arctext.loading.script.libraries import TRACKERS, Callee, functions, harm_of_making
from arctext.loading.script.skips import ONLY_TRIES, WRITES
from arctext.loading.script.state import ModelCall, Script
from arctext.loading.script.stopping import Stopped, stop_if_tainted
from arctext.loading.script.syntax_trees import look_up

CHECK_NAME = "__arctext_checked__"  # the variable that holds `checked`, bound to its script

_LEAVES = (ast.Name, ast.Constant, ast.expr_context, ast.operator)
_FINDS_FILES = ("exists", "lexists", "isdir", "is_dir", "isfile", "is_file", "getsize", "stat")
_LISTS_FOLDERS = functions(
    posix="listdir scandir", nt="listdir scandir", os="walk", glob="glob iglob", pathlib="iterdir glob rglob walk"
)
_RUNS_LATER = functions(atexit="register", weakref="finalize")
_STARTS_THREADS = functions(_thread="start_new_thread", asyncio="to_thread run_in_executor", torch="spawn")
_REGISTERS = functions(timm="register_model register_model_deprecations", torchvision="register_model")
# The parts of torch that take paths. Some others look at their caller's frame, and so must be called directly.
_TORCH_WITH_FILES = ("torch.serialization", "torch.jit._serialization", "torch.package", "torch.export")
_WRITES_UNSEEN = ("ctypes", "_ctypes", "cffi", "_cffi_backend", "dbm", "shelve", "lmdb", "tables", "zarr", "duckdb")
_DRAWING_MODULES = ("random", "numpy.random", "scipy.stats")


def with_checked_calls(node: Any) -> Any:
    """A copy of the syntax in which each call and each decorator goes through `checked`."""
    if isinstance(node, list):
        return list(map(with_checked_calls, node))
    if not isinstance(node, ast.AST) or isinstance(node, _LEAVES):
        return node
    twin: Any = type(node).__new__(type(node))
    vars(twin).update({name: with_checked_calls(value) for name, value in vars(node).items()})
    if isinstance(twin, ast.Call):
        twin.func = _through_checked(twin.func)
    elif isinstance(twin, ast.FunctionDef | ast.ClassDef):
        twin.decorator_list = list(map(_through_checked, twin.decorator_list))
    return twin


def _through_checked(function: ast.expr) -> ast.expr:
    name = ast.copy_location(ast.Name(CHECK_NAME, ast.Load()), function)
    return ast.copy_location(ast.Call(name, [function], []), function)


def checker_for(script: Script) -> Callable[[Any], Any]:
    """A closure, since reading the script's globals would follow a `partial` into our own state."""

    def checked(function: Any) -> Any:
        return _checked(script, function, sys._getframe(1))

    return checked


def _checked(script: Script, function: Any, caller: FrameType) -> Any:
    """The function itself, a harmless stand-in for it, or `Stopped`."""
    if isinstance(function, nn.Module):
        if caller.f_code.co_name == "<module>":
            return partial(_noting_call, script, function, caller.f_lineno)
        return function

    harm = harm_of_making(function)
    if harm:
        raise Stopped(harm)

    callee = file_calls.library_callee(script, function)
    is_tainted_draw = script.values.generators and callee.module.startswith(_DRAWING_MODULES)
    if is_tainted_draw and _sets_a_parameter(script, caller):
        return partial(_drawing_parameters, script, function)
    if callee.module in script.sources.module_names:
        return function

    stand_in = _stand_in(callee)
    owner = getattr(function, "__self__", None)
    if stand_in is None or owner is os.environ:
        return function
    if stand_in is file_calls.minding_files and isinstance(owner, nn.Module):
        return function  # it may look at its caller's frame, as a method that saves hyperparameters does
    return partial(stand_in, script, function)


@lru_cache(maxsize=4096)
def _stand_in(callee: Callee) -> Callable[..., Any] | None:
    """What is called in a library function's place. It gets the script and that function, and then the arguments."""
    package, name = callee.package, callee.name
    if package in _WRITES_UNSEEN or (callee.is_standard and name == "_exit"):
        return partial(_stopping, f"calls {package}, whose effects cannot be followed")
    if callee.is_among(_STARTS_THREADS):
        return partial(_stopping, "starts a thread or a process")
    if callee.is_among(_RUNS_LATER):
        return _not_scheduling
    if callee.is_in(TRACKERS):
        return _tracker
    if callee.makes_folders:
        return file_calls.not_making_folder
    if callee.is_standard and name in _FINDS_FILES:
        return file_calls.finding_file
    if callee.is_among(_LISTS_FOLDERS):
        return file_calls.listing_folder
    if callee.only_writes_files:
        return file_calls.not_writing
    if callee.is_standard and name == "open" and package not in ("os", "posix", "nt"):
        return file_calls.opening
    if callee.is_standard:  # Python announces all else that it does to files
        return None
    if callee.writes_files:
        return partial(_stopping, WRITES)
    if callee.is_among(_REGISTERS):
        return _registering
    if package == "torch" and not (callee.reads_files or callee.is_in(_TORCH_WITH_FILES)):
        return None
    return file_calls.minding_files


def _stopping(reason: str, /, *args: Any, **kwargs: Any) -> None:
    raise Stopped(reason)


def _not_scheduling(script: Script, function: Any, first: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    return first  # as a decorator, it must return its function


def _tracker(*args: Any, **kwargs: Any) -> Any:
    """Takes any logging, but has no `config`: a sweep's values must not be made up."""
    tracker = MagicMock()
    del tracker.config
    return tracker


def _registering(script: Script, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    script.registries.remember(function.__module__)
    return function(*args, **kwargs)


def _noting_call(script: Script, model: nn.Module, line: int, /, *args: Any, **kwargs: Any) -> Any:
    """The script's own call of a model shows what its input is."""
    if not any(call.model is model for call in script.model_calls):
        script.model_calls.append(ModelCall(model, args, kwargs, line))
    if script.stops_at_model_call:
        raise Stopped(ONLY_TRIES)
    return model(*args, **kwargs)


def _drawing_parameters(script: Script, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A parameter's first values are not in the text, so a tainted generator may give them."""
    stop_if_tainted(script.values.new_draw())
    result = function(*args, **kwargs)
    if isinstance(result, np.ndarray) and result.dtype.kind == "f":  # anything else may be a size
        script.values.new_draw()  # so this draw is not found later
    return result


def _sets_a_parameter(script: Script, frame: FrameType) -> bool:
    """Whether the project's statement that runs in a frame puts its result nowhere but in a parameter."""
    tree = script.sources.trees.get(frame.f_code.co_filename)
    if tree is None:
        return False
    scope = frame.f_globals | dict(frame.f_locals)
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.Expr) and node.lineno <= frame.f_lineno <= (node.end_lineno or 0):
            function = getattr(node.value, "func", node)
            if isinstance(node, ast.Expr):
                return _is_part_of_a_parameter(function, scope)
            is_new = look_up(function, scope) is nn.Parameter
            return is_new or all(_is_part_of_a_parameter(target, scope) for target in node.targets)
    return False


def _is_part_of_a_parameter(node: ast.AST, scope: dict[str, Any]) -> bool:
    """As `layer.weight.data` and `layer.weight.copy_` are."""
    while isinstance(node, ast.Attribute):
        node = node.value
        if isinstance(look_up(node, scope), nn.Parameter):
            return True
    return False
