"""Which of the source's values go where in the target, as expressions over their tensors."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from arctext.equivalence.deciding import Decision
from arctext.equivalence.steps import Match
from arctext.graph.rewrite import Weights
from arctext.graph.weight_expressions import Reshaped, Taken, Weight, held_tensors
from arctext.learned.slots import slots
from arctext.ops import Node
from arctext.ops.channels import mixes_channels


class Transfer(NamedTuple):
    """A number stands for a weight that one side lacks. The other side's must then be filled with it."""

    giving: Weight | float
    taking: Weight | float
    nodes: tuple[Node, Node]  # that hold the two

    @property
    def given(self) -> list[Any]:
        """The source's tensors that it reads."""
        return [] if isinstance(self.giving, float) else held_tensors(self.giving)

    @property
    def taken(self) -> list[Any]:
        """The target's tensors that it writes."""
        return [] if isinstance(self.taking, float) else held_tensors(self.taking)


def transfers(decision: Decision) -> list[Transfer]:
    first, second = decision.first, decision.second
    if decision.verdict is None:
        return [
            Transfer(
                first.weights[ours.node][ours.name], second.weights[theirs.node][theirs.name], (ours.node, theirs.node)
            )
            for ours, theirs in zip(slots(first.architecture), slots(second.architecture), strict=True)
        ]
    return [x for match in decision.verdict.matches for x in _of_match(match, first.weights, second.weights)]


def _of_match(match: Match, ours: Weights, theirs: Weights) -> Iterator[Transfer]:
    if match.first not in ours or match.first is None:
        return
    giving, taking = ours[match.first], theirs[match.second]
    nodes = match.first, match.second
    if not match.second.inputs:
        is_alike = match.first.shape == match.second.shape
        yield Transfer(giving[""] if is_alike else Reshaped(giving[""], match.second.shape), taking[""], nodes)
        return
    for slot in {**match.second.slots(), **match.first.slots()}:
        neutral = 1.0 if slot == "weight" else 0.0
        yield Transfer(
            _in_order(giving[slot], slot, match) if slot in giving else neutral, taking.get(slot, neutral), nodes
        )


def _in_order(weight: Weight, slot: str, match: Match) -> Weight:
    """With its channels as the target has them."""
    read = match.proofs[0]
    if slot == "weight" and mixes_channels(match.second) and read.arrangement.channels and not read.disagreement:
        weight = Taken(weight, 1, read.arrangement.channels)
    return Taken(weight, 0, match.channels) if match.channels else weight
