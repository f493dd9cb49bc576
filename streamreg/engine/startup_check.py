"""Stops a new job that is plainly wrong. Once a job has learned anything, no data stops it."""

import logging

from streamreg.engine.lines import describe_fault
from streamreg.engine.trainer import Outcome, Trainer
from streamreg.features.roles import NAMING_OPTIONS
from streamreg_base.errors import UsageError, listing, printable, quoted
from streamreg_base.options import suggestion
from streamreg_connectors.source import Batch

log = logging.getLogger(__name__)

TRIAL_EVENTS = 1000
_FIXES = {
    "target_not_a_number": "for class labels use --model logistic or --model softmax",
    "unknown_class": "check --classes",
    "label_out_of_range": "choose a --model whose range holds the labels",
}


class _Rejections:
    """Those of one source, before any of its records was of use."""

    def __init__(self, kind: str) -> None:
        self._kind, self._count, self._first = kind, 0, ""
        self.excused = False

    def add(self, batch: Batch, outcome: Outcome) -> None:
        faults = [] if self.excused else [fault for fault in outcome.faults if fault.row < outcome.first_learned]
        if faults and not self._first:
            fix = _FIXES.get(faults[0].reason, "`streamreg peek` shows how the source is read")
            self._first = f"{describe_fault(batch, faults[0])}; {fix}"
        self._count += len(faults)
        self.refuse_at(TRIAL_EVENTS)
        self.excused |= outcome.first_learned < len(batch)

    def refuse_at(self, limit: int) -> None:
        if self._count >= limit and not self.excused:
            count = min(self._count, TRIAL_EVENTS)
            raise UsageError(f"nothing was learned, and {count} {self._kind} were rejected. The first: {self._first}")


class StartupCheck:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._roles = trainer, trainer.model.encoder.roles
        self.passed = trainer.has_learned
        self._needed = [name for name in NAMING_OPTIONS if name != "target" or not trainer.join]
        self._events, self._labels, self._read = _Rejections("events"), _Rejections("labels"), 0
        self._names: list[str] = []
        self._target_seen = False
        self._checked: tuple[str, list[str]] | None = None

    def check_columns(self, batch: Batch) -> None:
        names = batch.columns.schema.names
        if not self._trainer.model.events and len(batch):
            if self._roles.settings.target is None and "target" not in batch.roles:
                raise UsageError(f"name the column to predict with --target; the columns are {listing(names)}")
            self._target_seen |= "target" in self._roles.layout(names, batch.roles).roles
            self._names = names or self._names
        if not batch.has_header:
            return
        where = str(batch.origin.get("file", "the source"))
        if (where, names) != self._checked:
            self._checked = (where, names)
            try:
                self._roles.check_header(names, printable(where), only=self._needed)
            except UsageError as error:
                if not self.passed:
                    raise
                log.warning("%s", error)

    def check_label_columns(self, batch: Batch) -> None:
        """A source of labels needs only the id and the target."""
        if batch.has_header and not self._trainer.model.events:
            where = printable(str(batch.origin.get("file", "--labels")))
            self._roles.check_header(batch.columns.schema.names, where, only=("id", "target"))

    def check_label_outcome(self, batch: Batch, outcome: Outcome) -> None:
        self._target_seen = True
        if not self._trainer.model.events:
            self._labels.add(batch, outcome)

    def check_outcome(self, batch: Batch, outcome: Outcome) -> None:
        if not self.passed:
            self._events.add(batch, outcome)
            self.passed = self._events.excused
        before, self._read = self._read, self._read + len(batch)
        if before < TRIAL_EVENTS <= self._read and not (self.passed or self._target_seen):
            log.warning("Nothing is being learned: %s", self._no_target())
        if before < TRIAL_EVENTS <= self._read:
            self._warn_if_idle()

    def check_end(self) -> None:
        """The source has ended."""
        if not self.passed:
            self._events.refuse_at(1)
        self._labels.refuse_at(1)
        self._warn_if_idle()
        if self._read and not self._target_seen and not self._trainer.model.events:
            if not self.passed:
                raise UsageError(self._no_target())
            log.warning("The events are held for their labels, but %s", self._no_target())

    def _warn_if_idle(self) -> None:
        """Of jobs that run without a fault and yet can tell nothing."""
        model, join = self._trainer.model, self._trainer.join
        if join and join.settings.expired_label is not None and not model.events:
            log.warning(
                "Nothing is learned yet: with --expired-label, each event is learned when its hold ends, after "
                "--hold-for (%g s, by the events' times) or --hold-events (%d).",
                *(join.settings.hold_for, join.settings.hold_events),
            )
        elif model.events and len(model.labels) == 1:
            hint = " If no label means the other class, name that with --expired-label." if join else ""
            log.warning("Every label so far is %s, so the scores mean nothing.%s", quoted(model.labels[0]), hint)

    def _no_target(self) -> str:
        target = self._roles.settings.target or ""
        hint = suggestion(target, self._names) or "."
        return f"no event has the --target {quoted(target)}{hint} They have: {listing(self._names)}"
