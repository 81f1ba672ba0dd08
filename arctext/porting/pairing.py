"""Pairs the weights of two models, and decides whether the two then compute the same, at every size that both take."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from torch import nn

from arctext.diffing.diff import Diff, changes_between, in_components
from arctext.diffing.telling_sizes import SHORT
from arctext.editing.specialise import sizes_text
from arctext.equivalence.candidates import Rotations
from arctext.equivalence.deciding import Decision, Question, decide
from arctext.equivalence.respelling import substance_of
from arctext.errors import ArcTextError
from arctext.learned.captured import Captured
from arctext.learned.slots import learned_tensors
from arctext.ops import ATTENTION, SOFTMAX
from arctext.porting.buffers import Buffer, as_parameters, to_carry
from arctext.porting.calls import Calls, by_path
from arctext.porting.lengths import (
    Describer,
    Sizes,
    UnknownAtSizeError,
    has_tokens,
    sequence_names,
    sizes_to_try,
    with_named_lengths,
)
from arctext.porting.transfers import Transfer, transfers

_DEGENERATE = 2


class MismatchError(ArcTextError):
    """The two models are different networks. `diff` says how."""

    def __init__(self, diff: Diff, cause: str) -> None:
        super().__init__(diff, cause)
        self.diff, self.cause = diff, cause

    def __str__(self) -> str:
        return f"{self.cause}, so the weights would compute something else:\n{self.diff}"


@dataclass
class AtSize:
    """The two models at one size."""

    sizes: Sizes
    captured: tuple[Captured, Captured]
    decision: Decision

    def diff(self, ignore: frozenset[str]) -> Diff:
        first, second = (side.architecture for side in self.captured)
        return in_components(changes_between(first, second, substance_of(self.decision), ignore), ignore)


@dataclass
class Pairing:
    calls: Calls  # at the first size
    base: AtSize
    transfers: list[Transfer]
    buffers: list[Buffer] = field(default_factory=list)  # those that are carried like parameters
    tried: dict[str, list[int]] = field(default_factory=dict)  # for each name, the sizes at which the two agree
    parting: AtSize | None = None  # where they do not
    # At a length of one or two, rotations and masks vanish on one side or the other, and the layers may not pair as
    # they do elsewhere. Those sizes are left to runs of the whole models, each with its arguments.
    deferred: list[tuple[AtSize, Calls]] = field(default_factory=list)

    def mismatch(self, ignore: frozenset[str]) -> MismatchError | None:
        if self.parting is None:
            return None
        decision = self.parting.decision
        hidden = [x.disagreement.when for x in decision.differences if x.disagreement and x.disagreement.is_hidden]
        cause = "the two models are different networks"
        if decision.is_unknown:
            cause = "it cannot be shown that the two models are one network"
        if self.parting is not self.base:
            cause += f" at {sizes_text(self.parting.sizes)}, although they agree at {sizes_text(self.base.sizes)}"
        elif len(hidden) == len(decision.differences):
            cause += f": they differ {hidden[0]}"
        return MismatchError(self.parting.diff(ignore), cause)


class Pairer:
    """What it finds holds for as long as `undo` stays open, since some buffers may have to pass for parameters."""

    def __init__(
        self, models: tuple[nn.Module, nn.Module], calls: Calls, training: bool, ignore: frozenset[str], undo: ExitStack
    ) -> None:
        self.models, self.training, self.ignore, self.undo = models, training, ignore, undo
        self.given = calls if "size" in ignore else with_named_lengths(calls)
        self.is_named_by_user = bool(calls.source.named_sizes())
        self.rotations: Rotations = {}

    def pair(self, between_buffers: bool, starts_as_given: bool) -> Pairing:
        """With `between_buffers`, the source's buffers may fill the target's."""
        base = self._at_first_size([self.given.source.named_sizes()] if starts_as_given else self._first_sizes())
        buffers: list[Buffer] = []
        if not base.decision.is_equal:
            base, buffers = self._with_buffers(base, to_carry(self.models, _unpaired_sizes(base), between_buffers))
        pairing = Pairing(self.given.at_sizes(base.sizes), base, transfers(base.decision), buffers)
        if not base.decision.is_equal:
            pairing.parting = base
        elif "size" not in self.ignore:
            pairing.parting = self._at_other_sizes(pairing)
        return pairing

    def _describers(self) -> tuple[Describer, Describer]:
        source, target = self.models
        return Describer(source, self.given.source, self.training), Describer(target, self.given.target, self.training)

    def _at_first_size(self, candidates: Iterable[Sizes]) -> AtSize:
        failures = []
        for sizes in candidates:
            try:
                first, second = (x.plainly(sizes) for x in self._describers())
            except ArcTextError as error:
                failures.append(error)
                continue
            return self._compared(sizes, first, second, is_first=True)
        raise failures[-1]

    def _first_sizes(self) -> Iterator[Sizes]:
        """A short sequence is quick to run. Any other size is the example's, or the one that its text states."""
        given, sequences = self.given.source.named_sizes(), sorted(sequence_names(self.given.source))
        if not (self.is_named_by_user or has_tokens(self.given.source)):
            sequences = []
        short = {name: SHORT - 2 * place for place, name in enumerate(sequences[:4])}
        if short and all(size > 1 for size in (given | short).values()):
            yield given | short
        if 1 in given.values():
            for describer in self._describers():
                describer.learn(given)
                yield from (given | x.architecture.sizes for x in describer.named)
        yield given

    def _with_buffers(self, before: AtSize, buffers: list[Buffer]) -> tuple[AtSize, list[Buffer]]:
        """The comparison again with these buffers, if carrying them mends any of its differences."""
        with ExitStack() as attempt, suppress(ArcTextError):
            attempt.enter_context(as_parameters(buffers))
            after = self._at_first_size([before.sizes]) if buffers else before
            if len(after.decision.differences) < len(before.decision.differences):
                self.undo.push(attempt.pop_all())
                return after, buffers
        return before, []

    def _compared(self, sizes: Sizes, first: Captured, second: Captured, is_first: bool) -> AtSize:
        ours, theirs = ([x.attrs["at"] for x in side.architecture.structure.inputs] for side in (first, second))
        shared, examples = self.given.shared, by_path(self.given.source)
        question = Question(
            [ours.index(shared[path]) if path in shared else None for path in theirs],
            [examples[path] for path in ours],
            self.ignore,
            rotations=self.rotations,
        )
        if not is_first:
            question = replace(question, is_thorough=False, batch=2 if max(sizes.values()) <= 256 else 1)
        return AtSize(sizes, (first, second), decide(first, second, question))

    def _at_other_sizes(self, pairing: Pairing) -> AtSize | None:
        """The first size at which the two part. Each name moves alone."""
        base, describers = pairing.base, self._describers()
        if not (self.is_named_by_user or has_tokens(self.given.source) or _attends(base.captured[0])):
            return None
        for describer in describers:
            describer.learn(base.sizes)
        for name, given in self.given.source.named_sizes().items():
            if not (self.is_named_by_user or all(x.takes_any(name, base.sizes) for x in describers)):
                continue
            pairing.tried[name] = [base.sizes[name]]
            refused = math.inf
            for size, is_needed in sizes_to_try(describers, name, base.sizes, given):
                if size > refused and not is_needed:
                    continue
                found = self._at(base.sizes | {name: size}, describers, is_needed)
                if found is None:
                    refused = min(refused, size) if size > base.sizes[name] else refused
                elif found.decision.is_equal:
                    _check_same_pairs(pairing, found)
                    pairing.tried[name].append(size)
                elif size <= _DEGENERATE:
                    pairing.deferred.append((found, self.given.at_sizes(found.sizes)))
                    pairing.tried[name].append(size)
                elif is_needed or not found.decision.is_unknown:
                    return found
        return None

    def _at(self, sizes: Sizes, describers: tuple[Describer, Describer], is_needed: bool) -> AtSize | None:
        """None if one of the models does not take these sizes."""
        captured, unknown = [], None
        for describer in describers:
            try:
                if (found := describer.at(sizes)) is None:
                    return None
                captured.append(found)
            except UnknownAtSizeError as error:
                unknown = error
        if unknown and is_needed:
            raise UnknownAtSizeError(
                f"the models may part at {sizes_text(sizes)}, where they cannot be compared: {unknown}"
            )
        return None if unknown else self._compared(sizes, captured[0], captured[1], is_first=False)


def _attends(captured: Captured) -> bool:
    return any(node.op in (ATTENTION, SOFTMAX) for node in captured.architecture.nodes)


def _unpaired_sizes(found: AtSize) -> tuple[set[int], set[int]]:
    paired = {tensor for transfer in transfers(found.decision) for tensor in (*transfer.given, *transfer.taken)}
    ours, theirs = (
        {tensor.numel() for tensor in learned_tensors(captured) if tensor not in paired}
        for captured in (found.decision.first, found.decision.second)
    )
    return ours, theirs


def _pairs(found: list[Transfer]) -> set[tuple[int, int]]:
    return {(id(given), id(taken)) for transfer in found for given in transfer.given for taken in transfer.taken}


def _check_same_pairs(pairing: Pairing, found: AtSize) -> None:
    """The target gets one set of weights, which must do at every size."""
    if min(found.sizes.values()) > _DEGENERATE and not _pairs(transfers(found.decision)) <= _pairs(pairing.transfers):
        raise ArcTextError(
            f"the models' weights pair in one way at {sizes_text(pairing.base.sizes)}, and in another at "
            f"{sizes_text(found.sizes)}"
        )
