"""Bins at a column's quantiles. Finer ones are added beside the coarse as values come, and none ever moves."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from streamreg.features.products import spelled
from streamreg.kernels.rows import Floats

LEVELS = ((4, 32), (16, 256), (64, 2048))
"""The number of bins, and the number of values that they are made from."""

Edges = list[float]


def next_edges(values: Floats, levels: Sequence[Edges]) -> Edges | None:
    """The edges of a column's next level, or None while its sample is too small or shows nothing new."""
    values = values[~np.isnan(values)]
    if len(levels) == len(LEVELS) or 2 * len(values) <= LEVELS[len(levels)][1]:
        return None
    edges = quantile_edges(values, LEVELS[len(levels)][0])
    # One edge between a flag's two values would say what its own weight says.
    return edges if len(edges) > max(1, len(levels[-1]) if levels else 0) else None


def quantile_edges(values: Floats, count: int) -> Edges:
    """Each is the least value of a bin. A very common value, as 0 often is, uses up only one bin."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= count:
        return distinct[1:].tolist()  # type: ignore[no-any-return]
    shares = counts.astype(float)
    for _ in range(8):
        shares = np.minimum(shares, shares.sum() / count)
    middles = (np.cumsum(shares) - shares / 2) * count // shares.sum()
    return distinct[1:][np.diff(middles) > 0].tolist()  # type: ignore[no-any-return]


def bin_names(column: str, edges: Edges) -> list[str]:
    return [
        f"{column}=[{spelled(low)}, {spelled(high)})" for low, high in itertools.pairwise([-math.inf, *edges, math.inf])
    ]
