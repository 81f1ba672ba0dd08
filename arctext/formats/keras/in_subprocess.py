"""Calls a reader in a subprocess. HDF5's library can crash on a damaged file, or never return."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

from arctext.errors import ArcTextError
from arctext.files import StrPath

Result = TypeVar("Result")

_START = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); from {__name__} import answer; answer()"
_LEAST_SECONDS = 20
_BYTES_A_SECOND = 1e6  # slower than any disk


def read_in_subprocess(reader: Callable[[str], Result], path: StrPath) -> Result:
    """What `reader(path)` gives or raises. The two processes unpickle only what the other has pickled."""
    command = [sys.executable, "-P", "-c", _START, json.dumps(list(map(str, sys.path)))]
    seconds = _LEAST_SECONDS + os.path.getsize(path) / _BYTES_A_SECOND
    try:
        child = subprocess.run(command, input=pickle.dumps((reader, str(path))), capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise ArcTextError(f"it is damaged: HDF5's library had not read it after {seconds:.0f} seconds") from None
    if child.returncode:
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ArcTextError(f"it is damaged: HDF5's library crashed on it ({last_words or child.returncode!s:.200})")
    result, error = pickle.loads(child.stdout)
    if error:
        raise error
    return result


def answer() -> None:
    """The subprocess's part."""
    reader, path = pickle.load(sys.stdin.buffer)
    result, fault = None, None
    try:
        result = reader(path)
    except Exception as error:
        fault = error
    pickle.dump((result, fault), sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
