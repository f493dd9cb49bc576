"""Where the loop finds a model and its events.

A call into compiled code pays for each array it is handed, so the loop gets two tables of addresses and sizes, in the
order of the fields of `Model` and `Events`. A model's state is one block of floats, from `header` to `weights`, and
two arrays that grow with the term slots.

Position 0 of every per-column array belongs to the intercept, and in `statistics` to the target. Column j is at j + 1.
"""

from typing import NamedTuple

from streamreg.kernels.rows import Integers
from streamreg.kernels.vector import WIDTH, Pointer, addresses, ints, longs, pointer
from streamreg_base.compiled import jitable

# Model.options: what every method may read. A method's own constants follow from OPTIONS_SIZE on.
LOSS_PARAMETER, L1, L2, BALANCE, STANDARDISE, RANDOM_START = range(6)
STEP_SIZE, STEP_DECAY, MINI_BATCH, MOMENTUM, FORGETTING, BANDWIDTH = range(6, 12)
PLAUSIBLE = 16
"""A vector: for each lane, the standardised weight above which a growing scale may not lift a weight."""
OPTIONS_SIZE = 24

# Model.header. A method's own state follows from HEADER_SIZE on.
EVENTS = 0
OFFSET, ANCHORED = 1, 2
"""A regression's margin is counted from its first label, so that adding 1e9 to the target costs no precision."""
WEIGHTS_SEEN, MEAN_WEIGHT = 3, 4
"""Of the events' weights."""
ERRORS_SEEN, ERROR_REACH, MEAN_ERROR, MEAN_SLOPE, MEAN_LOSS, GRADIENT_SCALE = range(5, 11)
"""Of a regression's recent errors: see `streamreg.kernels.influence`."""
CLASS_TOTAL, TERMS_SEEN = 11, 12
CALM, MEAN_LEVERAGE, BURSTINESS = 13, 14, 15
"""For the lanes: how long the quiet ones have led, the mean of h zᵀM z, and the mean square of importance."""
HEADER_SIZE = 24
METHOD_HEADER_SIZE = 3 * WIDTH

# Model.statistics: one row of Model.stride floats for each.
COUNT, MEAN, VARIANCE, DEVIATION, INVERSE, REACH = range(6)
"""INVERSE is 1 over the scale. It and DEVIATION are worked out only now and then."""
LAST, CHANGES, DUE = 6, 7, 8
"""The latest value, how often the value has changed, and at how many changes the next review comes."""
LOW, HIGH, WIDEST, REVIEWED = 9, 10, 11, 12
"""The range since the last review, the widest range at any, and the deviation at the last."""
STRIKES, NEED = 13, 14
"""The count at which recent stray values will be forgotten, and what a review found."""
MATRIX_MEAN, MATRIX_INVERSE = 15, 16
"""The standardisation that `Model.matrix` is expressed in."""
PEAK = 17
"""The deviation at which weights were last checked for plausibility."""
STATISTICS = 18
COLLAPSED, GREW, FIRST_SCALED = 1.0, 2.0, 3.0
"""Why a column needs a restart, in NEED."""

# Model.term_statistics: one record for each slot.
TERM_COUNT, TERM_SCALE, TERM_STAMP, TERM_NEXT = range(4)
"""The stamp finds a slot's repeats in a row. TERM_NEXT links the terms of a mini-batch."""
TERM_STATISTICS = 4

COVERED_TERMS = 128
"""The terms that a covariance may cover. `Work.scaled` and `Work.direction` have room for them before position 0."""

# What the loop returns beside the number of events that it finished.
DONE, NEEDS_RESTART, NOT_FINITE, WRONG_SHAPE = range(4)


class Model(NamedTuple):
    options: Pointer
    header: Pointer
    class_counts: Pointer
    statistics: Pointer
    matrix: Pointer
    variances: Pointer
    """For the lanes: a vector per position, then one for each output's intercept."""
    weights: Pointer
    """Outputs by `stride` cells. A cell is a weight in the input's units, then what the method keeps beside it."""
    term_statistics: Pointer
    term_weights: Pointer
    """Slots by `output_stride` cells."""
    width: int
    """The columns, plus one."""
    terms: int
    outputs: int
    stride: int
    output_stride: int
    side: int
    """The length of a row of `matrix`."""
    cell: int
    """The floats in a column's cell."""
    term_cell: int


class Events(NamedTuple):
    numbers: Pointer
    starts: Pointer
    slots: Pointer
    values: Pointer
    targets: Pointer
    weights: Pointer
    predictions: Pointer
    scratch: Pointer
    rows: int
    width: int
    outputs: int
    capacity: int
    """The length of `slots` and `values`."""


class Work(NamedTuple):
    """What is known of the current event. It belongs to the call, so that predicting writes nothing to the model."""

    centred: Pointer
    """Each value less its column's mean before the event."""
    scaled: Pointer
    """z: each value standardised by the statistics after the event."""
    inverse: Pointer
    """1 over each column's scale."""
    shift: Pointer
    """How far this event moved each column's mean."""
    growth: Pointer
    """The factor by which each column's deviation has grown, where that is notable."""
    direction: Pointer
    """The covariance times `scaled`."""
    terms: Pointer
    """Two floats for each of the row's terms: see `merged_term`."""
    mixed: Pointer
    """The margins of the prediction, one float per output. The next three have room for a vector per output."""
    margins: Pointer
    gradients: Pointer
    curvatures: Pointer
    spare: Pointer
    """A vector per position and three floats per covered term, then whatever more the method asked for."""


@jitable
def padded(size: int) -> int:
    return (size + WIDTH - 1) & -WIDTH


def scratch_sizes(width: int, outputs: int, capacity: int) -> tuple[int, int]:
    """The floats of `Work.terms`, which may hold anything at first, and of the rest, which must be zeros."""
    return padded(2 * capacity), (6 + WIDTH) * padded(width) + 5 * COVERED_TERMS + 4 * WIDTH * outputs


@jitable
def unpack(model_table: Integers, events_table: Integers, one_output: bool) -> tuple[Model, Events, Work]:
    """Given `one_output` as a constant, the compiler drops every loop over the outputs."""
    n = pointer(model_table)
    a = addresses(n)
    outputs, output_stride = (1, 1) if one_output else (n[11], n[13])
    model = Model(
        a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8],
        n[9], n[10], outputs, n[12], output_stride, n[14], n[15], n[16],
    )  # fmt: skip
    n = pointer(events_table)
    a = addresses(n)
    events = Events(a[0], longs(a[1]), ints(a[2]), a[3], a[4], a[5], a[6], a[7], n[8], n[9], n[10], n[11])
    s, w, k = events.scratch + padded(2 * events.capacity), padded(events.width), WIDTH * outputs
    scaled, direction, t = s + (4 * w + COVERED_TERMS), s + (5 * w + 2 * COVERED_TERMS), s + (6 * w + 2 * COVERED_TERMS)
    work = Work(
        s, scaled, s + w, s + 2 * w, s + 3 * w, direction, events.scratch, t, t + k, t + 2 * k, t + 3 * k, t + 4 * k
    )
    return model, events, work


@jitable
def merged_term(events: Events, work: Work, i: int, t: int) -> tuple[float, float]:
    """Term t's value and 1 over its scale, once observed. A slot's first place in a row has the sum, the others 0."""
    pair = work.terms + 2 * (t - events.starts[i])
    return pair[0], pair[1]
