"""Says in which blocks some nodes lie: "in all 12 blocks", "in block 3 of stage 2"."""

from collections.abc import Iterable

from arctext.ops import Node
from arctext.stages.blocks import Tree

_LISTED = 4


class BlockLocations:
    def __init__(self, tree: Tree) -> None:
        stages = tree.stages if tree.repeats else []
        self.counts = {stage.number: stage.count for stage in stages}
        self.place = {
            node: (stage.number, index)
            for stage in stages
            for index, block in enumerate(stage.blocks, 1)
            for node in block.nodes
        }

    def phrase(self, groups: Iterable[Iterable[Node]]) -> str:
        """Where the groups of nodes are. It is empty if none of them touches a block."""
        found = [{self.place[node] for node in nodes if node in self.place} for nodes in groups]
        if not (places := set().union(*found)):
            return ""
        return f"in {self._blocks(places)}" + " and outside the blocks" * (not all(found))

    def _blocks(self, places: set[tuple[int, int]]) -> str:
        total = sum(self.counts.values())
        stages, indices = (sorted(set(numbers)) for numbers in zip(*places))
        where = f" of {_listed('stage', stages)}" if len(self.counts) > 1 else ""
        every = "both" if len(places) == 2 else f"all {len(places)}"
        if len(places) == total:
            return f"{every} blocks"
        if len(stages) <= _LISTED and 1 < len(places) == sum(map(self.counts.__getitem__, stages)):
            return f"{every} blocks{where}"
        if len(places) == len(stages) * len(indices) and max(len(stages), len(indices)) <= _LISTED:
            return _listed("block", indices) + where
        return f"{len(places)} of {total} blocks"


def _listed(noun: str, numbers: list[int]) -> str:
    *others, last = map(str, numbers)
    return f"{noun}s {', '.join(others)} and {last}" if others else f"{noun} {last}"
