"""Takes stages from the authors' modules, where the nodes say which calls made them."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from arctext.graph.node import ModuleCall
from arctext.ops import Node, Shape
from arctext.ops.queries import behind_views, value_count
from arctext.stages.calls import CallTree, holder, is_numbered, series
from arctext.stages.carving import carved
from arctext.stages.flow import DEPTHWISE, Flow
from arctext.stages.grouping import only_wider
from arctext.stages.tree import Block, Stage, can_be_ordered, in_running_order

Run = list[ModuleCall]

_SURELY_BLOCKS = 4  # so many equal modules at one size are no stages, whatever they hold


def authors_stages(flow: Flow) -> list[Stage]:
    """There are none for a network from a text."""
    modules = _Modules(flow)
    return modules.stages(flow.nodes, modules.runs_in(None))


class _Modules:
    """Decides which calls are blocks, and which only hold blocks."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.tree = CallTree(flow)
        self.class_uses = Counter(call.class_name for calls in self.tree.children.values() for call in calls)
        self.runs_in = cache(self._runs_in)
        self.results = cache(self._results)

    def stages(self, nodes: list[Node], runs: list[Run]) -> list[Stage]:
        """A stage for each run that can be cut out of these nodes."""
        if not runs:
            return []
        free = set(nodes)
        stages = []
        for run in runs:
            blocks = carved(self.flow, [self.tree.nodes[call] for call in run], free)
            for block, call in zip(blocks, run):
                block.call = self.tree.unwrapped(call)
                free.difference_update(block.nodes)
                self._find_inner_stages(block, call)
            if blocks:
                stages.append(Stage(blocks))
        return stages if can_be_ordered(self.flow, nodes, stages) else []

    def _find_inner_stages(self, block: Block, call: ModuleCall) -> None:
        repeats = [run for run in self.runs_in(call) if len(run) > 1]
        stages = self.stages(block.nodes, repeats)
        if stages:
            block.parts = in_running_order(self.flow, block.nodes, stages, block.results)

    def _runs_in(self, caller: ModuleCall | None) -> list[Run]:
        """The runs of blocks inside a call, however deep. A lone block is a run of one."""
        runs = []
        for row in self._rows(self.tree.children[caller]):
            for run in self._by_size(row):
                if self._is_repeat(run):
                    runs.append(run)
                    continue
                for call in run:
                    runs += [[call]] if self._is_lone_block(call) else self.runs_in(call)
        return runs

    def _rows(self, calls: list[ModuleCall]) -> list[Run]:
        """The neighbours of one class and one series, of which each feeds the next.

        Modules whose names have no number must have the same layers.
        """
        rows: list[Run] = []
        latest: dict[tuple[str, str, str], Run] = {}
        for call in calls:
            letters = "".join([self.flow.letter[layer] for layer in self.tree.layers[call]])
            key = holder(call), call.class_name, series(call) or letters
            if key not in latest or not self._feeds(latest[key][-1], call):
                latest[key] = []
                rows.append(latest[key])
            latest[key].append(call)
        return rows

    def _feeds(self, first: ModuleCall, second: ModuleCall) -> bool:
        """Whether the second reads what the first computes, with no layer between but one that encodes positions."""
        flow, own = self.flow, set(self.tree.nodes[second])
        start = flow.position[self.tree.layers[first][0]]
        sources = set(self.tree.nodes[first])
        before = set(own)
        pending = list(own)
        while pending:
            for operand in flow.live_operands(pending.pop()):
                if operand not in before and flow.position[operand] >= start:
                    before.add(operand)
                    pending.append(operand)
        after = set(self.tree.layers[first])
        for node in sorted(before, key=flow.position.__getitem__):
            if not after.isdisjoint(flow.operands[node]):
                after.add(node)
        between = (before & after) - own - sources
        layers = "".join([flow.letter[node] for node in between if flow.is_layer(node)])
        return not own.isdisjoint(after) and layers in ("", DEPTHWISE)

    def _results(self, call: ModuleCall) -> list[Node]:
        """What others read of it, the deepest first, and the same before any last reshaping."""
        own = set(self.tree.nodes[call])
        results = [node for node in self.tree.nodes[call] if not own.issuperset(self.flow.users[node])]
        results.sort(key=self.flow.depth.__getitem__, reverse=True)
        for node in results:  # the list grows as it is read
            if node.op.view and node.inputs[0] in own:
                results.append(node.inputs[0])
        return results

    def _have_one_size(self, first: ModuleCall, second: ModuleCall) -> bool:
        pairs = ((old, new) for old in self.results(first) for new in self.results(second))
        return any(_is_same_size(old, new) for old, new in pairs)

    def _by_size(self, row: Run) -> Iterator[Run]:
        """Splits where the size changes, but not between blocks that each grow wider.

        A list at one resolution stays whole, whatever its widths.
        """
        groups = [row[:1]]
        for before, call in pairwise(row):
            if self._have_one_size(before, call):
                groups[-1].append(call)
            else:
                groups.append([call])
        if len(groups) > 1 and len(groups[-1]) == 1 and self._drops_tokens(*row[-2:]):
            groups[-2:] = [groups[-2] + groups[-1]]
        shapes = [self.results(group[0])[0].shape for group in groups]
        widens = [_is_wider(old, new) for old, new in pairwise(shapes)]
        run = groups[0]
        for previous, group, is_wider in zip(groups, groups[1:], widens):
            if all(widens) or (is_wider and len(previous) == len(group) == 1):
                run = run + group
            else:
                yield run
                run = group
        yield run

    def _drops_tokens(self, before: ModuleCall, last: ModuleCall) -> bool:
        """Whether a last block computes only the tokens that the head reads, as it does once simplified."""
        old, new = self.results(before)[0], self.results(last)[0]
        keeps_width = old.shape[-1:] == new.shape[-1:] or old.shape[1:2] == new.shape[1:2]
        return len(old.shape) == 3 and keeps_width and value_count(new) < value_count(old)

    def _is_repeat(self, run: Run) -> bool:
        """Modules that mostly hold blocks are stages, unless they are equal, as the groups of RCAN are."""
        if len(run) < 2:
            return False
        if len(run) == 2 and not is_numbered(run[0]) and len(self.tree.layers[run[0]]) == 2:
            return False  # two pairs of layers are the halves of a block
        if not all(self._have_one_size(*pair) for pair in pairwise(run)):
            return not any(self._is_mostly(call, counts_lone_blocks=True) for call in run)
        equal = max(Counter(len(self.tree.layers[call]) for call in run).values())
        if equal >= _SURELY_BLOCKS or (equal == len(run) and is_numbered(run[0])):
            return True
        return not any(self._is_mostly(call, counts_lone_blocks=False) for call in run)

    def _is_mostly(self, call: ModuleCall, counts_lone_blocks: bool) -> bool:
        """Whether most of its layers are in the repeats of lists, or also in their lone blocks."""
        runs = [run for run in self.runs_in(call) if is_numbered(run[0]) and (len(run) > 1 or counts_lone_blocks)]
        inside = sum(len(self.tree.layers[block]) for run in runs for block in run)
        return 2 * inside > len(self.tree.layers[call])

    def _is_lone_block(self, call: ModuleCall) -> bool:
        """It has a class of its own, which is in a list or comes again, and does more than hold other blocks."""
        if not call.class_name or not call.caller:
            return False
        holds_blocks = self._is_mostly(call, counts_lone_blocks=True) or any(len(run) > 1 for run in self.runs_in(call))
        if is_numbered(call):
            return not holds_blocks or self._goes_around(call)
        return not holds_blocks and (self.class_uses[call.class_name] > 1 or call.path[-1:].isdigit())

    def _goes_around(self, call: ModuleCall) -> bool:
        """Whether it has a layer after its inner blocks, and a skip connection over them, as YOLO's C2f does."""
        flow, nodes = self.flow, self.tree.nodes[call]
        blocks = [block for run in self.runs_in(call) for block in run]
        inner = {node for block in blocks for node in self.tree.nodes[block]}
        before = {self.tree.layers[blocks[0]][0]}
        for node in reversed(nodes):
            if node in before:
                before.update(flow.operands[node])
        after = set(inner)
        has_layer = has_skip = False
        for node in nodes:
            if node in inner or after.isdisjoint(flow.operands[node]):
                continue
            after.add(node)
            has_layer |= flow.is_layer(node)
            has_skip |= any(
                behind_views(x) in before or x in before for x in flow.live_operands(node) if x not in after
            )
        return has_layer and has_skip


def _is_wider(old: Shape, new: Shape) -> bool:
    """A sequence must keep its length."""
    if len(old) == len(new) == 3:
        return old[:2] == new[:2]
    return only_wider(old, new)


def _is_same_size(first: Node, second: Node) -> bool:
    """Simplifying may leave a tensor with its axes split or in another order."""
    if len(first.shape) == len(second.shape):
        return sorted(map(str, first.shape)) == sorted(map(str, second.shape))
    return value_count(first) == value_count(second)
