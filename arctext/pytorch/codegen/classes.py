"""Writes one class for the blocks whose statements are nearly the same.

The class's statements are a supersequence of each block's, so its switches select exactly that block's own.
"""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from arctext import ops
from arctext.graph.shapes import Shape, batched
from arctext.ops import BATCH, Node
from arctext.pytorch.codegen.drafts import Draft, Statement
from arctext.pytorch.codegen.methods import Line, filled, joined, written
from arctext.pytorch.codegen.program import LIKE
from arctext.pytorch.codegen.signature import Column, Signature
from arctext.pytorch.codegen.templates import SIZE, WIDTH
from arctext.pytorch.codegen.wrapping import laid_out
from arctext.stages.tree import Stage
from arctext.text.labels import shape_text

Lines = Sequence[str]
Form = tuple[str, str, str]

_SHARED = 0.6  # of its statements, a block must have so many in common with a class to join it
_MOST_SWITCHES = 6
_LONGEST_MERGED = 400  # statements
_SWITCH_NAMES = {"add": "residual", "roll": "shifted", "shortcut": "has_shortcut"}
_RESERVED = ("x", "i", "batch", "block", "like", "table", "torch", "nn", "self", "training", "written", "type")


@dataclass
class Family:
    """Blocks that share a class. Each slot is a statement of the class, by the forms of block that have it."""

    slots: list[tuple[Form, dict[int, int]]]  # with the statement's place in each form that has it
    forms: list[list[Draft]] = field(default_factory=list)

    @classmethod
    def of(cls, drafts: list[Draft]) -> "Family":
        return cls([(x.form, {0: place}) for place, x in enumerate(drafts[0].statements)], [drafts])

    def admit(self, drafts: list[Draft]) -> bool:
        """Adds the blocks of one more form, unless the class would need too many switches."""
        ours, theirs = [form for form, _ in self.slots], [x.form for x in drafts[0].statements]
        if max(len(ours), len(theirs)) > _LONGEST_MERGED:
            return False
        slots, number = [], len(self.forms)
        for tag, start, stop, first, last in SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes():
            if tag == "equal":
                slots += [(x, has | {number: at}) for at, (x, has) in enumerate(self.slots[start:stop], first)]
            else:
                slots += self.slots[start:stop] + [(theirs[at], {number: at}) for at in range(first, last)]
        shared = sum(len(has) > 1 and number in has for _, has in slots)
        if shared < _SHARED * len(theirs) or len({tuple(has) for _, has in slots}) > _MOST_SWITCHES + 1:
            return False
        self.slots, self.forms = slots, [*self.forms, drafts]
        return True


class ClassWriter:
    """A class for a family. Without `shapes`, which are those of the blocks' inputs, it keeps every number as it is."""

    def __init__(self, family: Family, shapes: dict[Draft, Shape]) -> None:
        self.drafts = [draft for drafts in family.forms for draft in drafts]
        self.shapes = [shapes[draft] for draft in self.drafts] if shapes else []
        self.rows: list[list[Statement | None]] = [
            [x.statements[has[form]] if form in has else None for form, xs in enumerate(family.forms) for x in xs]
            for _, has in family.slots
        ]
        self.firsts = [next(filter(None, row)) for row in self.rows]
        self.attributes = self._attributes()
        heads = tuple(draft.roles.heads for draft in self.drafts)
        self.signature = Signature(
            {*self.attributes, *_RESERVED}, heads=heads if all(heads) and heads != (1,) else None
        )
        self.setup: list[Line] = []
        self.forward: list[Line] = []
        self._write()

    def _attributes(self) -> list[str]:
        """Layers of one role are numbered. Those without weights or arguments that vary are made once."""
        keys: list[object] = []
        for index, (first, row) in enumerate(zip(self.firsts, self.rows)):
            is_plain = isinstance(first.part, Node) and bool(first.part.inputs) and not first.part.op.slots
            values = tuple(x and x.template.values for x in row)
            keys.append((first.stem, first.template.setup, values) if is_plain else index)
        stems = {key: first.stem for key, first in zip(keys, self.firsts) if first.template.setup}
        totals, seen, names = Counter(stems.values()), Counter[str](), {}
        for key, stem in stems.items():
            seen[stem] += 1
            names[key] = f"{stem}{seen[stem]}" if totals[stem] > 1 else "blocks" if stem == "stage" else stem
        return [names.get(key, "") for key in keys]

    def _write(self) -> None:
        sources = self._sources() if self.shapes else [_literals(first) for first in self.firsts]
        tests, made, size = {}, set(), ""
        for first, row, attribute, blanks in zip(self.firsts, self.rows, self.attributes, sources):
            present, part = tuple(x is not None for x in row), first.part
            if not all(present) and present not in tests:
                tests[present] = self.signature.condition(present, self._switch_name(present))
            test = tests.get(present, lambda in_forward: "")
            if attribute and attribute not in made:
                made.add(attribute)
                self.setup += [Line(x, test(False)) for x in filled(first.template.setup, blanks, attribute)]
            node = part.blocks[-1].exit if isinstance(part, Stage) else part
            is_layer = isinstance(part, Stage) or bool(part and part.op.macs)
            for statement in filled(first.template.forward, blanks, attribute):
                nests = isinstance(part, Stage) or bool(part and part.inputs and "(" in first.template.forward[:30])
                method = isinstance(part, Node) and part.op in (ops.RESHAPE, ops.PERMUTE, ops.EXPAND)
                self.forward.append(Line(statement, test(True), is_layer, nests and not method))
            if node and not self.shapes and node in self.drafts[0].flow.live and shape_text(node.shape) != size:
                self.forward[-1].size = size = shape_text(node.shape)

    def _switch_name(self, present: tuple[bool, ...]) -> str:
        firsts = [first for first, row in zip(self.firsts, self.rows) if tuple(map(bool, row)) == present]
        stems = [first.stem.partition("_")[0] for first in firsts]
        known = [name for stem, name in _SWITCH_NAMES.items() if stem in stems and (stem != "add" or len(stems) < 3)]
        return known[-1] if known else f"has_{next((x.stem for x in firsts if x.template.setup), stems[0]) or 'step'}"

    def _sources(self) -> list[dict[str, str]]:
        """The source of every blank. Widths come first and reshapes last, so that the latter follow from the former."""
        blanks = [
            (index, at, hint, tuple(x and x.template.values[at] for x in row))
            for index, (first, row) in enumerate(zip(self.firsts, self.rows))
            for at, hint in reversed(list(enumerate(first.template.hints)))
        ]
        widths = [x[3] for x in sorted(blanks, key=lambda blank: blank[:2]) if x[2] == WIDTH]
        self.signature.axes = self._axes(widths[:1])
        width_names = self._width_names(widths)
        sources: list[dict[str, str]] = [{} for _ in self.rows]
        used: list[set[str]] = [set() for _ in self.rows]
        blanks.sort(key=lambda x: (x[2] != WIDTH, x[2] == SIZE, x[0], x[1] if x[2] != SIZE else 0))
        for index, at, hint, column in blanks:
            in_forward = f"_{at}" not in _names(self.firsts[index].template.setup)
            name = width_names.get(column, "hidden") if hint == WIDTH else ""
            hints = self.firsts[index].template.hints
            if hint == SIZE and self.signature.heads and at == len(hints) - 1 and hints.count(SIZE) > 3:
                name = "head_dim" if self.firsts[index].stem == "reshape" else ""
            seen = used[index] if hint == SIZE else set()
            sources[index][f"_{at}"] = self.signature.source(column, hint, in_forward, seen, name)
        return sources

    def _width_names(self, widths: list[Column]) -> dict[Column, str]:
        """The first width is the input's, and the last that every block has is the output's."""
        outputs = [x for x in widths if None not in x][-1:]
        is_sequence = self.signature.heads or any(first.stem in ("fc", "proj") for first in self.firsts)
        first = "dim" if is_sequence else "channels" if widths[:1] == outputs else "in_channels"
        return dict.fromkeys(outputs, "out_channels") | dict.fromkeys(widths[:1], first)

    def _axes(self, widths: list[Column]) -> dict[str, Column]:
        """Names the axes after the batch of an image or a sequence. Its channels are as many as the first layer's."""
        if self.drafts[0].context.sizes:
            return {}
        if {shape[0] for shape in self.shapes} != {BATCH} or {len(shape) for shape in self.shapes} not in ({3}, {4}):
            return {}
        columns = list(zip(*self.shapes))[1:]
        names = ["height", "width"] if len(columns) == 3 else ["tokens"]
        is_first = columns[:1] == widths if columns[0] != columns[-1] else len(columns) == 3
        return dict(
            zip(["channels", *names] if is_first or (len(names) > 1 and not widths) else [*names, "dim"], columns)
        )

    def _sizes(self, body: str) -> list[str]:
        """The statement with which `forward` reads the sizes that it needs."""
        signature, has_batch = self.signature, "batch" in _names(body)
        if signature.used_axes:
            names = [name if name in signature.used_axes else "_" for name in signature.axes]
            return [f"{', '.join(['batch' if has_batch else '_', *names])} = x.shape"]
        if not has_batch or self.drafts[0].context.sizes:
            return []
        axes = tuple(next(axis for axis, size in enumerate(shape) if batched(size)) for shape in self.shapes)
        multiples = tuple(shape[axis] // BATCH for shape, axis in zip(self.shapes, axes))
        axis, by = (
            signature.source(x, name, True, set()) for x, name in ((axes, "batch_axis"), (multiples, "windows"))
        )
        return [f"batch = x.shape[{axis}]" + f" // {by}" * (by != "1")]

    def source(self, name: str, parameters: list[str], before: Lines = (), after: Lines = (), last: Lines = ()) -> str:
        """`before` and `after` are further statements of `forward`, and `last` those of `__init__`."""
        derived = [f"{name} = {source}" for source, name in self.signature.locals.items()]
        body = "\n".join([*before, *written(joined(self.forward, _names(" ".join(after)))), *after])
        body = "\n".join([*self._sizes(body), *derived, body]) if self.shapes else body
        arguments = sorted(self.signature.arguments, key=lambda x: (not x.required, x.hint == "heads"))
        declared = [x.name if x.required else f"{x.name}={x.default!r}" for x in arguments]
        stored = [x.name for x in arguments if x.stored]
        setup = ["super().__init__()"]
        for names in (stored[at : at + 3] for at in range(0, len(stored), 3)):
            setup.append(f"{', '.join(f'self.{x}' for x in names)} = {', '.join(names)}")
        setup += [*written(self.setup), *last]
        if "self.like" in body:
            setup.append(LIKE)
        methods = []
        for method, names, lines in ("__init__", declared, "\n".join(setup)), ("forward", parameters, body):
            head = laid_out(f"{method}({', '.join(['self', *names])}):", 108).replace("\n", "\n" + " " * 8)
            methods.append(f"    def {head}\n{textwrap.indent(lines, ' ' * 8)}\n")
        return f"class {name}(nn.Module):\n" + "\n".join(methods)


def _literals(statement: Statement) -> dict[str, str]:
    return {f"_{at}": repr(value) for at, value in enumerate(statement.template.values)}


def _names(source: str) -> set[str]:
    return set(re.findall(r"(?<![\w.])\w+", source))
