"""The source of each function of `runtime.py`. It is read as text, because importing it would import torch."""

import ast
from importlib.resources import files

_RUNTIME = files(__package__).joinpath("runtime.py").read_text("utf-8")
HELPERS = {
    statement.name: f"{ast.get_source_segment(_RUNTIME, statement)}\n"
    for statement in ast.parse(_RUNTIME).body
    if isinstance(statement, ast.FunctionDef)
}
