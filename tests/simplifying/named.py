"""Seeded random networks with named sizes, and the check that their simplified texts hold at every size."""

import copy
import itertools
import math
import random

import torch
from torch import nn
from torch.nn import functional as F

import arctext
from arctext.errors import ArcTextError

# They include 1, the fixed sizes of the networks, both sides of their windows, and sides that are equal.
SIDES = [(1, 1), (2, 2), (1, 4), (3, 2), (4, 4), (5, 3), (6, 6), (7, 1), (8, 12), (13, 9)]
LEAST = torch.finfo().min


class Seeded(nn.Module):
    """Makes the same choices on every call. A first call makes the weights."""

    def __init__(self, seed):
        super().__init__()
        self.seed, self.made = seed, nn.ModuleList()
        self.eval()(torch.zeros(2, *[{"H": 24, "W": 36}.get(size, size) for size in self.size]))

    def forward(self, x):
        self.rng, self.taken = random.Random(self.seed), itertools.count()
        result = self.computed(x)
        del self.rng, self.taken
        return result

    def module(self, make):
        if (at := next(self.taken)) == len(self.made):
            self.made.append(make().eval())
        return self.made[at]

    def parameter(self, *shape):
        return self.module(lambda: nn.ParameterList([torch.randn(shape)]))[0]

    def either(self, *spellings):
        return self.rng.choice(spellings)()


class Moving(Seeded):
    """Movement along and across named axes, around operations that have axes of their own."""

    size = (4, "H", "W", 6)

    def computed(self, x):
        sizes = [None, 4, None, None, 6]  # those that are fixed
        for _ in range(self.rng.randint(2, 9)):
            axis = self.rng.randrange(1, x.dim())
            if self.rng.random() < 0.55:
                x, sizes = self.moved(x, sizes, axis)
            elif sizes[axis] and self.rng.random() < 0.6:
                x = self.learned(x, sizes[axis], axis)
            else:
                x = self.mixed(x, axis)
        return x

    def moved(self, x, sizes, axis):
        rng, size = self.rng, sizes[axis]

        def resized(*new, replacing=1):
            return [*sizes[:axis], *new, *sizes[axis + replacing :]]

        def along(start, stop, step=1):
            return x[(slice(None),) * axis + (slice(start, stop, step),)]

        def sliced():
            start = rng.randrange(size)
            kept = range(start, rng.randint(start + 1, size), rng.choice([1, 1, 2]))
            return along(kept.start, kept.stop, kept.step), resized(len(kept))

        def permuted():
            order = [0, *rng.sample(range(1, x.dim()), x.dim() - 1)]
            return x.permute(order), [sizes[at] for at in order]

        def reshaped():
            order = [0, *rng.sample(range(1, x.dim()), x.dim() - 1)]
            return x.reshape([x.shape[at] for at in order]), [sizes[at] for at in order]

        choices = [permuted, permuted, reshaped, lambda: (x.repeat_interleave(2, axis), resized(size and 2 * size))]
        choices.append(lambda: (torch.cat([x, x.cos()], axis), resized(size and 2 * size)))
        choices.append(lambda: (torch.cat([along(0, 1), x], axis), resized(size and size + 1)))
        if axis + 1 < x.dim():
            product = size and sizes[axis + 1] and size * sizes[axis + 1]
            choices += [lambda: (x.flatten(axis, axis + 1), resized(product, replacing=2))] * 2
        if size:
            choices += [sliced, sliced]
        else:
            choices.append(lambda: (along(1, None) - along(0, -1), sizes))
            choices.append(lambda: (along(0, None, 2), sizes))
            choices.append(lambda: (along(-1, None), resized(1)))
        if x.dim() < 6 and (not size or size % 2 == 0):
            choices.append(lambda: (x.unflatten(axis, (-1, 2)), resized(size and size // 2, 2)))
            choices.append(lambda: (x.unflatten(axis, (2, -1)), resized(2, size and size // 2)))
        return self.either(*choices)

    def learned(self, x, size, axis):
        last = x.movedim(axis, -1)
        image = x.movedim(axis, 1).reshape(x.shape[0], size, -1)
        first_shape = x.movedim(axis, 1).shape

        def gated():
            gate, up = self.module(lambda: nn.Linear(size, 2 * size))(last).chunk(2, -1)
            return gate.sigmoid() * up

        def on_channels(*makers):
            y = image
            for make in makers:
                y = self.module(make)(y)
            return y.reshape(first_shape).movedim(1, -1)

        return self.either(
            gated,
            lambda: last @ self.parameter(size, size) + self.parameter(size),
            lambda: last * (last.pow(2).mean(-1, True) + 0.1).rsqrt() * self.parameter(size),
            lambda: self.module(lambda: nn.LayerNorm(size, 0.1))(last),
            lambda: on_channels(lambda: nn.Conv1d(size, size, 1), lambda: nn.BatchNorm1d(size)),
            lambda: on_channels(lambda: nn.Conv1d(size, size, 3, padding=1)),
            lambda: on_channels(lambda: nn.PReLU(size)),
        ).movedim(-1, axis)

    def mixed(self, x, axis):
        last = x.movedim(axis, -1)
        return self.either(
            x.sin,
            lambda: x.softmax(axis),
            lambda: x.cumsum(axis),
            lambda: x.flip(axis),
            lambda: x.roll(1, axis),
            lambda: x - x.amax(axis, True),
            lambda: x * x.sum(axis, True) / x.shape[axis],
            lambda: x + x.sum(axis, True) / x.shape[axis],
            lambda: x * (x.pow(2).mean(axis, True) + 0.1).rsqrt(),
            lambda: x * x.transpose(1, axis).reshape(x.shape),
            lambda: (last + torch.arange(last.shape[-1]).cos()).movedim(-1, axis),
            lambda: torch.einsum("...i,...j->...ij", last, last.sin()).mean(-2).movedim(-1, axis),
        )


class Attending(Seeded):
    """Attention under masks that are causal, or nearly so, with positions that are counted in several ways."""

    size = ("H", 8)

    def computed(self, x):
        length = x.shape[1]
        assert length <= 90
        x = x + self.module(lambda: nn.Embedding(200, 8))(self.positions(length) + self.rng.choice([0, 2]))
        parts = self.module(lambda: nn.Linear(8, 24))(x).chunk(3, -1)
        q, k, v = (y.unflatten(2, (2, 4)).transpose(1, 2) for y in parts)
        seen = self.seen(length)
        if self.rng.random() < 0.3:
            seen = seen & self.seen(length)
        return self.either(
            lambda: F.scaled_dot_product_attention(q, k, v, seen),
            lambda: F.scaled_dot_product_attention(q, k, v, torch.where(seen, 0.0, LEAST).to(q.dtype)),
            lambda: (q @ k.mT / 2).masked_fill(~seen, LEAST).softmax(-1) @ v,
            lambda: (q @ k.mT / 2 + torch.zeros(length, length).masked_fill(~seen, LEAST)).softmax(-1) @ v,
        )

    def positions(self, length):
        return self.either(
            lambda: torch.arange(length),
            lambda: torch.arange(length + 3)[3:] - 3,
            lambda: torch.arange(2 * length)[::2],
            lambda: torch.ones(length, dtype=torch.long).cumsum(0) - 1,
            lambda: torch.arange(length)[torch.arange(length)],
            lambda: torch.arange(length)[torch.arange(length) - 1],
            lambda: torch.cat([torch.zeros(1, dtype=torch.long), torch.arange(1, length + 1)])[:length],
            lambda: torch.cat([torch.ones(1, dtype=torch.long), torch.arange(1, length + 1)])[:length],
            lambda: length - 1 - torch.arange(length),
        )

    def seen(self, length):
        query, key = self.positions(length)[:, None], self.positions(length)
        plain, shift = torch.arange(length), self.rng.choice([0, 0, 0, 1, -1])
        return self.either(
            lambda: key <= query + shift,
            lambda: ~(plain > plain[:, None] + shift),
            lambda: plain < plain[:, None] + shift + 1,
            lambda: (plain <= plain[:, None]) & (plain[:, None] - plain < 4 + shift),
            lambda: ~((plain > plain[:, None] + 2) | (plain < plain[:, None] - 3)),
            lambda: (key <= query) | (key == 1),
            lambda: key != query + shift,
            lambda: torch.ones(length, length).tril(shift) != 0,
            lambda: ~torch.ones(length, length, dtype=torch.bool).triu(1 + shift),
            lambda: ~(torch.ones(200, 200).tril(shift)[:length, :length] == 0),
            lambda: torch.ones(200, 200, dtype=torch.bool).tril().triu(-5)[1 : length + 1, :length],
        )


def check_at_sizes(model, example, make_input, sizes, inference=False):
    """The simplified text, with its weights, must give the model's outputs at the allowed sizes nearest to these."""
    described = arctext.describe(model, **example)
    arch = arctext.parse(arctext.simplify(described, inference).text)
    assert arch.conditions == described.conditions
    rebuilt = arctext.build(arch, arctext.weights(model, **example, simplify=True, inference=inference))
    precise, rebuilt = copy.deepcopy(model).double(), rebuilt.double().eval()
    for size in sizes:
        x = make_input(**arch.sizes_near(dict(zip(arch.sizes, size))))
        with torch.no_grad():
            expected = precise(x)
            expected = expected if torch.is_tensor(expected) else expected[0]
            torch.testing.assert_close(rebuilt(x), expected, rtol=1e-4, atol=1e-4)
    return arch


def scramble(model):
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(torch.rand(tensor.shape) / math.sqrt(tensor.shape[-1] if tensor.dim() > 1 else 4))
    return model.eval()


def judge(kind, seed):
    """The simplified text of one network, or None if it cannot be described. Unequal outputs raise."""
    torch.manual_seed(seed)
    try:
        model = scramble(kind(seed))
        arctext.describe(model, input_size=kind.size)
    except (ArcTextError, RuntimeError):  # as where an odd size is halved
        return None

    def make_input(**sizes):
        return torch.randn(2, *[sizes.get(size, size) for size in kind.size], dtype=torch.float64)

    return check_at_sizes(model, {"input_size": kind.size}, make_input, SIDES, inference=seed % 2 == 1)
