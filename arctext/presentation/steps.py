"""Groups the nodes beside a network's stages, or inside a block, into the rows of a summary and a picture's boxes."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache

from arctext import ops
from arctext.components.component import Component
from arctext.components.finding import components_of, outermost
from arctext.graph.shapes import batch_first
from arctext.ops import Node
from arctext.ops.queries import value_count
from arctext.stages.flow import ACTIVATION, NORM, Flow
from arctext.stages.tree import Block, Group, Stage, Tree
from arctext.text.labels import input_name, module_name, node_label, shape_text

_NAMED_OPERATIONS = 5


@dataclass(eq=False, repr=False)
class Step(Group):
    """A layer or a join, with the small operations around it and the parameters that they read."""

    chain: list[Node]  # without the weights and constants, in running order
    nodes: list[Node]
    main: Node | None = None
    components: dict[Node, Component] = field(default_factory=dict)  # for each node that lies in one

    @property
    def output(self) -> str:
        """The size of what it computes, before any movement but one that gives it back its batch axis."""
        shown = self.shown
        if not shown or shown[-1].op is ops.OUTPUT:
            return ""
        shapes = [node.shape for node in self.chain[self.chain.index(shown[-1]) :]]
        return shape_text(next(filter(batch_first, shapes), shapes[0]))

    @property
    def shown(self) -> list[Node]:
        return [node for node in self.chain if node.op.view is None] or self.chain

    @property
    def is_gate(self) -> bool:
        """Only a gate's layers lead no step of their own."""
        return not self.main and any(node.op.macs for node in self.chain)

    @property
    def module(self) -> str:
        if self.is_gate or self._is_led_by_layers:
            return super().module
        if self.main:
            return module_name(self.main)
        return module_name(next((node for node in self.nodes if node.owns_weights), self.nodes[0]))

    @property
    def _is_led_by_layers(self) -> bool:
        return self.main in self.components and sum(node.owns_weights for node in self.components[self.main].nodes) > 1

    @property
    def name(self) -> str:
        """Its main operation or component, without settings."""
        if not self.shown:
            return "weights"
        node = self.main or self.shown[0]
        return self.components[node].kind if node in self.components else node.op.name

    def words(self) -> list[str]:
        """Its components and its other operations, each named once."""
        if self.is_gate:
            return ["Squeeze and excite"]
        words = list(dict.fromkeys(map(self.word_for, self.shown)))
        if len(words) > _NAMED_OPERATIONS + 1:
            main = [self.word_for(self.main)] if self.main else []
            words = list(dict.fromkeys([*words[: _NAMED_OPERATIONS - 1], *main, "..."]))
        return words or ["shared weights"]

    def word_for(self, node: Node) -> str:
        if node in self.components:
            return self.components[node].label
        if node.op is ops.INPUT:
            return f"Input {input_name(node)}".rstrip()
        return node_label(node) if node is self.main else node.op.name


Item = Step | Stage


@lru_cache(maxsize=1)
def _components_in(flow: Flow) -> dict[Node, Component]:
    """Found once for all the levels of a network."""
    return outermost(components_of(flow.nodes))


class Level:
    """The steps and stages of a network or a block, in running order, and what each reads."""

    def __init__(self, flow: Flow, holder: Tree | Block) -> None:
        self.flow = flow
        self.items: list[Item] = []
        self.owner: dict[Node, Item] = {}
        self.outside: dict[Node, Node] = {}  # a tensor from outside, for the nodes that only move it
        self.learned: set[Node] = set()  # layers that read no input, such as an embedding of positions, and their uses
        self._components = _components_in(flow)
        self._members: dict[Component, list[Node]] = {}
        parts, weights = [], []
        for part in holder.parts:
            if isinstance(part, Node) and part not in flow.live:
                if not (part.inputs and (part.owns_weights or not self.learned.isdisjoint(part.inputs))):
                    weights.append(part)
                    continue
                self.learned.add(part)
            if isinstance(part, Node) and part in self._components:
                self._members.setdefault(self._components[part], []).append(part)
            parts.append(part)
        for part in sorted(parts, key=lambda part: isinstance(part, Stage) or part.op is not ops.INPUT):
            if isinstance(part, Stage):
                self.items.append(part)
                self.owner.update(dict.fromkeys(part.nodes, part))
            elif part not in self._components:
                self._place(part)
            elif part not in self.owner and self._is_read_from_outside(part):
                self._place_component(self._components[part])
        self._attach_weights(weights)

    def source(self, node: Node) -> Item | Node:
        return self.owner.get(node) or self.outside.get(node, node)

    def sources(self, item: Item) -> list[Item | Node]:
        """A node stands for a tensor from outside the block."""
        read = [x for node in item.nodes for x in self._operands(node)]
        return [source for source in dict.fromkeys(map(self.source, read)) if source is not item]

    def _operands(self, node: Node) -> list[Node]:
        """Those that a step computes, unlike weights and constants."""
        return [x for x in self.flow.operands[node] if x in self.flow.live or x in self.learned]

    def _letter(self, node: Node) -> str:
        """A mean over a sequence's features is part of a norm, and no pooling."""
        return "" if node.op is ops.MEAN and len(node.shape) == 3 else self.flow.letter[node]

    def _is_read_from_outside(self, node: Node) -> bool:
        members = self._members[self._components[node]]
        return any(user not in members for user in self.flow.users[node])

    def _place_component(self, component: Component) -> None:
        """One with a product or a layer leads a step. A smaller one joins the step that it alone reads."""
        members = self._members[component]
        main = next((node for node in reversed(members) if node.op.macs), None)
        step = None if main else self._step_before(members)
        if step is None:
            step = Step([], [], main)
            self.items.append(step)
        step.chain += members
        step.nodes += members
        step.components.update(dict.fromkeys(members, component))
        self.owner.update(dict.fromkeys(members, step))

    def _step_before(self, members: list[Node]) -> Step | None:
        read = [x for node in members for x in self._operands(node) if x not in members]
        if not read:
            return None
        largest = max(read, key=value_count)
        step = self.source(largest)
        if not isinstance(step, Step) or step.is_gate or step.chain[0].op is ops.INPUT:
            return None
        # A step reads only from those above it.
        is_last = not set(map(self.source, read)).intersection(self.items[self.items.index(step) + 1 :])
        is_only_user = all(user in members for user in self.flow.users[largest])
        return step if is_last and is_only_user else None

    def _place(self, node: Node) -> None:
        sources = list(dict.fromkeys(map(self.source, self._operands(node))))
        if node.op.view and not isinstance(sources[0], Step):
            if isinstance(sources[0], Stage):
                self.owner[node] = sources[0]
            else:
                self.outside[node] = sources[0]
            return
        letter = self._letter(node)
        is_layer = letter not in ("", NORM, ACTIVATION)
        is_main = is_layer or len(sources) != 1 or node.op is ops.OUTPUT
        step = self._continued(node, sources, is_main)
        if step is None:
            step = Step([], [])
            self.items.append(step)
        elif not letter:  # a join inside a formula does not lead its step
            is_main = False
        step.chain.append(node)
        step.nodes.append(node)
        if is_main:
            step.main = node
        self.owner[node] = step

    def _continued(self, node: Node, sources: list[Item | Node], is_main: bool) -> Step | None:
        """The step that the node carries on, if there is one."""
        steps = [source for source in sources if isinstance(source, Step)]
        if node.op is ops.OUTPUT or not steps:
            return None
        if len(sources) == 1:
            return steps[0] if self._carries_on(node, steps[0], is_main) else None
        if len(sources) == 2 and node.op is not ops.ADD and not self._letter(node):
            # A formula by hand, such as x * rsqrt(mean(x * x)): one operand is made from the other alone.
            for step in steps:
                if not step.main and set(self.sources(step)) == set(sources) - {step}:
                    return step
        return None

    def _carries_on(self, node: Node, step: Step, is_main: bool) -> bool:
        """Whether a node that reads this step alone belongs to it."""
        letter, last = self._letter(node), step.chain[-1]
        ends_gate = last.op is ops.MUL and step.is_gate
        if ends_gate and letter:
            return False
        if node.op.view:
            return True
        if step.main and step.main.op is ops.INPUT:
            return False
        is_only_user = all(user is node for x in self._operands(node) for user in self.flow.users[x])
        if is_main:
            forks = len(self.flow.users[last]) > 1
            return is_only_user and not (step.main or step.is_gate or forks)
        if last in step.components:
            return is_only_user
        # After these, more arithmetic is part of one formula, as rotary angles are.
        is_in_formula = last.op.view is not None or last.op in (ops.MUL, ops.CONCAT)
        return is_only_user or (is_in_formula and not letter and len(step.chain) > 1)

    def _attach_weights(self, weights: list[Node]) -> None:
        """What does not depend on the input goes to its first reader. What only stages read gets a step of its own."""
        shared = Step([], [])
        homes: dict[Node, Item] = dict(self.owner)
        for node in reversed(weights):
            readers = map(homes.get, self.flow.users[node])
            step = next((reader for reader in readers if isinstance(reader, Step)), shared)
            step.nodes.append(node)
            homes[node] = step
        if shared.parameters or shared.macs:
            self.items.append(shared)
