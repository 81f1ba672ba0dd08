"""From architecture parameters to decisions: the paper's Equations 3, 5, 8 and 9.

`alpha` and `alive` are indexed by (normal or reduction, edge, candidate).
"""

import random

import torch
from torch import Tensor

from arctext.cells.darts import DartsCell
from arctext.cells.operations import DARTS_CANDIDATES, NONE
from arctext.fgatr.supernet import EDGES, NODES

SHAPE = (2, len(EDGES), len(DARTS_CANDIDATES))


def mixture(alpha: Tensor, alive: Tensor) -> Tensor:
    return alpha.masked_fill(~alive, -torch.inf).softmax(-1)


def prune(alpha: Tensor, alive: Tensor, count: int, epsilon: float = 0.0, seed: int = 0) -> Tensor:
    """Removes `count` candidates from each edge, one at a time: the weakest, or with probability `epsilon` any."""
    chance = random.Random(seed)
    alive = alive.clone()
    for strengths, survivors in zip(alpha.flatten(0, 1).tolist(), alive.flatten(0, 1)):
        for _ in range(count):
            left = survivors.nonzero().flatten().tolist()
            if chance.random() < epsilon:
                removed = left[int(chance.random() * len(left))]
            else:
                removed = min(left, key=strengths.__getitem__)
            survivors[removed] = False
    return alive


def decode(alpha: Tensor, alive: Tensor) -> DartsCell:
    """Each edge keeps its strongest candidate other than `none`, and each node its two strongest edges."""
    shares = mixture(alpha, alive)
    shares[..., DARTS_CANDIDATES.index(NONE)] = -1
    genotype = {}
    for kind, kind_shares in zip(("normal", "reduce"), shares):
        strengths, operations = (part.tolist() for part in kind_shares.max(-1))
        kept = []
        for node in range(2, 2 + NODES):
            entering = [edge for edge, (_, target) in enumerate(EDGES) if target == node]
            kept += sorted(sorted(entering, key=lambda edge: -strengths[edge])[:2])
        genotype[kind] = [(DARTS_CANDIDATES[operations[edge]], EDGES[edge][0]) for edge in kept]
    return DartsCell.from_fields(genotype)
