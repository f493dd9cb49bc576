"""What the scores of every kind of model have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamreg.metrics.curve import Curve
from streamreg.metrics.ranking import reliability
from streamreg.metrics.segments import segment_names
from streamreg.metrics.totals import EVENTS, OBSERVED, PREDICTED, WEIGHT, Totals, add_optional, ratio
from streamreg.metrics.window import Window, widened
from streamreg_base.rows import Floats, Integers

Scores = dict[str, float | None]
"""None is undefined."""

COLUMN_LOSS, MATCHED_LOSS = "baseline_column_loss", "baseline_column_matched_loss"
"""Optional values: the job's own loss for the `--baseline` column, and for the model on the same events."""
IF_CLASS_0 = " if class 0 is positive"
"""Ends the name of an optional value that is reported in place of the one without this ending, if that proves so."""


class Numbering(NamedTuple):
    """The number here of each of a worker's classes, and of each of its segments by column."""

    classes: Integers
    segments: Mapping[str, Integers]


class Scoreboard(ABC):
    """Means are weighted by the events' weights. Sums run in the events' order, so batches change no bit.

    Each event makes a record: `width` numbers, its optional values, its segment in each column, and a classifier's
    probabilities. Records are added to the totals as they come, and the window keeps the latest.
    """

    loss_name: str
    """The score that models are compared by."""
    width: int
    sums_width: int

    def __init__(self, window: Window, optional: Sequence[str], columns: Sequence[str], classes: int) -> None:
        self.window, self.curve, self.optional = window, Curve(), list(optional)
        self.totals = Totals.zeros(1, self.sums_width, classes, len(optional))
        self.by_segment = {column: self._zeros(0) for column in columns}
        self._first_segment = self.width + len(optional)
        self._first_class = self._first_segment + len(columns)

    @property
    def events(self) -> int:
        """How many were scored."""
        return self.curve.events

    @property
    def classes(self) -> int:
        return int(self.totals.by_class.shape[1])

    def score(
        self,
        predictions: Floats,
        targets: Floats,
        weights: Floats,
        naive: Floats,
        cut: float = 0.5,
        optional: Floats | None = None,
        segments: Sequence[Integers] = (),
    ) -> Floats:
        """Take labelled events. Returns a row of their losses, and one of those of the mean or the classes' shares.

        `naive` is from `Baselines.forecast`, and `cut` is where a binary model's class 1 begins. `optional` has a row
        for each of those values, and `segments` has each event's number, or -1, for each column.
        """
        count, wanted = len(targets), self.window.wanted(targets)
        outputs = predictions.shape[1] * bool(self.classes)
        if not count:
            return np.empty((2, 0))
        # Of a large batch, only the events that the window will keep need a record of their own.
        records = np.empty((count if segments else wanted, self._first_class + outputs))
        losses = self._score(predictions, targets, weights, naive, cut, records)
        latest = records[-wanted:]
        if optional is not None:
            latest[:, self.width : self._first_segment] = optional[:, -wanted:].T
            add_optional(self.totals.optional, np.zeros(count, np.int64), weights, optional)
        for at, (column, groups) in enumerate(zip(self.by_segment, segments, strict=True)):
            latest[:, self._first_segment + at] = groups[-wanted:]
            totals = self.by_segment[column] = self.by_segment[column].with_room(int(groups.max()) + 1, self.classes)
            self._add(totals, groups, records)
            if optional is not None:
                add_optional(totals.optional, groups, weights, optional)
        self.window.push(latest)
        return losses

    def overall(self, positive: int = 1) -> Scores:
        """`positive` is the number of a binary model's positive class."""
        return self._scores_of(self.totals, 0, positive)

    def rolling(self, positive: int = 1) -> Scores:
        records = self._records()
        totals = self._sum_up(records, np.zeros(len(records), np.int64), 1)
        return self._scores_of(totals, 0, positive) | self._ranked(records, positive)

    def ranked(self, positive: int = 1) -> Scores:
        """Those of the rolling scores that cannot be had from sums."""
        return self._ranked(self._records(), positive)

    def reliability(self, positive: int = 1) -> list[dict[str, float]]:
        records = self._records()
        predicted, observed = self._facing(positive, 1.0, records[:, PREDICTED], records[:, OBSERVED])
        return reliability(predicted, observed, records[:, WEIGHT])

    def optional_curve(self, name: str, positive: int = 1) -> Curve:
        """An optional value over the blocks of `curve`. The window must be a `Sample`, which spans all events."""
        records, other = self._records(), name + IF_CLASS_0
        at = self.optional.index(other if not positive and other in self.optional else name)
        return self.curve.of_sample(records[:, WEIGHT], records[:, self.width + at])

    def segments(self, column: str, spellings: list[str], positive: int = 1) -> dict[str, dict[str, Any]]:
        """By value, the busiest first: how many events were `scored`, and their `overall` and `rolling` scores."""
        overall, records, names = self.by_segment[column], self._records(), segment_names(spellings)
        groups = records[:, self._first_segment + list(self.by_segment).index(column)].astype(np.int64)
        rolling, order = self._sum_up(records, groups, len(overall.sums)), np.argsort(groups, kind="stable")
        starts, events = np.searchsorted(groups[order], np.arange(len(overall.sums) + 1)), overall.sums[:, EVENTS]
        found = {}
        for group in np.argsort(-events, kind="stable")[: np.count_nonzero(events)].tolist():
            ranked = self._ranked(records[order[starts[group] : starts[group + 1]]], positive)
            found[names[group]] = {
                "scored": int(events[group]),
                "overall": self._scores_of(overall, group, positive),
                "rolling": self._scores_of(rolling, group, positive) | ranked,
            }
        return found

    def state(self) -> dict[str, Any]:
        return {
            "optional": self.optional,
            "totals": self.totals._asdict(),
            "by_segment": {
                column: totals.with_room(0, self.classes)._asdict() for column, totals in self.by_segment.items()
            },
            "columns": list(self.by_segment),
            "window": self._records(),
            "curve": self.curve.table,
        }

    def restore(self, state: dict[str, Any], renewed: Sequence[str] = ()) -> None:
        """Optional values and columns that the state lacks, or that are `renewed`, start with the next event."""
        window, stored, columns = state["window"], state["optional"], state["columns"]
        places = [stored.index(name) if name in stored and name not in renewed else -1 for name in self.optional]

        def totals_of(own: dict[str, Floats]) -> Totals:
            optional = np.pad(own["optional"], ((0, 0), (0, 1), (0, 0))).take(np.array(places, np.int64), axis=1)
            return Totals(own["sums"].copy(), own["by_class"].copy(), optional)

        self.totals, self.curve = totals_of(state["totals"]), Curve(state["curve"])
        for name in self.by_segment:
            self.by_segment[name] = totals_of(state["by_segment"][name]) if name in columns else self._zeros(0)
        first_segment, rows = self.width + len(stored), len(window)
        parts = [window[:, : self.width]]
        parts += [window[:, self.width + at] if at >= 0 else np.full(rows, math.nan) for at in places]
        for name in self.by_segment:
            parts.append(window[:, first_segment + columns.index(name)] if name in columns else np.full(rows, -1.0))
        self.window.clear()
        self.window.push(np.column_stack([*parts, window[:, first_segment + len(columns) :]]))

    def fork(self) -> dict[str, Any]:
        """The state that a worker starts a round with, which is empty."""
        totals = self._zeros(1)._asdict()
        empty = {"window": np.empty((0, self._first_class - len(self.by_segment))), "curve": Curve().table}
        return {"optional": self.optional, "totals": totals, "by_segment": {}, "columns": [], **empty}

    def merge(self, states: Sequence[dict[str, Any]], numberings: Sequence[Numbering]) -> None:
        """Add the scores of workers that began from `fork`."""
        scored = [(state, own) for state, own in zip(states, numberings, strict=True) if Curve(state["curve"]).events]
        if not scored:
            return
        curves, windows = [Curve(state["curve"]) for state, _ in scored], []
        self.curve.merge(curves)
        classes = max(self.classes, *(int(own.classes.max()) + 1 for _, own in scored)) if self.classes else 0
        self.totals = self.totals.with_room(1, classes)
        for state, own in scored:
            self._merge_totals(self.totals, Totals(**state["totals"]), np.zeros(1, np.int64), own.classes)
            window = state["window"].copy()
            for at, column in enumerate(self.by_segment, self._first_segment):
                theirs, groups = Totals(**state["by_segment"][column]), own.segments[column]
                window[:, at] = np.append(groups, -1)[window[:, at].astype(np.int64)]  # -1 stands for itself.
                groups = groups[: len(theirs.sums)]
                self.by_segment[column] = self.by_segment[column].with_room(int(groups.max(initial=-1)) + 1, classes)
                self._merge_totals(self.by_segment[column], theirs, groups, own.classes)
            windows.append(self._renumbered(window, own.classes))
        # Each worker's events are taken to be evenly spread over the round, so the window holds its share of them.
        ages = [np.arange(len(rows))[::-1] / curve.events for rows, curve in zip(windows, curves, strict=True)]
        self.window.push(np.concatenate(windows)[np.argsort(-np.concatenate(ages), kind="stable")])

    def _zeros(self, groups: int) -> Totals:
        return Totals.zeros(groups, self.sums_width, self.classes, len(self.optional))

    def _records(self) -> Floats:
        return widened(self.window.rows(), self._first_class + self.classes)

    def _sum_up(self, records: Floats, groups: Integers, count: int) -> Totals:
        totals = self._zeros(count)
        self._add(totals, groups, records)
        if self.optional:
            values = records[:, self.width : self._first_segment].T.copy()
            add_optional(totals.optional, groups, records[:, WEIGHT].copy(), values)
        return totals

    def _scores_of(self, totals: Totals, group: int, positive: int) -> Scores:
        means = {name: ratio(own[1], own[0]) for name, own in zip(self.optional, totals.optional[group], strict=True)}
        return self._scores(totals.sums[group], totals.by_class[group], positive) | _reported(means, positive)

    def _facing(self, positive: int, whole: Any, predicted: Any, observed: Any) -> tuple[Any, Any]:
        """PREDICTED and OBSERVED, turned to be of the positive class. `whole` is the weight of their events."""
        return predicted, observed

    def _ranked(self, records: Floats, positive: int) -> Scores:
        return {}

    def _renumbered(self, window: Floats, classes: Integers) -> Floats:
        """A worker's records, by this scoreboard's classes."""
        return window

    @abstractmethod
    def _score(
        self, predictions: Floats, targets: Floats, weights: Floats, naive: Floats, cut: float, records: Floats
    ) -> Floats:
        """Add the events to the totals and the curve, and return what `score` does.

        The `records` are of the last events. It writes all of each but the optional values and the segments.
        """

    @abstractmethod
    def _add(self, totals: Totals, groups: Integers, records: Floats) -> None:
        """Add each record, but for its optional values, to its group. An event of group -1 is in none."""

    @abstractmethod
    def _scores(self, sums: Floats, by_class: Floats, positive: int) -> Scores: ...

    @abstractmethod
    def _merge_totals(self, totals: Totals, theirs: Totals, groups: Integers, classes: Integers) -> None:
        """Add a worker's totals. `groups` and `classes` give the number here of each of its own."""


def _reported(means: Scores, positive: int) -> Scores:
    """Of the optional values: those that hold for this positive class, and the skill over the `--baseline` column."""
    means = {
        name: means.get(name + IF_CLASS_0, mean) if positive == 0 else mean
        for name, mean in means.items()
        if not name.endswith(IF_CLASS_0)
    }
    if COLUMN_LOSS not in means:
        return means
    column, model = means.pop(COLUMN_LOSS), means.pop(MATCHED_LOSS)
    left = None if column is None or model is None else ratio(model, column)
    return means | {"baseline_column_skill": None if left is None else 1 - left}
