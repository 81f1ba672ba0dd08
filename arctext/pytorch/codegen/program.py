"""Writes an architecture as the source of a PyTorch module. `build` runs this same source."""

import ast
import heapq
import re
import textwrap
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from arctext import limits
from arctext.architecture import Architecture
from arctext.graph.shapes import batched
from arctext.ops import BATCH, INPUT, OUTPUT, Node, forms
from arctext.pytorch.codegen import write_elementwise, write_endpoints, write_layers, write_movement, write_reductions  # noqa: F401
from arctext.pytorch.codegen.initialisation import dependent_values
from arctext.pytorch.codegen.precision import Precision
from arctext.pytorch.codegen.site import formula_source, literal
from arctext.pytorch.codegen.wrapping import WIDTH, laid_out
from arctext.sizes.formulas import Formula
from arctext.sizes.terms import NAME
from arctext.text.labels import shape_text

HEADER = '"""The network whose ArcText hash is '
LIKE = 'self.register_buffer("like", torch.empty(0), persistent=False)  # follows dtype and device'

# The helpers are read as text, because importing them would import torch.
_RUNTIME = files(__package__).joinpath("runtime.py").read_text("utf-8")
_HELPERS = {
    statement.name: f"{ast.get_source_segment(_RUNTIME, statement)}\n"
    for statement in ast.parse(_RUNTIME).body
    if isinstance(statement, ast.FunctionDef)
}
_IMPORTS = {
    "math.": "import math",
    "namedtuple(": "from collections import namedtuple",
    "torch.": "\nimport torch",
    "nn.": "from torch import nn",
    "F.": "from torch.nn import functional as F",
}


def module_source(arch: Architecture, readable: bool = False) -> str:
    """A standalone file that defines `Network`, whose `state_dict` has the keys of `arctext.weights`.

    `readable` adds sizes and paragraphs, and breaks long lines. It changes no statement.
    """
    writer = FlatWriter(arch.nodes, arch.fixed_arguments)
    if readable:
        for lines in writer.setup, writer.statements, writer.records:
            lines[:] = map(laid_out, lines)
        _annotate(writer.statements, writer.written)
    forward = "\n".join(writer.statements)
    setup = ["super().__init__()", *writer.setup]
    if "self.like" in forward:
        setup.append(LIKE)
    network = (
        "class Network(nn.Module):\n"
        f"    def __init__(self) -> None:\n{textwrap.indent(chr(10).join(setup), ' ' * 8)}\n\n"
        f"    def forward({', '.join(['self', *writer.parameters])}):\n{textwrap.indent(forward, ' ' * 8)}\n"
    )
    return file_source(arch, [*writer.records, network])


def file_source(arch: Architecture, definitions: list[str]) -> str:
    """The definitions, after the imports and helpers that they use."""
    network = "".join(definitions)
    if "check_arguments(" in network:
        network += _HELPERS["check_arguments"]  # it calls another helper
    parts = [*(source for name, source in sorted(_HELPERS.items()) if f"{name}(" in network), *definitions]
    body = "\n\n".join(parts)
    imports = "\n".join(line for use, line in _IMPORTS.items() if re.search(rf"(?<![\w.]){re.escape(use)}", body))
    return f'{HEADER}{arch.hash}."""\n\n{imports.strip()}\n\n\n{body}'


def _annotate(statements: list[str], written: list[tuple[int, Node]]) -> None:
    """Notes each change of size, and starts a paragraph where all that follows forks from one tensor."""
    position = {node: index for index, node in written}
    last_read = 0
    for index, node in written:
        comment = f"  # {shape_text(node.shape)}"
        if [x.shape for x in node.inputs[:1]] != [node.shape] and len(statements[index] + comment) <= WIDTH:
            statements[index] += comment
        if last_read <= index and len(node.users) > 1:
            statements[index] += "\n"
        last_read = max(last_read, *[position.get(user, len(statements)) for user in node.users])


class FlatWriter:
    """Writes one statement a node. A variable is reused once its value is dead, which also frees the tensor."""

    def __init__(self, nodes: list[Node], fixed_arguments: Mapping[tuple[Any, ...], str]) -> None:
        self.fixed_arguments = fixed_arguments
        self.setup: list[str] = []
        self.records: list[str] = []
        self.statements: list[str] = []
        self.written: list[tuple[int, Node]] = []  # which statement computes which node
        self.names: dict[Node, str] = {}
        self.parameters = self._inputs([node for node in nodes if node.op is INPUT])
        uses = {node: len(node.users) for node in nodes}
        variables: dict[Node, int] = {}
        free: list[int] = []
        count = 0
        precision = Precision(nodes)
        for node in nodes:
            operands = [self.names[x] for x in node.inputs]
            if node.op is OUTPUT:
                operands = precision.operands(node, operands)
                self.statements.append(f"return {self._result(forms.read_form(node.attrs['form']), iter(operands))}")
            if node.op is INPUT or node.op is OUTPUT:
                continue
            if (expression := precision.expression(node, operands, self.setup)) == f"self.{node.name}":
                self.names[node] = expression
                continue
            dead = []
            for x in node.inputs:
                uses[x] -= 1
                if not uses[x] and x in variables:
                    dead.append(variables[x])
            for variable in sorted(dead)[1:]:
                heapq.heappush(free, variable)
            variables[node] = min(dead) if dead else heapq.heappop(free) if free else count
            count = max(count, variables[node] + 1)
            self.names[node] = f"y{variables[node] or ''}"
            self.written.append((len(self.statements), node))
            self.statements.append(f"{self.names[node]} = {expression}")
        self.setup += dependent_values(nodes)

    def _inputs(self, inputs: list[Node]) -> list[str]:
        """Names the inputs, checks their shapes, and returns the parameters of `forward`."""
        heads = [node.attrs["at"][0] for node in inputs]
        count = 1 + max((head for head in heads if isinstance(head, int)), default=-1)
        parameters = ["x"] if count == 1 else [f"{'x' if at in heads else 'unused'}{at}" for at in range(count)]
        for node in inputs:
            head, *keys = node.attrs["at"]
            argument = parameters[head] if isinstance(head, int) else f"named[{head!r}]"
            self.names[node] = argument + "".join(f"[{key!r}]" for key in keys)
        parameters += self._other_arguments([node.attrs["at"] for node in inputs], parameters)
        batch_axes = [(node, axis) for node in inputs for axis, size in enumerate(node.shape) if batched(size)]
        if batch_axes:
            sized, axis = batch_axes[0]
            multiple = sized.shape[axis] // BATCH
            self.statements.append(f"batch = {self.names[sized]}.shape[{axis}]" + f" // {multiple}" * (multiple > 1))
        else:
            self.statements.append("batch = 1")
        if conditions := "".join(node.attrs["holds"] for node in inputs):
            self._named_sizes(inputs, conditions.split(","))
        else:
            self.statements += [f"check_shape({self.names[node]}, {literal(node.shape)})" for node in inputs]
        return parameters

    def _other_arguments(self, paths: list[tuple[Any, ...]], positional: list[str]) -> list[str]:
        """Checks whatever `forward` would take and not read, and returns the further parameters that it needs."""
        if not self.fixed_arguments and set(paths) == {(index,) for index in range(len(paths))}:
            return []
        described: dict[tuple[Any, ...], str | None] = dict.fromkeys(paths)
        branches = dict.fromkeys(path[:depth] for path in paths for depth in range(1, len(path) + 1))
        for *branch, key in branches:
            for earlier in range(min(key, limits.ARGUMENTS)) if isinstance(key, int) else ():
                if (*branch, earlier) not in branches:  # something must fill the place
                    described[(*branch, earlier)] = "None"
        described.update(self.fixed_arguments)
        given = ", ".join([*positional, "*others"])
        self.statements.append(f"check_arguments(dict(enumerate([{given}])) | named, {described!r})")
        return ["*others", "**named"]

    def _named_sizes(self, inputs: list[Node], conditions: list[str]) -> None:
        """Reads each named size from the first axis that has it, and checks the other axes and the conditions."""
        readings: dict[str, str] = {}
        for node in inputs:
            for axis, size in enumerate(node.shape):
                if isinstance(size, Formula) and NAME.fullmatch(str(size)):
                    readings.setdefault(str(size), f"{literal(size)} = axis_size({self.names[node]}, {axis})")
        self.statements += readings.values()
        for node in inputs:
            self.statements.append(f"check_axes({self.names[node]}, {literal(node.shape)}, {shape_text(node.shape)!r})")
        for condition in conditions:
            sizes = ", ".join(f"{name}={formula_source(name)}" for name in dict.fromkeys(NAME.findall(condition)))
            self.statements.append(f"check_sizes({formula_source(condition)}, {condition!r}, {sizes})")

    def returned(self, output: Node, names: list[str]) -> str:
        """The statement that returns the tensors of these names."""
        return f"return {self._result(forms.read_form(output.attrs['form']), iter(names))}"

    def _result(self, form: Any, tensors: Any) -> str:
        if not isinstance(form, forms.Container):
            return next(tensors) if form is forms.TENSOR else literal(form) if type(form) is float else repr(form)
        items = [self._result(item, tensors) for item in form.items]
        if form.bracket == "{":
            return "{" + ", ".join(f"{key!r}: {item}" for key, item in zip(form.keys, items)) + "}"
        if form.bracket == "<":
            name = f"Result{len(self.records) or ''}"
            self.records.append(f"{name} = namedtuple({name!r}, {list(form.keys)!r})\n")
            return f"{name}({', '.join(items)})"
        return f"[{', '.join(items)}]" if form.bracket == "[" else f"({', '.join(items)}{',' * (len(items) == 1)})"
