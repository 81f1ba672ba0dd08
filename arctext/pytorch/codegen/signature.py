"""Chooses a block class's arguments, and derives its other numbers from them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

from arctext.pytorch.codegen.axis_kinds import CHANNELS, HEAD_WIDTH, HEADS, POSITIONS, UNKNOWN
from arctext.pytorch.codegen.derivations import Column, Derivation, derivations
from arctext.pytorch.codegen.templates import RATE, SIZE, START, WIDTH

CHANNEL_AXES = ("channels", "dim")  # the other axes of a block's input count positions
_TRIED = 12  # a number is derived from so many of the first arguments, or of the latest
_SIZE_HINTS = (WIDTH, SIZE, "groups", "bound", "length", "heads")
# Besides sizes, and numbers of one hint: the hint of a number, and that of an argument that it may be derived from.
_FOLLOWS = {("padding", "kernel_size"), ("padding", "dilation"), ("kernel_size", "stride"), ("stride", "kernel_size")}


class Number(NamedTuple):
    """One number of a class's code."""

    column: Column
    hint: str
    kind: str = UNKNOWN  # of the axis whose size it is


@dataclass
class Argument:
    name: str
    column: Column
    hint: str
    kind: str = UNKNOWN
    required: bool = False
    stored: bool = False  # `forward` reads it

    def order(self) -> tuple[bool, bool]:
        """The widths come first, since they are given by position, and then the heads."""
        return not self.required, self.hint == "heads"

    @cached_property
    def default(self) -> Any:
        """The commonest value; a switch is off, and a rate or a shift zero."""
        if self.hint == "values":  # a table is defined after the class
            return None
        values = [value for value in self.column if value is not None]
        if all(type(value) is bool for value in values) or (self.hint == "switch" and 0 in values):
            return type(values[0])()
        return Counter(values).most_common(1)[0][0]


class _Term(NamedTuple):
    """Something that a number may be derived from."""

    column: Column
    kind: str
    use: Callable[[], str]  # makes it available, and returns its source


@dataclass
class Signature:
    taken: set[str]  # the names of the class's layers, arguments and variables
    axes: dict[str, Column] = field(default_factory=dict)  # the sizes of the block's input, which `forward` can read
    heads: Column | None = None  # of its attention
    arguments: list[Argument] = field(default_factory=list)
    locals: dict[str, str] = field(default_factory=dict)  # the sizes that `forward` computes first, by source
    numbers: dict[str, int] = field(default_factory=dict)  # the last that each name was given
    used_axes: set[str] = field(default_factory=set)

    def source(self, number: Number, in_forward: bool, used: set[Derivation], name: str = "") -> str:
        """An expression with these values: a literal, a formula, or else a new argument, preferably of this `name`.

        `used` has the statement's other formulas, so that a square's two sides differ.
        """
        column, hint, kind = number
        literals = {repr(value) for value in column if value is not None}
        varies = len(literals) > 1
        is_size = hint in (WIDTH, SIZE, "groups", "bound") and not literals <= {"1", "2"}
        is_size = is_size or (hint == SIZE and kind == HEADS)
        if not varies and not is_size:
            return literals.pop()
        terms = self._terms(number, in_forward, varies)
        found = list(derivations(column, {key: term.column for key, term in terms.items()}, hint, varies))
        found = [formula for formula in found if _holds(number, [terms[key].kind for key in formula.names], varies)]
        fresh = [formula for formula in found if formula not in used or formula.names[0].startswith("self.")]
        may_be_literal = not varies and hint != WIDTH
        if may_be_literal and not fresh:
            return literals.pop()
        if not found:
            argument = self._add(hint if hint == SIZE else name or hint, column, hint, kind)
            return self._read(argument, in_forward)
        formula = (fresh or found)[0]
        used.add(formula)
        source = formula.pattern.format(*[terms[key].use() for key in formula.names])
        if in_forward and hint == SIZE and len(formula.names) > 1:
            return self._local(formula, source)
        return source

    def condition(self, present: tuple[bool, ...], name: str) -> Callable[[bool], str]:
        """The test for a statement that only some blocks have, as `__init__` or as `forward` writes it."""
        absent = tuple(not has for has in present)
        for argument in self.arguments:
            if argument.hint == "switch" and _truths(argument.column) == present:
                return partial(self._read, argument)
            if argument.hint == "switch" and _truths(argument.column) == absent:
                return partial(self._read, argument, prefix="not ")
        for argument in self.arguments:  # a rate or a shift that is zero in just those blocks becomes the switch
            is_number = all(type(value) in (int, float) for value in argument.column if value is not None)
            if is_number and argument.hint in (RATE, "shift") and _truths(argument.column) == present:
                zero = type(next(filter(None, argument.column)))()
                argument.column = tuple(value or zero for value in argument.column)
                argument.hint = "switch"
                return partial(self._read, argument)
        return partial(self._read, self._add(name, present, "switch"))

    def _terms(self, number: Number, in_forward: bool, varies: bool) -> dict[str, _Term]:
        """What a number may be derived from, by name. An argument's name starts with `self.`."""
        terms: dict[str, _Term] = {}
        hint = number.hint
        may_count_heads = hint == START or number.kind == HEAD_WIDTH or (hint == SIZE and number.kind != CHANNELS)
        if self.heads and may_count_heads:
            terms["heads"] = _Term(self.heads, HEADS, partial(self._read_heads, self.heads, in_forward))
        if in_forward and hint in (SIZE, "bound"):
            for name in reversed(self.axes):
                kind = CHANNELS if name in CHANNEL_AXES else POSITIONS
                terms[name] = _Term(self.axes[name], kind, partial(self._read_axis, name))
        for argument in self.arguments[:_TRIED] + self.arguments[_TRIED:][-_TRIED:]:
            if _may_follow(hint, argument.hint) and (varies or argument.hint == WIDTH):
                use = partial(self._read, argument, in_forward)
                terms[f"self.{argument.name}"] = _Term(argument.column, argument.kind, use)
        return terms

    def _unique(self, name: str) -> str:
        unique = name
        while unique in self.taken:
            self.numbers[name] = self.numbers.get(name, 1) + 1
            unique = f"{name}{self.numbers[name]}"
        self.taken.add(unique)
        return unique

    def _add(self, name: str, column: Column, hint: str, kind: str = UNKNOWN) -> Argument:
        required = hint in (WIDTH, "heads") and None not in column
        argument = Argument(self._unique(name), column, hint, kind, required)
        self.arguments.append(argument)
        return argument

    def _local(self, formula: Derivation, source: str) -> str:
        """The variable of `forward` that holds a formula's value."""
        if source not in self.locals:
            stem = "parts"
            if "heads" in formula.names:
                stem = "head_dim"
            elif formula.pattern == "{} * {}":
                stem = "area"
            self.locals[source] = self._unique(stem)
        return self.locals[source]

    def _read(self, argument: Argument, in_forward: bool, prefix: str = "") -> str:
        if not in_forward:
            return prefix + argument.name
        argument.stored = True
        return f"{prefix}self.{argument.name}"

    def _read_heads(self, column: Column, in_forward: bool) -> str:
        known = next((argument for argument in self.arguments if argument.hint == "heads"), None)
        return self._read(known or self._add("heads", column, "heads", HEADS), in_forward)

    def _read_axis(self, name: str) -> str:
        self.used_axes.add(name)
        return name


def _holds(number: Number, kinds: list[str], varies: bool) -> bool:
    """Whether a formula over terms of these kinds stays true at other widths."""
    if number.hint not in _SIZE_HINTS:
        return True
    if number.kind == HEAD_WIDTH:
        return kinds in ([CHANNELS, HEADS], [HEAD_WIDTH])
    if number.kind == UNKNOWN or UNKNOWN in kinds:  # then the blocks' other sizes are the only evidence
        return varies
    if number.kind == CHANNELS and varies:
        return POSITIONS not in kinds
    return set(kinds) == {number.kind}


def _truths(column: Column) -> tuple[bool, ...]:
    return tuple(map(bool, column))


def _may_follow(hint: str, argument_hint: str) -> bool:
    are_sizes = (hint in _SIZE_HINTS or hint == START) and argument_hint in _SIZE_HINTS
    return are_sizes or hint == argument_hint or (hint, argument_hint) in _FOLLOWS
