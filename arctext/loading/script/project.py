"""Imports a model file as its project would. Each of the project's own files goes through `runner`."""

import ast
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from arctext.loading.script.runner import run_file
from arctext.loading.script.state import Script
from arctext.pytorch.source.installed import is_installed

_PROJECT_MARKS = (".git", "pyproject.toml", "setup.py", "requirements.txt")
_FOLDERS_ABOVE = 5  # how many are put on the path


class _Loader(SourceFileLoader):
    def __init__(self, project: "_Project", name: str, path: str) -> None:
        super().__init__(name, path)
        self.project = project

    def exec_module(self, module: ModuleType) -> None:
        self.project.modules.add(module.__name__)
        run_file(self.project.script, module, ast.parse(self.get_data(self.path), self.path), self.path)


class _Project:
    """The import finder for a script's folders. It stays in `sys.meta_path`, since `forward` may import too."""

    def __init__(self, script: Script, first: list[Path], last: list[Path]) -> None:
        """The `first` folders go before those of `sys.path`, and the `last` after them."""
        self.script = script
        self.first, self.last = list(map(str, first)), list(map(str, last))
        self.modules: set[str] = set()
        self.hidden: dict[str, ModuleType] = {}  # the calling program's modules that have the name of one of these

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in sys.builtin_module_names:
            return None
        spec = PathFinder.find_spec(name, path)
        location = _location(spec)
        if spec is None or not location.startswith((*self.first, *self.last)) or is_installed(location):
            return None
        self.modules.add(name)
        self.script.sources.module_names.add(name)
        if type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Loader(self, name, location)
        return spec

    def enter(self) -> None:
        """Takes the place of the previous project, whose modules may have the same names as this one's."""
        previous = _entered_project()
        if previous:
            self.script.patches = previous.script.patches  # any that were kept for its model are undone with ours
            previous.leave()
        sys.path[:] = [*self.first, *sys.path, *self.last]
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        importlib.invalidate_caches()
        namesakes = {name for name in list(sys.modules) if _is_namesake(name, self.first)}
        for name in list(sys.modules):
            if name.partition(".")[0] in namesakes:
                self.hidden[name] = sys.modules.pop(name)

    def leave(self) -> None:
        sys.meta_path.remove(self)
        for name in self.modules:
            sys.modules.pop(name, None)
        sys.modules.update(self.hidden)
        for folder in self.first + self.last:
            if folder in sys.path:
                sys.path.remove(folder)


def _entered_project() -> _Project | None:
    return next((finder for finder in sys.meta_path if isinstance(finder, _Project)), None)


def _is_namesake(name: str, folders: list[str]) -> bool:
    """Whether an imported module of the user's has the name of another one in these folders."""
    if "." in name or name in ("__main__", "arctext"):
        return False
    found = PathFinder.find_spec(name, folders)
    if found is None:
        return False
    imported = _location(getattr(sys.modules[name], "__spec__", None))
    is_the_users = os.path.isabs(imported) and not is_installed(imported)
    return is_the_users and os.path.realpath(imported) != os.path.realpath(_location(found))


def _location(spec: ModuleSpec | None) -> str:
    if spec is None:
        return ""
    return spec.origin or next(iter(spec.submodule_search_locations or []), "")


def has_patches() -> bool:
    """Whether a model file has replaced something in a library."""
    project = _entered_project()
    return bool(project and project.script.patches)


def undo_patches() -> None:
    project = _entered_project()
    if project:
        project.script.patches.undo()


def leave_project() -> None:
    """Takes the last model file's folders, modules and patches out of the process."""
    undo_patches()
    project = _entered_project()
    if project:
        project.leave()


def import_named(script: Script, name: str) -> ModuleType:
    _Project(script, [Path.cwd()], []).enter()
    return importlib.import_module(name)


def import_file(script: Script, filename: str) -> ModuleType:
    path = Path(filename).resolve()
    script.entry = str(path)
    depth = _package_depth(path)
    project = _project_around(script, path, depth)
    project.enter()

    name_parts = list(path.relative_to(path.parents[depth]).parent.parts)
    if name_parts:
        importlib.import_module(".".join(name_parts))
    if path.stem != "__init__":
        name_parts.append(path.stem.replace(".", "_"))
    name = ".".join(name_parts)
    if script.entry in script.sources.trees and getattr(sys.modules.get(name), "__file__", None) == script.entry:
        return sys.modules[name]  # its package has imported it
    if name in sys.modules or name in sys.stdlib_module_names:
        name += "_"

    loader = _Loader(project, name, script.entry)
    module = importlib.util.module_from_spec(ModuleSpec(name, loader, origin=script.entry))
    module.__file__ = script.entry
    sys.modules[name] = module
    loader.exec_module(module)
    return module


def _project_around(script: Script, path: Path, depth: int) -> _Project:
    """The folder that holds the file's package comes first, with the project's root. The others come last."""
    above = path.parents[depth + 1 : depth + 1 + _FOLDERS_ABOVE]
    root = list(filter(_is_project_root, above))[:1]
    others = [folder for folder in (*path.parents[:depth], *above) if folder not in root and folder != folder.parent]
    return _Project(script, [path.parents[depth], *root], others)


def _is_project_root(folder: Path) -> bool:
    return folder == Path.cwd() or any((folder / mark).exists() for mark in _PROJECT_MARKS)


def _package_depth(path: Path) -> int:
    """How many of the folders above a file are packages, by its relative imports and by `__init__.py`."""
    tree = ast.parse(path.read_bytes(), str(path))
    deepest = len(path.parents) - 1
    depth = max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0)
    while depth < deepest and (path.parents[depth] / "__init__.py").is_file():
        depth += 1
    return min(depth, deepest)
