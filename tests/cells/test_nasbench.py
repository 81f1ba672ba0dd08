import random
import runpy
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

import arctext
from arctext import ArcTextError, cells
from arctext.cells.spaces import enumerate_space, sample_space
from tests.cells.tables import has_dead_edge, rows

CONV, POOL = "conv3x3-bn-relu", "maxpool3x3"


def test_101_has_the_published_number_of_cells():
    hashes = defaultdict(set)
    for cell in enumerate_space("nasbench101", vertices=5):
        hashes[len(cell.ops)].add(cell.hash)
    assert {size: len(found) for size, found in hashes.items()} == {2: 1, 3: 6, 4: 84, 5: 2441}


def test_101_sample_has_distinct_hashes_and_the_official_parameter_counts():
    table = rows("nb101_sample")
    assert len({cells.nasbench101(row["adjacency"], row["ops"]).hash for row in table}) == len(table)
    for row in table[::150]:
        assert cells.nasbench101(row["adjacency"], row["ops"]).network().parameters == int(row["params"])


def test_101_ignores_vertices_on_no_path():
    padded = [[0, 1, 0, 1, 0], [0, 0, 0, 0, 0], [0, 0, 0, 1, 1], [0, 0, 0, 0, 1], [0, 0, 0, 0, 0]]
    cell = cells.nasbench101(padded, ["input", POOL, POOL, CONV, "output"])
    assert cell == cells.nasbench101("010/001/000", f"input {CONV} output")
    assert cell.matrix == [[0, 1, 0], [0, 0, 1], [0, 0, 0]]


def test_101_network_follows_the_vertex_order_and_the_hash_does_not():
    matrix = "01110/00001/00001/00001/00000"  # 128 channels among three vertices leave two spare
    first, second = (
        cells.nasbench101(matrix, ["input", *o, "output"]) for o in ([CONV, POOL, POOL], [POOL, POOL, CONV])
    )
    assert first.hash == second.hash
    assert first.network().parameters > second.network().parameters


def test_101_spellings():
    matrix, ops = [[0, 1, 1], [0, 0, 1], [0, 0, 0]], ["input", CONV, "output"]
    spellings = [
        (np.array(matrix), np.array(ops)),
        (torch.tensor(matrix, dtype=torch.float32), tuple(ops)),
        (str(np.array(matrix)), str(ops)),
        f"011/001/000 input {CONV} output",
        f"spec = api.ModelSpec(matrix=np.array({matrix}),  # rows are sources\n ops=[INPUT, CONV3X3, OUTPUT])",
        str({"module_adjacency": matrix, "module_operations": ops, "trainable_parameters": 1}),
    ]
    assert {cells.parse(spelling) for spelling in spellings} == {cells.nasbench101(matrix, ops)}


@pytest.mark.parametrize(
    ("matrix", "ops", "message"),
    [
        ("010/000/000", f"input {CONV} output", "no path"),
        ("010/101/000", f"input {CONV} output", "upper triangular"),
        ([[0, 2], [0, 0]], "input output", "of 0 and 1"),
        ("0100/01/000", f"input {CONV} output", "not square"),
        ("01/00", f"input {CONV} output", "a row and a column for each"),
        ("010/001/000", "input input output", "no other may be"),
        ("010/001/000", "input maxpool3 output", "did you mean maxpool3x3"),
        (3, "input output", "square matrix"),
    ],
)
def test_101_faults_are_named(matrix, ops, message):
    with pytest.raises(ArcTextError, match=message):
        cells.nasbench101(matrix, ops)


@pytest.fixture(scope="module")
def classes():
    found = defaultdict(list)
    for cell in enumerate_space("nasbench201"):
        found[cell.hash].append(cell)
    return list(found.values())


def test_201_has_5875_cells(classes):
    assert (sum(map(len, classes)), len(classes)) == (15_625, 5_875)


def test_201_cells_are_equal_when_their_networks_are(classes):
    chosen = random.Random(0).sample([members for members in classes if members[1:]], 80)
    networks = [{cell.network(depth=2).hash for cell in (members[0], members[-1])} for members in chosen]
    assert all(len(hashes) == 1 for hashes in networks)
    assert len(set().union(*networks)) == len(chosen)


def test_201_mends_both_faults_of_the_benchmarks_own_string():
    two_convolutions = "|skip_connect~0|+|nor_conv_3x3~0|none~1|+|nor_conv_3x3~0|none~1|skip_connect~2|"
    one_twice = "|nor_conv_3x3~0|+|none~0|skip_connect~1|+|none~0|skip_connect~1|skip_connect~2|"
    direct = "|nor_conv_3x3~0|+|none~0|nor_conv_1x1~1|+|nor_conv_3x3~0|none~1|none~2|"
    relayed = "|nor_conv_3x3~0|+|none~0|skip_connect~1|+|none~0|none~1|skip_connect~2|"
    assert cells.parse(two_convolutions) != cells.parse(one_twice)
    assert cells.parse(direct) == cells.parse(relayed)


def test_201_parameter_counts():
    for row in rows("nb201")[::150]:
        cell = cells.parse(row["arch"])
        surplus = int(row["params_cifar10_computed"]) - cell.network().parameters
        assert surplus >= 0
        assert (surplus == 0) == (not has_dead_edge(cell) and '"input"' in cell.text), row["arch"]


@pytest.mark.parametrize(
    "notation",
    [
        "|none~0|+|none~0|none~1|+|none~0|none~1|none~2|",
        "|none~0|+|none~0|none~1|+|none~0|nor_conv_3x3~1|avg_pool_3x3~2|",
        "|none~0|+|none~0|none~1|+|skip_connect~0|none~1|none~2|",
        "|skip_connect~0|+|none~0|none~1|+|skip_connect~0|skip_connect~1|none~2|",
    ],
    ids=["zero", "convolution of zero", "identity", "x + x"],
)
def test_201_degenerate_cells_build(notation):
    network = cells.parse(notation).network(input_size=(9, 14), classes=3)
    assert arctext.parse(network.text) == network
    assert arctext.build(network)(torch.randn(2, 3, 9, 14)).shape == (2, 3)


@pytest.mark.parametrize("space", ["nasbench101", "nasbench201"])
def test_text_and_notation_parse_back(space):
    chance = random.Random(1)
    for _ in range(4 if space == "nasbench201" else 200):
        cell = sample_space(space, chance)
        assert cells.parse(str(cell)) == cell == cells.parse(str(cells.parse(cell.text)))


@pytest.mark.parametrize(
    "notation", ["|none~0|+|none~0|none~1|", "|none~0|+|none~0|none~0|+|none~0|none~1|none~2|", "|none|+|a|b|+|c|d|e|"]
)
def test_201_faults_are_refused(notation):
    with pytest.raises(ArcTextError, match="node"):
        cells.parse(notation)


def test_the_hash_saves_the_evolution_example_trainings():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "evolution.py"))
    scores = {row["arch"]: (float(row["cifar10_valid"]), float(row["cifar10_test"])) for row in rows("nb201")}
    by_notation, by_hash = (example["evolve"](scores, identify, 0) for identify in (str, lambda cell: cell.hash))
    assert by_hash[0] < by_notation[0]
    assert by_hash[1] > 93
