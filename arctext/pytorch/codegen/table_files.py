"""Writes generated code to a file, with its large tables in a JSON file beside it."""

import ast
import json
import os
import re
from hashlib import sha224
from itertools import accumulate
from pathlib import Path

from arctext.errors import ArcTextError
from arctext.files import StrPath, check_output, write_text
from arctext.pytorch.codegen.templates import called, name_of

_MOST_INLINE = 8_000  # characters of all tables together
_SMALL = 200  # characters of a table that stays in the code even then

_LOADING = """\
# The fixed tables, such as masks and position codes. Keep that file beside this one.
TABLES = json.loads(Path(__file__).resolve().with_name({name}).read_text())
"""


def write_code(path: StrPath, source: str) -> tuple[str, Path | None]:
    """Returns the code as it was written, and the file of its tables, if it has one."""
    check_output(path)
    tables = _tables(source)
    is_no_file = os.path.exists(path) and not os.path.isfile(path)  # which is refused before anything is written
    if is_no_file or sum(len(runs) for runs, _ in tables) <= _MOST_INLINE:
        write_text(path, source)
        return source, None

    shortened, stored = _with_references(source, tables)
    beside = _write_tables(Path(os.path.realpath(path)), stored)
    opening, definitions = shortened.split("\n\n\n", 1)
    header, imports = opening.split("\n\n", 1)
    loading = _LOADING.format(name=json.dumps(beside.name, ensure_ascii=False))
    shortened = f"{header}\n\n{_with_imports(imports)}\n\n{loading}\n\n{definitions}"
    write_text(path, shortened)
    return shortened, beside


def _tables(source: str) -> list[tuple[str, ast.Constant]]:
    """The runs of each table that is not small, with their literal, in the order of the source."""
    literals = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and called(node) == ("", "table"):
            literals.append(node.args[0])
        elif isinstance(node, ast.Assign) and name_of(node.targets[0]).startswith("TABLE"):
            literals.append(node.value)
    tables = [(x.value, x) for x in literals if isinstance(x, ast.Constant) and isinstance(x.value, str)]
    tables.sort(key=lambda table: (table[1].lineno, table[1].col_offset))
    return [(runs, literal) for runs, literal in tables if len(runs) > _SMALL]


def _with_references(source: str, tables: list[tuple[str, ast.Constant]]) -> tuple[str, list[str]]:
    """The source with `TABLES[n]` in place of each literal, and the runs in the order of those numbers."""
    data = source.encode()  # syntax trees count bytes
    numbers: dict[str, int] = {}
    line_starts = [0, *accumulate(map(len, data.splitlines(keepends=True)))]
    pieces, position = [], 0
    for runs, literal in tables:
        assert literal.end_lineno is not None and literal.end_col_offset is not None
        number = numbers.setdefault(runs, len(numbers))
        before = data[position : line_starts[literal.lineno - 1] + literal.col_offset].decode()
        pieces += [before.rstrip() if before.rstrip().endswith("(") else before, f"TABLES[{number}]"]
        position = line_starts[literal.end_lineno - 1] + literal.end_col_offset
    shortened = "".join([*pieces, data[position:].decode()])
    return re.sub(r"(?m)^(TABLE\d+ = TABLES\[\d+\])  # noqa.*", r"\1", shortened), list(numbers)


def _write_tables(code: Path, tables: list[str]) -> Path:
    """The file is named after its contents, so it never replaces the tables of an earlier file."""
    text = json.dumps(tables, indent=0) + "\n"
    stem = "".join(letter if letter.isprintable() else "_" for letter in code.stem)
    path = code.with_name(f"{stem}.tables-{sha224(text.encode()).hexdigest()[:8]}.json")
    if not os.path.lexists(path):
        write_text(path, text)
    elif not path.is_file() or path.read_bytes() != text.encode():
        raise ArcTextError(f"the tables belong in {path}, which holds something else: move it away")
    return path


def _with_imports(imports: str) -> str:
    standard, _, others = imports.rpartition("\n\n")
    return "\n".join(["import json", *standard.splitlines(), "from pathlib import Path", "", others])
