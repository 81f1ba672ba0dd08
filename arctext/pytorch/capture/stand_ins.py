"""Gives a name in someone else's code another meaning while a model is described."""

from contextlib import ExitStack
from typing import Any


def stand_in(undo: ExitStack, scope: dict[str, Any], name: str, value: Any) -> None:
    """`scope` is a file's globals or an object's attributes. A builtin is hidden there, and shows again afterwards."""
    if name in scope:
        undo.callback(scope.__setitem__, name, scope[name])
    else:
        undo.callback(scope.pop, name, None)
    scope[name] = value
