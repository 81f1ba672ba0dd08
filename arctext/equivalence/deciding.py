"""Decides whether two networks, each at one size, compute the same function."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from arctext.collector import collector_paused
from arctext.diffing.outputs import namesakes, output_name, output_paths
from arctext.equivalence.candidates import Rotations
from arctext.equivalence.ends import OutputPairs, ending_in, output_choices, results, without_heads
from arctext.equivalence.preparation import ALL_LINEAR, NORMS_APART, ONE_EPS, ONE_WAY_TO_HOLD, UNTIED
from arctext.equivalence.regions import Setting
from arctext.equivalence.samples import Domain, input_domain
from arctext.equivalence.search import Search
from arctext.equivalence.sides import Side, is_layer, signature
from arctext.equivalence.verdict import Difference, Verdict
from arctext.errors import ArcTextError
from arctext.graph.rewrite import RuleSet
from arctext.learned.captured import Captured
from arctext.ops import Node
from arctext.rules.apply import rewritten
from arctext.rules.simplifying.pipeline import INFERENCE, SPELLING, WITHOUT_TRAINING, simplified


@dataclass(frozen=True)
class Question:
    inputs: Sequence[int | None]  # for each input of the second network, the place of the first's
    examples: Sequence[Tensor | None] = ()  # for each input of the first
    ignore: frozenset[str] = frozenset()  # of "classes", "eps" and "inference"
    batch: int = 2
    is_thorough: bool = True
    minds_blind_queries: bool = False  # where no run of the whole models will follow
    rotations: Rotations = field(default_factory=dict)


class Decision(NamedTuple):
    first: Captured  # as they were compared
    second: Captured
    outputs: OutputPairs | None  # in the networks as they were given; None if a head was left out
    verdict: Verdict | None = None  # None if the two have one text
    has_other_eps: bool = False

    @property
    def differences(self) -> list[Difference]:
        return self.verdict.differences if self.verdict else []

    @property
    def is_equal(self) -> bool:
        return not self.differences

    @property
    def is_unknown(self) -> bool:
        """Whether all that keeps the two apart is regions that could not be run."""
        return not self.is_equal and all(x.disagreement and x.disagreement.is_unknown for x in self.differences)


class _Attempt(NamedTuple):
    first: Captured
    second: Captured
    outputs: OutputPairs | None
    has_other_eps: bool = False


@collector_paused()
def decide(first: Captured, second: Captured, question: Question) -> Decision:
    """Tries the least that could make them equal first, so that no more is folded or left out than must be.

    If they differ, the verdict has every difference, and pairs what can be paired.
    """
    choices = output_choices(first.architecture, second.architecture)
    if _have_one_text(first, second, question):
        return Decision(first, second, choices[0])
    named = set(namesakes(first.architecture, second.architecture))
    nearest = None
    for attempts in _rounds(first, second, choices, question.ignore):
        equal = list(filter(None, [_equal(attempt, question, named) for attempt in attempts]))
        if equal:
            return _only(equal, first, second)
        if attempts[0].outputs is not None:
            nearest = attempts[0]
    assert nearest
    found = closest(nearest.first, nearest.second, question, nearest.has_other_eps)
    return found._replace(outputs=nearest.outputs, has_other_eps=nearest.has_other_eps)


def closest(first: Captured, second: Captured, question: Question, ignores_eps: bool = False) -> Decision:
    """All the differences between two simplified networks, whose outputs pair in order."""
    count = min(len(results(side.architecture)) for side in (first, second))
    outputs = [[place] if place < count else [] for place in range(len(results(second.architecture)))]
    decisions = [
        Decision(ours, theirs, None, _search(ours, theirs, outputs, question, ignores_eps).run(goes_on=True))
        for ours, theirs in _spellings(first, second)
    ]
    return min(decisions, key=lambda found: len(found.differences))


def _have_one_text(first: Captured, second: Captured, question: Question) -> bool:
    return first.architecture == second.architecture and list(question.inputs) == list(range(len(question.inputs)))


def _rounds(
    first: Captured, second: Captured, choices: list[OutputPairs], ignore: frozenset[str]
) -> Iterator[list[_Attempt]]:
    """The attempts of one round differ only in their outputs, so at most one of them should hold."""
    for rules in [WITHOUT_TRAINING, *[INFERENCE] * ("inference" in ignore)]:
        prepare = _Preparer(UNTIED + SPELLING + rules + ONE_WAY_TO_HOLD)
        whole = [_Attempt(prepare(first, [a for a, _ in x]), prepare(second, [b for _, b in x]), x) for x in choices]
        rounds = [whole]
        if "classes" in ignore:
            ours, theirs = prepare(first), prepare(second)
            trunk, their_trunk = prepare(without_heads(ours)), prepare(without_heads(theirs))
            rounds += [
                [_Attempt(*sides, None)] for sides in ((trunk, their_trunk), (trunk, theirs), (ours, their_trunk))
            ]
        yield from rounds
        for attempts in rounds if "eps" in ignore else ():
            yield [_Attempt(_with(x.first, ONE_EPS), _with(x.second, ONE_EPS), x.outputs, True) for x in attempts]


class _Preparer:
    def __init__(self, rules: RuleSet) -> None:
        self.rules = rules
        self._known: dict[tuple[Node, ...], Captured] = {}

    def __call__(self, captured: Captured, outputs: list[int] | None = None) -> Captured:
        every = results(captured.architecture)
        ends = tuple(every if outputs is None else [every[place] for place in outputs])
        if ends not in self._known:
            arch, weights = ending_in(captured, list(ends))
            self._known[ends] = Captured(simplified(arch, self.rules, weights), weights)
        return self._known[ends]


def _with(captured: Captured, rules: RuleSet) -> Captured:
    return Captured(rewritten(captured.architecture, rules, captured.weights), captured.weights)


def _equal(attempt: _Attempt, question: Question, named: set[int]) -> Decision | None:
    """`named` are the places of the second network's outputs that pair by their key, and so cannot be reordered."""
    first, second, pairs, has_other_eps = attempt
    if _have_one_text(first, second, question):
        return Decision(first, second, pairs, None, has_other_eps)
    count = len(results(second.architecture))
    if count != len(results(first.architecture)):
        return None
    loose = [place for place, (_, given) in enumerate(pairs or ()) if given not in named]
    orders = [[[place] for place in range(count)]]
    if len(loose) > 1:
        orders.append([[place, *[x for x in loose if x != place and place in loose]] for place in range(count)])

    for ours, theirs in _spellings(first, second):
        for outputs in orders:
            verdict = _search(ours, theirs, outputs, question, has_other_eps).run(goes_on=False)
            if not verdict.differences and len(set(verdict.outputs)) == count:
                found = pairs and tuple([(pairs[at][0], given) for at, (_, given) in zip(verdict.outputs, pairs)])
                return Decision(ours, theirs, found, verdict, has_other_eps)
    return None


def _spellings(first: Captured, second: Captured) -> Iterator[tuple[Captured, Captured]]:
    """The two networks, with their layers of one kind where that takes another spelling.

    Where one spells a norm out in a way that no rule knows, the other's norms give up their weights.
    """
    if _layers(first, ALL_LINEAR) != _layers(second, ALL_LINEAR):
        first, second = _with(first, ALL_LINEAR), _with(second, ALL_LINEAR)
    yield first, second
    if _layers(first, NORMS_APART) != _layers(second, NORMS_APART):
        yield _with(first, NORMS_APART), _with(second, NORMS_APART)


def _layers(captured: Captured, rules: RuleSet) -> Counter[Hashable]:
    """Those that the rules are for."""
    return Counter(signature(node) for node in captured.architecture.nodes if node.op in rules.rules and is_layer(node))


def _search(
    first: Captured, second: Captured, outputs: list[list[int]], question: Question, ignores_eps: bool = False
) -> Search:
    ours, theirs = (side.architecture.structure.inputs for side in (first, second))
    paired = {
        node: ours[place]
        for node, place in zip(theirs, question.inputs)
        if place is not None and (node.shape, node.dtype) == (ours[place].shape, ours[place].dtype)
    }
    examples = dict(zip(ours, question.examples))
    domains: dict[Node, Domain] = {node: input_domain([node], None) for node in theirs}
    for node in ours:
        twins = [node, *[x for x in paired if paired[x] is node]]
        domains[node] = input_domain(twins, examples.get(node))
    setting = Setting(domains, question.batch, question.is_thorough, ignores_eps, question.minds_blind_queries)
    return Search((Side(*first), Side(*second)), paired, outputs, setting, question.rotations)


def _only(found: list[Decision], first: Captured, second: Captured) -> Decision:
    """Two branches of one network may have the other's structure, and other weights."""
    if len(found) == 1:
        return found[0]
    choices = [decision.outputs or () for decision in found[:2]]
    side = int([ours for ours, _ in choices[0]] == [ours for ours, _ in choices[1]])
    paths = output_paths((first, second)[side].architecture)
    listed = " and ".join(", ".join(output_name(paths[pair[side]]) for pair in pairs) for pairs in choices)
    ours, theirs = ("target", "source") if side else ("source", "target")
    raise ArcTextError(f"the {ours}'s outputs {listed} both have the {theirs}'s structure; make it return only one")
