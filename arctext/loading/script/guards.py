"""Keeps a script from training, downloading or writing just because it was described.

While its code runs, the library functions in `_REPLACEMENTS` are replaced, whoever calls them. A replacement gets the
script and the original function, and then the call's arguments.
"""

import argparse
import io
import logging
import os
import random
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

import numpy as np
import torch

from arctext.errors import ArcTextError
from arctext.files import note_read
from arctext.loading.script.model_taint import taint_checkpoint
from arctext.loading.script.places import Place
from arctext.loading.script.skips import WRITES, Skip
from arctext.loading.script.state import Script
from arctext.loading.script.stopping import (
    Stopped,
    guarded_script,
    stop,
    stop_if_stale,
    stop_if_tainted,
    stopping_side_effects,
)
from arctext.pytorch.on_cpu import OnCpu

AnyFunction = Callable[..., Any]


@contextmanager
def guarded(script: Script, watching_tensors: bool = True) -> Iterator[None]:
    """Within this, such code raises `Stopped`. Describing watches the tensors itself, and needs only the rest."""
    with ExitStack() as undo:
        for home, name, replacement in _REPLACEMENTS:
            owner = _imported(home)
            if owner is not None and hasattr(owner, name):
                original = getattr(owner, name)
                undo.callback(setattr, owner, name, original)
                setattr(owner, name, _under_a_guard(original, replacement))
        undo.enter_context(stopping_side_effects(script))
        if "HF_HUB_OFFLINE" not in os.environ:  # so that a model in Hugging Face's cache loads without asking the hub
            undo.callback(os.environ.pop, "HF_HUB_OFFLINE", None)
            os.environ["HF_HUB_OFFLINE"] = "1"
        if watching_tensors:
            undo.enter_context(_WatchingTensors(script))
        yield


def _imported(home: Any) -> Any:
    """A library's module or class, which may be given by name. None if it has not been imported."""
    if not isinstance(home, str):
        return home
    module, _, name = home.rpartition(".")
    return sys.modules.get(home) or getattr(sys.modules.get(module), name, None)


def _under_a_guard(original: AnyFunction, replacement: AnyFunction) -> AnyFunction:
    """Another thread gets the original, as does code that imported the function by name and calls it later."""

    @wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        script = guarded_script()
        if script is None:
            return original(*args, **kwargs)
        return replacement(script, original, *args, **kwargs)

    return function


class _WatchingTensors(OnCpu):
    def __init__(self, script: Script) -> None:
        super().__init__()
        self._values = script.values

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.backward, torch.autograd.backward):
            stop("trains")
        call = partial(super().__torch_function__, func, types, args, kwargs)
        result, taint = self._values.follow(func, args, kwargs or {}, call)
        stop_if_tainted(taint)
        return result


# The replacements


def _stopping(reason: str) -> AnyFunction:
    def replacement(script: Script, original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        stop(reason)
        return original(*args, **kwargs)

    return replacement


def _joining_alone(script: Script, original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
    """Layers that can be spread over processes need a group. One of this process alone, held in memory, is harmless."""
    is_alone = kwargs.get("world_size") == 1 and isinstance(kwargs.get("store"), torch.distributed.HashStore)
    if not is_alone:
        stop("joins other processes")
    return original(*args, **kwargs)


def _parsing_leniently(
    script: Script, original: AnyFunction, parser: argparse.ArgumentParser, /, *args: Any, **kwargs: Any
) -> Any:
    """A required argument that was not given is tainted, which matters only if the model reads it."""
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
            reason = f"requires the argument {flag}; give it with --args"
            missing = Skip(*script.sources.running_line(), reason, is_argument=True)
            script.places.taint(Place(namespace, action.dest), missing)
    script.lacks_arguments |= any(value is None for value in vars(namespace).values())
    return namespace, rest


def _rejecting(script: Script, original: AnyFunction, parser: argparse.ArgumentParser, message: str) -> Any:
    """The user's own `--args` must not be dropped in silence. Without them, the script's complaint is a skip."""
    if sys.argv[1:]:
        raise ArcTextError(f"the script does not take these --args: {message}\n{parser.format_usage().strip()}")
    raise Stopped(f"rejects its arguments ({message})")


def _noting_module(script: Script, original: AnyFunction, module: Any, /, *args: Any, **kwargs: Any) -> None:
    original(module, *args, **kwargs)
    script.modules_made.append(module)


def _seeding(generator: str, script: Script, original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
    stop_if_tainted(script.values.new_draw())
    script.values.note_seed(generator)
    return original(*args, **kwargs)


def _uncompiled(script: Script, original: AnyFunction, code: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    """The code computes the same without it, and its calls can be followed."""
    for keyword in "model", "obj":  # as `torch.compile` and `torch.jit.script` call it
        code = kwargs.get(keyword, code)
    if code is None:  # it was given only options, to make a decorator
        return lambda decorated: decorated
    return code


def _no_weights(*args: Any, **kwargs: Any) -> dict[str, Any]:
    """Learned values stay out of the text, so pretrained ones are not fetched."""
    return {}


def _loading_state(
    script: Script, original: AnyFunction, module: Any, /, state_dict: Any, *args: Any, **kwargs: Any
) -> Any:
    if not state_dict:  # it came from `_no_weights`
        _not_pretrained(script, original, module)
        return original(module, {}, strict=False)
    result = original(module, state_dict, *args, **kwargs)
    for name, parameter in module.named_parameters():
        if name in state_dict:
            script.unloaded.pop(parameter, None)
    return result


def _not_pretrained(script: Script, original: AnyFunction, /, model: Any, *args: Any, **kwargs: Any) -> None:
    script.lacks_pretrained = True
    filename, line = script.sources.running_line()
    if filename:
        skip = Skip(filename, line, "loads pretrained weights, which are not fetched", is_argument=True)
        taint_checkpoint(script, model, skip)


def _reading_natively(script: Script, original: AnyFunction, /, filename: Any, *args: Any, **kwargs: Any) -> Any:
    note_read(filename)
    stop_if_stale(script, os.fspath(filename))
    return original(filename, *args, **kwargs)


def _onto_cpu(
    script: Script, original: AnyFunction, /, f: Any, map_location: Any = None, *args: Any, **kwargs: Any
) -> Any:
    return original(f, "cpu", *args, **kwargs)


_REPLACEMENTS: list[tuple[Any, str, AnyFunction]] = [
    # The command line
    (argparse.ArgumentParser, "parse_known_args", _parsing_leniently),
    (argparse.ArgumentParser, "error", _rejecting),
    # Models and their weights
    (torch.nn.Module, "__init__", _noting_module),
    (torch.nn.Module, "load_state_dict", _loading_state),
    (torch, "load", _onto_cpu),
    (torch.jit, "script", _uncompiled),
    (torch, "compile", _uncompiled),
    ("torch.hub", "load_state_dict_from_url", _no_weights),
    ("torch.utils.model_zoo", "load_url", _no_weights),
    ("torchvision.models._api", "load_state_dict_from_url", _no_weights),
    ("timm.models._builder", "load_pretrained", _not_pretrained),
    # Seeds
    (torch, "manual_seed", partial(_seeding, "torch")),
    (torch.random, "manual_seed", partial(_seeding, "torch")),
    (np.random, "seed", partial(_seeding, "numpy")),
    (random, "seed", partial(_seeding, "random")),
    # Training
    (torch.distributed, "init_process_group", _joining_alone),
    (torch.optim.Optimizer, "__init__", _stopping("sets up training")),
    (torch.utils.data.DataLoader, "__init__", _stopping("loads data")),
    ("torchvision.datasets.vision.VisionDataset", "__init__", _stopping("loads data")),
    (time, "sleep", _stopping("waits")),
    # Native code that writes or reads, which Python does not announce. Only Linux would refuse the writes itself.
    (torch, "save", _stopping(WRITES)),
    (torch.jit.ScriptModule, "save", _stopping(WRITES)),
    ("safetensors.torch", "serialize_file", _stopping(WRITES)),
    ("safetensors.numpy", "serialize_file", _stopping(WRITES)),
    ("safetensors.torch", "safe_open", _reading_natively),
    ("safetensors.numpy", "safe_open", _reading_natively),
    ("transformers.modeling_utils", "safe_open", _reading_natively),
    # Side effects that are left out
    (logging.FileHandler, "_open", lambda *args: io.StringIO()),
    (torch.cuda, "set_device", lambda *args: None),
    (signal, "signal", lambda *args: signal.SIG_DFL),
]
