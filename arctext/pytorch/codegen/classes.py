"""Writes the class for a family of blocks."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import count
from typing import NamedTuple

from arctext import ops
from arctext.graph.shapes import batched
from arctext.ops import BATCH, Node
from arctext.pytorch.codegen.authors_names import authors_names
from arctext.pytorch.codegen.axis_kinds import CHANNELS, HEAD_WIDTH, POSITIONS, UNKNOWN, Kinds
from arctext.pytorch.codegen.derivations import Column, Derivation, divided
from arctext.pytorch.codegen.drafts import Draft, Statement
from arctext.pytorch.codegen.families import Family, Row
from arctext.pytorch.codegen.methods import Line, filled, joined, written
from arctext.pytorch.codegen.program import LIKE
from arctext.pytorch.codegen.signature import CHANNEL_AXES, Argument, Number, Signature
from arctext.pytorch.codegen.templates import SIZE, WIDTH
from arctext.pytorch.codegen.wrapping import laid_out
from arctext.stages.tree import Stage
from arctext.text.labels import shape_text

Lines = Sequence[str]

_RESERVED = ("x", "i", "batch", "block", "like", "table", "torch", "nn", "self", "training", "written", "type")
_KIND_NAMES = {POSITIONS: "positions", HEAD_WIDTH: "head_dim"}


class _Blank(NamedTuple):
    """One number in the class's code."""

    row: int
    position: int  # among the blanks of that statement
    hint: str
    column: Column
    kind: str  # of the axis whose size it is

    def order(self) -> tuple[int, int, int]:
        """Widths come first and a reshape's sizes last, from its last axis back, so the latter follow the former."""
        if self.hint == SIZE:
            return 2, self.row, -self.position
        return 0 if self.hint == WIDTH else 1, self.row, self.position


class ClassWriter:
    """A class for a family. Without `entries`, which are the blocks' inputs, it keeps every number as it is."""

    def __init__(self, family: Family, entries: dict[Draft, Node]) -> None:
        self.drafts = family.drafts()
        self.context = self.drafts[0].context
        self.entries = [entries[draft] for draft in self.drafts] if entries else []
        self.shapes = [entry.shape for entry in self.entries]
        self.rows = family.rows()
        self.statements = [next(filter(None, row)) for row in self.rows]  # one that stands for each row
        self.attributes = self._attributes()
        self.signature = Signature({*self.attributes, *_RESERVED})
        heads = tuple(draft.roles.heads for draft in self.drafts)
        if all(heads) and heads != (1,):
            self.signature.heads = heads
        self.setup: list[Line] = []
        self.forward: list[Line] = []
        self._write()

    def source(self, name: str, parameters: list[str], before: Lines = (), after: Lines = (), last: Lines = ()) -> str:
        """`before` and `after` are further statements of `forward`, and `last` those of `__init__`."""
        lines = joined(self.forward, kept=_names(" ".join(after)))
        body = "\n".join([*before, *written(lines), *after])
        if self.shapes:
            derived = [f"{local} = {source}" for source, local in self.signature.locals.items()]
            body = "\n".join([*self._sizes(body), *derived, body])
        arguments = sorted(self.signature.arguments, key=Argument.order)
        declared = [x.name if x.required else f"{x.name}={x.default!r}" for x in arguments]
        stored = _storing([argument.name for argument in arguments if argument.stored])
        setup = ["super().__init__()", *stored, *written(self.setup), *last]
        if "self.like" in body:
            setup.append(LIKE)
        methods = _method("__init__", declared, "\n".join(setup)), _method("forward", parameters, body)
        return f"class {name}(nn.Module):\n" + "\n".join(methods)

    def _attributes(self) -> list[str]:
        """The name of each row's layer, if it has one: the authors', or else its role. Those of one are numbered."""
        keys = [_layer_key(index, self.statements[index], row) for index, row in enumerate(self.rows)]
        stems = {key: statement.stem for key, statement in zip(keys, self.statements) if statement.template.setup}
        parts = {key: [x.part for x in row if x and x.part] for key, row in zip(keys, self.rows) if key in stems}
        names = authors_names(parts)
        taken = set(names.values())
        stems = {key: stem for key, stem in stems.items() if key not in names}
        totals = Counter(stems.values())
        seen: Counter[str] = Counter()
        for key, stem in stems.items():
            name = "blocks" if stem == "stage" else stem
            if totals[stem] > 1 or name in taken:
                seen[stem] = next(number for number in count(seen[stem] + 1) if f"{stem}{number}" not in taken)
                name = f"{stem}{seen[stem]}"
            names[key] = name
        return [names.get(key, "") for key in keys]

    def _write(self) -> None:
        sources = self._sources() if self.shapes else [_literals(statement) for statement in self.statements]
        every_block = (True,) * len(self.drafts)
        conditions: dict[tuple[bool, ...], Callable[[bool], str]] = {every_block: lambda in_forward: ""}
        defined = set()
        last_size = ""
        for statement, row, attribute, blanks in zip(self.statements, self.rows, self.attributes, sources):
            present = _presence(row)
            if present not in conditions:
                conditions[present] = self.signature.condition(present, self._switch_name(present))
            condition = conditions[present]
            if attribute and attribute not in defined:
                defined.add(attribute)
                for code in filled(statement.template.setup, blanks, attribute):
                    self.setup.append(Line(code, condition(False)))
            for code in filled(statement.template.forward, blanks, attribute):
                self.forward.append(Line(code, condition(True), _is_layer(statement), _nests(statement)))
            size = self._size_comment(statement)
            if size and size != last_size:
                self.forward[-1].size = last_size = size

    def _size_comment(self, statement: Statement) -> str:
        """The size of its result. Only outside the blocks is there a single one."""
        part = statement.part
        node = part.blocks[-1].exit if isinstance(part, Stage) else part
        if self.shapes or node is None or node not in self.context.flow.live:
            return ""
        return shape_text(node.shape)

    def _switch_name(self, present: tuple[bool, ...]) -> str:
        """Named for the statements that just these blocks have."""
        switched = [statement for statement, row in zip(self.statements, self.rows) if _presence(row) == present]
        stems = [statement.stem.partition("_")[0] for statement in switched]
        if "shortcut" in stems:
            return "has_shortcut"
        if "roll" in stems:
            return "shifted"
        if "add" in stems and len(stems) < 3:
            return "residual"
        first_layer = next((statement.stem for statement in switched if statement.template.setup), stems[0])
        return f"has_{first_layer or 'step'}"

    def _blanks(self) -> list[_Blank]:
        position_axes = [axis for axis, name in enumerate(self.signature.axes, 1) if name not in CHANNEL_AXES]
        kinds = [
            Kinds(self.context.axes, entry, position_axes, draft.roles.attention)
            for draft, entry in zip(self.drafts, self.entries)
        ]
        blanks = []
        for index, (statement, row) in enumerate(zip(self.statements, self.rows)):
            found = [_blank_kinds(own, own_kinds) for own, own_kinds in zip(row, kinds) if own]
            for position, hint in enumerate(statement.template.hints):
                column = tuple(own.template.values[position] if own else None for own in row)
                known = {own[position] for own in found} - {UNKNOWN}
                blanks.append(_Blank(index, position, hint, column, known.pop() if len(known) == 1 else UNKNOWN))
        return sorted(blanks, key=_Blank.order)

    def _sources(self) -> list[dict[str, str]]:
        """For each row, the source of every blank."""
        self.signature.axes = self._axes()
        blanks = self._blanks()
        widths = [blank.column for blank in blanks if blank.hint == WIDTH and blank.kind not in (POSITIONS, HEAD_WIDTH)]
        width_names = self._width_names(widths)
        sources: list[dict[str, str]] = [{} for _ in self.rows]
        used_for_sizes: list[set[Derivation]] = [set() for _ in self.rows]
        for blank in blanks:
            placeholder = f"_{blank.position}"
            in_forward = placeholder not in _names(self.statements[blank.row].template.setup)
            name = ""
            if blank.hint == WIDTH:
                name = _KIND_NAMES.get(blank.kind) or width_names.get(blank.column, "hidden")
            used = used_for_sizes[blank.row] if blank.hint == SIZE else set()
            number = Number(blank.column, blank.hint, blank.kind)
            sources[blank.row][placeholder] = self.signature.source(number, in_forward, used, name)
        return sources

    def _width_names(self, widths: list[Column]) -> dict[Column, str]:
        """The first width is the input's, and the last that every block has is the output's."""
        if not widths:
            return {}
        names = {}
        complete = [column for column in widths if None not in column]
        if complete:
            names[complete[-1]] = "out_channels"
        is_sequence = self.signature.heads or any(statement.stem in ("fc", "proj") for statement in self.statements)
        if is_sequence:
            names[widths[0]] = "dim"
        elif widths[0] in names:
            names[widths[0]] = "channels"
        else:
            names[widths[0]] = "in_channels"
        return names

    def _axes(self) -> dict[str, Column]:
        """Names the axes after the batch of an image or a sequence."""
        ranks = {len(shape) for shape in self.shapes}
        if self.context.sizes or any(shape[0] != BATCH for shape in self.shapes) or ranks not in ({3}, {4}):
            return {}
        columns = list(zip(*self.shapes))[1:]
        is_image = ranks == {4}
        has_channels_first = self._has_channels_first(is_image)
        positions = ["height", "width"] if is_image else ["tokens"]
        names = ["channels", *positions] if has_channels_first else [*positions, "dim"]
        return dict(zip(names, columns))

    def _has_channels_first(self, is_image: bool) -> bool:
        """The channels are the end along which weights vary. If they vary along both or neither, custom decides."""
        axes, entry = self.context.axes, self.entries[0]
        first, last = (not axes.learned.isdisjoint(axes.factors(entry, axis) - axes.sides) for axis in (1, -1))
        return is_image if first == last else first

    def _sizes(self, body: str) -> list[str]:
        """The statement with which `forward` reads the sizes that it needs."""
        signature, has_batch = self.signature, "batch" in _names(body)
        if signature.used_axes:
            names = ["batch" if has_batch else "_"]
            names += [name if name in signature.used_axes else "_" for name in signature.axes]
            return [f"{', '.join(names)} = x.shape"]
        if not has_batch or self.context.sizes:
            return []
        axes = tuple(next(axis for axis, size in enumerate(shape) if batched(size)) for shape in self.shapes)
        multiples = tuple(shape[axis] // BATCH for shape, axis in zip(self.shapes, axes))
        axis = signature.source(Number(axes, "batch_axis"), in_forward=True, used=set())
        windows = signature.source(Number(multiples, "windows"), in_forward=True, used=set())
        return [divided(f"batch = x.shape[{axis}]", windows)]


def _blank_kinds(statement: Statement, kinds: Kinds) -> list[str]:
    if isinstance(statement.part, Node):
        return kinds.of_blanks(statement.part, statement.template)
    return [CHANNELS if hint == WIDTH else UNKNOWN for hint in statement.template.hints]


def _presence(row: Row) -> tuple[bool, ...]:
    """Which blocks have the statement."""
    return tuple(statement is not None for statement in row)


def _layer_key(index: int, statement: Statement, row: Row) -> Hashable:
    """Rows of one key share a layer: those without weights, whose arguments are the same in each block."""
    part = statement.part
    if isinstance(part, Node) and part.inputs and not part.op.slots:
        values = tuple(own.template.values if own else None for own in row)
        return statement.stem, statement.template.setup, values
    return index


def _is_layer(statement: Statement) -> bool:
    part = statement.part
    return isinstance(part, Stage) or bool(part and part.op.macs)


def _nests(statement: Statement) -> bool:
    """Whether it is a call that would put brackets around the statement before it, unlike a chained method."""
    part = statement.part
    if isinstance(part, Stage):
        return True
    if part is None or not part.inputs or part.op in (ops.RESHAPE, ops.PERMUTE, ops.EXPAND):
        return False
    return "(" in statement.template.forward[:30]


def _storing(names: list[str]) -> list[str]:
    """The statements that keep arguments for `forward`, three to a line."""
    lines = []
    for start in range(0, len(names), 3):
        some = names[start : start + 3]
        attributes = [f"self.{name}" for name in some]
        lines.append(f"{', '.join(attributes)} = {', '.join(some)}")
    return lines


def _method(name: str, parameters: list[str], body: str) -> str:
    indent = " " * 8
    head = laid_out(f"{name}({', '.join(['self', *parameters])}):", 108).replace("\n", "\n" + indent)
    return f"    def {head}\n{textwrap.indent(body, indent)}\n"


def _literals(statement: Statement) -> dict[str, str]:
    return {f"_{at}": repr(value) for at, value in enumerate(statement.template.values)}


def _names(source: str) -> set[str]:
    return set(re.findall(r"(?<![\w.])\w+", source))
