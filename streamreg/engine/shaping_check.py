"""Tells of an `--unwrap`, a `--where` or a `--derive` that does not fit a source's first records."""

import logging
from typing import TYPE_CHECKING

import numpy as np

from streamreg.engine.lines import describe_file, describe_place
from streamreg.engine.records import sound_rows
from streamreg_base.errors import UsageError, listing, quoted

if TYPE_CHECKING:
    from streamreg.features.shape.report import Shaped
    from streamreg.features.shape.shaper import Shaper

log = logging.getLogger(__name__)

TRIAL_RECORDS = 1000


class ShapingCheck:
    def __init__(self, shaper: "Shaper", refuses: bool) -> None:
        """It raises if it `refuses`. Otherwise it only warns, as for options that have worked before."""
        self._shaper, self.refuses = shaper, refuses
        self._read = self._filtered = self._without_event = 0
        self._has_event = self._is_judged = False
        self._seen: set[str] = set()
        self._names: dict[str, None] = {}
        self._failed: set[str] = set()
        self._header: list[str] = []
        if shaper.learning and shaper.stand_ins and shaper.shaping.prefix == "--":
            log.info(
                "A role is derived from %s, so that is no feature unless an option names it.", listing(shaper.stand_ins)
            )

    def check(self, shaped: "Shaped") -> None:
        records = shaped.records
        if records.has_header and self._header != (header := records.columns.schema.names):
            self._header = header
            try:
                self._shaper.check_header(shaped, describe_file(records))
            except UsageError as error:
                self._complain(str(error))
        for formula in self._shaper.formulas:
            if formula.label in shaped.failed and formula.label not in self._failed:
                self._failed.add(formula.label)
                place = describe_place(records, int(shaped.failed[formula.label][0]))
                outcome = "get a missing value" if formula.name else "are filtered"
                log.warning("%s fails on %s. Such records %s, and are counted.", formula.option, place, outcome)
        if not self._is_judged:
            self._count(shaped, min(len(records), TRIAL_RECORDS - self._read))
        self._has_event |= len(shaped.batch) > len(shaped.batch.faults)

    def check_end(self, needs_events: bool) -> None:
        self._judge()
        if needs_events and self._filtered and not self._has_event and self.refuses:
            raise UsageError(f"{self._shaper.formulas[-1].option} holds for no record; `streamreg peek` shows them")

    def _count(self, shaped: "Shaped", count: int) -> None:
        """Only the first `count` records count, so that the batch size has no say."""
        kept = int(shaped.kept.searchsorted(count))
        self._read, self._filtered = self._read + count, self._filtered + count - kept
        self._without_event += sum(row < count for row in shaped.without_event)
        self._has_event |= bool(np.any(sound_rows(len(shaped.batch), list(shaped.batch.faults))[:kept]))
        self._seen.update(name for name, row in shaped.first_rows.items() if row < count or shaped.records.has_header)
        self._names |= dict.fromkeys(shaped.names)
        if self._read >= TRIAL_RECORDS:
            self._judge()

    def _judge(self) -> None:
        if self._is_judged or not self._read:
            return
        self._is_judged, shaping, names = True, self._shaper.shaping, list(self._names)
        first, have = f"none of the first {self._read} records", "`streamreg peek` shows what they have."
        if self._without_event and not self._has_event:
            self._complain(f"{first} has an event at {shaping.prefix}unwrap {quoted(shaping.unwrap)}. {have}")
        are_labels = shaping.prefix != "--"  # In a topic of events and labels, the first label may come late.
        for need in self._shaper.needs:
            if need.column not in self._seen and self._shaper.is_required(need, self._names):
                hint = need.hint(names)
                problem = f"{first} has {quoted(need.column)}, which {need.formula.option} reads{hint} {have}"
                self._complain(problem, is_fatal=not (need.formula.name or self._has_event or are_labels))
        if self._filtered and not self._has_event:
            self._complain(f"{first} passes {self._shaper.formulas[-1].option}.", is_fatal=False)

    def _complain(self, problem: str, is_fatal: bool = True) -> None:
        if self.refuses and is_fatal:
            raise UsageError(problem)
        log.warning("%s", problem.replace("none", "None", 1) if problem.startswith("none") else problem)


def shaping_check(shaper: "Shaper | None", refuses: bool) -> ShapingCheck | None:
    return ShapingCheck(shaper, refuses) if shaper else None
