"""Groups the blocks along a path into stages."""

from collections.abc import Iterator
from itertools import groupby, pairwise

from arctext import ops
from arctext.ops import Shape
from arctext.ops.pooling import as_pool
from arctext.stages.flow import Flow, count_layers
from arctext.stages.repeats import likeness
from arctext.stages.tree import Block, Stage, in_running_order

_ONE_STAGE = 0.6  # how alike two neighbours of one size must be


def stage_runs(flow: Flow, blocks: list[Block]) -> Iterator[list[Block]]:
    """Splits blocks into stages: at a gap, at a tensor that is also read elsewhere, and where the size changes."""
    for chain in _chains(flow, blocks):
        growing: list[Block] = []  # blocks in a row that each have another width
        for _, group in groupby(chain, lambda block: block.last.shape):
            run = list(group)
            if growing and (len(run) > 1 or not only_wider(growing[-1].last.shape, run[0].last.shape)):
                yield from _growing_stages(growing)
                growing = []
            if len(run) > 1:
                yield _with_halves_joined(flow, run)
            else:
                growing += run
        yield from _growing_stages(growing)


def _chains(flow: Flow, blocks: list[Block]) -> list[list[Block]]:
    """The runs of similar blocks in which each feeds the next, whatever their sizes."""
    lone = _without_equal_neighbour(blocks)
    chains = [blocks[:1]]
    for index, (before, block) in enumerate(pairwise(blocks), 1):
        # The block after it may read its input too, as a DARTS cell does.
        readers = {node for reader in blocks[index : index + 2] for node in reader.nodes}
        follows = block.entry is before.exit and readers.issuperset(flow.users[block.entry])
        if follows and _alike(before, block, lone) and not _only_shrinks(flow, before, block):
            chains[-1].append(block)
        else:
            chains.append([block])
    return chains


def _without_equal_neighbour(blocks: list[Block]) -> set[Block]:
    runs = [list(run) for _, run in groupby(blocks, lambda block: (block.kind, block.entry.shape, block.last.shape))]
    return {run[0] for run in runs if len(run) == 1}


def _alike(first: Block, second: Block, lone: set[Block]) -> bool:
    """Blocks of two kinds share a stage if they are similar, or if one is the other with attention before it.

    In the latter case the shorter must come more than once in a row: a `lone` one is part of something else.
    """
    if _is_reduction_cell(first) or _is_reduction_cell(second):
        return False
    if _branches_beside_residual(first, second) or _branches_beside_residual(second, first):
        return False
    shorter, longer = sorted((first, second), key=lambda block: len(block.kind))
    if shorter.kind == longer.kind:
        return True
    if longer.kind.endswith(shorter.kind):
        return count_layers(shorter.kind) > 1 and shorter not in lone
    return likeness(shorter.kind, longer.kind) >= _ONE_STAGE


def _branches_beside_residual(branched: Block, residual: Block) -> bool:
    """Branches that reduce the size are not one of the residual blocks next to them."""
    only_one_concatenates = branched.last.op is ops.CONCAT and residual.last.op is not ops.CONCAT
    return only_one_concatenates and _adds(residual) and not _adds(branched)


def _adds(block: Block) -> bool:
    return any(node.op is ops.ADD for node in block.nodes)


def _only_shrinks(flow: Flow, first: Block, second: Block) -> bool:
    """Whether a block changes the size without one of the skip connections of the next, which has several."""
    if first.entry.shape == first.last.shape:
        return False
    stream, skips = second.entry, 0
    for node in second.nodes:
        if node.op is ops.ADD and stream in node.inputs:
            stream = node
            skips += 1
    sums_in_first = [node for node in first.nodes if node.op is ops.ADD and flow.live.issuperset(node.inputs)]
    return skips > 1 and len(sums_in_first) < skips


def _is_reduction_cell(block: Block) -> bool:
    """Whether it concatenates branches of which one shrinks the image by pooling. Authors count it apart."""
    sides = block.exit.shape[2:]
    if not any(node.op is ops.CONCAT for node in block.nodes[-2:]) or sides == block.entry.shape[2:]:
        return False
    return any(as_pool(node) and node.shape[2:] == sides for node in block.nodes)


def only_wider(old: Shape, new: Shape) -> bool:
    """Whether they differ in one axis, which is not an image's height."""
    return len(old) == len(new) and sum(a != b for a, b in zip(old, new)) == 1 and old[2:3] == new[2:3]


def _growing_stages(run: list[Block]) -> list[list[Block]]:
    """Blocks that each change the width are a stage, as DenseNet's are. Two may as well be two stages."""
    if len(run) > 2 or (run and run[-1].exit.op is ops.CONCAT):
        return [run]
    return [[block] for block in run]


def _with_halves_joined(flow: Flow, run: list[Block]) -> list[Block]:
    """Two sizes that take turns are the halves of one block, as a Mixer's layers across tokens and channels are."""
    if len(run) < 4 or len(run) % 2 or any(block.stages for block in run):
        return run
    halves = list(zip(run[::2], run[1::2]))
    sizes = {(first.parameters, second.parameters) for first, second in halves}
    takes_turns = len(sizes) == 1 and run[0].parameters != run[1].parameters
    if not takes_turns or Stage(run).has_two_inputs(flow):
        return run
    joined = []
    for first, second in halves:
        nodes = first.nodes + second.nodes
        parts = in_running_order(flow, nodes, [], [second.exit])
        joined.append(Block(first.kind + second.kind, second.last, first.entry, second.exit, nodes, parts))
    return joined
