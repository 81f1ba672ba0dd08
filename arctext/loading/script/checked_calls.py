"""Looks at every function that the project's own code calls, before it is called.

Python announces its own file operations to `guards`, but a library written in C or Rust reads and writes unannounced,
and not every system can refuse that. So the project's code is compiled with `f(x)` as `checked(f)(x)`. That also holds
after loading, for a `forward` or a `__del__`.
"""

import ast
import builtins
import inspect
import os
import re
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import numpy as np
from torch import nn

from arctext.files import note_read
from arctext.loading.script.confinement import is_protected, is_refusal
from arctext.loading.script.doubts import sets_a_parameter, stale_draw
from arctext.loading.script.guards import REFUSED, WRITES, Stopped, project_line, staleness, stop_if_in_doubt
from arctext.loading.script.ledger import ledger
from arctext.loading.script.leftovers import before_registering
from arctext.loading.script.libraries import TRACKERS, WRITING_MODE, Callee, callee_of, functions, harm_of_making

CHECK_NAME = "__arctext_checked__"
ONLY_TRIES = "only tries the model out"

_LEAVES = (ast.Name, ast.Constant, ast.expr_context, ast.operator)
_FINDS_FILES = ("exists", "lexists", "isdir", "is_dir", "isfile", "is_file", "getsize", "stat")
_LISTS_FOLDERS = functions(
    posix="listdir scandir", nt="listdir scandir", os="walk", glob="glob iglob", pathlib="iterdir glob rglob walk"
)
_OUTLIVES = functions(atexit="register", weakref="finalize")
_STARTS_THREADS = functions(_thread="start_new_thread", asyncio="to_thread run_in_executor", torch="spawn")
_REGISTERS = functions(timm="register_model register_model_deprecations", torchvision="register_model")
# The parts of torch that take paths. Some others look at their caller's frame, and so must be called directly.
_TORCH_WITH_FILES = ("torch.serialization", "torch.jit._serialization", "torch.package", "torch.export")
_WRITES_UNSEEN = ("ctypes", "_ctypes", "cffi", "_cffi_backend", "dbm", "shelve", "lmdb", "tables", "zarr", "duckdb")
_DRAWING_MODULES = ("random", "numpy.random", "scipy.stats")
_FILE_NAME = re.compile(r"[^\n]*\w\.[a-z]\w{0,11}")

# The modules that were compiled so. They outlive the ledger, since `port` runs one file's model after loading another.
checked_modules: set[str] = set()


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


def checked(function: Any) -> Any:
    """The function itself, a harmless stand-in for it, or `Stopped`."""
    if isinstance(function, nn.Module):
        caller = sys._getframe(1)
        return partial(_noting_call, function, caller.f_lineno) if caller.f_code.co_name == "<module>" else function
    if harm := harm_of_making(function):
        raise Stopped(harm)
    callee = _callee(function)
    if ledger.stale_generators and callee.module.startswith(_DRAWING_MODULES) and sets_a_parameter(sys._getframe(1)):
        return partial(_drawing_parameters, function)
    stand_in = None if callee.module in checked_modules else _stand_in(callee)
    owner = getattr(function, "__self__", None)
    # A library's method of a network may look at its caller's frame, as one that saves hyperparameters does.
    if stand_in is None or owner is os.environ or (stand_in is _minding_files and isinstance(owner, nn.Module)):
        return function
    return partial(stand_in, function)


def _callee(function: Any) -> Callee:
    """A class of the project's that inherits its constructor stands for the library's class."""
    if isinstance(function, type) and function.__module__ in checked_modules and not issubclass(function, nn.Module):
        return callee_of(next(base for base in function.__mro__ if "__init__" in vars(base)))
    return callee_of(function)


@lru_cache(maxsize=4096)
def _stand_in(callee: Callee) -> Callable[..., Any] | None:
    """What is called in a library function's place. It gets that function first, and then the arguments."""
    package, name = callee.package, callee.name
    if package in _WRITES_UNSEEN or (callee.is_standard and name == "_exit"):
        return partial(_stopping, f"calls {package}, whose effects cannot be followed")
    if callee.is_among(_STARTS_THREADS):
        return partial(_stopping, "starts a thread or a process")
    if callee.is_among(_OUTLIVES):
        return lambda function, first=None, *args, **kwargs: first  # as a decorator, it must return its function
    if callee.is_in(TRACKERS):
        return _tracker
    if callee.makes_folders:
        return _not_making_folder
    if callee.is_standard and name in _FINDS_FILES:
        return _finding_file
    if callee.is_among(_LISTS_FOLDERS):
        return _listing_folder
    if callee.only_writes_files:
        return _not_writing
    if callee.is_standard:  # Python announces all else that it does to files
        return _opening if name == "open" and package not in ("os", "posix", "nt") else None
    if callee.writes_files:
        return partial(_stopping, WRITES)
    if callee.is_among(_REGISTERS):
        return _registering
    if package == "torch" and not (callee.reads_files or callee.is_in(_TORCH_WITH_FILES)):
        return None
    return _minding_files


def _stopping(reason: str, /, *args: Any, **kwargs: Any) -> None:
    raise Stopped(reason)


def _tracker(*args: Any, **kwargs: Any) -> Any:
    """Takes any logging, but has no `config`: a sweep's values must not be made up."""
    tracker = MagicMock()
    del tracker.config
    return tracker


def _noting_call(model: nn.Module, line: int, /, *args: Any, **kwargs: Any) -> Any:
    """The script's own call of a model shows what its input is."""
    if not any(model is called for called, *_ in ledger.model_calls):
        ledger.model_calls.append((model, args, kwargs, line))
    if ledger.needs_no_output:
        raise Stopped(ONLY_TRIES)
    return model(*args, **kwargs)


def _drawing_parameters(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A parameter's first values are not in the text, so a stale generator may give them."""
    stop_if_in_doubt(stale_draw())
    result = function(*args, **kwargs)
    if isinstance(result, np.ndarray) and result.dtype.kind == "f":  # anything else may be a size
        stale_draw()
    return result


def _registering(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    before_registering(function.__module__)
    return function(*args, **kwargs)


def _paths(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    """Whatever may be a path among a call's arguments, made absolute."""
    given = function.args if isinstance(function, partial) else ()
    values = (getattr(function, "__self__", None), *given, *args, *kwargs.values())
    words = (os.fsdecode(x) for x in values if isinstance(x, str | os.PathLike))
    return [os.path.abspath(word) for word in words if word and "\0" not in word]


def _this_line() -> str:
    return f"line {project_line()[1]}"


def _not_writing(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    callee, paths = callee_of(function), _paths(function, args, kwargs)
    if callee.package == "pandas" and not paths:  # then it returns the text
        return function(*args, **kwargs)
    if callee.name in ("copy", "copy2") and len(paths) == 2 and os.path.isdir(paths[1]):
        paths = [os.path.join(paths[1], os.path.basename(paths[0]))]
    elif callee.name.startswith("copy"):
        paths = paths[1:]
    elif callee.name in ("write_text", "write_bytes"):
        paths = paths[:1]
    if callee.package == "numpy":  # which adds a suffix that is lacking
        paths += [path + suffix for path in paths for suffix in (".npy", ".npz")]
    ledger.stale_files.add_paths(paths, _this_line())
    return None


def _not_making_folder(function: Any, /, *args: Any, **kwargs: Any) -> None:
    ledger.stale_files.add_folders(_paths(function, args, kwargs), _this_line(), surely=True)


def _finding_file(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    paths, stale = _paths(function, args, kwargs), ledger.stale_files
    for path in map(os.path.realpath, paths):
        if path in stale.made_folders:
            return function(Path.cwd()) if not inspect.ismethod(function) else function.__func__(Path.cwd())
        if maker := not os.path.exists(path) and stale.maker_of(path):
            raise Stopped(f"looks for {os.path.basename(path)}, which {maker} would have written")
    _check_is_current(paths)
    return function(*args, **kwargs)


def _listing_folder(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A listing would miss a file or a folder that was not made."""
    callee = callee_of(function)
    folder = next(iter(_paths(function, args, kwargs)), os.getcwd())
    if callee.package == "glob":
        pattern = os.path.join(kwargs.get("root_dir") or "", *args[:1], kwargs.get("pathname", ""))
    elif callee.name in ("walk", "rglob"):
        pattern = os.path.join(folder, "**")
    elif callee.name == "glob":
        pattern = os.path.join(folder, *args[:1], kwargs.get("pattern", ""))
    else:
        pattern = os.path.join(folder, "*")
    if writer := ledger.stale_files.changer_of_listing(os.path.realpath(pattern)):
        raise Stopped(f"lists a folder, in which {writer} would have written")
    return function(*args, **kwargs)


def _check_is_current(paths: list[str]) -> None:
    for reason in filter(None, map(staleness, paths)):
        raise Stopped(reason)


def _mode_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """The mode for writing among a call's arguments, if there is one."""
    modes = (x for x in (*args, kwargs.get("mode")) if isinstance(x, str))
    return next((mode for mode in modes if WRITING_MODE.fullmatch(mode)), None)


def _opening(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A log or a copy of the settings is written to nowhere."""
    is_method = inspect.ismethod(function)
    paths = _paths(function, args[: not is_method], {"file": kwargs.get("file")})
    mode = _mode_in(args[not is_method :], kwargs)
    if mode and "+" not in mode:
        ledger.stale_files.add_paths(paths, _this_line())
        return builtins.open(os.devnull, "wb") if "b" in mode else builtins.open(os.devnull, "w", encoding="utf-8")
    _check_is_current(paths)
    return function(*args, **kwargs)


def _minding_files(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A library may be given a file that is up to date, if it is known to read it or cannot write to it unseen."""
    callee, paths = _callee(function), _paths(function, args, kwargs)
    files = [path for path in paths if os.path.isfile(path)]
    _check_is_current(files)
    note_read(*files)
    for folder in filter(os.path.isdir, paths):  # such as a model's, whose weights native code reads
        note_read(*Path(folder).glob("*.safetensors"))
    named = files + list(filter(_FILE_NAME.fullmatch, paths))
    if named and _mode_in(args[1:], kwargs):
        ledger.stale_files.add_paths(named, _this_line())
        raise Stopped(WRITES)
    if not (callee.reads_files or all(map(is_protected, named))) and callee.has_native_code:
        raise Stopped(f"gives a file to {callee.package}, which may write to it")
    try:
        return function(*args, **kwargs)
    except Exception as error:
        if not is_refusal(error):
            raise
        ledger.stale_files.add_paths(named, _this_line())
        raise Stopped(REFUSED) from None  # which the script's own handlers let through
