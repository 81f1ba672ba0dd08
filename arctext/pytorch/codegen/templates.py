"""Splits generated statements into their form and their numbers, so that equal forms can be written once."""

import ast
from typing import Any, NamedTuple

OWN = "OWN"  # stands for the name of the statement's own layer or tensor
WIDTH, SIZE, RATE = "width", "size", "rate"
START = "spread"  # of a parameter's first values

# A layer's form has all of these, so that one with a stride has the form of one without.
LAYER_DEFAULTS: dict[str, dict[str | None, Any]] = {
    "Conv": {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "bias": True},
    "Line": {"bias": True},
}
_WHOLE_OPTIONS = ("kernel_size", "stride", "padding", "dilation", "bias")
_AXIS_OPTIONS = ("dim", "dims")
_AXIS_METHODS = ("permute", "softmax", "log_softmax", "cat", "cumsum", "gather")
_SIZED = ("reshape", "expand", "zeros", "ones", "randn", "empty", "full", "new_full")
_HINTS = {
    "uniform_": START,
    "stochastic_depth": RATE,
    "range": "depth",
    "roll": "shift",
    "pad": "pad",
    "table": "length",
}
_SHORT_TABLE = 30  # characters


class Code(str):
    """A value that is source, such as `nn.ReLU`, and not a string."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


class Template(NamedTuple):
    """Source in which `_0`, `_1` and so on stand for `values`. Each hint says what a value is."""

    setup: str
    forward: str
    values: tuple[Any, ...]
    hints: tuple[str, ...]


def template(setup: str, forward: str, tables: dict[str, Code]) -> Template:
    """A long table's text gets a name in `tables`."""
    blanker = _Blanker(tables)
    forms = [ast.unparse(blanker.visit(ast.parse(source))) for source in (setup, forward)]
    return Template(forms[0], forms[1], tuple(blanker.values), tuple(blanker.hints))


def called(call: ast.Call) -> tuple[str, str]:
    """What owns the function, if that is a plain name, and the function's own name."""
    if isinstance(call.func, ast.Attribute):
        return getattr(call.func.value, "id", ""), call.func.attr
    return "", getattr(call.func, "id", "")


class _Blanker(ast.NodeTransformer):
    def __init__(self, tables: dict[str, Code]) -> None:
        self.tables = tables
        self.values: list[Any] = []
        self.hints: list[str] = []
        self.hint = "value"

    def blank(self, value: Any, hint: str) -> ast.Name:
        self.values.append(value)
        self.hints.append(hint)
        return ast.Name(f"_{len(self.values) - 1}", ast.Load())

    def hinted(self, node: ast.expr, hint: str) -> ast.expr:
        outer, self.hint = self.hint, hint
        node, self.hint = self.visit(node), outer
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if type(node.value) is float and self.hint not in (RATE, "eps"):
            return self.blank(node.value, START if self.hint in (WIDTH, START) else "scale")
        return self.blank(node.value, self.hint) if type(node.value) in (int, float) else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant):
            return self.visit_Constant(ast.Constant(ast.literal_eval(node)))
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == "batch" and self.hint == SIZE:
            return ast.BinOp(self.blank(1, SIZE), ast.Mult(), node)
        return self.blank(Code(node.id), "values") if node.id.startswith("TABLE") else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.right, ast.Name) and node.right.id == "batch":
            return ast.BinOp(self.visit(node.left), node.op, node.right)
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        node.value = self.visit(node.value)
        if not isinstance(node.slice, ast.Constant):
            node.slice = self.hinted(node.slice, "bound")
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        owner, name = called(node)
        if name == "add_" and isinstance(node.func, ast.Attribute):  # which operand is spare differs between blocks
            operands = sorted([node.func.value, node.args[0]], key=lambda operand: ast.unparse(operand) == "x")
            return ast.BinOp(self.visit(operands[0]), ast.Add(), self.visit(operands[1]))
        node.func = self.visit(node.func)
        options = {option.arg: option.value for option in node.keywords if option.arg != "inplace"}
        if owner == "nn" and not node.args and not options:
            return ast.Call(self.blank(Code(f"nn.{name}"), "activation"), [], [])
        if owner == "nn":
            options = _with_defaults(name, options)
        if name == "table":
            node.args[0] = self._table(ast.literal_eval(node.args[0]))
        if name not in _AXIS_METHODS:
            first = name == "table"
            node.args[first:] = [self.hinted(x, _hint(owner, name, at)) for at, x in enumerate(node.args[first:])]
        else:
            node.args = [x if isinstance(x, ast.Constant) else self.visit(x) for x in node.args]
        node.keywords = [ast.keyword(option, self._option(option or "", value)) for option, value in options.items()]
        return node

    def _option(self, option: str, value: ast.expr) -> ast.expr:
        if option in _WHOLE_OPTIONS and all(
            isinstance(x, ast.Constant | ast.Tuple | ast.Load) for x in ast.walk(value)
        ):
            return self.blank(ast.literal_eval(value), option)
        return value if option in _AXIS_OPTIONS else self.hinted(value, option.removesuffix("s" * (option == "shifts")))

    def _table(self, runs: str) -> ast.expr:
        if len(runs) > _SHORT_TABLE:
            return self.blank(self.tables.setdefault(runs, Code(f"TABLE{len(self.tables) + 1}")), "values")
        return self.blank(runs, "values")


def _with_defaults(layer: str, options: dict[str | None, ast.expr]) -> dict[str | None, ast.expr]:
    defaults = LAYER_DEFAULTS.get(layer[:4], {})
    others = {name: value for name, value in options.items() if name not in defaults}
    return others | {name: options.get(name, ast.Constant(value)) for name, value in defaults.items()}


def _hint(owner: str, function: str, place: int) -> str:
    if owner != "nn":
        return SIZE if function in _SIZED else _HINTS.get(function, "value")
    if "Dropout" in function:
        return RATE
    if function == "GroupNorm" and not place:
        return "groups"
    return "output_size" if "Pool" in function else WIDTH
