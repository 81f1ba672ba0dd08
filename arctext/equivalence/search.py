"""Pairs the layers of two graphs, from the inputs on, and checks the glue before each pair as it goes.

How layers connect only orders the guesses. Values decide: a layer pairs with one that reads the same values. Where
several do, as queries, keys and values, a wrong choice shows further on, and the search goes back to it.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from arctext import ops
from arctext.equivalence.candidates import Candidates, Guess, Rotations
from arctext.equivalence.links import Link, Links
from arctext.equivalence.proofs import Proof, Prover
from arctext.equivalence.regions import Setting
from arctext.equivalence.sides import Side, is_layer, is_source, signature
from arctext.equivalence.steps import Match, match_attentions, match_layers, match_outputs, match_tensors
from arctext.equivalence.trying import UNLIKE
from arctext.equivalence.verdict import Difference, Verdict
from arctext.ops import Node

# The limits on going back after one failure.
_MOST_LEVELS_BACK = 4  # in layers
_MOST_CHOICES_UNDONE = 10
_MOST_STEPS_UNDONE = 300
_MOST_RETRIES = 400


class _Step(NamedTuple):
    """A node of the second graph that needs a counterpart: a source, an attention, or an output."""

    node: Node
    output: int | None = None  # its place among the outputs, if that is what is checked

    @property
    def is_attention(self) -> bool:
        return self.output is None and self.node.op is ops.ATTENTION


class Search:
    """`outputs` has, for each output of the second graph, those of the first that it may be, the likeliest first.

    `rotations` remembers the orders of rotary channels, for a search at another size.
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
        self.outputs = outputs
        self.links = Links(self.first.nodes)
        for second, first in inputs.items():
            self.links.add(second, Link(first))
        self.prover = Prover(self.first, self.links, setting)
        self.candidates = Candidates(sides, self.links, self._partner, rotations)
        self.steps = self._steps_in_order()
        self.place = {step.node: index for index, step in enumerate(self.steps) if step.output is None}
        self.matches: list[Match] = []  # of the steps so far
        self.marks: list[int] = []  # how many links there were before each step
        self.has_choice: set[int] = set()
        self.retries = 0  # above zero only while going back

    def _steps_in_order(self) -> list[_Step]:
        """A parameter comes just before the first step that reads it, when the layers beside it are paired."""
        readers = [_Step(x) for x in self.second.nodes if is_layer(x) or x.op is ops.ATTENTION]
        readers += [_Step(x, place) for place, x in enumerate(self.second.results) if self.outputs[place]]
        steps: list[_Step] = []
        for reader in readers:
            behind = self.second.upstream[reader.node] | {reader.node}
            tensors = [x for x in behind if is_source(x) and not x.inputs and x.op is not ops.INPUT]
            steps += map(_Step, sorted(tensors, key=self.second.position.__getitem__))
            steps.append(reader)
        return list(dict.fromkeys(steps))

    def _partner(self, node: Node) -> Node | None:
        index = self.place[node]
        return self.matches[index].first if index < len(self.matches) else None

    def run(self, goes_on: bool) -> Verdict:
        """Unless it `goes_on`, it ends at the first difference."""
        verdict = Verdict(self.links)
        after_last_difference = 0
        for index in range(len(self.steps)):
            self.marks.append(len(self.links))
            match = next(self._options(index), None)
            if match:
                self.matches.append(match)
            elif not self._go_back(index, after_last_difference):
                self.matches.append(self._assumed(index, verdict, explains=goes_on))
                after_last_difference = index + 1
            if verdict.differences and not goes_on:
                return verdict
        for step, match in zip(self.steps, self.matches):
            self._note(step, match, verdict)
        verdict.differences.sort(key=lambda found: self.second.position[found.readers[1]])
        return verdict

    def _note(self, step: _Step, match: Match, verdict: Verdict) -> None:
        verdict.note(match.proofs)
        first, second = match.first, match.second
        if step.output is not None:
            verdict.outputs.append(next(at for at in self.outputs[step.output] if self.first.results[at] is first))
            if first and not match.failures:
                verdict.equal_outputs[second] = first
        elif is_source(second):
            verdict.matches.append(match)
            if first and match.other_settings:
                verdict.differences.append(Difference([first], [second], (first, second), None, match.other_settings))

    # The ways to take a step

    def _options(self, index: int) -> Iterator[Match]:
        """Each way that holds, with its links in place until the next is asked for."""
        step, mark = self.steps[index], len(self.links)
        guesses = self._guesses(step)
        may_stay_alone = self._may_stay_alone(step, guesses)
        if len(guesses) + may_stay_alone > 1:
            self.has_choice.add(index)
        for guess in guesses:
            match = self._match(step, guess)
            if match and not match.failures:
                yield match
            elif match and step.is_attention:  # only the masks differ, which running it whole would not mend
                may_stay_alone = False
            self.links.take_back(mark)
        if may_stay_alone:
            yield Match(None, step.node)
            self.links.take_back(mark)

    def _guesses(self, step: _Step) -> list[Guess]:
        if step.output is not None:
            return [Guess(self.first.results[place]) for place in self.outputs[step.output]]
        return list(self.candidates.guesses(step.node, may_probe=self.prover.setting.is_thorough))

    def _match(self, step: _Step, guess: Guess) -> Match | None:
        if step.output is not None:
            return match_outputs(self.prover, guess.first, step.node)
        if step.is_attention:
            return match_attentions(self.prover, guess.first, step.node)
        if step.node.inputs:
            return match_layers(self.prover, guess.first, step.node, guess.channels)
        return match_tensors(self.prover, guess.first, step.node)

    def _may_stay_alone(self, step: _Step, guesses: list[Guess]) -> bool:
        """A source without a counterpart stands for unknown values, which no output may then depend on.

        An attention without one is run as glue.
        """
        if step.output is not None:
            return False
        if step.is_attention or not guesses:
            return True
        surplus, kind = self.candidates.surplus(step.node), signature(step.node)
        if surplus <= 0 or sum(x.first is None and signature(x.second) == kind for x in self.matches) >= surplus:
            return False
        return self.retries > 0 or not self.candidates.is_in_its_place(guesses[0].first, step.node)

    # When no way holds

    def _go_back(self, failed: int, earliest: int) -> bool:
        """Tries other choices for the steps that this one reads. If none helps, all is as it was."""
        earliest = max(earliest, failed - _MOST_STEPS_UNDONE)
        choices = sorted(x for x in self._steps_behind(failed) & self.has_choice if x >= earliest)
        choices = choices[-_MOST_CHOICES_UNDONE:]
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

    def _steps_behind(self, index: int) -> set[int]:
        """The steps for the sources that a step reads, and for those that they read."""
        step = self.steps[index]
        level = set(self.second.upstream[step.node])
        if step.is_attention:  # its mask differs, which only a learned bias could mend
            level = {x for x in level if x.op is ops.PARAMETER}
        elif step.output is not None and is_source(step.node):
            level = {step.node}
        found = set(level)
        for _ in range(_MOST_LEVELS_BACK - 1):
            level = {x for source in level for x in self.second.upstream[source]} - found
            found |= level
        return {self.place[x] for x in found if x in self.place}

    def _undo_from(self, index: int) -> None:
        self.links.take_back(self.marks[index])
        del self.matches[index:], self.marks[index + 1 :]

    def _extend(self, index: int, last: int, choices: set[int]) -> bool:
        """Takes the steps from `index` to `last`, and tries each way for those among the `choices`."""
        for match in self._options(index):
            self.matches.append(match)
            if index == last:
                return True
            self.marks.append(len(self.links))
            if self._extend(index + 1, last, choices):
                return True
            del self.matches[index:], self.marks[index + 1 :]
            if index not in choices:
                break
            self.retries -= 1
            if self.retries <= 0:
                break
        self.links.take_back(self.marks[index])
        return False

    def _assumed(self, index: int, verdict: Verdict, explains: bool) -> Match:
        """Pairs the step with its likeliest counterpart all the same, and notes how the two differ."""
        step, mark = self.steps[index], len(self.links)
        for guess in self._guesses(step):
            failed = self._match(step, guess)
            self.links.take_back(mark)
            if failed:
                break
        assert failed, "a step without a guess stays alone"
        readers = guess.first, step.node
        verdict.differences += [self._difference(proof, readers, verdict, explains) for proof in failed.failures]

        match = self._match(step, guess) or failed
        for proof in match.failures:
            if proof.region:
                self.links.assume_equal(*proof.region.roots)
        return match

    def _difference(self, proof: Proof, readers: tuple[Node, Node], verdict: Verdict, explains: bool) -> Difference:
        ours: list[Node] = []
        theirs: list[Node] = []
        if proof.region:
            region = proof.region
            if explains and proof.disagreement is not UNLIKE:
                region, inner = self.prover.narrow_down(region)
                verdict.note(inner)
            ours, theirs = region.own_glue
        return Difference(ours or [readers[0]], theirs or [readers[1]], readers, proof.disagreement)
