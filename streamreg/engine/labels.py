"""Reads a second source, of labels, in step with the events."""

import math

import numpy as np

from streamreg.engine.feed import TICK, Delivery, Feed
from streamreg.engine.join.join import Join
from streamreg.features.events import Events


class LabelFeed:
    """Labels run just ahead of the events, so that no event expires while its label lies unread."""

    def __init__(self, feed: Feed, join: Join) -> None:
        self.feed, self._join = feed, join
        self._reached = -math.inf
        self._dry = False

    @property
    def ceiling(self) -> float:
        """The time up to which all labels have been seen."""
        source = self.feed.source
        caught_up = self._dry and not source.status().behind if source.endless else self.feed.ended
        return math.inf if caught_up else self._reached

    def next(self, coming: Events | None) -> Delivery | None:
        """Labels to take before the coming events, if any; with none coming, all that there are."""
        self._dry = False
        if coming is not None:
            crowded = 2 * self._join.ledger.waiting[1] >= self._join.settings.hold_events
            if crowded or self._reached > _latest(coming, math.inf):
                return None
        finite = not self.feed.source.endless
        while (delivery := self.feed.next(TICK if finite else 0)) is None and finite and not self.feed.ended:
            pass
        self._dry = delivery is None
        if delivery:
            self._reached = _latest(delivery.events, self._reached)
        return delivery


def _latest(events: Events, otherwise: float) -> float:
    """The earlier of the last two times, as one may be wild."""
    times = np.empty(0) if events.times is None else events.times[~np.isnan(events.times)]
    return float(times[-2:].min()) if len(times) else otherwise
