"""Decides which events of a batch are learned, and gives each rejected one a single reason."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from streamreg.features.encode.classes import Change, Classes
from streamreg.features.read.columns import Identifiers
from streamreg.features.read.events import Accepted, Events
from streamreg_base.errors import quoted
from streamreg_base.rows import Floats
from streamreg_connectors.source import Fault

LabelCheck = Callable[[Floats], tuple[NDArray[np.bool_], str]]
"""Which targets are outside the model's range, and what that range is."""


def accept(
    events: Events, classes: Classes, check: LabelCheck, target: str | None, joins: bool
) -> tuple[Accepted, list[Change], list[Fault]]:
    """In a job that `joins` late labels, an unlabelled event adds features too, and a bare label adds none."""
    faults, accepted = first_faults(events.faults, events)
    targets, changes, refused = numeric_targets(events, accepted, classes, check, target)
    if refused:
        faults, accepted = first_faults(faults + refused, events)
    index = np.flatnonzero(accepted)
    labelled = ~np.isnan(targets[index])
    late = np.zeros(len(index), np.bool_)
    if joins:
        late[labelled] = events.lack_event(index[labelled])
    return Accepted(index, targets[index], ~late if joins else labelled, late), changes, faults


def numeric_targets(
    events: Events, rows: NDArray[np.bool_], classes: Classes, check: LabelCheck, target: str | None
) -> tuple[Floats, list[Change], list[Fault]]:
    """Each event's number or class number, and a fault for each of these `rows` whose label the model cannot take."""
    if isinstance(events.targets, Identifiers):
        return classes.assign(events.targets, rows)
    targets, (outside, allowed) = events.targets, check(events.targets)
    faults = [
        Fault(row, "label_out_of_range", f"target {quoted(target or '')} is {targets[row]:g}, not {allowed}")
        for row in np.flatnonzero(outside & rows).tolist()
    ]
    return targets, [], faults


def first_faults(faults: Iterable[Fault], events: Events) -> tuple[list[Fault], NDArray[np.bool_]]:
    """Each rejected row's first fault, in order; and which rows are left."""
    first: dict[int, Fault] = {}
    for fault in faults:
        first.setdefault(fault.row, fault)
    accepted = np.ones(len(events), np.bool_) if events.repeats is None else ~events.repeats
    accepted[list(first)] = False
    return sorted(first.values()), accepted
