"""Runs the user's code on a thread whose writes the operating system refuses, even those of native code.

Such a restriction cannot be lifted, so each piece of work gets a thread of its own, and its caller waits.
"""

import contextvars
import ctypes
import errno
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from arctext.loading.script import landlock
from arctext.loading.script.folders import cache_folders, is_within
from arctext.pytorch.capture.describe import BORROWING
from arctext.pytorch.source.installed import LIBRARY_FOLDERS

Result = TypeVar("Result")

_DEVICES = "/dev"


class _ConfinedThread(threading.Thread):
    def __init__(self, work: Callable[[], Any], writable_folders: list[str]) -> None:
        super().__init__(name="arctext", daemon=True)
        self.work, self.writable_folders = work, writable_folders
        self.context = contextvars.copy_context()
        self.is_restricted = False
        self.outcome: Future[Any] = Future()

    def run(self) -> None:
        try:
            self.is_restricted = landlock.restrict_writes(self.writable_folders)
            with BORROWING:
                self.outcome.set_result(self.context.run(self.work))
        except BaseException as error:
            self.outcome.set_exception(error)

    def interrupt(self) -> None:
        identifier = ctypes.c_ulong(self.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(identifier, ctypes.py_object(KeyboardInterrupt))


def confined(work: Callable[[], Result], *projects: str) -> Result:
    """What `work` gives or raises. It may write only to libraries' folders and caches that hold none of `projects`."""
    if is_confined() or not landlock.version():
        with BORROWING:
            return work()
    protected = [os.path.realpath(path) for path in (os.getcwd(), *projects)]
    shared = [*map(os.path.normpath, LIBRARY_FOLDERS), *cache_folders()]
    writable = [folder for folder in shared if not any(is_within(path, folder) for path in protected)]
    with _own_temporary_folder() as temporary:
        thread = _ConfinedThread(work, [*writable, temporary, _DEVICES])
        thread.start()
        try:
            thread.outcome.exception()  # this waits
        except BaseException:  # Ctrl-C reaches only the main thread
            thread.interrupt()
            raise
        finally:
            thread.join()
    return thread.outcome.result()


@contextmanager
def _own_temporary_folder() -> Iterator[str]:
    """The shared one may hold the user's files. Ours stays, since a library may remember a path in it."""
    try:
        folder = Path(tempfile.gettempdir(), f"arctext-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
    except OSError:  # nothing can be written on this system
        yield _DEVICES
        return
    if folder.is_symlink() or folder.stat().st_uid != os.getuid():
        folder = Path(tempfile.mkdtemp(prefix="arctext-"))
    before, tempfile.tempdir = tempfile.tempdir, os.path.realpath(folder)
    try:
        yield tempfile.tempdir
    finally:
        tempfile.tempdir = before


def is_confined() -> bool:
    return isinstance(threading.current_thread(), _ConfinedThread)


def is_protected(path: str) -> bool:
    """Whether the operating system would refuse this thread a write to the path."""
    thread = threading.current_thread()
    if not (isinstance(thread, _ConfinedThread) and thread.is_restricted):
        return False
    return not any(is_within(os.path.realpath(path), folder) for folder in thread.writable_folders)


def is_refusal(error: BaseException) -> bool:
    """Whether the operating system may have refused a write. Native code reports that in its own exceptions."""
    return is_confined() and (isinstance(error, PermissionError) or os.strerror(errno.EACCES) in str(error))
