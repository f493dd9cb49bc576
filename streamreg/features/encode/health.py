"""Counts, for each numeric column, the events that lack it and those that have a word in it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamreg.features.encode.column_types import first_open_amount
from streamreg.features.read.columns import Identifiers
from streamreg.features.read.events import Events
from streamreg.features.read.terms import FAMILY
from streamreg_base.arrays import to_arrow, to_strings
from streamreg_base.cells import WORD, read_cells
from streamreg_base.errors import quoted
from streamreg_base.measures import Measure
from streamreg_base.rows import Floats, Integers

log = logging.getLogger(__name__)

MAX_SERIES = 50
"""Only the worst columns are shown in metrics, and only the first are named in the log."""


def stray_column(prefix: str, places: Mapping[str, int]) -> int:
    """The numeric column in which a term of this family is a stray word, or -1."""
    return places.get(prefix[:-1], -1) if prefix.endswith("=") else -1


class Health:
    def __init__(self) -> None:
        self.missing = np.zeros(0, np.int64)
        """For each column, the events without it since it first appeared. `strays` are those with a word in it."""
        self.strays = np.zeros(0, np.int64)
        self._unsettled, self._with_strays = set[str](), set[str]()
        self._has_missing_label = False

    def count_missing(self, numbers: Floats, labels: int) -> None:
        """So many of the rows are late `labels`, which have no numbers and are not counted."""
        self.widen(numbers.shape[1])
        missing = np.isnan(numbers)
        if np.count_nonzero(missing) > labels * numbers.shape[1]:
            self.missing[: numbers.shape[1]] += missing.sum(axis=0) - labels

    def count_strays(self, events: Events, index: Integers, places: Mapping[str, int], births: list[int]) -> None:
        """`births` gives, for each of the newest columns, the position in `index` of its first event."""
        terms = events.terms
        if not len(terms.keys):
            return
        columns = np.array([stray_column(prefix, places) for prefix in terms.families.prefixes])
        if columns.max() < 0:
            return
        self.widen(len(places))
        found = np.flatnonzero(columns[terms.spans[:, FAMILY]] >= 0)
        steps = np.full(len(events), -1)
        steps[index] = np.arange(len(index))
        since = np.pad(np.array(births, np.int64), (len(places) - len(births), 0))
        own = columns[terms.spans[found, FAMILY]]
        counted = steps[np.searchsorted(terms.starts, found, side="right") - 1] >= since[own]
        for column, first, count in zip(*np.unique(own[counted], True, return_counts=True), strict=True):
            if not self.strays[column] and np.count_nonzero(self.strays) < MAX_SERIES:
                prefix = terms.families.prefixes[terms.spans[term := found[counted][first], FAMILY]]
                self.note_stray(prefix[:-1], terms.name(term).removeprefix(prefix))
            self.strays[column] += count

    def note_stray(self, column: str, word: str) -> None:
        if column not in self._with_strays and len(self._with_strays) < MAX_SERIES:
            self._with_strays.add(column)
            log.warning(
                "Column %s has the word %s among its numbers%s. The number is then missing, and the word is a "
                "category. If that is not meant, see --missing and --categorical.",
                quoted(column),
                quoted(word),
                ", as its decimal mark is not known without --commas" if first_open_amount([word]) else "",
            )

    def note_missing_labels(self, labels: Identifiers, markers: tuple[str, ...]) -> None:
        """Warn once if a label such as NA, which may mean North America, is read as missing without `--missing`."""
        if self._has_missing_label or labels.keys.all():
            return
        rows = np.flatnonzero((labels.keys == 0) & (np.diff(labels.texts.offsets) > 0))
        cells = to_strings(*labels.texts).take(to_arrow(rows))
        is_word = read_cells(cells, (*markers, "nan", "-nan"), declared=True).kinds[:, 0] == WORD
        for row in rows[is_word][:1].tolist():
            self._has_missing_label = True
            log.warning(
                "The label %s is read as missing, so its events are not learned. If it is a class, name all the "
                "classes with --classes; if not, --missing ends this warning.",
                quoted(labels.spelling(row)),
            )

    def note_unsettled(self, columns: list[str]) -> None:
        for column in columns:
            if column not in self._unsettled and len(self._unsettled) < MAX_SERIES:
                self._unsettled.add(column)
                log.warning(
                    "Column %s has dates whose day and month are never guessed, so it gives no weekday or month. "
                    "Add --date-order dmy or --date-order mdy.",
                    quoted(column),
                )

    def widen(self, columns: int) -> None:
        if (more := columns - len(self.missing)) > 0:
            self.missing, self.strays = np.pad(self.missing, (0, more)), np.pad(self.strays, (0, more))

    def measures(self, places: Mapping[str, int], inputs: list[str]) -> Iterator[Measure]:
        columns = np.array([places[name] for name in inputs], np.int64)
        for name, counts, least, text in (
            ("missing_total", self.missing, 0, "Events without a number in a column, for the columns that lack most."),
            ("stray_words_total", self.strays, 1, "Words in a numeric column, for the columns that have most."),
        ):
            for at in np.argsort(-counts[columns], kind="stable")[:MAX_SERIES].tolist():
                if (count := int(counts[columns[at]])) >= least:
                    yield Measure(name, text, count, (("column", inputs[at]),))

    def state(self) -> dict[str, Any]:
        return {"missing": self.missing, "strays": self.strays}

    def restore(self, state: dict[str, Any]) -> None:
        self.missing, self.strays = state["missing"].copy(), state["strays"].copy()

    def merge(self, states: Sequence[dict[str, Any]], places: Sequence[Integers], columns: int) -> None:
        """`places` has the number here of each worker's columns."""
        before = {name: counts.copy() for name, counts in self.state().items()}
        self.widen(columns)
        for name, total in self.state().items():
            for state, own in zip(states, places, strict=True):
                total[own[: len(state[name])]] += state[name]
                total[: len(before[name])] -= before[name]
