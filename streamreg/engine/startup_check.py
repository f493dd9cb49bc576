"""Stops a new job that is plainly wrong. Once a job has passed these checks, no data stops it."""

import logging
from collections.abc import Callable, Iterable
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamreg.engine.feed import Delivery
from streamreg.engine.lines import describe_fault, describe_file, describe_place
from streamreg.engine.records import ids_of, sound_rows, times_of
from streamreg.engine.shaping_check import shaping_check
from streamreg.engine.trainer import Outcome, Trainer
from streamreg.features.encode.encoder import Encoder
from streamreg.features.encode.known import knows_any_feature
from streamreg.features.roles import NAMING_OPTIONS
from streamreg_base.errors import UsageError, listing, printable, quoted
from streamreg_base.options import suggestion
from streamreg_connectors.source import Batch, Fault

log = logging.getLogger(__name__)

TRIAL_EVENTS, TRIAL_LABELS = 1000, 100
_FIXES = {
    "target_not_a_number": "for class labels use --model logistic or --model softmax",
    "unknown_class": "check --classes",
    "label_out_of_range": "choose a --model whose range holds the labels",
    "incomplete_label": "check --id and --target",
}
"""The advice for each reason that a label is rejected."""


class Requirement:
    """Something that one of a job's first events must have. Without a header, its absence shows no sooner."""

    def __init__(self, what: str, has_it: Callable[[Delivery], NDArray[np.bool_] | bool]) -> None:
        self._what, self._has_it = what, has_it
        self._lacking, self._met = 0, False
        self._names: list[str] = []

    @classmethod
    def of_known_feature(cls, encoder: Encoder, whose: str) -> Self:
        what = f"any feature of {whose}" + (f" ({listing(list(encoder.columns))})" if encoder.columns else "")
        return cls(what, lambda delivery: knows_any_feature(encoder, delivery.events))

    def check(self, delivery: Delivery) -> None:
        if self._met or not len(delivery.batch):
            return
        sound = sound_rows(len(delivery.batch), delivery.events.faults)
        having = np.flatnonzero(sound & self._has_it(delivery))
        self._lacking += int(np.count_nonzero(sound[: having[0]] if len(having) else sound))
        self._names = delivery.batch.columns.schema.names or self._names
        self.refuse_at(TRIAL_EVENTS)
        self._met = bool(len(having))

    def refuse_at(self, limit: int) -> None:
        if self._lacking >= limit and not self._met:
            raise UsageError(
                f"none of the first {min(self._lacking, TRIAL_EVENTS)} events has {self._what}. "
                f"They have: {listing(self._names) or 'no field that the options name'}"
            )


class _Rejections:
    """Counts the events or labels that are rejected before the first is accepted, and refuses the job at a limit."""

    def __init__(self, kind: str, limit: int, excused: bool) -> None:
        self._kind, self._limit, self._count, self._first = kind, limit, 0, ""
        self.excused = excused

    def add(self, batch: Batch, faults: Iterable[Fault], first_accepted: int) -> None:
        if self.excused:
            return
        faults = [fault for fault in faults if fault.row < first_accepted]
        if faults and not self._first:
            fix = _FIXES.get(faults[0].reason, "`streamreg peek` shows how the source is read")
            if faults[0].reason == "invalid_json" and "topic" in batch.origin:
                fix = "for Avro or Protobuf give --schema-registry, --avro-schema or --protobuf-schema"
            self._first = f"{describe_fault(batch, faults[0])}; {fix}"
        self._count += len(faults)
        self.refuse_at(self._limit)
        self.excused = first_accepted < len(batch)

    def refuse_at(self, limit: int) -> None:
        if self._count >= limit and not self.excused:
            count = min(self._count, self._limit)
            outcome = "nothing was learned" if self._kind == "events" else "no label was accepted"
            raise UsageError(f"{outcome}, and {count} {self._kind} were rejected. The first: {self._first}")


class StartupCheck:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._roles = trainer, trainer.model.encoder.roles
        self._scored = trainer.scores.columns
        self.passed, self._is_new = trainer.has_learned, not trainer.read
        has_ids = trainer.model.features.id is not None
        self._needed = [name for name in NAMING_OPTIONS if not (has_ids and name in ("target", "weight"))]
        self._events = _Rejections("events", TRIAL_EVENTS, self.passed)
        self._labels = _Rejections("labels", TRIAL_LABELS, trainer.has_label or not has_ids)
        self._requirements = [] if self.passed else _requirements(trainer)
        self._read, self._target_seen, self._is_sparse_text = 0, False, False
        self._weight_seen = self.passed or not (has_ids and self._roles.settings.weight)
        """Under `--id` it may come with the labels alone, so a header of the events need not have it."""
        self._is_timed, self._has_untimed_label = self._roles.settings.time is not None, False
        self._untimed_label: str | None = None
        """The place of the first label of `--labels` that has no time, until the log has named it."""
        self._names: list[str] = []
        self._checked: tuple[str, list[str]] | None = None
        self._shaping = shaping_check(trainer.model.encoder.shaper(), trainer.is_reshaped or not self.passed)
        self._label_shaping = shaping_check(trainer.label_shaper, not trainer.has_label)

    def excuse(self, has_event: bool, has_label: bool) -> None:
        """For a worker, once any share has shown the job to be right about its events, or about its labels."""
        if has_event:
            self.passed, self._is_new, self._requirements, self._weight_seen = True, False, [], True
        self._labels.excused |= has_label
        for check, is_excused in ((self._shaping, has_event), (self._label_shaping, has_label)):
            if check and is_excused:
                check.refuses = False

    def check_events(self, delivery: Delivery) -> None:
        """Before the trainer takes them."""
        if self._shaping and delivery.shaped:
            self._shaping.check(delivery.shaped)
        batch = delivery.batch
        names = batch.columns.schema.names
        if not self._trainer.model.events and len(batch):
            if self._roles.settings.target is None and "target" not in batch.roles:
                raise UsageError(f"name the column to predict with --target; the columns are {listing(names)}")
            self._target_seen |= "target" in self._roles.layout(names, batch.roles).roles
            self._names, self._is_sparse_text = names or self._names, "target" in batch.roles
        where = describe_file(batch)
        if batch.has_header and (where, names) != self._checked:
            self._checked = (where, names)
            try:
                self._roles.check_header(names, where, only=self._needed)
                if self._trainer.unique:
                    self._trainer.unique.columns.check_header(names, where)
                if self._scored:
                    self._scored.check_header(names, where)
            except UsageError as error:
                if not self.passed:
                    raise
                log.warning("%s", error)
        if self._scored and delivery.score_cells:
            self._scored.note_values(delivery.score_cells)
        for requirement in self._requirements:
            requirement.check(delivery)
        self._is_timed |= delivery.events.times is not None
        self._warn_of_untimed_label()
        self._weight_seen |= delivery.events.weighted is not None

    def check_labels(self, delivery: Delivery) -> None:
        """A source of labels needs only the id and the target."""
        if self._label_shaping and delivery.shaped:
            self._label_shaping.check(delivery.shaped)
        batch = delivery.batch
        self._weight_seen |= delivery.events.weighted is not None
        if batch.has_header and not self._trainer.has_label:
            where = describe_file(batch, "--labels")
            self._roles.check_header(batch.columns.schema.names, where, only=("id", "target"))
        if not self._has_untimed_label:
            untimed = np.isnan(times_of(delivery.events)) & sound_rows(len(batch), delivery.events.faults)
            if untimed.any():
                self._has_untimed_label, self._untimed_label = True, describe_place(batch, int(untimed.argmax()))
                self._warn_of_untimed_label()

    def _warn_of_untimed_label(self) -> None:
        """Only once an event has a time: without any, no label can be late."""
        if self._untimed_label is None or not self._is_timed:
            return
        name = self._roles.settings.time
        derived = printable(f"{name}=COLUMN")
        log.warning(
            "The label at %s has no %s, so it cannot be told how late such labels are: they are joined as if they "
            "came at once, whatever --hold-for says. %s",
            self._untimed_label,
            "time" if name is None else f"--time {quoted(name)}",
            "Give --time, with a column that the events and the labels have."
            if name is None
            else f"If their time has another name, add --labels-derive '{derived}'.",
        )
        self._untimed_label = None

    def check_label_outcome(self, batch: Batch, outcome: Outcome) -> None:
        self._target_seen = True
        self._labels.add(batch, outcome.faults, outcome.first_learned)

    def check_outcome(self, batch: Batch, outcome: Outcome) -> None:
        if not self.passed:
            self._events.add(batch, outcome.faults, outcome.first_learned)
            self.passed = self._events.excused
        self._labels.excused = self._labels.excused or self._trainer.has_label
        self._labels.add(batch, (fault for fault in outcome.faults if fault.reason in _FIXES), len(batch))
        before, self._read = self._read, self._read + len(batch)
        if before < TRIAL_EVENTS <= self._read:
            if not (self.passed or self._target_seen):
                log.warning("Nothing is being learned: %s", self._no_target())
            self._warn_if_idle()

    def check_end(self) -> None:
        """The source has ended."""
        if self._shaping:
            self._shaping.check_end(needs_events=not self.passed)
        if self._label_shaping:
            self._label_shaping.check_end(needs_events=False)
        if not self.passed:
            self._events.refuse_at(1)
        for requirement in self._requirements:
            requirement.refuse_at(1)
        self._labels.refuse_at(1)
        if not self._weight_seen and self._trainer.has_label:
            raise UsageError(f"no event and no label has the --weight {quoted(self._roles.settings.weight or '')}")
        self._warn_if_idle()
        if self._is_new and self._read and self._trainer.model.encoder.until_check > 0:
            self._roles.warn_of_absent(self._read)  # Too few events came for the encoder's own check.
        if self._read and (history := self._trainer.model.encoder.history):
            history.warn_of_unknown()
        join = self._trainer.join
        if join and join.settings.expired_label is not None and (held := join.counts()["held_events"]):
            log.warning(
                "The last %d events are not learned, as their hold has not ended. A --checkpoint keeps them for the "
                "next run, and a shorter --hold-for or --hold-events leaves fewer.",
                held,
            )
        if self._read and not self._target_seen and not self._trainer.model.events:
            if not self.passed:
                raise UsageError(self._no_target())
            log.warning("The events are held for their labels, but %s", self._no_target())

    def _warn_if_idle(self) -> None:
        """Warn of a job that rejects nothing, and yet learns nothing of use."""
        model, join = self._trainer.model, self._trainer.join
        if self._scored and self._read:
            self._scored.warn_of_absent()
        if join and join.settings.expired_label is not None and not model.events:
            log.warning(
                "Nothing is learned yet: with --expired-label, each event is learned when its hold ends, after "
                "--hold-for (%g s, by the events' times) or --hold-events (%d).",
                *(join.settings.hold_for, join.settings.hold_events),
            )
        elif model.events and len(model.labels) == 1:
            may_expire = join and not join.settings.delay
            hint = " If no label means the other class, name that with --expired-label." if may_expire else ""
            log.warning("Every label so far is %s, so the scores mean nothing.%s", quoted(model.labels[0]), hint)
        elif self._is_sparse_text and not (model.events or join):
            log.warning("No line so far has a label. A label stands first and has a space after it, as in `1 |a x:2`.")
        elif self._is_sparse_text and model.events and not (model.encoder.columns or len(model.encoder.vocabulary)):
            log.warning("No line so far has a feature. A word that touches a bar is a namespace: write `1 | x:2`.")

    def _no_target(self) -> str:
        target = self._roles.settings.target or ""
        hint = suggestion(target, self._names) or "."
        return f"no event has the --target {quoted(target)}{hint} They have: {listing(self._names)}"


def _requirements(trainer: Trainer) -> list[Requirement]:
    encoder, found = trainer.model.encoder, []
    if name := encoder.settings.id:
        found.append(Requirement(f"the --id {quoted(name)}", lambda delivery: ids_of(delivery.events) != 0))
    if trainer.unique:
        what = f"a value for --unique {quoted(','.join(trainer.unique.columns.names))}"
        found.append(Requirement(what, lambda delivery: np.any(np.asarray(delivery.fingerprints), axis=1)))
    if encoder.dense.given or len(encoder.vocabulary):
        found.append(Requirement.of_known_feature(encoder, "the --init-from model"))
    return found
