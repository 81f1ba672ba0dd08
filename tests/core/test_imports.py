"""The directions in which packages may import each other."""

import ast
from pathlib import Path

import pytest

import arctext

ROOT = Path(arctext.__file__).parent
BASE = {"errors", "limits", "files", "extras"}
TEXT = BASE | {"ops", "canon", "text", "units", "architecture"}
WITH_TORCH = {"pytorch", "learned", "loading", "fgatr"}

# What each may import when it is itself imported. Imports inside functions are lazy, and checked below.
MAY_IMPORT = {
    "ops": BASE,
    "canon": BASE | {"ops"},
    "text": BASE | {"ops", "canon"},
    "units": TEXT,
    "architecture": TEXT,
    "loading": TEXT | {"pytorch", "learned"},
    "learned": TEXT | {"analysis", "pytorch"},
    "cells": TEXT | {"loading"},
    "analysis": TEXT | {"loading", "cells"},
    "pytorch": TEXT | {"analysis", "learned"},
    "producers": TEXT | {"cells"},
    "mining": TEXT | {"loading", "cells", "analysis", "producers"},
    "fgatr": TEXT | {"loading", "cells", "analysis", "producers", "pytorch", "learned"},
}


def imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def files(part):
    found = [*(ROOT / part).rglob("*.py"), *ROOT.glob(f"{part}.py")]
    assert found
    return [(path, ast.parse(path.read_text("utf-8"))) for path in found]


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_point_one_way(part):
    parts = {path.stem for path in ROOT.iterdir()}
    for path, tree in files(part):
        used = {name.split(".")[1] for name in imports(tree.body) if name.startswith("arctext.")} & parts
        assert used <= MAY_IMPORT[part] | {part}, path


@pytest.mark.parametrize("part", [*MAY_IMPORT, "cli"])
def test_only_some_packages_import_torch_and_only_the_command_line_imports_the_search(part):
    for path, tree in files(part):
        typing_only = {id(x) for node in tree.body if isinstance(node, ast.If) for x in ast.walk(node)}
        names = set(imports(node for node in ast.walk(tree) if id(node) not in typing_only))
        assert part in WITH_TORCH or not any(name.split(".")[0] == "torch" for name in names), path
        assert part in ("fgatr", "cli") or not any(name.startswith("arctext.fgatr") for name in names), path
