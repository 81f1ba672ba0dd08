"""Pairs the layers of two graphs, from the inputs on, and checks the glue before each pair as it goes.

How layers connect only orders the guesses. Values decide: a layer pairs with one that reads the same values. Where
several do, as queries, keys and values, a wrong choice shows further on, and the search goes back to it.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from arctext import ops
from arctext.equivalence import rotary
from arctext.equivalence.arrangements import Order
from arctext.equivalence.links import Link, Links
from arctext.equivalence.proofs import Freedom, Prover
from arctext.equivalence.regions import UNLIKE, Disagreement, Region, Setting
from arctext.equivalence.sides import Side, is_layer, is_source, signature
from arctext.equivalence.steps import Match, match_attentions, match_layers, match_outputs, match_tensors
from arctext.graph.weight_expressions import held_tensors
from arctext.ops import Node

_MOST_CANDIDATES = 8
_MOST_CHOICES_UNDONE = 10
_MOST_STEPS_UNDONE = 300
_MOST_RETRIES = 400  # steps, for one failure
_LEVELS_BACK = 4

Rotations = dict[Hashable, Order | None]


class Difference(NamedTuple):
    """A place where the two graphs part."""

    first: list[Node]  # the glue that disagrees, each node after its operands; or the layer
    second: list[Node]
    readers: tuple[Node, Node]  # the layers or attentions that read the glue, or the outputs that it gives
    disagreement: Disagreement | None  # None if two paired layers have other settings
    settings: Sequence[str] = ()


@dataclass
class Verdict:
    links: Links
    matches: list[Match] = field(default_factory=list)  # of the sources
    outputs: list[int] = field(default_factory=list)  # for each output of the second graph, the first's
    equal_outputs: dict[Node, Node] = field(default_factory=dict)  # the second graph's, with the first's
    differences: list[Difference] = field(default_factory=list)  # in running order
    settled: list[Region] = field(default_factory=list)  # spelt differently, and found equal by running


class _Step(NamedTuple):
    node: Node
    output: int | None = None  # the place among the outputs, if that is what is checked


class Search:
    """`outputs` has, for each output of the second graph, those of the first that it may be, the likeliest first.

    `rotations` remembers the order of rotary channels for each pair of weights, for a search at another size.
    """

    def __init__(
        self,
        sides: tuple[Side, Side],
        inputs: Mapping[Node, Node],
        outputs: list[list[int]],
        setting: Setting,
        rotations: Rotations,
    ) -> None:
        self.first, self.second = sides
        self.outputs, self.rotations = outputs, rotations
        self.links = Links(self.first.nodes)
        for second, first in inputs.items():
            self.links.add(second, Link(first))
        self.prover = Prover(self.first, self.links, setting)
        self.steps = self._in_order()
        self.place = {step.node: index for index, step in enumerate(self.steps) if step.output is None}
        self.matches: list[Match] = []
        self.marks: list[int] = []  # how many links there were before each step
        self.has_choice: set[int] = set()
        self.retries = 0
        self._orders: dict[Hashable, Order] = {}

    def _in_order(self) -> list[_Step]:
        """A parameter comes just before the first step that reads it, when the layers beside it are paired."""
        steps: dict[_Step, None] = {}
        readers = [_Step(x) for x in self.second.nodes if is_layer(x) or x.op is ops.ATTENTION]
        readers += [
            _Step(x, place) for place, x in enumerate(self.second.arch.structure.output.inputs) if self.outputs[place]
        ]
        for reader in readers:
            behind = self.second.upstream[reader.node] | {reader.node}
            tensors = [x for x in behind if is_source(x) and not x.inputs and x.op is not ops.INPUT]
            steps |= dict.fromkeys([*map(_Step, sorted(tensors, key=self.second.position.__getitem__)), reader])
        return list(steps)

    def run(self, goes_on: bool) -> Verdict:
        """Unless it `goes_on`, it ends at the first difference."""
        verdict, earliest = Verdict(self.links), 0
        for index in range(len(self.steps)):
            self.marks.append(len(self.links))
            if match := next(self._options(index), None):
                self.matches.append(match)
            elif not self._go_back(index, earliest):
                self.matches.append(self._assumed(index, verdict))
                earliest = index + 1
            if verdict.differences and not goes_on:
                return verdict
        self._complete(verdict)
        return verdict

    def _complete(self, verdict: Verdict) -> None:
        theirs = self.first.arch.structure.output.inputs
        for step, match in zip(self.steps, self.matches):
            verdict.settled += [x.region for x in match.proofs if x.region and not x.disagreement]
            if step.output is not None:
                verdict.outputs.append(next(at for at in self.outputs[step.output] if theirs[at] is match.first))
                if match.first and not match.failures:
                    verdict.equal_outputs[step.node] = match.first
            elif is_source(step.node):
                verdict.matches.append(match)
                if match.first and match.other_settings:
                    verdict.differences.append(
                        Difference(
                            [match.first], [match.second], (match.first, match.second), None, match.other_settings
                        )
                    )
        verdict.differences.sort(key=lambda found: self.second.position[found.readers[1]])

    # The ways to take a step

    def _options(self, index: int) -> Iterator[Match]:
        """Each way that holds, with its links in place until the next is asked for."""
        node, mark = self.steps[index].node, len(self.links)
        guesses = list(self._guesses(index))
        may_stay_alone = self._may_stay_alone(index, guesses)
        if len(guesses) + may_stay_alone > 1:
            self.has_choice.add(index)
        for first, channels in guesses:
            match = self._match(index, first, channels)
            if match and not match.failures:
                yield match
            elif match and node.op is ops.ATTENTION:
                may_stay_alone = False  # only the masks differ, which running the whole attention would not mend
            self.links.take_back(mark)
        if may_stay_alone:
            yield Match(None, node)
            self.links.take_back(mark)

    def _match(self, index: int, first: Node, channels: Order | None) -> Match | None:
        node, output = self.steps[index]
        if output is not None:
            return match_outputs(self.prover, first, node)
        if node.op is ops.ATTENTION:
            return match_attentions(self.prover, first, node)
        if node.inputs:
            return match_layers(self.prover, first, node, channels)
        return match_tensors(self.prover, first, node)

    def _guesses(self, index: int) -> Iterator[tuple[Node, Order | None]]:
        """Counterparts, each with an order of its channels."""
        node, output = self.steps[index]
        if output is not None:
            results = self.first.arch.structure.output.inputs
            yield from ((results[place], None) for place in self.outputs[output])
            return
        for first in self._candidates(node):
            if node.op is ops.LINEAR and (channels := self._rotation(first, node)):
                yield first, channels
            yield first, None

    def _candidates(self, node: Node) -> list[Node]:
        """The unpaired nodes of its kind, those with the most alike surroundings first."""
        kind, wanted = signature(node), self._context_in_first(node)
        near = {
            x for layer in sorted(wanted, key=self.first.position.__getitem__)[-3:] for x in self.first.followers[layer]
        }
        unpaired = (x for x in self.first.by_signature.get(kind, ()) if not self.links.targets[x])
        found = {x for x in near if signature(x) == kind and not self.links.targets[x]}
        found.update(islice(unpaired, 4 * _MOST_CANDIDATES) if node.inputs else unpaired)

        def rank(first: Node) -> tuple[float, ...]:
            context = self.first.context(first)
            return (
                -_likeness(Counter(context), Counter(wanted)) if context != wanted else -1.0,
                len(context),
                -_likeness(self.first.role(first), self.second.role(node)),
                first.shape != node.shape or first.attrs != node.attrs,
                abs(self.first.progress[first] - self.second.progress[node]),
                self.first.position[first],
            )

        ranked = sorted(found, key=rank)
        exact = [x for x in ranked if self.first.context(x) == wanted]
        ranked = ranked[: min(len(exact) or 3, _MOST_CANDIDATES) + (not node.inputs)]
        return self._without_misfits(node, ranked, found)

    def _without_misfits(self, node: Node, ranked: list[Node], others: set[Node]) -> list[Node]:
        """Where one graph has more blocks, its next block starts as the other's head does. What follows tells them."""
        wanted, surplus = self.second.next_layers(node), self._surplus(node)
        if not (surplus and wanted and is_layer(node)):
            return ranked
        fitting = [x for x in ranked if not (after := self.first.next_layers(x)) or after & wanted]
        if fitting or (
            surplus > 0
            and any(
                self.second.next_layers(x) & self.first.next_layers(ranked[0])
                for x in self.second.by_signature[signature(node)]
                if ranked
            )
        ):
            return fitting
        better = [
            x
            for x in self.first.by_signature[signature(node)]
            if not self.links.targets[x] and self.first.next_layers(x) & wanted
        ]
        return better[:1] or ranked

    def _context_in_first(self, node: Node) -> frozenset[Node]:
        return frozenset(self._partner(x) or x for x in self.second.context(node)).intersection(self.first.position)

    def _partner(self, node: Node) -> Node | None:
        index = self.place[node]
        return self.matches[index].first if index < len(self.matches) else None

    def _surplus(self, node: Node) -> int:
        """How many more nodes of its kind the second graph has than the first."""
        kind = signature(node)
        return len(self.second.by_signature.get(kind, ())) - len(self.first.by_signature.get(kind, ()))

    def _may_stay_alone(self, index: int, guesses: list[tuple[Node, Order | None]]) -> bool:
        """A source without a counterpart stands for unknown values, which no output may then depend on."""
        node, output = self.steps[index]
        if output is not None:
            return False
        if node.op is ops.ATTENTION or not guesses:
            return True
        if self._surplus(node) <= 0:
            return False
        kind = signature(node)
        alone = sum(match.first is None and signature(match.second) == kind for match in self.matches[:index])
        return alone < self._surplus(node) and (self.retries > 0 or not self._is_in_its_place(guesses[0][0], node))

    def _is_in_its_place(self, first: Node, second: Node) -> bool:
        """Whether two layers read the same layers, apart from those that can have no counterpart."""
        context = {x for x in self.first.context(first) if self.links.targets[x] or self._surplus(x) >= 0}
        return is_layer(second) and context == self._context_in_first(second)

    def _rotation(self, first: Node, second: Node) -> Order | None:
        paths = rotary.path_to_attention(first), rotary.path_to_attention(second)
        if paths[0] is None or paths[1] is None or paths[0].place != paths[1].place:
            return None
        held = [
            tuple(map(id, held_tensors(side.weights[x]["weight"]))) if x in side.weights else x
            for side, x in ((self.first, first), (self.second, second))
        ]
        key = *held, paths[0].place
        if key not in self.rotations and self.prover.setting.is_thorough:
            orders = (
                rotary.channel_order(first, paths[0], self._orders),
                rotary.channel_order(second, paths[1], self._orders),
            )
            self.rotations[key] = rotary.permutation(*orders)
        return self.rotations.get(key)

    # When no way holds

    def _go_back(self, failed: int, earliest: int) -> bool:
        """Tries other choices for the steps that this one reads. If none helps, all is as it was."""
        node, output = self.steps[failed]
        if node.op is ops.ATTENTION and output is None:
            reads_parameter = any(x.op is ops.PARAMETER for x in self.second.upstream[node])
            if not reads_parameter:  # its mask differs, and no choice could change that
                return False
        earliest = max(earliest, failed - _MOST_STEPS_UNDONE)
        choices = sorted(x for x in self._behind(failed) & self.has_choice if x >= earliest)[-_MOST_CHOICES_UNDONE:]
        if not choices:
            return False
        start = choices[0]
        matches, marks = self.matches[start:], self.marks[start:]
        links = list(self.links.by_second.items())[marks[0] :]
        for first_undone in reversed(choices):
            self._undo_from(first_undone)
            self.retries = _MOST_RETRIES // len(choices)
            is_mended = self._extend(first_undone, failed, set(choices))
            self.retries = 0
            if is_mended:
                return True
        self._undo_from(start)
        self.matches += matches
        self.marks[start:] = marks
        for second, link in links:
            self.links.add(second, link)
        return False

    def _undo_from(self, index: int) -> None:
        self.links.take_back(self.marks[index])
        del self.matches[index:], self.marks[index + 1 :]

    def _extend(self, index: int, last: int, choices: set[int]) -> bool:
        for match in self._options(index):
            self.matches.append(match)
            if index == last:
                return True
            self.marks.append(len(self.links))
            if self._extend(index + 1, last, choices):
                return True
            del self.matches[index:], self.marks[index + 1 :]
            self.retries -= index in choices
            if index not in choices or self.retries <= 0:
                break
        self.links.take_back(self.marks[index])
        return False

    def _behind(self, index: int) -> set[int]:
        """The steps for the sources that a step reads, and for those that they read."""
        node = self.steps[index].node
        level = {node} if self.steps[index].output is not None and is_source(node) else set(self.second.upstream[node])
        found = set(level)
        for _ in range(_LEVELS_BACK - 1):
            level = {x for source in level for x in self.second.upstream[source]} - found
            found |= level
        return {self.place[x] for x in found if x in self.place}

    def _assumed(self, index: int, verdict: Verdict) -> Match:
        """Pairs the step with its likeliest counterpart all the same, and notes how the two differ."""
        mark = len(self.links)
        for first, channels in self._guesses(index):
            failed = self._match(index, first, channels)
            self.links.take_back(mark)
            if failed:
                break
        assert failed
        for proof in failed.failures:
            region = proof.region
            if region and proof.disagreement is not UNLIKE:
                self._link_attentions(region, verdict)
                region, settled = self.prover.narrow_down(region)
                verdict.settled += settled
            ours, theirs = (
                ([x for x in nodes if x not in region.starts] for nodes in (region.first, region.second))
                if region
                else ([], [])
            )
            verdict.differences.append(
                Difference(ours or [first], theirs or [failed.second], (first, failed.second), proof.disagreement)
            )
        match = self._match(index, first, channels)
        assert match
        for proof in match.failures:
            self._assume_equal(proof.region)
        return match

    def _link_attentions(self, region: Region, verdict: Verdict) -> None:
        """Within a region that disagrees, those operands of an attention that agree need not be blamed."""
        ours, theirs = (
            [x for x in nodes if x.op is ops.ATTENTION and x not in region.starts]
            for nodes in (region.first, region.second)
        )
        for first, second in zip(ours, theirs):
            for place in range(3):
                last = len(first.inputs[place].shape) - 1
                freedom = Freedom((last, last), moves_channels=place < 2)
                if first.inputs[place].shape == second.inputs[place].shape:
                    proof = self.prover.prove(first.inputs[place], second.inputs[place], freedom)
                    verdict.settled += [proof.region] if proof.region and not proof.disagreement else []

    def _assume_equal(self, region: Region | None) -> None:
        if region and region.roots[0].shape == region.roots[1].shape and region.roots[0].dtype == region.roots[1].dtype:
            self.links.add(region.roots[1], Link(region.roots[0], is_assumed=True))


def _likeness(ours: Counter, theirs: Counter) -> float:
    return (ours & theirs).total() / ((ours | theirs).total() or 1)
