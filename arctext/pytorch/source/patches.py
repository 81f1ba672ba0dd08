"""Gives a name in someone else's code another meaning while a model is described."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


def stand_in(undo: ExitStack, scope: dict[str, Any], name: str, value: Any) -> None:
    """`scope` is a file's globals or an object's attributes. A builtin is hidden there, and shows again afterwards.

    Every thread sees it, so it must do for the others what the original does.
    """
    if name in scope:
        undo.callback(scope.__setitem__, name, scope[name])
    else:
        undo.callback(scope.pop, name, None)
    scope[name] = value


class _ThreadKey(str):
    """A dict's key that only one thread finds, or only the others. Python looks a global up as any other key."""

    __hash__ = str.__hash__

    def __new__(cls, name: str, is_ours: bool) -> "_ThreadKey":
        return super().__new__(cls, name)

    def __init__(self, name: str, is_ours: bool) -> None:
        self.thread, self.is_ours = threading.get_ident(), is_ours

    def __eq__(self, other: object) -> bool:
        return (threading.get_ident() == self.thread) is self.is_ours and str.__eq__(self, other) is True


def stand_in_for_this_thread(undo: ExitStack, scope: dict[str, Any], name: str, value: Any) -> None:
    """Like `stand_in`, but other threads go on seeing what they saw."""
    if any(type(key) is _ThreadKey and key == name for key in scope):  # one that is already there is replaced
        return stand_in(undo, scope, name, value)
    if name in scope:
        theirs = _ThreadKey(name, is_ours=False)
        scope[theirs] = scope[name]
        del scope[name]
        undo.callback(scope.pop, theirs)
        undo.callback(lambda: scope.__setitem__(name, scope[theirs]))
    ours = _ThreadKey(name, is_ours=True)
    scope[ours] = value
    undo.callback(scope.pop, ours, None)
    return None


class _OffInOneThread:
    def __init__(self, setting: Any) -> None:
        self.thread, self.setting = threading.get_ident(), setting

    def __get__(self, instance: Any, owner: type) -> Any:
        if threading.get_ident() == self.thread:
            return False
        return self.setting.__get__(instance, owner) if isinstance(self.setting, _OffInOneThread) else self.setting


@contextmanager
def switched_off_in_this_thread(owner: type, name: str) -> Iterator[None]:
    """For a flag that is a class's attribute."""
    setting = vars(owner)[name]
    setattr(owner, name, _OffInOneThread(setting))
    try:
        yield
    finally:
        setattr(owner, name, setting)
