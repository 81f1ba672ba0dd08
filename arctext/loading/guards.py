"""Keeps a script from training, downloading or writing just because it was described.

This guards against accidents. It is no sandbox: the script is the user's own code.
"""

import argparse
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from typing import Any

import torch

from arctext.pytorch.capture.locate import is_installed
from arctext.pytorch.on_cpu import OnCpu

_AUDITED = {
    "socket.connect": "uses the network", "socket.getaddrinfo": "uses the network", "urllib.Request": "downloads",
    "subprocess.Popen": "starts a program", "os.system": "starts a program", "os.fork": "starts a process",
    "builtins.input": "waits for input", "os.mkdir": "writes files", "os.remove": "removes files",
    "os.rename": "moves files", "shutil.rmtree": "removes files",
}  # fmt: skip
_state = threading.local()


class Stopped(BaseException):
    """Not an Exception, so that the script's own handlers let it through."""


def _stop(reason: str) -> None:
    if not getattr(_state, "active", False):
        return
    for frame, _ in traceback.walk_stack(sys._getframe()):  # a library may do as it likes while it is imported
        code = frame.f_code
        if code.co_name == "run_statements":
            break
        if code.co_name == "set_data" or (code.co_name == "<module>" and is_installed(code.co_filename)):
            return
    raise Stopped(reason)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _AUDITED:
        _stop(_AUDITED[event])
    elif event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR) and isinstance(args[0], str) and args[0] != os.devnull:
        _stop("writes files")


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_audit)  # Python has no way to remove one


def _stopping(reason: str) -> Callable[..., Any]:
    def replacement(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        _stop(reason)
        return original(*args, **kwargs)

    return replacement


def _with_defaults(original: Callable[..., Any], parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> Any:
    for action in parser._actions:
        action.required = False
    return original(parser, *args, **kwargs)


def _no_weights(original: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    return {}


def _uncompiled(original: Callable[..., Any], code: Any = None, *args: Any, **kwargs: Any) -> Any:
    """The code computes the same without it, and its calls can be followed."""
    code = kwargs.get("model", code)
    return (lambda decorated: decorated) if code is None else code


def _unless_empty(original: Callable[..., Any], module: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
    return original(module, state_dict, *args, **kwargs) if state_dict else original(module, {}, strict=False)


def _onto_cpu(original: Callable[..., Any], f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    return original(f, "cpu", *args, **kwargs)


# Learned values stay out of the text, so pretrained ones are not fetched. A local checkpoint is loaded.
_REPLACEMENTS: list[tuple[Any, str, Callable[..., Any]]] = [
    (argparse.ArgumentParser, "parse_known_args", _with_defaults),
    (torch.nn.Module, "load_state_dict", _unless_empty),
    (torch, "load", _onto_cpu),
    ("torch.hub", "load_state_dict_from_url", _no_weights),
    ("torch.utils.model_zoo", "load_url", _no_weights),
    ("torchvision.models._api", "load_state_dict_from_url", _no_weights),
    ("timm.models._builder", "load_pretrained", _no_weights),
    (torch.jit, "script", _uncompiled),
    (torch, "compile", _uncompiled),
    (torch.cuda, "set_device", lambda *args: None),
    (torch.distributed, "init_process_group", _stopping("joins other processes")),
    (torch.optim.Optimizer, "__init__", _stopping("sets up training")),
    (torch.utils.data.DataLoader, "__init__", _stopping("loads data")),
    ("torchvision.datasets.vision.VisionDataset", "__init__", _stopping("loads data")),
    (torch, "save", _stopping("writes files")),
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


class _StoppingAtBackward(OnCpu):
    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.backward, torch.autograd.backward):
            _stop("trains")
        return super().__torch_function__(func, types, args, kwargs)


@contextmanager
def guarded() -> Iterator[None]:
    """Within this, such code raises `Stopped`."""
    _install_audit_hook()
    with ExitStack() as undo:
        for place, name, replacement in _REPLACEMENTS:
            if (owner := _owner(place)) and (original := getattr(owner, name, None)):
                undo.callback(setattr, owner, name, original)
                setattr(owner, name, _guarded(original, replacement))
        undo.callback(setattr, _state, "active", getattr(_state, "active", False))
        _state.active = True
        if "HF_HUB_OFFLINE" not in os.environ:  # so that a model in Hugging Face's cache loads without asking the hub
            undo.callback(os.environ.pop, "HF_HUB_OFFLINE", None)
            os.environ["HF_HUB_OFFLINE"] = "1"
        undo.enter_context(_StoppingAtBackward())
        yield
