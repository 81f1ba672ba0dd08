"""Lays out the bodies of `__init__` and `forward`: blanks filled, short statements joined, conditions grouped."""

import ast
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from arctext.pytorch.codegen.templates import OWN, called, layer_defaults, name_of
from arctext.pytorch.codegen.wrapping import WIDTH, laid_out

_JOINED_WIDTH = 100
_NESTED_CALLS = 3
_STEP = "    "
_LIST = " = nn.ModuleList("
# The spaces at which a list of blocks may break: after a call, before its `for`, and before a choice between two.
_LIST_BREAK = re.compile(r"(?<=\),) | (?=for \w in range\(\d+\)$)|(?<=\)) (?=if i % 2 else)")


@dataclass
class Line:
    statement: ast.stmt
    condition: str = ""
    layers: int = 0  # two layers with weights never share a line
    calls: int = 0
    size: str = ""  # of its result, for a comment

    @property
    def target(self) -> str:
        """The one variable that it assigns, if any."""
        if isinstance(self.statement, ast.Assign):
            return name_of(self.statement.targets[0])
        return ""

    def reads(self) -> list[str]:
        return [x.id for x in ast.walk(self.statement) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)]


class _Filler(ast.NodeTransformer):
    """Puts expressions in place of names, and leaves out what a form has only so as to equal others."""

    def __init__(self, names: dict[str, ast.expr], attribute: str = OWN) -> None:
        self.names, self.attribute = names, attribute

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.names.get(node.id, node) if isinstance(node.ctx, ast.Load) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr == OWN:
            node.attr = self.attribute
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if name_of(node.right) == "batch" and _is_constant(node.left, 1):
            return node.right
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        owner, name = called(node)
        if name == "register_buffer":
            node.args[0] = ast.Constant(self.attribute)
        if owner == "nn":
            defaults = layer_defaults(name)
            node.keywords = [
                option
                for option in node.keywords
                if not (option.arg in defaults and _is_constant(option.value, defaults[option.arg]))
            ]
        return node


def _is_constant(node: ast.expr, value: object) -> bool:
    return isinstance(node, ast.Constant) and node.value == value


def filled(form: str, sources: dict[str, str], attribute: str) -> list[ast.stmt]:
    """The statements of a template's form, with a source for each blank and with its layer's name."""
    names = {blank: ast.parse(source, mode="eval").body for blank, source in sources.items()}
    return _Filler(names, attribute).visit(ast.parse(form)).body


def joined(lines: list[Line], kept: Iterable[str]) -> list[Line]:
    """`y = f(x)` and `y = g(y)` become `y = g(f(x))`, where nothing else reads the first result.

    The variables of `kept` are read after the last line.
    """
    result: list[Line] = []
    alive: list[set[str]] = []  # after each line of the result
    for line, live in zip(lines, _live_after(lines, kept)):
        while result and _can_join(result[-1], line, live):
            before = result.pop()
            assert isinstance(before.statement, ast.Assign)
            line.statement = _Filler({before.target: before.statement.value}).visit(line.statement)
            line.layers, line.calls = line.layers + before.layers, line.calls + before.calls
            line.size = line.size or before.size
            live = live | alive.pop()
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
        if line.condition:  # under any other condition, the earlier value is still read
            wanted.setdefault(line.target, set()).discard(line.condition)
        else:
            wanted[line.target] = set()
        for name in reads:
            wanted.setdefault(name, set()).add(line.condition)
    return found[::-1]


def _can_join(before: Line, line: Line, live: set[str]) -> bool:
    name, statement = before.target, line.statement
    if not name or before.condition != line.condition or not isinstance(statement, ast.Assign | ast.Return):
        return False
    hides_role = name in ("q", "k", "v") and name != line.target
    if name in live or line.reads().count(name) != 1 or hides_role:
        return False
    if before.layers + line.layers > 1 or before.calls + line.calls > _NESTED_CALLS:
        return False
    return len(ast.unparse(before.statement)) + len(ast.unparse(statement)) <= _JOINED_WIDTH


def _stage_laid_out(statement: str, width: int) -> str:
    """A long list of blocks gets lines of its own, broken before a `for`, or else after commas."""
    head, _, inside = laid_out(statement, len(statement)).partition(_LIST)
    opening, closing = ("[", "]") if inside[0] == "[" else ("", "")
    inside = inside[1:-2]  # `unparse` puts a generator in brackets of its own
    one_line = f"{head}{_LIST}{opening}{inside}{closing})"
    if len(one_line) <= width:
        return one_line
    words = []
    for part in _LIST_BREAK.split(inside):
        words += [part] if len(part) <= width - 8 else re.split(r"(?<=,) ", part)
    lines = [_STEP + words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) >= width - 4:
            lines.append(_STEP + word)
        else:
            lines[-1] += " " + word
    return "\n".join([f"{head}{_LIST}{opening}", *lines, f"{closing})"])


def written(lines: list[Line]) -> Iterator[str]:
    """Their source. Neighbours with one condition share an `if`."""
    for condition, group in groupby(lines, lambda line: line.condition):
        if condition:
            yield f"if {condition}:"
        for line in group:
            source = textwrap.indent(ast.unparse(line.statement), _STEP if condition else "")
            for text in source.split("\n"):
                yield _with_size(_wrapped(text), line.size)


def _wrapped(text: str) -> str:
    statement = text.lstrip()
    indent = text.removesuffix(statement)
    lay_out = _stage_laid_out if _LIST in text else laid_out
    return textwrap.indent(lay_out(statement, WIDTH - len(indent) - 2), indent)


def _with_size(text: str, size: str) -> str:
    commented = f"{text}  # {size}"
    if size and not text.endswith(":") and len(commented) <= WIDTH:
        return commented
    return text
