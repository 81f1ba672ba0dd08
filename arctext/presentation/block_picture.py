"""The picture of a network by its blocks: the stages in a column, and each kind of block once beside it."""

from collections.abc import Hashable
from functools import partial

from arctext import ops
from arctext.ops import Node
from arctext.presentation.picture import PALETTE, WHITE, Arrow, Box, Picture
from arctext.stages.blocks import Block, Group, Stage, Tree, one_of_each
from arctext.stages.flow import POOLING
from arctext.stages.steps import Level, Step
from arctext.text.labels import module_name, node_label, shape_text

_FILLS = {
    ops.CONV: PALETTE[0],
    ops.CONV_TRANSPOSE: PALETTE[0],
    ops.LINEAR: PALETTE[2],
    ops.INPUT: WHITE,
    ops.OUTPUT: WHITE,
}
_BLOCK_FILLS = ("#c5cdf7", "#bfe8e2", "#f7c9dc", "#efe39c", "#d9c2f0", "#c8e6b4")
_JOINS = {ops.ADD: "+", ops.CONCAT: "concat", ops.MUL: "\u00d7"}
_MOST_INSETS = 8
_DETAILED_NODES = 12


class BlockPictures:
    """Draws a tree, and what each of its boxes opens into."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.kinds = one_of_each(tree)
        self.fills = {kind[0].name: _BLOCK_FILLS[index % len(_BLOCK_FILLS)] for index, kind in enumerate(self.kinds)}

    def network(self, title: str) -> Picture:
        picture = self._level(self.tree, title)
        commonest = sorted(self.kinds, key=lambda kind: -kind[2])[:_MOST_INSETS]
        for block, where, _ in sorted(commonest, key=self.kinds.index):
            picture.insets.append(self._block(block, where))
        return picture

    def run_box(self, stage: Stage, first: int = 0, stop: int | None = None) -> Box:
        """The closed box of some of a stage's blocks."""
        run = stage if stop is None else Stage(stage.blocks[first:stop], stage.number)
        numbers = f"blocks {first + 1} to {stop}" if run.count > 1 else f"block {stop}"
        where = f"stage {stage.number}" + f", {numbers}" * (run.count < stage.count)
        label = f"{run.name}{f' x{run.count}' * (run.count > 1)}\n{_beside(where, run.module)}\n{run.output}"
        inside = partial(self._run, run, first) if run.count > 1 else partial(self._block, run.blocks[0], where)
        return Box(label, _details(where, run), self.fills[run.name], stacked=run.count > 1, inside=inside)

    def _run(self, run: Stage, first: int) -> Picture:
        picture = Picture(f"stage {run.number}")
        for place, block in enumerate(run.blocks, first + 1):
            where = f"block {place} of stage {run.number}"
            label = f"{_beside(f'{block.name} {place}', block.module)}\n{block.output}"
            inside = partial(self._block, block, where)
            picture.boxes[place] = Box(label, _details(where, block), self.fills[block.name], inside=inside)
        made_by = {block.exit: place for place, block in enumerate(run.blocks, first + 1)}
        for place, block in enumerate(run.blocks, first + 1):
            read = {made_by.get(x, place) for node in block.nodes for x in self.tree.flow.operands[node]}
            picture.arrows += [Arrow(source, place) for source in sorted(read - {place})]
        return picture

    def _block(self, block: Block, where: str) -> Picture:
        picture = self._level(block, f"{block.name}\n{_beside(where, block.module)}")
        picture.fill = self.fills[block.name]
        return picture

    def _level(self, holder: Tree | Block, title: str) -> Picture:
        picture, level = Picture(title), Level(self.tree.flow, holder)
        prefix = f"{holder.module}." if isinstance(holder, Block) else ""
        for item in level.items:
            sources: list[Hashable] = list(level.sources(item))
            if isinstance(item, Step) and item.chain[:1] == self.tree.nodes[-1:] and len(item.chain[0].inputs) == 1:
                continue  # a single output needs no box
            for source in sources:
                if isinstance(source, Node):
                    picture.boxes[source] = Box(shape_text(source.shape), "an input of the block", WHITE, small=True)
            picture.boxes[item] = self._step_box(item, prefix) if isinstance(item, Step) else self.run_box(item)
            picture.arrows += [Arrow(source, item) for source in sources]
        return picture

    def _step_box(self, step: Step, prefix: str) -> Box:
        words, main = step.words(), step.main
        listed = [_beside(node_label(node), module_name(node)) for node in step.chain[:_DETAILED_NODES]]
        details = _details("\n".join(listed + ["..."] * (len(step.chain) > _DETAILED_NODES)), step)
        if main and main.op in _JOINS and main is step.chain[0] and len(words) <= 2:
            return Box(", ".join([_JOINS[main.op], *words[1:]]), details, WHITE, small=True)
        at = words.index(node_label(main)) + 1 if main and node_label(main) in words else len(words)
        lines = [", ".join(words[:at]), ", ".join(words[at:])]
        lines = [", ".join(words)] if len("".join(lines)) < 28 else lines
        label = "\n".join(filter(None, (*lines, _beside(step.output, step.module.removeprefix(prefix)))))
        letter = self.tree.flow.letter[main] if main else ""
        other = PALETTE[1] if letter == POOLING else PALETTE[3] if letter or step.parameters else PALETTE[-1]
        return Box(label, details, _FILLS.get(main.op, other) if main else other)


def _beside(text: str, module: str) -> str:
    return f"{text}  ({module})" if text and module else text


def _details(head: str, group: Group) -> str:
    units = group.units
    span = f"units {units[0]} to {units[-1]}" if len(units) > 4 else f"units {', '.join(map(str, units))}"
    costs = [f"{count:,} {what}" for count, what in ((group.parameters, "parameters"), (group.macs, "MACs")) if count]
    return "\n".join([head, *costs, *[span.replace("units", "unit", len(units) == 1)] * bool(units)])


def close_unchanged(picture: Picture, tree: Tree, node_of: dict[Hashable, Node], changed: set[Hashable]) -> None:
    """Replaces the boxes of each run of blocks that has no changed box by one box. `node_of` places the boxes."""
    pictures, flow = BlockPictures(tree), tree.flow
    touched = {node_of[key] for key in changed if key in node_of}
    dashed = [arrow for arrow in picture.arrows if arrow.dashed]
    left, entered = ({node_of.get(arrow[end]) for arrow in dashed} for end in (0, 1))
    closed: dict[Node, Hashable] = {}
    for stage in tree.stages:
        first = 0
        for index, block in enumerate([*stage.blocks, None]):
            nodes = block.nodes if block else ()
            if block and touched.isdisjoint(nodes) and (left.isdisjoint(nodes) or entered.isdisjoint(nodes)):
                continue
            if first < index:
                picture.boxes[stage, first] = pictures.run_box(stage, first, index)._replace(fill=PALETTE[-1])
                closed |= {node: (stage, first) for each in stage.blocks[first:index] for node in each.nodes}
            first = index + 1
    hidden: set[Node] = set()  # masks and tables that only closed blocks read
    for node in reversed(tree.nodes):
        if node not in flow.live and node not in touched and all(x in closed or x in hidden for x in flow.users[node]):
            hidden.add(node)
    places = {key: closed.get(node) for key, node in node_of.items() if node in closed or node in hidden}
    arrows = []
    for arrow in picture.arrows:
        source, target = (places.get(key, key) for key in arrow[:2])
        is_fixed = arrow.source in node_of and node_of[arrow.source] not in flow.live and arrow.source not in changed
        if source is not None and target is not None and source != target and not (is_fixed and arrow.target in places):
            arrows.append(
                arrow._replace(source=source, target=target, label="" if arrow.target in places else arrow.label)
            )
    picture.arrows = list(dict.fromkeys(arrows))
    joined = {key for arrow in picture.arrows for key in arrow[:2]}
    picture.boxes = {
        key: box for key, box in picture.boxes.items() if key in joined or key not in node_of or key in changed
    }
