"""All that events change: the model, its scores, held events and counts. It does no I/O."""

import copy
import dataclasses
import functools
import math
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.counts import Counts
from streamreg.engine.encoding import EncodedDelivery, EncodingQueue, Sweep
from streamreg.engine.feed import Delivery
from streamreg.engine.lines import Predicted
from streamreg.engine.records import times_of
from streamreg.engine.scorekeeper import Scorekeeper
from streamreg.engine.scoring import deviations_by_label, served_deviations
from streamreg.engine.settings import LabelSettings
from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.read.events import Events
from streamreg.metrics.settings import MetricSettings
from streamreg.models.intervals.state import ANOMALOUS, SHIFTED
from streamreg.models.keys.models import KeyedBatch
from streamreg.models.model import MAIN, Model
from streamreg.models.predictions import flagged, interval_name
from streamreg_base.measures import Measure
from streamreg_base.options import as_values
from streamreg_base.rows import Floats, Integers
from streamreg_connectors.source import Batch, Fault

if TYPE_CHECKING:  # Most jobs have none of these, and start sooner without them.
    from streamreg.engine.anomalies import Anomalies
    from streamreg.engine.drift import Drift
    from streamreg.engine.join.join import Join
    from streamreg.engine.score_columns import ScoreCells
    from streamreg.engine.unique.repeats import RepeatFilter


class Outcome(NamedTuple):
    predicted: list[Predicted]
    faults: list[Fault]
    first_learned: int
    """The first row that taught the model or was held to do so, or the number of rows if none did."""
    refused_labels: list[tuple[Batch, Fault]]
    """Queued labels that were valid alone, but that the model refused once they were merged with the events."""
    anomalies: Sequence[dict[str, Any]] = ()


class Trainer:
    def __init__(
        self,
        model: Model,
        metrics: MetricSettings,
        labels: LabelSettings = LabelSettings(),  # noqa: B008
        auto_promote: bool = False,
        drift: "Drift | None" = None,
        unique: "RepeatFilter | None" = None,
    ) -> None:
        self.model, self.metrics, self._labels, self.drift, self.unique = model, metrics, labels, drift, unique
        self.scores = Scorekeeper(model, metrics, auto_promote)
        self.join: Join | None = None
        self.anomalies: Anomalies | None = None
        self.tally = Counts()
        self.label_shaper = model.encoder.shaper(shaping=labels.shaping)
        self.is_reshaped = self.labels_are_reshaped = False
        """Whether the job resumed with another --unwrap, --derive or --where, and no record has passed it yet.

        Until one has, checkpoints keep the state from before, so that a mistake passes over no record for good.
        """
        self.standalone: list[str] = []
        """Challengers that were made before challengers inherited the job's options, and go on without."""
        self._before_end: dict[str, Any] | None = None
        self.last_event_at: float | None = None
        """Unix seconds, by the clock."""

    def ask(self, anomalies: bool, deviations: bool) -> None:
        """Have each `Outcome` list its anomalies, or its predictions' deviations."""
        self.model.tells_deviations = deviations
        if anomalies and not self.anomalies:
            from streamreg.engine.anomalies import Anomalies

            self.anomalies = Anomalies(self.model)

    def start(self, state: dict[str, Any] | None) -> None:
        """Call once the model has its own state. A model that was not made by a run comes with no state here."""
        if self.model.features.id is not None or self._labels.delay:
            from streamreg.engine.join.join import Join

            self.join = Join(self._labels, self.model)
        if state is None:
            self.tally.read = self.model.events
            return
        self.tally, self.scores.promotions = Counts.from_state(state["counts"]), state["promotions"]
        self.standalone = [name for name in state["standalone"] if name in self.model.learners]
        self.tally.read += self.model.events - state["events"]  # Python may have taught the model since.
        self.last_event_at = state["last_event_at"]
        self.scores.restore(state["scoreboards"], state["metrics"]["baseline"] != self.metrics.baseline)
        if self.scores.promotion_test and state["promotion_test"]:
            self.scores.promotion_test.restore(state["promotion_test"])
        if self.join and state["join"]:
            self.join.restore(state["join"], self.note_names)
        if self.anomalies and state["anomalies"]:
            self.anomalies.restore(state["anomalies"])
        if self.drift and state["drift"]:
            self.drift.restore(state["drift"])
        if self.unique and state["unique"]:
            self.unique.restore(state["unique"])

    def take_held(self, state: dict[str, Any], columns: Integers, slots: Integers) -> None:
        """Take the events that another job holds, and what it noted of them. The arrays are as in `Join.warm_start`.

        The learners' own predictions and memos stay behind, since those learners do.
        """
        assert self.join
        segments = self.scores.state_without_scores().keys() & state["scoreboards"].keys()
        self.scores.restore({name: state["scoreboards"][name] for name in segments})
        if self.anomalies and state["anomalies"]:
            self.anomalies.restore(state["anomalies"])
        intervals = {interval_name(name) for name, own in self.model.intervals.items() if own.knows_errors}
        names = self.note_names - self.model.memo_names - self.model.learners.keys()
        self.join.warm_start(state["join"], columns, slots, names | intervals)

    def state(self) -> dict[str, Any]:
        return {
            "metrics": as_values(self.metrics),
            "events": self.model.events,
            "counts": vars(self.tally),
            "promotions": self.scores.promotions,
            "standalone": self.standalone,
            "last_event_at": self.last_event_at,
            "scoreboards": self.scores.state(),
            "promotion_test": self.scores.promotion_test and self.scores.promotion_test.state(),
            "join": self.join and self.join.state(),
            "anomalies": self.anomalies and self.anomalies.state(),
            "label_delay": self.label_delay,
            "label_filter": self._labels.filter,
            "before_end": self._before_end,
            "drift": self.drift and self.drift.state(),
            "unique": self.unique and self.unique.state(),
        }

    def evict(self) -> None:
        """Let idle terms make way, in all that holds slots."""
        if (places := self.model.evict()) is not None:
            self.renumber_terms(places)

    def renumber_terms(self, places: Integers) -> None:
        """In what holds slots beside the model, given each old slot's new one or -1."""
        if self.join:
            self.join.renumber_terms(places)
        if self.drift:
            self.drift.renumber_terms(places)

    @property
    def read(self) -> int:
        return self.tally.read

    @property
    def note_names(self) -> set[str]:
        """The names of the notes that are held with each waiting event."""
        return self.scores.note_names | self.model.memo_names | (self.anomalies.note_names if self.anomalies else set())

    @property
    def label_delay(self) -> str | None:
        return self._labels.label_delay if self._labels.delay else None

    @property
    def has_label(self) -> bool:
        """Whether any record has brought a label that was accepted. An `--expired-label` is none."""
        if not self.join:
            return self.model.events > 0
        counts = self.join.counts()
        return self.model.events > counts["learned_late"] or counts["labels"] > 0

    @property
    def has_learned(self) -> bool:
        """Held events count, as their labels are yet to come."""
        return self.model.events > 0 or bool(self.join and self.join.holds_any)

    def counts(self) -> dict[str, Any]:
        counts = {"events": self.model.events, **self.tally.summary()}
        if self.model.intervals:
            counts["anomalies"] = self.tally.anomalies
        if self.join:
            counts["join"] = self.join.counts()
        if len(vocabulary := self.model.encoder.vocabulary):
            counts["terms"] = {"count": len(vocabulary), "limit": vocabulary.limit, "evictions": vocabulary.evictions}
        if keys := self.model.keys:
            counts["keys"] = {"count": len(keys.directory), "limit": keys.limit, "evictions": keys.directory.evictions}
        return counts

    def measures(self) -> list[Measure]:
        """What Prometheus is told beyond the counts, the scores and the model."""
        last = math.nan if self.last_event_at is None else self.last_event_at
        measures = [Measure("last_event_timestamp_seconds", "When the latest event was read, by the clock.", last)]
        if len(self.model.learners) > 1:
            measures.append(Measure("promotions_total", "Changes of the model that serves.", self.scores.promotions))
        if self.model.intervals:
            measures.append(Measure("anomalies_total", "Labels far outside their --interval.", self.tally.anomalies))
        if self.join:
            measures += self.join.watch.measures()
        if self.unique:
            measures += self.unique.measures()
        return measures + (self.drift.measures(self.model) if self.drift else [])

    @property
    def can_encode_ahead(self) -> bool:
        """Whether `encode` may run beside `learn`, for the next delivery.

        A join's plan depends on what was learned. Trees, drift and `--expand` ask the encoder for the terms' names.
        """
        return not (self.join or self.drift or self.model.trees or self.model.features.expand)

    def take(self, delivery: Delivery, ceiling: float = math.inf, release: bool = False) -> Outcome:
        return self.learn(self.encode(delivery, ceiling, release))

    def encode(self, delivery: Delivery, ceiling: float = math.inf, release: bool = False) -> EncodedDelivery:
        """Reject what cannot be learned, and give queued labels their turns among the events.

        `ceiling` is how far the join's clock may go. With `release`, a label whose event has come waits for no time.
        """
        self._note_read(delivery)
        events, fingerprints, merged = delivery.events, delivery.fingerprints, None
        count, check = len(events), self.model.learners[MAIN].label_problem
        self.model.encoder.resolve(events, self.join is not None)  # It may withdraw a fault, so it goes first.
        delayed, has_ids = self.join.delayed if self.join else None, self.model.features.id is not None
        if self.join and has_ids:
            events, merged = self.join.admit(events, delivery.batch, by_id=release)
        if self.unique and fingerprints is not None and count:
            fingerprints = fingerprints if merged is None else merged.spread(fingerprints)
            repeats = self.unique.mark(fingerprints, events, self.model, joins=has_ids)
            events = dataclasses.replace(events, repeats=repeats)
            self.tally.repeats += int(np.count_nonzero(repeats))
        first_delayed = count
        if self.join and delayed is not None:
            if release:
                merged = delayed.release(events)
            else:
                merged, labelled = delayed.delay(events, delivery.batch, self.join.index)
                first_delayed = min(labelled[:1].tolist(), default=count)
                self.tally.unlabelled -= len(labelled)  # They are about to be predicted as if they had no label.
            events = merged.events
        cells, columns = None, self.scores.columns
        if columns:  # The empty delivery that releases labels comes from no feed.
            cells = (delivery.score_cells or columns.read(delivery.batch))._replace(origins=merged and merged.rows)
        schedule = functools.partial(self.join.schedule, ceiling) if self.join else None
        queue = EncodingQueue(self.model.encoder.vocabulary)
        sweep = queue.sweep if self.model.may_evict else None
        batches, faults = self.model.encoder.encode_lazily(events, check, self.join is not None, schedule, sweep)
        queue.batches = self._counting_uncrossed(batches)
        self.tally.rejected.update(fault.reason for fault in faults)
        return EncodedDelivery(delivery, events, merged, queue, faults, cells, first_delayed, ceiling)

    def learn(self, encoded: EncodedDelivery) -> Outcome:
        """Predict, score and learn."""
        delivery, events, merged, queue, faults, cells, first_learned, ceiling = encoded
        predicted, count, has_ids = [], len(delivery.events), self.model.features.id is not None
        if self.anomalies:
            ids = events.ids if has_ids else None
            self.anomalies.begin(delivery.batch.origin, merged and merged.rows, ids, events.model_keys)
        for step in queue:
            if isinstance(step, Sweep):
                self.model.renumber_terms(step.places)
                self.renumber_terms(step.places)
                continue
            if first_learned == count and not self.join:
                first_learned = min(step.index[step.targets == step.targets][:1].tolist(), default=count)
            predicted += [self._teach(part, events, ceiling, cells) for part in self.model.keyed(step, events)]
        outcome = Outcome([part for part in predicted if len(part.rows)], faults, first_learned, [])
        if self.anomalies:
            before_end = self._before_end and self._before_end["trainer"]["anomalies"]
            outcome = outcome._replace(anomalies=self.anomalies.take(before_end))
        if self.join and merged is not None:
            refused = [fault for fault in faults if merged.rows[fault.row] < 0]
            outcome = _renumbered(outcome, merged.rows)._replace(refused_labels=self.join.queue.traced(refused, merged))
        return outcome._replace(first_learned=_first_sound(outcome.faults)) if has_ids else outcome

    def begin_end(self) -> bool:
        """Whether delayed labels still wait, now that the source has ended. If so, `take` them with `release`.

        A later file must not see them so soon, so the state before is kept too, for the job that resumes.
        """
        if not (self.join and self.join.delayed):
            return False
        self._before_end = copy.deepcopy({"model": self.model.state(), "trainer": self.state()})
        return True

    def queue_labels(self, delivery: Delivery) -> Outcome:
        """Take records of the source of labels. They are learned as the events catch up with them."""
        assert self.join
        self._note_read(delivery)
        faults = self.join.queue.add(delivery.events, delivery.batch)
        self.tally.rejected.update(fault.reason for fault in faults)
        return Outcome([], faults, _first_sound(faults), [])

    def promote(self, name: str) -> None:
        """On request. The model then has a full trial before `--auto-promote` may replace it."""
        self.scores.serve(name)
        if self.scores.promotion_test:
            self.scores.promotion_test.forget()

    def _counting_uncrossed(self, batches: Iterator[EncodedBatch]) -> Iterator[EncodedBatch]:
        expansion = self.model.encoder.expansion
        before = expansion.uncrossed if expansion else 0
        yield from batches
        self.tally.uncrossed += expansion.uncrossed - before if expansion else 0

    def _note_read(self, delivery: Delivery) -> None:
        before = self.read
        self.tally.add_read(delivery)
        if self.read > before:
            self.last_event_at = time.time()

    def _teach(self, encoded: EncodedBatch, events: Events, ceiling: float, cells: "ScoreCells | None") -> Predicted:
        model, join, joined = self.model, self.join, None
        times = times_of(events)[encoded.index] if model.needs_times else None
        if join:
            joined = join.arrange(encoded, events, ceiling)
            encoded, times = joined.encoded, None if times is None else join.times(joined.plan, times)
        self.tally.unlabelled += int(np.count_nonzero(np.isnan(encoded.targets)))
        notes, memos = (join.notes, join.notes.memos) if join else (None, None)
        mirrored = model.memo_names if notes and model.mirror else set()
        said = model.learn(encoded, times, memos)
        if notes and mirrored:
            notes.drop_memos(mirrored - model.memo_names)
        served, flags, losses = self.scores.score(encoded, said, notes, cells)
        if model.intervals:
            self._note_anomalies(encoded, served, flags)
        index, rows = encoded.index, encoded.rows
        if join and joined:
            join.settle()
            index, served, flags = index[joined.fresh], served[joined.fresh], flags[joined.fresh]
            rows = joined.fresh_rows() if self.drift else rows
        if self.drift:
            self.drift.observe(model, rows, losses, encoded.shape)
        predicted = Predicted.of(model, index, served, flags, encoded.labels)
        if model.tells_deviations:
            deviations = served_deviations(said, flags, joined.fresh if joined else slice(None), model.learner.outputs)
            predicted = predicted._replace(extras={"deviation": deviations_by_label(model, deviations, encoded.labels)})
        self.tally.no_estimate += len(predicted.no_estimate)
        self.tally.bounded += len(predicted.bounded)
        return predicted

    def _note_anomalies(self, encoded: EncodedBatch, served: Floats, flags: NDArray[np.int32]) -> None:
        steps = flagged(flags, ANOMALOUS)
        self.tally.anomalies += len(steps)
        if self.anomalies:
            self.anomalies.add(steps, encoded, served, flags, self.join.notes if self.join else None)
        for step in steps[flags[steps] & SHIFTED != 0].tolist() if self.drift else ():
            later = np.count_nonzero(~np.isnan(encoded.targets[step + 1 :]))
            key = encoded.key(step) if isinstance(encoded, KeyedBatch) else None
            assert self.drift
            self.drift.note_shift(encoded.targets[step] > served[step, 0], key, self.model.events - int(later))


def _renumbered(outcome: Outcome, origins: Integers) -> Outcome:
    """Its rows count the queued labels that were merged into the batch. Returns it with the batch's own rows."""
    faults = [fault._replace(row=int(origins[fault.row])) for fault in outcome.faults]
    return outcome._replace(
        predicted=[part._replace(rows=origins[part.rows]) for part in outcome.predicted],
        faults=[fault for fault in faults if fault.row >= 0],
    )


def _first_sound(faults: list[Fault]) -> int:
    """The first row without a fault. The faults are in order, one to a row."""
    return next((row for row, fault in enumerate(faults) if fault.row != row), len(faults))
