"""Puts back together the layers that ONNX has no operator for. The steps made here have lower-case names."""

import numpy as np

from arctext.formats.onnx.protos import Program, Step


class _Graph:
    def __init__(self, program: Program) -> None:
        self.program, self.users = program, program.users()
        self.makers = {name: step for step in program.steps for name in step.outputs}

    def maker(self, name: str, op: str, operands: int = 2) -> Step | None:
        step = self.makers.get(name)
        return step if step and step.op == op and len(step.inputs) == operands else None

    def number(self, name: str) -> float | None:
        array = self.program.stored.get(name)
        if array is None or array.size != 1 or array.ndim > 1 or name in self.program.learned:
            return None
        return array.item()

    def learned_shape(self, name: str) -> tuple[int, ...] | None:
        """Of a learned tensor, or of a learned matrix that was transposed."""
        if name in self.program.learned:
            return self.program.stored[name].shape
        step = self.maker(name, "Transpose", 1)
        if step is None or step.inputs[0] not in self.program.learned or step.attrs.get("perm", [1, 0]) != [1, 0]:
            return None
        return self.program.stored[step.inputs[0]].shape[::-1]


def fuse(program: Program) -> None:
    """Each rule rewrites a step in place, and the steps that it took in are dropped at the end."""
    graph = _Graph(program)
    for step in program.steps:
        if step.op in _RULES and len(step.inputs) == 2 and not step.attrs:
            _RULES[step.op](graph, step)
    _drop_unused_steps(program)


def _drop_unused_steps(program: Program) -> None:
    needed, steps = set(program.outputs), []
    for step in reversed(program.steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(filter(None, step.inputs))
            steps.append(step)
    program.steps = steps[::-1]


def _product(graph: _Graph, step: Step) -> None:
    """MatMul(x, W) -> linear(x, W), for a learned matrix"""
    if len(graph.learned_shape(step.inputs[1]) or ()) == 2:
        step.op = "linear"
    else:
        _attention(graph, step)


def _bias(graph: _Graph, step: Step) -> None:
    """linear(x, W) + b -> linear(x, W, b)"""
    for product, bias in step.inputs, step.inputs[::-1]:
        layer = graph.maker(product, "linear")
        if layer and len(graph.users[product]) == 1:
            matrix = graph.learned_shape(layer.inputs[1])
            if matrix and bias in graph.program.learned and graph.learned_shape(bias) == matrix[1:]:
                step.op, step.name, step.inputs = "linear", layer.name, [*layer.inputs, bias]
                return


def _attention(graph: _Graph, step: Step) -> None:
    """softmax((q * c) @ (k * c) + mask) @ v -> attention(q, k, v, mask, scale=c * c), as torch exports it

    torch also turns the NaN of a wholly masked row into zeros, as its own attention does.
    """
    weights, values = step.inputs
    if guard := graph.maker(weights, "Where", 3):
        test, zero, weights = guard.inputs
        is_nan = graph.maker(test, "IsNaN", 1)
        if not (is_nan and is_nan.inputs == [weights] and graph.number(zero) == 0):
            return
    softmax = graph.maker(weights, "Softmax", 1)
    if softmax is None or softmax.attrs != {"axis": -1}:
        return
    masked = graph.maker(softmax.inputs[0], "Add")
    scores, *mask = (masked or softmax).inputs
    product = graph.maker(scores, "MatMul")
    if product is None:
        return
    query, key = (graph.maker(name, "Mul") for name in product.inputs)
    if not (query and key and _is_same_root(graph, query.inputs[1], key.inputs[1])):
        return
    choice = graph.maker(mask[0], "Where", 3) if mask else None
    if choice and [graph.number(name) for name in choice.inputs[1:]] == [0, -np.inf]:
        mask = choice.inputs[:1]
    step.op, step.inputs = "attention", [query.inputs[0], key.inputs[0], values, query.inputs[1], *mask]


def _is_same_root(graph: _Graph, first: str, second: str) -> bool:
    number = graph.number(first)
    if number is not None:
        return number == graph.number(second)
    one, other = graph.maker(first, "Sqrt", 1), graph.maker(second, "Sqrt", 1)
    return bool(one and other and one.inputs == other.inputs)


_RULES = {"MatMul": _product, "Add": _bias}
