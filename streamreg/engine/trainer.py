"""All that events change: the model, its scores, held events and counts. It does no I/O."""

import collections
import logging
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamreg.engine.drift import Drift
from streamreg.engine.join.join import Join
from streamreg.engine.join.store import take
from streamreg.engine.lines import Predicted
from streamreg.engine.referee import Referee
from streamreg.engine.settings import LabelSettings
from streamreg.features.encoder import Lesson
from streamreg.features.events import Events
from streamreg.features.hashing import Keys
from streamreg.kernels.rows import MAX_MAGNITUDE, Floats, Rows
from streamreg.metrics.classification import ClassificationScoreboard
from streamreg.metrics.regression import RegressionScoreboard
from streamreg.metrics.scoreboard import Scoreboard
from streamreg.metrics.settings import MetricSettings
from streamreg.models.model import MAIN, Model
from streamreg_connectors.arrays import strings
from streamreg_connectors.cells import read_cells
from streamreg_connectors.errors import UsageError, quoted
from streamreg_connectors.options import as_values
from streamreg_connectors.source import Fault, Measure

log = logging.getLogger(__name__)

SERVED = ""
"""The name of the predictions that were served, whichever learner made them."""


class Outcome(NamedTuple):
    predicted: list[Predicted]
    faults: list[Fault]
    first_learned: int
    """The first row that taught the model or was held to do so, or the number of rows if none did."""


class Trainer:
    def __init__(
        self,
        model: Model,
        metrics: MetricSettings,
        labels: LabelSettings = LabelSettings(),  # noqa: B008
        auto_promote: bool = False,
        drift: Drift | None = None,
    ) -> None:
        self.model, self.metrics, self._labels, self.drift = model, metrics, labels, drift
        contenders = list(model.learners) if len(model.learners) > 1 else []
        self.scoreboards = {name: self._scoreboard() for name in (SERVED, *contenders)}
        self.referee = Referee(contenders) if auto_promote and contenders else None
        self.join: Join | None = None
        self.read = self.unlabelled = self.promotions = 0
        self.rejected: collections.Counter[str] = collections.Counter()
        self.last_event_at: float | None = None
        """Unix seconds, by the clock."""

    def start(self, state: dict[str, Any] | None) -> None:
        """Call once the model has its own state. A model that was not made by a run comes with no state here."""
        if self.model.features.id is not None:
            self.join = Join(self._labels, self._expired_target())
        if state is None:
            return
        self.read, self.unlabelled, self.promotions = state["read"], state["unlabelled"], state["promotions"]
        self.rejected, self.last_event_at = collections.Counter(state["rejected"]), state["last_event_at"]
        for name in self.scoreboards.keys() & state["scoreboards"].keys():
            self.scoreboards[name].restore(state["scoreboards"][name])
        if self.referee and state["referee"]:
            self.referee.restore(state["referee"])
        if self.join and state["join"]:
            self.join.restore(state["join"], set(self.scoreboards))
        if self.drift and state["drift"]:
            self.drift.restore(state["drift"])

    def state(self) -> dict[str, Any]:
        return {
            "metrics": as_values(self.metrics),
            "read": self.read,
            "unlabelled": self.unlabelled,
            "promotions": self.promotions,
            "rejected": self.rejected,
            "last_event_at": self.last_event_at,
            "scoreboards": {name: scoreboard.state() for name, scoreboard in self.scoreboards.items()},
            "referee": self.referee and self.referee.state(),
            "join": self.join and self.join.state(),
            "drift": self.drift and self.drift.state(),
        }

    @property
    def has_learned(self) -> bool:
        """Held events count, as their labels are yet to come."""
        return self.model.events > 0 or bool(self.join and any(self.join.waiting))

    def counts(self) -> dict[str, Any]:
        counts = {
            "events": self.model.events,
            "rejected": self.rejected.total(),
            "unlabelled": self.unlabelled,
            "read": self.read,
            "rejected_by_reason": dict(self.rejected),
        }
        if self.join:
            events, labels = self.join.waiting
            counts["join"] = {"held_events": events, "held_labels": labels, **self.join.outcomes}
        if keys := self.model.keys:
            counts["keys"] = {"count": len(keys.directory), "limit": keys.limit, "evictions": keys.directory.evictions}
        return counts

    def measures(self) -> list[Measure]:
        """What Prometheus is told beyond the counts, the scores and the model."""
        last = math.nan if self.last_event_at is None else self.last_event_at
        measures = [Measure("last_event_timestamp_seconds", "When the latest event was read, by the clock.", last)]
        if len(self.model.learners) > 1:
            measures.append(Measure("promotions_total", "Changes of the model that serves.", self.promotions))
        return measures + (self.drift.measures(self.model) if self.drift else [])

    def take(self, events: Events, ceiling: float = math.inf) -> Outcome:
        """Predict, score and learn. `ceiling` is how far the join's clock may go."""
        lessons, faults = self._encode(events)
        predicted, first_learned = [], len(events)
        for lesson in lessons:
            useful = lesson.index if self.join else lesson.index[lesson.targets == lesson.targets]
            first_learned = min([first_learned, *useful[:1].tolist()])
            predicted += [self._teach(part, events, ceiling) for part in self.model.keyed(lesson, events)]
        return Outcome([part for part in predicted if len(part.rows)], faults, first_learned)

    def queue_labels(self, events: Events) -> Outcome:
        """Take records of the source of labels. They are learned as the events catch up with them."""
        assert self.join
        lessons, faults = self._encode(events)
        first = len(events)
        for lesson in lessons:
            self.join.queue.add(lesson, *_ids_and_times(lesson, events))
            first = min([first, *lesson.index[:1].tolist()])
        self.model.reserve()
        return Outcome([], faults, first)

    def release_labels(self, ceiling: float) -> None:
        """No event is on its way, so the queued labels of events that have come need not wait for one."""
        shape, nothing = self.model.encoder.shape, np.empty(0)
        rows = Rows(np.empty((0, shape.columns)), np.zeros(1, np.int64), np.empty(0, np.int32), nothing)
        lesson = Lesson(np.empty(0, np.int64), rows, nothing, nothing, shape, self.model.labels)
        self._teach(self.model.with_keys(lesson, None), None, ceiling)

    def promote(self, name: str) -> None:
        log.warning("Model %s now serves in place of %s.", quoted(name), quoted(self.model.serving))
        self.model.serving = name
        self.promotions += 1

    def _encode(self, events: Events) -> tuple[Iterator[Lesson], list[Fault]]:
        check = self.model.learners[MAIN].label_problem
        lessons, faults = self.model.encoder.encode_lazily(events, check, self.join is not None)
        self.read += len(events)
        self.rejected.update(fault.reason for fault in faults)
        if len(events):
            self.last_event_at = time.time()
        return lessons, faults

    def _teach(self, lesson: Lesson, events: Events | None, ceiling: float) -> Predicted:
        model, join, joined = self.model, self.join, None
        if join:
            joined = join.arrange(lesson, *_ids_and_times(lesson, events), ceiling)
            lesson = joined.lesson
        labelled = np.flatnonzero(lesson.targets == lesson.targets)
        self.unlabelled += len(lesson.targets) - len(labelled)
        scored = slice(None) if len(labelled) == len(lesson.targets) else labelled
        cut = model.cut(lesson.labels)

        def score(name: str, predictions: Floats) -> Floats:
            if join and joined:
                predictions = join.recall(joined, name, predictions)
            return self.scoreboards[name].score(
                predictions[scored], lesson.targets[scored], lesson.weights[scored], cut
            )

        predictions = model.learn(lesson)
        served = predictions[model.serving]
        if len(predictions) > 1:
            weighted = np.column_stack([score(name, own) * lesson.weights[scored] for name, own in predictions.items()])
            served = served.copy()
            for count, name in self.referee.judge(weighted, model.serving) if self.referee else ():
                self.promote(name)
                served[labelled[count - 1] + 1 :] = predictions[name][labelled[count - 1] + 1 :]
        losses = score(SERVED, served)
        if model.keys:
            model.keys.note_losses(lesson, losses)
        index, rows = lesson.index, lesson.rows
        if join and joined:
            join.settle()
            index, served = index[joined.fresh], served[joined.fresh]
            rows = take(rows, joined.fresh) if self.drift else rows
        if self.drift:
            self.drift.observe(model, rows, losses, lesson.shape)
        return Predicted(index, served, lesson.labels, model.choose(served, lesson.labels))

    def _scoreboard(self) -> Scoreboard:
        task = self.model.settings.task
        if task == "regression":
            return RegressionScoreboard(self.metrics)
        if self.metrics.tolerance is not None:
            raise UsageError("--tolerance measures a regression's errors; it means nothing to a classifier")
        return ClassificationScoreboard(self.metrics, task == "binary")

    def _expired_target(self) -> float:
        label, model = self._labels.expired_label, self.model
        if label is None:
            return math.nan
        if model.encoder.classifies:
            seat = model.encoder.classes.pin(label)
            if seat is None:
                raise UsageError(
                    f"--expired-label {quoted(label)} is not one of {', '.join(map(quoted, model.labels))}"
                )
            model.reserve()
            return float(seat)
        target = read_cells(strings([label])).numbers[0]
        outside, allowed = model.learners[MAIN].label_problem(target)
        if not abs(target[0]) <= MAX_MAGNITUDE or outside[0]:
            raise UsageError(f"--expired-label is {quoted(label)}, and this model's labels are {allowed}")
        return float(target[0])


def _ids_and_times(lesson: Lesson, events: Events | None) -> tuple[Keys, Floats]:
    index = lesson.index
    ids = np.zeros(len(index), np.uint64) if events is None or events.ids is None else events.ids.keys[index]
    return ids, np.full(len(index), math.nan) if events is None or events.times is None else events.times[index]
