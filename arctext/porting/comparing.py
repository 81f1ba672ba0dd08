"""`compare`: where the values of two models first part."""

import json
import math
from dataclasses import asdict, dataclass, field, replace

import torch
from torch import Tensor

from arctext import ops
from arctext.diffing.diff import Diff
from arctext.diffing.wording import Place, place_of
from arctext.editing.specialise import sizes_text
from arctext.equivalence.verdict import Difference
from arctext.learned.evaluation import evaluate
from arctext.ops import Node
from arctext.porting.blame import Suspects, line_of_table, unlike_the_other
from arctext.porting.calls import Calls, by_path
from arctext.porting.filling import fill, not_held
from arctext.porting.fingerprints import Trace, trace
from arctext.porting.pairing import AtSize, Pairing
from arctext.porting.port import Job, fault_of, paired, undone_on_failure
from arctext.porting.report import notes_on, settled_by_running
from arctext.porting.transfers import Transfer
from arctext.porting.whole_runs import WholeRuns
from arctext.pytorch.capture.arguments import Arguments
from arctext.pytorch.capture.describe import capture
from arctext.pytorch.recording.table_steps import TableStep, recording_steps
from arctext.pytorch.trials import TOLERANCE, relative_error


@dataclass(frozen=True)
class Parting:
    """The first place at which two models differ."""

    source: Place
    target: Place
    error: float  # there, relative to the largest value; infinite if the sizes differ, and NaN if it is not known
    when: str  # on which values


@dataclass(frozen=True, repr=False)
class Comparison:
    """True if the two models differ, as a Diff is."""

    parting: Parting | None
    error: float  # of the outputs on the input that was run, relative to their largest values
    sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # at which the two agree, by name
    settled: tuple[str, ...] = ()  # what the two spell differently, and running showed to be equal
    notes: tuple[str, ...] = ()
    diff: Diff | None = None  # all that differs in the two networks

    def __bool__(self) -> bool:
        return self.parting is not None

    def text(self) -> str:
        outputs = (
            "have other sizes"
            if math.isinf(self.error)
            else f"{'agree to' if self.error <= TOLERANCE else 'differ by'} {self.error:.1e}"
        )
        if self.parting is None:
            return "\n".join([f"the two compute the same; the outputs {outputs}", *self.notes]) + "\n"
        source, target, error, when = (getattr(self.parting, x) for x in ("source", "target", "error", "when"))
        amount = f" by {error:.1e}" if math.isfinite(error) else ""
        heading = (
            f"the values first part{amount} {when}" if not math.isnan(error) else f"the two cannot be compared: {when}"
        )
        places = [
            f"  {side}: {place.in_full()}" for side, place in (("in the target", target), ("in the source", source))
        ]
        return "\n".join([heading, *places, f"on the input that was run, the outputs {outputs}", *self.notes]) + "\n"

    def to_json(self) -> str:
        parting = self.parting and asdict(self.parting) | {"error": _number(self.parting.error)}
        found = {"differs": bool(self), "parting": parting, "error": _number(self.error)}
        return json.dumps(found | {"sizes": self.sizes, "settled": self.settled, "notes": self.notes})

    def __repr__(self) -> str:
        return self.text().rstrip()


def _number(value: float) -> float | None:
    return value if math.isfinite(value) else None


def compare(job: Job, own_weights: bool, has_example: bool) -> Comparison:
    """Both models are left as they were. Without an example of the user's, the input is random."""
    job = replace(job, ignore=job.ignore | {"inference"})
    with paired(job, between_buffers=False, starts_as_given=has_example) as pairing:
        if own_weights:
            return _compared(job, pairing, own_weights, has_example)
        with undone_on_failure(job, pairing, always=True):
            fill(pairing.transfers, job.source)
            return _compared(job, pairing, own_weights, has_example)


def _compared(job: Job, pairing: Pairing, own_weights: bool, has_example: bool) -> Comparison:
    runs = WholeRuns(job.models, pairing, job.training)
    runs.try_deferred_sizes()
    calls = pairing.calls if has_example else runs.inputs(torch.float32)
    outputs = pairing.base.decision.outputs or ()
    error = runs.distance(outputs, calls)
    notes = list(notes_on(pairing))

    parting = _in_weights(job, pairing, own_weights)
    if pairing.parting and not (parting and own_weights and pairing.parting is not pairing.base):
        parting = _in_glue(job, pairing.parting, calls if pairing.parting is pairing.base else None)
    if parting is None:
        agreement = runs.agreement(outputs)
        notes += agreement.notes
        if max(error * (not agreement.notes), agreement.error) > TOLERANCE:
            ends = [place_of(x.architecture.structure.output.inputs[0]) for x in pairing.base.captured]
            parting = Parting(ends[0], ends[1], max(error, agreement.error), agreement.when or "in the outputs")
    return Comparison(
        parting,
        error,
        {name: tuple(sorted(sizes)) for name, sizes in pairing.tried.items()},
        settled_by_running(pairing.base),
        tuple(notes),
        pairing.parting.diff(job.ignore) if pairing.parting else None,
    )


def _in_weights(job: Job, pairing: Pairing, own_weights: bool) -> Parting | None:
    """The first weight that the target does not hold as the source does."""
    keys = {tensor: key for key, tensor in job.source.state_dict(keep_vars=True).items()}
    faults = {id(x): fault_of(x, keys) for x in not_held(pairing.transfers)}
    for transfer in pairing.transfers:
        error = _weight_error(transfer) if own_weights or id(transfer) in faults else 0.0
        if error > TOLERANCE:
            when = "in their weights" if own_weights else f"because {faults[id(transfer)]}"
            return Parting(place_of(transfer.nodes[0]), place_of(transfer.nodes[1]), error, when)
    return None


def _weight_error(transfer: Transfer) -> float:
    giving, taking = (
        torch.tensor(x) if isinstance(x, float) else evaluate(x) for x in (transfer.giving, transfer.taking)
    )
    return min(relative_error(*torch.broadcast_tensors(giving.cpu(), taking.cpu())), 1e9)


def _in_glue(job: Job, found: AtSize, calls: Calls | None) -> Parting:
    assert found.decision.verdict
    difference = found.decision.verdict.differences[0]
    if difference.disagreement is None:
        settings = ", ".join(difference.settings)
        return Parting(
            place_of(difference.first[0]), place_of(difference.second[0]), math.inf, f"in a layer's {settings}"
        )
    if calls and (located := _by_values(job, found, difference, calls)):
        return located
    when, error = difference.disagreement
    when += f" at {sizes_text(found.sizes)}" if calls is None else ""
    ours, theirs = (
        unlike_the_other(difference.first, difference.second),
        unlike_the_other(difference.second, difference.first),
    )
    return Parting(place_of(ours), place_of(theirs), error, when)


def _by_values(job: Job, found: AtSize, difference: Difference, calls: Calls) -> Parting | None:
    """Runs both graphs as they are spelt, as far as the difference. None if this input does not show it."""
    if difference.disagreement is None or difference.disagreement.is_hidden:
        return None
    readers, traces = [], []
    for captured, arguments, node in zip(found.captured, (calls.source, calls.target), difference.readers):
        given = set(captured.architecture.nodes)
        reader = node.origin.within(given)
        if reader is None:
            return None
        roots = reader.inputs[:1] if node.op.slots and reader.op.slots else [reader]
        tensors = by_path(arguments)
        inputs = {x: tensors[x.attrs["at"]].detach().cpu() for x in captured.architecture.structure.inputs}
        readers.append(reader)
        traces.append(trace(roots or [reader], captured.weights, inputs, calls.source.batch_size()))
    ours, theirs = (
        Suspects(traces[side], traces[1 - side], _permuted(found, side)).first(readers[side]) for side in (0, 1)
    )
    if ours is None and theirs is None:
        return None
    first = ours or _lacking(readers[0], traces[0], theirs, readers[1])
    second = theirs or _lacking(readers[1], traces[1], ours, readers[0])
    places = [place_of(first), place_of(second)]
    if ops.CONSTANT in (first.op, second.op):
        steps = [_table_steps(job, side, arguments) for side, arguments in enumerate((calls.source, calls.target))]
        for side, node in enumerate((first, second)):
            if node.op is ops.CONSTANT and (
                line := line_of_table(traces[side].nodes[node], steps[side], steps[1 - side])
            ):
                places[side] = replace(places[side], file=line[0], line=line[1])
    return Parting(places[0], places[1], _error(traces[0].last, traces[1].last), "on this input")


def _permuted(found: AtSize, side: int) -> set[Node]:
    """The layers whose channels the two models have in another order, as one of them spells those."""
    matches = found.decision.verdict.matches if found.decision.verdict else []
    given = set(found.captured[side].architecture.nodes)
    layers = [(match.first, match.second)[side] for match in matches if match.first and match.channels]
    return set(filter(None, [layer.origin.within(given) for layer in layers]))


def _table_steps(job: Job, side: int, arguments: Arguments) -> list[TableStep]:
    with recording_steps() as steps:
        capture(job.models[side], arguments.args, kwargs=arguments.kwargs, training=job.training)
    return steps


def _lacking(reader: Node, own: Trace, other_suspect: Node | None, other_reader: Node) -> Node:
    """Where a model lacks what the other does: at the layer that goes without it, or just before."""
    is_with_reader = other_suspect is not None and other_suspect.origin.line == other_reader.origin.line
    last = next(reversed(own.nodes))
    lacks_sum = other_suspect is not None and other_suspect.op is ops.ADD and len(other_suspect.inputs) > 1
    serves_others = len(last.users) > 1 and not lacks_sum
    return reader if is_with_reader or serves_others or last.op is ops.INPUT else last


def _error(first: Tensor, second: Tensor) -> float:
    return relative_error(first.flatten(), second.flatten(), skips_nan=True)
