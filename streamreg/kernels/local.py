"""Locally weighted regression: for each prediction, a least-squares plane through the recent events near it.

An event at standardised distance d has the weight exp(−d² / 2k²). A column's cell is a ring of its recent values, and
the intercept's a ring of the labels. `Model.matrix` has a record per event: its weight, and its first terms.
"""

import math

from streamreg.kernels import layout as at
from streamreg.kernels.families import Family, Method
from streamreg.kernels.layout import Events, Model, Work
from streamreg.kernels.losses import clip
from streamreg.kernels.scaling import HUGE, TINY
from streamreg.kernels.vector import WIDTH, Pointer, exp, least, minimum, splat, total, vectors, where
from streamreg_base.compiled import jitable

MAX_SLOPES = 64
"""Later columns count in the distance, but the plane is flat along them, as it is along terms."""
MAX_TERMS = 32
WEIGHT, TERMS, FIRST_TERM = range(3)
RECORD = FIRST_TERM + 2 * MAX_TERMS
STORED = at.HEADER_SIZE
NEIGHBOURS = at.OPTIONS_SIZE
FARTHEST = 4.0
"""A stored value counts as at most this many reaches from its column's mean."""


def extra_scratch(width: int, ring: int) -> int:
    size = min(width, MAX_SLOPES + 1) + 1
    return (size + 2) * ring + size * size


@jitable
def _term_distance(model: Model, events: Events, i: int, record: Pointer) -> float:
    """|a − b|² = |a|² + |b|² − 2a·b, without |b|², which is the same for every neighbour."""
    distance, first = 0.0, events.starts[i]
    for n in range(int(record[TERMS])):
        slot, value = int(record[FIRST_TERM + 2 * n]), record[FIRST_TERM + 2 * n + 1]
        scale = max(model.term_statistics[slot * at.TERM_STATISTICS + at.TERM_SCALE], TINY)
        distance += min(abs(value) / scale, 1e50) ** 2
        for t in range(first, min(events.starts[i + 1], first + MAX_TERMS)):
            if events.slots[t] == slot:
                distance -= 2 * clip(value / scale, 1e50) * clip(events.values[t] / scale, 1e50)
    return distance


@jitable
def _weigh(model: Model, events: Events, work: Work, i: int, weights: Pointer, table: Pointer) -> None:
    """Write the kernel weights, and the table: the labels, then each column's standardised values."""
    stored, count = int(min(model.header[STORED], model.options[NEIGHBOURS])), model.cell // WIDTH
    for n in range(model.cell):
        weights[n] = _term_distance(model, events, i, model.matrix + n * RECORD) if n < stored else HUGE
    distances = vectors(weights)
    for j in range(model.width):
        s = model.statistics + j
        mean, limit, deviation = (
            s[at.MEAN * model.stride],
            s[at.REACH * model.stride],
            s[at.VARIANCE * model.stride] ** 0.5,
        )
        inverse = 1.0 if j == 0 else 1 / deviation if limit > 0 else 0.0
        work.inverse[j], here = inverse, clip(work.centred[j] * inverse, 1e50)
        for v in range(count):
            raw = vectors(model.weights + j * model.cell)[v]
            z = clip(where(raw == raw, raw - mean, 0.0), FARTHEST * limit) * inverse
            if j <= MAX_SLOPES:
                vectors(table + j * model.cell)[v] = z
            if j > 0:
                distances[v] += (z - here) * (z - here)
    nearest = splat(HUGE)
    for v in range(count):
        nearest = minimum(nearest, distances[v])
    for v in range(count):  # Counted from the nearest, so that far from all neighbours the weights do not all vanish.
        distances[v] = exp((least(nearest) - distances[v]) * (0.5 / model.options[at.BANDWIDTH] ** 2))
    for n in range(model.cell):
        weights[n] *= model.matrix[n * RECORD + WEIGHT]


@jitable
def _inner(a: Pointer, b: Pointer, length: int) -> float:
    product = splat(0.0)
    for v in range(length // WIDTH):
        product += vectors(a)[v] * vectors(b)[v]
    return float(total(product))


@jitable
def _margins(model: Model, events: Events, work: Work, i: int) -> None:
    work.mixed[0], ring, size = 0.0, model.cell, min(model.width, MAX_SLOPES + 1)
    if not model.header[STORED]:
        return
    weights = work.spare
    weighted, table = weights + ring, weights + 2 * ring
    moments, means = table + size * ring, work.shift
    _weigh(model, events, work, i, weights, table)
    mass = 0.0
    for n in range(ring):
        mass += weights[n]
    for n in range(ring):
        weights[n] /= mass
    for j in range(size):
        means[j] = _inner(weights, table + j * ring, ring)
        for v in range(ring // WIDTH):
            vectors(table + j * ring)[v] -= means[j]
            vectors(weighted)[v] = vectors(weights)[v] * vectors(table + j * ring)[v]
        for k in range(j + 1):
            moments[j * size + k] = _inner(weighted, table + k * ring, ring)

    # Too few neighbours carry weight to fix a plane: flatten it. With two per coefficient this is plain least squares.
    shortage = max(0.0, 1 - 1 / (_inner(weights, weights, ring) * 2 * size))
    ridge, prediction, offsets = 1e-12 + 0.1 * shortage * shortage, means[0], work.direction
    # Cholesky's factor L, row by row. The prediction is ȳ + (L⁻¹ cov(z, y)) · (L⁻¹ (z − z̄)).
    for j in range(1, size):
        row = moments + j * size
        offsets[j] = clip(work.centred[j] * work.inverse[j], 1e50) - means[j]
        for k in range(1, j + 1):
            for m in range(1, k):
                row[k] -= row[m] * moments[k * size + m]
            row[k] = row[k] / moments[k * size + k] if k < j else math.sqrt(max(row[k], 0.0) + ridge)
        for k in range(1, j):
            row[0], offsets[j] = row[0] - row[k] * moments[k * size], offsets[j] - row[k] * offsets[k]
        row[0], offsets[j] = row[0] / row[j], offsets[j] / row[j]
        prediction += row[0] * offsets[j]
    prediction = prediction if math.isfinite(prediction) else means[0]
    work.mixed[0] = model.statistics[at.MEAN * model.stride] - model.header[at.OFFSET] + prediction


@jitable
def _recentre(model: Model, work: Work) -> None:
    pass


@jitable
def _store(model: Model, events: Events, work: Work, i: int, y: float, weight: float) -> None:
    n, first = int(model.header[STORED] % model.options[NEIGHBOURS]), events.starts[i]
    model.header[STORED] += 1
    model.weights[n] = events.targets[i]
    for j in range(1, model.width):
        model.weights[j * model.cell + n] = events.numbers[i * (model.width - 1) + j - 1]
    record, terms = model.matrix + n * RECORD, min(events.starts[i + 1] - first, MAX_TERMS)
    record[WEIGHT], record[TERMS] = max(events.weights[i], TINY), terms
    for t in range(terms):
        record[FIRST_TERM + 2 * t], record[FIRST_TERM + 2 * t + 1] = events.slots[first + t], events.values[first + t]


def locally_weighted(family: Family, task: str, name: str, penalised: bool) -> Method:
    return Method(_margins, _recentre, _store, 0)
