"""Tells the files of Python and of installed libraries from the user's own. It does not import torch."""

import os
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path


def _prefixes(*folders: str) -> tuple[str, ...]:
    return tuple({os.path.join(form, "") for folder in folders for form in (folder, os.path.realpath(folder))})


OUR_FOLDER = os.path.join(Path(__file__).parents[2], "")
_STANDARD_LIBRARY = _prefixes(sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"))
_PACKAGES = _prefixes(
    sysconfig.get_path("purelib"),
    sysconfig.get_path("platlib"),
    site.getusersitepackages(),
    *[folder for folder in site.getsitepackages() if folder != sys.prefix],  # on Windows that may be the project
)
LIBRARY_FOLDERS = (*_STANDARD_LIBRARY, *_PACKAGES, *_prefixes(OUR_FOLDER))  # each ends in a separator


def is_in_packages(filename: str) -> bool:
    """Whether a file lies where this Python installs libraries."""
    return filename.startswith(_PACKAGES)


def is_pythons(filename: str) -> bool:
    return filename.startswith((*_STANDARD_LIBRARY, "<frozen")) and not is_in_packages(filename)


def is_installed(filename: str) -> bool:
    """Whether a file or a folder belongs to Python, to arctext or to a library."""
    if os.path.join(filename, "").startswith((*LIBRARY_FOLDERS, "<frozen")):
        return True
    for folder in sys.path:  # one environment may be laid over another
        if os.path.isabs(folder) and filename.startswith(os.path.join(folder, "")):
            top_level = os.path.relpath(filename, folder).partition(os.sep)[0]
            if top_level in _installed_in(folder):
                return True
    return False


@cache
def _installed_in(folder: str) -> frozenset[str]:
    """The files and folders in it that an installer has recorded."""
    from importlib.metadata import distributions  # not at the top, for a quick start

    records = (distribution.read_text("RECORD") or "" for distribution in distributions(path=[folder]))
    return frozenset(line.partition(",")[0].partition("/")[0] for record in records for line in record.splitlines())
