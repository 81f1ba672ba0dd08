"""Imports a model file as its project would. Each of the project's own files goes through `runner`."""

import ast
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from arctext.loading.script.folders import is_installed
from arctext.loading.script.ledger import ledger
from arctext.loading.script.leftovers import undo_patches
from arctext.loading.script.runner import run_file

_PROJECT_MARKS = (".git", "pyproject.toml", "setup.py", "requirements.txt")


def syntax_of(module: ModuleType) -> ast.Module:
    return ledger.trees.get(getattr(module, "__file__", None) or "") or ast.Module([], [])


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        _project.modules.add(module.__name__)
        run_file(module, ast.parse(self.get_data(self.path), self.path), self.path)


class _Project:
    """The folders of the model file that was loaded last, and the import finder for them."""

    def __init__(self) -> None:
        self.folders: list[str] = []
        self.modules: set[str] = set()
        self.hidden: dict[str, ModuleType] = {}  # the calling program's modules that have the name of one of these

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        spec = None if name in sys.builtin_module_names else importlib.machinery.PathFinder.find_spec(name, path)
        location = _location(spec)
        if not (spec and location and location.startswith(tuple(self.folders))) or is_installed(location):
            return None
        self.modules.add(name)
        ledger.module_names.add(name)
        if type(spec.loader) is importlib.machinery.SourceFileLoader:
            spec.loader = _Loader(name, location)
            return spec
        return None

    def enter(self, first: list[Path], last: list[Path]) -> None:
        """Forgets the previous project, whose modules may have the same names as this one's."""
        self.leave()
        self.folders = [str(folder) for folder in first + last]
        sys.path[:] = [*map(str, first), *sys.path, *map(str, last)]
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), self)
        importlib.invalidate_caches()
        namesakes = {name for name in list(sys.modules) if _is_namesake(name, self.folders[: len(first)])}
        self.hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in namesakes}

    def leave(self) -> None:
        if self not in sys.meta_path:
            return
        sys.meta_path.remove(self)
        for name in self.modules:
            sys.modules.pop(name, None)
        sys.modules.update(self.hidden)
        for folder in self.folders:
            if folder in sys.path:
                sys.path.remove(folder)
        self.modules, self.folders, self.hidden = set(), [], {}


def _is_namesake(name: str, folders: list[str]) -> bool:
    """Whether an imported module of the user's has the name of another one in these folders."""
    if "." in name or name in ("__main__", "arctext"):
        return False
    if not (found := importlib.machinery.PathFinder.find_spec(name, folders)):
        return False
    theirs, ours = _location(getattr(sys.modules[name], "__spec__", None)), _location(found)
    return os.path.isabs(theirs) and not is_installed(theirs) and os.path.realpath(theirs) != os.path.realpath(ours)


def _location(spec: importlib.machinery.ModuleSpec | None) -> str:
    return (spec.origin or next(iter(spec.submodule_search_locations or []), "")) if spec else ""


_project = _Project()


def leave_project() -> None:
    """Takes the last model file's folders, modules and patches out of the process, and lets go of its models."""
    undo_patches()
    _project.leave()
    ledger.start()


def import_file(filename: str, expression: str | None) -> ModuleType:
    path = Path(filename).resolve()
    ledger.start(str(path), expression)
    depth = _package_depth(path)
    above = list(path.parents[depth + 1 : depth + 6])
    roots = [x for x in above if x == Path.cwd() or any((x / mark).exists() for mark in _PROJECT_MARKS)][:1]
    others = [x for x in (*path.parents[:depth], *above) if x not in roots and x != x.parent]
    _project.enter([path.parents[depth], *roots], others)

    package = ".".join(path.parent.parts[len(path.parent.parts) - depth :])
    if package:
        importlib.import_module(package)
    name = ".".join(filter(None, (package, "" if path.stem == "__init__" else path.stem.replace(".", "_"))))
    if str(path) in ledger.trees and getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]  # its package has imported it
    if name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    loader = _Loader(name, str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader, origin=str(path)))
    module.__file__ = str(path)
    sys.modules[name] = module
    loader.exec_module(module)
    return module


def _package_depth(path: Path) -> int:
    """How many of the folders above a file are packages, by its relative imports and by `__init__.py`."""
    tree = ast.parse(path.read_bytes(), str(path))
    deepest = len(path.parents) - 1
    depth = max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0)
    while depth < deepest and (path.parents[depth] / "__init__.py").is_file():
        depth += 1
    return min(depth, deepest)


def import_named(name: str, expression: str | None) -> ModuleType:
    ledger.start("", expression)
    _project.enter([Path.cwd()], [])
    return importlib.import_module(name)
