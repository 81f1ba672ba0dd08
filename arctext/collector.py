"""Keeps Python's garbage collector from searching where it would find nothing."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_MODULES = 50
_owns_process = False


@contextmanager
def collector_paused() -> Iterator[None]:
    """A growing graph holds no garbage, and looking for some would take a third of the time on a large one."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def own_the_process() -> None:
    """Says that arctext is the program, and not a library in someone else's."""
    global _owns_process
    _owns_process = True


def owns_the_process() -> bool:
    return _owns_process


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Wraps the import of a large library, such as torch, whose objects live until the process ends.

    In a command they are then hidden from the collector, which would search them all again, and once more at exit.
    """
    modules = len(sys.modules)
    with collector_paused():
        yield
        if _owns_process and len(sys.modules) > modules + _MANY_MODULES:
            gc.freeze()
