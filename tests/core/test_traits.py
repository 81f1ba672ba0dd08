"""Each operation's record says what it is, and what it says holds."""

from typing import get_args

import pytest

from arctext import ops
from arctext.graph.op import Family, Op


def names(operations):
    return {op.name for op in operations}


def test_an_operation_must_name_its_family():
    with pytest.raises(TypeError, match="family"):
        Op("Nameless")
    assert {op.family for op in ops.OPS.values()} == set(get_args(Family)) - {"marker"}


@pytest.mark.parametrize("op", ops.OPS.values(), ids=repr)
def test_the_traits_agree_with_the_rest_of_the_record(op):
    assert (op.family == "source") == (op.operands == (0, 0))
    if op.slots:
        assert op.family in ("convolution", "linear", "embedding", "recurrent", "norm", "activation")
    if op.has_matrix:
        assert op.slots and op.macs
    if op.pointwise:
        assert op.family in ("elementwise", "activation") and not op.slots
    if op.view:
        assert op.family == "movement" and op.operands == (1, 1) and op.keeps == "uniform"
    if op.family == "reduction":
        assert "axes" in op.fields
    if op.family == "scan":
        assert "axis" in op.fields
    if op.family == "dropout":
        assert not op.repeatable


def test_names_that_mislead():
    assert "Norm" not in names(ops.of_family("norm"))
    assert "MaxPoolIndex" not in names(ops.of_family("pooling"))
    assert {"PReLU", "Clamp"} <= names(ops.of_family("activation"))
