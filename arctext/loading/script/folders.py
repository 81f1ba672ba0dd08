"""Tells the folders of installed libraries, and of their caches, from the user's own."""

import os
import site
import sys
import sysconfig
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import arctext

_CACHE_VARIABLES = (
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_MODULES_CACHE", "TORCH_HOME",
    "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "NUMBA_CACHE_DIR", "MPLCONFIGDIR",
    "KERAS_HOME", "CUDA_CACHE_PATH", "PYTHONPYCACHEPREFIX",
)  # fmt: skip


@cache
def library_folders() -> tuple[str, ...]:
    """Where Python, arctext and the installed libraries are."""
    folders = {sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib")}
    folders.update(site.getsitepackages(), [site.getusersitepackages(), os.path.dirname(arctext.__file__)])
    folders.discard(sys.prefix)  # Windows lists it, and it may be the project's own folder
    return tuple(folders | set(map(os.path.realpath, folders)))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def is_installed(filename: str) -> bool:
    """Whether a file belongs to Python, to arctext or to a library."""
    if filename.startswith("<frozen") or any(is_within(filename, folder) for folder in library_folders()):
        return True
    # One environment may be laid over another.
    folders = [folder for folder in sys.path if os.path.isabs(folder) and is_within(os.path.dirname(filename), folder)]
    return any(os.path.relpath(filename, folder).partition(os.sep)[0] in _installed_in(folder) for folder in folders)


@cache
def _installed_in(folder: str) -> frozenset[str]:
    """The files and folders in it that an installer has recorded."""
    records = (distribution.read_text("RECORD") or "" for distribution in distributions(path=[folder]))
    return frozenset(line.partition(",")[0].partition("/")[0] for record in records for line in record.splitlines())


def cache_folders() -> list[str]:
    """Where libraries keep their state: the hidden folders of the user's home, and those that a variable names."""
    named = [os.path.expanduser(os.environ[name]) for name in _CACHE_VARIABLES if os.environ.get(name)]
    hidden = map(str, Path(os.path.expanduser("~")).glob(".*"))
    return [os.path.realpath(folder) for folder in (*named, *hidden)]
