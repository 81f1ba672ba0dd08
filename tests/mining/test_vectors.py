import math
from collections import Counter
from functools import reduce
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from torch import nn

import arctext
from arctext import ArcTextError, ops
from arctext.mining import Vectorizer, from_tokens, to_tokens
from arctext.mining.layers import layer_graph
from arctext.mining.levels import Levels
from tests.mining.networks import bottleneck, conv, excited, inverted, plain, sampled, stack

GOLDEN = Path(__file__).parents[1] / "golden"


class Mixed(nn.Module):
    """Two inputs and outputs, shared weights, constants, attention and a recurrent layer."""

    def __init__(self):
        super().__init__()
        self.embed, self.shared, self.rnn = nn.Embedding(9, 8), nn.Linear(8, 8), nn.GRU(8, 8, batch_first=True)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.bias, self.slope = nn.Parameter(torch.ones(3, 1, 1)), nn.PReLU(3)
        self.up = nn.ConvTranspose2d(3, 2, 2, 2)

    def forward(self, words, image):
        x = self.shared(self.shared(self.embed(words) + torch.arange(8.0) ** 2))
        pooled = self.slope(nn.functional.max_pool2d(image, 2) + self.bias)
        return self.rnn(self.block(x))[0] @ x.mT, self.up(pooled + pooled)


@pytest.fixture(scope="module")
def networks():
    mixed = arctext.describe(Mixed(), (torch.zeros(2, 5, dtype=torch.long), torch.zeros(2, 3, 4, 4)))
    nothing = arctext.cells.parse("|none~0|+|none~0|none~1|+|none~0|none~1|none~2|").network(depth=1)
    spaces = [network for space in ("nasbench201", "nasbench101", "darts") for network in sampled(space, 4)]
    return [mixed, nothing, stack(bottleneck, inverted, excited), *spaces]


def features(*networks):
    vectorizer = Vectorizer(per_family=10_000)
    matrix = vectorizer.fit_transform(networks * 2)
    return [dict(zip(vectorizer.get_feature_names_out(), row)) for row in matrix[: len(networks)]]


def test_the_quick_reader_agrees_with_the_parser(networks):
    for network in networks:
        graph = layer_graph(network.text)
        assert (graph.parameters, graph.macs) == (network.parameters, network.macs)
    for network in networks[2:3] + networks[7:]:
        found = Counter(layer.kind.split()[0] for layer in layer_graph(network.text).layers)
        expected = Counter(node.op.name for node in network.nodes)
        assert all(found[name] == expected[name] for name in ("Conv", "Add", "Concat", "Mul", "MaxPool"))


def test_the_reader_of_many_networks_agrees_with_the_reader_of_one(networks):
    golden = [arctext.load(path) for path in sorted(GOLDEN.rglob("*.arc"))]
    levels = Levels([network.text for network in networks + golden])
    layers, contents = [levels.table[row] for row in levels.rows], Counter(zip(*levels.contents))
    labels = [hash(layer) for layer in layers]  # each takes in those of all that it is computed from
    for vertices, operands in levels.levels:
        for edges in operands:
            for vertex, source in zip(range(vertices.start, vertices.stop), levels.source[edges]):
                labels[vertex] = hash((labels[vertex], labels[source]))
    for number, network in enumerate(networks + golden):
        graph, expected = layer_graph(network.text), []
        for layer, sources in zip(graph.layers, graph.sources):
            expected.append(reduce(lambda label, source: hash((label, expected[source])), sources, hash(layer)))
        assert sorted(labels[vertex] for vertex in np.flatnonzero(levels.network == number)) == sorted(expected)
        found = {levels.table[row]: count for (owner, row), count in contents.items() if owner == number}
        assert found == Counter([*graph.layers, *(layer for _, layer in graph.riders)])


def test_threads_and_small_batches_change_no_row(networks, monkeypatch):
    expected = (vectorizer := Vectorizer()).fit_transform(networks)
    monkeypatch.setattr("arctext.mining.levels.CHARACTERS_PER_BATCH", 20_000)
    assert np.allclose(np.vstack(list(vectorizer.transform_in_parts(networks, threads=3))), expected, atol=1e-6)
    assert np.allclose(Vectorizer().fit_transform(networks), expected, atol=1e-6)


def test_path_features_agree_with_listing_the_paths(networks):
    for network, found in zip(networks[3:11], features(*networks[3:11])):
        layers, sources, *_ = layer_graph(network.text)
        dag = nx.MultiDiGraph([(source, vertex) for vertex, own in enumerate(sources) for source in own])
        paths = nx.all_simple_paths(dag, 0, len(layers) - 1) if dag else [[0]]
        counts = [sum(layers[vertex].kind == "Conv 3x3" for vertex in path) for path in paths]
        for family, expected in {
            "fewest": min(counts),
            "most": max(counts),
            "path mean": np.mean(counts),
            "path spread": np.std(counts),
            "path soft fewest": -math.log(np.mean(0.5 ** np.array(counts))),
        }.items():
            assert found[f"{family}:Conv 3x3"] == pytest.approx(expected, abs=1e-5)
        assert found["path spread:entropy"] ** 2 == pytest.approx(math.log(len(counts)), abs=1e-5)


def test_a_signal_that_meets_itself_adds_its_amplitude():
    def twice(x, width):
        return ops.make(ops.ADD, x, x, conv(x, x.shape[1], 5))

    (found,) = features(stack(twice))
    assert found["signal variance:largest"] == pytest.approx(math.log(2**2 + 1))
    assert found["signal mean:Conv 5x5"] == pytest.approx(1 / 5)


def test_a_row_does_not_depend_on_the_other_networks(networks):
    vectorizer = Vectorizer().fit(networks)
    together = vectorizer.transform(networks)
    assert np.isfinite(together).all() and len(np.unique(together, axis=0)) == len(networks)
    assert np.allclose(together, np.vstack([vectorizer.transform([network]) for network in networks]), atol=1e-6)
    assert vectorizer.transform([]).shape == (0, together.shape[1])


def test_a_deep_residual_network_overflows_nothing():
    def doubling(x, width):
        return ops.make(ops.ADD, x, x, conv(x, x.shape[1]))

    with np.errstate(over="raise", invalid="raise", divide="raise"):
        assert np.isfinite(Vectorizer().fit_transform([stack(*[doubling] * 600)])).all()


def test_it_works_in_a_pipeline():
    train, test = ([stack(*[plain] * depth) for depth in depths] for depths in ((1, 2, 3, 5, 6), (4,)))
    assert make_pipeline(Vectorizer(), Ridge()).fit(train, [1, 2, 3, 5, 6]).predict(test) == pytest.approx(4, abs=0.3)
    with pytest.raises(ArcTextError, match="not str"):
        Vectorizer().fit([train[0].text])


def test_tokens_lose_nothing(networks):
    for network in networks:
        assert from_tokens(to_tokens(network)) == network
    assert set(to_tokens(stack(*[plain] * 3))) == set(to_tokens(stack(*[plain] * 9)))
    tokens = to_tokens(networks[2])
    for faulty in tokens[:-1], tokens[1:], ["connect_to:x", *tokens], []:
        with pytest.raises(ArcTextError):
            from_tokens(faulty)
