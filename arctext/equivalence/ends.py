"""Which inputs and outputs of two networks stand for each other."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice, permutations
from typing import NamedTuple

from arctext.architecture import Architecture
from arctext.diffing.outputs import namesakes
from arctext.equivalence.steps import outputs_fit
from arctext.learned.captured import Captured
from arctext.ops import OUTPUT, Node, forms, make
from arctext.ops.queries import classifiers
from arctext.rules.apply import copied

_MOST_CHOICES = 24
_MOST_ORDERS = 10_000

OutputPairs = tuple[tuple[int, int], ...]  # a place among the first network's outputs, and one among the second's


class End(NamedTuple):
    """An input, as far as its pairing goes."""

    name: Hashable | None
    dtype: Hashable
    shape: Sequence[object]


def pair_inputs(first: Sequence[End], second: Sequence[End]) -> list[int | None]:
    """For each input of the second, the place of the first's: by name, then by shape and dtype, then by rank."""
    paired: list[int | None] = [None] * len(second)
    for key in _by_name, _by_shape, _by_rank:
        for place, end in enumerate(second):
            if paired[place] is None and key(end) is not None:
                free = (at for at, other in enumerate(first) if at not in paired and key(other) == key(end))
                paired[place] = next(free, None)
    return paired


def _by_name(end: End) -> Hashable:
    return None if end.name is None else (end.name, _by_rank(end))


def _by_shape(end: End) -> Hashable:
    return end.dtype, tuple(end.shape)


def _by_rank(end: End) -> Hashable:
    return end.dtype, len(end.shape)


def results(arch: Architecture) -> list[Node]:
    return arch.structure.output.inputs


def output_choices(first: Architecture, second: Architecture) -> list[OutputPairs]:
    """Each set of pairs that takes in all the outputs of one network. Outputs of one name always pair.

    Those that keep their order come first. If no sizes fit, there is the one choice that goes by position.
    """
    named = namesakes(first, second)
    ours = [place for place in range(len(results(first))) if place not in named.values()]
    theirs = [place for place in range(len(results(second))) if place not in named]
    by_name = [(ours_place, place) for place, ours_place in named.items()]

    def fits(pairs: OutputPairs) -> bool:
        return all(outputs_fit(results(first)[a].shape, results(second)[b].shape) for a, b in pairs)

    def is_exact(pairs: OutputPairs) -> bool:
        return all(results(first)[a].shape == results(second)[b].shape for a, b in pairs)

    found: dict[Hashable, OutputPairs] = {}
    for pairs in filter(fits, islice(_injections(ours, theirs), _MOST_ORDERS)):
        tensors = frozenset(results(first)[a] for a, _ in pairs), frozenset(results(second)[b] for _, b in pairs)
        found.setdefault(tensors, pairs)
    choices = sorted(found.values(), key=lambda pairs: not is_exact(pairs))[:_MOST_CHOICES]
    return [
        tuple(sorted([*by_name, *pairs], key=lambda pair: pair[1])) for pairs in choices or [tuple(zip(ours, theirs))]
    ]


def _injections(ours: list[int], theirs: list[int]) -> Iterator[OutputPairs]:
    if len(ours) >= len(theirs):
        return (tuple(zip(chosen, theirs)) for chosen in permutations(ours, len(theirs)))
    return (tuple(zip(ours, chosen)) for chosen in permutations(theirs, len(ours)))


def ending_in(captured: Captured, ends: list[Node]) -> Captured:
    """The network that gives these tensors."""
    arch, weights = captured
    if ends == results(arch):
        return captured
    inputs, nodes = copied(arch, weights)
    copies = dict(zip(arch.nodes, nodes))
    form = forms.form_text(forms.Container("(", (), (forms.TENSOR,) * len(ends)))
    output = make(OUTPUT, *[copies[node] for node in ends], form=form)
    return Captured(Architecture.from_graph(inputs, output, weights), weights)


def without_heads(captured: Captured) -> Captured:
    nodes = captured.architecture.nodes
    heads = classifiers(nodes)
    features = list(dict.fromkeys(node.inputs[0] for node in nodes if node in heads))
    return ending_in(captured, features) if features else captured
