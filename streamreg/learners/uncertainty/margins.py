"""The standard deviation of each event's margin: the root of noise · zᵀ Σ z, with Σ the learner's variances.

For the default learner, Σ is the steady lane's, which is the posterior of a θ that does not drift. It has no covariance
between a term and any other feature, which overstates the deviation of a common category. Each other lane adds its own
variance, times the square of its share. Under --by, the key's correction adds 1 / (1 / prior + the key's information).

This is compiled apart from the learner's loop, and only when it is asked for. So the loop is run one label at a time.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamreg.learners.experts.rule import served_shares
from streamreg.learners.experts.stacker import NEAR
from streamreg.learners.experts.state import ExpertsState
from streamreg.learners.experts.step import or_prior
from streamreg.learners.loop import Examples
from streamreg.learners.newton.rule import COVERED_TERMS, NewtonState
from streamreg.learners.per_key.state import KeyState
from streamreg.learners.settings import ModelSettings
from streamreg.learners.state.access import opener
from streamreg_base.compiled import compiled, jitable
from streamreg_base.rows import Floats, Integers
from streamreg_base.vector import first_of, splat, total, with_first

VARIANCE_PER_SQUARED_MEAN_ERROR = math.pi / 2
KEY_LEVEL_PRIOR, KEY_COLUMN_PRIOR = 1.0, 0.1
"""Variances of a key's correction before its first label, as multiples of the noise's."""
FEWEST_ERRORS, FEWEST_KEY_ERRORS = 2, 8
_LOGIT, _SQUARED, _ABSOLUTE, _POISSON, _DEVIANCE = range(5)
"""How the noise's variance is estimated."""

_open_examples, _open_keys = opener(Examples), opener(KeyState)


def noise_kind(settings: ModelSettings) -> int:
    if settings.link in ("logit", "log"):
        return _LOGIT if settings.link == "logit" else _POISSON if settings.model == "poisson" else _DEVIANCE
    return _SQUARED if settings.loss_name == "squared" else _ABSOLUTE


@jitable
def noise_of(state: Any, kind: int) -> float:
    """What the variances are multiples of. Under a log link they are also scaled, as the gradients are."""
    if kind == _LOGIT:
        return 1.0
    if state.errors_seen < FEWEST_ERRORS:
        return math.nan
    if kind == _ABSOLUTE:
        return float(VARIANCE_PER_SQUARED_MEAN_ERROR * state.mean_error**2)
    dispersion = max(2 * state.mean_loss, 1.0 if kind == _POISSON else 0.0)
    return float(dispersion * (1.0 if kind == _SQUARED else state.gradient_scale))


@jitable
def _standardise(state: Any, numbers: Any, z: Floats) -> None:
    """A column that has been constant has no scale, so any other value of it counts as one standard deviation."""
    z[0] = 1.0
    for j in range(1, state.width):
        value, inverse = numbers[j - 1] if numbers[j - 1] == numbers[j - 1] else state.mean[j], state.inverse_scale[j]
        distance = value - state.mean[j]
        z[j] = value if not state.standardise else distance * inverse if inverse else 1.0 * (distance != 0)


@jitable
def _term(state: Any, batch: Any, t: int) -> tuple[int, float]:
    """Its slot, or -1 if nothing was learned of it; and its z."""
    slot = batch.slots[t]
    if not (0 <= slot < state.terms and state.term_scale[slot] > 0):
        return -1, 1.0
    return slot, batch.values[t] / (state.term_scale[slot] if state.standardise else 1.0)


@jitable
def _leverage(state: Any, z: Floats, first: int) -> float:
    """zᵀM z over the columns that M covers, which start at its row `first`."""
    leverage = 0.0
    for i in range(state.covered - first):
        row, inner = state.covariance[first + i] + first, 0.0
        for j in range(i):
            inner += row[j] * z[j]
        leverage += z[i] * (2 * inner + row[i] * z[i])
    return leverage


@jitable
def _experts_variance(state: Any, batch: Any, i: int, z: Floats, k: int, new_terms: float, curvature: float) -> float:
    lanes = state.intercept_variances[k] + state.term_prior * new_terms
    for j in range(1, state.width):
        lanes += state.variances[j] * (z[j] * z[j])
    for t in range(batch.starts[i], batch.starts[i + 1]):
        slot, value = _term(state, batch, t)
        if slot < 0:
            lanes += state.term_prior
        else:
            size = (state.derived_size if state.is_derived[slot] else splat(1.0)) * value
            lanes += or_prior(state.term_variances[slot][k], state.term_prior) * size * size
    is_learned = batch.targets[i] == batch.targets[i] and batch.weights[i] > 0
    shares = with_first(state.shares[NEAR] if is_learned else served_shares(state), 0.0)
    # A fast lane has a huge variance, so that it follows the latest label. Its error is about that label's, at most.
    drifting = total(shares * shares * lanes / (1 + curvature * lanes))
    return float(first_of(lanes) + _leverage(state, z, 0) + drifting)


@jitable
def _newton_variance(state: Any, batch: Any, i: int, z: Floats, k: int, new_terms: float, curvature: float) -> float:
    covered, variance = state.covered - COVERED_TERMS, _leverage(state, z, COVERED_TERMS) + new_terms
    for j in range(covered, state.width):
        variance += z[j] * z[j] / (1 + state.precisions[k][j])
    for t in range(batch.starts[i], batch.starts[i + 1]):
        slot, value = _term(state, batch, t)
        if not 0 <= slot < COVERED_TERMS:
            variance += value * value / (1 + (state.term_precisions[slot][k] if slot >= 0 else 0.0))
            continue
        row = state.covariance[COVERED_TERMS - 1 - slot]
        for j in range(covered):
            variance += 2 * value * row[COVERED_TERMS + j] * z[j]
        for other in range(batch.starts[i], batch.starts[i + 1]):
            own, size = _term(state, batch, other)
            if 0 <= own < COVERED_TERMS:
                variance += value * row[COVERED_TERMS - 1 - own] * size
    return float(variance)


@jitable
def _key_variance(keys: Any, slot: int, z: Floats, curvature: float) -> float:
    information, spread = curvature * (keys.events[slot] if slot >= 0 else 0.0), 0.0
    for j in range(keys.columns):
        spread += z[j + 1] * z[j + 1]
    return float(1 / (1 / KEY_LEVEL_PRIOR + information) + spread / (1 / KEY_COLUMN_PRIOR + information))


@functools.cache
def _compile(learner: str) -> Callable[..., None]:
    is_newton = learner == "newton"
    open_state = opener(NewtonState if is_newton else ExpertsState)
    variance_of = _newton_variance if is_newton else _experts_variance

    def write(address: int, keys_address: int, examples: int, first: int, last: int, kind: int, z: Floats) -> None:
        state, keys, batch = open_state(address), _open_keys(keys_address), _open_examples(examples)
        if batch.columns + 1 != state.width or batch.outputs != state.outputs:
            return  # The loop refuses these.
        for i in range(first, last):
            _standardise(state, batch.numbers + i * batch.columns, z)
            noise, slot = noise_of(state, kind), batch.key_slots[i] if keys_address else -1
            if slot >= 0 and kind in (_SQUARED, _ABSOLUTE) and keys.events[slot] >= FEWEST_KEY_ERRORS:
                noise = VARIANCE_PER_SQUARED_MEAN_ERROR * keys.mean_error[slot] ** 2
            for k in range(state.outputs):
                share = (state.class_counts[k] + 1) / (state.class_total + 2)
                curvature, out = share * (1 - share) if kind == _LOGIT else 1.0, batch.deviations + i * state.outputs
                variance = variance_of(state, batch, i, z, k, out[k], curvature)
                if keys_address:
                    variance += _key_variance(keys, slot, z, curvature)
                out[k] = math.sqrt(noise * max(variance, 0.0))

    return compiled(write, variant=learner)


def between_labels(
    settings: ModelSettings, state: Any, keys: Any, examples: Examples, run_from: Callable[[int], None]
) -> None:
    """Run the examples up to each label in turn, and first write the deviations of those events.

    On entry, a deviation holds the number of its event's terms that have no slot. `run_from` takes the first row.
    """
    write, z, kind = _compile(settings.learner), np.empty(state.width), noise_kind(settings)
    addresses = state.address, keys.address if isinstance(keys, KeyState) else 0, examples.address
    targets = examples._given[1]
    ends: Integers = np.append(np.flatnonzero(targets[:-1] == targets[:-1]) + 1, len(targets))
    first = 0
    for end in ends.tolist():
        write(*addresses, first, end, kind, z)
        examples.rows = end
        run_from(first)
        first = end
