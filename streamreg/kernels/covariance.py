"""M, the inverse of Σ curvature · z zᵀ over the intercept and the first columns, by Sherman and Morrison's rule.

A method may have it cover the first terms too. Slot s is then at position −1 − s, in M and in `Work`, so that more
columns or more terms move nothing. Such a method passes `first`, the least position in use, a multiple of 8.
"""

from streamreg.kernels import layout as at
from streamreg.kernels.layout import Model, Work, padded
from streamreg.kernels.vector import WIDTH, Pointer, Real, floats, pair_sums, splat, total, vectors
from streamreg_base.compiled import jitable

REFRAME_PERIOD = 32
MAX_SIDE = 128
"""The cost is this squared, so later columns get a variance each instead."""


def matrix_shape(width: int, terms: int = 0) -> tuple[int, int]:
    """A row is an odd number of vectors long, so that a walk down the rows spreads over the whole cache."""
    side = terms + min(width, MAX_SIDE)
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
def _in_use(model: Model, first: int) -> tuple[Pointer, int, int]:
    """M from position `first` on: its corner in vectors, its positions, and the vectors from one row to the next."""
    return vectors(model.matrix + first * (model.side + 1)), coverage(model) - first, model.side // WIDTH


@jitable
def whiten(model: Model, work: Work, first: int = 0) -> float:
    """Write the direction u = M z, and return zᵀu.

    The time goes to reading M. So of its blocks of 8 by 8, each one below the diagonal also stands for its transpose.
    """
    matrix, size, step = _in_use(model, first)
    z, u, leverage = vectors(work.scaled + first), vectors(work.direction + first), splat(0.0)
    for v in range(padded(size) // WIDTH):
        rows = matrix + v * WIDTH * step
        u[v] = _dot_rows(rows, step, z, v) if v else splat(0.0)
        _add_rows(u, rows, step, floats(z + v), v + 1)
    for v in range(padded(size) // WIDTH):
        leverage += u[v] * z[v]
    return max(float(total(leverage)), 0.0)


@jitable
def downdate(model: Model, direction: Pointer, root_gain: float, spare: Pointer, first: int = 0) -> None:
    """M −= gain · u uᵀ. Both factors carry the gain's root, so that M stays symmetric to the bit."""
    matrix, size, step = _in_use(model, first)
    for v in range(padded(size) // WIDTH):
        vectors(spare)[v] = vectors(direction + first)[v] * root_gain
    for v in range(padded(size) // WIDTH):
        column, factor = matrix + v, vectors(spare)[v]
        for j in range(size):
            column[j * step] -= factor * spare[j]


@jitable
def reframe(model: Model, spare: Pointer, first: int = 0) -> None:
    """Now and then, express M in the present means and scales.

    Left behind by a column that keeps moving, such as a clock, M would steer its weight the wrong way. A sudden jump is
    not carried over, as the evidence from before it says little.
    """
    if int(model.header[at.EVENTS]) % REFRAME_PERIOD:
        return
    matrix, size, step = _in_use(model, first)
    shifts, factors, count = spare, spare + padded(size), padded(size) // WIDTH
    for j in range(first, padded(size) + first):
        shifts[j - first], factors[j - first] = _movement(model, j) if j > 0 else (0.0, 1.0)
    # The intercept takes over Σ θ · shift, so its row and column gain M · shifts.
    intercept, moved, corner = matrix + -first * step, factors + padded(size), splat(0.0)
    for v in range(count):
        gained = splat(0.0)
        for j in range(size):
            gained += matrix[j * step + v] * shifts[j]
        vectors(moved)[v], intercept[v] = gained, intercept[v] + gained
        corner += gained * vectors(shifts)[v]
    model.matrix[0] += moved[-first] + total(corner)
    for j in range(size):
        for v in range(count):
            matrix[j * step + v] *= vectors(factors)[v] * factors[j]
    for j in range(first, size + first):
        model.matrix[j * model.side] = model.matrix[j]


@jitable
def _movement(model: Model, j: int) -> tuple[float, float]:
    """How far a column's mean has shifted since it was last asked, and by what factor its scale has grown."""
    s, stride = model.statistics + j, model.stride
    mean, inverse, before = s[at.MEAN * stride], s[at.INVERSE * stride], s[at.MATRIX_INVERSE * stride]
    shift, factor = (mean - s[at.MATRIX_MEAN * stride]) * before, before / inverse
    s[at.MATRIX_MEAN * stride], s[at.MATRIX_INVERSE * stride] = mean, inverse
    return (shift, factor) if abs(shift) < 0.5 and 0.8 < factor < 1.25 else (0.0, 1.0)


@jitable
def forget(model: Model, retention: float, prior: float, spare: Pointer, first: int) -> None:
    """Discount the evidence. Where a feature brings none, the prior is renewed, or its variance would grow for ever."""
    matrix, size, step = _in_use(model, first)
    for j in range(size):
        for v in range(padded(size) // WIDTH):
            matrix[j * step + v] *= 1 / retention
    for j in range(first, size + first):
        row, slot = model.matrix + j * model.side, -1 - j
        if slot >= model.terms or (slot >= 0 and not model.term_statistics[slot * at.TERM_STATISTICS + at.TERM_COUNT]):
            row[j] = prior  # How soon a slot is reserved must not matter.
        elif row[j] > 2 * prior:
            downdate(model, row, (row[j] + prior) ** -0.5, spare, first)
