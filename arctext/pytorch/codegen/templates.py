"""Splits generated statements into their form and their numbers, so that equal forms can be written once.

`self.OWN = nn.Linear(64, 256)` has the form `self.OWN = nn.Linear(_0, _1, bias=_2)`, whose blanks have the values 64,
256 and True. Each blank also has a hint, such as "width". It names the class's argument, and limits what the number
may be derived from.
"""

import ast
import re
from typing import Any, NamedTuple

OWN = "OWN"  # stands for the name of the statement's own layer or tensor
WIDTH, SIZE, RATE = "width", "size", "rate"
START = "spread"  # of a parameter's first values

# A layer's form has all of these, so that one with a stride has the form of one without.
_CONV_DEFAULTS = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "bias": True}
_LINEAR_DEFAULTS = {"bias": True}
# The value of each of these is one blank, even if it is a tuple.
_WHOLE_OPTIONS = ("kernel_size", "stride", "padding", "dilation", "bias")
# An axis is part of the form, and is never blanked.
_AXIS_OPTIONS = ("dim", "dims")
_AXIS_METHODS = ("permute", "softmax", "log_softmax", "cat", "cumsum", "gather")
_FUNCTION_HINTS = {
    **dict.fromkeys(("reshape", "expand", "zeros", "ones", "randn", "empty", "full", "new_full"), SIZE),
    "uniform_": START,
    "stochastic_depth": RATE,
    "range": "depth",
    "roll": "shift",
    "pad": "pad",
    "table": "length",
}
# By the hint of where it stands, the hint of a float. Any other float is a scale.
_FLOAT_HINTS = {RATE: RATE, "eps": "eps", WIDTH: START, START: START}
_SHORT_TABLE = 30  # characters
_LISTED = 128  # values
_RUN = re.compile(r"\*|\.\.|inf|-0(?![.\d])")  # what a list of Python's numbers cannot say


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
    setup_form = ast.unparse(blanker.visit(ast.parse(setup)))
    forward_form = ast.unparse(blanker.visit(ast.parse(forward)))
    return Template(setup_form, forward_form, tuple(blanker.values), tuple(blanker.hints))


def called(call: ast.Call) -> tuple[str, str]:
    """What owns the function, if that is a plain name, and the function's own name."""
    if isinstance(call.func, ast.Attribute):
        return name_of(call.func.value), call.func.attr
    return "", name_of(call.func)


def name_of(node: ast.expr) -> str:
    """Empty unless it is a plain name."""
    return node.id if isinstance(node, ast.Name) else ""


def layer_defaults(layer: str) -> dict[str, Any]:
    """The options that the form of `nn.<layer>` always has, and that its code leaves out at these values."""
    if layer.startswith("Conv"):
        return _CONV_DEFAULTS
    return _LINEAR_DEFAULTS if layer == "Linear" else {}


class _Blanker(ast.NodeTransformer):
    """Replaces each number by a blank, and collects the values and their hints in the order of the source."""

    def __init__(self, tables: dict[str, Code]) -> None:
        self.tables = tables
        self.values: list[Any] = []
        self.hints: list[str] = []
        self.hint = "value"  # for the numbers in the expression that is being visited

    def _blank(self, value: Any, hint: str) -> ast.Name:
        name = f"_{len(self.values)}"
        self.values.append(value)
        self.hints.append(hint)
        return ast.Name(name, ast.Load())

    def _visit_with_hint(self, node: ast.expr, hint: str) -> ast.expr:
        outer_hint = self.hint
        self.hint = hint
        blanked = self.visit(node)
        self.hint = outer_hint
        return blanked

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if type(node.value) is int:
            return self._blank(node.value, self.hint)
        if type(node.value) is float:
            return self._blank(node.value, _FLOAT_HINTS.get(self.hint, "scale"))
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        is_negative_number = isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant)
        if is_negative_number:
            return self.visit_Constant(ast.Constant(ast.literal_eval(node)))
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == "batch" and self.hint == SIZE:  # as `1 * batch`, it has the form of `64 * batch`
            return ast.BinOp(self._blank(1, SIZE), ast.Mult(), node)
        if node.id.startswith("TABLE"):
            return self._blank(Code(node.id), "values")
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if name_of(node.right) == "batch":  # it has its factor already
            return ast.BinOp(self.visit(node.left), node.op, node.right)
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        node.value = self.visit(node.value)
        if not isinstance(node.slice, ast.Constant):  # a lone index picks a result or a block, and is no size
            node.slice = self._visit_with_hint(node.slice, "bound")
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        owner, name = called(node)
        if name == "add_" and isinstance(node.func, ast.Attribute):
            return self._sum(node.func.value, node.args[0])
        if (owner, name) == ("", "table") and _is_short_list(node):
            return self._listed(*node.args)
        node.func = self.visit(node.func)
        options = {option.arg or "": option.value for option in node.keywords if option.arg != "inplace"}
        if owner == "nn":
            if not node.args and not options:  # blocks may differ in their activation alone
                return ast.Call(self._blank(Code(f"nn.{name}"), "activation"), [], [])
            options = _with_defaults(name, options)
        node.args = [self._argument(owner, name, position, value) for position, value in enumerate(node.args)]
        node.keywords = [ast.keyword(option or None, self._option(option, value)) for option, value in options.items()]
        return node

    def _sum(self, left: ast.expr, right: ast.expr) -> ast.expr:
        """`a.add_(b)` as a plain sum with `x` last, since blocks differ in which operand they may overwrite."""
        if name_of(left) == "x":
            left, right = right, left
        return ast.BinOp(self.visit(left), ast.Add(), self.visit(right))

    def _argument(self, owner: str, function: str, position: int, value: ast.expr) -> ast.expr:
        if function == "table" and position == 0:
            return self._table(ast.literal_eval(value))
        if function in _AXIS_METHODS:
            return value if isinstance(value, ast.Constant) else self.visit(value)
        if owner == "nn":
            return self._visit_with_hint(value, _layer_hint(function, position))
        return self._visit_with_hint(value, _FUNCTION_HINTS.get(function, "value"))

    def _option(self, option: str, value: ast.expr) -> ast.expr:
        if option in _AXIS_OPTIONS:
            return value
        if option in _WHOLE_OPTIONS and _is_literal(value):
            return self._blank(ast.literal_eval(value), option)
        return self._visit_with_hint(value, "shift" if option == "shifts" else option)

    def _table(self, runs: str) -> ast.expr:
        if len(runs) <= _SHORT_TABLE:
            return self._blank(runs, "values")
        return self._named_table(runs)

    def _listed(self, runs: ast.expr, _shape: ast.expr, dtype: ast.expr) -> ast.expr:
        """A short row of values is a plain list, which needs no helper."""
        values = self._named_table(Code(f"[{ast.literal_eval(runs).replace(' ', ', ')}]"))
        return ast.Call(ast.parse("torch.tensor", mode="eval").body, [values], [ast.keyword("dtype", dtype)])

    def _named_table(self, runs: str) -> ast.expr:
        if runs not in self.tables:
            self.tables[runs] = Code(f"TABLE{len(self.tables) + 1}")
        return self._blank(self.tables[runs], "values")


def _is_short_list(table: ast.Call) -> bool:
    runs, shape = map(ast.literal_eval, table.args[:2])
    return len(shape) == 1 and shape[0] <= _LISTED and len(runs) > _SHORT_TABLE and not _RUN.search(runs)


def _is_literal(value: ast.expr) -> bool:
    return all(isinstance(part, ast.Constant | ast.Tuple | ast.Load) for part in ast.walk(value))


def _with_defaults(layer: str, options: dict[str, ast.expr]) -> dict[str, ast.expr]:
    """Those that have a default come last, in one order for every layer."""
    defaults = layer_defaults(layer)
    complete = {name: value for name, value in options.items() if name not in defaults}
    for name, default in defaults.items():
        complete[name] = options.get(name, ast.Constant(default))
    return complete


def _layer_hint(layer: str, position: int) -> str:
    """For an argument of `nn.<layer>`."""
    if "Dropout" in layer:
        return RATE
    if "Pool" in layer:
        return "output_size"
    if layer == "GroupNorm" and position == 0:
        return "groups"
    return WIDTH
