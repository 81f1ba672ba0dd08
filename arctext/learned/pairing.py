"""Finds the one network that two models are, so that their slots correspond."""

from collections.abc import Iterator
from itertools import islice, permutations
from typing import NamedTuple

from arctext.analysis.diff import Diff, diff, substance
from arctext.analysis.graphs import classifiers
from arctext.architecture import Architecture
from arctext.errors import ArcTextError
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder, RuleSet
from arctext.learned.captured import Captured
from arctext.ops import BATCH_NORM, GROUP_NORM, INSTANCE_NORM, LAYER_NORM, OUTPUT, RMS_NORM, forms, make
from arctext.rules.apply import copied, rewritten
from arctext.rules.simplifying.pipeline import INFERENCE, SPELLING, WITHOUT_TRAINING, simplified

_MOST_CHOICES = 24  # of the source's outputs


class MismatchError(ArcTextError):
    """The two models are different networks. `diff` says how."""

    def __init__(self, diff: Diff) -> None:
        super().__init__(diff)
        self.diff = diff

    def __str__(self) -> str:
        return f"the two models are different networks, so the weights would compute something else:\n{self.diff}"


class Pairing(NamedTuple):
    source: Captured  # these two have one text
    target: Captured
    outputs: tuple[int, ...] | None  # which of the source's outputs the target has; None if a head was left out
    has_other_eps: bool = False


def pair(source: Captured, target: Captured, ignore: set[str]) -> Pairing:
    """Tries the least that could make them equal first, so that no more is folded or left out than must be."""
    every = tuple(range(len(_outputs(source.architecture))))
    if source.architecture == target.architecture:
        return Pairing(source, target, every)
    for rules in [WITHOUT_TRAINING, *[INFERENCE] * ("inference" in ignore)]:
        theirs = _simple(target, rules)
        choices = [(chosen, _simple(_giving(source, chosen), rules)) for chosen in _choices(source, target)]
        candidates: list[tuple[tuple[int, ...] | None, Captured, Captured]] = [(*choice, theirs) for choice in choices]
        if "classes" in ignore:
            ours = _simple(source, rules)
            trunk, their_trunk = (_simple(_without_heads(side), rules) for side in (ours, theirs))
            candidates += [(None, trunk, their_trunk), (None, trunk, theirs), (None, ours, their_trunk)]
        found = [Pairing(a, b, outputs) for outputs, a, b in candidates if a.architecture == b.architecture]
        if not found and "eps" in ignore:
            alike = [(outputs, _with_one_eps(a), _with_one_eps(b)) for outputs, a, b in candidates]
            found = [Pairing(a, b, outputs, True) for outputs, a, b in alike if a.architecture == b.architecture]
        if found:
            return _only(found, source)
    nearest = _giving(source, choices[0][0] if choices else every).architecture
    differences = substance(nearest, target.architecture, rules, ignore)
    raise MismatchError(differences or diff(nearest, target.architecture))


def _only(found: list[Pairing], source: Captured) -> Pairing:
    """Two branches of the source may have the target's structure and other weights."""
    outputs = _outputs(source.architecture)
    choices = {frozenset(outputs[at] for at in x.outputs): x.outputs for x in found if x.outputs is not None}
    if len(choices) > 1:
        listed = " and ".join(", ".join(map(str, chosen)) for chosen in list(choices.values())[:2])
        raise ArcTextError(f"the source's outputs {listed} both have the target's structure; make it return only one")
    return found[0]


def _outputs(arch: Architecture) -> list[Node]:
    return arch.structure.output.inputs


def _simple(captured: Captured, rules: RuleSet) -> Captured:
    return Captured(simplified(captured.architecture, SPELLING + rules, captured.weights), captured.weights)


def _choices(source: Captured, target: Captured) -> Iterator[tuple[int, ...]]:
    """The ways to pick outputs of the source that have the sizes of the target's, those in its own order first."""
    ours, theirs = ([x.shape for x in _outputs(side.architecture)] for side in (source, target))
    if len(ours) == len(theirs):
        yield tuple(range(len(ours)))
    useful = [index for index, shape in enumerate(ours) if shape in theirs]
    tried = islice(permutations(useful, len(theirs)), 10_000)
    fitting = (
        chosen for chosen in tried if [ours[at] for at in chosen] == theirs and chosen != tuple(range(len(ours)))
    )
    yield from islice(fitting, _MOST_CHOICES)


def _ending_in(captured: Captured, results: list[Node]) -> Captured:
    arch, weights = captured
    inputs, nodes = copied(arch, weights)
    copies = dict(zip(arch.nodes, nodes))
    form = forms.form_text(forms.Container("(", (), (forms.TENSOR,) * len(results)))
    return Captured(
        Architecture.from_graph(inputs, make(OUTPUT, *map(copies.__getitem__, results), form=form), weights), weights
    )


def _giving(captured: Captured, chosen: tuple[int, ...]) -> Captured:
    outputs = _outputs(captured.architecture)
    return captured if chosen == tuple(range(len(outputs))) else _ending_in(captured, [outputs[at] for at in chosen])


def _without_heads(captured: Captured) -> Captured:
    nodes = captured.architecture.nodes
    heads = classifiers(nodes)
    features = list(dict.fromkeys(node.inputs[0] for node in nodes if node in heads))
    return _ending_in(captured, features) if features else captured


def _with_one_eps(captured: Captured) -> Captured:
    return Captured(rewritten(captured.architecture, _ONE_EPS, captured.weights), captured.weights)


def _one_eps(build: Builder, node: Node) -> Node | None:
    """Norm(x, eps) -> Norm(x)"""
    return build.replace(node, eps=node.op.defaults["eps"])


_ONE_EPS = RuleSet.from_table([(_one_eps, [BATCH_NORM, GROUP_NORM, INSTANCE_NORM, LAYER_NORM, RMS_NORM])])
