"""Lays out the bodies of `__init__` and `forward`: blanks filled, short statements joined, conditions grouped."""

import ast
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from arctext.pytorch.codegen.templates import LAYER_DEFAULTS, OWN, called
from arctext.pytorch.codegen.wrapping import WIDTH, laid_out

_JOINED_WIDTH = 100
_NESTED_CALLS = 3
_STEP = "    "
_LIST = " = nn.ModuleList("


@dataclass
class Line:
    statement: ast.stmt
    condition: str = ""
    layers: int = 0  # two layers with weights never share a line
    calls: int = 0
    size: str = ""  # of its result, for a comment

    @property
    def target(self) -> str:
        statement = self.statement
        return getattr(statement.targets[0], "id", "") if isinstance(statement, ast.Assign) else ""

    def reads(self) -> list[str]:
        return [x.id for x in ast.walk(self.statement) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)]


class _Filler(ast.NodeTransformer):
    def __init__(self, names: dict[str, ast.expr], attribute: str = OWN) -> None:
        self.names, self.attribute = names, attribute

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.names.get(node.id, node) if isinstance(node.ctx, ast.Load) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        node.attr = self.attribute if node.attr == OWN else node.attr
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if getattr(node.right, "id", "") == "batch" and getattr(node.left, "value", None) == 1:
            return node.right
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        owner, name = called(node)
        if name == "register_buffer":
            node.args[0] = ast.Constant(self.attribute)
        defaults = LAYER_DEFAULTS.get(name[:4], {}) if owner == "nn" else {}
        node.keywords = [x for x in node.keywords if getattr(x.value, "value", None) != defaults.get(x.arg or "", ...)]
        return node


def filled(form: str, sources: dict[str, str], attribute: str) -> list[ast.stmt]:
    """The statements of a template's form, with a source for each blank and with its layer's name."""
    names = {blank: ast.parse(source, mode="eval").body for blank, source in sources.items()}
    return _Filler(names, attribute).visit(ast.parse(form)).body


def joined(lines: list[Line], kept: Iterable[str]) -> list[Line]:
    """`y = f(x)` and `y = g(y)` become `y = g(f(x))`, where nothing else reads the first result.

    The variables of `kept` are read after the last line.
    """
    result: list[Line] = []
    alive: list[set[str]] = []
    for line, live in zip(lines, _live_after(lines, kept)):
        while result and _can_join(before := result[-1], line, live):
            assert isinstance(before.statement, ast.Assign)
            line.statement = _Filler({before.target: before.statement.value}).visit(line.statement)
            line.layers, line.calls = line.layers + before.layers, line.calls + before.calls
            line.size = line.size or before.size
            live = live | alive.pop()
            result.pop()
        alive.append(live)
        result.append(line)
    return result


def _live_after(lines: list[Line], kept: Iterable[str]) -> list[set[str]]:
    """For each line, which of the variables that it reads may be read again before they are set."""
    wanted = {name: {""} for name in kept}  # the conditions under which each variable is read
    found = []
    for line in reversed(lines):
        reads = line.reads()
        found.append({name for name in reads if wanted.get(name) and name != line.target})
        wanted[line.target] = wanted.get(line.target, set()) - {line.condition} if line.condition else set()
        for name in reads:
            wanted.setdefault(name, set()).add(line.condition)
    return found[::-1]


def _can_join(before: Line, line: Line, live: set[str]) -> bool:
    name, statement = before.target, line.statement
    if not name or before.condition != line.condition or not isinstance(statement, ast.Assign | ast.Return):
        return False
    if name in live or line.reads().count(name) != 1 or (name in "qkv" and name != line.target):
        return False
    if before.layers + line.layers > 1 or before.calls + line.calls > _NESTED_CALLS:
        return False
    return len(ast.unparse(before.statement)) + len(ast.unparse(statement)) <= _JOINED_WIDTH


def _stage_laid_out(statement: str, width: int) -> str:
    """A long list of blocks gets lines of its own, broken before a `for`, or else after commas."""
    head, _, inside = laid_out(statement, len(statement)).partition(_LIST)
    opening, closing = ("[", "]") if inside[0] == "[" else ("", "")
    inside = inside[1:-2]  # `unparse` puts a generator in brackets of its own
    if len(line := f"{head}{_LIST}{opening}{inside}{closing})") <= width:
        return line
    lines = [""]
    for part in re.split(r"(?<=\),) | (?=for \w in range\(\d+\)$)|(?<=\)) (?=if i % 2 else)", inside):
        for word in [part] if len(part) <= width - 8 else re.split(r"(?<=,) ", part):
            if lines[-1] and len(lines[-1]) + len(word) >= width - 4:
                lines.append("")
            lines[-1] += (" " if lines[-1] else _STEP) + word
    return "\n".join([f"{head}{_LIST}{opening}", *lines, f"{closing})"])


def written(lines: list[Line]) -> Iterator[str]:
    for condition, group in groupby(lines, lambda line: line.condition):
        yield from [f"if {condition}:"] * bool(condition)
        for line in group:
            for text in textwrap.indent(ast.unparse(line.statement), _STEP * bool(condition)).split("\n"):
                indent = text[: len(text) - len(text.lstrip())]
                lay_out = _stage_laid_out if _LIST in text else laid_out
                text = textwrap.indent(lay_out(text.lstrip(), WIDTH - len(indent) - 2), indent)
                comment = f"  # {line.size}" * bool(line.size and not text.endswith(":"))
                yield text + comment * (len(text + comment) <= WIDTH)
