"""The cells of a Python file such as DARTS's genotypes.py. It is parsed, and never run."""

import ast
import warnings
from typing import NamedTuple

from arctext.cells.literals import CONSTRUCTORS
from arctext.tables.rows import Row

MAX_CHARACTERS = 10_000_000


class PythonFile(NamedTuple):
    rows: list[Row]
    operations: list[str]  # those in its lists of primitives


def read_python(text: str) -> PythonFile | None:
    """The cells that the file assigns to names, or None if the text is not Python."""
    if len(text) > MAX_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    found = PythonFile([], [])
    literals: dict[str, ast.expr] = {}
    for statement in statements:
        if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr) or statement.value is None:
            continue
        name, value = _assigned_name(statement), statement.value
        if _is_cell(value):
            if isinstance(value, ast.Call):  # as in `normal_concat=CONCAT`
                for keyword in value.keywords:
                    keyword.value = literals.get(getattr(keyword.value, "id", ""), keyword.value)
            notation = f"{name} = {ast.unparse(value)}" if name else ast.unparse(value)
            found.rows.append(Row(statement.lineno, {"cell": notation}))
        elif name:
            literals[name] = value
            if "primitives" in name.lower() and isinstance(value, ast.List | ast.Tuple):
                found.operations.extend(str(item.value) for item in value.elts if isinstance(item, ast.Constant))
    return found


def _assigned_name(statement: ast.stmt) -> str:
    match statement:
        case ast.Assign([ast.Name(name), *_]) | ast.AnnAssign(ast.Name(name)):
            return name
    return ""


def _is_cell(value: ast.expr) -> bool:
    match value:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name in CONSTRUCTORS or name.capitalize() in CONSTRUCTORS
        case ast.Constant(str() as text):
            return text.startswith(("|", *(f"{name}(" for name in CONSTRUCTORS)))
        case ast.Dict(keys):
            return any(getattr(key, "value", None) in ("normal", "matrix", "edges") for key in keys)
    return False
