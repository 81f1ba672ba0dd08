import pickle

import pytest
from torch import nn

import arctext
from tests.analysis.models import SIZE, Function, conv, described
from tests.stages import stacks


def one_block_run_again():
    return nn.Sequential(*[stacks.Residual(3, 3)] * 4)


WITH_CLASSES = {
    "joint": (lambda: stacks.TwoStreams(5), stacks.TwoStreams.SIZES, ["Joint x5"]),
    "splits": (lambda: nn.Sequential(stacks.Split(1), conv(), stacks.Split(3)), SIZE, ["Split", "Split"]),
    "equal stages": (
        lambda: nn.Sequential(stacks.rising_rates(2), stacks.rising_rates(3)),
        SIZE,
        ["Residual x2", "Residual x3"],
    ),
    "class token": (
        lambda: Function(lambda x, body: body(x)[:, 0], stacks.transformer(3, norm_first=True)),
        stacks.TOKENS,
        ["TransformerEncoderLayer x3"],
    ),
    "one block, run again": (one_block_run_again, SIZE, ["Residual x4"]),
}


def labels(arch):
    return [stage.label for stage in arctext.blocks(arch).stages]


@pytest.mark.parametrize("case", WITH_CLASSES)
def test_stages_have_the_authors_counts_and_names(case):
    make, size, expected = WITH_CLASSES[case]
    arch = described(make(), size=size)
    assert labels(arch) == labels(pickle.loads(pickle.dumps(arch))) == labels(arctext.simplify(arch)) == expected


def test_resizing_keeps_them():
    model = nn.Sequential(stacks.rising_rates(2), stacks.rising_rates(3))
    for size in SIZE, (3, "H", "W"):
        assert labels(arctext.resize(described(model, size=size), (3, 20, 20))) == ["Residual x2", "Residual x3"]


def test_what_all_blocks_compute_alike_stays_outside():
    (stage,) = arctext.blocks(described(stacks.TwoStreams(3), size=stacks.TwoStreams.SIZES)).stages
    assert [len(block.results) for block in stage.blocks] == [2, 2, 1]
    assert not any(node.op.name == "SiLU" for node in stage.nodes)


def test_a_block_that_goes_around_a_repeat_holds_it():
    (stage,) = arctext.blocks(described(nn.Sequential(conv(), stacks.Split(3)))).stages
    assert [inner.label for inner in stage.blocks[0].stages] == ["Residual x3"]
