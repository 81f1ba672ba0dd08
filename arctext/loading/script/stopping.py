"""Stops a statement just before a side effect, such as a download or a write, that Python announces.

This guards against accidents. It is no sandbox: the script is the user's own code.
"""

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from types import FrameType
from typing import Any

from arctext.loading.script.skips import STARTS_A_PROGRAM, WRITES, Skip
from arctext.loading.script.state import Script
from arctext.pytorch.source.installed import is_installed

_EVENTS_BY_REASON = {
    "uses the network": ("socket.connect", "socket.getaddrinfo"),
    "downloads": ("urllib.Request",),
    "opens a database": ("sqlite3.connect",),
    "waits for input": ("builtins.input",),
    "starts a process": ("os.fork",),
    STARTS_A_PROGRAM: ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"),
    WRITES: ("os.mkdir", "os.truncate", "os.link", "os.symlink"),
    "moves files": ("os.rename",),
    "removes files": ("os.remove", "os.rmdir", "shutil.rmtree"),
    "changes files": ("os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"),
}
_REASON_OF_EVENT = {event: reason for reason, events in _EVENTS_BY_REASON.items() for event in events}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_RUNNER = f"{__package__}.runner"  # whatever called it is no part of the script


class Stopped(BaseException):
    """Not an Exception, so that the script's own handlers let it through."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        if _thread.guard:
            _thread.guard.stopped = self


@dataclass
class _Guard:
    script: Script
    stopped: Stopped | None = None  # kept in case a bare `except` swallows it


class _ThreadState(threading.local):
    guard: _Guard | None = None


# An audit hook serves the whole process and cannot be removed, so it has to look its script up.
_thread = _ThreadState()


def guarded_script() -> Script | None:
    """The script whose code this thread is running under a guard."""
    return _thread.guard.script if _thread.guard else None


@contextmanager
def stopping_side_effects(script: Script) -> Iterator[None]:
    _install_audit_hook()
    outer = _thread.guard
    guard = _thread.guard = _Guard(script)
    try:
        yield
    finally:
        _thread.guard = outer
    if guard.stopped:
        raise guard.stopped


def stop(reason: str) -> None:
    """Raises `Stopped` under a guard, unless the side effect is one of importing a library."""
    script = guarded_script()
    if script is None:
        return
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_filename in script.sources.trees or frame.f_globals.get("__name__") == _RUNNER:
            break
        if _is_caching_bytecode(frame) or _is_importing_a_library(frame):
            return
    raise Stopped(reason)


def _is_caching_bytecode(frame: FrameType) -> bool:
    return frame.f_code.co_name == "set_data" and frame.f_code.co_filename.startswith("<frozen importlib")


def _is_importing_a_library(frame: FrameType) -> bool:
    is_import = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"
    return is_import and is_installed(frame.f_code.co_filename)


def stop_if_tainted(taint: Skip | None) -> None:
    if taint:
        stop(f"uses a random or learned value that {taint.where} would have changed")


def stop_if_stale(script: Script, path: str) -> None:
    reason = script.stale_reason(path)
    if reason:
        stop(reason)


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _REASON_OF_EVENT:
        stop(_REASON_OF_EVENT[event])
    elif event == "open" and _thread.guard and not isinstance(args[0], int):
        path, flags = os.fsdecode(args[0]), args[2]
        if not flags & _WRITING:
            stop_if_stale(_thread.guard.script, path)
        elif path != os.devnull:
            stop(WRITES)
