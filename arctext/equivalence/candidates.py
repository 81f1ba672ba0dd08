"""Guesses which nodes of the first graph may stand for one of the second. No guess decides anything."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from itertools import islice
from typing import NamedTuple

from arctext import ops
from arctext.equivalence import rotary
from arctext.equivalence.arrangements import Order
from arctext.equivalence.links import Links
from arctext.equivalence.sides import Side, is_layer, signature
from arctext.graph.weight_expressions import held_tensors
from arctext.ops import Node

_MOST_TIES = 8
_MOST_WITHOUT_TIE = 3
_MOST_UNRELATED = 32  # the next unpaired layers, which are ranked even if they read other layers
_LAST_READ = 3  # of the layers that a node reads, those whose followers are ranked

# The order of rotary channels for each pair of weights.
Rotations = dict[Hashable, Order | None]


class Guess(NamedTuple):
    first: Node
    channels: Order | None = None  # for each channel of the second's result, the first's


class Candidates:
    """`partner` gives what a source of the second graph is paired with so far."""

    def __init__(
        self, sides: tuple[Side, Side], links: Links, partner: Callable[[Node], Node | None], rotations: Rotations
    ) -> None:
        self.first, self.second = sides
        self.links, self.partner, self.rotations = links, partner, rotations
        self._orders: dict[Hashable, Order] = {}

    def guesses(self, node: Node, may_probe: bool) -> Iterator[Guess]:
        """The likeliest first. Unless it `may_probe`, only known orders of rotary channels are tried."""
        for first in self._ranked(node):
            channels = self._rotation(first, node, may_probe) if node.op is ops.LINEAR else None
            if channels:
                yield Guess(first, channels)
            yield Guess(first)

    def surplus(self, node: Node) -> int:
        """How many more nodes of its kind the second graph has than the first."""
        kind = signature(node)
        return len(self.second.by_signature.get(kind, ())) - len(self.first.by_signature.get(kind, ()))

    def is_in_its_place(self, first: Node, second: Node) -> bool:
        """Whether two layers read the same layers, apart from those that can have no counterpart."""
        context = {x for x in self.first.context(first) if self._is_paired(x) or self.surplus(x) >= 0}
        return is_layer(second) and context == self._context_in_first(second)

    def _is_paired(self, first: Node) -> bool:
        return self.links.targets[first] > 0

    def _context_in_first(self, node: Node) -> frozenset[Node]:
        return frozenset(filter(None, map(self.partner, self.second.context(node))))

    def _unpaired(self, kind: Hashable) -> Iterator[Node]:
        return (x for x in self.first.by_signature.get(kind, ()) if not self._is_paired(x))

    def _ranked(self, node: Node) -> list[Node]:
        """The unpaired nodes of its kind, those with the most alike surroundings first."""
        kind, wanted = signature(node), self._context_in_first(node)
        found = set(islice(self._unpaired(kind), _MOST_UNRELATED if node.inputs else None))
        for layer in sorted(wanted, key=self.first.position.__getitem__)[-_LAST_READ:]:
            found.update(x for x in self.first.followers[layer] if signature(x) == kind and not self._is_paired(x))

        def rank(first: Node) -> tuple[float, ...]:
            context = self.first.context(first)
            return (
                -_likeness(Counter(context), Counter(wanted)),
                len(context),
                -_likeness(self.first.role(first), self.second.role(node)),
                (first.shape, first.attrs) != (node.shape, node.attrs),
                abs(self.first.progress[first] - self.second.progress[node]),
                self.first.position[first],
            )

        ties = sum(self.first.context(first) == wanted for first in found)
        count = min(ties or _MOST_WITHOUT_TIE, _MOST_TIES)
        if not node.inputs:  # a parameter's surroundings say less
            count += 1
        return self._without_misfits(node, sorted(found, key=rank)[:count])

    def _without_misfits(self, node: Node, ranked: list[Node]) -> list[Node]:
        """Where one graph has more blocks, its next block starts as the other's head does. What follows tells them."""
        wanted, surplus = self.second.next_layers(node), self.surplus(node)
        if not (ranked and surplus and wanted and is_layer(node)):
            return ranked
        fitting = [x for x in ranked if self.first.next_layers(x) & wanted or not self.first.next_layers(x)]
        if fitting:
            return fitting
        kind, after_best = signature(node), self.first.next_layers(ranked[0])
        is_best_for_another = any(self.second.next_layers(x) & after_best for x in self.second.by_signature[kind])
        if surplus > 0 and is_best_for_another:
            return []
        return [x for x in self._unpaired(kind) if self.first.next_layers(x) & wanted][:1] or ranked

    def _rotation(self, first: Node, second: Node, may_probe: bool) -> Order | None:
        ours, theirs = rotary.path_to_attention(first), rotary.path_to_attention(second)
        if ours is None or theirs is None or ours.place != theirs.place:
            return None
        key = _weight_of(first, self.first), _weight_of(second, self.second), ours.place
        if key not in self.rotations and may_probe:
            own_order = rotary.channel_order(first, ours, self._orders)
            self.rotations[key] = rotary.permutation(own_order, rotary.channel_order(second, theirs, self._orders))
        return self.rotations.get(key)


def _weight_of(layer: Node, side: Side) -> Hashable:
    """What a layer is known by in a graph for another size."""
    if layer not in side.weights:
        return layer
    return tuple(map(id, held_tensors(side.weights[layer]["weight"])))


def _likeness(ours: Counter, theirs: Counter) -> float:
    if not (ours or theirs):
        return 1.0
    return (ours & theirs).total() / (ours | theirs).total()
