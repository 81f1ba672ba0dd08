"""Pairs of networks that agree on ordinary input, and are not one function."""

import copy
import math
import random
from collections import Counter

import torch
from torch import nn
from torch.nn import functional as F

import arctext
from tests.core.models import Model
from tests.porting.decoders import trained

WIDTH, LENGTH = 8, 6
SPELLINGS = [
    lambda y: y,
    lambda y: y * 2 / 2,
    lambda y: y.flip(-1).flip(-1),
    lambda y: (y + y.sin()) - y.sin(),
    lambda y: y.relu() - (-y).relu(),
]


def _far(draw):
    return draw.choice([1, 2.5, 6.5504]) * 10 ** draw.randint(2, 9)


def values(draw):
    """Two functions of a layer's result, and of a mask of tokens."""
    far, scale, tiny = _far(draw), draw.choice([1, 0.01, 30]), 10.0 ** -draw.randint(7, 12)
    return draw.choice(
        [
            (lambda y: y, lambda y: y.clamp(max=far)),
            (lambda y: y * scale, lambda y: (y * scale).clamp(min=-far * scale)),
            (lambda y: y.clamp(-far, far), lambda y: y.clamp(-far * 1.01, far * 1.01)),
            (lambda y: F.relu(y / 10), lambda y: F.relu6(y / 10)),
            (lambda y: y, lambda y: far * 100 * torch.tanh(y / (far * 100))),
            (lambda y: F.silu(y), lambda y: torch.where(y.abs() > far, 0, F.silu(y))),
            (lambda y: y, lambda y: torch.where(y == 0, 1, y)),
            (lambda y: y, lambda y: y.masked_fill(y.abs() < tiny, 0)),
            (lambda y: y.sign(), lambda y: torch.where(y >= 0, 1.0, -1.0)),
            (lambda y: F.layer_norm(y, (WIDTH,), eps=tiny), lambda y: F.layer_norm(y, (WIDTH,), eps=tiny / 100)),
            (lambda y: F.normalize(y, dim=-1, eps=tiny), lambda y: F.normalize(y, dim=-1, eps=tiny / 10)),
            (lambda y: y, lambda y: y / (y.norm(dim=-1, keepdim=True) / far).clamp(min=1)),
            (lambda y: F.softplus(y), lambda y: y.clamp(max=min(far / 10, 80)).exp().log1p()),
            (lambda y: y.softmax(-1), lambda y: y.clamp(-far, far).softmax(-1)),
            (lambda y: y, lambda y: torch.where((y > far) & (y < 1.5 * far), far, y)),
            (lambda y: y.square(), lambda y: y.square().clamp(max=far * 10)),
        ]
    )


def _attend(y, seen=None, fill=-math.inf, cap=None):
    scores = y @ y.sin().mT
    scores = cap * torch.tanh(scores / cap) if cap else scores
    return (scores if seen is None else scores.masked_fill(~seen, fill)).softmax(-1) @ y


def _behind(y):
    positions = torch.arange(y.shape[1])
    return positions[:, None] - positions


def sequences(draw):
    """Two functions of a layer's result and of the tokens."""
    window, token, cap = draw.choice([8, 20, 64, 300, 777, 1500, 2048]), draw.randint(40, 49), _far(draw) * 100

    def banded(width):
        return lambda y, ids: _attend(y, (_behind(y) >= 0) & (_behind(y) < width))

    def causal(y, ids):
        return F.scaled_dot_product_attention(y, y.sin(), y, is_causal=True, scale=1)

    def positions(y):
        return torch.arange(y.shape[1])[:, None]

    return draw.choice(
        [
            (causal, banded(window)),
            (banded(window), banded(window + 1)),
            (causal, lambda y, ids: _attend(y, _behind(y) >= 0, -draw_fill(window))),
            (causal, lambda y, ids: _attend(y, _behind(y) >= 0, cap=cap)),
            (
                causal,
                lambda y, ids: _attend(y, (_behind(y) >= 0) & (positions(y) // window == positions(y).T // window)),
            ),
            (lambda y, ids: _attend(y), lambda y, ids: _attend(y, (ids != token)[:, None])),
            (
                lambda y, ids: y * (ids != token)[..., None],
                lambda y, ids: y * (ids < token)[..., None] if token < 49 else y,
            ),
            (lambda y, ids: y + positions(y).sin(), lambda y, ids: y + positions(y).clamp(max=window).sin()),
            (lambda y, ids: y + positions(y).sin(), lambda y, ids: y + (positions(y) % window).sin()),
            (lambda y, ids: y, lambda y, ids: y * 0.5 if y.shape[1] > window else y),
            (lambda y, ids: y, lambda y, ids: y * 0.5 if y.shape[1] == 1 else y),
            (lambda y, ids: y.mean(1), lambda y, ids: y[:, -window:].mean(1)),
        ]
    )


def draw_fill(seed):
    return [200.0, 1e3, 1e4][seed % 3]


def near_miss(seed):
    """Two models with the same weights, and an ordinary input."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    pair = sequences(draw) if seed % 2 else [lambda y, ids, f=f: f(y) for f in values(draw)]
    layers = {"tokens": nn.Embedding(50, WIDTH), "first": nn.Linear(WIDTH, WIDTH), "last": nn.Linear(WIDTH, 3)}

    def model(glue, spelling):
        made = Model(lambda m, ids: m.last(glue(spelling(m.first(m.tokens(ids))), ids)), **copy.deepcopy(layers))
        return made.eval()

    trained(nn.ModuleDict(layers))
    return *[model(glue, draw.choice(SPELLINGS)) for glue in draw.sample(pair, 2)], torch.randint(1, 40, (2, LENGTH))


def judge_all(seeds):
    outcomes = Counter()
    for seed in seeds:
        source, target, example = near_miss(seed)
        assert torch.allclose(source(example), target(example), 1e-3, 1e-3), f"{seed} is no near miss"
        try:
            arctext.port(source, target, example)
            outcomes[f"seed {seed} ports"] += 1
        except arctext.ArcTextError as error:
            outcomes["told apart" if hasattr(error, "diff") else "refused otherwise"] += 1
    return outcomes
