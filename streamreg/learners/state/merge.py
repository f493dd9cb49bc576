"""The rules by which a field is merged, after workers went on from one state over different events.

A worker's *evidence* for a value is the number of its events that had the column or term. So a feature that only one
worker met is taken whole from that one.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamreg.learners.state.fields import Arrays, Axis, Field, Struct
from streamreg_base.rows import Floats, Integers


class WorkerState(NamedTuple):
    arrays: Arrays
    events: float
    """Learned since the workers parted."""
    indices: Mapping[Axis, Integers]
    """The merged index for each of its own, or -1 where there is no room. An axis that is left out is unchanged."""
    evidence: Mapping[Axis, Floats]
    """By its own index. For a field with none of these axes, the evidence is all of its events."""


class Contribution(NamedTuple):
    """One worker's part in one field."""

    where: Any
    values: Floats
    evidence: Floats
    events: float


Parts = Sequence[Contribution]


def merge_fields(struct: Struct, workers: Sequence[WorkerState], names: Iterable[str]) -> None:
    """The struct holds what the workers went on from, with room for all that they met."""
    for name in names:
        field = struct.fields[name]
        merged = getattr(struct, name) if field.axes else struct.room(name)
        field.merge(merged, [_contribution(field, worker) for worker in workers])


def _contribution(field: Field, worker: WorkerState) -> Contribution:
    values = np.atleast_1d(worker.arrays[field.name])
    evidence, where = np.full((1,) * values.ndim, worker.events), []
    for depth, axis in enumerate(field.indexed):
        index = worker.indices.get(axis, np.arange(values.shape[depth]))[: values.shape[depth]]
        kept = np.flatnonzero(index >= 0)
        where.append(index[kept])
        values = values if len(kept) == values.shape[depth] else values.take(kept, depth)
        if axis in worker.evidence:
            evidence = worker.evidence[axis][kept].reshape([-1 if at == depth else 1 for at in range(values.ndim)])
    return Contribution(np.ix_(*where) if where else ..., values, evidence, worker.events)


def _add_to_mean(means: Floats, totals: Floats, where: Any, values: Floats, weights: Any) -> None:
    """A running mean, in which what all agree on stays the same to the bit."""
    totals[where] = total = totals[where] + weights
    share, before = weights / np.maximum(total, 1e-300), means[where]
    means[where] = np.where(share == 1, values, before + share * (values - before))


def mean(merged: Floats, parts: Parts) -> None:
    """The mean by evidence."""
    totals = np.zeros(merged.shape)
    for where, values, evidence, _ in parts:
        _add_to_mean(merged, totals, where, values, evidence)


def mean_of_nonzero(merged: Floats, parts: Parts) -> None:
    """The mean by evidence, for a field in which 0 stands for a value that no event has set."""
    mean(merged, [part._replace(evidence=part.evidence * (part.values != 0)) for part in parts])


def mean_of_all(merged: Floats, parts: Parts) -> None:
    """The mean by events, in which a worker that did not meet a feature counts with the earlier value.

    Counts and covariances so stay those of a typical worker, and so do the step sizes that follow from them. That
    makes up for the averaging of the steps.
    """
    earlier, totals = merged.copy(), np.zeros(merged.shape)
    for where, values, _, events in parts:
        _add_to_mean(merged, totals, where, values, events)
    _add_to_mean(merged, totals, ..., earlier, sum(part.events for part in parts) - totals)


def whole_mean(merged: Floats, parts: Parts) -> None:
    """The mean, rounded up: for a count that periodic work keeps time by."""
    mean(merged, parts)
    np.ceil(merged, out=merged)


def _best(is_better: Callable[[Floats, Floats, Floats, Floats], Any]) -> Callable[[Floats, Parts], None]:
    def rule(merged: Floats, parts: Parts) -> None:
        support = np.zeros(merged.shape)
        for where, values, evidence, _ in parts:
            held, backing = merged[where], support[where]
            wins = (evidence > 0) & ((backing == 0) | is_better(values, held, evidence, backing))
            merged[where], support[where] = np.where(wins, values, held), np.where(wins, evidence, backing)

    return rule


largest = _best(lambda value, held, *_: value > held)
smallest = _best(lambda value, held, *_: value < held)
leader = _best(lambda _, __, evidence, backing: evidence > backing)
"""The value of the worker with the most evidence, for what has no meaningful mean."""
