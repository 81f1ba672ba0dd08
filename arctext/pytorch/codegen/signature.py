"""Chooses a block class's arguments, and derives its other numbers from them.

A column holds one number of the class's code for each block, or None for a block that lacks that statement.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, partial
from itertools import permutations
from typing import Any

from arctext.pytorch.codegen.templates import SIZE, START, WIDTH

Column = tuple[Any, ...]

_MULTIPLES = 8  # a width that is the same in every block is a multiple of another only up to this
_TRIED = 12  # a number is derived from so many of the first arguments, or of the latest
_PAIRED = 8  # how many names are tried two at a time


@dataclass
class Argument:
    name: str
    column: Column
    hint: str
    required: bool = False
    stored: bool = False  # `forward` reads it

    @cached_property
    def default(self) -> Any:
        """The commonest value; a switch is off, and a rate or a shift zero."""
        if self.hint == "values":  # a table is defined after the class
            return None
        values = [value for value in self.column if value is not None]
        if all(type(value) is bool for value in values) or (self.hint == "switch" and 0 in values):
            return type(values[0])()
        return Counter(values).most_common(1)[0][0]


@dataclass
class Signature:
    """`axes` are the sizes of the block's input, which `forward` can read."""

    taken: set[str]  # the names of the class's layers
    axes: dict[str, Column] = field(default_factory=dict)
    heads: Column | None = None
    arguments: list[Argument] = field(default_factory=list)
    locals: dict[str, str] = field(default_factory=dict)  # the sizes that `forward` computes first, by source
    numbers: dict[str, int] = field(default_factory=dict)  # the last that each name was given
    used_axes: set[str] = field(default_factory=set)

    def _unique(self, name: str) -> str:
        unique = name
        while unique in self.taken:
            self.numbers[name] = self.numbers.get(name, 1) + 1
            unique = f"{name}{self.numbers[name]}"
        self.taken.add(unique)
        return unique

    def add(self, name: str, column: Column, hint: str) -> Argument:
        self.arguments.append(
            Argument(self._unique(name), column, hint, hint in (WIDTH, "heads") and None not in column)
        )
        return self.arguments[-1]

    def read(self, argument: Argument, in_forward: bool, prefix: str = "") -> str:
        argument.stored |= in_forward
        return prefix + "self." * in_forward + argument.name

    def source(self, column: Column, hint: str, in_forward: bool, used: set[str], name: str = "") -> str:
        """An expression with these values. `used` has the statement's others, so that a square's two sides differ."""
        values = {repr(value) for value in column if value is not None}
        is_size = hint in (WIDTH, SIZE, "groups", "bound") and not values <= {"1", "2"}
        if len(values) == 1 and not is_size:
            return values.pop()
        readers = self._readers(hint, in_forward, len(values) > 1)
        columns = {key: known for key, (known, _) in readers.items()}
        found = list(_formulas(column, columns, hint, len(values) > 1))
        if name == "head_dim" and (divided := [x for x in found if x[1][1:] == ("heads",)]):
            found = divided  # a head may happen to be as wide as the sequence is long
        fresh = [x for x in found if str(x) not in used or x[1][0].startswith("self.")]
        if fresh or (found and (len(values) > 1 or hint == WIDTH)):
            form, keys = chosen = (fresh or found)[0]
            used.add(str(chosen))
            source = form.format(*[readers[key][1]() for key in keys])
            if in_forward and hint == SIZE and len(keys) > 1:
                stem = "head_dim" if "heads" in keys else "area" if form == "{} * {}" else "parts"
                return self.locals.get(source) or self.locals.setdefault(source, self._unique(stem))
            return source
        if len(values) == 1 and hint != WIDTH:
            return values.pop()
        return self.read(self.add(hint if hint == SIZE else name or hint, column, hint), in_forward)

    def _readers(self, hint: str, in_forward: bool, varies: bool) -> dict[str, tuple[Column, Callable[[], str]]]:
        """The names that a number may be derived from, each with its column and a function that puts it to use."""

        def axis(name: str) -> str:
            self.used_axes.add(name)
            return name

        def heads() -> str:
            known = next((x for x in self.arguments if x.hint == "heads"), None)
            return self.read(known or self.add("heads", self.heads or (), "heads"), in_forward)

        readers: dict[str, tuple[Column, Callable[[], str]]] = {}
        if hint in (SIZE, START) and self.heads:
            readers["heads"] = self.heads, heads
        if in_forward and hint in (SIZE, "bound"):
            readers |= {name: (self.axes[name], partial(axis, name)) for name in reversed(self.axes)}
        sizes = (WIDTH, SIZE, "groups", "bound", "length", "heads")
        for x in self.arguments[:_TRIED] + self.arguments[_TRIED:][-_TRIED:]:
            related = x.hint == hint or (hint in (*sizes, START) and x.hint in sizes) or (hint, x.hint) in _FOLLOWS
            if related and (varies or x.hint == WIDTH):
                readers.setdefault(f"self.{x.name}", (x.column, partial(self.read, x, in_forward)))
        return readers

    def condition(self, present: tuple[bool, ...], name: str) -> Callable[[bool], str]:
        """The test for a statement that only some blocks have, as `__init__` or as `forward` writes it."""
        for x in self.arguments:
            if x.hint == "switch" and (same := {bool(value) == has for value, has in zip(x.column, present)}) != {0, 1}:
                negation = "" if True in same else "not "
                return partial(self.read, x, prefix=negation)
        for x in self.arguments:
            is_number = all(type(value) in (int, float) for value in x.column if value is not None)
            if is_number and x.hint in ("rate", "shift") and tuple(map(bool, x.column)) == present:
                zero = type(next(filter(None, x.column)))()
                x.column, x.hint = tuple(value or zero for value in x.column), "switch"
                return partial(self.read, x)
        return partial(self.read, self.add(name, present, "switch"))


_FOLLOWS = {("padding", "kernel_size"), ("padding", "dilation"), ("kernel_size", "stride"), ("stride", "kernel_size")}


def _formulas(
    column: Column, known: dict[str, Column], hint: str, varies: bool
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Formulas that give the column, simplest first. Where every block has one value, most would be coincidences."""
    places = [index for index, value in enumerate(column) if value is not None]
    wanted = [column[index] for index in places]
    given = {key: [values[index] for index in places] for key, values in known.items()}
    equal = [key for key, values in given.items() if list(map(repr, values)) == list(map(repr, wanted))]
    yield from (("{}", (key,)) for key in equal)
    given = {key: values for key, values in given.items() if all(type(value) is int and value for value in values)}
    for key, values in given.items() if hint == START else ():  # these need not be exact
        if all(value > 0 and math.isclose(abs(x), value**-0.5, rel_tol=0.01) for x, value in zip(wanted, values)):
            yield "-" * (wanted[0] < 0) + "{} ** -0.5", (key,)
    if not all(type(value) is int and value for value in wanted):
        return

    def gives(function: Callable[..., Any], *keys: str) -> bool:
        return all(function(*values) == value for value, *values in zip(wanted, *map(given.__getitem__, keys)))

    found: list[tuple[str, tuple[str, ...]]] = []
    for key in given:
        if "heads" in given and key != "heads" and "height" not in key and key not in ("width", "tokens"):
            found += [("{} // {}", (key, "heads"))] * gives(Fraction, key, "heads")
    if equal:
        yield from found
        return
    for key, values in given.items():
        ratio = Fraction(wanted[0], values[0])
        up, down = ratio.numerator, ratio.denominator
        is_plain = max(up, down) <= _MULTIPLES and 1 in (up, down) and key != "heads"
        is_evident = varies and (1 in (abs(up), down) or max(abs(up), down) <= _MULTIPLES)
        if (is_evident or (is_plain and (hint == WIDTH or down == 1))) and gives(ratio.__mul__, key):
            factor = "" if up == 1 else "-" if up == -1 else f"{up} * "
            found.append((factor + "{}" + f" // {down}" * (down > 1), (key,)))
    if "height" in given and "width" in given and gives(int.__mul__, "height", "width"):
        found.insert(0, ("{} * {}", ("height", "width")))
    yield from found
    if found or not varies:
        return
    for key, values in given.items():
        if gives(lambda value: value // 2, key):
            yield "{} // 2", (key,)
        elif gives((step := wanted[0] - values[0]).__add__, key) and len(set(values)) > 2:
            yield f"{{}} {'+-'[step < 0]} {abs(step)}", (key,)
    for keys in permutations(list(given)[:_PAIRED], 2):
        divisor = Fraction(given[keys[0]][0] * given[keys[1]][0], wanted[0])
        if gives(int.__add__, *keys):
            yield "{} + {}", keys
        elif gives(Fraction, *keys):
            yield "{} // {}", keys
        elif divisor.denominator == 1 and gives(partial(lambda by, a, b: a * b / by, divisor), *keys):
            yield "{} * {}" + f" // {divisor}" * (divisor != 1), keys[::-1]
