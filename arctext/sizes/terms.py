"""Whole-number expressions of named sizes, in one normal form: sums of products of names and floor divisions."""

import ast
import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from arctext import limits

Product = tuple[str, ...]  # sorted factors, each a name or a Quotient; empty for the constant term
Terms = tuple[tuple[Product, int], ...]  # each product with its coefficient; the longest first, the constant last

BATCH = 12_345_701  # see `arctext.graph.shapes`
NAME = re.compile(r"(?!(?:B|INF|NULL)\b)[A-Z](?:_?[A-Z0-9]){0,31}\b", re.ASCII)
NAMED_SIZE = re.compile(rf"({NAME.pattern})(?:@([0-9]{{1,9}}))?", re.ASCII)  # in an input's size: H, or H@64
LONGEST_PERIOD = 2**16
_LARGEST_COEFFICIENT = 2**36
_LONGEST_TIDIED = 2**10


class Quotient(str):
    """A floor division. It is its own text, so that factors sort and compare as strings."""

    dividend: Terms
    divisor: Terms


def constant(value: int) -> Terms:
    return (((), value),) if value else ()


def named(name: str) -> Terms:
    return (((name,), 1),)


def as_integer(terms: Terms) -> int | None:
    return 0 if not terms else None if terms[0][0] else terms[0][1]


def _collected(coefficients: Mapping[Product, int]) -> Terms:
    terms = sorted([term for term in coefficients.items() if term[1]], key=lambda term: (-len(term[0]), term[0]))
    limits.check(sum([len(product) for product, _ in terms]), limits.FORMULA_FACTORS, "factors in one size")
    return tuple(terms)


@lru_cache(maxsize=8192)
def add(left: Terms, right: Terms, times: int = 1) -> Terms:
    """left + times * right"""
    total = dict(left)
    for product, coefficient in right:
        total[product] = total.get(product, 0) + times * coefficient
    return _collected(total)


@lru_cache(maxsize=8192)
def multiply(left: Terms, right: Terms) -> Terms:
    total: dict[Product, int] = {}
    for first, a in left:
        for second, b in right:
            product = tuple(sorted(first + second))
            total[product] = total.get(product, 0) + a * b
    return _collected(total)


def common_factor(terms: Terms) -> int:
    return math.gcd(*[coefficient for _, coefficient in terms])


def exact_quotient(dividend: Terms, divisor: Terms) -> Terms | None:
    """By long division. None if something is left over."""
    (leading, scale), result = divisor[0], constant(0)
    while dividend:
        rest, coefficient = list(dividend[0][0]), dividend[0][1]
        for factor in leading:
            if factor not in rest:
                return None
            rest.remove(factor)
        if coefficient % scale:
            return None
        part = ((tuple(rest), coefficient // scale),)
        result, dividend = add(result, part), add(dividend, multiply(part, divisor), -1)
    return result


@lru_cache(maxsize=8192)
def floor_divide(dividend: Terms, divisor: Terms) -> Terms:
    if not divisor:
        raise ZeroDivisionError("a size is divided by zero")
    if divisor[0][1] < 0:
        return floor_divide(add((), dividend, -1), add((), divisor, -1))
    if (whole := as_integer(divisor)) is not None:
        return _tidied(_divided(dividend, whole))
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    common = common_factor(dividend + divisor)
    return _quotient(_divided(dividend, common), _divided(divisor, common))


def _divided(terms: Terms, by: int) -> Terms:
    """Whole multiples leave the division, and a division of a division becomes one."""
    whole = tuple([(product, coefficient // by) for product, coefficient in terms if coefficient % by == 0])
    rest = tuple([term for term in terms if term[1] % by])
    if (number := as_integer(rest)) is not None:
        return add(whole, constant(number // by))
    if rest[0][1] < 0:  # rounding -x down is rounding x up
        return add(whole, _divided(add(constant(by - 1), rest, -1), by), -1)
    if (common := math.gcd(by, *[coefficient for product, coefficient in rest if product])) > 1:
        return add(whole, _divided(_collected({product: c // common for product, c in rest}), by // common))
    whole = add(whole, _collected({product: coefficient // by for product, coefficient in rest}))
    rest = _collected({product: coefficient % by for product, coefficient in rest})
    for product, coefficient in rest:
        inner = product[0] if len(product) == 1 and coefficient == 1 else None
        if isinstance(inner, Quotient) and (first := as_integer(inner.divisor)):
            others = add(rest, ((product, 1),), -1)
            return add(whole, _divided(add(inner.dividend, others, first), first * by))
    return add(whole, _quotient(rest, constant(by)))


def _tidied(terms: Terms) -> Terms:
    """`H - H // 2` is `(H + 1) // 2`: what rises by one at even steps is written as one division."""
    repeat = cycle(terms) if sum([bool(product) for product, _ in terms]) > 1 else None
    if not repeat or repeat[1] < 1 or repeat[0] % repeat[1] or repeat[0] > _LONGEST_TIDIED:
        return terms
    [name], step = names_in(terms), repeat[0] // repeat[1]
    values = [evaluate(terms, {name: size}) for size in range(repeat[0])]
    shift = max(value * step - size for size, value in enumerate(values))
    if any(value != (size + shift) // step for size, value in enumerate(values)):
        return terms
    return _divided(add(named(name), constant(shift)), step)


def _quotient(dividend: Terms, divisor: Terms) -> Terms:
    factor = Quotient(f"{bracketed(dividend)}//{bracketed(divisor)}")
    limits.check(len(factor), limits.FORMULA_CHARACTERS, "characters in one size")
    factor.dividend, factor.divisor = dividend, divisor
    return (((factor,), 1),)


@lru_cache(maxsize=8192)
def names_in(terms: Terms) -> frozenset[str]:
    factors = {factor for product, _ in terms for factor in product}
    return frozenset().union(*[names_in(x.dividend + x.divisor) if isinstance(x, Quotient) else {x} for x in factors])


@lru_cache(maxsize=4096)
def cycle(terms: Terms) -> tuple[int, int] | None:
    """The period of an expression of one name, and its rise in each. None if it has none that is short enough."""
    parts = []
    for product, coefficient in terms:
        if len(product) > 1 or abs(coefficient) > _LARGEST_COEFFICIENT:
            return None
        if product and isinstance(factor := product[0], Quotient):
            inner, divisor = cycle(factor.dividend), as_integer(factor.divisor)
            if inner is None or divisor is None:
                return None
            common = math.gcd(inner[1], divisor)
            parts.append((inner[0] * divisor // common, coefficient * inner[1] // common))
        elif product:
            parts.append((1, coefficient))
    period = math.lcm(*[length for length, _ in parts])
    rise = sum(step * period // length for length, step in parts)
    return (
        (period, rise)
        if period <= LONGEST_PERIOD and abs(rise) < _LARGEST_COEFFICIENT and len(names_in(terms)) == 1
        else None
    )


def periodic_factors(terms: Terms) -> set[str]:
    """The factors, however deep, that depend on one name and have a `cycle`."""
    found: set[str] = set()
    for factor in [factor for product, _ in terms for factor in product]:
        is_periodic = cycle(named(factor)) or not isinstance(factor, Quotient)
        found |= {factor} if is_periodic else periodic_factors(factor.dividend + factor.divisor)  # type: ignore[attr-defined]
    return found


def evaluate(terms: Terms, values: Mapping[str, Any]) -> Any:
    """The values may be numbers, or arrays of them."""
    total: Any = 0
    for product, term in terms:
        for x in product:
            is_name = not isinstance(x, Quotient)
            term = term * (values[x] if is_name else evaluate(x.dividend, values) // evaluate(x.divisor, values))  # type: ignore[attr-defined]
        total = total + term
    return total


def substitute(terms: Terms, values: Mapping[str, Terms]) -> Terms:
    """Puts expressions in place of names, or of whole quotients."""
    total = constant(0)
    for product, coefficient in terms:
        term = constant(coefficient)
        for x in product:
            if x not in values and isinstance(x, Quotient):
                term = multiply(term, floor_divide(substitute(x.dividend, values), substitute(x.divisor, values)))
            else:
                term = multiply(term, values.get(x, named(x)))
        total = add(total, term)
    return total


@lru_cache(maxsize=8192)
def terms_text(terms: Terms) -> str:
    """As Python would read it, with B for the batch."""
    text = ""
    for product, coefficient in terms:
        size, batch = (abs(coefficient) // BATCH, ["B"]) if coefficient % BATCH == 0 else (abs(coefficient), [])
        factors = [str(size)] * (size != 1 or not (product or batch)) + batch + list(product)
        if len(factors) > 1 or (coefficient < 0 and not text):
            factors = [f"({x})" if isinstance(x, Quotient) else x for x in factors]
        text += ("-" if coefficient < 0 else "+") + "*".join(factors)
    return text.removeprefix("+") or "0"


def bracketed(terms: Terms) -> str:
    text = terms_text(terms)
    return text if re.fullmatch(r"\w+", text) else f"({text})"


def read_terms(text: str) -> Terms:
    """Reads names, whole numbers, `+`, `-`, `*`, `//`, `%` and brackets. Nothing is evaluated as code."""
    limits.check(len(text), limits.FORMULA_CHARACTERS, "characters in one size")
    try:
        if not re.fullmatch(r"[A-Z0-9_+\-*/%() \t]+", text):
            raise SyntaxError
        return _read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError("must be whole numbers and names in capitals, with + - * // % and brackets") from None
    except ZeroDivisionError:
        raise ValueError("divides by zero") from None


def _read(node: ast.expr) -> Terms:
    match node:
        case ast.Constant(value=int(value)):
            return constant(value)
        case ast.Name(id="B"):
            return constant(BATCH)
        case ast.Name(id=name) if NAME.fullmatch(name):
            return named(name)
        case ast.UnaryOp(op=ast.USub()):
            return add((), _read(node.operand), -1)
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            return add(_read(node.left), _read(node.right), 1 if isinstance(node.op, ast.Add) else -1)
        case ast.BinOp(op=ast.Mult()):
            return multiply(_read(node.left), _read(node.right))
        case ast.BinOp(op=ast.FloorDiv() | ast.Mod()):
            left, right = _read(node.left), _read(node.right)
            times = floor_divide(left, right)
            return times if isinstance(node.op, ast.FloorDiv) else add(left, multiply(times, right), -1)
    raise SyntaxError
