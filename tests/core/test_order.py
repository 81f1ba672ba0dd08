import os
import random
import subprocess
import sys

import networkx as nx
import pytest

import arctext
from tests.core.dags import FAMILIES, compare_with_igraph, cycles, shuffled


@pytest.mark.parametrize("family", FAMILIES)
def test_texts_are_equal_exactly_when_igraph_finds_an_isomorphism(family):
    assert 50 < compare_with_igraph(*FAMILIES[family], 500) < 490  # both verdicts occur


def texts_of_shuffles(dag):
    return {arctext.canonical_text(shuffled(dag, random.Random(seed))) for seed in range(20)}


def test_the_graph_on_which_the_papers_random_pick_gives_two_texts():
    assert len(texts_of_shuffles(nx.DiGraph(["Sa", "Sb", "ac", "bc", "aE", "cE"]))) == 1


def test_what_refinement_alone_cannot_tell_apart():
    found = [texts_of_shuffles(cycles(*lengths)) for lengths in [(4, 4, 8), (8, 8), (4, 4, 4, 4), (16,), (4, 6, 6)]]
    assert [len(texts) for texts in found] == [1] * 5
    assert len(set.union(*found)) == 5


def test_the_longest_path_comes_first_and_the_output_last():
    dag = nx.DiGraph(["Sa", "aE", "Sb", "bc", "cd", "dE", "Sx", "xy", "yE"])
    assert "".join(arctext.canonical_order(dag)) == "SbcdxyaE"


def test_many_identical_branches():
    dag = nx.DiGraph(edge for n in range(256) for edge in [("in", (n, 0)), ((n, 0), (n, 1)), ((n, 1), "out")])
    assert len(texts_of_shuffles(dag)) == 1


def test_a_graph_too_symmetric_is_refused(monkeypatch):
    monkeypatch.setattr(arctext.limits, "LABELLING_STEPS", 50)
    with pytest.raises(arctext.LimitError, match="too symmetric"):
        arctext.canonical_text(cycles(200))


def test_a_cycle_is_refused():
    with pytest.raises(arctext.ArcTextError, match="cycle"):
        arctext.canonical_order(nx.DiGraph(["ab", "ba"]))


def test_texts_do_not_depend_on_the_hash_seed():
    code = (
        "import random; from tests.core.dags import FAMILIES\n"
        "for make, text in FAMILIES.values(): print([text(make(random.Random(seed))) for seed in range(40)])"
    )
    runs = [
        subprocess.run(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True, check=True
        )
        for seed in "12"
    ]
    assert runs[0].stdout == runs[1].stdout != b""
