"""In the picture of a diff, one box stands for a run of blocks that are unchanged, or that only one network has."""

from collections.abc import Callable, Collection, Hashable, Iterator
from typing import NamedTuple

from arctext.ops import Node
from arctext.presentation.block_picture import BlockPictures
from arctext.presentation.picture import GREY, INK, Picture
from arctext.stages.tree import Block, Stage, Tree


class _Run(NamedTuple):
    """Some blocks in a row. It is also the key of their box."""

    stage: Stage
    first: int
    stop: int


def close_whole_blocks(picture: Picture, tree: Tree, own: set[Node], paired: Collection[Node]) -> dict[Node, Hashable]:
    """Adds boxes for the blocks that the other network lacks, and returns the box that each of their nodes is in.

    Such a block has all its layers among `own`, and few other nodes that are `paired` with the other network's.
    """

    def is_own(block: Block) -> bool:
        layers = [node for node in block.nodes if node.op.macs]
        is_mostly_own = len(own.intersection(block.nodes)) > 2 * sum(node in paired for node in block.nodes)
        return bool(layers) and own.issuperset(layers) and is_mostly_own

    return _add_boxes(picture, tree, _runs(tree, is_own))


def close_unchanged(
    picture: Picture, tree: Tree, node_of: dict[Hashable, Node], already_closed: dict[Node, Hashable]
) -> None:
    """Replaces the boxes of each run of blocks that has no changed box by one box."""
    flow = tree.flow
    changed = {key for key, box in picture.boxes.items() if box.outline != INK}
    touched = {node_of[key] for key in changed if key in node_of}
    runs = _unchanged_runs(picture, tree, node_of, touched.union(already_closed))
    closed = already_closed | _add_boxes(picture, tree, runs)
    hidden: set[Node] = set()  # masks and tables that only closed blocks read
    for node in reversed(tree.nodes):
        if node not in flow.live and node not in touched and all(x in closed or x in hidden for x in flow.users[node]):
            hidden.add(node)
    replaced = {key: closed.get(node) for key, node in node_of.items() if node in closed or node in hidden}
    unchanged_weights = {key for key, node in node_of.items() if node not in flow.live and key not in changed}

    arrows = []
    for arrow in picture.arrows:
        source, target = replaced.get(arrow.source, arrow.source), replaced.get(arrow.target, arrow.target)
        if source is None or target is None or source == target:
            continue
        if arrow.target not in replaced:
            arrows.append(arrow._replace(source=source))
        elif arrow.source not in unchanged_weights:
            arrows.append(arrow._replace(source=source, target=target, label=""))
    picture.arrows = list(dict.fromkeys(arrows))
    kept = changed.difference(replaced) | {key for arrow in picture.arrows for key in (arrow.source, arrow.target)}
    picture.boxes = {key: box for key, box in picture.boxes.items() if key in kept or key not in node_of}


def _unchanged_runs(picture: Picture, tree: Tree, node_of: dict[Hashable, Node], touched: set[Node]) -> Iterator[_Run]:
    """A run ends where something was removed, so that it can be drawn where it stood."""
    lost_arrows = [arrow for arrow in picture.arrows if arrow.dashed]
    lost_sources = {node_of.get(arrow.source) for arrow in lost_arrows}
    lost_targets = {node_of.get(arrow.target) for arrow in lost_arrows}
    ends = {block for stage in tree.stages for block in stage.blocks if not lost_sources.isdisjoint(block.nodes)}
    starts = {block for stage in tree.stages for block in stage.blocks if not lost_targets.isdisjoint(block.nodes)}

    def is_unchanged(block: Block) -> bool:
        has_lost_arrow = block in starts and block in ends
        return touched.isdisjoint(block.nodes) and not has_lost_arrow

    return _runs(tree, is_unchanged, starts, ends)


def _runs(
    tree: Tree, is_closed: Callable[[Block], bool], starts: Collection[Block] = (), ends: Collection[Block] = ()
) -> Iterator[_Run]:
    """The longest runs of closed blocks. One of `starts` can only be first in a run, and one of `ends` last."""
    for stage in tree.stages:
        first = 0
        for index, block in enumerate(stage.blocks):
            following = stage.blocks[index + 1] if index + 1 < stage.count else None
            if not is_closed(block):
                first = index + 1
            elif following is None or block in ends or following in starts or not is_closed(following):
                yield _Run(stage, first, index + 1)
                first = index + 1


def _add_boxes(picture: Picture, tree: Tree, runs: Iterator[_Run]) -> dict[Node, Hashable]:
    """Returns the box that each of their nodes is in."""
    pictures = BlockPictures(tree)
    closed: dict[Node, Hashable] = {}
    for run in runs:
        picture.boxes[run] = pictures.run_box(*run)._replace(fill=GREY)
        closed |= {node: run for block in run.stage.blocks[run.first : run.stop] for node in block.nodes}
    return closed
