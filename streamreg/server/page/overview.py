"""What `/status` answers, and the sampling that gives it a past."""

import math
import threading
import time
from typing import Any

import msgspec

from streamreg.engine.commit import EVENTS
from streamreg.engine.scorekeeper import SERVED
from streamreg.engine.snapshot import Snapshot
from streamreg.engine.throttle import Throttle
from streamreg.models.weights import largest
from streamreg.server.page.health import RECENT, STARTING, Checkup
from streamreg.server.page.timeline import Timeline, rates
from streamreg.server.page.vitals import BASELINES, Vitals
from streamreg.server.view import View
from streamreg_base.errors import printable

_SAMPLE_SECONDS, _FRESH_SECONDS = 1.0, 0.5
_SAMPLE_DUTY, _PAGE_DUTY = 0.002, 0.01
"""The share of one core that sampling may take, and that all open pages may. A large window or model is shown later."""
_WEIGHTS, _SEGMENTS, _MOST_CHARACTERS = 10, 8, 300
_LEAST_SEGMENT = 30
"""A segment with fewer events is listed last, as its loss is mostly chance."""
_SMOOTHING = 32
"""Blocks of the learning curve to a point. A long stream has 256 to 512 of them."""


class Overview:
    """None of it runs on the learner's thread."""

    def __init__(self, view: View, quotes: bool) -> None:
        """`quotes` allows a reject's cause to be shown, which may quote its record."""
        self._view, self._quotes, self._lock = view, quotes, threading.Lock()
        self._timeline = Timeline(time.monotonic())
        self._figures: dict[str, Any] = {}
        self._stale_at, self._throttle = 0.0, Throttle(_FRESH_SECONDS, _PAGE_DUTY)

    def keep_sampling(self, stop: threading.Event) -> None:
        throttle, pause = Throttle(_SAMPLE_SECONDS, _SAMPLE_DUTY), _SAMPLE_SECONDS
        while not stop.wait(pause):
            began = time.thread_time()
            self.sample(time.monotonic())
            pause = throttle.period_after(time.thread_time() - began)

    def sample(self, now: float) -> None:
        if self._view.snapshot:
            vitals = Vitals(self._view)
            counters, gauges = vitals.counters(), vitals.gauges()
            with self._lock:
                self._timeline.add(now, counters, gauges)

    def status(self, now: float, seconds: float) -> bytes:
        """With the timeline's last `seconds`."""
        self._view.watched_at = now
        if self._view.snapshot is None:
            return msgspec.json.encode({"findings": [STARTING._asdict()]})
        with self._lock:
            if now >= self._stale_at:
                began = time.thread_time()
                self._figures = self._describe(Vitals(self._view), now)
                self._stale_at = now + self._throttle.period_after(time.thread_time() - began)
            return msgspec.json.encode(self._figures | {"timeline": self._timeline.series(now, seconds)})

    def _describe(self, vitals: Vitals, now: float) -> dict[str, Any]:
        snapshot, model, counters = vitals.snapshot, vitals.snapshot.model, vitals.counters()
        source, clock = vitals.statuses.get(EVENTS), time.time()
        saved = "replica_timestamp_seconds" if self._view.replica else "checkpoint_timestamp_seconds"
        earlier = self._timeline.before(now, RECENT)[1]
        return {
            "findings": [finding._asdict() for finding in Checkup(vitals, self._timeline, now).findings()],
            "job": {
                "model": model.learner.settings.model,
                "target": _text(model.features.target),
                "positive": _text(model.encoder.classes.positive_label) if model.settings.task == "binary" else None,
                "serving": model.serving if len(model.learners) > 1 else None,
                "replica": self._view.replica,
                "workers": vitals.total("workers"),
                "uptime": now - self._timeline.began,
            },
            "counts": {name: snapshot.counts.get(name) for name in ("read", "events", "rejected", "join", "keys")},
            "latest": vitals.gauges() | rates(now, counters, *self._timeline.before(now, 5)),
            "recent": {name: count - earlier.get(name, 0) for name, count in counters.items()},
            "requests": sum(self._view.traffic.by_code.copy().values()),
            "loss": {"name": vitals.loss_name, "value": vitals.loss, "baseline": vitals.best_baseline},
            "scores": snapshot.scores[SERVED],
            "window": snapshot.window,
            "interval": model.settings.interval,
            "calibrates": vitals.calibrates,
            "reliability": snapshot.reliability,
            "curves": _curves(snapshot),
            "source": source and {
                "lag": vitals.total("kafka_lag_events"),
                "behind": source.behind,
                "progress": source.progress,
                "quiet": clock - vitals.total("last_event_timestamp_seconds"),
            },
            "checkpoint": {
                "age": clock - vitals.total(saved),
                "unsaved": vitals.total("checkpoint_unsaved_events"),
            } if vitals.measures(saved) else None,
            "rejects": self._rejects(snapshot, clock),
            "weights": [
                {"name": _text(own.name), "label": _text(own.label), "value": own.value, "effect": own.effect}
                for own in largest(model, _WEIGHTS)
                if own.effect
            ] if model.linear else None,
            "keys": [_group(key.key, key.events, key.loss, key.baseline_loss) for key in snapshot.worst_keys],
            "segments": _worst_segments(snapshot),
        }  # fmt: skip

    def _rejects(self, snapshot: Snapshot, clock: float) -> list[dict[str, Any]]:
        """By reason, the latest first. A reason from before the last restart has only its count."""
        latest, rejects = self._view.rejects(), []
        for reason, count in snapshot.counts["rejected_by_reason"].items():
            last = latest.get(reason)
            age = clock - last.time if last else math.inf
            detail = _text(last.description) if last and self._quotes else None
            rejects.append({"reason": reason, "count": count, "age": age, "detail": detail})
        return sorted(rejects, key=lambda own: (own["age"], -own["count"]))


def _curves(snapshot: Snapshot) -> dict[str, list[list[float]]]:
    """Each loss over the job's whole life, as the events scored and the mean loss just then."""
    curves, everything = {}, snapshot.scored[SERVED]
    for name, board in snapshot.scoreboards.items():
        if name == snapshot.model.serving:
            continue
        ends, losses = board.curve.means(_SMOOTHING)
        events = (ends + everything - board.events).tolist()  # A challenger may have come later.
        names = ["loss", *(f"baseline:{BASELINES[kind]}" for kind in (_constant_baseline(snapshot), "last"))]
        for own, values in zip(names if name == SERVED else [f"model:{name}"], losses.T, strict=False):
            curves[own] = [events, values.tolist()]
    return curves


def _worst_segments(snapshot: Snapshot) -> list[dict[str, Any]]:
    loss, constant = snapshot.loss_name, f"baseline_{_constant_baseline(snapshot)}_{snapshot.loss_name}"
    groups = [
        _group(f"{column}={value}", own["scored"], own["rolling"][loss], own["rolling"][constant])
        for column, values in snapshot.segments.items()
        for value, own in values.items()
        if own["rolling"][constant]
    ]
    groups.sort(key=lambda group: (group["events"] < _LEAST_SEGMENT, -group["loss"] / group["baseline"]))
    return groups[:_SEGMENTS]


def _group(name: str, events: int, loss: float | None, baseline: float | None) -> dict[str, Any]:
    return {"name": _text(name), "events": events, "loss": loss, "baseline": baseline}


def _constant_baseline(snapshot: Snapshot) -> str:
    """The baseline that predicts the same for every event."""
    return "prior" if snapshot.model.encoder.classifies else "mean"


def _text(name: str | None) -> str | None:
    if name is None:
        return None
    return printable(name[:_MOST_CHARACTERS]) + "…" * (len(name) > _MOST_CHARACTERS)
