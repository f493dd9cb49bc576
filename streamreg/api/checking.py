"""Reads and checks all the events of a call before any is learned. What a job would reject raises an error."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.api.batches import with_role
from streamreg.api.labels import as_column, read_classes, unhashable
from streamreg.features.encode.stages import Stage
from streamreg.features.read.columns import Identifiers
from streamreg.features.read.events import Events
from streamreg.models.model import MAIN, Model
from streamreg_base.errors import UsageError, printable
from streamreg_connectors.source import Batch, Fault


class EventError(UsageError):
    """An event that a job would have rejected. Nothing of the call was learned."""

    reason: str = ""
    """As in a job's metrics and dead letters, such as `out_of_range`."""
    row: int | None = None
    """Its position in a table, from 0."""


def checked_events(
    model: Model,
    batches: list[Batch],
    y: NDArray[Any],
    w: NDArray[Any] | None,
    filtered: NDArray[np.bool_] | None,
    stages: dict[str, Stage] | None,
    *,
    single: bool,
    declared: bool,
) -> Iterator[tuple[int, Events]]:
    """Each batch's first row and its events, with their labels and weights. It empties `batches`.

    The events go through `stages`, which are copies of the encoder's, so that a refusal leaves the model as it was.
    `single` is for `learn_one`. Labels that are `declared` are of a categorical type, so NA among them is a class.
    """
    first = 0
    classes = copy.deepcopy(model.encoder.classes) if model.encoder.classifies else None
    while batches:
        batch = batches.pop(0)  # So that the table is not held three times over.
        rows = slice(first, first + len(batch))
        if not classes:
            batch = with_role(batch, "target", model.features.target, as_column(y[rows]))
        elif model.features.target:
            batch = with_role(batch, "target", model.features.target, pa.nulls(len(batch)))
        if w is not None:
            batch = with_role(batch, "weight", model.features.weight, as_column(w[rows]))
        events = model.encoder.read(batch, joins=False)
        if classes:
            events.targets = read_classes(y[rows], model.features.missing, None if declared else model.features.classes)
            events.faults += unhashable(y[rows])
        taken = np.ones(len(events), np.bool_)
        if filtered is not None:  # They stay in the batch, so that an error can name the caller's row.
            taken, events.repeats = ~filtered[rows], filtered[rows]
        if stages:
            model.encoder.resolve(events, stages=stages)
        faults = events.faults = [fault for fault in events.faults if taken[fault.row]]
        targets = events.targets
        if not isinstance(targets, Identifiers):
            outside, allowed = model.learners[MAIN].label_problem(targets)
            faults += [
                Fault(row, "label_out_of_range", f"the target is {targets[row]:g}, not {allowed}")
                for row in np.flatnonzero(outside & taken)[:1].tolist()
            ]
        elif classes and (refused := classes.assign(targets, taken)[2]):
            if single and not faults:  # The refused class is counted, so that it can displace a stray first label.
                model.encoder.classes.assign(targets, taken)
            faults += refused
        refuse_first(faults, None if single else first)
        yield first, events
        first = rows.stop


def refuse_first(faults: Sequence[Fault], first: int | None) -> None:
    """`first` is the batch's first row in the caller's table, or None for a single event."""
    if faults:
        fault = min(faults, key=lambda fault: fault.row)
        row = None if first is None else first + fault.row
        error = EventError(("" if row is None else f"row {row}: ") + printable(fault.detail))
        error.reason, error.row = fault.reason, row
        raise error
