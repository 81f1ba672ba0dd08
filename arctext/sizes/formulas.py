"""A size that depends on named sizes. It stands in a shape where an integer would, and computes like one.

A comparison is answered by the formula's `Domain`, which can record it as a guard: a `Condition` that the text then
states. `==` is true only if it holds at every size of the domain, so `!=` means "may differ".
"""

import math
import numbers
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from arctext.errors import ShapeError
from arctext.sizes import terms as algebra
from arctext.sizes.terms import BATCH, Terms, add, as_integer, constant, multiply

USUAL_SIDE, USUAL_LENGTH = 224, 128  # costs are stated at the allowed sizes nearest to these
RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


class UndecidedError(Exception):
    """A rule asked a question whose answer depends on the size, and so it must not fire."""


class Condition(NamedTuple):
    """`terms` stands in this relation to zero."""

    terms: Terms
    relation: str


class Domain:
    """The sizes that formulas range over. This one knows no condition, and answers for one value of each name."""

    def __init__(self) -> None:
        self.values: Mapping[str, int] = defaultdict(lambda: USUAL_SIDE)
        self.formula_type = Formula

    def formula(self, terms: Terms) -> Any:
        """A formula, or an integer if no name is left."""
        return self.formula_type(terms, self) if terms and terms[0][0] else as_integer(terms)

    def value(self, terms: Terms) -> int:
        return algebra.evaluate(terms, self.values)

    def rely_on(self, condition: Condition) -> None:
        """Is told of a guard: a condition that holds at `values`, and that decides what happens next."""

    def grants(self, condition: Condition) -> bool:
        """For a condition that holds at `values`: whether it may be taken to hold at every size."""
        return self.proves(condition)

    def proves(self, condition: Condition) -> bool:
        return False


class Formula:
    __slots__ = ("domain", "terms")

    def __init__(self, terms: Terms, domain: Domain) -> None:
        self.terms, self.domain = terms, domain

    @property
    def value(self) -> int:
        """At the domain's own value of each name."""
        return self.domain.value(self.terms)

    @property
    def batched(self) -> bool:
        return algebra.common_factor(self.terms) % BATCH == 0

    def __repr__(self) -> str:
        return algebra.bracketed(self.terms)

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __hash__(self) -> int:
        return hash(self.terms)

    def __deepcopy__(self, memo: Any) -> "Formula":
        return self

    def __index__(self) -> int:
        value = self.value
        self.domain.rely_on(Condition(add(self.terms, constant(-value)), "=="))
        return value

    def __int__(self) -> int:
        return self.__index__()

    def __float__(self) -> float:
        return float(self.__index__())

    def _inexact(self, operation: Any, left: Any, right: Any) -> Any:
        """Arithmetic whose result is no whole number. It holds at one size only."""
        if not all(isinstance(x, numbers.Real | Formula) for x in (left, right)):
            return NotImplemented
        return operation(*[x.__index__() if isinstance(x, Formula) else x for x in (left, right)])

    def _arithmetic(self, operation: Any, left: Any, right: Any) -> Any:
        a, b = terms_of(left), terms_of(right)
        if a is None or b is None or operation not in _EXACT:
            return self._inexact(operation, left, right)
        return self.domain.formula(_EXACT[operation](self.domain, a, b))

    def __add__(self, other: Any) -> Any:
        return self._arithmetic(operator.add, self, other)

    def __sub__(self, other: Any) -> Any:
        return self._arithmetic(operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return self._arithmetic(operator.sub, other, self)

    def __mul__(self, other: Any) -> Any:
        return self._arithmetic(operator.mul, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, other: Any) -> Any:
        return self._arithmetic(operator.floordiv, self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return self._arithmetic(operator.floordiv, other, self)

    def __mod__(self, other: Any) -> Any:
        return self._arithmetic(operator.mod, self, other)

    def __rmod__(self, other: Any) -> Any:
        return self._arithmetic(operator.mod, other, self)

    def __truediv__(self, other: Any) -> Any:
        return self._inexact(operator.truediv, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return self._inexact(operator.truediv, other, self)

    def __pow__(self, other: Any) -> Any:
        if type(other) is int and 0 <= other <= 4:
            return math.prod([self] * other)
        return self._inexact(operator.pow, self, other)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return not surely_equal(self, 0)

    def __eq__(self, other: object) -> bool:
        terms = terms_of(other)
        if terms is None:
            return NotImplemented
        if terms == self.terms:
            return True
        if isinstance(other, Formula) and other.domain is not self.domain:
            return False
        if self.value != self.domain.value(terms):
            return False
        return self.domain.grants(Condition(add(self.terms, terms, -1), "=="))

    def __ne__(self, other: object) -> bool:
        equal = Formula.__eq__(self, other)
        return equal if equal is NotImplemented else not equal

    def _exceeds(self, other: Any, sign: int, strictly: bool) -> Any:
        """Whether `sign * (self - other)` is positive, or else not negative."""
        if type(other) is float:
            if not math.isfinite(other):
                return sign * other < 0
            other = math.floor(other) if (sign > 0) == strictly else math.ceil(other)
        terms = terms_of(other)
        if terms is None:
            return NotImplemented
        # The margin is at least 0 exactly where the comparison is true, and -1 - margin where it is false.
        margin = add(constant(-strictly), add(self.terms, terms, -1), sign)
        holds = self.domain.value(margin) >= 0
        self._rely_on_margin(margin if holds else add(constant(-1), margin, -1))
        return holds

    def _rely_on_margin(self, margin: Terms) -> None:
        self.domain.rely_on(Condition(margin, ">="))

    def __gt__(self, other: Any) -> Any:
        return self._exceeds(other, sign=1, strictly=True)

    def __ge__(self, other: Any) -> Any:
        return self._exceeds(other, sign=1, strictly=False)

    def __lt__(self, other: Any) -> Any:
        return self._exceeds(other, sign=-1, strictly=True)

    def __le__(self, other: Any) -> Any:
        return self._exceeds(other, sign=-1, strictly=False)


def _floor_divided(domain: Domain, dividend: Terms, divisor: Terms) -> Terms:
    if as_integer(divisor) is None:
        domain.rely_on(Condition(divisor, "!=" if domain.value(divisor) else "=="))
    if not dividend or algebra.common_factor(dividend) % BATCH or algebra.common_factor(divisor) % BATCH == 0:
        return algebra.floor_divide(dividend, divisor)
    # The batch is not the prime that stands for it, so each sample's share must divide evenly.
    share = domain.formula(algebra.floor_divide(dividend, constant(BATCH)))
    if share % domain.formula(divisor) != 0:
        raise ShapeError(f"{algebra.terms_text(dividend)} is no multiple of {domain.formula(divisor)} at every batch B")
    return multiply(constant(BATCH), algebra.floor_divide(terms_of(share) or (), divisor))


_EXACT = {
    operator.add: lambda domain, a, b: add(a, b),
    operator.sub: lambda domain, a, b: add(a, b, -1),
    operator.mul: lambda domain, a, b: multiply(a, b),
    operator.floordiv: _floor_divided,
    operator.mod: lambda domain, a, b: add(a, multiply(_floor_divided(domain, a, b), b), -1),
}
UNBOUND = Domain()  # of the formulas that have just been read


def terms_of(size: Any) -> Terms | None:
    if type(size) is int:
        return constant(size)
    if isinstance(size, Formula):
        return size.terms
    if isinstance(size, numbers.Integral):
        return constant(int(size))
    return None


def is_named(sizes: Iterable[Any]) -> bool:
    for size in sizes:  # noqa: SIM110 (a loop is three times as fast)
        if type(size) is not int and isinstance(size, Formula):
            return True
    return False


def formulas_in(sizes: Iterable[Any]) -> list[Formula]:
    return [size for size in sizes if isinstance(size, Formula)]


def whole(size: Any) -> int:
    """Like `int`, but a formula stays one."""
    return size if isinstance(size, Formula) else int(size)  # type: ignore[return-value]


def value_of(size: Any) -> int:
    """A size at its domain's own values. Nothing that the text depends on may be decided by it."""
    return size.value if isinstance(size, Formula) else size


def surely_equal(left: Any, right: Any) -> bool:
    """Whether two sizes are known to be equal. Unlike `==`, it never records a guard."""
    difference = left - right
    if not isinstance(difference, Formula):
        return difference == 0
    return difference.value == 0 and difference.domain.proves(Condition(difference.terms, "=="))


def surely_at_least(left: Any, right: Any) -> bool:
    difference = left - right
    if not isinstance(difference, Formula):
        return difference >= 0
    return difference.value >= 0 and difference.domain.proves(Condition(difference.terms, ">="))


def simplest(left: Any, right: Any) -> Any:
    """Of two equal sizes, the one that the text shows, whichever comes first."""
    if type(left) is int or type(right) is int:
        return left if type(left) is int else right
    return min(left, right, key=lambda size: (len(repr(size)), repr(size)))


def mapped(value: Any, change: Any) -> Any:
    """An attribute or a shape, with `change` applied to each formula in it."""
    if isinstance(value, Formula):
        return change(value)
    return tuple([mapped(part, change) for part in value]) if type(value) is tuple else value
