"""Reads the columns of `--segment` and `--baseline`, beside the model's own reading, which they never change."""

import logging
import math
from typing import NamedTuple

import numpy as np

from streamreg.features.read.columns import Identifiers, as_numbers, as_text, holds_numbers, read_names
from streamreg.features.roles import Roles, fold
from streamreg.features.shape.named import NamedColumns, single_values, text_of
from streamreg.metrics.settings import MetricSettings
from streamreg_base.cells import read_cells
from streamreg_base.errors import UsageError, quoted
from streamreg_base.rows import MAX_MAGNITUDE, Floats, Integers
from streamreg_connectors.source import Batch, Reading

log = logging.getLogger(__name__)


class ScoreCells(NamedTuple):
    """Each has a row for each record."""

    segments: list[Identifiers]
    baseline: Floats | None
    """NaN where there is no number."""
    origins: Integers | None = None
    """Once labels are merged with the events, each merged row's record, or -1 for a label."""

    def rows_of(self, index: Integers) -> tuple[slice | Integers, Integers]:
        """The steps of an encoded batch that predict an event for the first time, and their records."""
        rows = index if self.origins is None else np.where(index >= 0, self.origins[index], -1)
        steps = slice(None) if rows.min(initial=0) >= 0 else np.flatnonzero(rows >= 0)
        return steps, rows[steps]


class ScoreColumns:
    """`read` is safe on any thread."""

    def __init__(self, settings: MetricSettings, roles: Roles) -> None:
        self._features, self._classifies, baseline = roles.settings, roles.classifies, settings.baseline
        if baseline is not None and fold(baseline) == fold(roles.settings.target or ""):
            raise UsageError(f"{quoted(baseline)} is both --target and --baseline; name another column for one")
        span = next((own for own in roles.settings.spans if fold(own.name) == fold(baseline or "")), None)
        self.lookback = span.name if span else None
        """The feature of `--lag` or `--rolling` that is the baseline, if one is. No record has it."""
        self.looks_back_at_target = span is not None and roles.is_target(span.column)
        self.segment = NamedColumns("--segment", settings.segment)
        self.baseline = NamedColumns("--baseline", () if baseline is None or self.lookback else (baseline,))
        self._names = [(own.option, name) for own in (self.segment, self.baseline) for name in own.names]
        self._unseen = set(range(len(self._names)))

    def added_to(self, reading: Reading) -> Reading:
        return self.segment.added_to(self.baseline.added_to(reading, as_text=False))

    def check_header(self, header: list[str], where: str) -> None:
        self.segment.check_header(header, where)
        self.baseline.check_header(header, where)

    def read(self, batch: Batch) -> ScoreCells:
        segments = [read_names(text_of(batch, name)) for name in self.segment.names]
        return ScoreCells(segments, self._numbers(batch, self.baseline.names[0]) if self.baseline.names else None)

    def note_values(self, cells: ScoreCells) -> None:
        """For `warn_of_absent`. Without a header, nothing else would show that a name is misspelt."""
        if self._unseen:
            present = [bool(own.keys.any()) for own in cells.segments]
            if (numbers := cells.baseline) is not None:
                usable = (numbers >= 0) & (numbers <= 1) if self._classifies else ~np.isnan(numbers)
                present.append(bool(usable.any()))
            self._unseen -= {at for at, has_any in enumerate(present) if has_any}

    def warn_of_absent(self) -> None:
        for option, name in (self._names[at] for at in sorted(self._unseen)):
            wanted = "value" if option != self.baseline.option else "probability" if self._classifies else "number"
            log.warning("No event so far has a %s in %s, which %s names.", wanted, quoted(name), option)
        self._unseen.clear()

    def _numbers(self, batch: Batch, name: str) -> Floats:
        column, features = single_values(batch, name), self._features
        if holds_numbers(column.type):
            numbers = as_numbers(column, features.missing)
        else:
            numbers = read_cells(as_text(column), features.missing, mark=features.decimal_mark).numbers[:, 0]
        return np.where(np.abs(numbers) <= MAX_MAGNITUDE, numbers, math.nan)
