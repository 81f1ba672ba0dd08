"""The directions in which packages may import each other. Imports inside functions count."""

import ast
import subprocess
import sys
from pathlib import Path

import networkx as nx
import pytest

import arctext
from tests.core.golden import FOLDER

ROOT = Path(arctext.__file__).parent
# A module may import from its own layer and from those before it. The longest prefix decides where it belongs.
LAYERS = [
    "errors limits files collector extras",
    "graph learned.expressions tables",
    "ops",
    "rules.exact",
    "canon",
    "text",
    "units architecture",
    "rules",
    "cells",
    "analysis notebook",
    "pytorch learned",
    "equivalence",
    "porting",
    "formats",
    "loading",
    "api",
    "runs",
    "mining producers cells.options",
    "fgatr testing",
    "cli __main__",
]
LAYER_OF = {prefix: index for index, layer in enumerate(LAYERS) for prefix in layer.split()}
WITH_TORCH = ("pytorch", "equivalence", "porting", "learned", "loading", "formats", "api", "fgatr")


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix("__init__").rstrip(".")


MODULES = {module_name(path): path for path in ROOT.rglob("*.py")}


def imported(path):
    """The dotted names that a file imports when it runs, which those for type checking alone are not."""
    tree = ast.parse(path.read_text("utf-8"))
    tree.body = [
        node for node in tree.body if not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test))
    ]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def longest_prefix(name, known):
    while name and name not in known:
        name = name.rpartition(".")[0]
    return name


@pytest.fixture(scope="module")
def imports():
    return nx.DiGraph(
        (module, longest_prefix(name.removeprefix("arctext."), MODULES))
        for module, path in MODULES.items()
        for name in imported(path)
        if name.startswith("arctext.")
    )


def test_no_module_imports_itself_through_others(imports):
    circles = [group for group in nx.strongly_connected_components(imports) if len(group) > 1]
    assert circles == []


def test_imports_point_one_way(imports):
    def layer(module):
        return LAYER_OF[longest_prefix(module, LAYER_OF)]

    assert [(user, used) for user, used in imports.edges if user and used and layer(used) > layer(user)] == []


def test_only_some_packages_import_torch():
    users = [module for module, path in MODULES.items() if any(x.split(".")[0] == "torch" for x in imported(path))]
    assert [module for module in users if not module.startswith(WITH_TORCH)] == []


def test_writing_code_for_a_text_does_not_import_torch():
    script = "import sys; sys.modules['torch'] = None; from arctext.cli import main; main()"
    command = [sys.executable, "-c", script, "code", FOLDER / "net.arc"]
    assert subprocess.check_output(command, text=True) == arctext.code(arctext.load(FOLDER / "net.arc"))
