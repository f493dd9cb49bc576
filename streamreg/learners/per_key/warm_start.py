"""Starts the keys' corrections from those of another model, whose features and classes have other indices."""

from typing import NamedTuple

import numpy as np

from streamreg.learners.base import OUTPUT, POSITION
from streamreg.learners.per_key.learner import PerKeyLearner
from streamreg.learners.per_key.state import OWN_COLUMN, OWN_TERM
from streamreg_base.rows import Integers


class Renumbering(NamedTuple):
    """How a model follows from another: the old index of each column, slot and output, or -1."""

    columns: Integers
    slots: Integers
    outputs: Integers
    sign: float
    """−1 if a binary model's classes have swapped."""


def start_keys_from(learner: PerKeyLearner, source: PerKeyLearner, renumbering: Renumbering) -> None:
    """The learner has the source's keys in the same slots, as yet without corrections, and its global θ is loaded."""
    (columns, slots, outputs, sign), new, old = renumbering, learner.struct, source.struct
    pairs = {
        OUTPUT: _pairs(outputs, new.outputs, old.outputs),
        OWN_COLUMN: _pairs(columns, new.columns, old.columns),
        OWN_TERM: _pairs(slots, new.own_terms, old.own_terms),
    }
    for name, field in new.stored_fields().items():
        given = np.asarray(getattr(old, name)) * (sign if field.signed else 1.0)
        if not field.axes:
            setattr(new, name, given)
        elif POSITION not in field.axes and name != "renewal":  # A key's moments and frozen copy are made anew.
            by_axis = [pairs.get(axis, (np.arange(n),) * 2) for axis, n in zip(field.axes, given.shape, strict=True)]
            getattr(new, name)[np.ix_(*(to for to, _ in by_axis))] = given[np.ix_(*(was for _, was in by_axis))]

    # A column that is left out stays at its mean, and a term that was pooled may now be each key's own.
    dropped, means = np.setdiff1d(np.arange(old.columns), columns[: new.columns]), source.column_moments()[0]
    was_pooled = np.flatnonzero((slots >= old.own_terms) & (slots < source.pooled.terms))
    now_own, still_pooled = was_pooled[was_pooled < new.own_terms], was_pooled[was_pooled < learner.pooled.terms]
    for k, was in zip(*pairs[OUTPUT], strict=True):
        new.level[:, k] += sign * (means[dropped] @ old.column_weights[:, was, dropped])
        new.mean_margin[k] -= sign * (learner.global_model.struct.origin - source.global_model.struct.origin)
        weights, variances = sign * source.pooled.weights[:, was], source.pooled.variances[:, was]
        new.term_weights[:, k, now_own] = weights[slots[now_own]]
        new.term_variances[:, k, now_own] = variances[slots[now_own]]
        learner.pooled.weights[still_pooled, k] = weights[slots[still_pooled]]
        learner.pooled.variances[still_pooled, k] = variances[slots[still_pooled]]


def _pairs(old_indices: Integers, room: int, old_room: int) -> tuple[Integers, Integers]:
    """The new indices that have an old one, and those old ones."""
    known = np.flatnonzero((old_indices[:room] >= 0) & (old_indices[:room] < old_room))
    return known, old_indices[known]
