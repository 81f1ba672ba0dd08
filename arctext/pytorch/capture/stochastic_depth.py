"""Recognises stochastic depth, which makes no torch call in eval mode, by its usual function and class names."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import nn

from arctext.ops import STOCHASTIC_DEPTH
from arctext.pytorch.bindings.registry import BINDINGS, Binding
from arctext.pytorch.capture.stand_ins import stand_in
from arctext.pytorch.capture.traced import Traced
from arctext.pytorch.capture.tracer import Tracer

_FUNCTIONS = ("stochastic_depth", "drop_path", "drop_connect")
_CLASSES = ("StochasticDepth", "DropPath", "DropConnect")
_RATES = ("p", "drop_prob", "drop_rate", "drop_path_rate", "drop_connect_rate", "drop_path_prob", "drop_ratio")
_LIBRARIES = ("timm.layers", "timm.layers.drop", "timm.models.layers", "torchvision.ops")


def stochastic_depth(x: torch.Tensor, settings: dict[str, Any], active: bool) -> torch.Tensor:
    """Reaches the tracer as a torch function would."""
    return torch.overrides.handle_torch_function(stochastic_depth, (x,), x, settings, active)


def _record(tracer: Tracer, x: torch.Tensor, settings: dict[str, Any], active: bool) -> torch.Tensor:
    rate = next(settings[name] for name in _RATES if name in settings)
    if not rate or (tracer.training and not active):
        return x
    attrs = {
        "rate": rate,
        "drops": "Batches" if settings.get("mode") == "batch" else "Samples",
        "rescales": bool(settings.get("scale_by_keep", True)),
        "always": active and not tracer.training,
    }
    return tracer.view(x, STOCHASTIC_DEPTH, "unknown", **attrs)


BINDINGS[stochastic_depth] = Binding(_record)


@lru_cache(maxsize=64)
def _recording_function(original: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(original)
    if signature.parameters.keys().isdisjoint(_RATES):
        return original

    def recording(*args: Any, **kwargs: Any) -> Any:
        if not args or type(args[0]) is not Traced:  # another thread is running the model for real
            return original(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        switch = next((name for name in ("training", "is_training") if name in bound.arguments), None)
        if switch is None:
            return original(*args, **kwargs)
        active, bound.arguments[switch] = bool(bound.arguments[switch]), False
        return stochastic_depth(original(*bound.args, **bound.kwargs), bound.arguments, active)

    return recording


def _recording_forward(module: nn.Module) -> Callable[..., Any]:
    def forward(x: Any, *args: Any, **kwargs: Any) -> Any:
        active, module.__dict__["training"] = module.training, False
        try:
            result = type(module).forward(module, x, *args, **kwargs)
        finally:
            module.__dict__["training"] = active
        return stochastic_depth(result, vars(module), active) if result is x and type(x) is Traced else result

    return forward


def _drops_paths_itself(cls: type[nn.Module]) -> bool:
    if not any(base.__name__.endswith(_CLASSES) for base in cls.__mro__):
        return False
    return set(_FUNCTIONS).isdisjoint(inspect.unwrap(cls.forward).__code__.co_names)


@contextmanager
def recognising_stochastic_depth(modules: list[nn.Module]) -> Iterator[None]:
    """What they do in eval mode still runs, so a namesake that does more than nothing there is described as it is."""
    classes = set(map(type, modules))
    scopes = [vars(sys.modules[name]) for name in _LIBRARIES if name in sys.modules]
    scopes += [
        getattr(inspect.unwrap(vars(base)["forward"]), "__globals__", {})
        for cls in classes
        for base in cls.__mro__
        if "forward" in vars(base)
    ]
    named = set(filter(_drops_paths_itself, classes))
    with ExitStack() as undo:
        for scope in {id(scope): scope for scope in scopes}.values():
            for name in _FUNCTIONS:
                if inspect.isfunction(original := scope.get(name)):
                    stand_in(undo, scope, name, _recording_function(original))
        for module in modules if named else ():
            attributes = vars(module)
            if type(module) in named and "forward" not in attributes and not attributes.keys().isdisjoint(_RATES):
                stand_in(undo, attributes, "forward", _recording_forward(module))
        yield
