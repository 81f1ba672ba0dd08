"""`blocks`: a network as a tree of stages, each a run of blocks that are alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, pairwise, takewhile

from arctext import ops
from arctext.architecture import Architecture, check_architecture, mac_count, parameter_count
from arctext.collector import collector_paused
from arctext.graph.shapes import has_batch
from arctext.ops import Node
from arctext.ops.pooling import as_pool
from arctext.stages.flow import DEPTHWISE, Flow, MainPath, count_layers
from arctext.stages.names import block_name
from arctext.stages.repeats import PLAIN_RUN, Span, find_spans, likeness
from arctext.text.labels import module_name, shape_text

_DEEPEST_SEARCH = 12  # branches of branches, and repeats of repeats
_SEARCHED_LAYERS = 4
_ONE_STAGE = 0.6  # how alike two neighbours of one size must be


class Group:
    """What a tree, a stage and a block all tell of their operations."""

    nodes: list[Node]

    @cached_property
    def parameters(self) -> int:
        return sum(map(parameter_count, self.nodes))

    @cached_property
    def macs(self) -> int:
        return sum(map(mac_count, self.nodes))

    @property
    def units(self) -> tuple[int, ...]:
        """The ids of the lines that hold its operations. A line can straddle two blocks."""
        return tuple(sorted({node.unit for node in self.nodes} - {0}))

    @cached_property
    def module(self) -> str:
        """The innermost module that holds all its layers. It is empty for a network from a text."""
        layers = [node for node in self.nodes if node.owns_weights] or self.nodes
        columns = zip(*[name.split(".") for name in map(module_name, layers) if name])
        return ".".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, columns))


@dataclass(eq=False, repr=False)
class Block(Group):
    """Operations with one result. `entry` is its main input, and `parts` are its own nodes and its stages in order."""

    kind: str
    last: Node  # its last layer or join, which gives it its size
    entry: Node
    exit: Node
    nodes: list[Node]
    parts: list[Node | Stage] = field(default_factory=list)
    name: str = ""

    @property
    def stages(self) -> list[Stage]:
        return [part for part in self.parts if isinstance(part, Stage)]

    @property
    def output(self) -> str:
        return shape_text(self.exit.shape)

    def __repr__(self) -> str:
        return f"<{self.name} of {len(self.nodes)} operations>"


@dataclass(eq=False, repr=False)
class Stage(Group):
    """Blocks in a row. Each but the last is read by the next alone or, if the stage relays, by the next two."""

    blocks: list[Block]
    number: int = 0  # from 1, among the stages beside it

    def __post_init__(self) -> None:
        self.nodes = [node for block in self.blocks for node in block.nodes]

    @property
    def count(self) -> int:
        return len(self.blocks)

    def relays(self, flow: Flow) -> bool:
        """Whether a block's result is also read by the block after the next, as a DARTS cell's is."""
        return not all(set(block.nodes).issuperset(flow.users[block.entry]) for block in self.blocks[1:])

    @cached_property
    def typical(self) -> Block:
        """The block that stands for all: the first of the commonest form, or of a later form that is as common."""
        forms = [(block.name, len(block.nodes)) for block in self.blocks]
        times = Counter(reversed(forms))
        return self.blocks[forms.index(max(times, key=times.__getitem__))]

    @property
    def name(self) -> str:
        return self.typical.name

    @property
    def output(self) -> str:
        return self.blocks[-1].output

    def __repr__(self) -> str:
        return f"stage {self.number}: {self.name}" + f" x{self.count}" * (self.count > 1)


@dataclass(eq=False, repr=False)
class Tree(Group):
    """A whole network. `parts` are its stages and the nodes outside them, in running order."""

    flow: Flow
    nodes: list[Node]
    parts: list[Node | Stage]

    @property
    def stages(self) -> list[Stage]:
        return [part for part in self.parts if isinstance(part, Stage)]

    @property
    def repeats(self) -> bool:
        """Whether some block comes more than once."""
        return max(Counter(block.name for stage in every_stage(self) for block in stage.blocks).values(), default=0) > 1

    def __repr__(self) -> str:
        return "\n".join(_outline(self.stages)) or "no blocks"


def _outline(stages: list[Stage]) -> Iterator[str]:
    for stage in stages:
        yield f"{stage}, giving {stage.output}" + f" ({stage.module})" * bool(stage.module)
        yield from ("  " + line for line in _outline(stage.typical.stages))


def every_stage(holder: Tree | Block) -> Iterator[Stage]:
    """Each stage comes before those inside its blocks."""
    for stage in holder.stages:
        yield stage
        for block in stage.blocks:
            yield from every_stage(block)


def one_of_each(tree: Tree) -> list[tuple[Block, str, int]]:
    """For each name, in order: a block that stands for those of that name, where it is, and how many there are."""
    found: dict[str, tuple[int, Block, str]] = {}
    times: Counter[str] = Counter()
    for stage in every_stage(tree):
        for place, block in enumerate(stage.blocks, 1):
            times[block.name] += 1
            rank = (block is stage.typical) + (stage.count > 1)
            if rank > found.get(block.name, (-1,))[0]:
                where = f"block {place} of " * (stage.count > 1) + f"stage {stage.number}"
                found[block.name] = rank, block, where
    return [(block, where, times[name]) for name, (_, block, where) in found.items()]


@collector_paused()
def blocks(arch: Architecture) -> Tree:
    """`arctext.blocks`, once any name has been opened."""
    check_architecture(arch, "blocks")
    flow = Flow(arch.nodes)
    stages = _stages_among(flow, [node for node in flow.nodes if node in flow.live], 0)
    tree = Tree(flow, flow.nodes, _in_order(flow, flow.nodes, stages, [*arch.structure.inputs, arch.structure.output]))
    _name_blocks(tree)
    return tree


def _stages_among(flow: Flow, nodes: list[Node], level: int) -> list[Stage]:
    """The stages along the main path through the nodes, and in the branches that those leave out."""
    path = MainPath(flow, nodes)
    spans = _joined_up(path, find_spans(path))
    found = [block for span in spans if (block := _block(path, span, level))]
    # Beside larger blocks, a few single layers in a row are a stem or a head.
    plain = PLAIN_RUN if any(count_layers(block.kind) > 1 for block in found) else 2
    runs = _runs(flow, found)
    stages = [Stage(run) for run in runs if len(run) >= (plain if count_layers(run[0].kind) < 2 else 1 + bool(level))]
    taken = {node for stage in stages for node in stage.nodes}
    for branch in path.branches.values() if level < _DEEPEST_SEARCH else ():
        left = [node for node in branch if node not in taken]
        if count_layers("".join([flow.letter[node] for node in left])) >= _SEARCHED_LAYERS:
            stages += _stages_among(flow, left, level + 1)
    return stages


def _joined_up(path: MainPath, spans: list[Span]) -> list[Span]:
    """Gives a block the dropout, scaling or reshaping between it and the next, and a stage's last block the same."""
    nodes, joined, tail = path.nodes, [], list[Node]()
    for span, following in zip(spans, [*spans[1:], None]):
        stop, limit = span.stop, following.start if following else len(nodes) - 1
        between = "".join(path.letters[stop:limit])
        # So a lone depthwise convolution, which encodes positions after a stage's first block, does not split it.
        bare = not between or (between == DEPTHWISE and count_layers(span.kind) > 3)
        if following and bare and span.last.shape == following.last.shape:
            tail, stop = [] if between else nodes[stop:limit], limit
        else:
            for model in tail:
                if stop >= limit or nodes[stop].op is not model.op:
                    break
                stop += 1
        joined.append(span._replace(stop=stop))
    return joined


def _block(path: MainPath, span: Span, level: int) -> Block | None:
    """The span's nodes, with the parameters that only they read. None if more than one result would leave it."""
    flow, spine = path.flow, path.nodes[span.start : span.stop]
    entry, last = path.nodes[span.start - 1], spine[-1]
    allowed = {*spine, *(node for index in range(span.start, span.stop) for node in path.branches.get(index, ()))}
    nodes, unread = [last], dict[Node, int]()
    for node in nodes:
        for x in flow.operands[node]:
            unread[x] = unread.get(x, len(flow.users[x])) - 1
            if not unread[x] and (x in allowed or x not in flow.live) and x.op is not ops.INPUT:
                nodes.append(x)
    if not (set(nodes).issuperset(spine) and has_batch(entry.shape)) or last.op is ops.OUTPUT:
        return None
    nodes.reverse()
    nested = span.nests and level < _DEEPEST_SEARCH
    stages = _stages_among(flow, [node for node in nodes if node in flow.live], level + 1) if nested else []
    return Block(span.kind, span.last, entry, last, nodes, _in_order(flow, nodes, stages, [last]))


def _runs(flow: Flow, found: list[Block]) -> Iterator[list[Block]]:
    """Splits blocks into stages: at a gap, at a tensor that is also read elsewhere, and where the size changes."""
    chains: list[list[Block]] = []
    equals = [list(run) for _, run in groupby(found, lambda block: (block.kind, block.entry.shape, block.last.shape))]
    lone = {run[0] for run in equals if len(run) == 1}
    for before, block, after in zip([None, *found], found, [*found[1:], None]):
        readers = {*block.nodes, *(after.nodes if after else ())}
        follows = before and block.entry is before.exit and readers.issuperset(flow.users[block.entry])
        if not (before and follows and _alike(before, block, lone) and not _only_shrinks(flow, before, block)):
            chains.append([])
        chains[-1].append(block)
    for chain in chains:
        growing: list[Block] = []
        for _, group in groupby(chain, lambda block: block.last.shape):
            run = list(group)
            if growing and (len(run) > 1 or not _only_wider(growing[-1], run[0])):
                yield from _grown(growing)
                growing = []
            if len(run) > 1:
                yield _paired(flow, run)
            else:
                growing += run
        yield from _grown(growing)


def _alike(first: Block, second: Block, lone: set[Block]) -> bool:
    """Blocks of two kinds share a stage if they are similar, or if one is the other with attention before it.

    In the latter case the shorter must come more than once in a row: a `lone` one is part of something else.
    """
    if _is_reduction_cell(first) or _is_reduction_cell(second):
        return False
    shorter, longer = sorted((first, second), key=lambda block: len(block.kind))
    joining = [block for block in (first, second) if block.last.op is ops.CONCAT]
    if len(joining) == 1:  # branches that reduce the size are not one of the residual blocks after them
        adding = [block for block in (first, second) if any(node.op is ops.ADD for node in block.nodes)]
        if adding and joining[0] not in adding:
            return False
    if longer.kind.endswith(shorter.kind):
        return shorter.kind == longer.kind or (count_layers(shorter.kind) > 1 and shorter not in lone)
    return likeness(shorter.kind, longer.kind) >= _ONE_STAGE


def _only_shrinks(flow: Flow, first: Block, second: Block) -> bool:
    """Whether a block changes the size without one of the skip connections of the next, which has several."""
    if first.entry.shape == first.last.shape:
        return False
    stream = [second.entry]
    for node in second.nodes:
        if node.op is ops.ADD and stream[-1] in node.inputs:
            stream.append(node)
    skips = len(stream) - 1
    return skips > 1 and sum(x.op is ops.ADD and flow.live.issuperset(x.inputs) for x in first.nodes) < skips


def _is_reduction_cell(block: Block) -> bool:
    """Whether it concatenates branches of which one shrinks the image by pooling. Authors count it apart."""
    pools = (x for x in block.nodes if as_pool(x) and x.shape[2:] == block.exit.shape[2:] != block.entry.shape[2:])
    return any(node.op is ops.CONCAT for node in block.nodes[-2:]) and any(pools)


def _only_wider(first: Block, second: Block) -> bool:
    old, new = first.last.shape, second.last.shape
    return len(old) == len(new) and sum(a != b for a, b in zip(old, new)) == 1 and old[2:3] == new[2:3]


def _grown(run: list[Block]) -> list[list[Block]]:
    """Blocks that each change the width are a stage, as DenseNet's are. Two may as well be two stages."""
    return [run] if len(run) > 2 or (run and run[-1].exit.op is ops.CONCAT) else [[block] for block in run]


def _paired(flow: Flow, run: list[Block]) -> list[Block]:
    """Two sizes that take turns are the halves of one block, as a Mixer's layers across tokens and channels are."""
    if len(run) < 4 or len(run) % 2 or run[0].parameters == run[1].parameters or any(x.stages for x in run):
        return run
    if any(x.parameters != run[index % 2].parameters for index, x in enumerate(run)) or Stage(run).relays(flow):
        return run
    pairs = []
    for first, second in list(pairwise(run))[::2]:
        nodes = first.nodes + second.nodes
        parts = _in_order(flow, nodes, [], [second.exit])
        pairs.append(Block(first.kind + second.kind, second.last, first.entry, second.exit, nodes, parts))
    return pairs


def _in_order(flow: Flow, nodes: list[Node], stages: list[Stage], roots: Sequence[Node]) -> list[Node | Stage]:
    """The stages, which this numbers, and the other nodes, each after what it reads."""
    owner: dict[Node, Node | Stage] = {node: node for node in nodes}
    owner.update({node: stage for stage in stages for node in stage.nodes})

    def sources(part: Node | Stage) -> list[Node | Stage]:
        if isinstance(part, Node):
            return [owner[x] for x in flow.operands[part] if x in owner]
        read = [part.blocks[0].entry, *(x for node in part.nodes for x in flow.operands[node])]
        return [owner[x] for x in read if owner.get(x, part) is not part]

    parts = ops.topological([owner[root] for root in roots], sources)
    for number, stage in enumerate([part for part in parts if isinstance(part, Stage)], 1):
        stage.number = number
    return parts


def _name_blocks(tree: Tree) -> None:
    kinds: dict[str, list[Block]] = {}
    for stage in every_stage(tree):
        for block in stage.blocks:
            kinds.setdefault(block.kind, []).append(block)
    times: Counter[str] = Counter()
    for kind, members in kinds.items():
        name = block_name(kind, [(tree.flow.operands[x], x, block.entry) for block in members[:8] for x in block.nodes])
        times[name] += 1
        for block in members:
            block.name = name + str(times[name]) * (times[name] > 1)
