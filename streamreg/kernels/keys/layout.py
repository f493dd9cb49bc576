"""Where the loop finds the keys' models.

Variances and the gain are stored less their starting values, so a new key is a block of zeros.
"""

from typing import NamedTuple

from streamreg.kernels.layout import Events, Model, padded
from streamreg.kernels.rows import Integers
from streamreg.kernels.vector import WIDTH, Pointer, addresses, ints, longs, pointer, vectors
from streamreg_connectors.compiled import jitable

# A key's block, in vectors: its facts, two scores, and then a part for each output.
FACTS, RECENT, LASTING, HEAD = range(4)
EVENTS, COHORT, MEAN_LOSS = range(3)
"""The facts, which are floats. A cohort holds the keys with 2^c to 2^(c + 1) − 1 events."""
# A part. The columns' weights follow, then a weight and a variance for each term.
LEVEL, GAIN, LEVEL_VARIANCE, GAIN_VARIANCE, COLUMN_VARIANCE, PART_HEAD = range(6)

# Keys.constants, in vectors: a prior and a noise for each kind of weight, two more properties of the lanes, and rates.
OF_LEVEL, OF_GAIN, OF_COLUMNS, OF_TERM, FIRST_GAIN = range(0, 10, 2)
WHITENED, RATES = FIRST_GAIN + 1, FIRST_GAIN + 2
RECENT_RETENTION, RECENT_RATE, LOSS_RATE, GRADIENT_RATE, MAX_LASTING, COHORT_RATE, MAX_COHORT, NARROWING = range(8)

# Keys.shared, in floats: a vector of scores and a count for each cohort, running means, and each output's mean margin.
COHORTS = 16
COHORT_EVENTS = COHORTS * WIDTH
SHARED_EVENTS, SHARED_LOSS, MEAN_LEVERAGE, MEAN_MARGINS = range(COHORT_EVENTS + COHORTS, COHORT_EVENTS + COHORTS + 4)

NOBODY = -1
"""The seat of an event with no model of its own. A seat s that has just changed hands is given as −2 − s."""
_EVENTS_FIELDS = len(Events._fields)


class Keys(NamedTuple):
    """The first three follow `Events` in the table, and then comes the address of a table of the rest."""

    seats: Pointer
    predictions: Pointer
    scratch: Pointer
    """A vector of shares, two vectors for each output, and two floats for each position."""
    blocks: Pointer
    shared: Pointer
    constants: Pointer
    columns: int
    terms: int
    outputs: int
    """These three may be fewer than the global model has."""


def scratch_size(width: int, outputs: int) -> int:
    return WIDTH * (1 + 2 * outputs) + 2 * padded(width)


@jitable
def unpack_keys(events_table: Integers) -> Keys:
    call = addresses(pointer(events_table) + _EVENTS_FIELDS)
    a, n = addresses(call[3]), longs(call[3])
    return Keys(ints(call[0]), call[1], call[2], vectors(a[0]), a[1], vectors(a[2]), n[3], n[4], n[5])


@jitable
def part_size(columns: int, terms: int) -> int:
    return PART_HEAD + columns + 2 * terms


@jitable
def block_of(keys: Keys, seat: int) -> Pointer:
    return keys.blocks + max(seat, -2 - seat) * (HEAD + keys.outputs * part_size(keys.columns, keys.terms))


@jitable
def part_of(keys: Keys, block: Pointer, k: int) -> Pointer:
    return block + (HEAD + k * part_size(keys.columns, keys.terms))


@jitable
def term_of(keys: Keys, part: Pointer, slot: int) -> Pointer:
    return part + (PART_HEAD + keys.columns + 2 * slot)


@jitable
def lane_margins(keys: Keys) -> Pointer:
    return vectors(keys.scratch) + 1


@jitable
def kept_margins(keys: Keys, model: Model) -> Pointer:
    """The global margins, and then the key's."""
    return keys.scratch + WIDTH * (1 + model.outputs)


@jitable
def by_position(keys: Keys, model: Model) -> Pointer:
    return keys.scratch + WIDTH * (1 + 2 * model.outputs)
