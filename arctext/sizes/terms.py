"""Whole-number expressions of named sizes, in one normal form: sums of products of names and floor divisions."""

import ast
import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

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


class Cycle(NamedTuple):
    """An expression of one name is greater by `rise` whenever the name is greater by `period`."""

    period: int
    rise: int


def constant(value: int) -> Terms:
    return (((), value),) if value else ()


def named(name: str) -> Terms:
    return (((name,), 1),)


def as_integer(terms: Terms) -> int | None:
    if not terms:
        return 0
    product, coefficient = terms[0]
    return None if product else coefficient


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
    leading, scale = divisor[0]
    result = constant(0)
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
    common = math.gcd(by, *[coefficient for product, coefficient in rest if product])
    if common > 1:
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
    if sum([bool(product) for product, _ in terms]) <= 1:
        return terms
    repeat = cycle(terms)
    if not repeat or repeat.rise < 1 or repeat.period % repeat.rise or repeat.period > _LONGEST_TIDIED:
        return terms
    [name] = names_in(terms)
    step = repeat.period // repeat.rise
    values = [evaluate(terms, {name: size}) for size in range(repeat.period)]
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
    names: set[str] = set()
    for factor in _factors(terms):
        if isinstance(factor, Quotient):
            names |= names_in(factor.dividend + factor.divisor)
        else:
            names.add(factor)
    return frozenset(names)


def _factors(terms: Terms) -> set[str]:
    return {factor for product, _ in terms for factor in product}


@lru_cache(maxsize=4096)
def cycle(terms: Terms) -> Cycle | None:
    """None if the expression has several names, or no period that is short enough."""
    parts = []
    for product, coefficient in terms:
        if len(product) > 1 or abs(coefficient) > _LARGEST_COEFFICIENT:
            return None
        if not product:
            continue
        [factor] = product
        if isinstance(factor, Quotient):
            inner, divisor = cycle(factor.dividend), as_integer(factor.divisor)
            if inner is None or divisor is None:
                return None
            common = math.gcd(inner.rise, divisor)
            parts.append(Cycle(inner.period * divisor // common, coefficient * inner.rise // common))
        else:
            parts.append(Cycle(1, coefficient))
    period = math.lcm(*[part.period for part in parts])
    rise = sum(part.rise * period // part.period for part in parts)
    if period > LONGEST_PERIOD or abs(rise) >= _LARGEST_COEFFICIENT or len(names_in(terms)) != 1:
        return None
    return Cycle(period, rise)


def periodic_factors(terms: Terms) -> set[str]:
    """The factors, however deep, that depend on one name and have a `cycle`."""
    found: set[str] = set()
    for factor in _factors(terms):
        if isinstance(factor, Quotient) and not cycle(named(factor)):
            found |= periodic_factors(factor.dividend + factor.divisor)
        else:
            found.add(factor)
    return found


def evaluate(terms: Terms, values: Mapping[str, Any]) -> Any:
    """The values may be numbers, or arrays of them."""
    total: Any = 0
    for product, term in terms:
        for factor in product:
            if isinstance(factor, Quotient):
                term = term * (evaluate(factor.dividend, values) // evaluate(factor.divisor, values))
            else:
                term = term * values[factor]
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
        number, factors = abs(coefficient), list(product)
        if number % BATCH == 0:
            number //= BATCH
            factors.insert(0, "B")
        if number != 1 or not factors:
            factors.insert(0, str(number))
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
