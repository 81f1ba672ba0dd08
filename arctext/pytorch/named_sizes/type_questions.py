"""Makes `type(size)` give `int` for a named size in a model's code, as it does when the model really runs."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import GenericAlias
from typing import Any

from torch import nn

from arctext.pytorch.named_sizes.numbers import Real, Symbolic
from arctext.pytorch.source.patches import stand_in_for_this_thread
from arctext.pytorch.state.snapshot import is_foreign

_PLAIN_TYPES: dict[type, type] = {Symbolic: int, Real: float}
_ASKING_FOR_THE_TRUTH = ("arctext", "torch", "builtins")


class _LikeType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        found = type(*args, **kwargs)
        return cls if found is type or found is _LikeType else _PLAIN_TYPES.get(found, found)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, type)

    def __getitem__(cls, item: Any) -> Any:
        return GenericAlias(type, item)


class _Type(metaclass=_LikeType):
    """Stands for the builtin `type`."""


@contextmanager
def answering_type_questions(modules: list[nn.Module]) -> Iterator[None]:
    """It reaches the user's own files, and the libraries that the model's classes come from."""
    classes = {base for module in modules for base in type(module).__mro__}
    libraries = {cls.__module__.partition(".")[0] for cls in classes}
    scopes = [getattr(vars(cls).get("forward"), "__globals__", None) for cls in classes]
    scopes += [
        getattr(module, "__dict__", None)
        for name, module in list(sys.modules.items())
        if (package := name.partition(".")[0]) not in _ASKING_FOR_THE_TRUTH
        and (package in libraries or not is_foreign(package))
    ]
    with ExitStack() as undo:
        for scope in scopes:
            is_models = (
                type(scope) is dict and str(scope.get("__name__")).partition(".")[0] not in _ASKING_FOR_THE_TRUTH
            )
            if scope and is_models and "type" not in scope:
                stand_in_for_this_thread(undo, scope, "type", _Type)
        yield
