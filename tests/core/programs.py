"""Seeded random torch programs, each of which can be spelt in many ways that the sameness rules call equal."""

import functools
import operator
import random
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

CHANNELS = 3
SIZE = (CHANNELS, 5, 7)


class Step(NamedTuple):
    kind: str
    operands: tuple[int, ...]
    option: int


OPERANDS = {
    "conv": (1, 1), "norm": (1, 1), "activation": (1, 1), "pool": (1, 1), "scale": (1, 1), "shift": (1, 1),
    "squeeze": (1, 1), "reuse": (1, 1), "zero": (1, 1), "sum": (2, 4), "product": (2, 3), "difference": (2, 2),
    "mix": (2, 3), "grouped": (3, 3),
}  # fmt: skip


def random_step(rng, position):
    kind = rng.choice([*OPERANDS, "conv", "conv", "sum", "activation"])
    operands = [rng.choice([position, rng.randint(0, position)]) for _ in range(rng.randint(*OPERANDS[kind]))]
    return Step(kind, tuple(operands), rng.randrange(3))


def random_steps(rng, most=12):
    return [random_step(rng, position) for position in range(rng.randint(1, most))]


def mutated(steps, rng):
    position = rng.randrange(len(steps))
    step = steps[position]
    rewired = list(step.operands)
    rewired[rng.randrange(len(rewired))] = rng.randint(0, position)
    changes = [step._replace(operands=tuple(rewired)), step._replace(operands=step.operands[::-1])]
    changes += [step._replace(option=(step.option + 1) % 3), random_step(rng, position)]
    return [*steps[:position], rng.choice(changes), *steps[position + 1 :]]


def _layer(step):
    kernel, width = 2 * step.option + 1, CHANNELS * len(step.operands)
    if step.kind in ("conv", "grouped"):
        return nn.Conv2d(width, CHANNELS, kernel, padding=step.option, groups=len(step.operands))
    if step.kind == "mix":
        return nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, CHANNELS, 1))[step.option :]
    return nn.BatchNorm2d(CHANNELS, eps=10.0**-kernel) if step.kind == "norm" else nn.Identity()


class Program(nn.Module):
    """Value 0 is the input, step i makes value i + 1, and the last value is the result. `style` seeds the spelling."""

    def __init__(self, steps, style):
        super().__init__()
        self.steps, self.style = steps, style
        rng = random.Random(style)
        self.layers = nn.ModuleDict({str(at): _layer(steps[at]) for at in rng.sample(range(len(steps)), len(steps))})
        shapes = [(CHANNELS,), (CHANNELS, 1, 1), (1, CHANNELS, 1, 1)]
        self.scales = nn.ParameterList(torch.randn(rng.choice(shapes)) for _ in steps)
        self.shared = nn.Conv2d(CHANNELS, CHANNELS, 1)

    def forward(self, x):
        rng, values = random.Random(self.style), {0: x}

        def value(index):
            step = self.steps[index - 1]
            recomputable = index and step.kind in ("activation", "pool") and rng.random() < 0.3
            if index not in values or recomputable:
                order = rng.sample(range(len(step.operands)), len(step.operands))
                operands = {at: value(step.operands[at]) for at in order}
                result = getattr(self, f"_{step.kind}")(rng, index - 1, *(operands[at] for at in sorted(operands)))
                values[index] = self._idle(rng, result)
            return values[index]

        value(rng.randrange(len(self.steps) + 1))  # may be dead code
        return value(len(self.steps))

    def _idle(self, rng, x):
        return rng.choice([
            *[lambda: x] * 5, x.clone, x.contiguous, lambda: F.dropout(x, 0.0), lambda: x.flatten(1).view_as(x),
            lambda: x * 1.0, lambda: x + F.avg_pool2d(0 * x, 3, 1, 1), lambda: x.mT.contiguous().mT, lambda: x[..., :],
        ])()  # fmt: skip

    def _conv(self, rng, at, x):
        layer = self.layers[str(at)]
        return rng.choice([
            lambda: layer(x),
            lambda: F.conv2d(x, layer.weight, layer.bias, padding="same"),
            lambda: F.conv2d(nn.ZeroPad2d(layer.padding[0])(x), layer.weight, bias=layer.bias),
        ])()  # fmt: skip

    def _norm(self, rng, at, x):
        return self.layers[str(at)](x)

    def _reuse(self, rng, at, x):
        return self.shared(x)

    def _zero(self, rng, at, x):
        return rng.choice([lambda: x * 0, lambda: torch.zeros_like(x), lambda: x.new_zeros(x.shape).relu()])()

    def _activation(self, rng, at, x):
        spellings = [
            [F.relu, nn.ReLU(), lambda x: x.clone().relu_(), lambda x: x.clamp(min=0)],
            [F.silu, lambda x: x * x.sigmoid(), lambda x: torch.sigmoid(x).mul_(x)],
            [torch.tanh, nn.Tanh(), lambda x: x.clone().tanh_()],
        ]
        return rng.choice(spellings[self.steps[at].option])(x)

    def _pool(self, rng, at, x):
        spellings = [
            [nn.MaxPool2d(3, 1, 1), lambda x: F.max_pool2d(x, (3, 3), 1, 1, ceil_mode=True)],
            [nn.AvgPool2d(3, 1, 1), lambda x: F.avg_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 1)],
            [nn.AvgPool2d(3, 1, 1, count_include_pad=False)],
        ]
        return rng.choice(spellings[self.steps[at].option])(x)

    def _squeeze(self, rng, at, x):
        pooled = rng.choice([
            lambda: F.adaptive_avg_pool2d(x, 1),
            lambda: x.mean((2, 3))[..., None, None],
            lambda: F.avg_pool2d(x, x.shape[2:]),
            lambda: x.flatten(2).mean(-1).view(len(x), -1, 1, 1),
        ])()  # fmt: skip
        return x * rng.choice([lambda: pooled.cos(), lambda: pooled.cos().expand_as(x)])()

    def _scale(self, rng, at, x):
        return self._combined(rng, operator.mul, [x, self.scales[at].view(rng.choice([(-1, 1, 1), (1, -1, 1, 1)]))])

    def _shift(self, rng, at, x):
        amount = self.steps[at].option + 0.5
        return rng.choice([lambda: x + amount, lambda: x - -amount, lambda: x.clone().add_(amount)])()

    def _combined(self, rng, combine, terms):
        terms = list(terms)
        while len(terms) > 1:
            rng.shuffle(terms)
            terms.append(combine(terms.pop(), terms.pop()))
        return terms[0]

    def _own(self, at, terms):
        """A partial result that another step also computes stays apart, so only terms of one's own may be regrouped."""
        return terms if len(terms) == 2 else [term.clamp(max=100 + at) for term in terms]

    def _sum(self, rng, at, *terms):
        return self._combined(rng, operator.add, self._own(at, terms))

    def _product(self, rng, at, *factors):
        return self._combined(rng, operator.mul, self._own(at, factors)).sin()

    def _difference(self, rng, at, a, b):
        return rng.choice([lambda: a - b, lambda: torch.sub(a, b), lambda: a.clone().sub_(b)])()

    def _joined(self, rng, parts):
        return (
            torch.cat(parts, 1) if rng.random() < 0.5 else functools.reduce(lambda a, b: torch.cat([a, b], -3), parts)
        )

    def _mix(self, rng, at, *parts):
        return self.layers[str(at)](self._joined(rng, rng.sample(parts, len(parts))))

    def _grouped(self, rng, at, *parts):
        return self.layers[str(at)](self._joined(rng, parts))
