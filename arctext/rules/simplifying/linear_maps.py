"""Linear maps in all their spellings."""

import math

from arctext import ops
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder
from arctext.graph.shapes import has_batch
from arctext.ops import fixed_values
from arctext.rules.strided import (
    moved_alike,
    permute,
    reshaped,
    transposed,
    unmoved,
)


def einsum_as_product(build: Builder, node: Node) -> Node | None:
    """einsum("bik,bjk->bij", a, b) -> a @ b.mT, and so for any einsum of one or two operands without a diagonal"""
    left_side, result = node.attrs["equation"].split(">")
    terms = left_side.split(",")
    if len(terms) > 2 or any(len(set(term)) < len(term) for term in terms):
        return None
    sizes: dict[str, int] = {}
    for term, x in zip(terms, node.inputs):
        sizes |= {letter: max(size, sizes.get(letter, 1)) for letter, size in zip(term, x.shape)}

    # An axis that neither the result nor the other operand has is summed first.
    operands = []
    for term, x in zip(terms, node.inputs):
        x = build.make(ops.EXPAND, x, size=tuple([sizes[letter] for letter in term]))
        alone = tuple([axis for axis, letter in enumerate(term) if (left_side + result).count(letter) == 1])
        if alone:
            x = build.make(ops.SUM, x, axes=alone)
        operands.append(x)

    def arranged(x: Node, term: str, *groups: str) -> Node:
        """With one axis for each group of letters."""
        wanted = [term.index(letter) for letter in "".join(groups)]
        x = permute(build, x, wanted + [axis for axis in range(len(term)) if axis not in wanted])
        return reshaped(build, x, tuple([math.prod([sizes[letter] for letter in group]) for group in groups]))

    if len(terms) == 1:
        return arranged(operands[0], terms[0], *result)
    first, second = terms
    batch = "".join([letter for letter in result if letter in first and letter in second])
    rows = "".join([letter for letter in result if letter not in second])
    columns = "".join([letter for letter in result if letter not in first])
    inner = "".join([letter for letter in first if letter in second and letter not in result])
    left = arranged(operands[0], first, *batch, rows, inner)
    right = arranged(operands[1], second, *batch, inner, columns)
    product = build.make(ops.MATMUL if inner else ops.MUL, left, right)
    order = batch + rows + columns
    return arranged(reshaped(build, product, tuple([sizes[letter] for letter in order])), order, *result)


def _as_matrix(build: Builder, node: Node) -> Node | None:
    """The one matrix that an operand is for every sample, if it is one."""
    while node.op is ops.EXPAND and node.inputs[0].shape[-2:] == node.shape[-2:]:
        node = node.inputs[0]
    is_one = math.prod(node.shape[:-2]) == 1 and not has_batch(node.shape)
    return reshaped(build, node, node.shape[-2:]) if is_one else None


def product_as_linear(build: Builder, node: Node) -> Node | None:
    """x @ W -> Linear(x, W.T), and W @ x -> Linear(x.mT, W).mT, for a matrix without a batch"""
    left, right = node.inputs
    first, second = _as_matrix(build, left), _as_matrix(build, right)
    if second and not first:
        x, weight = left, transposed(build, second)
    elif first and not second:
        x, weight = transposed(build, right), first
    else:
        return None
    result = build.make(ops.LINEAR, x, weight, features=weight.shape[0], bias_used=False, given_weights=True)
    return build.make(ops.EXPAND, result if second else transposed(build, result), size=node.shape)


def without_scalar(build: Builder, node: Node, may_round: bool = False) -> tuple[Node, float]:
    """A node as a product of a tensor and a number, looking through movement. An exact number needs `may_round`."""
    source = unmoved(node)
    if source.op is not ops.MUL or source.attrs["scalar"] == 1 or (source.attrs["exact"] and not may_round):
        return node, 1.0
    return moved_alike(build, node, build.make(ops.MUL, *source.inputs)), source.attrs["scalar"]


def scale_after_product(build: Builder, node: Node) -> Node | None:
    """(a * c) @ b -> (a @ b) * c"""
    (left, first), (right, second) = (without_scalar(build, x) for x in node.inputs)
    if [left, right] == node.inputs:
        return None
    return build.make(ops.MUL, build.make(ops.MATMUL, left, right), scalar=first * second)


def consecutive_embeddings(build: Builder, node: Node) -> Node | None:
    """Embedding(arange(n)) -> Parameter[:n]"""
    tokens = node.inputs[0]
    if tokens.op is not ops.CONSTANT or not node.owns_weights or node.attrs["padding_index"] is not None:
        return None
    count, low, high, _ = fixed_values.summary(tokens.attrs["values"])
    if count != math.prod(tokens.shape) or high - low + 1 != count:
        return None
    if count > 1 and (fixed_values.expand(tokens.attrs["values"]) != range(int(low), int(high) + 1)).any():
        return None
    held = build.weights.get(node)
    table = build.learning(held and {"": held["weight"]}, ops.PARAMETER, size=node.slots()["weight"])
    rows = build.make(ops.SLICE, table, axes=(0,), start=(int(low),), stop=(int(high) + 1,))
    return reshaped(build, rows, node.shape)
