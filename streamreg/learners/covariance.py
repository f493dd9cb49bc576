"""M, the inverse of Σ curvature · z zᵀ over some features, kept by the rank-one update of Sherman and Morrison (1950).

M covers the intercept and the first columns, and may cover the first terms too. Those come before the intercept, in
reverse order, so that more columns or more terms move nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from streamreg.learners.base import POSITION
from streamreg.learners.scaling import ScalingState
from streamreg.learners.state import merge
from streamreg.learners.state.fields import Axis, Struct, padded, size, stored, transient
from streamreg_base.compiled import jitable
from streamreg_base.rows import Integers
from streamreg_base.vector import WIDTH, Pointer, Real, floats, pair_sums, splat, total, vectors

REFRAME_PERIOD = 32
MAX_COVERED = 128
"""Positions. The cost is this squared, so later columns get a variance each instead."""

COVERED = Axis("covered", padded=True)


def covered_room(count: int) -> int:
    """An odd number of vectors, so that a walk down M's rows spreads over the whole cache."""
    return count and padded(count) | WIDTH


class CovarianceState(ScalingState):
    """A subclass declares M itself, as `covariance`, with its prior."""

    covered = size(COVERED)
    covered_stride = size()
    intercept_at = size()
    """The intercept's row in M, which is also the most terms that M covers."""
    frame_mean = stored(POSITION, merge=merge.mean)
    frame_inverse_scale = stored(POSITION, merge=merge.leader)
    """The standardisation that M is expressed in."""


def covered_indices(state: Any, positions: Integers, slots: Integers) -> Integers:
    """The row in M of each row of another M, given where that one's positions and slots go; or -1."""
    slots = np.append(slots, np.full(state.intercept_at, -1))[: state.intercept_at][::-1]
    rows = np.append(np.where(slots < 0, -1, state.intercept_at - 1 - slots), state.intercept_at + positions)
    return np.where(rows < state.covered, rows, -1)


class CovarianceWork(Struct):
    scaled_direction = transient(COVERED)
    frame_shifts = transient(COVERED)
    frame_factors = transient(COVERED)


class Submatrix(NamedTuple):
    """The part of M that is in use."""

    corner: Pointer
    size: int
    stride: int
    """The vectors from one row to the next."""
    terms: int
    """The rows before the intercept's, a multiple of 8."""


@jitable
def in_use(state: CovarianceState, covariance: Pointer, terms: int) -> Submatrix:
    first = state.intercept_at - terms
    return Submatrix(vectors(covariance[first] + first), state.covered - first, state.covered_stride // WIDTH, terms)


@jitable
def _eight(items: Pointer, step: int) -> tuple[Real, ...]:
    rest = items + 4 * step
    return items[0], items[step], items[2 * step], items[3 * step], rest[0], rest[step], rest[2 * step], rest[3 * step]


@jitable
def _add_rows(u: Pointer, rows: Pointer, step: int, factors: Pointer, count: int) -> None:
    """Add eight rows, each times its factor, to the first `count` vectors of u."""
    x = _eight(factors, 1)
    for v in range(count):
        m = _eight(rows + v, step)
        half = m[0] * x[0] + m[1] * x[1] + m[2] * x[2] + m[3] * x[3]
        u[v] += half + (m[4] * x[4] + m[5] * x[5] + m[6] * x[6] + m[7] * x[7])


@jitable
def _dot_rows(rows: Pointer, step: int, z: Pointer, count: int) -> Real:
    """The product of each of eight rows with the first `count` vectors of z."""
    a = b = c = d = e = f = g = h = splat(0.0)
    for v in range(count):
        m, x = _eight(rows + v, step), z[v]
        a, b, c, d = a + m[0] * x, b + m[1] * x, c + m[2] * x, d + m[3] * x
        e, f, g, h = e + m[4] * x, f + m[5] * x, g + m[6] * x, h + m[7] * x
    return pair_sums(pair_sums(pair_sums(a, b), pair_sums(c, d)), pair_sums(pair_sums(e, f), pair_sums(g, h)))


@jitable
def whiten(matrix: Submatrix, scaled: Pointer, direction: Pointer) -> float:
    """Write the direction u = M z, and return the leverage zᵀu.

    The time goes to reading M. So of its blocks of 8 by 8, each one below the diagonal also stands for its transpose.
    """
    z, u, step, leverage = vectors(scaled), vectors(direction), matrix.stride, splat(0.0)
    for v in range(padded(matrix.size) // WIDTH):
        rows = matrix.corner + v * WIDTH * step
        u[v] = _dot_rows(rows, step, z, v) if v else splat(0.0)
        _add_rows(u, rows, step, floats(z + v), v + 1)
    for v in range(padded(matrix.size) // WIDTH):
        leverage += u[v] * z[v]
    return max(float(total(leverage)), 0.0)


@jitable
def downdate(matrix: Submatrix, work: CovarianceWork, direction: Pointer, root_gain: float) -> None:
    """M −= gain · u uᵀ. Both factors carry the gain's root, so that M stays symmetric to the bit."""
    scaled = work.scaled_direction
    for v in range(padded(matrix.size) // WIDTH):
        vectors(scaled)[v] = vectors(direction)[v] * root_gain
    for v in range(padded(matrix.size) // WIDTH):
        column, factor = matrix.corner + v, vectors(scaled)[v]
        for j in range(matrix.size):
            column[j * matrix.stride] -= factor * scaled[j]


@jitable
def reframe(state: CovarianceState, matrix: Submatrix, work: CovarianceWork) -> None:
    """Now and then, express M in the present means and scales.

    Left behind by a column that keeps moving, such as a clock, M would steer its weight the wrong way. Left behind by a
    scale that an outlier has raised, M would claim to know that weight far better than it does, and never correct it.
    """
    if int(state.events) % REFRAME_PERIOD:
        return
    corner, count, step, terms = matrix.corner, padded(matrix.size) // WIDTH, matrix.stride, matrix.terms
    shifts, factors, moved = work.frame_shifts, work.frame_factors, work.scaled_direction
    for j in range(padded(matrix.size)):
        shifts[j], factors[j] = 0.0, 1.0
        if terms < j < matrix.size:
            shifts[j], factors[j] = _movement(state, j - terms, floats(corner + j * step)[j])
    # The intercept takes over Σ θ · shift, so its row and column gain M · shifts.
    intercept, diagonal = corner + terms * step, splat(0.0)
    for v in range(count):
        gained = splat(0.0)
        for j in range(matrix.size):
            gained += corner[j * step + v] * shifts[j]
        vectors(moved)[v], intercept[v] = gained, intercept[v] + gained
        diagonal += gained * vectors(shifts)[v]
    floats(intercept)[terms] += moved[terms] + total(diagonal)
    for j in range(matrix.size):
        for v in range(count):
            corner[j * step + v] *= vectors(factors)[v] * factors[j]
    for j in range(matrix.size):
        floats(corner + j * step)[terms] = floats(intercept)[j]


@jitable
def _movement(state: CovarianceState, j: int, variance: float) -> tuple[float, float]:
    """How far a column's mean has shifted since it was last asked, and by what factor its scale has grown.

    Of sudden jumps, only a rise in scale counts, and it lifts the column's `variance` in M to 1 at most.
    """
    mean, inverse, before = state.mean[j], state.inverse_scale[j], state.frame_inverse_scale[j]
    shift, factor = (mean - state.frame_mean[j]) * before, before / inverse
    state.frame_mean[j], state.frame_inverse_scale[j] = mean, inverse
    if abs(shift) < 0.5 and 0.8 < factor < 1.25:
        return shift, factor
    if not (factor > 1 and 0 < variance < 1):
        return 0.0, 1.0
    return shift if abs(shift) < 0.5 else 0.0, min(factor, variance**-0.5)
