"""Reads a second source, of labels, in step with the events."""

import collections
import dataclasses
import math
import time

import numpy as np

from streamreg.engine.feed import TICK, Delivery, Feed
from streamreg.engine.join.join import Join
from streamreg.engine.join.queue import MAX_QUEUED
from streamreg.features.encode.encoder import Encoder
from streamreg.features.read.events import Events, has_label
from streamreg.features.roles import ROLE
from streamreg_connectors.source import Batch, Fault

PATIENCE = 10.0
"""Seconds that events wait for an endless source of labels that is behind. Then they go on, and none expires by age.

It is also how far the labels' producer may lag the events', as when each replays the past at its own pace.
"""


def read_label_records(encoder: Encoder, batch: Batch) -> Events:
    """From a source that holds only labels: whatever else its records have is no feature."""
    names = [n for n in batch.columns.schema.names if encoder.roles.kind(n) == ROLE or n in batch.roles.values()]
    names = [name for name in names if "offset" not in encoder.roles.spellings([name])]
    events = encoder.read(dataclasses.replace(batch, columns=batch.columns.select(names)))
    events.faults = [fault for fault in events.faults if fault.reason != "missing_offset"]
    useless = ~has_label(events.targets) | (events.ids.keys == 0 if events.ids else True)
    detail = "a label needs both an id and a target"
    events.faults += [Fault(row, "incomplete_label", detail) for row in np.flatnonzero(useless).tolist()]
    return events


class LabelFeed:
    """Labels are read just ahead of the events, so that no event expires while its label lies unread."""

    def __init__(self, feed: Feed, join: Join) -> None:
        self.feed, self._join = feed, join
        self._reached = -math.inf
        self._caught_up, self._heard_at = False, time.monotonic()
        self._event_times = collections.deque([(-math.inf, -math.inf)])
        """When events were read, and their own time: from the last that is `PATIENCE` ago."""

    @property
    def ceiling(self) -> float:
        """The time up to which all labels have been seen."""
        if not self._caught_up:
            return self._reached
        return max(self._reached, self._event_times[0][1]) if self.feed.source.endless else math.inf

    @property
    def queued(self) -> int:
        return len(self._join.queue)

    @property
    def is_full(self) -> bool:
        return self.queued >= MAX_QUEUED

    def next(self, coming: Events | None) -> Delivery | None:
        """Labels to queue before the coming events, if any."""
        self._caught_up = self.feed.exhausted
        if coming is not None and self.feed.source.endless:
            self._note_time(coming)
        if self.is_full:
            return None
        if coming is not None and self._reached > _latest(coming, math.inf):
            return None
        source, wait = self.feed.source, 0.0
        while True:
            behind = not source.endless or source.status().behind  # Asked first, or a chunk could slip between.
            if delivery := self.feed.next(wait):
                self._reached, self._heard_at = _latest(delivery.events, self._reached), time.monotonic()
                return delivery
            self._caught_up = self.feed.exhausted or not (behind or self.feed.ended)
            if self._caught_up:
                self._heard_at = time.monotonic()
            gives_up = source.endless and (coming is None or time.monotonic() > self._heard_at + PATIENCE)
            if self._caught_up or self.feed.ended or gives_up:
                return None
            wait = TICK / 10

    def _note_time(self, events: Events) -> None:
        now, times = time.monotonic(), self._event_times
        times.append((now, _latest(events, times[-1][1])))
        while len(times) > 1 and times[1][0] <= now - PATIENCE:
            times.popleft()


def _latest(events: Events, otherwise: float) -> float:
    """The earlier of the last two times, as one may be wild."""
    times = np.empty(0) if events.times is None else events.times[~np.isnan(events.times)]
    return float(times[-2:].min()) if len(times) else otherwise
