"""Gives each event its lags and rolling means, from what was known of its key's earlier events when it came."""

import itertools
import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.features.encode.classes import Classes
from streamreg.features.history.store import (
    CUT,
    DUE,
    EVENTS,
    EVICTED,
    KNOWN,
    OUT_OF_ORDER,
    TICKET_WORDS,
    HistoryStore,
    Steps,
)
from streamreg.features.read.events import Accepted, Events
from streamreg.features.roles import Roles, fold
from streamreg_base.errors import UsageError, quoted
from streamreg_base.hashing import Keys
from streamreg_base.measures import Measure
from streamreg_base.rows import Floats, Integers

log = logging.getLogger(__name__)

_ENOUGH = 200
"""A span that so many events could have had, and none has, is named in the log."""
_WARNINGS = {
    EVICTED: "The history is full, so the keys that were idle longest start anew. Raise --max-history to keep them.",
    CUT: "A key has more events in a span than half of --max-history, so that span's features are missing. Raise it.",
    OUT_OF_ORDER: "Some events are too far out of time order to be kept for --lag and --rolling. Sort them by --time.",
}


class History:
    ticket_words = TICKET_WORDS

    def __init__(self, roles: Roles, task: str) -> None:
        self._roles, spans = roles, roles.settings.spans
        self.names = [span.name for span in spans]
        inputs = [-1 if roles.is_target(span.column) else roles.lagged.index(fold(span.column)) for span in spans]
        self.of_target = [column for column, source in enumerate(inputs) if source < 0]
        """The features that look back at the target. They are the model's first columns, in the order of `names`."""
        if self.of_target and task == "multiclass":
            raise UsageError(f"{spans[self.of_target[0]]} needs a number, and the target of softmax is a class")
        self._stores = {
            kind: HistoryStore(own, inputs, roles.settings.max_history)
            for kind, is_time in (("events", False), ("time", True))
            if (own := {column: span for column, span in enumerate(spans) if span.is_time == is_time})
        }
        self._serial = 0
        self._warned: set[object] = set()

    def learn(self, events: Events, accepted: Accepted, steps: Steps | None, classes: Classes) -> None:
        """Add the features to the events, and the events to the history. `steps` are for a job that holds events."""
        if steps is None:
            own = ~accepted.late if self._roles.settings.id else slice(None)
            steps = Steps.plain(accepted.rows[own], accepted.targets[own], adds=True)
        self._add_features(events, steps, classes.lagged)
        self._count(int(np.count_nonzero(steps.adds)))
        if self.of_target and len(classes.labels) == 2 and classes.lagged != classes.positive:
            lagged, positive = (quoted(classes.labels[number]) for number in (classes.lagged, classes.positive))
            self._warn_once(
                classes.labels,
                f"--lag and --rolling count {lagged} as 1, as it seemed to be the positive class at the first label. "
                f"That is {positive}, so read their weights accordingly. The predictions are not affected.",
            )

    def bind(self, keys: Keys, inputs: Floats, targets: Floats, features: Floats) -> Callable[[bool], None]:
        """For one event in buffers that are refilled: `learn` if given True, or else `look_up`.

        All spans must be counted in events, and none may be of a class.
        """
        store, serials, no_times = self._stores["events"], np.empty(1), np.empty(0)
        steps = [Steps.plain(np.zeros(1, np.int64), targets, adds) for adds in (False, True)]

        def run(adds: bool) -> None:
            features.fill(math.nan)
            serials[0] = self._serial + adds
            store.run(steps[adds], serials, keys, no_times, inputs, features)
            if adds:
                self._count(1)

        return run

    def _count(self, added: int) -> None:
        self._serial += added
        for store, (place, message) in itertools.product(self._stores.values(), _WARNINGS.items()):
            if store.counts[place]:
                self._warn_once(place, message)
        self.warn_of_unknown(_ENOUGH)

    def look_up(self, events: Events, classes: Classes) -> None:
        """Add the features, and change nothing here."""
        steps = Steps.plain(np.arange(len(events)), np.empty(len(events)), adds=False)
        self._add_features(events, steps, classes.lagged)

    def warn_of_unknown(self, least: int = 0) -> None:
        """Name each span that has never had a value, though at least so many events' keys reached back that far."""
        for store in self._stores.values():
            for span, tally in zip(store.spans, store.tallies.tolist(), strict=True):
                if tally[KNOWN] or tally[DUE] < least:
                    continue
                causes = ["the column holds no numbers"]
                if self._roles.is_target(span.column):
                    causes = ["its labels come later than that, and it needs a longer span"]
                if span.is_time:
                    exactly = "exactly that long" if span.option == "lag" else "that soon"
                    causes.append(f"no event comes {exactly} after another of its key")
                cause = ", or ".join(causes) if tally[DUE] else "no key's events reach back that far"
                self._warn_once(span, f"{span} has never been known in time, so it is of no use: {cause}.")

    def missing(self, numbers: Floats, places: dict[str, int]) -> dict[str, Integers]:
        """For each feature that some of these encoded rows lack, those rows. `places` has the model's columns."""
        found = ((name, np.flatnonzero(np.isnan(numbers[:, places[name]]))) for name in self.names)
        return {name: rows for name, rows in found if len(rows)}

    def measures(self) -> list[Measure]:
        counts = np.sum([store.counts for store in self._stores.values()], axis=0).tolist()
        return [
            Measure("history_events", "Events kept for --lag and --rolling.", counts[EVENTS]),
            Measure("history_evictions_total", "Keys whose history was dropped for lack of room.", counts[EVICTED]),
            Measure("history_out_of_order_total", "Events too far out of time order to keep.", counts[OUT_OF_ORDER]),
        ]

    def state(self) -> dict[str, Any]:
        return {"serial": self._serial} | {kind: store.state() for kind, store in self._stores.items()}

    def restore(self, state: dict[str, Any]) -> None:
        self._serial = state["serial"]
        for kind, store in self._stores.items():
            store.restore(state[kind])

    def _add_features(self, events: Events, steps: Steps, lagged_class: int) -> None:
        inputs, events.lagged = events.lagged, None
        assert inputs is not None
        # An event cannot bring these features itself.
        own = [column for column, name in enumerate(events.names) if name not in self.names]
        numbers = np.full((len(events), len(self.names) + len(own)), math.nan)
        numbers[:, len(self.names) :] = events.numbers if len(own) == len(events.names) else events.numbers[:, own]
        times = np.empty(0)
        if "time" in self._stores and events.times is not None:
            times = np.rint(1000 * np.clip(events.times, -1e12, 1e12))
        serials, keys = self._serial + np.cumsum(steps.adds, dtype=np.float64), self._keys(events, steps.rows)
        for store in self._stores.values():
            store.run(steps, serials, keys, times, inputs, numbers)
        if lagged_class == 0:  # The stores hold the classes' numbers.
            numbers[:, self.of_target] = 1 - numbers[:, self.of_target]
        events.names, events.numbers = [*self.names, *(events.names[column] for column in own)], numbers

    def _keys(self, events: Events, rows: Integers) -> NDArray[np.uint64]:
        """Without `--by` all events share one key. An event that lacks its key has 0, and no history."""
        if events.model_keys is None:
            return np.full(len(rows), self._roles.settings.by is None, np.uint64)
        return events.model_keys.keys[rows]

    def _warn_once(self, subject: object, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            log.warning("%s", message)
