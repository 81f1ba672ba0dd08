import random
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from networkx.algorithms.isomorphism import DiGraphMatcher
from scipy.stats import spearmanr

from arctext.mining import Motif, find_motifs
from arctext.mining.layers import layer_graph
from tests.mining.networks import bottleneck, excited, inverted, plain, run, sampled, stack

BOTTLENECK = "Add(x, Conv 1x1(Conv 3x3(Conv 1x1(x))))"
INVERTED = "Add(x, Conv 1x1(Conv 3x3 depthwise(Conv 1x1(x))))"
EXCITATION = "Mul(x, Conv 1x1(Conv 1x1(GlobalAvgPool(x))))"


@pytest.fixture(scope="module")
def mixed():
    """Networks, with the blocks that each was made of."""
    chance = random.Random(0)
    recipes = [chance.choices([bottleneck, inverted, excited, plain], k=3) for _ in range(40)]
    return {stack(*blocks, width=2 + index): blocks for index, blocks in enumerate(recipes)}


def test_planted_blocks_are_found_whatever_their_widths(mixed):
    support = {found.motif.text: found.support for found in find_motifs(mixed, top=3, size=5) if found.motif.is_block}
    planted = {BOTTLENECK: bottleneck, INVERTED: inverted, EXCITATION: excited}
    assert support == {text: sum(block in blocks for blocks in mixed.values()) for text, block in planted.items()}


def test_the_block_that_moves_the_score_comes_first(mixed):
    has = np.array([inverted in blocks for blocks in mixed.values()])
    scores = np.random.default_rng(0).normal(size=len(has)) - 3 * has
    best = find_motifs(mixed, scores, size=4)[0]
    assert (best.motif.occurs_in(mixed) == has).all()
    assert best.correlation == pytest.approx(spearmanr(has, scores).statistic)
    assert best.median_with == np.median(scores[has])


def test_matching_and_texts_agree_with_networkx():
    networks = sampled("nasbench201", 12)
    motifs = [found.motif for found in find_motifs(networks, top=10, size=5)]
    assert len(motifs) > 10 and any(motif.is_block for motif in motifs)

    def fits(layer, vertex):
        return vertex["label"] in ("any", layer["label"])

    for network, row in zip(networks, np.array([motif.occurs_in(networks) for motif in motifs]).T):
        layers, sources, *_ = layer_graph(network.text)
        dag = nx.DiGraph([(source, vertex) for vertex, own in enumerate(sources) for source in own])
        dag.add_nodes_from((vertex, {"label": layer.kind}) for vertex, layer in enumerate(layers))
        assert list(row) == [DiGraphMatcher(dag, motif.graph, fits).subgraph_is_monomorphic() for motif in motifs]
    for index, motif in enumerate(motifs):
        assert not any(nx.is_isomorphic(motif.graph, other.graph, dict.__eq__) for other in motifs[:index])


def test_a_text_ignores_the_order_of_growth():
    first = Motif(("Add", "A", "B", "C"), ((1, 0), (2, 0), (3, 1), (3, 2)))
    assert first.text == Motif(("Add", "B", "C", "A"), ((1, 0), (2, 1), (3, 0), (2, 3))).text
    assert first.text != Motif(("Add", "A", "B", "C"), ((1, 0), (2, 0), (3, 1))).text


def test_the_command_prints_draws_and_holds_out(corpus, mixed):
    for network, blocks in mixed.items():
        corpus.add(network, metrics={"score": (excited in blocks) + network.parameters * 1e-9})
    assert EXCITATION in [row["motif"] for row in run("motifs", "--size", 5, "-o", "motifs.svg").rows]
    assert "GlobalAvgPool" in Path("motifs.svg").read_text()
    best = run("motifs", "-m", "score", "--holdout", "--size", 3).rows[0]
    assert float(best["correlation"]) > 0.7 and float(best["held_out"]) > 0.7
    assert run("motifs", "-w", "score>5").exit_code == run("motifs", "--size", 99).exit_code == 2
