"""Notices when late labels stop, or turn all alike. Under `--expired-label` either soon ruins the model.

Both are told by a run of events that is far longer than this stream's usual ones, so rare labels raise no alarm.
"""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.join.index import Plan
from streamreg.engine.throttle import Cooldown
from streamreg_base.compiled import compiled, jitable
from streamreg_base.measures import Measure
from streamreg_base.rows import Floats

log = logging.getLogger(__name__)

FEWEST_RUNS, SHORTEST_ALARM = 10, 200
"""No alarm comes before so many runs have shown what is usual, or for a shorter run."""
TIMES_MEAN, TIMES_LONGEST = 25, 3
"""A run is too long once it is this many times the mean of the latest 100, and the longest usual one."""
_TIMES_MEAN = {"absent": TIMES_MEAN, "arrived": 2 * TIMES_MEAN, "learned": 2 * TIMES_MEAN}
"""For each kind of run. A rare label ends two runs of equal labels, and so halves their mean."""
_MEMORY = 30
"""A long run is remembered for about so many times its length."""
_LOG_EVERY = 600.0
_LENGTH, _RUNS, _MEAN, _LONGEST, _ALARMING, _ALARMS, _LAST_LABEL = range(7)


class Runs:
    """Lengths of runs of events. Labels that come in batches make long runs usual, once two of those have ended."""

    def __init__(self, times_mean: float) -> None:
        self.state, self._times_mean = np.zeros(_LAST_LABEL + 1), float(times_mean)

    @property
    def is_too_long(self) -> bool:
        return bool(self.state[_LENGTH] > _limit(self.state, self._times_mean))

    def extend(self, lengthens: NDArray[np.bool_], ends: NDArray[np.bool_]) -> bool:
        """Whether a run became too long."""
        alarms = self.state[_ALARMS]
        _extend(self.state, self._times_mean, lengthens, ends)
        return bool(self.state[_ALARMS] > alarms)

    def extend_alike(self, labels: Floats) -> bool:
        """For runs of equal labels. NaN is no label."""
        labels = np.append(self.state[_LAST_LABEL], labels[labels == labels])
        self.state[_LAST_LABEL], alike = labels[-1], labels[1:] == labels[:-1]
        return self.extend(alike, ~alike)


class LabelWatch:
    def __init__(self, expired_target: float) -> None:
        """The target is NaN without `--expired-label`, and then only the absence of labels is watched."""
        self._expired_target = expired_target
        self._runs = {name: Runs(times) for name, times in _TIMES_MEAN.items()}
        self.cooldown = Cooldown(_LOG_EVERY)
        self.astray: int | None = None
        """With workers, how many labels wait at another worker than their events."""

    def observe(self, is_event: NDArray[np.bool_], plan: Plan) -> None:
        """`is_event` is true for each record without a label."""
        labels, expires = plan.labels, not math.isnan(self._expired_target)
        if self._runs["absent"].extend(is_event, (labels == labels) & (labels != self._expired_target)):
            harm = " other than --expired-label, with which each will be learned" if expires else ""
            self._warn("stopped", f"far more events than usual have come without a label{harm}")
        if expires and self._runs["arrived"].extend_alike(labels) | self._runs["learned"].extend_alike(plan.targets):
            self._warn("turned all alike", "far more in a row than usual are the same, and the model will follow them")

    def note_astray(self, count: int, label_partition: int, event_partition: int) -> None:
        self.astray = count
        if count and self.cooldown.allows("astray"):
            log.warning(
                "%d labels have come to another worker than their events, and cannot be joined; one is in partition "
                "%d, and its event in %d. Write both topics with the id as the key and with one partitioner, keep each "
                "label in its event's file, or run without --workers.",
                *(count, label_partition, event_partition),
            )

    def measures(self) -> list[Measure]:
        alike = self._runs["arrived"].is_too_long or self._runs["learned"].is_too_long
        about = "1 while late labels have long `stopped` or been all `alike`, or go `astray` among workers."
        states = [("stopped", self._runs["absent"].is_too_long), ("alike", alike)]
        states += [] if self.astray is None else [("astray", self.astray > 0)]
        return [Measure("label_alarm", about, raised, (("cause", cause),)) for cause, raised in states]

    def state(self) -> dict[str, Any]:
        return {name: runs.state for name, runs in self._runs.items()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, own in state.items():
            self._runs[name].state = own.copy()

    def _warn(self, what: str, why: str) -> None:
        if self.cooldown.allows(what):
            log.warning(
                "Labels have %s: %s. Check their producer; `streamreg rollback` undoes a bad stretch.", what, why
            )


def most_alarmed(states: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Merges workers' watches. For each kind of run it takes the one that is longest against its limit."""

    def alarm(name: str, run: Floats) -> tuple[float, float]:
        return run[_LENGTH] / _limit(run, _TIMES_MEAN[name]), run[_RUNS]

    return {name: max((own[name] for own in states), key=lambda run: alarm(name, run)) for name in _TIMES_MEAN}


@jitable
def _limit(state: Floats, times_mean: float) -> float:
    if state[_RUNS] < FEWEST_RUNS:
        return math.inf
    return float(max(SHORTEST_ALARM, times_mean * state[_MEAN], TIMES_LONGEST * state[_LONGEST]))


@compiled
def _extend(state: Floats, times_mean: float, lengthens: NDArray[np.bool_], ends: NDArray[np.bool_]) -> None:
    limit = _limit(state, times_mean)
    for row in range(len(ends)):
        length = state[_LENGTH]
        if ends[row]:
            for column in (_LONGEST, _ALARMING):
                state[column] -= min(length / _MEMORY, state[column]) if length <= limit else 0.0
            # One outage must not make the next look usual.
            state[_LONGEST] = max(state[_LONGEST], length if length <= limit else min(length, state[_ALARMING]))
            state[_ALARMING] = length if length > limit else state[_ALARMING]
            state[_RUNS] += 1
            state[_MEAN] += (min(length, limit) - state[_MEAN]) / min(state[_RUNS], 100)
            state[_LENGTH], limit = 0, _limit(state, times_mean)
        elif lengthens[row]:
            state[_ALARMS] += length <= limit < length + 1
            state[_LENGTH] += 1
