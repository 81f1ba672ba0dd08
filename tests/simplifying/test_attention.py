"""Attention by hand keeps its outputs when it is simplified, also for queries that see no key."""

import logging
import math
import random

import pytest
import torch
from torch import nn

import arctext
from arctext.rules.simplifying import fused_attention
from tests.core.models import Model, function

LEAST = torch.finfo().min
FUTURE = torch.ones(6, 6, dtype=torch.bool).triu(1)
PADDING = torch.tensor([[0, 0, 0, 0, 0, 0], [1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1]], dtype=torch.bool)


def heads(x):
    return x.unflatten(2, (2, -1)).transpose(1, 2)


def random_attention(seed):
    draw = random.Random(seed)
    fill = draw.choice([LEAST, -math.inf])
    masks = [lambda p: FUTURE, lambda p: p[:, None, None], lambda p: p[:, None, :, None] | p[:, None, None]]
    ways = [
        lambda s, m: s.masked_fill(m, fill),
        lambda s, m: torch.where(~m, s, fill),
        lambda s, m: torch.where(m, fill, 0.0) + s,
        lambda s, m: s.mT.masked_fill(m.mT, fill).mT,
        lambda s, m: s.flatten(0, 1).masked_fill(m.expand_as(s).flatten(0, 1), fill).view_as(s),
    ]
    steps = [(draw.choice(ways), mask) for mask in draw.sample(masks, draw.randint(1, 3))]

    def attention(x, padding):
        scores = heads(x) @ heads(x.sin()).mT / 2
        for way, mask in steps:
            scores = way(scores, mask(padding))
        return scores.softmax(-1) @ heads(x.cos())

    return function(attention)


@pytest.mark.parametrize("seed", range(40))
def test_masks_in_any_number_and_form(seed, caplog):
    model, x = random_attention(seed), torch.randn(3, 6, 8)
    with caplog.at_level(logging.DEBUG, "arctext"):
        simple = arctext.simplify(arctext.describe(model, (x, PADDING)))
    assert "name:Attention" in simple.text and not caplog.records
    expected = model(x, PADDING)
    is_defined = ~expected.isnan()
    torch.testing.assert_close(arctext.build(simple)(x, PADDING)[is_defined], expected[is_defined])


def test_a_rule_that_fails_does_not_fire(monkeypatch):
    monkeypatch.setattr(fused_attention, "_scale_and_mask", None)
    model, x = random_attention(0), torch.randn(3, 6, 8)
    simple = arctext.simplify(arctext.describe(model, (x, PADDING)))
    assert "name:Attention" not in simple.text
    torch.testing.assert_close(arctext.build(simple)(x, PADDING), model(x, PADDING), equal_nan=True)


@pytest.mark.parametrize("causal", [None, FUTURE])
@pytest.mark.parametrize("width", [24, 64, 160])
def test_the_scale_of_attention_with_dropout(width, causal):
    def attend(m, x, padding):
        return m.layer(x, x, x, padding, need_weights=False, attn_mask=causal)[0]

    layers = [nn.MultiheadAttention(width, 2, dropout, batch_first=True) for dropout in (0.1, 0)]
    first, second = (arctext.describe(Model(attend, layer=x), (torch.randn(3, 6, width), PADDING)) for x in layers)
    assert arctext.simplify(first) == arctext.simplify(second)


def test_outputs_pair_by_key():
    def described(**outputs):
        return arctext.describe(function(lambda x: {key: f(x) for key, f in outputs.items()}), input_size=(4,))

    first = described(mu=torch.sin, logvar=torch.exp)
    assert not arctext.diff(first, described(logvar=torch.exp, mu=torch.sin), "spelling")
    assert arctext.diff(first, described(logvar=torch.sin, mu=torch.exp), "spelling")
