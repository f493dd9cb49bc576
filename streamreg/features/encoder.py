"""Gives features and classes their numbers, in the order of the events, whatever the batches."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.features.classes import Classes
from streamreg.features.columns import Names
from streamreg.features.events import Events, read_events
from streamreg.features.roles import Roles
from streamreg.features.settings import FeatureSettings
from streamreg.features.vocabulary import Vocabulary
from streamreg.kernels.rows import Floats, Integers, Rows
from streamreg_connectors.errors import UsageError, quoted
from streamreg_connectors.source import Batch, Fault, Measure, Reading

log = logging.getLogger(__name__)

MAX_COLUMNS = 10_000
_MAX_COLUMN_SERIES = 50

LabelCheck = Callable[[Floats], tuple[NDArray[np.bool_], str]]
"""Which targets are outside the model's range, and what that range is."""


class Shape(NamedTuple):
    columns: int
    terms: int
    classes: int


@dataclass(frozen=True)
class Lesson:
    """A run of accepted events during which no column or class is added."""

    index: Integers
    """Their rows in the batch."""
    rows: Rows
    targets: Floats
    """NaN for an event that is only predicted."""
    weights: Floats
    shape: Shape
    """What a learner must have room for."""
    labels: tuple[str, ...]
    """The classes known when they are predicted. An event that brings a new class is a lesson of its own."""


class Encoder:
    def __init__(self, settings: FeatureSettings, task: str) -> None:
        self.settings, self.classifies = settings, task != "regression"
        if settings.classes and not self.classifies:
            raise UsageError("--classes needs a classifier: add --model logistic or --model softmax")
        self.roles = Roles(settings, self.classifies)
        self.classes = Classes(task == "binary", settings.classes)
        # Softmax keeps a weight per class for each term.
        self.vocabulary = Vocabulary(settings.max_categories or (1 << 15 if task == "multiclass" else 1 << 18))
        self.columns: dict[str, int] = {}
        self.missing_counts = np.zeros(0, np.int64)
        """By column, the events that have lacked it since it first came."""
        self._events = 0

    @property
    def shape(self) -> Shape:
        return Shape(len(self.columns), len(self.vocabulary), len(self.classes.labels))

    def read(self, batch: Batch) -> Events:
        """Safe on any thread, beside `encode`."""
        return read_events(batch, self.roles, self.classifies)

    def encode(
        self, events: Events, check: LabelCheck, admit_unlabelled: bool = False
    ) -> tuple[list[Lesson], list[Fault]]:
        """Lessons for a learner, and one fault for each rejected event. Only labelled events add features."""
        faults, accepted = _first_faults(events.faults, len(events))
        labels, changes = self.classes.labels, []
        if isinstance(events.targets, Names):
            targets, changes, refused = self.classes.assign(events.targets, accepted)
        else:
            targets = events.targets
            outside, allowed = check(targets)
            refused = [
                Fault(
                    row,
                    "label_out_of_range",
                    f"target {quoted(self.settings.target or '')} is {targets[row]:g}, not {allowed}",
                )
                for row in np.flatnonzero(outside & accepted).tolist()
            ]
        if refused:
            faults, accepted = _first_faults(faults + refused, len(events))
        index = np.flatnonzero(accepted)
        targets, weights = targets[index], events.weights[index]
        admits = ~np.isnan(targets) | admit_unlabelled

        width = len(self.columns)
        births = self._add_columns(events, index[admits])
        rows = self._rows(events, index, admits)
        widths = width + np.searchsorted(births, index, side="right")
        relabelled = {int(np.searchsorted(index, change.row)): change.labels for change in changes}
        cuts = {0, len(index), *np.searchsorted(index, births).tolist(), *relabelled, *(at + 1 for at in relabelled)}
        lessons = []
        for first, last in itertools.pairwise(sorted(cuts)):
            part, after = rows.between(first, last), relabelled.get(first, labels)
            part = part._replace(numbers=np.ascontiguousarray(part.numbers[:, : widths[first]]))
            self._count_missing(part.numbers)
            shape = Shape(int(widths[first]), len(self.vocabulary), len(after))
            known = labels if len(after) > len(labels) else after
            lessons.append(Lesson(index[first:last], part, targets[first:last], weights[first:last], shape, known))
            labels = after
        return lessons, faults

    def encode_for_prediction(self, events: Events) -> tuple[Lesson, list[Fault]]:
        """Changes nothing. Read the events with `read_unlabelled`, so that a bad target rejects none."""
        faults, accepted = _first_faults(events.faults, len(events))
        index = np.flatnonzero(accepted)
        rows = self._rows(events, index, np.zeros(len(index), np.bool_))
        unlabelled = np.full(len(index), math.nan)
        return Lesson(index, rows, unlabelled, events.weights[index], self.shape, self.classes.labels), faults

    def reading_for_prediction(self, batch_size: int) -> Reading:
        """A file to be scored may lack the target, so the model's columns help to find its header."""
        reading = self.roles.reading(batch_size)
        return dataclasses.replace(reading, expected=(*reading.expected, *itertools.islice(self.columns, 100)))

    def absent_columns(self, names: Sequence[str]) -> list[str]:
        """The model's numeric columns that a header lacks."""
        return sorted(self.columns.keys() - set(names))

    def read_unlabelled(self, batch: Batch) -> Events:
        return read_events(batch, self.roles, self.classifies, labelled=False)

    def read_labels(self, batch: Batch) -> Events:
        """From a source that holds only labels: whatever else its records have is no feature."""
        layout = self.roles.layout(batch.columns.schema.names, batch.roles)
        columns = batch.columns.select([name for name in batch.columns.schema.names if name in layout.roles.values()])
        events = self.read(dataclasses.replace(batch, columns=columns))
        targets = events.targets
        unlabelled = targets.keys == 0 if isinstance(targets, Names) else np.isnan(targets)
        useless = unlabelled | (events.ids.keys == 0 if events.ids else True)
        detail = "a label needs both an id and a target"
        events.faults += [Fault(row, "incomplete_label", detail) for row in np.flatnonzero(useless).tolist()]
        return events

    def measures(self) -> list[Measure]:
        worst = np.argsort(-self.missing_counts, kind="stable")[:_MAX_COLUMN_SERIES]
        names = list(self.columns)
        lacking = "Events without a number in a column, for the columns that lack most."
        return [
            Measure("columns", "Numeric columns in the model.", len(self.columns)),
            Measure("terms", "Categories, words and sparse features in the model.", len(self.vocabulary)),
            *(Measure("missing_total", lacking, self.missing_counts[j], (("column", names[j]),)) for j in worst),
        ]

    def state(self) -> dict[str, Any]:
        return {
            "columns": list(self.columns),
            "missing_counts": self.missing_counts,
            "events": self._events,
            "vocabulary": self.vocabulary.state(),
            "classes": self.classes.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.columns = {name: column for column, name in enumerate(state["columns"])}
        self.missing_counts, self._events = state["missing_counts"].copy(), state["events"]
        self.vocabulary.restore(state["vocabulary"])
        self.classes.restore(state["classes"])

    def adopt(self, source: "Encoder") -> tuple[Integers, Integers, list[int]]:
        """Take on the features and classes of another encoder that this new one's options allow.

        Returns the source's number for each column, slot and class; -1 for a class that it lacks.
        """
        plain = set(self.roles.layout(list(source.columns), {}).plain)
        names = [name for name in source.columns if name in plain]
        self.columns = {name: column for column, name in enumerate(names)}
        self.missing_counts = np.zeros(len(names), np.int64)
        slots = self.vocabulary.adopt(source.vocabulary, self.roles.keeps_term)
        return np.array([source.columns[name] for name in names], np.int64), slots, self.classes.adopt(source.classes)

    def _add_columns(self, events: Events, admitted: Integers) -> Integers:
        """Number the new columns by their first value, and return the rows of those values."""
        arrivals = []
        for column, name in enumerate(events.names):
            if name not in self.columns and len(present := admitted[~np.isnan(events.numbers[admitted, column])]):
                arrivals.append((int(present[0]), name))
        arrivals = sorted(arrivals)[: MAX_COLUMNS - len(self.columns)]
        for row, name in arrivals:
            if self._events + row >= 100:
                log.info("New column %s at event %d: it is learned from here on.", quoted(name), self._events + row + 1)
            self.columns[name] = len(self.columns)
        if arrivals:
            self.missing_counts = np.pad(self.missing_counts, (0, len(arrivals)))
        self._events += len(events)
        return np.array([row for row, _ in arrivals], np.int64)

    def _rows(self, events: Events, index: Integers, admits: NDArray[np.bool_]) -> Rows:
        numbers = events.numbers if len(index) == len(events) else events.numbers[index]
        if events.names != list(self.columns):
            known = [column for column, name in enumerate(events.names) if name in self.columns]
            arranged = np.full((len(index), len(self.columns)), math.nan)
            arranged[:, [self.columns[events.names[column]] for column in known]] = numbers[:, known]
            numbers = arranged
        return Rows(numbers, *self.vocabulary.assign(events.terms, index, admits))

    def _count_missing(self, numbers: Floats) -> None:
        missing = np.isnan(numbers)
        if missing.any():
            self.missing_counts[: numbers.shape[1]] += missing.sum(axis=0)


def _first_faults(faults: Iterable[Fault], rows: int) -> tuple[list[Fault], NDArray[np.bool_]]:
    """Each rejected row's first fault, in order; and which rows are left."""
    first: dict[int, Fault] = {}
    for fault in faults:
        first.setdefault(fault.row, fault)
    accepted = np.ones(rows, np.bool_)
    accepted[list(first)] = False
    return sorted(first.values()), accepted
