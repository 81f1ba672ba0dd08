"""Writes the parameters of `Network.forward`, and the statements that read and check their sizes."""

import builtins
import keyword
import re
from collections.abc import Mapping
from typing import Any

from arctext import limits
from arctext.graph.shapes import batched
from arctext.ops import BATCH, Node
from arctext.pytorch.codegen.derivations import divided
from arctext.pytorch.codegen.helpers import HELPERS
from arctext.pytorch.codegen.site import formula_source, literal
from arctext.pytorch.codegen.wrapping import WIDTH, laid_out
from arctext.sizes.formulas import Formula
from arctext.sizes.terms import NAME
from arctext.text.labels import shape_text

Path = tuple[Any, ...]

# Sizes and classes start with a capital, so no such name can hide one.
_PLAIN = re.compile(r"[a-z][A-Za-z0-9_]{0,59}")
_GENERATED = re.compile(
    r"self|batch|block|others|named|torch|nn|math|json|namedtuple|(y|w|previous)\d*|(x|input|unused)\d+"
)


class Inputs:
    def __init__(self, nodes: list[Node], fixed_arguments: Mapping[Path, str], is_brief: bool = False) -> None:
        """`is_brief` code leaves it to Python to refuse unknown keywords, and checks named sizes in one statement."""
        self.nodes, self.fixed_arguments = nodes, fixed_arguments
        self.paths: list[Path] = [node.attrs["at"] for node in nodes]
        self.statements: list[str] = []
        self.names: dict[Node, str] = {}
        positional = _positional_parameters({path[0] for path in self.paths if isinstance(path[0], int)})
        heads = dict.fromkeys(path[0] for path in self.paths)
        self.keywords = [head for head in heads if _is_usable(head) and head not in positional]
        for node, (head, *keys) in zip(nodes, self.paths):
            if isinstance(head, int):
                argument = positional[head]
            else:
                argument = head if head in self.keywords else f"named[{head!r}]"
            self.names[node] = argument + "".join(f"[{key!r}]" for key in keys)
        self.parameters = self._parameters(positional, is_brief)
        self.statements.append(f"batch = {self._batch_size()}")
        conditions = "".join(node.attrs["holds"] for node in nodes)
        if not conditions:
            self.statements += [f"check_shape({self.names[node]}, {literal(node.shape)})" for node in nodes]
        elif is_brief:
            self._named_sizes_briefly(conditions.split(","))
        else:
            self._named_sizes(conditions.split(","))

    def _batch_size(self) -> str:
        for node in self.nodes:
            for axis, size in enumerate(node.shape):
                if batched(size):
                    return divided(f"{self.names[node]}.shape[{axis}]", size // BATCH)
        return "1"

    def _parameters(self, positional: list[str], is_brief: bool) -> list[str]:
        """Whatever `forward` would take and not read is checked."""
        plain_paths: set[Path] = {(index,) for index in range(len(positional))}
        if is_brief:
            plain_paths.update((name,) for name in self.keywords)
        if not self.fixed_arguments and set(self.paths) == plain_paths:
            return [*positional, "*", *self.keywords] if self.keywords else positional
        given = f"dict(enumerate([{', '.join([*positional, '*others'])}])) | named"
        if self.keywords:
            given += " | {" + ", ".join(f"{name!r}: {name}" for name in self.keywords) + "}"
        self.statements.append(f"check_arguments({given}, {self._described()!r})")
        return [*positional, "*others", *self.keywords, "**named"]

    def _described(self) -> dict[Path, str | None]:
        described: dict[Path, str | None] = dict.fromkeys(self.paths)
        branches = dict.fromkeys(path[:depth] for path in self.paths for depth in range(1, len(path) + 1))
        for *branch, key in branches:
            if not isinstance(key, int):
                continue
            for earlier in range(min(key, limits.ARGUMENTS)):
                if (*branch, earlier) not in branches:  # something must fill the place
                    described[(*branch, earlier)] = "None"
        return described | dict(self.fixed_arguments)

    def _first_axes(self) -> dict[str, tuple[Node, int]]:
        """By the variable of each named size, the first axis that has it."""
        found: dict[str, tuple[Node, int]] = {}
        for node in self.nodes:
            for axis, size in enumerate(node.shape):
                if isinstance(size, Formula) and NAME.fullmatch(str(size)):
                    found.setdefault(literal(size), (node, axis))
        return found

    def _named_sizes(self, conditions: list[str]) -> None:
        for variable, (node, axis) in self._first_axes().items():
            self.statements.append(f"{variable} = axis_size({self.names[node]}, {axis})")
        for node in self.nodes:
            self.statements.append(f"check_axes({self.names[node]}, {literal(node.shape)}, {shape_text(node.shape)!r})")
        for condition in conditions:
            sizes = ", ".join(f"{name}={formula_source(name)}" for name in dict.fromkeys(NAME.findall(condition)))
            self.statements.append(f"check_sizes({formula_source(condition)}, {condition!r}, {sizes})")

    def _named_sizes_briefly(self, conditions: list[str]) -> None:
        variables = {place: variable for variable, place in self._first_axes().items()}
        for node in dict.fromkeys(node for node, _ in variables):
            targets = [variables.get((node, axis), "_") for axis in range(len(node.shape))]
            if self.statements[-1] == f"batch = {self.names[node]}.shape[0]":
                self.statements.pop()
                targets[0] = "batch"
            comma = "," if len(targets) == 1 else ""
            self.statements.append(f"{', '.join(targets)}{comma} = {self.names[node]}.shape")
        shapes = [f"{self.names[node]}.shape" for node in self.nodes]
        faults = [f"{shape} != {literal(node.shape)}" for shape, node in zip(shapes, self.nodes)]
        faults += [f"not {formula_source(condition)}" for condition in conditions]
        test = f"if {' or '.join(faults)}:"
        if len(test) > WIDTH:
            test = f"if any([{', '.join(faults)}]):"
        sizes = " and ".join(shape_text(node.shape) for node in self.nodes)
        message = f"this network takes a batch of inputs of size {sizes}, with {', '.join(conditions)}, not "
        raising = laid_out(f"raise ValueError({message!r} + str([{', '.join(shapes)}]))", WIDTH - 4)
        self.statements += [test, "    " + raising.replace("\n", "\n    ")]


def _is_usable(key: int | str) -> bool:
    """Whether an input's keyword, which is the user's text, can be a parameter that hides nothing."""
    if not isinstance(key, str) or not _PLAIN.fullmatch(key) or keyword.iskeyword(key):
        return False
    is_builtin = hasattr(builtins, key) and key != "input"
    return not (_GENERATED.fullmatch(key) or key in HELPERS or is_builtin)


def _positional_parameters(used: set[int]) -> list[str]:
    """Their names, up to the last that holds an input."""
    if used == {0}:
        return ["x"]
    count = max(used, default=-1) + 1
    return [f"x{position}" if position in used else f"unused{position}" for position in range(count)]
