"""Writes an architecture as the source of a PyTorch module. `build` runs this same source."""

import ast
import heapq
import re
import textwrap
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any

from arctext import limits
from arctext.architecture import Architecture
from arctext.graph.shapes import batched
from arctext.ops import BATCH, INPUT, OUTPUT, Node, forms
from arctext.pytorch.codegen import write_elementwise, write_endpoints, write_layers, write_movement, write_reductions  # noqa: F401
from arctext.pytorch.codegen.derivations import divided
from arctext.pytorch.codegen.initialisation import dependent_values
from arctext.pytorch.codegen.precision import Precision
from arctext.pytorch.codegen.site import formula_source, literal, tuple_source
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
        changes_size = not node.inputs or node.inputs[0].shape != node.shape
        if changes_size and len(statements[index] + comment) <= WIDTH:
            statements[index] += comment
        if last_read <= index and len(node.users) > 1:
            statements[index] += "\n"
        last_read = max(last_read, *[position.get(user, len(statements)) for user in node.users])


class _Variables:
    """Hands out `y`, `y1`, `y2` and so on. One is reused once its value is dead, which also frees the tensor."""

    def __init__(self, nodes: list[Node]) -> None:
        self.uses_left = {node: len(node.users) for node in nodes}
        self.numbers: dict[Node, int] = {}
        self.free: list[int] = []  # a heap
        self.count = 0

    def assign(self, node: Node) -> str:
        """The variable for a node's result: preferably that of an operand whose last use this is."""
        dead = []
        for operand in node.inputs:
            self.uses_left[operand] -= 1
            if not self.uses_left[operand] and operand in self.numbers:
                dead.append(self.numbers[operand])
        if dead:
            number, *others = sorted(dead)
            for other in others:
                heapq.heappush(self.free, other)
        elif self.free:
            number = heapq.heappop(self.free)
        else:
            number = self.count
            self.count += 1
        self.numbers[node] = number
        return f"y{number}" if number else "y"


class FlatWriter:
    """Writes one statement a node."""

    def __init__(self, nodes: list[Node], fixed_arguments: Mapping[tuple[Any, ...], str]) -> None:
        self.fixed_arguments = fixed_arguments
        self.setup: list[str] = []
        self.records: list[str] = []  # the named tuples that the result needs
        self.statements: list[str] = []
        self.written: list[tuple[int, Node]] = []  # which statement computes which node
        self.names: dict[Node, str] = {}
        self.parameters = self._inputs([node for node in nodes if node.op is INPUT])
        variables, precision = _Variables(nodes), Precision(nodes)
        for node in nodes:
            operands = [self.names[x] for x in node.inputs]
            if node.op is OUTPUT:
                self.statements.append(self.returned(node, precision.operands(node, operands)))
            elif node.op is not INPUT:
                expression = precision.expression(node, operands, self.setup)
                if expression == f"self.{node.name}":  # a parameter or a buffer needs no statement
                    self.names[node] = expression
                    continue
                self.names[node] = variables.assign(node)
                self.written.append((len(self.statements), node))
                self.statements.append(f"{self.names[node]} = {expression}")
        self.setup += dependent_values(nodes)

    def _inputs(self, inputs: list[Node]) -> list[str]:
        """Names the inputs, checks their shapes, and returns the parameters of `forward`."""
        paths = [node.attrs["at"] for node in inputs]
        parameters = _positional_parameters({path[0] for path in paths if isinstance(path[0], int)})
        for node, (head, *keys) in zip(inputs, paths):
            argument = parameters[head] if isinstance(head, int) else f"named[{head!r}]"
            self.names[node] = argument + "".join(f"[{key!r}]" for key in keys)
        parameters += self._other_arguments(paths, parameters)
        self.statements.append(f"batch = {self._batch_size(inputs)}")
        conditions = "".join(node.attrs["holds"] for node in inputs)
        if conditions:
            self._named_sizes(inputs, conditions.split(","))
        else:
            self.statements += [f"check_shape({self.names[node]}, {literal(node.shape)})" for node in inputs]
        return parameters

    def _batch_size(self, inputs: list[Node]) -> str:
        for node in inputs:
            for axis, size in enumerate(node.shape):
                if batched(size):
                    return divided(f"{self.names[node]}.shape[{axis}]", size // BATCH)
        return "1"

    def _other_arguments(self, paths: list[tuple[Any, ...]], positional: list[str]) -> list[str]:
        """Checks whatever `forward` would take and not read, and returns the further parameters that it needs."""
        if not self.fixed_arguments and set(paths) == {(index,) for index in range(len(paths))}:
            return []
        described: dict[tuple[Any, ...], str | None] = dict.fromkeys(paths)
        branches = dict.fromkeys(path[:depth] for path in paths for depth in range(1, len(path) + 1))
        for *branch, key in branches:
            if not isinstance(key, int):
                continue
            for earlier in range(min(key, limits.ARGUMENTS)):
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

    def _result(self, form: Any, tensors: Iterator[str]) -> str:
        if form is forms.TENSOR:
            return next(tensors)
        if not isinstance(form, forms.Container):
            return literal(form) if type(form) is float else repr(form)
        items = [self._result(item, tensors) for item in form.items]
        if form.bracket == "{":
            return "{" + ", ".join(f"{key!r}: {item}" for key, item in zip(form.keys, items)) + "}"
        if form.bracket == "<":
            name = f"Result{len(self.records) or ''}"
            self.records.append(f"{name} = namedtuple({name!r}, {list(form.keys)!r})\n")
            return f"{name}({', '.join(items)})"
        if form.bracket == "[":
            return f"[{', '.join(items)}]"
        return tuple_source(items)


def _positional_parameters(used: set[int]) -> list[str]:
    """Their names, up to the last that holds an input."""
    if used == {0}:
        return ["x"]
    count = max(used, default=-1) + 1
    return [f"x{position}" if position in used else f"unused{position}" for position in range(count)]
