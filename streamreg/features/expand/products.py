"""Powers and products of numeric columns. They are columns too, since a learner decorrelates only columns."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamreg.features.read.terms import TIMES
from streamreg.features.roles import fold, matches
from streamreg.features.settings import FeatureSettings
from streamreg_base.compiled import compiled, jitable
from streamreg_base.rows import MAX_MAGNITUDE, Floats, Integers


class Factor(NamedTuple):
    """A column as a factor of a product: clipped to its bounds, less its centre."""

    column: str
    centre: float = 0.0
    low: float = -math.inf
    high: float = math.inf

    @property
    def name(self) -> str:
        name = self.column
        if self.low > -math.inf:
            name = f"clip({name}, {spelled(self.low)}, {spelled(self.high)})"
        return f"({name} {'-' if self.centre > 0 else '+'} {spelled(abs(self.centre))})" if self.centre else name


class Product(NamedTuple):
    name: str
    first: Factor
    second: Factor

    @classmethod
    def of(cls, *factors: Factor) -> "Product":
        first, second = sorted(factors)
        return cls(f"{first.name}^2" if first == second else f"{first.name}{TIMES}{second.name}", first, second)


def spelled(number: float) -> str:
    """With all its digits, so that a name says exactly what its feature is."""
    return repr(float(number) + 0.0).removesuffix(".0")


def declared_products(settings: FeatureSettings, name: str, earlier: Sequence[str]) -> Iterator[Product]:
    """What `--poly` and `--cross` make of a new column. A column with `--bins` is crossed by its bins instead."""
    own = Factor(name)
    if matches(settings.poly, name):
        for power in range(2, settings.degree + 1):
            yield Product(f"{name}^{power}", Factor(f"{name}^{power - 1}") if power > 2 else own, own)
    if matches(settings.bins, name):
        return
    if any(fold(first) == fold(second) == fold(name) for first, second in settings.crosses):
        yield Product.of(own, own)
    crosses = [sides for sides in settings.crosses if matches(sides, name)]
    for other in earlier if crosses else ():
        orders = [
            (a, b)
            for a, b in ((name, other), (other, name))
            if any(matches(sides[:1], a) and matches(sides[1:], b) for sides in crosses)
        ]
        if orders and not matches(settings.bins, other):
            first, second = min(orders)
            yield Product(f"{first}{TIMES}{second}", Factor(first), Factor(second))


@compiled
def multiply(numbers: Floats, places: Integers, factors: Floats) -> None:
    """Each row of `places` has a product's column and those of its factors, which may be earlier products.

    Each row of `factors` has the centre and the bounds of one, then of the other.
    """
    for row in range(len(numbers)):
        for at in range(len(places)):
            first = bounded(numbers[row, np.uint64(places[at, 1])], factors[at, 1], factors[at, 2]) - factors[at, 0]
            second = bounded(numbers[row, np.uint64(places[at, 2])], factors[at, 4], factors[at, 5]) - factors[at, 3]
            numbers[row, np.uint64(places[at, 0])] = bounded(first * second, -MAX_MAGNITUDE, MAX_MAGNITUDE)


@jitable
def bounded(value: float, low: float, high: float) -> float:
    """NaN stays NaN."""
    return low if value < low else high if value > high else value
