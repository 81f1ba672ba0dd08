"""Looks at every function that the project's own code calls, before it is called.

Python announces its own file operations to `guards`, but a library written in C or Rust writes unannounced. So the
project's code is compiled with `f(x)` as `checked(f)(x)`. That also holds after loading, for a `forward` or a
`__del__`.
"""

import ast
import builtins
import inspect
import os
import re
import sys
from collections.abc import Callable
from fnmatch import fnmatch
from functools import lru_cache, partial
from typing import Any
from unittest.mock import MagicMock

from torch import nn

from arctext.loading.script.doubts import is_initialising, stale_draw
from arctext.loading.script.guards import Stopped, project_line, stop_if_in_doubt
from arctext.loading.script.ledger import ledger
from arctext.loading.script.leftovers import before_registering
from arctext.loading.script.libraries import WRITING_MODE, Callee, callee_of, harm_of_making

CHECK_NAME = "__arctext_checked__"
ONLY_TRIES = "only tries the model out"

_LEAVES = (ast.Name, ast.Constant, ast.expr_context, ast.operator)
_FILE_PACKAGES = ("os", "posix", "nt", "shutil", "pathlib")
_MAKES_FOLDERS = ("mkdir", "makedirs")
_FINDS_FOLDERS = ("exists", "isdir", "is_dir")
_LISTS_FOLDERS = ("listdir", "scandir", "iterdir", "glob", "iglob", "rglob")
_CHANGES_FILES = re.compile(
    r"remove|unlink|rmdir|removedirs|rmtree|rename|replace|move|copy\w*|touch|symlink\w*|chmod|write_(text|bytes)"
)
_OUTLIVES = {("atexit", "register"), ("signal", "signal"), ("weakref", "finalize")}
_STARTS_THREADS = ("start_new_thread", "to_thread", "run_in_executor", "spawn")
_WRITES_UNSEEN = ("ctypes", "_ctypes", "cffi", "_cffi_backend", "dbm", "shelve", "lmdb", "tables", "zarr", "duckdb")
_DRAWING_MODULES = ("random", "numpy.random", "scipy.stats")
_TRACKERS = ("wandb", "mlflow", "tensorboardX", "comet_ml", "neptune")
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
    callee = callee_of(function)
    if ledger.stale_generators and callee.module.startswith(_DRAWING_MODULES) and is_initialising():
        return partial(_drawing_parameters, function)
    stand_in = None if callee.module in checked_modules else _stand_in(callee)
    owner = getattr(function, "__self__", None)
    # A library's method of a network may look at its caller's frame, as one that saves hyperparameters does.
    if stand_in is None or owner is os.environ or (stand_in is _minding_files and isinstance(owner, nn.Module)):
        return function
    return partial(stand_in, function)


@lru_cache(maxsize=4096)
def _stand_in(callee: Callee) -> Callable[..., Any] | None:
    """What is called in a library function's place. It gets that function first, and then the arguments."""
    package, name = callee.package, callee.name
    if package in _WRITES_UNSEEN or name == "_exit":
        return partial(_stopping, f"calls {package}, whose effects cannot be followed")
    if name in _STARTS_THREADS:
        return partial(_stopping, "starts a thread or a process")
    if (package, name) in _OUTLIVES:
        return lambda function, first=None, *args, **kwargs: first  # as a decorator, it must return its function
    if package in _TRACKERS or name == "SummaryWriter":
        return _tracker
    if package in _FILE_PACKAGES and name in _MAKES_FOLDERS:
        return _not_making_folder
    if callee.is_standard and name in _FINDS_FOLDERS:
        return _finding_folder
    if callee.is_standard and name in _LISTS_FOLDERS:
        return _listing_folder
    if package in _FILE_PACKAGES and _CHANGES_FILES.fullmatch(name):
        return _not_writing
    if callee.is_standard:  # Python announces any other write that it makes
        if name == "open" and package not in ("os", "posix", "nt"):
            return _opening
        return _minding_files if callee.reads_files and package not in ("builtins", "sys", "inspect") else None
    if name.startswith("export") or name.endswith("Writer"):
        return partial(_stopping, "writes files")
    if callee.writes_files and package != "yaml":  # which writes to a file that is open already
        return _not_writing
    if name.startswith("register_model"):
        return _registering
    return _minding_files if callee.reads_files or not callee.is_familiar else None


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
    stale_draw()
    return result


def _registering(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    before_registering(function.__module__)
    return function(*args, **kwargs)


def _paths(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    """Whatever may be a path among a call's arguments, made absolute."""
    given = function.args if isinstance(function, partial) else ()
    values = (getattr(function, "__self__", None), *given, *args, *kwargs.values())
    return [os.path.abspath(x) for x in values if isinstance(x, str | os.PathLike)]


def _not_writing(function: Any, /, *args: Any, **kwargs: Any) -> None:
    paths = _paths(function, args, kwargs)
    for path in paths[1:] if callee_of(function).name.startswith("copy") else paths:
        ledger.unwritten.setdefault(path, f"line {project_line()[1]}")


def _not_making_folder(function: Any, /, *args: Any, **kwargs: Any) -> None:
    ledger.unmade_folders.update(_paths(function, args, kwargs))


def _finding_folder(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    paths = _paths(function, args, kwargs)
    return not ledger.unmade_folders.isdisjoint(paths) or _minding_files(function, *args, **kwargs)


def _listing_folder(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A listing would miss a file that was not written."""
    folder = next(iter(_paths(function, args, kwargs)), os.getcwd())
    if "glob" not in function.__name__:
        pattern = os.path.join(folder, "*")
    else:
        pattern = os.path.join(folder, *args[:1]) if inspect.ismethod(function) else folder
    _check_is_current([path for path in ledger.unwritten if fnmatch(os.path.abspath(path), pattern)])
    return function(*args, **kwargs)


def _check_is_current(paths: list[str]) -> None:
    for path in paths:
        name = os.path.basename(path)
        if writer := ledger.unwritten.get(path) or ledger.unwritten.get(name):
            raise Stopped(f"reads {name}, which {writer} would have written")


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
        _not_writing(None, *paths)
        return builtins.open(os.devnull, "wb") if "b" in mode else builtins.open(os.devnull, "w", encoding="utf-8")
    _check_is_current(paths)
    return function(*args, **kwargs)


def _minding_files(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A library may read a file that is up to date. It is not given one for any other purpose."""
    callee = callee_of(function)
    paths = _paths(function, args, kwargs)
    if callee.reads_files:
        _check_is_current(paths)
    if any(map(_FILE_NAME.fullmatch, paths)) and not callee.is_standard:
        is_path = any(isinstance(x, os.PathLike) or (isinstance(x, str) and os.path.isfile(x)) for x in args)
        if _mode_in(args[1:], kwargs) or (not callee.reads_files and (is_path or not isinstance(function, type))):
            raise Stopped(f"gives a file to {callee.package}, which may write to it")
    return function(*args, **kwargs)
