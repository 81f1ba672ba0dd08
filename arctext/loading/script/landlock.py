"""Asks Linux to refuse the writes of one thread and of its children. The numbers are those of <linux/landlock.h>."""

import ctypes
import os
import platform
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_MACHINES = ("x86_64", "aarch64", "ppc64le", "riscv64", "s390x")  # those that number these system calls so
_ASK_FOR_VERSION = 1
_PATH_BENEATH = 1
_SET_NO_NEW_PRIVILEGES = 38

_WRITE_FILE = 1 << 1
_REMOVE_OR_MAKE = 0b1_1111_1111 << 4  # two rights to remove, and seven to make each kind of file
_MOVE = 1 << 13  # since version 2
_TRUNCATE = 1 << 14  # since version 3


def version() -> int:
    """Of the kernel's Landlock, or 0 if it has none."""
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return 0
    return max(0, _call("syscall", _CREATE_RULESET, 0, 0, _ASK_FOR_VERSION))


def restrict_writes(writable_folders: Iterable[str]) -> bool:
    """From now on this thread may write only within these folders. Returns whether the kernel agreed."""
    rights, known = _WRITE_FILE | _REMOVE_OR_MAKE, version()
    if known >= 2:
        rights |= _MOVE
    if known >= 3:
        rights |= _TRUNCATE
    attributes = struct.pack("=Q", rights)
    ruleset = _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    if ruleset < 0:
        return False
    try:
        for folder in writable_folders:
            with suppress(OSError):  # it does not exist
                descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
                _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
                os.close(descriptor)
        _call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        return _call("syscall", _RESTRICT_SELF, ruleset, 0) == 0
    finally:
        os.close(ruleset)


def _call(name: str, *arguments: int | bytes) -> int:
    function = getattr(ctypes.CDLL(None), name)
    return function(*[ctypes.c_long(x) if isinstance(x, int) else x for x in arguments])
