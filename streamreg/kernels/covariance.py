"""The inverse of Σ curvature · z zᵀ over the intercept and the first columns, by Sherman and Morrison's rule."""

from streamreg.kernels import layout as at
from streamreg.kernels.layout import Model, Work, padded
from streamreg.kernels.vector import WIDTH, Pointer, Real, pair_sums, splat, total, vectors
from streamreg_connectors.compiled import jitable

REFRAME_PERIOD = 32
MAX_SIDE = 128
"""The cost is this squared, so later columns get a variance each instead."""


def matrix_shape(width: int) -> tuple[int, int]:
    """A row is an odd number of vectors long, so that a walk down the rows spreads over the whole cache."""
    side = min(width, MAX_SIDE)
    return side, padded(side) | WIDTH


@jitable
def coverage(model: Model) -> int:
    """The positions that the matrix covers."""
    return min(model.width, model.side, MAX_SIDE)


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
def whiten(model: Model, work: Work) -> float:
    """Write the direction u = M z, and return zᵀu.

    The time goes to reading M. So of its blocks of 8 by 8, each one below the diagonal also stands for its transpose.
    """
    count, step = padded(coverage(model)) // WIDTH, model.side // WIDTH
    z, u, leverage = vectors(work.scaled), vectors(work.direction), splat(0.0)
    for v in range(count):
        rows = vectors(model.matrix) + v * WIDTH * step
        u[v] = _dot_rows(rows, step, z, v) if v else splat(0.0)
        _add_rows(u, rows, step, work.scaled + v * WIDTH, v + 1)
    for v in range(count):
        leverage += u[v] * z[v]
    return max(float(total(leverage)), 0.0)


@jitable
def downdate(model: Model, direction: Pointer, root_gain: float, spare: Pointer) -> None:
    """M −= gain · u uᵀ. Both factors carry the gain's root, so that M stays symmetric to the bit."""
    size, step = coverage(model), model.side // WIDTH
    for v in range(padded(size) // WIDTH):
        vectors(spare)[v] = vectors(direction)[v] * root_gain
    for v in range(padded(size) // WIDTH):
        column, factor = vectors(model.matrix) + v, vectors(spare)[v]
        for j in range(size):
            column[j * step] -= factor * spare[j]


@jitable
def reframe(model: Model, work: Work) -> None:
    """Now and then, express M in the present means and scales.

    Left behind by a column that keeps moving, such as a clock, M would steer its weight the wrong way. A sudden jump is
    not carried over, as the evidence from before it says little.
    """
    if int(model.header[at.EVENTS]) % REFRAME_PERIOD:
        return
    size, step, matrix = coverage(model), model.side // WIDTH, vectors(model.matrix)
    shifts, factors, moved = work.direction, work.spare, work.spare + padded(size)
    for j in range(padded(size)):
        s, stride = model.statistics + j, model.stride
        mean, inverse, before = s[at.MEAN * stride], s[at.INVERSE * stride], s[at.MATRIX_INVERSE * stride]
        shift, factor = (mean - s[at.MATRIX_MEAN * stride]) * before, before / inverse
        gradual = j > 0 and abs(shift) < 0.5 and 0.8 < factor < 1.25
        shifts[j], factors[j] = (shift, factor) if gradual else (0.0, 1.0)
        s[at.MATRIX_MEAN * stride], s[at.MATRIX_INVERSE * stride] = mean, inverse
    # The intercept takes over Σ θ · shift, so its row and column gain M · shifts.
    corner = splat(0.0)
    for v in range(padded(size) // WIDTH):
        gained = splat(0.0)
        for j in range(size):
            gained += matrix[j * step + v] * shifts[j]
        vectors(moved)[v], matrix[v] = gained, matrix[v] + gained
        corner += gained * vectors(shifts)[v]
    model.matrix[0] += moved[0] + total(corner)
    for j in range(size):
        for v in range(padded(size) // WIDTH):
            matrix[j * step + v] *= vectors(factors)[v] * factors[j]
    for j in range(size):
        model.matrix[j * model.side] = model.matrix[j]


@jitable
def forget(model: Model, retention: float, ceiling: float, spare: Pointer) -> None:
    """Discount the evidence. Where a column brings none, the prior is renewed, or its variance would grow for ever."""
    size = coverage(model)
    for j in range(size):
        for k in range(size):
            model.matrix[j * model.side + k] *= 1 / retention
    for j in range(size):
        row = model.matrix + j * model.side
        if row[j] > 2 * ceiling:
            downdate(model, row, (row[j] + ceiling) ** -0.5, spare)
