"""Points at the user's own code, in messages about a model."""

import linecache
import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from functools import cache
from types import FrameType

import torch

from arctext.errors import ArcTextError
from arctext.pytorch.source.installed import OUR_FOLDER, is_installed, is_pythons

_NOT_THE_USERS = (os.path.join(os.path.dirname(torch.__file__), ""), OUR_FOLDER)


class ModelError(ArcTextError):
    """The user's own code raised an exception."""


@cache  # it is asked for several frames of every call
def is_users(filename: str) -> bool:
    """A model from a library counts as the user's, but torch's own layers do not."""
    return not (is_pythons(filename) or filename.startswith(_NOT_THE_USERS))


def calls_the_model(frame: FrameType) -> bool:
    """What lies beyond this frame called us, and is no part of the model."""
    return frame.f_code.co_name == "run_model" and frame.f_code.co_filename.startswith(_NOT_THE_USERS)


def users_line(frame: FrameType | None) -> tuple[str, int] | None:
    """The innermost file and line of the model's own code, from this frame outwards."""
    while frame:
        code = frame.f_code
        if is_users(code.co_filename):
            return code.co_filename, frame.f_lineno
        if code.co_name == "run_model":
            return None
        frame = frame.f_back
    return None


def place(frames: Iterable[tuple[FrameType, int]], module_names: Mapping[int, str]) -> str:
    """The innermost module and source line, from frames that start with the innermost."""
    module = line = ""
    for frame, number in frames:
        filename = frame.f_code.co_filename
        if calls_the_model(frame):
            break
        owner = frame.f_locals.get("self")
        if not module and isinstance(owner, torch.nn.Module):
            name, kind = module_names.get(id(owner)), type(owner).__name__
            module = f"  in module {name} ({kind})\n" if name else f"  in {kind}\n"
        if not line and is_users(filename):
            line = f"  at {filename}:{number}\n    {linecache.getline(filename, number).strip()}"
    return (module + line).rstrip()


def current_place(module_names: Mapping[int, str]) -> str:
    return place(traceback.walk_stack(sys._getframe()), module_names)


def comes_from_a_model(error: BaseException) -> bool:
    """Whether an exception passed through a file of the user's, or a method of a module, below our own code."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        filename = frame.f_code.co_filename
        if is_users(filename) and not is_installed(filename):
            return True
        if isinstance(frame.f_locals.get("self"), torch.nn.Module):
            return True
    return False


def model_error(doing: str, error: BaseException, module_names: Mapping[int, str] | None = None) -> ModelError:
    """The user's exception with their line, and none of our stack."""
    if isinstance(error, SyntaxError) and error.filename:
        where = f"  at {error.filename}:{error.lineno}\n    {(error.text or '').strip()}"
        return ModelError(f"{doing} raised SyntaxError: {error.msg}\n{where}")
    where = place(reversed(list(traceback.walk_tb(error.__traceback__))), module_names or {})
    return ModelError(f"{doing} raised {type(error).__name__}: {error}\n{where}".rstrip())
