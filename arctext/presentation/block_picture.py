"""The picture of a network by its blocks: the stages in a column, and each kind of block once beside it."""

import textwrap
from functools import partial
from itertools import cycle

from arctext import ops
from arctext.architecture import parameter_count
from arctext.ops import Node
from arctext.presentation.picture import BLUE, GREEN, GREY, ORANGE, PURPLE, WHITE, Arrow, Box, Picture
from arctext.presentation.steps import Level, Step
from arctext.presentation.unit_picture import input_label, node_details
from arctext.stages.flow import POOLING
from arctext.stages.tree import Block, Group, Stage, Tree, one_of_each
from arctext.text.labels import shape_text

_FAMILY_FILLS = {"convolution": BLUE, "linear": ORANGE}
_BLOCK_FILLS = ("#c5cdf7", "#bfe8e2", "#f7c9dc", "#efe39c", "#d9c2f0", "#c8e6b4")
_JOINS = {ops.ADD: "+", ops.CONCAT: "concat", ops.MUL: "\u00d7"}
_MOST_INSETS = 8
_DETAILED_NODES = 12
_ONE_LINE = 28  # a label with fewer characters is not broken
_LONGEST_LINE = 48


class BlockPictures:
    """Draws a tree, and what each of its boxes opens into."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.examples = one_of_each(tree)
        self.fills = {example.block.name: fill for example, fill in zip(self.examples, cycle(_BLOCK_FILLS))}

    def network(self, title: str) -> Picture:
        picture = self._level(self.tree, title)
        commonest = sorted(self.examples, key=lambda example: -example.times)[:_MOST_INSETS]
        for example in self.examples:
            if example in commonest:
                picture.insets.append(self._block(example.block, example.where))
        return picture

    def run_box(self, stage: Stage, first: int = 0, stop: int | None = None) -> Box:
        """The closed box of some of a stage's blocks."""
        run = stage if stop is None else Stage(stage.blocks[first:stop], stage.number)
        where = f"stage {stage.number}"
        if run.count < stage.count:
            where += f", blocks {first + 1} to {stop}" if run.count > 1 else f", block {stop}"
        label = f"{run.label}\n{_beside(where, run.module)}\n{run.output}"
        inside = partial(self._run, run, first) if run.count > 1 else partial(self._block, run.blocks[0], where)
        details = _details(_beside(where, run.module), run)
        return Box(label, details, self.fills[run.name], stacked=run.count > 1, inside=inside)

    def _run(self, run: Stage, first: int) -> Picture:
        picture = Picture(f"stage {run.number}")
        numbered = dict(enumerate(run.blocks, first + 1))
        made_by = {result: number for number, block in numbered.items() for result in block.results}
        for number, block in numbered.items():
            where = f"block {number} of stage {run.number}"
            heading = _beside(f"{block.name} {number}", block.module)
            label = f"{heading}\n{block.output}"
            inside = partial(self._block, block, where)
            details = _details(_beside(where, block.module), block)
            picture.boxes[number] = Box(label, details, self.fills[block.name], inside=inside)
            read = {made_by[x] for node in block.nodes for x in self.tree.flow.operands[node] if x in made_by}
            picture.arrows += [Arrow(source, number) for source in sorted(read - {number})]
        return picture

    def _block(self, block: Block, where: str) -> Picture:
        picture = self._level(block, f"{block.name}\n{_beside(where, block.module)}")
        picture.fill = self.fills[block.name]
        return picture

    def _level(self, holder: Tree | Block, title: str) -> Picture:
        picture, level = Picture(title), Level(self.tree.flow, holder)
        prefix = f"{holder.module}." if isinstance(holder, Block) else ""
        output = self.tree.nodes[-1]
        for item in level.items:
            is_output = isinstance(item, Step) and item.chain[:1] == [output]
            if is_output and len(output.inputs) == 1:  # a single output needs no box
                continue
            sources = level.sources(item)
            for source in sources:
                if isinstance(source, Node):
                    picture.boxes[source] = _block_input_box(source)
            picture.boxes[item] = self._step_box(item, prefix) if isinstance(item, Step) else self.run_box(item)
            picture.arrows += [Arrow(source, item) for source in sources]
        return picture

    def _step_box(self, step: Step, prefix: str) -> Box:
        words, main = step.words(), step.main
        if main and main.op is ops.INPUT:
            words = [input_label(main)]
        details = _details("\n".join(_listed_nodes(step)), step)
        if main and main.op in _JOINS and main is step.chain[0] and len(words) <= 2:
            return Box(", ".join([_JOINS[main.op], *words[1:]]), details, WHITE, small=True)
        lines = [*_label_lines(words, step), _beside(step.output, step.module.removeprefix(prefix))]
        return Box("\n".join(filter(None, lines)), details, self._step_fill(step))

    def _step_fill(self, step: Step) -> str:
        letter = ""
        if step.main:
            op, letter = step.main.op, self.tree.flow.letter[step.main]
            if op in (ops.INPUT, ops.OUTPUT):
                return WHITE
            if op.family in _FAMILY_FILLS:
                return _FAMILY_FILLS[op.family]
        if letter == POOLING:
            return GREEN
        return PURPLE if letter or step.parameters else GREY


def _block_input_box(source: Node) -> Box:
    label = shape_text(source.shape)
    if source.op is ops.INPUT:
        label = f"{input_label(source)}\n{label}"
    return Box(label, "an input of the block", WHITE, small=True)


def _listed_nodes(step: Step) -> list[str]:
    """Its components, its first operations and all that have weights, so that a search finds every such module."""
    first = step.shown[:_DETAILED_NODES]
    weighted = [node for node in step.nodes if node not in first and (node.op.slots or parameter_count(node))]
    lines = list(dict.fromkeys(component.label for component in step.components.values()))
    lines += map(node_details, first)
    if len(step.shown) > _DETAILED_NODES:
        lines.append("...")
    return [*lines, *map(node_details, weighted)]


def _label_lines(words: list[str], step: Step) -> list[str]:
    """A long label is broken after its main operation, and again wherever a line is still too long."""
    lines = [", ".join(words)]
    if step.main and step.word_for(step.main) in words:
        at = words.index(step.word_for(step.main)) + 1
        halves = [", ".join(words[:at]), ", ".join(words[at:])]
        if len("".join(halves)) >= _ONE_LINE:
            lines = halves
    return [part for line in lines for part in textwrap.wrap(line, _LONGEST_LINE)]


def _beside(text: str, module: str) -> str:
    return f"{text}  ({module})" if text and module else text


def _details(head: str, group: Group) -> str:
    lines, units = [head], group.units
    if group.parameters:
        lines.append(f"{group.parameters:,} parameters in all")
    if group.macs:
        lines.append(f"{group.macs:,} MACs")
    if len(units) > 4:
        lines.append(f"units {units[0]} to {units[-1]}")
    elif len(units) > 1:
        lines.append(f"units {', '.join(map(str, units))}")
    elif units:
        lines.append(f"unit {units[0]}")
    return "\n".join(lines)
