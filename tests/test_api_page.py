"""The reference page names everything that is public, and each docstring explains its arguments."""

import inspect
import re

import pytest

import arctext
from tests.examples import ROOT

MODULES = (arctext, arctext.cells, arctext.mining, arctext.testing)
PUBLIC = [(module, name) for module in MODULES for name in module.__all__]


def section(module):
    """The part of the page that is about a module. All that comes before the first submodule is about the package."""
    package, *rest = re.split(r"^## (?=`arctext\.)", (ROOT / "docs" / "api.md").read_text("utf-8"), flags=re.MULTILINE)
    return package if module is arctext else next(part for part in rest if part.startswith(f"`{module.__name__}`"))


def test_the_page_names_everything():
    named = [
        (module, name)
        for module, name in PUBLIC
        if getattr(module, name) in MODULES or re.search(rf"`{name}[`(]", section(module))
    ]
    assert named == PUBLIC


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_the_pages_arguments_exist(module):
    for name, listed in re.findall(r"`(\w+)\(([\w, ]+)\)`", section(module)):
        if name in module.__all__:
            arguments = listed.split(", ")
            assert list(inspect.signature(getattr(module, name)).parameters)[: len(arguments)] == arguments


def test_each_docstring_names_every_argument():
    missing = []
    for module, name in PUBLIC:
        value = getattr(module, name)
        assert value.__doc__, name
        if inspect.isfunction(value) or (inspect.isclass(value) and inspect.isfunction(value.__init__)):
            text = f"{value.__doc__}\n{value.__init__.__doc__}"
            explained = re.findall(r"`(\w+)`", text) + ", ".join(re.findall(r"^ +([\w, ]+):", text, re.M)).split(", ")
            missing += [(name, argument) for argument in inspect.signature(value).parameters.keys() - set(explained)]
    assert missing == []
