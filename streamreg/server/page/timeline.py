"""A job's figures over time, in fixed memory: each span is kept at a step of its own."""

import collections
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

SPANS = (300, 3600, 86_400, 30 * 86_400)
"""In seconds."""
POINTS = 300
"""In each span."""
_RATE_SECONDS = 5
"""A rate is taken over at least this long, since events are counted a batch at a time."""


@dataclass
class _TimeStep:
    """The samples of one step: the last of the counters, and the mean of each gauge."""

    number: int
    time: float = math.nan
    counters: Mapping[str, float] = field(default_factory=dict)
    means: dict[str, float] = field(default_factory=dict)
    samples: collections.Counter[str] = field(default_factory=collections.Counter)


class Timeline:
    def __init__(self, began: float) -> None:
        """Times are in seconds, by a steady clock. Every counter is 0 at `began`."""
        self.began = began
        self._steps = {span: collections.deque([_TimeStep(-1, began)], POINTS + 2) for span in SPANS}

    def add(self, time: float, counters: Mapping[str, float], gauges: Mapping[str, float]) -> None:
        for span, steps in self._steps.items():
            number = int((time - self.began) * POINTS / span)
            if steps[-1].number != number:
                steps.append(_TimeStep(number))
            step = steps[-1]
            step.time, step.counters = time, counters
            step.samples.update(gauges.keys())
            for name, value in gauges.items():
                mean = step.means.get(name, 0.0)
                step.means[name] = mean + (value - mean) / step.samples[name]

    def before(self, now: float, seconds: float) -> tuple[float, Mapping[str, float]]:
        """The time and the counters of the last step that is at least so old, or else of the oldest."""
        steps = self._covering(now, seconds)
        step = next((step for step in reversed(steps) if step.time <= now - seconds), steps[0])
        return step.time, step.counters

    def mean(self, name: str, now: float, start: float, end: float) -> float:
        """Of a gauge, from `start` to `end` seconds ago. NaN if it had no value then."""
        steps = [step for step in self._covering(now, start) if end <= now - step.time <= start and name in step.means]
        return sum(step.means[name] for step in steps) / len(steps) if steps else math.nan

    def series(self, now: float, seconds: float) -> dict[str, list[float]]:
        """The last `seconds`: each point's `age`, each gauge, and each counter's rate. NaN is no value."""
        steps = list(self._covering(now, seconds))
        shown = [index for index, step in enumerate(steps) if index and now - step.time <= seconds]
        names = dict.fromkeys(name for index in shown for name in steps[index].means)
        series = {name: [steps[index].means.get(name, math.nan) for index in shown] for name in names}
        series["age"] = [now - steps[index].time for index in shown]
        for index in shown:
            step, start = steps[index], index - 1
            while start and step.time - steps[start].time < _RATE_SECONDS:
                start -= 1
            for name, rate in rates(step.time, step.counters, steps[start].time, steps[start].counters).items():
                series.setdefault(name, []).append(rate)
        return series

    def _covering(self, now: float, seconds: float) -> collections.deque[_TimeStep]:
        """The finest steps that reach back so far, or to the start."""
        reach = min(seconds, now - self.began)
        return self._steps[next((span for span in SPANS if span >= reach), SPANS[-1])]


def rates(now: float, counters: Mapping[str, float], then: float, earlier: Mapping[str, float]) -> dict[str, float]:
    seconds = max(now - then, 1.0)
    return {name: (count - earlier.get(name, 0)) / seconds for name, count in counters.items()}
