"""Whether a job is healthy, in words. It follows deploy/prometheus/alerts.yml, without those alerts' delays."""

import math
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from streamreg.engine.commit import EVENTS
from streamreg.engine.scorekeeper import SERVED
from streamreg.server.page.timeline import Timeline
from streamreg.server.page.vitals import Vitals

RECENT = 300
"""The seconds over which rejects, failures and stalls are judged."""
_LEAST_SCORED = 200
"""Fewer events say little about a model."""
_MARGIN = 1.05
"""Losses within this ratio count as equal."""
_DEVIATIONS = 3
"""Standard errors, beyond which a gap is not put down to chance."""
_ROLES = {
    "events": "the source",
    "labels": "the source of labels",
    "predictions": "the sink for predictions",
    "dead_letter": "the dead-letter sink",
    "anomalies": "the sink for anomalies",
}
_LABEL_ALARMS = {
    "stopped": ("Labels have stopped", "Far more events than usual have come without a label."),
    "alike": ("Labels are all alike", "Far more in a row than usual are the same, and the model will follow them."),
    "astray": ("Labels miss their events", "They reach other workers than their events do."),
}

Level = Literal["bad", "warning", "waiting", "good", "note"]
"""The gravest first."""


class Finding(NamedTuple):
    level: Level
    title: str
    detail: str
    about: str = ""
    """The figure on the page that shows it."""


STARTING = Finding("waiting", "Starting", "The model is loading. A first run compiles for some seconds.")


class Checkup:
    def __init__(self, vitals: Vitals, timeline: Timeline, now: float) -> None:
        self._vitals, self._timeline, self._now, self._counters = vitals, timeline, now, vitals.counters()
        self._uptime = now - timeline.began

    def findings(self) -> list[Finding]:
        """The gravest first, which is the verdict."""
        found = [*self._requests(), *self._scores()]
        if not self._vitals.view.replica:
            found += [*self._stream(), *self._labels(), *self._checkpoints()]
        found.sort(key=lambda finding: get_args(Level).index(finding.level))
        return found if found and found[0].level != "note" else [self._state(), *found]

    def _recent(self, name: str, seconds: float = RECENT) -> float:
        return self._counters[name] - self._timeline.before(self._now, seconds)[1].get(name, 0)

    def _state(self) -> Finding:
        """What to say when nothing is wrong."""
        vitals, counts = self._vitals, self._vitals.snapshot.counts
        replica, source = vitals.view.replica, vitals.statuses.get(EVENTS)
        if not (counts["read"] or replica):
            return Finding(
                "waiting",
                "Waiting for events",
                "None has been read yet. A first run compiles for some seconds when one comes.",
            )
        if not vitals.snapshot.model.has_estimate:
            held = counts.get("join", {}).get("held_events")
            detail = f"Events held for their labels: {held:,}." if held else "No event has had a label yet."
            return Finding("waiting", "Waiting for labels", detail)
        if replica:
            return Finding("good", "Serving", f"{self._standing()} The scores are those of the checkpoint.")
        if vitals.view.has_ended:
            return Finding("good", "Finished", self._standing())
        quiet = time.time() - vitals.total("last_event_timestamp_seconds")
        if quiet > RECENT and not (source and source.behind):
            return Finding("waiting", "Idle", f"No event has come for {_duration(quiet)}. {self._standing()}")
        if vitals.snapshot.scored[SERVED] < _LEAST_SCORED:
            return Finding("waiting", "Warming up", self._standing())
        return Finding("good", "Healthy", self._standing())

    def _standing(self) -> str:
        loss, best = self._vitals.loss, self._vitals.best_baseline
        if loss is None or best is None or self._vitals.snapshot.scored[SERVED] < _LEAST_SCORED:
            return "Too few events have been scored to judge the model."
        name, rival = best
        if rival and (skill := self._vitals.rolling.get("baseline_column_skill")) is not None:
            column = f"{_against(1 - skill, 1)} that of the --baseline column"
            return f"The loss is {column}, and {_against(loss, rival)} that of {name}."
        if not rival or abs(loss / rival - 1) < 0.005:
            return f"The best baseline, {name}, does {'as well' if loss <= rival or rival else 'better'}."
        return f"The loss is {_against(loss, rival)} that of the best baseline, {name}."

    def _scores(self) -> Iterator[Finding]:
        vitals, scored = self._vitals, self._vitals.snapshot.scored
        if vitals.loss is None or scored[SERVED] < _LEAST_SCORED:
            return
        if vitals.rolling["roc_auc" if vitals.snapshot.model.encoder.classifies else "r2"] is None:
            detail = f"The last {vitals.snapshot.window:,} labels are all the same, so the scores mean nothing."
            yield Finding("waiting", "Only one label", detail)
            return
        if (best := vitals.best_baseline) and vitals.loss > _MARGIN * best[1]:
            if (own := vitals.snapshot.model.learner.settings.loss_name) in ("quantile", "absolute"):
                yield Finding(
                    "note", "Behind a baseline", f"That may be right: the {own} loss does not aim at the MSE."
                )
            else:
                yield Finding("warning", "Worse than a baseline", self._standing(), "loss")
        if (skill := vitals.rolling.get("baseline_column_skill")) is not None and 1 - skill > _MARGIN:
            detail = f"The loss is {_against(1 - skill, 1)} that of the --baseline column."
            yield Finding("warning", "Worse than the baseline column", detail, "loss")
        yield from self._trust()
        for name, loss in vitals.rivals.items():
            if scored[name] >= _LEAST_SCORED and _MARGIN * loss < vitals.loss:
                detail = f"The loss of {name} is {_against(loss, vitals.loss)} that of the model that serves."
                yield Finding("note", "A challenger is ahead", detail)
        if (age := time.time() - vitals.total("drift_timestamp_seconds")) < 900:
            what = "The loss rose" + " or the labels shifted" * bool(vitals.snapshot.model.intervals)
            yield Finding("note", "Drift", f"{what} {_duration(age)} ago. The model adapts by itself.")

    def _trust(self) -> Iterator[Finding]:
        """Calibration and coverage. Each must be off by a wide margin, and by more than chance explains."""
        vitals, events = self._vitals, self._vitals.snapshot.window
        ratio, coverage = vitals.rolling.get("calibration"), vitals.rolling.get("coverage")
        if vitals.calibrates and ratio and not 0.8 <= ratio <= 1.25:
            rows = vitals.snapshot.reliability
            predicted = sum(row["weight"] * row["predicted"] for row in rows) / sum(row["weight"] for row in rows)
            variance = vitals.rolling.get("mse") or predicted
            if abs(predicted - predicted / ratio) > _DEVIATIONS * math.sqrt(variance / events):
                detail = f"What was predicted is {_against(ratio, 1)} what was observed."
                yield Finding("warning", "Poorly calibrated", detail, "calibration")
        aim = vitals.snapshot.model.settings.interval
        if aim and coverage is not None and aim - coverage > max(0.05, _DEVIATIONS * (aim * (1 - aim) / events) ** 0.5):
            detail = f"They hold {coverage:.0%} of the latest labels, and should hold {aim:.0%}."
            yield Finding("warning", "Intervals are too narrow", detail, "coverage")

    def _stream(self) -> Iterator[Finding]:
        vitals, read = self._vitals, self._recent("read")
        source, lag = vitals.statuses.get(EVENTS), vitals.total("kafka_lag_events")
        away = [_ROLES.get(role, role) for role, status in vitals.statuses.items() if not status.ready]
        is_starting = not self._counters["read"] and self._uptime < 30
        if away and is_starting:
            yield Finding("waiting", "Connecting", f"The job has not yet reached {' or '.join(away)}.")
        elif away and not vitals.view.has_ended:
            yield Finding("bad", "Not connected", f"The job cannot reach {' or '.join(away)}; its log says why.")
        elif source and source.behind and not read and self._uptime > RECENT:
            yield Finding("bad", "Stalled", "Events are waiting, and none has been read for 5 minutes.", "rate")
        workers = vitals.total("workers")
        if (absent := workers - vitals.total("workers_up")) > 0 and not is_starting:
            yield Finding("warning", "Workers are away", f"Not answering: {absent:.0f} of {workers:.0f}.")
        earlier = self._timeline.mean("lag", self._now, 120, 60)
        if lag > 1000 and self._timeline.mean("lag", self._now, 60, 0) > _MARGIN * earlier and lag > earlier:
            yield Finding("warning", "Falling behind", f"{lag:,.0f} events are unread, and that is rising.", "lag")
        if self._recent("rejected") > 0.05 * read > 0:
            share = min(self._recent("rejected") / read, 1)
            yield Finding("warning", "Many rejects", f"{share:.0%} of the latest events were rejected.", "rejects")
        if self._recent("lost", 3600):
            yield Finding("warning", "Events were lost", "Some were gone before they could be read; see the log.")
        if self._recent("unreadable", 3600):
            yield Finding("warning", "A file is unreadable", "It was passed over. The log names it and the cause.")

    def _labels(self) -> Iterator[Finding]:
        for alarm in self._vitals.measures("label_alarm"):
            if alarm.value:
                yield Finding("bad", *_LABEL_ALARMS[dict(alarm.labels)["cause"]])
        is_first_hold = self._vitals.snapshot.counts.get("join") and not self._vitals.snapshot.model.has_estimate
        if self._uptime > 1200 and self._recent("read") and not (self._recent("learned", 1200) or is_first_hold):
            yield Finding("warning", "Learning nothing", "Events come, but none was learned for 20 minutes.", "rate")

    def _checkpoints(self) -> Iterator[Finding]:
        age = time.time() - self._vitals.total("checkpoint_timestamp_seconds")
        age, unsaved = self._uptime if math.isnan(age) else age, self._vitals.total("checkpoint_unsaved_events")
        if self._recent("failed_saves", min(age, 600)) and unsaved > 0:
            yield Finding("bad", "Checkpoints are failing", "The disk may be full; see the log.", "checkpoint")
        # After a quiet spell the last checkpoint is old too, but the first new event is saved at once.
        elif age > 600 and unsaved > self._recent("read", 60):
            detail = f"None was saved for {_duration(age)}. Unsaved events: {unsaved:,.0f}."
            yield Finding("warning", "The checkpoint is stale", detail, "checkpoint")

    def _requests(self) -> Iterator[Finding]:
        failed, answered = self._recent("failed"), self._recent("answered")
        if failed > 0.05 * (failed + answered) and answered:
            detail = f"{failed / (failed + answered):.0%} of the latest requests to /predict got no answer."
            yield Finding("warning", "Requests are failing", detail, "requests")


def _against(loss: float, other: float) -> str:
    """Such as `38% below` or `2.5 times`."""
    if loss >= 2 * other:
        return f"{loss / other:,.1f} times"
    share = abs(loss / other - 1)
    return f"{'over 99%' if share > 0.99 else format(share, '.0%')} {'below' if loss < other else 'above'}"


def _duration(seconds: float) -> str:
    unit, size = next(
        (unit, size) for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60), ("s", 1))
        if seconds >= 2 * size or size == 1
    )  # fmt: skip
    return f"{max(seconds, 0) // size:.0f} {unit}"
