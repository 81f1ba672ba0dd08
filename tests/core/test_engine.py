"""The rewrite engine with rules of one's own, and the Architecture as a value."""

import pickle

import pytest
import torch
import torchvision
from torch import nn

import arctext
from arctext import ops
from arctext.graph.rewrite import RuleSet
from arctext.learned.captured import Captured
from arctext.learned.slots import held_weights
from arctext.pytorch.capture.describe import capture
from arctext.rules.apply import rewritten
from tests.core.cases import CASES


def relu_as_gelu(build, node):
    """ReLU(x) -> GELU(x)"""
    return build.make(ops.GELU, *node.inputs)


def skip_inner_tanh(build, nodes):
    """Tanh(x) -> x, unless it is the result"""
    return {node: node.inputs[0] for node in nodes if node.op is ops.TANH and node.users[0].op is not ops.OUTPUT}


def test_a_rule_set_from_outside_runs_through_the_engine():
    model = nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Tanh(), nn.Linear(5, 2), nn.Tanh())
    wanted = nn.Sequential(model[0], nn.GELU(), *model[3:])
    arch, weights = capture(model, input_size=(4,))
    code = arctext.code(arch)

    toy = RuleSet({ops.RELU: [relu_as_gelu]}) + RuleSet(stages=[[skip_inner_tanh]])
    result = rewritten(arch, toy, weights)

    assert result == arctext.describe(wanted, input_size=(4,))
    assert arctext.code(arch) == code
    x = torch.randn(3, 4)
    torch.testing.assert_close(arctext.build(result, held_weights(Captured(result, weights)))(x), wanted(x))


def narrower(build, node):
    if node.attrs["channels"] == 8:
        return build.make(ops.CONV, *node.inputs, **node.attrs | {"channels": 4})


def convolutions(width, activation=nn.ReLU, *last):
    return nn.Sequential(nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), activation(), *last, nn.Conv2d(width, 2, 1))


@pytest.mark.parametrize(
    ("rules", "wanted"),
    [
        ({ops.CONV: [narrower]}, convolutions(4)),
        ({ops.RELU: [lambda build, node: build.make(ops.PRELU, *node.inputs)]}, convolutions(8, nn.PReLU)),
        ({ops.RELU: [lambda build, node: build.make(ops.TANH, node)]}, convolutions(8, nn.ReLU, nn.Tanh())),
    ],
)
def test_a_rule_may_change_sizes_add_weights_and_build_on_its_node(rules, wanted):
    result = rewritten(arctext.describe(convolutions(8), input_size=(3, 5, 5)), RuleSet(rules))
    assert arctext.parse(result.text) == arctext.describe(wanted, input_size=(3, 5, 5))


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({ops.CONV: [narrower]}, "without weights"),
        ({ops.RELU: [lambda build, node: build.make(ops.PRELU, *node.inputs)]}, "PReLU without weights"),
        ({ops.RELU: [lambda build, node: build.make(ops.TANH, build.make(ops.RELU, *node.inputs))]}, "never ends"),
        ({ops.RELU: [lambda build, node: build.make(ops.SUM, *node.inputs, axes=(1,))]}, "size of the weights"),
        ({ops.RELU: [lambda build, node: build.make(ops.CAST, *node.inputs, dtype="Int")]}, "no valid network"),
    ],
)
def test_rules_that_give_no_network(rules, cause):
    arch, weights = capture(convolutions(8), input_size=(3, 5, 5))
    with pytest.raises(arctext.ArcTextError, match=cause):
        rewritten(arch, RuleSet(rules), weights)


def behaviour(arch, other):
    return arctext.summary(arch).to_json(), arctext.code(arch), arctext.diff(arch, other).to_json(), arch.to_json()


def test_a_pickled_architecture_behaves_as_the_captured_one():
    other = arctext.describe(nn.Linear(3, 2), input_size=(3,))
    for make, size in [*list(CASES.values())[::3], (torchvision.models.squeezenet1_1, (3, 64, 64))]:
        arch = arctext.describe(make(), input_size=size)
        twice = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(arch))))
        assert behaviour(twice, other) == behaviour(arch, other)
    assert "features.3.squeeze" in arctext.summary(twice).text()
