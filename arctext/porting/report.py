"""What `port` tells its caller."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from arctext.diffing.diff import Diff
from arctext.diffing.outputs import namesakes, output_name, output_paths
from arctext.editing.specialise import sizes_text
from arctext.equivalence.ends import results
from arctext.equivalence.regions import Region
from arctext.learned.checkpoints import State
from arctext.ops import Node
from arctext.porting.mapping import Derivation
from arctext.porting.pairing import AtSize, Pairing
from arctext.rules.strided import MOVEMENT
from arctext.text.labels import module_name

_MOST_OPERATIONS = 6


@dataclass(frozen=True)
class Ported:
    """What `port` carried over, and how closely the two models then agree."""

    tensors: int  # how many of the target's were filled
    error: float  # the largest difference in any output, relative to that output's largest value
    unused: tuple[str, ...]  # the source's learned tensors that were not carried over, such as an auxiliary head's
    unfilled: tuple[str, ...]  # the target's, which keep their values
    state: State | None = field(default=None, repr=False, compare=False)  # the `state_dict` of a target that was named
    settled: tuple[str, ...] = ()  # what the two spell differently, and running showed to be equal
    sizes: dict[str, tuple[int, ...]] = field(default_factory=dict, compare=False)  # at which they agree, by name
    notes: tuple[str, ...] = ()  # what else a user must know, such as outputs that were reordered
    mapping: dict[str, Derivation] = field(default_factory=dict, repr=False, compare=False)  # by the target's key
    diff: Diff | None = field(default=None, repr=False, compare=False)  # after a partial port: how the networks differ


def settled_by_running(found: AtSize) -> tuple[str, ...]:
    """A line for each kind of region, with its first place."""
    regions = found.decision.verdict.settled if found.decision.verdict else []
    kinds: dict[str, list[Region]] = {}
    for region in regions:
        ours, theirs = map(_operations, region.own_glue)
        kind = (
            f"{ours}, in another arrangement"
            if ours == theirs
            else f"{ours or 'nothing'} against {theirs or 'nothing'}"
        )
        if ours or theirs:
            kinds.setdefault(kind, []).append(region)
    return tuple([kind + _where(alike) for kind, alike in kinds.items()])


def _operations(nodes: list[Node]) -> str:
    names = list(Counter(node.op.name for node in nodes if node.op not in MOVEMENT and node.inputs))
    names = names or ["a table" for node in nodes if not node.inputs][:1]
    return ", ".join(names[-_MOST_OPERATIONS:])


def _where(regions: list[Region]) -> str:
    modules = " -> ".join(dict.fromkeys(filter(None, map(module_name, regions[0].roots))))
    times = f" ({len(regions)} times)" if len(regions) > 1 else ""
    return f"{times}, as in {modules}" if modules else times


def notes_on(pairing: Pairing) -> Iterator[str]:
    yield from _notes_on_outputs(pairing.base)
    if names := list(dict.fromkeys(x.name for x in pairing.buffers)):
        yield f"carried like parameters, as a checkpoint would fill them: the buffers called {', '.join(names[:4])}"
    if pairing.parting and pairing.parting is not pairing.base:
        yield f"the two agree at {sizes_text(pairing.base.sizes)}, but not at {sizes_text(pairing.parting.sizes)}"


def _notes_on_outputs(found: AtSize) -> Iterator[str]:
    first, second = (side.architecture for side in found.captured)
    pairs, by_key = found.decision.outputs or (), namesakes(first, second)
    ours, theirs = ([output_name(path) for path in output_paths(arch)] for arch in (first, second))
    by_position = [(a, b) for a, b in pairs if b not in by_key]
    if by_position != sorted(by_position):
        listed = ", ".join(f"output {theirs[b]} is the source's {ours[a]}" for a, b in by_position)
        yield f"the outputs are reordered: the target's {listed}"
    elif len(by_position) > 1 and any(not ours[a][0].isdigit() for a, _ in by_position):
        yield "the outputs pair by position: " + ", ".join(f"{ours[a]} with {theirs[b]}" for a, b in by_position)
    for a, b in pairs:
        ranks = [sum(size != 1 for size in node.shape) for node in (results(first)[a], results(second)[b])]
        if ranks[0] != ranks[1] and found.decision.is_equal:
            whose = "source's" if ranks[0] < ranks[1] else "target's"
            yield f"the {whose} output holds only the last token"
    if found.decision.outputs is not None and len(pairs) < len(theirs):
        spare = [name for place, name in enumerate(theirs) if place not in [b for _, b in pairs]]
        yield f"the source has nothing for the target's output {', '.join(spare[:4])}"
