"""Where the loop finds the keys' models.

Variances and the gain are stored less their starting values, so a new key is a block of zeros.
"""

from typing import NamedTuple

from streamreg.kernels.layout import Events, Model, padded
from streamreg.kernels.rows import Integers
from streamreg.kernels.vector import WIDTH, Pointer, addresses, floats, ints, longs, pointer, vectors
from streamreg_base.compiled import jitable

# A key's block, in vectors: its facts, two scores, the lanes' shares in the fallback, a part for each output, and for
# every eight positions the mean and the variance of the key's own values.
FACTS, RECENT, LASTING, FALLBACK, HEAD = range(5)
EVENTS, COHORT, MEAN_LOSS, MEAN_ERROR, DISAGREEMENT, OFFSET = range(6)
"""The facts, which are floats. A cohort holds the keys with 2^c to 2^(c + 1) − 1 events. The offset is the global
model's at the key's last event."""
# A part. The columns' weights follow, then a weight and a variance for each term.
LAST_SKETCH, LEVEL, GAIN, LEVEL_VARIANCE, GAIN_VARIANCE, COLUMN_VARIANCE, PART_HEAD = range(7)

# Keys.constants, in vectors: a prior and a noise for each kind of weight, three properties of the lanes, and rates.
OF_LEVEL, OF_GAIN, OF_COLUMNS, OF_TERM = range(0, 8, 2)
FIRST_FALLBACK, WHITENED, SEPARATE, RATES = range(8, 12)
RECENT_RETENTION, RECENT_RATE, LOSS_RATE, GRADIENT_RATE, MAX_LASTING, COHORT_RATE, MAX_COHORT, NARROWING = range(8)

# Keys.shared, in floats: a vector of scores and a count for each cohort, a vector of figures, and two for each output.
COHORTS = 16
COHORT_EVENTS = COHORTS * WIDTH
_FIGURES = COHORT_EVENTS + COHORTS
SHARED_EVENTS, SHARED_LOSS, MEAN_LEVERAGE, ERROR_REACH, TOLERANCE, FIRST_GAP = range(_FIGURES, _FIGURES + 6)
BY_OUTPUT = _FIGURES + WIDTH
SKETCH, MEAN_MARGIN, OUTPUT_SIZE = 0, WIDTH, 2 * WIDTH

GLOBAL, PREDICTED, GAP, RELIANCE = range(4)
"""What a prediction keeps for each output, in floats: the global margin, the key's, the fallback's less that of the
key's usual mixture, and for the first output the fallback's part."""

NOBODY = -1
"""The seat of an event with no model of its own. A seat s that has just changed hands is given as −2 − s."""
_EVENTS_FIELDS = len(Events._fields)


class Keys(NamedTuple):
    """The first three follow `Events` in the table, and then comes the address of a table of the rest."""

    seats: Pointer
    predictions: Pointer
    scratch: Pointer
    """A vector of shares, two vectors for each output, and room to work in."""
    blocks: Pointer
    shared: Pointer
    pooled: Pointer
    """Slots by outputs: the weight and variance that all keys share, for a term that they have no room for."""
    constants: Pointer
    columns: int
    terms: int
    outputs: int
    pooled_terms: int
    """Any of these four may differ from the global model's."""


def scratch_size(width: int, outputs: int) -> int:
    return WIDTH * (1 + 2 * outputs) + max(2 * padded(width), WIDTH * WIDTH)


@jitable
def unpack_keys(events_table: Integers, one_output: bool) -> Keys:
    call = addresses(pointer(events_table) + _EVENTS_FIELDS)
    a, n = addresses(call[3]), longs(call[3])
    return Keys(
        ints(call[0]), call[1], call[2], vectors(a[0]), a[1], vectors(a[2]), vectors(a[3]),
        n[4], n[5], 1 if one_output else n[6], n[7],
    )  # fmt: skip


@jitable
def part_size(columns: int, terms: int) -> int:
    return PART_HEAD + columns + 2 * terms


@jitable
def moments_size(columns: int) -> int:
    return 2 * padded(columns + 1) // WIDTH


@jitable
def block_size(keys: Keys) -> int:
    return HEAD + keys.outputs * part_size(keys.columns, keys.terms) + moments_size(keys.columns)


@jitable
def block_of(keys: Keys, seat: int) -> Pointer:
    return keys.blocks + max(seat, -2 - seat) * block_size(keys)


@jitable
def part_of(keys: Keys, block: Pointer, k: int) -> Pointer:
    return block + (HEAD + k * part_size(keys.columns, keys.terms))


@jitable
def moments_of(keys: Keys, block: Pointer) -> Pointer:
    return part_of(keys, block, keys.outputs)


@jitable
def outputs_of(keys: Keys, model: Model) -> int:
    """Those that both have."""
    return min(keys.outputs, model.outputs)


@jitable
def has_term(keys: Keys, slot: int) -> bool:
    return bool(slot < max(keys.terms, keys.pooled_terms))


@jitable
def term_of(keys: Keys, part: Pointer, k: int, slot: int) -> Pointer:
    if slot < keys.terms:
        return part + (PART_HEAD + keys.columns + 2 * slot)
    return keys.pooled + 2 * (slot * keys.outputs + k)


@jitable
def of_output(keys: Keys, k: int) -> Pointer:
    return keys.shared + (BY_OUTPUT + k * OUTPUT_SIZE)


@jitable
def lane_shares(keys: Keys) -> Pointer:
    return vectors(keys.scratch)


@jitable
def lane_margins(keys: Keys) -> Pointer:
    return vectors(keys.scratch) + 1


@jitable
def kept_for(keys: Keys, model: Model, k: int) -> Pointer:
    return floats(lane_margins(keys) + (model.outputs + k))


@jitable
def by_position(keys: Keys, model: Model) -> Pointer:
    return keys.scratch + WIDTH * (1 + 2 * model.outputs)
