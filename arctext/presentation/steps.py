"""Groups the nodes beside a network's stages, or inside a block, into the rows of a summary and a picture's boxes."""

from __future__ import annotations

from dataclasses import dataclass

from arctext import ops
from arctext.ops import Node
from arctext.stages.blocks import Block, Group, Stage, Tree
from arctext.stages.flow import ACTIVATION, NORM, Flow
from arctext.text.labels import module_name, node_label, shape_text

MOVEMENT = (ops.RESHAPE, ops.PERMUTE, ops.SLICE, ops.EXPAND)
_NAMED_OPERATIONS = 5


@dataclass(eq=False, repr=False)
class Step(Group):
    """A layer or a join, with the small operations around it and the parameters that they read."""

    chain: list[Node]  # those that depend on the input, in running order
    nodes: list[Node]
    main: Node | None = None

    @property
    def output(self) -> str:
        """The size of what it computes, before any movement."""
        return "".join([shape_text(node.shape) for node in self.shown[-1:] if node.op is not ops.OUTPUT])

    @property
    def shown(self) -> list[Node]:
        return [node for node in self.chain if node.op not in MOVEMENT] or self.chain

    @property
    def is_gate(self) -> bool:
        """Only a gate's layers lead no step of their own."""
        return not self.main and any(node.op.macs for node in self.chain)

    @property
    def module(self) -> str:
        if self.is_gate:
            return super().module
        return module_name(self.main or next((x for x in self.nodes if x.owns_weights), self.nodes[0]))

    def words(self) -> list[str]:
        """Its operations, each named once."""
        if self.is_gate:
            return ["Squeeze and excite"]
        words = list(dict.fromkeys(node_label(node) if node is self.main else node.op.name for node in self.shown))
        if len(words) > _NAMED_OPERATIONS + 1:
            main = [node_label(self.main)] if self.main else []
            words = list(dict.fromkeys([*words[: _NAMED_OPERATIONS - 1], *main, "..."]))
        return words or ["shared weights"]


Item = Step | Stage


class Level:
    """The steps and stages of a network or a block, in running order, and what each reads."""

    def __init__(self, flow: Flow, holder: Tree | Block) -> None:
        self.flow = flow
        self.items: list[Item] = []
        self.owner: dict[Node, Item] = {}
        self.outside: dict[Node, Node] = {}  # a tensor from outside, for the nodes that only move it
        for part in holder.parts:
            if isinstance(part, Stage):
                self.items.append(part)
                self.owner.update(dict.fromkeys(part.nodes, part))
            elif part in flow.live:
                self._place(part)
        self._attach_weights([part for part in holder.parts if isinstance(part, Node) and part not in flow.live])

    def source(self, node: Node) -> Item | Node:
        return self.owner.get(node) or self.outside.get(node, node)

    def sources(self, item: Item) -> list[Item | Node]:
        """A node stands for a tensor from outside the block."""
        read = [x for node in item.nodes for x in self.flow.operands[node] if x in self.flow.live]
        return [source for source in dict.fromkeys(map(self.source, read)) if source is not item]

    def _letter(self, node: Node) -> str:
        """A mean over a sequence's features is part of a norm, and no pooling."""
        return "" if node.op is ops.MEAN and len(node.shape) == 3 else self.flow.letter[node]

    def _place(self, node: Node) -> None:
        operands = [x for x in self.flow.operands[node] if x in self.flow.live]
        sources = list(dict.fromkeys(map(self.source, operands)))
        letter = self._letter(node)
        is_main = letter not in ("", NORM, ACTIVATION) or len(sources) != 1 or node.op is ops.OUTPUT
        if node.op in MOVEMENT and isinstance(before := sources[0], Node | Stage):
            if isinstance(before, Stage):
                self.owner[node] = before
            else:
                self.outside[node] = before
            return
        if step := self._continued(node, operands, sources, is_main):
            is_main = is_main and bool(letter)
        else:
            self.items.append(step := Step([], []))
        step.chain.append(node)
        step.nodes.append(node)
        step.main = node if is_main else step.main
        self.owner[node] = step

    def _continued(self, node: Node, operands: list[Node], sources: list[Item | Node], is_main: bool) -> Step | None:
        """The step that the node carries on, if there is one."""
        steps = [source for source in sources if isinstance(source, Step)]
        letter = self._letter(node)
        if node.op is ops.OUTPUT or not steps or (steps[0].chain[-1].op is ops.MUL and letter and steps[0].is_gate):
            return None
        if len(sources) == 2 and node.op is not ops.ADD and not letter:  # a formula by hand: x * rsqrt(mean(x * x))
            formulas = (x for x in steps if not x.main and set(self.sources(x)) == set(sources) - {x})
            return next(formulas, None)
        step = steps[0]
        if len(sources) > 1 or node.op in MOVEMENT:
            return step if len(sources) == 1 else None
        if step.main and step.main.op is ops.INPUT:
            return None
        alone = all(user is node for x in operands for user in self.flow.users[x])
        if is_main:
            return step if alone and not (step.main or step.is_gate or self._forks(step)) else None
        return step if alone or (not letter and len(step.chain) > 1 and step.chain[-1].op in _INNER) else None

    def _forks(self, step: Step) -> bool:
        return any(len(self.flow.users[node]) > 1 for node in step.chain[-1:])

    def _attach_weights(self, fixed: list[Node]) -> None:
        """What does not depend on the input goes to its first reader. What only stages read gets a step of its own."""
        shared = Step([], [])
        homes: dict[Node, Item] = dict(self.owner)
        for node in reversed(fixed):
            readers = (home for user in self.flow.users[node] if isinstance(home := homes.get(user), Step))
            homes[node] = step = next(readers, shared)
            step.nodes.append(node)
        if shared.parameters or shared.macs:
            self.items.append(shared)


_INNER = (*MOVEMENT, ops.MUL, ops.CONCAT)  # after these, more arithmetic is part of one formula, as rotary angles are
