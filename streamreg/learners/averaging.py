"""Merges the linear learners of workers by averaging their parameters (McDonald, Hall and Mann, 2010).

Each field has its own rule. Before those apply, every worker's state is expressed in the merged model's terms: its
order of features and classes, its columns' means, and its origin.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.learners.base import OUTPUT, POSITION, TERM
from streamreg.learners.contract import Places
from streamreg.learners.covariance import COVERED, covered_indices
from streamreg.learners.features import LinearState
from streamreg.learners.influence import CLASS
from streamreg.learners.scaling import scale_of
from streamreg.learners.state.fields import Arrays
from streamreg.learners.state.merge import WorkerState, merge_fields
from streamreg_base.rows import Floats, Integers

_FRAME = ("mean", "origin")


class Changes(NamedTuple):
    """A worker's state, with just the terms that it has met since it parted from the others."""

    arrays: Arrays
    slots: Integers
    position_evidence: Floats
    """The events since then that had each column; first, for the intercept, all of them."""
    term_evidence: Floats
    theta: Floats | None
    """Under a penalty, outputs by positions: the weights, for which the state then only has free values."""
    resets: int


def changes_since(state: LinearState, now: Arrays, before: Arrays, theta: Floats | None, resets: int) -> Changes:
    by_position, by_term = (_growth(now[name], before[name]) for name in ("count", "term_count"))
    # A count falls when its column starts afresh.
    by_position[by_position < 0] = by_position[0] = now["events"] - before["events"]
    # A term that no event had may have been replayed. That counts only if no other worker met it.
    earlier = before["term_weights"]
    moved = now["term_weights"][: len(earlier), : earlier.shape[1]] != earlier[: len(by_term)]
    by_term[: len(moved)] += 1e-9 * moved.any(axis=tuple(range(1, moved.ndim)))
    slots = np.flatnonzero(by_term > 0)
    arrays = {name: own[slots] if TERM in state.fields[name].axes else own.copy() for name, own in now.items()}
    return Changes(arrays, slots, by_position, by_term[slots], theta, resets)


def _growth(now: Floats, before: Floats) -> Floats:
    return np.asarray(now - np.append(before, np.zeros(len(now)))[: len(now)])


def average(state: LinearState, changes: Sequence[Changes], places: Sequence[Places], task: str) -> None:
    taught = [(own, where) for own, where in zip(changes, places, strict=True) if own.position_evidence[0] > 0]
    workers = [_aligned(state, own, where, task) for own, where in taught]
    if not workers:
        return
    merge_fields(state, workers, _FRAME)
    met_by = np.zeros(state.width)
    for worker in workers:
        _move_to_frame(state, worker)
        met_by[worker.indices[POSITION]] += worker.evidence[POSITION] > 0
    merge_fields(state, workers, [name for name in state.stored_fields() if name not in _FRAME])
    pooled = np.flatnonzero(met_by > 1)
    state.deviation[pooled] = (np.sqrt(state.variance) * (state.reach > 0))[pooled]
    scales = scale_of(state.deviation, state.reach)[pooled]
    state.inverse_scale[pooled] = np.divide(1, scales, out=np.zeros(len(pooled)), where=scales > 0)


def _aligned(state: LinearState, changes: Changes, places: Places, task: str) -> WorkerState:
    sign = -1.0 if task == "binary" and places.classes[0] == 1 else 1.0
    arrays = {name: own * (sign if state.fields[name].signed else 1.0) for name, own in changes.arrays.items()}
    arrays["theta"] = arrays["weights"] if changes.theta is None else sign * changes.theta
    positions, slots = np.append(0, places.columns + 1), np.where(places.slots < state.terms, places.slots, -1)
    indices = {POSITION: positions, TERM: slots[changes.slots], CLASS: places.classes}
    indices |= {OUTPUT: places.classes} if task == "multiclass" else {}
    indices |= {COVERED: covered_indices(state, positions, slots)} if COVERED in state.capacity else {}
    evidence = {POSITION: changes.position_evidence, TERM: changes.term_evidence}
    return WorkerState(arrays, float(changes.position_evidence[0]), indices, evidence)


def _move_to_frame(state: LinearState, worker: WorkerState) -> None:
    """To the merged means and origin, so that the worker's margins stay the same."""
    own = worker.arrays
    moved = (state.mean[worker.indices[POSITION]] - own["mean"]) * (worker.evidence[POSITION] > 0)
    # A column may be constant in each partition, and vary between them.
    own["variance"], own["reach"] = own["variance"] + moved**2, np.maximum(own["reach"], np.abs(moved))
    gained = np.tensordot(moved[1:], own["theta"][:, 1:], (0, 1)) if state.standardise else np.zeros(1)
    own["weights"][:, 0].T[...] += gained.T + (own["origin"] - state.origin)
    own["frozen_weights"][:, 0] += own["origin"] - state.origin
