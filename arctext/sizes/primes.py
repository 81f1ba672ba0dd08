"""Large primes that stand for named sizes, as one stands for the batch.

A size is split into a number and factors such as `L` or `H // 4 - 1`, and each factor gets a prime. Two products are
then equal, or divide each other, only if they do so at every size. Sums and comparisons of the primes mean nothing.
"""

import itertools
import math
import random
from collections.abc import Iterable
from functools import cache

from arctext.sizes.conditions import Conditions
from arctext.sizes.formulas import Formula, UndecidedError, simplest, surely_equal
from arctext.sizes.terms import Terms, as_integer, common_factor, constant, exact_quotient, named

_BEYOND_FIXED = 2**72  # no product of fixed sizes and the batch is as large


def stands_for_name(size: int) -> bool:
    return size >= _BEYOND_FIXED


@cache
def _prime(number: int) -> int:
    """They ascend, are all about as large, and lie too far apart for a remainder to pass for a fixed size."""
    start = 2**100 + (number << 81) + random.Random(number).getrandbits(80)
    return next(n for n in itertools.count(start | 1, 2) if pow(2, n - 1, n) == pow(3, n - 1, n) == 1)


class Primes:
    def __init__(self, domain: Conditions, sizes: Iterable[Formula]) -> None:
        """`sizes` are those of one graph. They are factored together, so that H is 2 * (H // 2) where H is even."""
        self._domain = domain
        self._of_factor: dict[Terms, int] = {}
        self._numbers: dict[Terms, int] = {}
        self._sizes: dict[int, Formula] = {}
        listed = sorted({size.terms for size in sizes})
        pairs = zip(domain.aligned(*listed), listed)
        for aligned, terms in sorted(pairs, key=lambda pair: (_degree(pair[0]), pair)):
            self._enter(domain.formula(terms), aligned)

    def number(self, size: int | Formula) -> int:
        if not isinstance(size, Formula):
            return size
        if size.terms not in self._numbers:
            self._enter(size, size.terms)
        return self._numbers[size.terms]

    def size(self, number: int) -> int | Formula:
        """What a number stands for, if it is a product of sizes."""
        if not stands_for_name(abs(number)):
            return number
        if number in self._sizes:
            return self._sizes[number]
        factors = []
        for factor, prime in self._of_factor.items():
            while number % prime == 0:
                number //= prime
                factors.append(self._domain.formula(factor))
        if stands_for_name(abs(number)):
            raise UndecidedError("a size is no product of the network's own")
        return math.prod(factors, start=number)

    def _enter(self, size: Formula, aligned: Terms) -> None:
        equal = (n for n, known in self._sizes.items() if known.value == size.value and surely_equal(known, size))
        number = next(equal, None) or self._product(aligned)
        self._numbers[size.terms] = number
        self._sizes[number] = simplest(self._sizes.get(number, size), size)

    def _product(self, terms: Terms) -> int:
        if (fixed := as_integer(terms)) is not None:
            return fixed
        for name in terms[0][0]:
            if all(name in product for product, _ in terms):
                self._prime_of(named(name))
        for factor, prime in self._of_factor.items():
            if rest := exact_quotient(terms, factor):
                return prime * self._product(rest)
        common = common_factor(terms)
        return common * self._prime_of(exact_quotient(terms, constant(common)) or terms)

    def _prime_of(self, factor: Terms) -> int:
        return self._of_factor.setdefault(factor, _prime(len(self._of_factor)))


def _degree(terms: Terms) -> int:
    return max([len(product) for product, _ in terms], default=0)
