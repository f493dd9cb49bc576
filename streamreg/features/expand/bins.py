"""Bins at a column's quantiles. Finer ones are added beside the coarse as values come, and none ever moves."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamreg.features.expand.products import spelled
from streamreg_base.rows import Floats

LEVELS = {4: 24, 16: 192, 64: 1536}
"""For each number of bins, the fewest values that they are made from."""


class Bins(NamedTuple):
    column: str
    level: int
    edges: tuple[float, ...]
    """Each is the least value of a bin."""

    @property
    def names(self) -> list[str]:
        bounds = itertools.pairwise(map(spelled, [-math.inf, *self.edges, math.inf]))
        return [f"{self.column}=[{low}, {high})" for low, high in bounds]


def levels_of(column: str, values: Floats, known: Sequence[Bins]) -> Iterator[Bins]:
    """A column's bins, coarse to fine: those that are `known`, and the others that this sample allows."""
    values, own = values[~np.isnan(values)], {bins.level: bins for bins in known if bins.column == column}
    coarser = 1  # A single edge, as a 0/1 column gives, adds nothing to the column's own weight.
    for level, needed in LEVELS.items():
        bins = own.get(level) or Bins(column, level, quantile_edges(values, level) if len(values) >= needed else ())
        if level in own or len(bins.edges) > coarser:
            coarser = len(bins.edges)
            yield bins


def quantile_edges(values: Floats, count: int) -> tuple[float, ...]:
    """A very common value, as 0 often is, uses up only one bin."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= count:
        return tuple(distinct[1:].tolist())
    shares = counts.astype(float)
    for _ in range(8):
        shares = np.minimum(shares, shares.sum() / count)
    middles = (np.cumsum(shares) - shares / 2) * count // shares.sum()
    return tuple(distinct[1:][np.diff(middles) > 0].tolist())
