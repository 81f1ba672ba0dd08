"""A producer in a package of its own: perceptrons with one hidden layer, of each width given."""

from collections.abc import Iterator
from pathlib import Path

import click

import arctext
from arctext.producers import Producer, Record


def produce(folder: Path, width: tuple[int, ...]) -> Iterator[Record]:
    from torch import nn  # here, so that `arctext produce --list` stays quick

    for hidden in width:
        model = nn.Sequential(nn.Linear(784, hidden), nn.ReLU(), nn.Linear(hidden, 10))
        network = arctext.describe(model, input_size=(784,))
        yield Record(network, f"784-{hidden}-10", {"parameters": network.parameters}, {"width": hidden})


producer = Producer(
    "Perceptrons with one hidden layer.",
    produce,
    [click.Option(["--width"], type=click.IntRange(1), multiple=True, default=[64, 128])],
)
