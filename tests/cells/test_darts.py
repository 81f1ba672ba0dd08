import random
import subprocess
import sys
from collections import namedtuple

import pytest
import torch

import arctext
from arctext import ArcTextError, cells
from arctext.cells.spaces import sample_space
from tests.cells.darts_model import Darts
from tests.cells.tables import DARTS_V2, UNREAD_PARAMETERS, genotypes

SMALL = {"channels": 4, "depth": 5}
EVERY_OPERATION = """Genotype(
    normal=[('sep_conv_7x7', 0), ('dil_conv_5x5', 1), ('avg_pool_3x3', 2), ('skip_connect', 0),
            ('max_pool_3x3', 3), ('conv_7x1_1x7', 1)], normal_concat=[3, 4],
    reduce=[('skip_connect', 0), ('conv_7x1_1x7', 1), ('avg_pool_3x3', 0), ('dil_conv_3x3', 1),
            ('sep_conv_5x5', 0), ('max_pool_3x3', 1)], reduce_concat=range(2, 5))"""


def test_published_parameter_counts():
    counted = [entry for entry in genotypes() if entry["parameters"]]
    assert len(counted) == 50
    for entry in counted:
        unread = UNREAD_PARAMETERS.get(entry["name"], 0)
        assert cells.parse(entry["genotype"]).network().parameters + unread == entry["parameters"], entry["name"]


def test_darts_v2_on_cifar_and_imagenet():
    assert cells.parse(DARTS_V2).network().parameters == 3_349_342
    assert cells.parse(DARTS_V2).network(stem="imagenet").parameters == 4_718_752


def test_published_genotypes_parse_back_from_text_and_notation():
    for entry in genotypes():
        cell = cells.parse(entry["genotype"])
        assert str(cell) == entry["genotype"] or "Fair" in entry["name"]
        assert cells.parse(str(cell)) == cell == cells.parse(str(cells.parse(cell.text)))
        assert cells.parse(cell.text).network(**SMALL) == cell.network(**SMALL)


def renumbered(block, chance):
    """The block's edges as triples, under a random topological numbering and in a random order."""
    numbers = {0: 0, 1: 1}
    while waiting := [node for node in block.nodes() if node not in numbers]:
        ready = [node for node in waiting if all(e.source in numbers for e in block.edges if e.target == node)]
        numbers[chance.choice(ready)] = len(numbers)
    edges = [(name, numbers[target], numbers[source]) for name, target, source in block.edges]
    return chance.sample(edges, len(edges)), chance.sample([numbers[node] for node in block.concat], len(block.concat))


@pytest.mark.parametrize("seed", range(25))
def test_numbering_does_not_matter_and_operations_do(seed):
    chance = random.Random(seed)
    cell = sample_space("darts", chance)
    fields = [*renumbered(cell.normal, chance), *renumbered(cell.reduce, chance)]
    same = cells.parse(fields)
    assert (same.hash, same.network(**SMALL).hash) == (cell.hash, cell.network(**SMALL).hash)
    fields[2 * (seed % 2)][0] = ("sep_conv_7x7", *fields[2 * (seed % 2)][0][1:])
    other = cells.parse(fields)
    assert other.hash != cell.hash
    assert other.network(**SMALL) != cell.network(**SMALL)


def test_the_two_inputs_and_the_two_cells_are_not_interchangeable():
    first, second = [("sep_conv_3x3", 0), ("skip_connect", 1)], [("sep_conv_3x3", 1), ("skip_connect", 0)]
    pairs = (first, first), (first, second), (second, first), (second, second)
    assert len({cells.parse({"normal": normal, "reduce": reduce}).hash for normal, reduce in pairs}) == 4


def test_none_edges_and_unread_nodes_do_not_count():
    reduce = [("max_pool_3x3", 0), ("max_pool_3x3", 1)]
    padded = [("sep_conv_3x3", 0), ("none", 1), ("sep_conv_5x5", 0), ("sep_conv_5x5", 2)]
    assert cells.parse((padded, [2], reduce, [2])) == cells.parse(([("sep_conv_3x3", 2, 0)], [2], reduce, [2]))


@pytest.mark.parametrize(
    ("genotype", "size"), [(DARTS_V2, (32, 32)), (EVERY_OPERATION, (32, 32)), (EVERY_OPERATION, (39, 26))]
)
def test_an_ordinary_torch_model_has_its_genotypes_text(genotype, size):
    cell = cells.parse(genotype)
    described = arctext.describe(Darts(cell, 4, 5), input_size=(3, *size))
    assert described.text == cell.network(**SMALL, input_size=size).text


@pytest.mark.parametrize(("stem", "size"), [("imagenet", 156), ("fgatr", 156), ("cifar", (1, 7, 2))])
def test_odd_sizes_build_and_run(stem, size):
    network = cells.parse(EVERY_OPERATION).network(**SMALL, classes=7, input_size=size, stem=stem)
    shape = (3, size, size) if isinstance(size, int) else size
    assert arctext.build(network)(torch.randn(2, *shape)).shape == (2, 7)


def test_every_way_of_writing_one_genotype():
    pairs = [("sep_conv_3x3", 0), ("skip_connect", 1), ("max_pool_3x3", 2), ("dil_conv_5x5", 0)]
    triples = [(name, 2 + index // 2, source) for index, (name, source) in enumerate(pairs)]
    nested = [pairs[:2], pairs[2:]]
    genotype = namedtuple("Genotype", "normal normal_concat reduce reduce_concat")
    plain = repr(genotype(pairs, [2, 3], pairs, [2, 3]))
    spellings = [
        genotype(pairs, range(2, 4), pairs, range(2, 4)),
        repr(genotype(triples[::-1], range(2, 4), nested, (3, 2))),
        f"\ufeffMY_NET = {plain};  # found on day 3\r\n",
        f"genotypes.Genotype({nested},\n  list(range(2, 4)),  # all nodes\n {triples}, [2, 3],)",
        plain.replace("'", "\u2019").replace("sep_conv", "SEP_CONV").replace(", 2)", ", np.int64(2))"),
        f'"{plain}"',
        {"normal": [pair[::-1] for pair in pairs], "reduce": pairs},
    ]
    assert {str(cells.parse(spelling).hash) for spelling in spellings} == {cells.parse(plain).hash}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dil_conv_3x3", "dil_conv3x3", "did you mean dil_conv_3x3"),
        ("('dil_conv_3x3', 2)", "('dil_conv_3x3', 5)", "from node 5 to node 5"),
        (", ('dil_conv_3x3', 2)", "", "7 edges"),
        ("normal_concat=[2, 3, 4, 5]", "normal_concat=[2, 6]", "lists node 6"),
        ("normal_concat=[2, 3, 4, 5]", "normal_concat=range(999999999999)", "limit"),
        ("reduce_concat=[2", "reduce_concat=[0", "twice the size"),
        ("reduce_concat", "reduce_cat", "did you mean reduce_concat"),
        ("reduce_concat", "normal_concat", "repeated"),
        ("[2, 3, 4, 5])", "[2, 3", "never closed"),
        ("[2, 3, 4, 5])", "__import__('os').getcwd())", "cannot hold this call"),
    ],
)
def test_faults_are_named(old, new, message):
    with pytest.raises(ArcTextError, match=message):
        cells.parse(DARTS_V2.replace(old, new))


@pytest.mark.parametrize(
    "setting", [{"depth": 0}, {"depth": 10**6}, {"channels": 2.5}, {"input_size": (1,)}, {"stem": "imagnet"}]
)
def test_bad_settings_are_refused(setting):
    with pytest.raises(ArcTextError):
        cells.parse(DARTS_V2).network(**setting)


def test_a_network_needs_no_torch():
    code = f"import sys, arctext; arctext.cells.parse({DARTS_V2!r}).network(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
