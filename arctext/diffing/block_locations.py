"""Says in which blocks some nodes lie: "in all 12 blocks", "in block 3 of stage 2"."""

from collections.abc import Iterable

from arctext.ops import Node
from arctext.stages.tree import Tree

_LISTED = 4


class BlockLocations:
    def __init__(self, tree: Tree) -> None:
        self.counts: dict[int, int] = {}  # how many blocks each stage has
        self.location: dict[Node, tuple[int, int]] = {}  # the numbers of a node's stage and block
        if not tree.repeats:
            return
        for stage in tree.stages:
            self.counts[stage.number] = stage.count
            for number, block in enumerate(stage.blocks, 1):
                self.location.update(dict.fromkeys(block.nodes, (stage.number, number)))

    def phrase(self, groups: Iterable[Iterable[Node]]) -> str:
        """Where the groups of nodes are. It is empty if none of them touches a block."""
        by_group = [{self.location[node] for node in nodes if node in self.location} for nodes in groups]
        locations = set().union(*by_group)
        if not locations:
            return ""
        phrase = f"in {self._blocks(locations)}"
        if not all(by_group):
            phrase += " and outside the blocks"
        return phrase

    def _blocks(self, locations: set[tuple[int, int]]) -> str:
        count, total = len(locations), sum(self.counts.values())
        every = "both" if count == 2 else f"all {count}"
        if count == total:
            return f"{every} blocks"
        stages = sorted({stage for stage, _ in locations})
        blocks = sorted({block for _, block in locations})
        of_stages = f" of {_listed('stage', stages)}" if len(self.counts) > 1 else ""
        are_whole_stages = count > 1 and count == sum(self.counts[stage] for stage in stages)
        if are_whole_stages and len(stages) <= _LISTED:
            return f"{every} blocks{of_stages}"
        are_same_in_each_stage = count == len(stages) * len(blocks)
        if are_same_in_each_stage and max(len(stages), len(blocks)) <= _LISTED:
            return _listed("block", blocks) + of_stages
        return f"{count} of {total} blocks"


def _listed(noun: str, numbers: list[int]) -> str:
    *others, last = map(str, numbers)
    return f"{noun}s {', '.join(others)} and {last}" if others else f"{noun} {last}"
