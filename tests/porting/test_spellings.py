"""Pairs that are one function, which only running shows. Each port is checked by running both on other input."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import arctext
from tests.core.models import Model
from tests.porting.decoders import VOCABULARY, Decoder, trained

TOKENS = torch.randint(VOCABULARY, (2, 9), generator=torch.Generator().manual_seed(0))


def assert_ports(source, target, example, other=None):
    """In both directions."""
    for giving, taking in (source, target), (target, source):
        giving, taking = trained(copy.deepcopy(giving)), trained(copy.deepcopy(taking))
        report = arctext.port(giving, taking, example)
        inputs = other or (example if isinstance(example, tuple) else (example,))
        torch.testing.assert_close(taking(*inputs), giving(*inputs), rtol=1e-4, atol=1e-4)
    return report


@pytest.mark.parametrize(
    "spelling",
    [
        {"rotary": "chunks"},
        {"rotary": "pairs", "attention": "added"},
        {"rotary": "complex", "attention": "by hand", "packed": True},
        {"norm": "offset"},
        {"norm": "length"},
    ],
    ids=str,
)
def test_a_decoder_in_another_spelling(spelling):
    assert_ports(Decoder(), Decoder(**spelling), TOKENS, (torch.randint(VOCABULARY, (3, 40)),))


def test_rotary_channels_are_permuted_in_the_norms_of_the_heads_too():
    report = assert_ports(Decoder(normed_heads=True), Decoder(normed_heads=True, rotary="pairs"), TOKENS)
    assert report.mapping["blocks.0.head_norms.0.weight"].transform == "rows 0, 2, 4, 6, ..."
    assert report.sizes["L"][0] == 1 and report.sizes["L"][-1] > 1000
    assert any("blocks.0" in line for line in report.settled)


def test_a_tied_head_ports_to_an_untied_one_and_back_only_while_the_two_are_equal():
    tied, untied = trained(Decoder(tied=True)), Decoder()
    arctext.port(tied, untied, TOKENS)
    torch.testing.assert_close(untied(TOKENS), tied(TOKENS))
    arctext.port(untied, again := Decoder(tied=True), TOKENS)
    torch.testing.assert_close(again(TOKENS), tied(TOKENS))
    with pytest.raises(arctext.ArcTextError, match="ties some that differ"):
        arctext.port(trained(untied), again, TOKENS)
    torch.testing.assert_close(again(TOKENS), tied(TOKENS))


@pytest.mark.parametrize("direction", [1, -1])
def test_a_head_on_the_last_token_only(direction):
    source, target = (trained(Decoder()), trained(Decoder(last_token=True)))[::direction]
    assert "only the last token" in arctext.port(source, target, TOKENS).notes[0]
    torch.testing.assert_close(target(TOKENS)[:, -1], source(TOKENS)[:, -1], rtol=1e-4, atol=1e-4)


def between(glue, **members):
    """The glue between two layers. It gets the model, the first layer's result and the other inputs."""
    return Model(lambda m, x, *rest: m.b(glue(m, m.a(x), *rest)), a=nn.Linear(6, 6), b=nn.Linear(6, 3), **members)


def attend(y, mask):
    return F.scaled_dot_product_attention(y, y.sin(), y.cos(), mask[:, None])


def scalar(value):
    return nn.Parameter(torch.tensor(value))


X, MASK = torch.randn(2, 5, 6), torch.tensor([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
WITH_MASKS = {
    "not zero": lambda m, y, mask: attend(y, ~(mask == 0)),
    "added": lambda m, y, mask: attend(y, (1 - mask) * torch.finfo().min),
    "by hand": lambda m, y, mask: (y @ y.sin().mT / 6**0.5 - 1e9 * (1 - mask[:, None])).softmax(-1) @ y.cos(),
}


@pytest.mark.parametrize("name", WITH_MASKS)
def test_masks(name):
    assert_ports(between(lambda m, y, mask: attend(y, mask.bool())), between(WITH_MASKS[name]), (X, MASK))


def all_true(y):
    return F.interpolate(torch.ones(len(y), 1, 10), size=5)[:, 0].bool()


def stacked(m, y):
    first = m.norm(y)
    second = m.norm(m.layer(y).tanh())
    return torch.stack([first, second])


def mixed(m, tokens):
    q, k, v = m.qkv(tokens).chunk(3, -1)
    return F.scaled_dot_product_attention(q, k, v)


def halves(first, second):
    return torch.cat([first, second], -1)


SAME = {
    "an all-true mask that was resized": (
        between(lambda m, y: attend(y, all_true(y))),
        between(lambda m, y: F.scaled_dot_product_attention(y, y.sin(), y.cos())),
    ),
    "a length by hand": (
        between(lambda m, y: y / y.pow(2).sum(-1, keepdim=True).pow(0.5)),
        between(lambda m, y: y / y.norm(dim=2, keepdim=True)),
    ),
    "a temperature": (
        between(lambda m, y: ((y @ y.sin().mT) * m.t.exp()) @ y, t=scalar(0.1)),
        between(lambda m, y: (m.t.exp() * y @ y.sin().mT) @ y, t=scalar(0.1)),
    ),
    "positions that are repeated": (
        between(lambda m, y: y + m.table(torch.arange(5).repeat(len(y), 1)), table=nn.Embedding(9, 6)),
        between(lambda m, y: y + m.table[:5], table=nn.Parameter(torch.randn(9, 6))),
    ),
    "positions that are counted": (
        between(lambda m, y: y * torch.ones_like(y[..., :1]).cumsum(1).sin()),
        between(lambda m, y: y * torch.arange(1, 6)[:, None].sin()),
    ),
    "a head on a stack of layers": (
        Model(
            lambda m, x: m.head(stacked(m, x))[-1], norm=nn.LayerNorm(6), layer=nn.Linear(6, 6), head=nn.Linear(6, 2)
        ),
        Model(
            lambda m, x: m.head(m.norm(m.layer(x).tanh())),
            norm=nn.LayerNorm(6),
            layer=nn.Linear(6, 6),
            head=nn.Linear(6, 2),
        ),
    ),
    "tokens in another order": (
        between(
            lambda m, y: mixed(m, torch.cat([m.token.expand(len(y), 1, 6), y], 1))[:, 0],
            token=nn.Parameter(torch.randn(6)),
            qkv=nn.Linear(6, 18),
        ),
        between(
            lambda m, y: mixed(m, torch.cat([y, m.token.expand(len(y), 1, 6)], 1))[:, -1],
            token=nn.Parameter(torch.randn(6)),
            qkv=nn.Linear(6, 18),
        ),
    ),
    "features in another order": (
        between(lambda m, y: m.mix(m.norm(halves(y.sin(), y.relu()))), norm=nn.LayerNorm(12), mix=nn.Linear(12, 6)),
        between(lambda m, y: m.mix(m.norm(halves(y.relu(), y.sin()))), norm=nn.LayerNorm(12), mix=nn.Linear(12, 6)),
    ),
    "like branches that only their ends tell apart": (
        between(
            lambda m, y: m.p(y).sigmoid() * m.q(y).exp(),
            p=nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 6)),
            q=nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 6)),
        ),
        between(
            lambda m, y: math.e ** m.p(y) / (1 + (-m.q(y)).exp()),
            p=nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 6)),
            q=nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 6)),
        ),
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_one_function(name):
    assert_ports(*SAME[name], X, (torch.randn(3, 5, 6),))


@pytest.mark.parametrize("name", ["a length by hand", "a temperature", "positions that are counted"])
def test_diff_calls_it_spelling(name):
    first, second = (arctext.describe(model, X) for model in SAME[name])
    assert str(arctext.diff(first, second)) == "one network: the two differ only in spelling"
    assert not arctext.diff(first, second, "spelling")


def test_a_frozen_parameter_and_a_buffer():
    frozen = between(lambda m, y: y + m.table, table=nn.Parameter(torch.randn(5, 6), requires_grad=False))
    assert_ports(frozen, between(lambda m, y: y + m.table, table=torch.randn(5, 6)), X)


def test_a_buffer_that_came_from_a_checkpoint():
    source, target = (between(lambda m, y: y * m.spread, spread=values) for values in (torch.rand(6), torch.ones(6)))
    assert "spread" in arctext.port(source, target, X).notes[0]
    assert torch.equal(target(X), source(X)) and "spread" in target._buffers


def test_two_masks_in_buffers_are_a_difference():
    source, target = (between(lambda m, y: m.seen @ y, seen=torch.ones(5, 5).tril(n)) for n in (0, 1))
    with pytest.raises(arctext.ArcTextError, match="4 of 25 values differ"):
        arctext.port(source, target, X)


def test_a_missing_bias_is_zero():
    def biased_apart(m, y):
        q, k, v = F.linear(y, m.weight, torch.cat([m.q, torch.zeros(6), m.v])).chunk(3, -1)
        return F.scaled_dot_product_attention(q, k, v)

    tensors = {"weight": torch.randn(18, 6), "q": torch.randn(6), "v": torch.randn(6)}
    apart = between(biased_apart, **{name: nn.Parameter(x) for name, x in tensors.items()})
    fused = between(mixed, qkv=nn.Linear(6, 18))
    assert "filled with 0" in arctext.port(apart, fused, X).mapping["qkv.bias"].transform
    torch.testing.assert_close(fused(X), apart(X))
    arctext.port(fused, apart, X)
    with pytest.raises(arctext.ArcTextError, match=r"no place for qkv\.bias"):
        arctext.port(trained(fused), apart, X)


def test_a_target_with_one_more_output():
    source = Model(lambda m, x: m.body(x), body=nn.Linear(6, 6))
    target = Model(
        lambda m, x: (y := m.body(x), m.pooler(y[:, 0]).tanh()), body=nn.Linear(6, 6), pooler=nn.Linear(6, 6)
    )
    report = arctext.port(source, target, X)
    assert (
        report.unfilled == ("pooler.weight", "pooler.bias") and "nothing for the target's output 1" in report.notes[0]
    )
    assert torch.equal(target(X)[0], source(X))


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.text, self.picture = nn.Embedding(7, 6), nn.Linear(6, 6)

    def forward(self, input_ids=None, mask=None, pixel_values=None):
        return self.text(input_ids) * mask[..., None] + self.picture(pixel_values)


class Renamed(Named):
    def forward(self, image, text, mask):
        return super().forward(text, mask, image)


def test_inputs_of_one_shape_pair_by_the_tables_that_they_look_up():
    class Source(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.parts = nn.Embedding(7, 6), nn.Embedding(2, 6)

        def forward(self, x, segments, mask):
            return (self.words(x) + self.parts(segments)) * mask[..., None]

    class Target(Source):
        def forward(self, ids, attended, types):
            return super().forward(ids, types, attended)

    source, target, ids = Source(), Target(), torch.randint(7, (2, 5))
    arctext.port(source, target, (ids, ids % 2, MASK))
    assert torch.equal(target(ids, MASK, ids % 2), source(ids, ids % 2, MASK))


def test_inputs_pair_by_name_and_then_by_shape_and_dtype():
    source, target, ids = Named(), Renamed(), torch.randint(7, (2, 5))
    arctext.port(source, target, kwargs={"input_ids": ids, "mask": MASK, "pixel_values": X})
    assert torch.equal(target(X, ids, MASK), source(ids, MASK, X))
