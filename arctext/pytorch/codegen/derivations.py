"""Finds formulas that give one of a block class's numbers from others, such as `4 * width` or `dim // heads`.

A column holds one number of the class's code for each block, or None for a block that lacks that statement.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import permutations
from typing import Any, NamedTuple

from arctext.pytorch.codegen.templates import START, WIDTH

Column = tuple[Any, ...]
Known = dict[str, list[Any]]  # each name's value, in the blocks that have the wanted number

_MULTIPLES = 8  # a width that is the same in every block is a multiple of another only up to this
_PAIRED = 8  # how many names are tried two at a time


class Derivation(NamedTuple):
    pattern: str  # with `{}` for each name
    names: tuple[str, ...]


def derivations(column: Column, columns: dict[str, Column], hint: str, varies: bool) -> Iterator[Derivation]:
    """Formulas that give the column, simplest first. Unless it `varies` between blocks, most would be coincidences."""
    present = [index for index, value in enumerate(column) if value is not None]
    wanted = [column[index] for index in present]
    known = {name: [values[index] for index in present] for name, values in columns.items()}
    spelt = list(map(repr, wanted))  # so that 1, 1.0 and True differ
    equal = [Derivation("{}", (name,)) for name, values in known.items() if list(map(repr, values)) == spelt]
    yield from equal
    known = {name: values for name, values in known.items() if _are_sizes(values)}
    if hint == START:
        yield from _inverse_roots(wanted, known)
    if not _are_sizes(wanted):
        return
    per_head = list(_per_head(wanted, known))
    if equal:
        yield from per_head
        return
    simple = [*_areas(wanted, known), *per_head, *_multiples(wanted, known, hint, varies)]
    yield from simple
    if varies and not simple:
        yield from _halves_and_offsets(wanted, known)
        yield from _of_two_names(wanted, known)


def _are_sizes(values: list[Any]) -> bool:
    return all(type(value) is int and value != 0 for value in values)


def _inverse_roots(wanted: list[Any], known: Known) -> Iterator[Derivation]:
    """For the spread of a parameter's first values, which need not be exact."""
    sign = "-" if wanted[0] < 0 else ""
    for name, values in known.items():
        if all(size > 0 and math.isclose(abs(x), size**-0.5, rel_tol=0.01) for x, size in zip(wanted, values)):
            yield Derivation(sign + "{} ** -0.5", (name,))


def _areas(wanted: list[int], known: Known) -> Iterator[Derivation]:
    if "height" in known and "width" in known and wanted == _products(known["height"], known["width"]):
        yield Derivation("{} * {}", ("height", "width"))


def _per_head(wanted: list[int], known: Known) -> Iterator[Derivation]:
    if "heads" not in known:
        return
    for name, values in known.items():
        counts_positions = "height" in name or name in ("width", "tokens")
        if name != "heads" and not counts_positions and values == _products(wanted, known["heads"]):
            yield Derivation("{} // {}", (name, "heads"))


def _multiples(wanted: list[int], known: Known, hint: str, varies: bool) -> Iterator[Derivation]:
    for name, values in known.items():
        up, down = Fraction(wanted[0], values[0]).as_integer_ratio()
        is_plain = max(up, down) <= _MULTIPLES and 1 in (up, down) and name != "heads"
        is_likely = is_plain and (hint == WIDTH or down == 1)
        is_evident = varies and (1 in (abs(up), down) or max(abs(up), down) <= _MULTIPLES)
        if (is_likely or is_evident) and all(x * down == value * up for x, value in zip(wanted, values)):
            factor = {1: "", -1: "-"}.get(up, f"{up} * ")
            yield Derivation(divided(factor + "{}", down), (name,))


def _halves_and_offsets(wanted: list[int], known: Known) -> Iterator[Derivation]:
    for name, values in known.items():
        offset = wanted[0] - values[0]
        if wanted == [value // 2 for value in values]:
            yield Derivation("{} // 2", (name,))
        elif wanted == [value + offset for value in values] and len(set(values)) > 2:
            yield Derivation("{} " + signed(offset), (name,))


def _of_two_names(wanted: list[int], known: Known) -> Iterator[Derivation]:
    for first, second in permutations(list(known)[:_PAIRED], 2):
        products = _products(known[first], known[second])
        divisor = products[0] // wanted[0]
        if wanted == [a + b for a, b in zip(known[first], known[second])]:
            yield Derivation("{} + {}", (first, second))
        elif known[first] == _products(wanted, known[second]):
            yield Derivation("{} // {}", (first, second))
        elif products == [x * divisor for x in wanted]:
            yield Derivation(divided("{} * {}", divisor), (second, first))


def _products(firsts: list[int], seconds: list[int]) -> list[int]:
    return [a * b for a, b in zip(firsts, seconds)]


def divided(source: str, divisor: int | str) -> str:
    """`source // divisor`, without a division by one."""
    return source if str(divisor) == "1" else f"{source} // {divisor}"


def signed(number: int) -> str:
    """Source for adding the number: `+ 3` or `- 3`."""
    return f"- {-number}" if number < 0 else f"+ {number}"
