"""Small networks for the tests of mining."""

import random

from click.testing import CliRunner

from arctext import Architecture, cells, ops
from arctext.cells.spaces import sample_space
from arctext.cli import main


def conv(x, channels, kernel=1, groups=1, after=ops.RELU):
    window = {"kernel": kernel, "stride": 1, "padding": kernel // 2, "dilation": 1}
    y = ops.make(ops.BATCH_NORM, ops.make(ops.CONV, x, channels=channels, groups=groups, bias_used=False, **window))
    return ops.make(after, y) if after else y


def bottleneck(x, width):
    return ops.make(ops.RELU, ops.make(ops.ADD, x, conv(conv(conv(x, width), width, 3), x.shape[1], after=None)))


def inverted(x, width):
    return ops.make(ops.ADD, x, conv(conv(conv(x, width), width, 3, width), x.shape[1], after=None))


def excited(x, width):
    pooled = ops.make(ops.MEAN, x, axes=(2, 3))
    return ops.make(ops.MUL, x, conv(conv(pooled, width), x.shape[1], after=ops.SIGMOID))


def plain(x, width):
    return conv(x, width, 3)


def stack(*blocks, width=8):
    image = ops.make(ops.INPUT, size=(ops.BATCH, 3, 8, 8))
    x = conv(image, 2 * width, 3)
    for block in blocks:
        x = block(x, width)
    pooled = ops.make(ops.RESHAPE, ops.make(ops.MEAN, x, axes=(2, 3)), size=(ops.BATCH, x.shape[1]))
    return Architecture.from_graph([image], ops.make(ops.LINEAR, pooled, features=10))


def notations(space, count, seed=0):
    """Of distinct cells."""
    chance, found = random.Random(seed), {}
    while len(found) < count:
        cell = sample_space(space, chance)
        found[cell.hash] = str(cell)
    return list(found.values())


def sampled(space, count, seed=0):
    return [
        cells.parse(notation).network(depth=3 if space == "darts" else 1) for notation in notations(space, count, seed)
    ]


def run(*arguments, **settings):
    """`arctext corpus ...`, in this process."""
    result = CliRunner().invoke(main, ["corpus", *map(str, arguments)], catch_exceptions=False, **settings)
    header, *lines = [line.split("\t") for line in result.stdout.splitlines()] or [[]]
    result.rows = [dict(zip(header, line)) for line in lines]
    return result
