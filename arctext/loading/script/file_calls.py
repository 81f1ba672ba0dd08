"""Stand-ins for the library calls that take paths. A write is noted and left out, and a stale read is stopped."""

import builtins
import inspect
import os
import re
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from arctext.files import note_read
from arctext.loading.script.confinement import is_protected, is_refusal
from arctext.loading.script.libraries import WRITING_MODE, Callee, callee_of
from arctext.loading.script.skips import REFUSED, WRITES
from arctext.loading.script.state import Script
from arctext.loading.script.stopping import Stopped

_FILE_NAME = re.compile(r"[^\n]*\w\.[a-z]\w{0,11}")


def library_callee(script: Script, function: Any) -> Callee:
    """A class of the project's that inherits its constructor stands for the library's class."""
    if isinstance(function, type) and script.sources.is_own(function) and not issubclass(function, nn.Module):
        return callee_of(next(base for base in function.__mro__ if "__init__" in vars(base)))
    return callee_of(function)


def not_writing(script: Script, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    callee = callee_of(function)
    paths = _paths(function, args, kwargs)
    if callee.package == "pandas" and not paths:  # then it returns the text
        return function(*args, **kwargs)
    _note_stale(script, _written_among(paths, callee))
    return None


def _written_among(paths: list[str], callee: Callee) -> list[str]:
    if callee.name in ("copy", "copy2") and len(paths) == 2 and os.path.isdir(paths[1]):
        source, folder = paths
        return [os.path.join(folder, os.path.basename(source))]
    if callee.name.startswith("copy"):
        return paths[1:]
    if callee.name in ("write_text", "write_bytes"):
        return paths[:1]
    if callee.package == "numpy":  # which adds a suffix that is lacking
        return [path + suffix for path in paths for suffix in ("", ".npy", ".npz")]
    return paths


def not_making_folder(script: Script, function: Any, /, *args: Any, **kwargs: Any) -> None:
    script.stale_files.add_folders(_paths(function, args, kwargs), _this_line(script), surely=True)


def finding_file(script: Script, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    paths = _paths(function, args, kwargs)
    for path in map(os.path.realpath, paths):
        if path in script.stale_files.made_folders:  # the answer is that for any folder
            unbound = function.__func__ if inspect.ismethod(function) else function
            return unbound(Path.cwd())
        maker = script.stale_files.maker_of(path)
        if maker and not os.path.exists(path):
            raise Stopped(f"looks for {os.path.basename(path)}, which {maker} would have written")
    _check_is_current(script, paths)
    return function(*args, **kwargs)


def listing_folder(script: Script, function: Any, /, *args: Any, **kwargs: Any) -> Any:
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
    writer = script.stale_files.changer_of_listing(os.path.realpath(pattern))
    if writer:
        raise Stopped(f"lists a folder, in which {writer} would have written")
    return function(*args, **kwargs)


def opening(script: Script, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A log or a copy of the settings is written to nowhere."""
    mode_position = 0 if inspect.ismethod(function) else 1  # a Path is its method's file
    paths = _paths(function, args[:mode_position], {"file": kwargs.get("file")})
    mode = _writing_mode(args[mode_position:], kwargs)
    if mode is None or "+" in mode:
        _check_is_current(script, paths)
        return function(*args, **kwargs)
    _note_stale(script, paths)
    if "b" in mode:
        return builtins.open(os.devnull, "wb")
    return builtins.open(os.devnull, "w", encoding="utf-8")


def minding_files(script: Script, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A library may be given a file that is up to date, if it is known to read it or cannot write to it unseen."""
    callee = library_callee(script, function)
    paths = _paths(function, args, kwargs)
    existing = [path for path in paths if os.path.isfile(path)]
    _check_is_current(script, existing)
    note_read(*existing)
    for folder in filter(os.path.isdir, paths):  # such as a model's, whose weights native code reads
        note_read(*Path(folder).glob("*.safetensors"))

    files = existing + list(filter(_FILE_NAME.fullmatch, paths))
    if files and _writing_mode(args[1:], kwargs):
        _note_stale(script, files)
        raise Stopped(WRITES)
    are_safe = callee.reads_files or all(map(is_protected, files))
    if not are_safe and callee.has_native_code:
        raise Stopped(f"gives a file to {callee.package}, which may write to it")
    try:
        return function(*args, **kwargs)
    except Exception as error:
        if not is_refusal(error):
            raise
        _note_stale(script, files)
        raise Stopped(REFUSED) from None  # which the script's own handlers let through


def _paths(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    """Whatever may be a path among a call's arguments, made absolute."""
    values = [getattr(function, "__self__", None)]
    if isinstance(function, partial):
        values += function.args
    values += [*args, *kwargs.values()]
    words = [os.fsdecode(x) for x in values if isinstance(x, str | os.PathLike)]
    return [os.path.abspath(word) for word in words if word and "\0" not in word]


def _writing_mode(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    for value in (*args, kwargs.get("mode")):
        if isinstance(value, str) and WRITING_MODE.fullmatch(value):
            return value
    return None


def _this_line(script: Script) -> str:
    _, line = script.sources.running_line()
    return f"line {line}"


def _note_stale(script: Script, paths: list[str]) -> None:
    script.stale_files.add_paths(paths, _this_line(script))


def _check_is_current(script: Script, paths: list[str]) -> None:
    for path in paths:
        reason = script.stale_reason(path)
        if reason:
            raise Stopped(reason)
