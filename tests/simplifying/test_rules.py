"""Each family of simplifying rules: the spellings give one text, which with its weights is still each model."""

import math
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import arctext
from tests.core import fuzz
from tests.core.cases import CASES
from tests.core.models import Model, conv, function
from tests.simplifying import movement
from tests.simplifying.checks import check_simplified
from tests.simplifying.programs import judge_all

TOKENS, IMAGE = (5, 8), (4, 6, 10)
SEEN = torch.ones(5, 5, dtype=torch.bool).tril()


def parameter(*shape):
    return nn.Parameter(torch.randn(shape))


def heads(x, count=2):
    return x.unflatten(2, (count, -1)).transpose(1, 2)


def grouped_by_hand(x):
    keys = heads(x.sin(), 4)[:, :2, None].expand(-1, -1, 2, -1, -1).reshape(-1, 4, 5, 2)
    return (heads(x, 4) @ keys.mT / math.sqrt(2)).softmax(-1) @ keys


def padded_by_hand(x):
    mask = torch.where((x[:, None, None, :, 0] > -9) & SEEN, 0, -math.inf)
    return F.dropout((heads(x) @ heads(x.cos()).mT * 0.5 + mask).softmax(-1), 0.1, False) @ heads(x)


def packed_attention(m, x):
    q, k, v = m.qkv(x).view(-1, 5, 2, 3, 4).permute(3, 0, 2, 1, 4)
    return m.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


def mean_and_square(x):
    mean = x.mean(2, keepdim=True)
    return (x - mean) * ((x * x).mean(2, keepdim=True) - mean * mean + 1e-5) ** -0.5


def biased_parts(m, x):
    first, second = F.linear(x, m.weight, torch.cat([m.bias, torch.zeros(4)])).chunk(2, -1)
    return first.sin() * second


SAME = {
    "repeated key heads": [
        function(grouped_by_hand),
        function(
            lambda x: F.scaled_dot_product_attention(heads(x, 4), *[heads(x.sin(), 4)[:, :2]] * 2, enable_gqa=True)
        ),
    ],
    "padding mask": [
        function(padded_by_hand),
        function(
            lambda x: F.scaled_dot_product_attention(
                heads(x), heads(x.cos()), heads(x), (x[:, None, None, :, 0] > -9) & SEEN
            )
        ),
    ],
    "the least number for hidden keys": [
        function(lambda x: (x @ x.cos().mT).masked_fill(x[:, None, :, 0] < -9, torch.finfo().min).softmax(-1) @ x),
        function(lambda x: F.scaled_dot_product_attention(x, x.cos(), x, ~(x[:, None, :, 0] < -9), scale=1)),
    ],
    "a scale for each head": [
        Model(lambda m, x: (heads(x) @ heads(x.sin()).mT * m.scale).softmax(-1) @ heads(x), scale=parameter(2, 1, 1)),
        Model(
            lambda m, x: F.scaled_dot_product_attention(heads(x) * m.scale, heads(x.sin()), heads(x), scale=1),
            scale=parameter(2, 1, 1),
        ),
    ],
    "torch's attention layer": [
        Model(lambda m, x: m.layer(x, x, x)[0], layer=nn.MultiheadAttention(8, 2, batch_first=True)),
        Model(lambda m, x: m.layer(x, x.clone(), x)[0], layer=nn.MultiheadAttention(8, 2, 0.1, batch_first=True)),
        Model(packed_attention, qkv=nn.Linear(8, 24), out=nn.Linear(8, 8)),
    ],
    "a bias for one part": [
        Model(biased_parts, weight=parameter(8, 8), bias=parameter(4)),
        Model(lambda m, x: m.first(x).sin() * m.second(x), first=nn.Linear(8, 4), second=nn.Linear(8, 4, False)),
    ],
    "a matrix on the left": [
        Model(lambda m, x: m.weight @ x, weight=parameter(3, 5)),
        Model(lambda m, x: torch.bmm(x.mT, m.weight.expand(len(x), 5, 3)).mT, weight=parameter(5, 3)),
        nn.Conv1d(5, 3, 1, bias=False),
    ],
    "positions": [
        Model(lambda m, x: x + m.table(torch.arange(5)), table=nn.Embedding(5, 8)),
        Model(lambda m, x: (x.mT + m.table).mT, table=parameter(1, 8, 5)),
    ],
    "a token before or after its norm": [
        Model(lambda m, x: m.norm(x).tanh()[:, 0], norm=nn.LayerNorm(8)),
        Model(lambda m, x: m.norm(x[:, 0]).tanh(), norm=nn.LayerNorm(8)),
    ],
    "variance from the mean square": [function(mean_and_square), nn.LayerNorm(8, elementwise_affine=False)],
    "instance norm": [nn.InstanceNorm1d(5, affine=True), nn.GroupNorm(5, 5)],
    "standard deviation": [function(lambda x: x.std(1) + -x.amax(1)), function(lambda x: x.var(1) ** 0.5 - x.amax(1))],
    "a table in another layout": [
        function(lambda x: x * torch.arange(8.0).expand(5, 8).contiguous().cos()),
        function(lambda x: (x.mT * torch.arange(8.0).cos()[:, None]).mT),
    ],
    "containers": [function(lambda x: {"a": x.sin(), "b": [None, x]}), function(lambda x: (x.sin(), x))],
}
DIFFERENT = {
    "heads": lambda count: function(
        lambda x: F.scaled_dot_product_attention(*[heads(x, 2 * count)] * 3).transpose(1, 2).flatten(2)
    ),
    "softmax axis": lambda axis: function(lambda x: (x @ x.sin().mT).softmax(axis) @ x),
    "a soft mask": lambda n: function(
        lambda x: (x @ x.mT).masked_fill(~SEEN, [-100, -math.inf][n - 1]).softmax(-1) @ x
    ),
    "diagonal": lambda n: function(
        lambda x: F.scaled_dot_product_attention(x, x, x, torch.ones(5, 5).tril(n - 1).bool())
    ),
    "almost GELU": lambda n: function(lambda x: 0.5 * x * (1 + torch.erf(x * [0.707, 0.5**0.5][n - 1]))),
    "correction": lambda n: function(
        lambda x: (x - x.mean(2, True)) * (x.var(2, keepdim=True, correction=n - 1) + 1e-5).rsqrt()
    ),
    "a shared bias": lambda n: Model(
        lambda m, x: m.layer(x) + m.bias[0] + x * m.bias[n - 1],
        layer=nn.Linear(8, 8, False),
        bias=nn.ParameterList([torch.ones(8), torch.ones(8)]),
    ),
    "dropout": lambda n: nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.1 * (n - 1))),
}


@pytest.mark.parametrize("name", SAME)
def test_one_network(name):
    assert len({arctext.describe(model, input_size=TOKENS) for model in SAME[name]}) > 1
    assert len({check_simplified(model, input_size=TOKENS) for model in SAME[name]}) == 1


@pytest.mark.parametrize("name", DIFFERENT)
def test_two_networks(name):
    assert len({check_simplified(DIFFERENT[name](variant), input_size=TOKENS) for variant in (1, 2)}) == 2


def test_at_inference():
    folded = check_simplified(nn.Sequential(conv(), nn.ConvTranspose2d(4, 6, 2), nn.Linear(11, 3)), input_size=IMAGE)
    last = Model(lambda m, x: m.norm(x.movedim(3, 1)).movedim(1, 3).detach(), norm=nn.BatchNorm2d(3, affine=False))
    unfolded = nn.Sequential(
        conv(bias=False),
        nn.BatchNorm2d(4),
        nn.Dropout(),
        nn.ConvTranspose2d(4, 6, 2),
        nn.BatchNorm2d(6),
        nn.Linear(11, 3),
        last,
    )
    assert (
        check_simplified(unfolded, input_size=IMAGE, inference=True)
        == folded
        != check_simplified(unfolded, input_size=IMAGE)
    )


def test_every_operation_keeps_its_outputs():
    for index, (name, (make, size)) in enumerate(CASES.items()):
        if name.startswith("named_"):  # only a text for one size is simplified
            continue
        try:
            check_simplified(make(), input_size=size, inference=index % 2)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None


def test_random_networks():
    held = judge_all(range(40))
    assert held.pop("respelt alike") >= 39
    assert held == {"ports": 40, "mutant differs": 40, "any order of rules": 40, "idempotent": 40}


def test_random_movement():
    for seed in range(120):
        try:
            model = movement.Moving(seed)
        except (RuntimeError, ValueError):  # torch does not take these sizes
            continue
        check_simplified(model, input_size=movement.SIZE)


def test_any_valid_text_simplifies_to_one_that_runs(monkeypatch):
    runs = fuzz.check_builds_and_runs
    monkeypatch.setattr(fuzz, "check_builds_and_runs", lambda arch: runs(arctext.simplify(arch)))
    assert fuzz.fuzz_graphs(600, random.Random(0))["ran"] > 300


def test_uneven_slices_across_the_batch():
    def interleaved(x):
        first, second = x.transpose(0, 1).contiguous().sin()
        return torch.stack([first[..., 0::2], second[..., 1::2]], -1)

    check_simplified(function(interleaved), input_size=(2, 3, 8))
