"""The one rewrite engine. It takes a rule set as an argument, and knows no operation.

A *rule* looks at one node and what it is computed from. A *pass* looks at the whole graph, in which each node's
`users` are then known. Both return replacements and leave the nodes that they are given as they are.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from arctext import limits
from arctext.errors import ShapeError
from arctext.graph.node import UNKNOWN, Node, NodeError, make
from arctext.graph.op import Op
from arctext.graph.sorting import topological

# For each node that has learned values: by slot, an expression from `arctext.graph.weight_expressions`.
Weights = dict[Node, dict[str, Any]]
Replacements = dict[Node, Node]
Rule = Callable[["Builder", Node], Node | None]
Pass = Callable[["Builder", list[Node]], Replacements | None]


@dataclass(frozen=True)
class RuleSet:
    """Rules by operation, of which the first that fires is taken, and stages of passes.

    The passes of one stage see the same graph, so they must replace different nodes. A stage runs only when the
    rules and the stages before it change nothing.
    """

    rules: Mapping[Op, Sequence[Rule]] = field(default_factory=dict)
    stages: Sequence[Sequence[Pass]] = ()

    @classmethod
    def from_table(cls, table: Iterable[tuple[Rule, Iterable[Op]]], stages: Sequence[Sequence[Pass]] = ()) -> "RuleSet":
        """From each rule with the operations that it is tried on, in the order in which they are tried."""
        rules: dict[Op, list[Rule]] = {}
        for rule, operations in table:
            for op in operations:
                rules.setdefault(op, []).append(rule)
        return cls(rules, stages)

    def __add__(self, other: "RuleSet") -> "RuleSet":
        rules = {op: (*self.rules.get(op, ()), *other.rules.get(op, ())) for op in (*self.rules, *other.rules)}
        return RuleSet(rules, (*self.stages, *other.stages))


class Builder:
    """Makes the nodes of a replacement. `weights` is empty unless a model's learned values are being followed."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.origin = UNKNOWN  # new nodes get this

    def make(self, op: Op, *inputs: Node, **attrs: Any) -> Node:
        node = make(op, *inputs, **attrs)
        node.origin = self.origin
        return self.add(node)

    def learning(self, weights: dict[str, Any] | None, op: Op, *inputs: Node, **attrs: Any) -> Node:
        """Like `make`, for a node that has these weights."""
        node = make(op, *inputs, **attrs)
        node.origin = self.origin
        if weights:
            self.weights[node] = weights
        return self.add(node)

    def replace(self, node: Node, inputs: list[Node] | None = None, **changes: Any) -> Node | None:
        """A copy with other operands or attributes and the same shape and weights, or None if nothing would differ."""
        attrs = node.attrs | changes if changes else node.attrs
        if inputs is None:
            inputs = node.inputs
        if inputs == node.inputs and attrs == node.attrs:
            return None
        copy = Node(node.op, attrs, list(inputs), node.shape, node.dtype, node.origin)
        if node in self.weights:
            self.weights[copy] = self.weights[node]
        return self.add(copy)

    def add(self, node: Node) -> Node:
        return node


class Sweep(Builder):
    """Builds a graph in which no rule fires and nothing is computed twice. A new node is rewritten at once."""

    def __init__(self, rules: Mapping[Op, Sequence[Rule]], weights: Weights) -> None:
        super().__init__(weights)
        self.nodes: list[Node] = []
        self._rules = rules
        self._known: dict[tuple[Any, ...], Node] = {}
        self._edges = 0

    def add(self, node: Node) -> Node:
        op = node.op
        for rule in self._rules.get(op, ()):
            if replacement := rule(self, node):
                return replacement
        inputs = node.inputs
        if len(inputs) > 1:
            self._edges += len(inputs)
            limits.check(self._edges, limits.EDGES, "connections")
        if op.repeatable and not (op.slots and _has_state(node)):
            if op.commutative:
                inputs = sorted(inputs, key=id)
            earlier = self._known.setdefault((op, *node.attrs.values(), *inputs), node)
            if earlier is not node:
                return earlier
        self.nodes.append(node)
        return node

    def run(self, nodes: list[Node], replacements: Replacements) -> list[Node]:
        current: Replacements = {}
        try:
            for node in nodes:
                if node in replacements:
                    current[node] = current.get(replacements[node], replacements[node])
                    continue
                if current:
                    node.inputs = [current.get(x, x) for x in node.inputs]
                self.origin = node.origin
                result = self.add(node)
                if result is not node:
                    current[node] = result
        except ShapeError as error:
            raise NodeError(str(error), self.origin) from None
        return with_users(self.nodes)


def rewrite(nodes: list[Node], rule_set: RuleSet, weights: Weights | None = None) -> list[Node]:
    """Applies a rule set until nothing changes, and drops what reaches no output.

    `nodes` are in topological order with the Output last, and so is the result. They are used up. `weights` is
    extended to the new nodes.
    """
    builder = Builder({} if weights is None else weights)
    replacements: Replacements = {}
    while True:
        nodes = Sweep(rule_set.rules, builder.weights).run(nodes, replacements)
        replacements.clear()
        for stage in rule_set.stages:
            for find in stage:
                replacements.update(find(builder, nodes) or {})
            if replacements:
                break
        if not replacements:
            return nodes
        nodes = topological(nodes[-1:], lambda node: [replacements[node]] if node in replacements else node.inputs)


def with_users(nodes: list[Node]) -> list[Node]:
    """The nodes that the last one is computed from, with their users listed."""
    for node in nodes:
        node.users = []
    live = [nodes[-1]]
    for source in nodes[-1].inputs:
        source.users.append(nodes[-1])
    for node in reversed(nodes):
        if node.users:
            live.append(node)
            for source in node.inputs:
                source.users.append(node)
    live.reverse()
    return live


def _has_state(node: Node) -> bool:
    return node.attrs.get("statistics") or bool(node.owns_weights and node.slots())
