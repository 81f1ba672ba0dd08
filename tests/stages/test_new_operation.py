"""An operation that says it is a norm is treated as one, whatever its name."""

import pytest

import arctext
from arctext import ops
from arctext.diffing.align import alignments
from arctext.graph.rewrite import RuleSet
from arctext.pytorch.codegen.site import WRITERS
from arctext.rules.apply import rewritten
from tests.analysis.models import described
from tests.stages import stacks

WHITENING = ops.Op("Whitening", family="norm")


@pytest.fixture
def networks(monkeypatch):
    """One network with LayerNorm, and the same with the new operation."""
    monkeypatch.setitem(ops.OPS, WHITENING.name, WHITENING)
    monkeypatch.setitem(WRITERS, WHITENING, lambda site: f"{site.layer('Whitening')}({site.x})")
    known = arctext.parse(described(stacks.transformer(3), size=stacks.TOKENS).text)
    rules = RuleSet({ops.LAYER_NORM: [lambda build, node: build.make(WHITENING, *node.inputs)]})
    return known, rewritten(known, rules)


def test_blocks_are_the_same(networks):
    known, new = ([block.kind for block in arctext.blocks(arch).stages[0].blocks] for arch in networks)
    assert new == known
    assert len(new) == 3


def test_a_summary_gives_it_no_line_of_its_own(networks):
    known, new = (arctext.summary(arch).csv().splitlines() for arch in networks)
    assert len(new) == len(known)
    assert "Add, Whitening" in arctext.summary(networks[1]).text()


def test_it_is_aligned_with_the_norm_that_it_replaces(networks):
    partner = next(alignments(*(arch.nodes for arch in networks)))
    assert [partner[node].op for node in networks[1].nodes if node.op is WHITENING] == [ops.LAYER_NORM] * 7


def test_code_names_it_as_a_norm(networks):
    assert "self.norm = nn.Whitening()" in arctext.code(networks[1], blocks=True)
