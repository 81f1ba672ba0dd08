"""An architecture together with the tensors that fill it."""

from typing import NamedTuple

from arctext.architecture import Architecture
from arctext.graph.rewrite import Weights


class Captured(NamedTuple):
    architecture: Architecture
    weights: Weights  # for the architecture's nodes
