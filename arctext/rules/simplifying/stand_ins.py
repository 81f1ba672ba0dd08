"""Shows a graph with named sizes to the rules that reason on strides, with a prime for each factor of a size.

Those rules only multiply and divide sizes, so what they find holds at every size. Movement that needs more, such as a
slice along a named axis, is shown as an operation that they do not know. Each node that they make is made in the real
graph, and so is checked by its shape rule under the text's conditions.
"""

import math
from collections.abc import Iterator, MutableMapping
from copy import copy
from typing import Any

from arctext import ops
from arctext.graph.node import Node
from arctext.graph.op import Attrs, Op
from arctext.graph.rewrite import Builder, Weights
from arctext.ops.wirings import own_axes
from arctext.rules.strided import MOVEMENT
from arctext.sizes.formulas import UndecidedError, is_named
from arctext.sizes.primes import Primes, stands_for_name


def _opaque(op: Op) -> Op:
    twin = copy(op)
    object.__setattr__(twin, "view", None)
    return twin


OPAQUE = {op: _opaque(op) for op in MOVEMENT}
_REAL_OPS = {twin: op for op, twin in OPAQUE.items()}


class StandIn(Node):
    """A node whose shape has primes. Its operands, users and origin are looked up when they are asked for."""

    __slots__ = ("graph", "real")

    def __init__(self, graph: "StandIns", real: Node) -> None:
        self.graph, self.real = graph, real
        self.attrs, self.dtype = real.attrs, real.dtype
        self.shape = tuple(map(graph.primes.number, real.shape))
        self.op = real.op
        if real.op in MOVEMENT and not self._is_strided():
            self.op = OPAQUE[real.op]

    def _is_strided(self) -> bool:
        real, source = self.real, self.real.inputs[0]
        if real.op is ops.RESHAPE:
            return math.prod(self.shape) == math.prod(map(self.graph.primes.number, source.shape))
        if real.op is ops.SLICE or real.op is ops.WINDOWS:
            sizes = [shape[axis] for axis in own_axes(real) for shape in (source.shape, real.shape)]
            return not is_named([*sizes, *real.attrs.get("start", ()), *real.attrs.get("stop", ())])
        return True

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.real, name)
        if name in ("inputs", "users"):
            return list(map(self.graph.__getitem__, value))
        return value


class StandIns(dict[Node, Node]):
    """The stand-in of each real node."""

    def __init__(self, primes: Primes) -> None:
        self.primes = primes

    def __missing__(self, node: Node) -> Node:
        self[node] = StandIn(self, node)
        return self[node]


def real_node(node: Node) -> Node:
    assert isinstance(node, StandIn)
    return node.real


class _StandInWeights(MutableMapping[Node, dict[str, Any]]):
    """A stand-in has the weights of its real node."""

    def __init__(self, weights: Weights, graph: StandIns) -> None:
        self._weights, self._graph = weights, graph

    def __getitem__(self, node: Node) -> dict[str, Any]:
        return self._weights[real_node(node)]

    def __setitem__(self, node: Node, held: dict[str, Any]) -> None:
        self._weights[real_node(node)] = held

    def __delitem__(self, node: Node) -> None:
        del self._weights[real_node(node)]

    def __iter__(self) -> Iterator[Node]:
        return map(self._graph.__getitem__, self._weights)

    def __len__(self) -> int:
        return len(self._weights)


class StandInBuilder(Builder):
    """Takes and gives stand-ins, and has another builder make their real nodes."""

    def __init__(self, build: Builder, graph: StandIns) -> None:
        super().__init__(_StandInWeights(build.weights, graph))  # type: ignore[arg-type]
        self.origin = build.origin
        self._build, self.graph = build, graph

    def make(self, op: Op, *inputs: Node, **attrs: Any) -> Node:
        return self.learning(None, op, *inputs, **attrs)

    def learning(self, weights: dict[str, Any] | None, op: Op, *inputs: Node, **attrs: Any) -> Node:
        op = _REAL_OPS.get(op, op)
        self._build.origin = self.origin
        node = self._build.learning(weights, op, *map(real_node, inputs), **self._real_attrs(op, attrs))
        return self.add(self.graph[node])

    def replace(self, node: Node, inputs: list[Node] | None = None, **changes: Any) -> Node | None:
        operands = inputs and list(map(real_node, inputs))
        new = self._build.replace(real_node(node), operands, **self._real_attrs(node.op, changes))
        return new and self.add(self.graph[new])

    def _real_attrs(self, op: Op, attrs: Attrs) -> Attrs:
        real = dict(attrs)
        for name, value in attrs.items():
            numbers = value if type(value) is tuple else (value,)
            if not any(type(n) is int and stands_for_name(abs(n)) for n in numbers):
                continue
            if name not in ("size", "start", "stop"):
                raise UndecidedError(f"the {name} of {op.name} cannot be a named size")
            real[name] = tuple(map(self.graph.primes.size, numbers))
        return real
