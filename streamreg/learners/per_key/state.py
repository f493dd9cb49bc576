"""The state of the keys' corrections, in the notation of `streamreg.learners.per_key.rule`."""

from typing import Any, NamedTuple

import numpy as np

from streamreg.learners.base import OUTPUT, PADDED_OUTPUT, POSITION
from streamreg.learners.state import merge
from streamreg.learners.state.fields import LANE, Axis, Struct, size, stored, transient
from streamreg_base.compiled import jitable
from streamreg_base.vector import Pointer

KEY, POOLED_TERM = Axis("key", interleaved=True, compact=True), Axis("pooled term", interleaved=True)
OWN_COLUMN, OWN_TERM = Axis("own column"), Axis("own term")
COHORT, BUCKET = Axis("cohort"), Axis("bucket of the sketch")
PART = Axis("steady or drifting part")
COHORTS = 16
"""Cohort c holds the keys that have had 2^c to 2^(c + 1) − 1 events."""

NO_KEY = -1
"""The key slot of an event that has no model of its own. A slot s that goes to a new key is given as −2 − s."""
WEIGHTS = ("level", "gain", "column_weights", "term_weights")
"""The fields that make up a correction."""


@jitable
def slot_of(given: Any) -> Any:
    """The plain slot or slots, whether or not they go to a new key. NO_KEY stays as it is."""
    return np.maximum(given, -2 - given)


class KeyState(Struct):
    keys, columns, own_terms, outputs = size(KEY), size(OWN_COLUMN), size(OWN_TERM), size(OUTPUT)
    """Each key has weights for the first so many columns, terms and outputs of the global model."""
    key_capacity, global_address, pooled_address, memo_start = size(), size(), size(), size()

    # The lanes' settings: see `streamreg.learners.per_key.lanes`.
    level_prior, level_noise, gain_prior, gain_noise = (transient(LANE) for _ in range(4))
    column_prior, column_noise, term_prior, term_noise = (transient(LANE) for _ in range(4))
    first_fallback, whitened, handicap = transient(LANE), transient(LANE), transient(LANE)
    separate, drifts = transient(LANE), transient(LANE)
    """1 for a separate lane, and for a drifting one; else 0."""
    trusts, persistences, global_alone = transient(LANE), transient(LANE), transient(LANE)
    """The pairs that `streamreg.learners.per_key.lasting` tries, and the shares that give no correction."""

    # Of each key. One worker's events teach it, so that worker's values stand.
    events = stored(KEY, merge=merge.leader)
    cohort = stored(KEY, merge=merge.leader)
    mean_loss = stored(KEY, merge=merge.leader)
    mean_error = stored(KEY, merge=merge.leader)
    disagreement = stored(KEY, merge=merge.leader)
    """V of `streamreg.learners.per_key.fallback`."""
    origin = stored(KEY, merge=merge.leader)
    """The global model's, at the key's last event."""
    last_event = stored(KEY, merge=merge.leader)
    """The global model's count of events, at the key's last one."""
    renewal = stored(KEY, merge=merge.leader)
    """The global model's count of renewals, when the key's frozen copy below was made."""
    frozen_level, frozen_gain = (stored(KEY, OUTPUT, PART, merge=merge.leader) for _ in range(2))
    frozen_columns = stored(KEY, OUTPUT, OWN_COLUMN, PART, merge=merge.leader)
    frozen_terms = stored(KEY, OUTPUT, OWN_TERM, PART, merge=merge.leader)
    """See `streamreg.learners.per_key.lasting`."""
    recent = stored(KEY, LANE, merge=merge.leader)
    lasting = stored(KEY, LANE, merge=merge.leader)
    """The scores of `streamreg.learners.per_key.shares`."""
    fallback_shares = stored(KEY, LANE, merge=merge.leader)
    last_sketch = stored(KEY, OUTPUT, LANE, merge=merge.leader, signed=True)
    level = stored(KEY, OUTPUT, LANE, merge=merge.leader, signed=True)
    gain = stored(KEY, OUTPUT, LANE, merge=merge.leader, first=lambda s: 0.0 - s.separate)
    level_variance = stored(KEY, OUTPUT, LANE, merge=merge.leader)
    gain_variance = stored(KEY, OUTPUT, LANE, merge=merge.leader)
    column_variance = stored(KEY, OUTPUT, LANE, merge=merge.leader)
    """Each variance is 0 until its first step, which starts from the prior."""
    column_weights = stored(KEY, OUTPUT, OWN_COLUMN, LANE, merge=merge.leader, signed=True)
    term_weights = stored(KEY, OUTPUT, OWN_TERM, LANE, merge=merge.leader, signed=True)
    term_variances = stored(KEY, OUTPUT, OWN_TERM, LANE, merge=merge.leader)
    own_mean = stored(KEY, POSITION, merge=merge.leader)
    own_variance = stored(KEY, POSITION, merge=merge.leader)
    """Of the key's own values of each column."""

    # Of all keys together.
    cohort_scores = stored(COHORT, LANE, merge=merge.mean, first=lambda s: s.handicap)
    cohort_events = stored(COHORT, merge=merge.mean)
    all_events = stored(merge=merge.whole_mean)
    all_mean_loss = stored(merge=merge.mean)
    mean_leverage = stored(merge=merge.mean)
    error_reach = stored(merge=merge.mean)
    """The largest recent error, in mean errors of its own key."""
    tolerance, lasting_tolerance = (stored(merge=merge.mean, first=1.0) for _ in range(2))
    """t of `streamreg.learners.per_key.fallback`, for each θ. The second is 1 once a migrated checkpoint learns on."""
    first_disagreement = stored(merge=merge.mean)
    sketch, lasting_sketch = (stored(OUTPUT, LANE, merge=merge.mean, signed=True) for _ in range(2))
    """Of the live and the lasting global θ."""
    trust, persistence = (stored(merge=merge.mean, first=1.0) for _ in range(2))
    lasting_scores, lasting_loss = stored(LANE, merge=merge.mean), stored(merge=merge.mean)
    """See `streamreg.learners.per_key.lasting`."""
    mean_margin = stored(OUTPUT, merge=merge.mean, signed=True)
    """Of the global model."""


BY_KEY = [name for name, field in KeyState.stored_fields().items() if KEY in field.axes]
OF_ALL_KEYS = [name for name in KeyState.stored_fields() if name not in BY_KEY]


class PooledState(Struct):
    """The correction that all keys share for a term that they have no room for."""

    terms, outputs = size(POOLED_TERM), size(OUTPUT)
    weights = stored(POOLED_TERM, OUTPUT, LANE, merge=merge.mean_of_nonzero, signed=True)
    variances = stored(POOLED_TERM, OUTPUT, LANE, merge=merge.mean_of_nonzero)


class KeyWork(Struct):
    global_work_address = size()
    global_prediction, probabilities = transient(OUTPUT), transient(OUTPUT)
    global_margins = transient(OUTPUT)
    """For a late label, as they were when its event came."""
    margins, held_margins = transient(PADDED_OUTPUT), transient(PADDED_OUTPUT)
    held_lanes, held_gaps = transient(OUTPUT, LANE), transient(OUTPUT)
    """What is held is read from a late label's memo."""
    lane_margins, gradients, curvatures = (transient(OUTPUT, LANE) for _ in range(3))
    shares = transient(LANE)
    """Of the lanes in the key's main mixture."""
    fallback_part = transient()
    gaps = transient(OUTPUT)
    """The fallback's margin less the main mixture's."""
    numbers, whitened_steps, plain_steps = (transient(POSITION) for _ in range(3))
    buckets = transient(BUCKET, LANE)


class Scope(NamedTuple):
    """The structs that one event's compiled code works on."""

    keys: Any
    key: Any
    """The event's row of `keys`."""
    pooled: Any
    work: Any
    model: Any
    model_work: Any
    """The global model's state and work."""


@jitable
def shared_outputs(scope: Scope) -> int:
    """Those that both the keys and the global model have."""
    return int(min(scope.keys.outputs, scope.model.outputs))


@jitable
def has_term(scope: Scope, slot: int) -> bool:
    return bool(slot < max(scope.keys.own_terms, scope.pooled.terms))


@jitable
def term_of(scope: Scope, k: int, slot: int) -> tuple[Pointer, Pointer]:
    """The addresses of a term's weight and variance."""
    if slot < scope.keys.own_terms:
        return scope.key.term_weights[k] + slot, scope.key.term_variances[k] + slot
    return scope.pooled.weights[slot] + k, scope.pooled.variances[slot] + k
