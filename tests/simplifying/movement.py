"""Seeded random chains of data movement, around operations that have axes of their own."""

import math
import random

import torch
from torch import nn
from torch.nn import functional as F

SIZE = (6, 4, 6)


def _factored(count, rng):
    sizes = []
    while count > 1:
        sizes.append(rng.choice([n for n in range(2, count + 1) if count % n == 0]))
        count //= sizes[-1]
    return [*sizes[:3], math.prod(sizes[3:])]


def _moved(x, rng):
    axis = rng.randrange(1, x.dim())
    size = x.shape[axis]
    start = rng.randrange(size)
    return rng.choice([
        lambda: x.reshape(len(x), *_factored(x.numel() // len(x), rng)),
        lambda: x.permute(0, *rng.sample(range(1, x.dim()), x.dim() - 1)),
        lambda: x.transpose(axis, rng.randrange(1, x.dim())),
        lambda: x[(slice(None),) * axis + (slice(start, rng.randint(start + 1, size), rng.choice([1, 1, 2, 3])),)],
        lambda: x.repeat_interleave(2, axis),
        lambda: x.unfold(axis, rng.randint(1, size), rng.randint(1, 3)).flatten(-2),
        lambda: torch.cat(x.chunk(2, axis)[:: rng.choice([1, -1])], rng.choice([axis, axis if size % 2 else 1])),
    ])()  # fmt: skip


class Moving(nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.seed, self.made = seed, nn.ModuleList()
        self.eval()(torch.zeros(2, *SIZE))

    def forward(self, x):
        rng, taken = random.Random(self.seed), iter(range(99))

        def module(make):
            if (at := next(taken)) == len(self.made):
                self.made.append(make().eval())
            return self.made[at]

        def computed(x):
            axis, image = (
                rng.randrange(1, x.dim()),
                x.reshape(len(x), x.shape[1], x.shape[-1] if x.dim() > 2 else 1, -1),
            )
            return rng.choice([
                x.sin, lambda: x.softmax(axis), lambda: x.cumsum(axis), lambda: x.flip(axis), lambda: x.roll(1, axis),
                lambda: x - x.amax(axis, True), lambda: x * x.mean(axis, True), lambda: x + _moved(x, rng).mean(),
                lambda: x * x.transpose(1, axis).reshape(x.shape), lambda: torch.cat([x, x.cos()], axis),
                lambda: x * module(lambda: nn.ParameterList([torch.randn(x.shape[axis:])]))[0],
                lambda: x + torch.arange(math.prod(x.shape[axis:])).view(x.shape[axis:]).cos(),
                lambda: module(lambda: nn.Linear(x.shape[-1], 6))(x),
                lambda: module(lambda: nn.LayerNorm(x.shape[axis:]))(x),
                lambda: module(lambda: nn.BatchNorm2d(x.shape[1]))(image),
                lambda: module(lambda: nn.PReLU(x.shape[1]))(x),
                lambda: module(lambda: nn.Conv2d(x.shape[1], 4, 3, 1, 1))(image), lambda: image @ image.mT.sin(),
                lambda: module(lambda: nn.Conv2d(x.shape[1], 4, (2, 1), (2, 1), (image.shape[2] % 2, 0)))(image),
                lambda: F.max_pool2d(image, 2, ceil_mode=True), lambda: F.pad(x, (1, 2)),
                lambda: F.dropout(x, 0.5, self.training),
                lambda: x.index_select(axis, torch.tensor([0, x.shape[axis] - 1, 0])),
                lambda: F.scaled_dot_product_attention(image, image.sin(), image.cos(), is_causal=axis > 1),
            ])()  # fmt: skip

        for _ in range(rng.randint(1, 8)):
            x = _moved(x, rng) if rng.random() < 0.6 else computed(x)
        return x
