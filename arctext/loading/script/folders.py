"""Tells the folders in which libraries keep their caches from the user's own."""

import os
from pathlib import Path

_CACHE_VARIABLES = (
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_MODULES_CACHE", "TORCH_HOME",
    "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "NUMBA_CACHE_DIR", "MPLCONFIGDIR",
    "KERAS_HOME", "CUDA_CACHE_PATH", "PYTHONPYCACHEPREFIX",
)  # fmt: skip


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def cache_folders() -> list[str]:
    """Where libraries keep their state: the hidden folders of the user's home, and those that a variable names."""
    named = [os.path.expanduser(os.environ[name]) for name in _CACHE_VARIABLES if os.environ.get(name)]
    hidden = map(str, Path(os.path.expanduser("~")).glob(".*"))
    return [os.path.realpath(folder) for folder in (*named, *hidden)]
