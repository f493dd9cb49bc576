"""Tells `peek` what `--unwrap`, `--derive` and `--where` make of a source's first records."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streamreg.engine.lines import describe_place
from streamreg.engine.records import sound_rows
from streamreg.engine.shaping_check import ShapingCheck
from streamreg.features.read.columns import as_text
from streamreg.features.roles import ENVELOPE
from streamreg.features.shape.columns import find, split
from streamreg_base.arrays import to_arrow
from streamreg_base.errors import UsageError
from streamreg_base.rows import Integers
from streamreg_connectors.source import Batch

if TYPE_CHECKING:
    from streamreg.features.shape.shaper import Shaper

_EXAMPLES, _VALUE_LENGTH, _RECORD_LENGTH = 3, 40, 200


class StageReport:
    def __init__(self, shaper: "Shaper") -> None:
        self._shaper, self._check = shaper, ShapingCheck(shaper, refuses=True)
        self._filtered = self._without_event = 0
        self._stages: dict[str, dict[str, Any]] = {
            own.label: {"option": own.option, "failed": 0, "failures": [], "examples": []} for own in shaper.formulas
        }
        self.problems: list[str] = []
        """Why a run would stop."""

    def shape(self, records: Batch) -> Batch:
        shaped = self._shaper.shape(records)
        with self._noting_problem():
            self._check.check(shaped)
        self._filtered += shaped.filtered
        self._without_event += len(shaped.without_event)
        for formula in self._shaper.formulas:
            stage, failed = self._stages[formula.label], shaped.failed.get(formula.label, np.empty(0, np.int64))
            stage["failed"] += len(failed)
            stage["failures"] = (stage["failures"] + _records(records, failed))[:_EXAMPLES]
            if formula.name:
                examples = _values(shaped.batch, formula.name, formula.expression.columns)
            else:
                examples = _records(records, np.setdiff1d(np.arange(len(records)), shaped.kept))
            stage["examples"] = (stage["examples"] + examples)[:_EXAMPLES]
        return shaped.batch

    def report(self) -> dict[str, Any]:
        with self._noting_problem():
            self._check.check_end(needs_events=False)
        path, stages = self._shaper.shaping.unwrap, self._stages
        derived = [{"name": own.name, **stages[own.label]} for own in self._shaper.formulas if own.name]
        unwrap = {"path": path, "without_event": self._without_event} if path else None
        where = next((stages[own.label] for own in self._shaper.formulas if not own.name), None)
        return {"filtered": self._filtered, "unwrap": unwrap, "derived": derived, "where": where}

    @contextlib.contextmanager
    def _noting_problem(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self.problems = self.problems or [str(error)]


def _records(batch: Batch, rows: Integers) -> list[dict[str, str]]:
    return [
        {"where": describe_place(batch, row), "record": batch.raw(row)[:_RECORD_LENGTH].decode(errors="replace")}
        for row in rows[:_EXAMPLES].tolist()
    ]


def _values(batch: Batch, name: str, inputs: list[str]) -> list[dict[str, Any]]:
    """A derived column's first values, each with those that it came from. One that it replaced is gone."""
    rows, columns = np.flatnonzero(sound_rows(len(batch), list(batch.faults)))[:_EXAMPLES], split(batch.columns)

    def spelled(column: str) -> list[str | None]:
        found: list[str | None] = [None] * len(rows)
        for values in find(columns, (column, ENVELOPE + column), batch.has_header):
            if values is not None:
                for at, cell in enumerate(as_text(values.take(to_arrow(rows))).view(pa.binary()).to_pylist()):
                    found[at] = cell[:_VALUE_LENGTH].decode(errors="replace") if cell else found[at]
        return found

    sources = {column: spelled(column) for column in inputs if column != name}
    return [
        {"value": value, "from": {own: cells[at] for own, cells in sources.items()}}
        for at, value in enumerate(spelled(name))
    ]
