"""Stops a new job that is plainly wrong. Once a job has learned anything, no data stops it."""

import logging

from streamreg.engine.lines import describe_fault
from streamreg.engine.trainer import Outcome, Trainer
from streamreg.features.roles import NAMING_OPTIONS
from streamreg_connectors.errors import UsageError, listing, printable, quoted
from streamreg_connectors.options import suggestion
from streamreg_connectors.source import Batch

log = logging.getLogger(__name__)

TRIAL_EVENTS = 1000
_FIXES = {
    "target_not_a_number": "for class labels use --model logistic or --model softmax",
    "unknown_class": "check --classes",
    "label_out_of_range": "choose a --model whose range holds the labels",
}


class Probation:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._roles = trainer, trainer.model.encoder.roles
        self.passed = trainer.has_learned
        self._needed = [name for name in NAMING_OPTIONS if name != "target" or not trainer.join]
        self._rejected, self._read = 0, 0
        self._first_fault = ""
        self._names: list[str] = []
        self._target_seen = False
        self._checked: tuple[str, list[str]] | None = None

    def check_columns(self, batch: Batch) -> None:
        names = batch.columns.schema.names
        if not self.passed and len(batch):
            if self._roles.settings.target is None and "target" not in batch.roles:
                raise UsageError(f"name the column to predict with --target; the columns are {listing(names)}")
            self._target_seen |= "target" in self._roles.layout(names, batch.roles).roles
            self._names = names or self._names
        where = printable(str(batch.origin.get("file", "the source")))
        if batch.has_header and (where, names) != self._checked:
            self._checked = (where, names)
            try:
                self._roles.check_header(names, where, only=self._needed)
            except UsageError as error:
                if not self.passed:
                    raise
                log.warning("%s", error)

    def check_labels(self, batch: Batch) -> None:
        """A source of labels needs only the id and the target."""
        if batch.has_header and not self._trainer.model.events:
            where = printable(str(batch.origin.get("file", "--labels")))
            self._roles.check_header(batch.columns.schema.names, where, only=("id", "target"))

    def check_outcome(self, batch: Batch, outcome: Outcome) -> None:
        if self.passed:
            return
        faults = [fault for fault in outcome.faults if fault.row < outcome.first_learned]
        if faults and not self._first_fault:
            fix = _FIXES.get(faults[0].reason, "`streamreg peek` shows how the source is read")
            self._first_fault = f"{describe_fault(batch, faults[0])}; {fix}"
        self._rejected += len(faults)
        if self._rejected >= TRIAL_EVENTS:
            raise UsageError(
                f"nothing was learned, and {TRIAL_EVENTS} events were rejected. The first: {self._first_fault}"
            )
        self.passed = outcome.first_learned < len(batch)
        before, self._read = self._read, self._read + len(batch)
        if not self.passed and not self._target_seen and before < TRIAL_EVENTS <= self._read:
            log.warning("Nothing is being learned: %s", self._no_target())

    def check_end(self) -> None:
        """The source has ended."""
        if not self.passed and self._rejected:
            raise UsageError(
                f"nothing was learned, and {self._rejected} events were rejected. The first: {self._first_fault}"
            )
        if not self.passed and self._read and not self._target_seen:
            raise UsageError(self._no_target())

    def _no_target(self) -> str:
        target = self._roles.settings.target or ""
        hint = suggestion(target, self._names) or "."
        return f"no event has the --target {quoted(target)}{hint} They have: {listing(self._names)}"
