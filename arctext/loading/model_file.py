"""Imports a model file as its project would, leaving out the statements that train, download or load data.

The project's files run one top-level statement at a time, under `guards`. A statement that is stopped, or that needs
a missing file, is skipped. So is any that uses what a skipped one would have set, so nothing is built on half of it.
"""

import ast
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from torch import nn
from torch.utils.data import Dataset

from arctext.loading.guards import Stopped, guarded
from arctext.pytorch.capture.locate import is_installed

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_PROJECT_MARKS = (".git", "pyproject.toml", "setup.py", "requirements.txt")
_CHANGES_A_MODULE = ("add_module", "register_module", "append", "extend", "insert", "update", "set_submodule")


class Skip(NamedTuple):
    statement: ast.stmt
    reason: str
    names: set[str]  # what it would have set

    def __str__(self) -> str:
        return f"line {self.statement.lineno} was not run, because it {self.reason}"


def syntax_of(module: ModuleType) -> ast.Module:
    return getattr(module, "__arctext_syntax__", None) or ast.Module([], [])


def skips_of(module: ModuleType) -> list[Skip]:
    return getattr(module, "__arctext_skips__", [])


def names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def _root_name(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _names_set(statement: ast.stmt, scope: dict[str, Any]) -> set[str]:
    """The names that a statement binds, or whose objects it plainly changes."""
    if isinstance(statement, Definition):
        return {statement.name}
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            names.add(_root_name(node))
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            function = node.value.func
            if isinstance(function, ast.Attribute):
                owner = scope.get(name := _root_name(function))
                if not isinstance(owner, nn.Module) or function.attr in _CHANGES_A_MODULE:
                    names.add(name)
    return {name for name in names if name and not isinstance(scope.get(name), ModuleType)}


def _reach(statement: ast.stmt, functions: dict[str, ast.stmt]) -> Iterator[ast.AST]:
    """The statement's nodes, and those of the file's functions that it calls."""
    trees: list[ast.AST] = [statement]
    for tree in trees:
        for node in ast.walk(tree):
            yield node
            if isinstance(node, ast.Call) and (called := functions.get(_root_name(node.func))) and called not in trees:
                trees.append(called)


def look_up(node: ast.AST, scope: dict[str, Any]) -> Any:
    """What a dotted name stands for, or None."""
    if isinstance(node, ast.Attribute):
        return getattr(look_up(node.value, scope), node.attr, None)
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def _reason_to_skip(
    statement: ast.stmt, functions: dict[str, ast.stmt], lost: dict[str, Skip], scope: dict[str, Any]
) -> str | None:
    if any(isinstance(node, Definition) for node in ast.walk(statement)):
        return None
    local = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for name in sorted(names_in(statement) & lost.keys() - local):
        return f"needs {name} from line {lost[name].statement.lineno}, which was not run"
    for node in () if isinstance(statement, ast.If) else _reach(statement, functions):
        if isinstance(node, ast.Attribute) and node.attr in ("backward", "fit"):
            return "trains"
        called = look_up(node.func, scope) if isinstance(node, ast.Call) else None
        if isinstance(called, type) and issubclass(called, Dataset):
            return "loads data"
    return None


def run_statements(module: ModuleType, tree: ast.Module, filename: str) -> None:
    scope = vars(module)
    skips: list[Skip] = []
    scope.update(__arctext_syntax__=tree, __arctext_skips__=skips)
    futures: list[ast.stmt] = [x for x in tree.body if isinstance(x, ast.ImportFrom) and x.module == "__future__"]
    functions: dict[str, ast.stmt] = {x.name: x for x in tree.body if isinstance(x, ast.FunctionDef)}
    lost: dict[str, Skip] = {}
    for statement in tree.body:
        lost = {name: skip for name, skip in lost.items() if name not in scope}
        if not (reason := _reason_to_skip(statement, functions, lost, scope)):
            try:
                with guarded():
                    exec(compile(ast.Module([*futures, statement], []), filename, "exec", dont_inherit=True), scope)
            except Stopped as stop:
                reason = str(stop)
            except SystemExit:
                reason = "exits"
            except AssertionError:
                if not isinstance(statement, ast.Assert):
                    raise
                reason = "asserts something that is not so here"
            except FileNotFoundError as error:
                reason = f"needs a file that is not there ({error.filename or error})"
            except NameError as error:
                if error.name not in lost:
                    raise
                reason = f"needs {error.name} from line {lost[error.name].statement.lineno}, which was not run"
        if reason:
            skips.append(Skip(statement, reason, _names_set(statement, scope)))
            for name in skips[-1].names:
                scope.pop(name, None)
                lost[name] = skips[-1]


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        _project.modules.add(module.__name__)
        run_statements(module, ast.parse(self.get_data(self.path), self.path), self.path)


class _Project:
    """The folders of the model file that was loaded last, and the import finder for them."""

    def __init__(self) -> None:
        self.folders: list[str] = []
        self.modules: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        spec = None if name in sys.builtin_module_names else importlib.machinery.PathFinder.find_spec(name, path)
        location = spec and (spec.origin or next(iter(spec.submodule_search_locations or []), ""))
        if not (spec and location and location.startswith(tuple(self.folders))) or is_installed(location):
            return None
        self.modules.add(name)
        if type(spec.loader) is importlib.machinery.SourceFileLoader:
            spec.loader = _Loader(name, location)
            return spec
        return None

    def enter(self, first: list[Path], last: list[Path]) -> None:
        """Forgets the previous project, whose modules may have the same names as this one's."""
        for name in self.modules:
            sys.modules.pop(name, None)
        for folder in self.folders:
            if folder in sys.path:
                sys.path.remove(folder)
        self.modules, self.folders = set(), [str(folder) for folder in first + last]
        sys.path[:] = [*map(str, first), *sys.path, *map(str, last)]
        if self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), self)
        importlib.invalidate_caches()


_project = _Project()


def import_file(filename: str) -> ModuleType:
    path = Path(filename).resolve()
    tree = ast.parse(path.read_bytes(), str(path))
    depth = max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0)
    while (path.parents[depth] / "__init__.py").is_file() if depth < len(path.parents) - 1 else False:
        depth += 1
    depth = min(depth, len(path.parents) - 1)
    above = list(path.parents[depth + 1 : depth + 6])
    roots = [x for x in above if x == Path.cwd() or any((x / mark).exists() for mark in _PROJECT_MARKS)][:1]
    others = [x for x in (*path.parents[:depth], *above) if x not in roots and x != x.parent]
    _project.enter([path.parents[depth], *roots], others)

    package = ".".join(path.parent.parts[len(path.parent.parts) - depth :])
    if package:
        importlib.import_module(package)
    name = ".".join(filter(None, (package, "" if path.stem == "__init__" else path.stem.replace(".", "_"))))
    if getattr(known := sys.modules.get(name), "__file__", None) == str(path) and syntax_of(known).body:  # type: ignore[arg-type]
        return sys.modules[name]
    name += "_" * (name in sys.modules or name in sys.stdlib_module_names)
    loader = _Loader(name, str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader, origin=str(path)))
    module.__file__ = str(path)
    sys.modules[name] = module
    loader.exec_module(module)
    return module


def import_named(name: str) -> ModuleType:
    _project.enter([Path.cwd()], [])
    return importlib.import_module(name)
