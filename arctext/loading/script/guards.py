"""Keeps a script from training, downloading or writing just because it was described.

This guards against accidents. It is no sandbox: the script is the user's own code.
"""

import argparse
import io
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial, wraps
from types import FrameType
from typing import Any

import numpy as np
import torch

from arctext.errors import ArcTextError
from arctext.files import note_read
from arctext.loading.script.doubts import follow, stale_draw
from arctext.loading.script.fixed_values import doubt_checkpoint
from arctext.loading.script.folders import is_installed
from arctext.loading.script.ledger import Place, Skip, ledger
from arctext.pytorch.on_cpu import OnCpu

STARTS_A_PROGRAM = "starts a program"
WRITES = "writes files"
REFUSED = "writes files, or may not read one"

_AUDITED = {
    "socket.connect": "uses the network", "socket.getaddrinfo": "uses the network", "urllib.Request": "downloads",
    "subprocess.Popen": STARTS_A_PROGRAM, "os.system": STARTS_A_PROGRAM, "os.fork": "starts a process",
    "builtins.input": "waits for input", "os.mkdir": "writes files", "os.remove": "removes files",
    "os.rename": "moves files", "shutil.rmtree": "removes files", "os.truncate": "writes files",
    "os.link": "writes files", "os.symlink": "writes files", "os.rmdir": "removes files", "os.chmod": "changes files",
    "os.exec": STARTS_A_PROGRAM, "os.posix_spawn": STARTS_A_PROGRAM, "sqlite3.connect": "opens a database",
    "os.utime": "changes files", "os.chown": "changes files", "os.setxattr": "changes files",
    "os.removexattr": "changes files",
}  # fmt: skip
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_RUNNER = f"{__package__}.runner"  # whatever called it is no part of the script
_state = threading.local()


class Stopped(BaseException):
    """Not an Exception, so that the script's own handlers let it through."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        _state.stop = self  # for `guarded`, in case a bare `except` swallows it


def _stop(reason: str) -> None:
    if not getattr(_state, "active", False):
        return
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if code.co_filename in ledger.trees or frame.f_globals.get("__name__") == _RUNNER:
            break
        # A library may do as it likes while it is imported, and Python may cache its bytecode.
        is_caching = code.co_name == "set_data" and code.co_filename.startswith("<frozen importlib")
        if is_caching or (code.co_name == "<module>" and _is_being_imported(frame)):
            return
    raise Stopped(reason)


def _is_being_imported(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") != "__main__" and is_installed(frame.f_code.co_filename)


def project_line() -> tuple[str, int]:
    """The innermost file and line of the project that is running."""
    frames = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe()))
    return next((place for place in frames if place[0] in ledger.trees), ("", 0))


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _AUDITED:
        _stop(_AUDITED[event])
    elif event == "open" and not isinstance(args[0], int) and getattr(_state, "active", False):
        path = os.fsdecode(args[0])
        if not args[2] & _WRITING:
            _stop_if_stale(path)
        elif path != os.devnull:
            _stop(WRITES)


def _stop_if_stale(path: str) -> None:
    if reason := staleness(path):
        _stop(reason)


def staleness(path: str) -> str | None:
    """Why a file must not be read, if it is out of date."""
    stale = ledger.stale_files
    if not (stale.paths or stale.names) or path in ledger.trees:  # those are only read again to quote them
        return None
    writer = stale.writer_of(os.path.realpath(path))
    return writer and f"reads {os.path.basename(path)}, which {writer} would have written"


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_audit)  # Python has no way to remove one


def _stopping(reason: str) -> Callable[..., Any]:
    def replacement(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        _stop(reason)
        return original(*args, **kwargs)

    return replacement


def _with_defaults(original: Callable[..., Any], parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> Any:
    """A required argument that was not given counts as unknown, which matters only if the model reads it."""
    required = [action for action in parser._actions if action.required]
    for action in required:
        action.required = False
    try:
        namespace, rest = original(parser, *args, **kwargs)
    finally:
        for action in required:
            action.required = True
    for action in required:
        if getattr(namespace, action.dest, None) is None:
            flag = action.option_strings[-1] if action.option_strings else action.dest
            missing = Skip(*project_line(), f"requires the argument {flag}; give it with --args", is_argument=True)
            ledger.mark(Place(namespace, action.dest), missing)
    ledger.lacks_arguments |= any(value is None for value in vars(namespace).values())
    return namespace, rest


def _rejecting(original: Callable[..., Any], parser: argparse.ArgumentParser, message: str) -> Any:
    """The user's own `--args` must not be dropped in silence. Without them, the script's complaint is a skip."""
    if sys.argv[1:]:
        raise ArcTextError(f"the script does not take these --args: {message}\n{parser.format_usage().strip()}")
    raise Stopped(f"rejects its arguments ({message})")


def _noting_module(original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> None:
    original(module, *args, **kwargs)
    ledger.modules_made.append(module)


def stop_if_in_doubt(skip: Skip | None) -> None:
    if skip:
        where = f"line {skip.line} of {os.path.basename(skip.filename)}"
        _stop(f"uses a random or learned value that {where} would have changed")


def _seeding(generator: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    stop_if_in_doubt(stale_draw())
    ledger.seeded_generators.add(generator)
    ledger.stale_generators.pop(generator, None)
    return original(*args, **kwargs)


def _log_nowhere(original: Callable[..., Any], handler: logging.FileHandler) -> Any:
    return io.StringIO()


def _no_weights(original: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    return {}


def _uncompiled(original: Callable[..., Any], code: Any = None, *args: Any, **kwargs: Any) -> Any:
    """The code computes the same without it, and its calls can be followed."""
    code = kwargs.get("model", code)
    return (lambda decorated: decorated) if code is None else code


def _unless_empty(original: Callable[..., Any], module: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
    if state_dict:
        result = original(module, state_dict, *args, **kwargs)
        for name, parameter in module.named_parameters():
            if name in state_dict:
                ledger.unloaded.pop(parameter, None)
        return result
    _not_pretrained(original, module)
    return original(module, {}, strict=False)


def _not_pretrained(original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> None:
    ledger.lacks_pretrained = True
    if (place := project_line())[0]:
        doubt_checkpoint(model, Skip(*place, "loads pretrained weights, which are not fetched", is_argument=True))


def _reading_natively(original: Callable[..., Any], filename: Any, *args: Any, **kwargs: Any) -> Any:
    note_read(filename)
    _stop_if_stale(os.fspath(filename))
    return original(filename, *args, **kwargs)


def _onto_cpu(original: Callable[..., Any], f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    return original(f, "cpu", *args, **kwargs)


# Learned values stay out of the text, so pretrained ones are not fetched. A local checkpoint is loaded.
_REPLACEMENTS: list[tuple[Any, str, Callable[..., Any]]] = [
    (argparse.ArgumentParser, "parse_known_args", _with_defaults),
    (argparse.ArgumentParser, "error", _rejecting),
    (logging.FileHandler, "_open", _log_nowhere),
    (torch.nn.Module, "__init__", _noting_module),
    (torch.nn.Module, "load_state_dict", _unless_empty),
    (torch, "load", _onto_cpu),
    (torch, "manual_seed", partial(_seeding, "torch")),
    (torch.random, "manual_seed", partial(_seeding, "torch")),
    (np.random, "seed", partial(_seeding, "numpy")),
    ("random", "seed", partial(_seeding, "random")),
    ("torch.hub", "load_state_dict_from_url", _no_weights),
    ("torch.utils.model_zoo", "load_url", _no_weights),
    ("torchvision.models._api", "load_state_dict_from_url", _no_weights),
    ("timm.models._builder", "load_pretrained", _not_pretrained),
    (torch.jit, "script", _uncompiled),
    (torch, "compile", _uncompiled),
    (torch.cuda, "set_device", lambda *args: None),
    (torch.distributed, "init_process_group", _stopping("joins other processes")),
    (torch.optim.Optimizer, "__init__", _stopping("sets up training")),
    (torch.utils.data.DataLoader, "__init__", _stopping("loads data")),
    ("torchvision.datasets.vision.VisionDataset", "__init__", _stopping("loads data")),
    (torch, "save", _stopping(WRITES)),
    (torch.jit.ScriptModule, "save", _stopping(WRITES)),
    ("safetensors.torch", "serialize_file", _stopping(WRITES)),
    ("safetensors.numpy", "serialize_file", _stopping(WRITES)),
    ("safetensors.torch", "safe_open", _reading_natively),
    ("safetensors.numpy", "safe_open", _reading_natively),
    ("transformers.modeling_utils", "safe_open", _reading_natively),
    (signal, "signal", lambda *args: signal.SIG_DFL),  # it would outlive the script
    (time, "sleep", _stopping("waits")),
]


def _owner(place: Any) -> Any:
    """A library's module or class, if it has been imported."""
    if not isinstance(place, str):
        return place
    module, _, name = place.rpartition(".")
    return sys.modules.get(place) or getattr(sys.modules.get(module), name, None)


def _guarded(original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:  # code that imported this by name may keep it
        return replacement(original, *args, **kwargs) if getattr(_state, "active", False) else original(*args, **kwargs)

    return function


class _WatchingTensors(OnCpu):
    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.backward, torch.autograd.backward):
            _stop("trains")
        result, skip = follow(func, args, kwargs or {}, partial(super().__torch_function__, func, types, args, kwargs))
        stop_if_in_doubt(skip)
        return result


@contextmanager
def guarded(watching_tensors: bool = True) -> Iterator[None]:
    """Within this, such code raises `Stopped`. Describing watches the tensors itself, and needs only the rest."""
    _install_audit_hook()
    with ExitStack() as undo:
        for place, name, replacement in _REPLACEMENTS:
            if (owner := _owner(place)) and (original := getattr(owner, name, None)):
                undo.callback(setattr, owner, name, original)
                setattr(owner, name, _guarded(original, replacement))
        undo.callback(setattr, _state, "active", getattr(_state, "active", False))
        undo.callback(setattr, _state, "stop", getattr(_state, "stop", None))
        _state.active, _state.stop = True, None
        if "HF_HUB_OFFLINE" not in os.environ:  # so that a model in Hugging Face's cache loads without asking the hub
            undo.callback(os.environ.pop, "HF_HUB_OFFLINE", None)
            os.environ["HF_HUB_OFFLINE"] = "1"
        if watching_tensors:
            undo.enter_context(_WatchingTensors())
        yield
        if _state.stop:
            raise _state.stop
