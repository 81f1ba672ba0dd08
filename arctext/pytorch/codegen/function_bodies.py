"""Writes the statements of a function. It has no layers, and names as few sizes as it can, so that all may call it."""

import re

from arctext import ops
from arctext.ops import Node
from arctext.ops.movement import slice_ranges
from arctext.pytorch.codegen.precision import Precision
from arctext.pytorch.codegen.site import WRITERS, Site, literal
from arctext.pytorch.codegen.variables import Variables
from arctext.sizes.formulas import is_named
from arctext.stages.flow import Flow

# The function that each of torch's layers calls, with the layer's own arguments.
_FUNCTIONS = {
    "Dropout": "F.dropout", "GELU": "F.gelu", "Mish": "F.mish", "ReLU": "F.relu", "SiLU": "F.silu",
    "Sigmoid": "torch.sigmoid", "Softplus": "F.softplus", "Tanh": "torch.tanh",
}  # fmt: skip
_LAYER = re.compile(r"self\.\w+ = nn\.(\w+)\((.*)\)")


def needs_no_module(node: Node) -> bool:
    """Whether a function can compute it."""
    return node.op is not ops.INPUT and _expression(node, ["x"] * len(node.inputs)) is not None


def body_statements(flow: Flow, precision: Precision, nodes: list[Node], arguments: dict[Node, str]) -> list[str]:
    names, variables = dict(arguments), Variables(flow.operands, nodes)
    statements = []
    for node in nodes:
        operands = flow.operands[node]
        if node.op.commutative:  # in an order that does not depend on the caller
            operands = sorted(operands, key=lambda x: (x in arguments, x not in flow.live))
        sources = precision.operands(node, [names[x] for x in operands], operands)
        expression = _expression(node, sources)
        assert expression is not None
        names[node] = variables.assign(node)
        statements.append(f"{names[node]} = {precision.result(node, expression)}")
    return [*statements, f"return {names[nodes[-1]]}"]


def _expression(node: Node, operands: list[str]) -> str | None:
    """None if it needs a module."""
    general = None
    if node.op is ops.RESHAPE:
        general = _reshape(node, operands[0])
    elif node.op is ops.SLICE:
        general = _half(node, operands[0])
    if general:
        return general
    setup: list[str] = []
    expression = WRITERS[node.op](Site(node, operands, setup))
    if not setup:
        return expression
    layer = _LAYER.fullmatch(setup[0])
    if not layer or layer[1] not in _FUNCTIONS:
        return None
    arguments = [operands[0], layer[2], "self.training" if layer[1] == "Dropout" else ""]
    return f"{_FUNCTIONS[layer[1]]}({', '.join(filter(None, arguments))})"


def _reshape(node: Node, x: str) -> str | None:
    """One that only joins, splits or adds an axis need not name the others."""
    old, new = list(node.inputs[0].shape), list(node.shape)
    axis = 0
    while old and new and old[0] == new[0]:
        del old[0], new[0]
        axis += 1
    while old and new and old[-1] == new[-1]:
        del old[-1], new[-1]
    if not old and new == [1]:
        return f"{x}.unsqueeze({axis})"
    if len(old) > 1 and len(new) == 1:
        return f"{x}.flatten({axis}, {axis + len(old) - 1})"
    if len(old) == 1 and len(new) > 1 and not is_named(new):
        new[new.index(max(new))] = -1
        return f"{x}.unflatten({axis}, {literal(tuple(new))})"
    return None


def _half(node: Node, x: str) -> str | None:
    shape, axes = node.inputs[0].shape, node.attrs["axes"]
    if len(axes) > 1 or is_named([shape[axes[0]]]) or 2 * node.shape[axes[0]] != shape[axes[0]]:
        return None
    kept, half = slice_ranges(node.attrs, shape)[axes[0]], node.shape[axes[0]]
    if kept.step != 1 or kept.start not in (0, half) or half == 1:
        return None
    return f"{x}.chunk(2, {axes[0]})[{kept.start // half}]"
