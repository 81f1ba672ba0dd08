"""Seeded random networks, each of which can be spelt in the ways that different libraries would spell it."""

import itertools
import math
import random
from collections import Counter

import torch
from torch import nn
from torch.nn import functional as F

import arctext
from arctext.graph.rewrite import RuleSet
from arctext.rules.simplifying.pipeline import SPELLING, simplified
from tests.core.programs import Step

C, H, W = SIZE = (6, 4, 10)
HEADS = 2
OPERANDS = {
    "activation": 1, "linear": 1, "conv": 1, "norm": 1, "batch_norm": 1, "attention": 1, "gated": 1, "merging": 1,
    "pooled": 1, "scaled": 1, "moved": 1, "softmax": 1, "sum": 2, "product": 2, "mixed": 2,
}  # fmt: skip


def random_step(rng, position):
    kind = rng.choice(list(OPERANDS))
    return Step(kind, (position, rng.randint(0, position))[: OPERANDS[kind]], rng.randrange(3))


def random_steps(rng, most=5):
    return [random_step(rng, position) for position in range(rng.randint(1, most))]


def mutated(steps, rng):
    """Every step reaches the output, and every option computes another function."""
    position = rng.randrange(len(steps))
    changed = steps[position]._replace(option=(steps[position].option + rng.choice([1, 2])) % 3)
    return [*steps[:position], changed, *steps[position + 1 :]]


class FrozenNorm(nn.Module):
    def __init__(self, eps, rng):
        super().__init__()
        self.eps, self.is_centred = eps, rng.random() < 0.5
        for name in "weight", "bias", "running_mean", "running_var":
            self.register_buffer(name, torch.ones(C))

    def forward(self, x):
        if self.is_centred:
            mean, var, weight, bias = (
                y[:, None, None] for y in (self.running_mean, self.running_var, self.weight, self.bias)
            )
            return (x - mean) / torch.sqrt(var + self.eps) * weight + bias
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        return x * scale.view(1, -1, 1, 1) + (self.bias - self.running_mean * scale).view(1, -1, 1, 1)


class Program(nn.Module):
    """Every value is (batch, C, H, W). `style` seeds the spelling, and a first call makes the weights for it."""

    def __init__(self, steps, style):
        super().__init__()
        self.steps, self.style, self.made = steps, style, nn.ModuleList()
        self.eval()(torch.zeros(2, *SIZE))

    def forward(self, x):
        self.rng, self.taken, values = random.Random(self.style), itertools.count(), [x]
        for step in self.steps:
            values.append(getattr(self, f"_{step.kind}")(step.option, *(values[at] for at in step.operands)))
        del self.rng, self.taken
        return values[-1] if self.style % 2 else {"out": values[-1]}

    def module(self, make):
        if (at := next(self.taken)) == len(self.made):
            self.made.append(make().eval())
        return self.made[at]

    def parameter(self, *shape):
        return self.module(lambda: nn.ParameterList([torch.randn(shape) / 2]))[0]

    def either(self, *spellings):
        return self.rng.choice(spellings)()

    def anywhere(self, function, *tensors):
        """Element-wise work, in any order of the axes and perhaps flattened."""
        order = [0, *self.rng.sample([1, 2, 3], 3)]
        moved = [x.permute(order) for x in tensors]
        shape = self.rng.choice([moved[0].shape, (len(moved[0]), -1), (-1, moved[0].shape[-1]), (len(moved[0]), 2, -1)])
        return function(*(x.reshape(shape) for x in moved)).reshape(moved[0].shape).movedim((0, 1, 2, 3), order)

    def linear(self, x, count):
        """Along the last axis."""
        width = x.shape[-1]
        return self.either(
            lambda: self.module(lambda: nn.Linear(width, count))(x),
            lambda: x @ self.parameter(width, count) + self.parameter(count),
            lambda: torch.einsum("...i,oi->...o", x, self.parameter(count, width)) + self.parameter(1, count),
            lambda: torch.addmm(self.parameter(count), x.reshape(-1, width), self.parameter(width, count)).view(
                *x.shape[:-1], -1
            ),
            lambda: self.module(lambda: nn.Conv1d(width, count, 1))(x.flatten(1, -2).mT).mT.reshape(*x.shape[:-1], -1),
        )

    def linears(self, x, parts):
        """Several maps of the last axis to C features."""
        return self.either(
            lambda: [self.linear(x, C) for _ in range(parts)],
            lambda: self.linear(x, parts * C).chunk(parts, -1),
            lambda: self.linear(x, parts * C).unflatten(-1, (parts, C)).unbind(-2),
            lambda: [y.flatten(-2) for y in self.linear(x, parts * C).unflatten(-1, (HEADS, parts, -1)).unbind(-2)],
        )

    def _activation(self, option, x):
        spellings = [
            [
                F.gelu,
                lambda x: 0.5 * x * (1 + torch.erf(x / math.sqrt(2))),
                lambda x: x * (0.5 + torch.erf(x * 0.5**0.5) / 2),
            ],
            [
                lambda x: F.gelu(x, approximate="tanh"),
                lambda x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
                lambda x: x * 0.5 * (1 + torch.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x))),
            ],
            [lambda x: (x * x + 1) ** 0.5, lambda x: torch.sqrt(1 + x.square())],
        ]
        return self.anywhere(self.rng.choice(spellings[option]), x)

    def _linear(self, option, x):
        axis = option + 1
        if axis == 1 and self.rng.random() < 0.3:
            return self.module(lambda: nn.Conv2d(C, C, 1))(x)
        return self.linear(x.movedim(axis, -1), x.shape[axis]).movedim(-1, axis)

    def _conv(self, option, x):
        return self.module(lambda: nn.Conv2d(C, C, 3, padding=1, groups=option + 1))(x)

    def _norm(self, option, x):
        def by_hand(x, axis):
            centred = x - x.mean(axis, keepdim=True) if option == 0 else x
            square = self.either(
                lambda: centred.pow(2).mean(axis, keepdim=True),
                lambda: x.var(axis, correction=0).unsqueeze(axis) if option == 0 else (x * x).sum(axis, True) / C,
            )
            return self.either(lambda: centred / (square + 1e-4).sqrt(), lambda: centred * torch.rsqrt(square + 1e-4))

        def shifted(x, *shape):
            return x * self.parameter(*shape) + self.parameter(*shape) if option != 1 else x * self.parameter(*shape)

        if option == 2:
            return self.either(
                lambda: self.module(lambda: nn.GroupNorm(2, C, 1e-4))(x),
                lambda: shifted(F.instance_norm(x.reshape(len(x), 2, -1), eps=1e-4).view(x.shape), C, 1, 1),
            )
        last = x.permute(0, 2, 3, 1)
        return self.either(
            lambda: self.module(lambda: (nn.RMSNorm if option else nn.LayerNorm)(C, 1e-4))(last).permute(0, 3, 1, 2),
            lambda: shifted(by_hand(x, 1), C, 1, 1),
            lambda: shifted(by_hand(last.flatten(1, 2), -1), C).mT.reshape(x.shape),
        )

    def _batch_norm(self, option, x):
        eps, style = 10.0 ** -(option + 2), random.Random(self.rng.random())
        return self.either(
            lambda: self.module(lambda: nn.BatchNorm2d(C, eps))(x),
            lambda: (
                self.module(lambda: nn.BatchNorm1d(C, eps))(x.movedim(1, 3).reshape(-1, C))
                .view(-1, H, W, C)
                .movedim(3, 1)
            ),
            lambda: self.module(lambda: FrozenNorm(eps, style))(x),
        )

    def _attention(self, option, x):
        q, k, v = (y.unflatten(2, (HEADS, -1)).transpose(1, 2) for y in self.linears(x.flatten(2).mT, 3))
        scale, is_causal = 0.3 if option == 2 else (C // HEADS) ** -0.5, option == 1
        seen = torch.ones(H * W, H * W, dtype=torch.bool).tril()

        def by_hand():
            scores = self.either(
                lambda: (q * scale) @ k.mT,
                lambda: torch.einsum("bhid,bhjd->bhij", q, k) * scale,
                lambda: torch.bmm(k.flatten(0, 1) * scale**0.5, q.flatten(0, 1).mT * scale**0.5).mT.unflatten(
                    0, (-1, HEADS)
                ),
            )
            if is_causal:
                additive = torch.zeros(seen.shape).masked_fill(~seen, torch.finfo().min)
                scores = self.either(lambda: scores.masked_fill(~seen, -math.inf), lambda: scores + additive)
            return self.either(
                lambda: scores.softmax(-1) @ v, lambda: torch.einsum("bhjd,bhij->bhid", v, scores.softmax(3))
            )

        mixed = self.either(
            by_hand,
            by_hand,
            lambda: F.scaled_dot_product_attention(q, k, v, is_causal=is_causal, scale=scale),
            lambda: F.scaled_dot_product_attention(q, k * scale, v, seen if is_causal else None, scale=1),
        )
        return self.either(
            lambda: mixed.mT.reshape(x.shape), lambda: mixed.transpose(1, 2).flatten(2).mT.view(-1, *SIZE)
        )

    def _gated(self, option, x):
        gate, up = self.linears(x.permute(0, 2, 3, 1), 2)
        return ([F.silu, F.gelu, F.relu][option](gate) * up).permute(0, 3, 1, 2)

    def _merging(self, option, x):
        last = x.permute(0, 2, 3, 1)
        corners = self.rng.choice([[(0, 0), (1, 0), (0, 1), (1, 1)], [(0, 0), (0, 1), (1, 0), (1, 1)]])
        merged = self.either(
            lambda: self.linear(torch.cat([last[:, i::2, j::2] for i, j in corners], 3), C),
            lambda: self.linear(last.reshape(-1, H // 2, 2, W // 2, 2, C).permute(0, 1, 3, 4, 2, 5).flatten(3), C),
            lambda: self.linear(F.pixel_unshuffle(x, 2).permute(0, 2, 3, 1), C),
            lambda: self.module(lambda: nn.Conv2d(C, C, 2, 2))(x).permute(0, 2, 3, 1),
        )
        return x + (option + 2) * merged.permute(0, 3, 1, 2).repeat_interleave(2, 2).repeat_interleave(2, 3)

    def _pooled(self, option, x):
        height, width = [(2, 2), (H, W), (1, 5)][option]
        tiles = x.reshape(-1, C, H // height, height, W // width, width)
        mean = self.either(
            lambda: F.avg_pool2d(x, (height, width)),
            lambda: tiles.mean((3, 5)),
            lambda: tiles.permute(0, 2, 4, 1, 5, 3).flatten(4).sum(4).movedim(3, 1) / (height * width),
        )
        return (tiles * mean.sigmoid()[:, :, :, None, :, None]).reshape(x.shape)

    def _scaled(self, option, x):
        axis = option + 1
        return self.either(
            lambda: x.tanh() * self.parameter(x.shape[axis], *(1,) * (3 - axis)),
            lambda: (self.parameter(1, x.shape[axis]) * x.movedim(axis, 3).tanh()).movedim(3, axis),
        )

    def _moved(self, option, x):
        spellings = [
            [lambda: x.roll(1, 2), lambda: x.permute(0, 2, 3, 1).roll(1, 1).permute(0, 3, 1, 2)],
            [lambda: F.channel_shuffle(x, 2), lambda: torch.stack(x.chunk(2, 1), 2).flatten(1, 2)],
            [lambda: F.pad(x[..., 1:].sin(), (0, 1)), lambda: F.pad(x.mT.sin()[:, :, 1:], (0, 0, 0, 1)).mT],
        ]
        return x * 0.5 + self.either(*spellings[option])

    def _softmax(self, option, x):
        axis = option + 1
        return self.either(
            lambda: x.softmax(axis),
            lambda: x.movedim(axis, 3).flatten(0, 2).softmax(1).view(x.movedim(axis, 3).shape).movedim(3, axis),
        )

    def _sum(self, option, a, b):
        return self.anywhere(lambda a, b: a.sin() + b * (option + 2), a, b)

    def _product(self, option, a, b):
        return self.anywhere(lambda a, b: a.cos() * (b + option + 1), a, b)

    def _mixed(self, option, a, b):
        b = b.clamp(max=option + 1)
        joined = self.either(
            lambda: torch.cat([a, b], 1).permute(0, 2, 3, 1), lambda: torch.cat([a.movedim(1, 3), b.movedim(1, 3)], 3)
        )
        return self.linear(joined, C).permute(0, 3, 1, 2)


def simple(program):
    return arctext.simplify(arctext.describe(program, input_size=SIZE))


def output(program, x):
    result = program(x)
    return result["out"] if isinstance(result, dict) else result


def shuffled_rules(rng):
    rules = {op: rng.sample(list(found), len(found)) for op, found in SPELLING.rules.items()}
    return RuleSet(rules, rng.sample(list(SPELLING.stages), len(SPELLING.stages)))


def judge(seed):
    """Says what held for one network. Equal texts with unequal outputs raise."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    steps = random_steps(rng)
    source, target = Program(steps, 2 * seed), Program(steps, 2 * seed + 1)
    described = arctext.describe(source, input_size=SIZE)
    arch = arctext.simplify(described)
    found = {
        "respelt alike": simple(target) == arch,
        "mutant differs": simple(Program(mutated(steps, rng), 2 * seed)) != arch,
        "any order of rules": simplified(described, shuffled_rules(rng)) == arch,
        "idempotent": arctext.simplify(arctext.parse(arch.text)) == arch,
    }
    for tensor in source.state_dict().values():
        tensor.add_(torch.rand(tensor.shape).mul(0.5).to(tensor.dtype))
    x = torch.randn(3, *SIZE, dtype=torch.float64)
    found["ports"] = ports(source.double(), target.double(), x)
    assert found["ports"] or not found["respelt alike"]
    return found


def ports(source, target, x):
    """Whether it does. A port with unequal outputs raises."""
    try:
        arctext.port(source, target, x)
    except arctext.ArcTextError:
        return False
    torch.testing.assert_close(output(target, x), output(source, x), rtol=1e-4, atol=1e-4)
    return True


def judge_all(seeds):
    return Counter(name for seed in seeds for name, held in judge(seed).items() if held)
