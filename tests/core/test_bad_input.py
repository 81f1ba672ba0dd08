"""Fuzzing, limits, and text that must stay text."""

import ast
import random
import sys

import pytest
import torch

import arctext
from arctext import limits
from arctext.pytorch.codegen.program import module_source
from tests.core.fuzz import fuzz_graphs, fuzz_sizes, fuzz_texts, seed_texts
from tests.core.models import function
from tests.core.texts import PAST_LIMITS, chain, twin_chains
from tests.sizes.fuzz import fuzz_formulas


@pytest.mark.filterwarnings("ignore")
def test_fuzzing():
    rng = random.Random(0)
    assert fuzz_sizes(2000, rng).keys() == {"parsed", "refused"}
    assert fuzz_texts(seed_texts(), 3000, rng)["ran"] > 50
    assert fuzz_graphs(600, rng)["ran"] > 300
    assert fuzz_formulas(400, rng)["ran"] > 20


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_past_a_limit(name):
    with pytest.raises(arctext.ArcTextError, match="limit"):
        arctext.build(arctext.parse(PAST_LIMITS[name]()))


def test_the_documented_limits_are_the_real_ones(request):
    page = (request.config.rootpath / "docs" / "limits.md").read_text("utf-8")
    assert [name for name, value in vars(limits).items() if name.isupper() and f"{value:,}" not in page] == []


@pytest.mark.parametrize("make", [chain, twin_chains])
def test_depth_needs_no_recursion(make):
    arch = arctext.parse(make(3 * sys.getrecursionlimit()))
    assert arch.graph.number_of_nodes() == len(arch.units) == 3 * sys.getrecursionlimit()
    assert module_source(arch).count("nn.Conv2d") == len(arch.units)


def test_a_deep_chain_of_views_and_updates():
    def deep(x):
        y = x.sin()
        view = y
        for _ in range(sys.getrecursionlimit()):
            view = view.view(len(x), -1).unsqueeze(1)
        view.mul_(2)
        return y.add_(1) * view[:, 0]

    assert arctext.verify(function(deep), input_size=(3,))


def test_keys_stay_text():
    key = "'\"]; import os\n# {x} %27 \\ table( \u2028"
    x = torch.randn(2, 3)
    arch = arctext.describe(function(lambda **named: {key: named[key][key], "note": key}), kwargs={key: {key: x}})
    assert arch.text.count("\n") == 2
    assert not any(
        isinstance(node, ast.Import) and node.names[0].name == "os" for node in ast.walk(ast.parse(module_source(arch)))
    )
    assert arctext.build(arctext.parse(arch.text))(**{key: {key: x}}) == {key: x, "note": key}


def test_a_faulty_field_of_the_json_is_named_with_its_unit():
    data = arctext.parse(chain(3)).to_json().replace('"Direct"', '"direct."')
    with pytest.raises(arctext.ArcTextError, match=r"^unit 2, field input_mode: [^\n]*Direct[^\n]*$"):
        arctext.Architecture.from_json(data)
