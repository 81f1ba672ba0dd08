"""Tensors that a model fills in place: preallocated caches, and zeros that are written through their views."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import arctext
from tests.core.models import Model, function

ROWS, LENGTH, WIDTH = 4, 16, 6


def sliced(m, q, k, v):
    batch, steps, _ = q.shape
    m.keys[:batch, :steps], m.values[:batch, :steps] = k, v
    return F.scaled_dot_product_attention(q, m.keys[:batch, :steps], m.values[:batch, :steps], is_causal=True)


def stacked(m, q, k, v):
    batch, steps, _ = q.shape
    m.both[0, :batch, :steps], m.both[1, :batch, :steps] = k, v
    return F.scaled_dot_product_attention(q, m.both[0, :batch, :steps], m.both[1, :batch, :steps], is_causal=True)


def written(m, k, v):
    positions = torch.arange(k.shape[1])
    m.keys[: len(k), positions] = k
    m.values[: len(k)].index_copy_(1, positions, v)
    return m.keys[: len(k)], m.values[: len(k)], m.mask[None, positions]


def masked(m, q, k, v):
    return F.scaled_dot_product_attention(q, *written(m, k, v))


def causal(m, q, k, v):
    return F.scaled_dot_product_attention(q, *written(m, k, v)[:2], is_causal=True)


def by_hand(m, q, k, v):
    k, v, mask = written(m, k, v)
    return F.dropout((q @ k.mT / 2).masked_fill(mask == 0, -math.inf).softmax(-1), 0.1, m.training) @ v


def by_einsum(m, q, k, v):
    k, v, mask = written(m, k, v)
    scores = torch.einsum("bqd,bkd->bqk", q, k) + torch.zeros(mask.shape).masked_fill(~mask, -math.inf)
    return torch.einsum("bqk,bkd->bqd", scores.softmax(-1), v)


def copied(m, q, k, v):
    batch, steps, _ = q.shape
    m.keys[:batch].narrow(1, 0, steps).copy_(k)
    return q * m.keys[:batch, :steps] + v


def decoder(attend, rows=ROWS, seen=0):
    return Model(
        lambda m, x: attend(m, *m.project(x).chunk(3, -1)),
        project=nn.Linear(WIDTH, 3 * WIDTH),
        keys=torch.zeros(rows, LENGTH, WIDTH),
        values=torch.zeros(rows, LENGTH, WIDTH),
        both=torch.zeros(2, rows, LENGTH, WIDTH),
        mask=torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril(seen),
    ).eval()


def assert_rebuilds(model, example, *inputs):
    rebuilt = arctext.build(arctext.describe(model, example), arctext.weights(model, example)).eval()
    with torch.no_grad():
        for x in inputs:  # each call leaves its values in the cache for the next
            torch.testing.assert_close(rebuilt(x), model(x))


@pytest.mark.parametrize("attend", [sliced, stacked, masked, causal, by_hand, by_einsum, copied])
def test_a_cache_that_each_call_overwrites_is_no_state(attend):
    model, x = decoder(attend), torch.randn(1, 5, WIDTH)
    assert arctext.verify(model, x)
    assert not model.keys.any() and not model.keys.requires_grad
    assert_rebuilds(model, x, torch.randn(3, 5, WIDTH), x)
    assert_rebuilds(model, arctext.with_named_axes(x, {1: "L"}), torch.randn(4, 11, WIDTH), x, torch.randn(2, 2, WIDTH))
    assert_rebuilds(model, arctext.with_batch_axis(x, None), x)


def test_the_text_is_that_of_the_network_without_a_cache():
    plain = decoder(lambda m, q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True))
    texts = {arctext.describe(model, input_size=(5, WIDTH)) for model in (plain, decoder(sliced), decoder(causal))}
    assert len(texts) == 1


def unmasked(m, q, k, v):
    return F.scaled_dot_product_attention(q, *written(m, k, v)[:2])


def read_first(m, q, k, v):
    before = m.keys[:1, :5].clone()
    return sliced(m, q, k, v) + before


def accumulated(m, q, k, v):
    m.keys[: len(k), :5] += k
    return m.keys[: len(k), :5] * q


def advancing(m, q, k, v):
    start, m.position = getattr(m, "position", 0), getattr(m, "position", 0) + 5
    m.keys[: len(k), start : start + 5] = k
    return q @ m.keys[: len(k), : start + 5].mT.sum(-1, keepdim=True)


@pytest.mark.parametrize("size", [5, "L@5"])
@pytest.mark.parametrize("make", [*[lambda x=x: decoder(x) for x in (unmasked, read_first, accumulated, advancing)],
                                  *[lambda x=x: decoder(x, seen=1) for x in (masked, by_hand, by_einsum)]])  # fmt: skip
def test_a_result_that_depends_on_earlier_calls_is_refused(make, size):
    with pytest.raises(arctext.UnsupportedError):
        arctext.describe(make(), input_size=(size, WIDTH))
    with pytest.raises(arctext.UnsupportedError):
        arctext.describe(make(), arctext.with_batch_axis(torch.zeros(1, 5, WIDTH), None))


def test_positions_that_the_caller_gives_may_reach_earlier_calls():
    def forward(m, x, positions):
        m.keys[:, positions] = x
        return F.scaled_dot_product_attention(x, m.keys, m.keys, m.mask[positions])

    model = decoder(None, rows=1)
    model.function = forward
    example = tuple(arctext.with_batch_axis(x, None) for x in (torch.zeros(1, 5, WIDTH), torch.arange(5)))
    with pytest.raises(arctext.UnsupportedError, match="keeps state"):
        arctext.describe(model, example)


def padded_samples(x):
    padded, mask = torch.zeros(len(x), 5, 7), torch.ones(len(x), 7, dtype=torch.bool)
    for sample, target, row in zip(x, padded, mask):
        target[: sample.shape[0], : sample.shape[1]].copy_(sample)
        row[: sample.shape[1]] = False
    return padded.cumsum(1).masked_fill(mask[:, None], 3)


def sibling_views(x):
    table = torch.arange(48.0).view(2, 4, 6)
    first, turned = table[0], table.transpose(0, 2)
    first.mul_(x[0])
    turned[1:3, :, 1] = x[0, :, :2].T
    return table + first + turned.sum()


@pytest.mark.parametrize("forward", [padded_samples, sibling_views])
@pytest.mark.parametrize("samples", [1, 2])
def test_writes_through_views_of_a_fixed_tensor(forward, samples):
    x = torch.randn(samples, 4, 6)
    assert_rebuilds(function(forward), arctext.with_batch_axis(x, None), x)


def test_a_write_through_a_view_of_named_length():
    def forward(x):
        padded = torch.ones(1, 9)
        padded[:, : x.shape[1]].copy_(x)
        return padded * 2

    example = arctext.with_named_axes(arctext.with_batch_axis(torch.zeros(1, 5), None), {1: "L"})
    assert_rebuilds(function(forward), example, torch.randn(1, 3), torch.randn(1, 7))


def test_a_write_to_a_copy_leaves_the_fixed_tensor_alone():
    def forward(m, x):
        return m.table.expand(len(x), 6).contiguous().add_(x) * m.table.cumsum(0)

    assert "CumSum" not in arctext.describe(Model(forward, table=torch.arange(6.0)), input_size=(6,)).text


def test_a_cache_that_rounds_is_refused():
    model = decoder(sliced)
    model.keys = model.keys.bfloat16()
    with pytest.raises(arctext.UnsupportedError, match="coarser"):
        arctext.describe(model, input_size=(5, WIDTH))
