"""Seeded random programs of views, writes in place, delicate numbers and gradient tricks. torch is the judge."""

import math
import random
from collections import Counter

import torch
from torch import nn

import arctext
from arctext.learned.evaluation import evaluate
from arctext.learned.slots import held_weights, slot_weights
from arctext.pytorch.capture.describe import capture

SIDE = 4


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient.neg()


def without_gradient(x):
    with torch.no_grad():
        return x.cos()


def swap_data(x):
    x.data = x.data.sign()


# Each keeps the size (batch, SIDE, SIDE), and may give a view.
VIEWS = [
    lambda x: x.mT, lambda x: x.contiguous(), lambda x: x.reshape(len(x), -1).view(x.shape), lambda x: x.detach(),
    lambda x: x[:, :1].expand_as(x), lambda x: x.unfold(2, 1, 1)[..., 0], lambda x: x.to(torch.float32),
    lambda x: x.data,
    lambda x: x.movedim(1, 2).flatten(1).unflatten(1, (SIDE, SIDE)), lambda x: torch.einsum("bij->bji", x),
    lambda x: x.clone(), lambda x: torch.atleast_3d(x), lambda x: x.diagonal(0, 1, 2)[:, None].expand_as(x),
]  # fmt: skip
PARTS = [
    lambda x: x, lambda x: x[:, 1:3], lambda x: x[..., ::2], lambda x: x.diagonal(1, 1, 2), lambda x: x.select(2, -1),
    lambda x: x.chunk(2, 1)[1], lambda x: x.unbind(2)[0], lambda x: x.unfold(1, 2, 2), lambda x: x.flatten(1)[:, 3:9],
]  # fmt: skip
WRITES = [lambda x: x.mul_(0.5), lambda x: x.add_(1), lambda x: x.fill_(-2), lambda x: x.neg_(), swap_data]
FUNCTIONS = [
    torch.tanh, torch.sigmoid, lambda x: x * 0.5, lambda x: 1 - x, lambda x: x + 0.25, lambda x: x / 1.5,
    without_gradient,
    lambda x: x.clamp(1e-7, 1 - 1e-7), lambda x: x * (1 - 1e-7), lambda x: torch.log(1 - x.tanh() ** 2 + 1e-6),
    lambda x: torch.log(1 - x.sigmoid().clamp(max=1 - 1e-7)), lambda x: torch.sin(x * 4096 * math.pi / 3),
    lambda x: torch.ceil(x / 1.5), lambda x: x.to(int) * 2.5, lambda x: x.to(bool).to(float).float(), Reverse.apply,
    lambda x: torch.div(x, 2, rounding_mode="floor"), lambda x: x * x.sum(1, True, dtype=int).sign(),
]  # fmt: skip
PAIRS = [torch.add, torch.sub, torch.mul, lambda a, b: torch.where(a > 1 / 3, a, b)]


class TrickyProgram(nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.seed, self.layer = seed, nn.Linear(SIDE, SIDE)

    def forward(self, x):
        rng, values = random.Random(self.seed), [x.clone(), self.layer(x)]
        for _ in range(rng.randint(1, 7)):
            kind, x = rng.choice(["view", "write", "function", "function", "pair"]), rng.choice(values[-3:])
            if kind == "write":
                rng.choice(WRITES)(rng.choice(PARTS)(x))
            elif kind == "pair":
                values.append(rng.choice(PAIRS)(x, rng.choice(values)))
            else:
                values.append(rng.choice(VIEWS if kind == "view" else FUNCTIONS)(x))
        return values[-1], rng.choice(values)


def results(model, x):
    """The outputs, and by tensor the gradients, or None if torch cannot give them."""
    x = x.clone().requires_grad_()
    outputs, leaves = model(x), [x, *model.parameters()]
    total = sum((y * torch.linspace(1, 2, y.numel()).view(y.shape)).sum() for y in outputs) + 0 * x.sum()
    try:
        gradients = torch.autograd.grad(total, leaves, materialize_grads=True)
    except RuntimeError:
        return outputs, None
    return outputs, dict(zip(["input", *leaves[1:]], gradients))


def judge(seed):
    """ "exact", "refused", or "invalid" if torch rejects the program. A wrong rebuild raises."""
    torch.manual_seed(seed)
    model, ordinary = TrickyProgram(seed), torch.randn(3, SIDE, SIDE)
    try:
        results(model, ordinary)
    except RuntimeError:
        return "invalid"
    try:
        captured = capture(model, ordinary[:2])
    except arctext.UnsupportedError:
        return "refused"
    rebuilt = arctext.build(arctext.parse(captured.architecture.text), held_weights(captured))
    for x in ordinary, (ordinary * 20).round():
        (expected, wanted), (actual, found) = results(model, x), results(rebuilt, x)
        pairs = list(zip(expected, actual))
        if wanted and x is ordinary:
            pairs.append((wanted["input"], found["input"]))
            weights = slot_weights(captured)
            pairs += [(evaluate(weights[key], wanted.get), found[p]) for key, p in rebuilt.named_parameters()]
        for a, b in pairs:
            tolerance = 1e-4 * max(1.0, float(a.detach().nan_to_num(0, 0, 0).abs().max()))
            torch.testing.assert_close(
                b, a, atol=tolerance, rtol=0, equal_nan=True, msg=lambda text: f"seed {seed}: {text}"
            )
    return "exact"


def judge_all(seeds):
    return Counter(map(judge, seeds))
