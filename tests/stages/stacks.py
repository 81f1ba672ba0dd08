"""Networks whose stages are known, because they are built from them here."""

import random

import torch
from torch import nn
from torch.nn import functional as F

from tests.analysis.models import Function, conv
from tests.core.programs import Program, mutated, random_steps

TOKENS = (6, 16)


class Residual(nn.Module):
    def __init__(self, inputs, width, stride=1, rate=0.0, activation=nn.ReLU):
        super().__init__()
        self.body = nn.Sequential(
            conv(inputs, width, stride=stride),
            nn.BatchNorm2d(width),
            activation(),
            conv(width, width),
            nn.Dropout(rate),
        )
        self.shortcut = conv(inputs, width, 1, stride=stride) if (inputs, stride) != (width, 1) else nn.Identity()

    def forward(self, x):
        return F.relu(self.body(x) + self.shortcut(x))


def resnet(*depths):
    stages, inputs = [], 4
    for number, depth in enumerate(depths):
        width = 4 << number
        rest = [Residual(width, width) for _ in range(depth - 1)]
        stages.append(nn.Sequential(Residual(inputs, width, 2 if number else 1), *rest))
        inputs = width
    return nn.Sequential(conv(3, 4, 5), *stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 5))


def encoder_layers(depth, **options):
    return [nn.TransformerEncoderLayer(16, 2, 24, 0.0, batch_first=True, **options) for _ in range(depth)]


def transformer(depth, **options):
    return nn.Sequential(nn.Linear(16, 16), *encoder_layers(depth, **options), nn.LayerNorm(16))


def _in_turn(x, layers, *others):
    for layer in layers:
        x = layer(x, *others)
    return x


def densenet(depth):
    layers = [nn.Sequential(conv(3 + 2 * at, 8, 1), nn.ReLU(), conv(8, 2)) for at in range(depth)]
    return nn.Sequential(*[Function(lambda x, body: torch.cat([x, body(x)], 1), layer) for layer in layers])


def under_a_skip(depth):
    inner = nn.Sequential(*[Residual(3, 3) for _ in range(depth)])
    return Function(lambda x, inner, join: join(torch.cat([inner(x), x], 1)), inner, conv(6, 3, 1))


def with_taps():
    """The results of the second and the fifth block are both returned."""
    early, late = (nn.Sequential(*[Residual(3, 3) for _ in range(depth)]) for depth in (2, 3))
    return Function(lambda x, early, late: {"early": (y := early(x)), "late": late(y)}, early, late)


def decoder(depth):
    """Every layer reads the memory, which is computed from the second input."""
    layers = [nn.TransformerDecoderLayer(16, 2, 24, 0.0, batch_first=True) for _ in range(depth)]
    return Function(lambda x, other, embed, *layers: _in_turn(x, layers, embed(other)), nn.Linear(16, 16), *layers)


def masked(depth):
    def forward(x, other, *layers):
        return _in_turn(x, layers, None, other[:, :, 0] > 100)

    return Function(forward, *encoder_layers(depth))


def shared(depth):
    return Function(lambda x, layer: _in_turn(x, [layer] * depth), *encoder_layers(1))


def groups(count, depth):
    """A repeat of repeats."""
    pairs = [[*[Residual(3, 3) for _ in range(depth)], conv(kernel=1), nn.Tanh()] for _ in range(count)]
    return nn.Sequential(*[nn.Sequential(*pair) for pair in pairs])


def rising_rates(depth):
    return nn.Sequential(*[Residual(3, 3, rate=0.3 * at / (depth - 1)) for at in range(depth)])


def random_stack(seed):
    """A random program several times over, in which some copies have one step changed."""
    rng = random.Random(seed)
    steps = random_steps(rng, 10)
    copies = [mutated(steps, rng) if rng.random() < 0.3 else steps for _ in range(rng.randint(2, 9))]
    wrapped = rng.choice([lambda x, body, a: a(body(x)) + x, lambda x, body, a: a(body(x))])
    return nn.Sequential(*[Function(wrapped, Program(copy, 0), conv()) for copy in copies])


class Cell(nn.Module):
    """Reads the results of the two cells before it."""

    def __init__(self):
        super().__init__()
        self.older, self.newer = (nn.Sequential(nn.ReLU(), conv(6, 3, 1)) for _ in range(2))
        self.edges = nn.ModuleList(conv() for _ in range(4))

    def forward(self, older, newer):
        older, newer = self.older(older), self.newer(newer)
        first = self.edges[0](older) + self.edges[1](newer)
        return torch.cat([first, self.edges[2](first) + self.edges[3](newer)], 1)


def relay(depth, returns_both=False):
    def forward(x, stem, *cells):
        older = newer = stem(x)
        for cell in cells:
            older, newer = newer, cell(older, newer)
        return (older, newer) if returns_both else newer

    return Function(forward, conv(3, 6), *[Cell() for _ in range(depth)])


class Joint(nn.Module):
    """Two streams that attend together. The last block hands on only the first."""

    def __init__(self, is_last):
        super().__init__()
        results = range(1 if is_last else 2)
        self.gates = nn.ModuleList(nn.Linear(16, 16) for _ in results)
        self.qkv = nn.ModuleList(nn.Linear(16, 48) for _ in range(2))
        self.mlps = nn.ModuleList(nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 16)) for _ in results)

    def forward(self, image, text, time):
        streams = image, text
        joined = torch.cat([qkv(x) for qkv, x in zip(self.qkv, streams)], 1)
        attended = nn.functional.scaled_dot_product_attention(*joined.chunk(3, -1))
        results = []
        for x, y, gate, mlp in zip(streams, attended.split([x.shape[1] for x in streams], 1), self.gates, self.mlps):
            x = x + y * gate(nn.functional.silu(time))[:, None]
            results.append(x + mlp(x))
        return results[0], results[-1]


class TwoStreams(nn.Module):
    SIZES = [(6, 16), (4, 16), (16,)]  # noqa: RUF012

    def __init__(self, depth):
        super().__init__()
        self.time = nn.Linear(16, 16)
        self.blocks = nn.ModuleList(Joint(index == depth - 1) for index in range(depth))
        self.head = nn.Linear(16, 3)

    def forward(self, image, text, time):
        time = self.time(time)
        for block in self.blocks:
            image, text = block(image, text, time)
        return self.head(image)


class Split(nn.Module):
    """As YOLO's C2f: every inner result goes into one concatenation."""

    def __init__(self, depth):
        super().__init__()
        self.first, self.last = conv(kernel=1), nn.Conv2d(3 * (depth + 1), 3, 1)
        self.inner = nn.ModuleList(Residual(3, 3) for _ in range(depth))

    def forward(self, x):
        results = [self.first(x)]
        for block in self.inner:
            results.append(block(results[-1]))
        return self.last(torch.cat(results, 1))


class Exchange(nn.Module):
    """Two streams that each read the other, as a graph network's nodes and edges do."""

    def __init__(self):
        super().__init__()
        self.to_edges, self.to_nodes = (nn.Sequential(conv(), nn.ReLU(), conv(kernel=1)) for _ in range(2))
        self.mix = nn.Sequential(conv(kernel=1), nn.Tanh(), conv(kernel=1))

    def forward(self, nodes, edges):
        edges = edges + self.to_edges(nodes)
        nodes = nodes + self.to_nodes(edges)
        return nodes + self.mix(nodes), edges


def exchanges(depth):
    def forward(x, nodes, edges, blocks):
        streams = nodes(x), edges(x)
        for block in blocks:
            streams = block(*streams)
        return streams

    return Function(forward, conv(), conv(kernel=1), nn.ModuleList(Exchange() for _ in range(depth)))
