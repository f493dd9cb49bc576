"""Remembers the columns in which a cell that looks like a number is a category, and reads those cells so.

A batch is first read with each cell judged alone. This then corrects it, by what the format has declared of a column
and by the column's first values in earlier events.
"""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.read.categories import entry_terms
from streamreg.features.read.events import Events
from streamreg.features.read.plan import order_of
from streamreg.features.read.raw import RawColumns
from streamreg.features.read.terms import Terms, families_of, merge, starts_of
from streamreg.features.roles import PLAIN, SPARSE, Roles
from streamreg_base.amounts import needs_mark
from streamreg_base.arrays import strings, texts_of, to_arrow
from streamreg_base.cells import MISSING, NUMBER, WORD, ParsedCells, read_cells
from streamreg_base.compiled import compiled
from streamreg_base.errors import quoted
from streamreg_base.rows import MAX_MAGNITUDE, Floats, Integers

log = logging.getLogger(__name__)

ENOUGH = 8
"""So many words, and so many numbers, of a column are looked at."""
MAX_WATCHED = 1024
"""The most columns whose first values are kept. In any others, each cell is judged alone."""
HUGE = 1e20
"""Among words, a number this large is one of them, such as `Infinity` or `12e87`."""
_WORD_LENGTH = 40
_ZERO, _E = b"0e"
_HEX_WORD = re.compile(r"(?=.*\d)[0-9a-fA-F]{4,}")
_HEX_NUMBER = re.compile(r"[0-9eE]{4,}(\.0+)?")
_HEX_OVERFLOW = re.compile(r"(?=.{8})\d+[eE]\d+")
"""Out of range, this is an id such as `1234e567` even before any word has come: no program writes a number so."""
_CODE_WORD = re.compile(r"[0-9A-Z_-]{2,}|(?=.*\d)(?=.*[a-zA-Z])[\w-]+")
_CODE_NUMBER = re.compile(r"\d+([eE]\d+|k|bn|mn)")
_FIGURE = r"\d+(?:[.,'_ ]\d+)*"
_SIGN = r"(?:[A-Z]{0,2}[^\w\s#@/-]{1,3} ?|- ?|(?:[A-Z]{3}|usd|eur|gbp) )"
_CURRENCY = "RM|Rp|K[Ss]h|TL|Tk|AED|ARS|BDT|CLP|COP|EGP|IDR|ILS|KES|MYR|NGN|PHP|PKR|RON|RUB|SAR|THB|TRY|TWD|UAH|VND"
"""Some that are not read. Before a whole number, other letters are more likely a code's."""
_MEASURES = (
    rf"(?:{_CURRENCY})\.? ?(?!0\d){_FIGURE}",
    rf"(?![\da-fA-F]{{7,}}$){_SIGN}?{_FIGURE} ?[^\d\s]{{1,10}}(?:(?<=m|t)[23]| [a-z]{{1,3}})?",  # 5m, 9 sq ft, 70 m2
    rf"{_SIGN}{_FIGURE}|[A-Z][A-Za-z]{{0,2}}\.? ?\d+(?:[.,]\d+)+",  # <5, TRY 40, Rp 5.000
    r"(?:[\w.]+\(|-)?\d+\.\d+[^\d.\s]\S*",  # 1.5D+03, np.float64(1.5)
    r"(?:\d+ )?\d+/\d+|\d*[\u00bc-\u00be]|\d{1,3}(?:_\d{3})+|\d+[a-z]{1,3}(?: \d+[a-z]{1,3})+",  # 1/2, 1_000, 3h 40m
    r"(?=.*[^\D0-9])[\d\W]+",  # A date in other digits
)
_MEASURE = re.compile("|".join(_MEASURES))
"""A number with something that is not understood. It is only pointed out, so a false match changes no reading."""
_TIME_OF_DAY = re.compile(r"(?i)\d ?[ap]\.?m\.?$")

Mask = NDArray[np.bool_]


class FirstValues(NamedTuple):
    """A column's first few words, and a count of its first few numbers. They tell which of the two it holds."""

    words: tuple[str, ...] = ()
    numbers: int = 0

    @property
    def wants_words(self) -> bool:
        return len(self.words) < ENOUGH and self.numbers < ENOUGH

    @property
    def wants_numbers(self) -> bool:
        return bool(self.words) and self.numbers < ENOUGH

    @property
    def holds_words(self) -> bool:
        """One word over and over, such as `offline`, may yet be followed by numbers."""
        return len(self.words) > self.numbers or (len(self.words) == ENOUGH and len(set(self.words)) > 2)

    @property
    def holds_hex(self) -> bool:
        return 2 * sum(bool(_HEX_WORD.fullmatch(word)) for word in self.words) >= max(self.numbers, 1)

    @property
    def holds_codes(self) -> bool:
        """Such as `12A4` or `XK`, or hexadecimal ids."""
        codes = {word for word in self.words if _CODE_WORD.fullmatch(word)}
        return 2 * len(codes) >= max(self.numbers, 1) or self.holds_hex


class ColumnTypes:
    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self.categorical: frozenset[str] = frozenset()
        """Declared so by a format, as a pandas `Categorical` is. It then holds for every format."""
        self.first_values: dict[str, FirstValues] = {}
        self._events = 0
        """The events learned, counted up to `ENOUGH`."""
        self._early_numbers: dict[str, int] = {}
        """Each column's numbers in those events. For speed, later ones are counted only in columns with a word."""
        self.revision = 0
        """Rises when `categorical` or `first_values` changes."""

    @property
    def counts_all_numbers(self) -> bool:
        return self._events < ENOUGH

    def of(self, name: str) -> FirstValues:
        found = self.first_values.get(name)
        if found is None:
            is_full = len(self.first_values) >= MAX_WATCHED
            return FirstValues((), ENOUGH if is_full else self._early_numbers.get(name, 0))
        return found

    def resolve(self, events: Events, teaches: Mask | None) -> None:
        """Correct the events in place, once. The rows that `teach` add to what is known of their columns."""
        raw, events.raw = events.raw, None
        if raw is None:
            return
        if teaches is not None:
            teaches = teaches.copy()
            teaches[[fault.row for fault in events.faults]] = False
            if teaches.any() and not self.categorical.issuperset(raw.categorical):
                self.categorical, self.revision = self.categorical.union(raw.categorical), self.revision + 1
        early = np.zeros(len(events), np.bool_)
        if teaches is not None and self.counts_all_numbers:
            early[np.flatnonzero(teaches)[: ENOUGH - self._events]] = True
        numeric = {*events.names, *(name for entries in events.entries for name in entries.names)}
        if teaches is not None:
            self._watch(raw, teaches)
        overflowing = {name for name, _ in events.too_large}
        chosen = {name for name in self.categorical if raw.words.get(name, 0) < len(events)} | overflowing
        for name in self.first_values.keys() & {*numeric, *raw.words}:
            known = self.first_values[name]
            for_numbers = name in numeric and (known.wants_numbers or known.holds_words or known.holds_codes)
            if for_numbers or (name in raw.words and teaches is not None and known.wants_words):
                chosen.add(name)
        found = {}
        for name in sorted(chosen, key=order_of):
            if self._roles.kind(name) in (PLAIN, SPARSE):
                rows, text = raw.cells(name)
                known = self.of(name)
                if (
                    known.numbers >= ENOUGH
                    and name in events.names
                    and raw.is_plain(name)
                    and name not in self.categorical
                ):
                    numbers = events.numbers[:, events.names.index(name)]  # Nothing more is learned of the column.
                    places = np.flatnonzero(numbers == numbers)
                    places = _words_among(text, places, np.abs(numbers[places]), [known], np.zeros_like(places))
                else:
                    places = self._categories(name, rows, text, teaches, early)
                if len(places):
                    found[name] = rows[places], text.take(to_arrow(places))
        if early.any():
            self._count_early(events, early)
        if found:
            _make_categories(events, found)

    def copy(self) -> Self:
        twin = type(self)(self._roles)
        vars(twin).update(vars(self), first_values=dict(self.first_values))
        return twin

    def state(self) -> dict[str, Any]:
        return {
            "categorical": sorted(self.categorical),
            "first_values": sorted((name, *values) for name, values in self.first_values.items()),
            "events": self._events,
            "early_numbers": sorted(self._early_numbers.items()),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.categorical, self._events = frozenset(state["categorical"]), state["events"]
        self.first_values = {name: FirstValues(tuple(words), count) for name, words, count in state["first_values"]}
        self._early_numbers, self.revision = dict(state["early_numbers"]), self.revision + 1

    def merge(self, states: Sequence[dict[str, Any]]) -> None:
        """For each column it follows the worker that has seen most of it."""
        values = sorted(
            (own for state in states for own in state["first_values"]), key=lambda own: len(own[1]) + own[2]
        )
        categorical = {name for state in states for name in state["categorical"]}
        first_values = list({own[0]: own for own in values}.values())[-MAX_WATCHED:]
        longest = max(states, key=lambda state: state["events"])
        self.restore(longest | {"categorical": categorical, "first_values": first_values})

    def _read(self, text: pa.StringArray, declared: bool = False) -> ParsedCells:
        return read_cells(text, self._roles.settings.missing, declared, self._roles.settings.decimal_mark)

    def _watch(self, raw: RawColumns, teaches: Mask) -> None:
        """Start on the columns that have their first word, in the order of those words."""
        arrivals = []
        for name in raw.words.keys() - self.first_values.keys() if len(self.first_values) < MAX_WATCHED else ():
            if self.of(name).wants_words:
                rows, text = raw.cells(name)
                is_word = self._read(text).kinds[:, 0] == WORD
                arrivals += [(row, name) for row in rows[is_word & teaches[rows]][:1].tolist()]
        for _, name in sorted(arrivals)[: MAX_WATCHED - len(self.first_values)]:
            self.first_values[name] = self.of(name)

    def _categories(
        self, name: str, rows: Integers, text: pa.StringArray, teaches: Mask | None, early: Mask
    ) -> Integers:
        """The places of the cells that are categories, though they were not read as words."""
        cells = self._read(text)
        kinds, sizes = cells.kinds[:, 0], np.abs(cells.numbers[:, 0])
        steps, versions = [], [self.of(name)]
        if teaches is not None and name in self.first_values:
            steps = self._learn(name, text, kinds * teaches[rows], early[rows], versions)
        if name in self.categorical:
            return np.flatnonzero((kinds != WORD) & (self._read(text, declared=True).kinds[:, 0] != MISSING))
        places = np.flatnonzero(kinds == NUMBER)
        return _words_among(text, places, sizes[places], versions, np.searchsorted(steps, places))

    def _learn(
        self, name: str, text: pa.StringArray, kinds: NDArray[np.uint8], early: Mask, versions: list[FirstValues]
    ) -> list[int]:
        """Add the column's first values to `versions` after each cell that changes them, and return those places."""
        known, steps = versions[0], []
        words, numbers = np.flatnonzero(kinds == WORD)[:ENOUGH], np.flatnonzero(kinds == NUMBER)
        numbers = numbers if known.words else numbers[early[numbers] | (numbers > words[0])]
        spellings = dict(zip(words.tolist(), _spelled(text, words), strict=True))
        for place in sorted([*spellings, *numbers[:ENOUGH].tolist()]):
            if place in spellings and known.wants_words:
                known = known._replace(words=(*known.words, spellings[place][:_WORD_LENGTH]))
            elif place not in spellings and known.numbers < ENOUGH:
                known = known._replace(numbers=known.numbers + 1)
            else:
                continue
            steps.append(place)
            versions.append(known)
        if steps:
            self.first_values[name], self.revision = known, self.revision + 1
            if not known.words:  # The first events were all numbers, so it is not worth a place.
                del self.first_values[name]
            if name not in self.categorical:
                _warn_of_unread_numbers(name, versions[0].words, known.words)
        return steps

    def _count_early(self, events: Events, early: Mask) -> None:
        counts = dict(self._early_numbers)
        found = [(events.names, np.count_nonzero(~np.isnan(events.numbers[early]), axis=0))]
        found += [(entries.names, np.bincount(entries.which[early[entries.rows]])) for entries in events.entries]
        for names, own in found:
            for at in np.flatnonzero(own).tolist():
                counts[names[at]] = counts.get(names[at], 0) + int(own[at])
        self._early_numbers, self._events = counts, self._events + int(np.count_nonzero(early))


def first_open_amount(words: Iterable[str]) -> str | None:
    """The first that would be a number if its decimal mark were known."""
    words = [word for word in words if "," in word or "." in word]
    return next((word for word, found in zip(words, needs_mark(strings(words)), strict=True) if found), None)


def first_measure(words: Iterable[str]) -> str | None:
    """The first that holds a number which is not understood, if two do."""
    words = list(words)
    found = list(filter(is_measure, words))
    if len(found) == 1 and (prefix := found[0].rstrip("0123456789.,")):  # Beside `Nu7.50`, `Nu12` is one too.
        found = [word for word in words if word.rstrip("0123456789.,") == prefix != word]
    return found[0] if len(found) > 1 else None


def is_measure(word: str) -> bool:
    return bool(_MEASURE.fullmatch(word[:_WORD_LENGTH])) and not _TIME_OF_DAY.search(word)


def warn_of_measure(name: str, word: str) -> None:
    if not first_open_amount([word]):
        log.warning(
            "Column %s has %s, which is read as a category, since what stands with its digits is not understood. If "
            "it is a number, write it plainly or convert it with --derive; if not, name the column with --categorical.",
            quoted(name),
            quoted(word),
        )


def _warn_of_unread_numbers(name: str, before: tuple[str, ...], words: tuple[str, ...]) -> None:
    if (word := first_measure(words)) and not first_measure(before):
        warn_of_measure(name, word)
    if (word := first_open_amount(words)) and not first_open_amount(before):
        log.warning(
            "Column %s has %s, which is read as a category, since its decimal mark is not known. If it is a number, "
            "give --commas thousands or --commas decimal; if not, name the column with --categorical.",
            quoted(name),
            quoted(word),
        )


def _words_among(
    text: pa.StringArray, places: Integers, sizes: Floats, versions: list[FirstValues], before: Integers
) -> Integers:
    """Which of these numbers are words. `before` says which of `versions` was known of the column before each."""
    verdicts = np.array([(known.holds_words, known.holds_hex, known.holds_codes) for known in versions])
    among_words, among_hex, among_codes = verdicts[before].T
    is_word = among_words & (sizes >= HUGE)
    if among_hex.any():
        _mark_plain_hex(*texts_of(text), places, among_hex.copy(), is_word)
    doubts = (_HEX_NUMBER, among_hex), (_CODE_NUMBER, among_codes), (_HEX_OVERFLOW, sizes > MAX_MAGNITUDE)
    for pattern, applies in doubts:
        if (doubtful := applies & ~is_word).any():
            is_word[doubtful] = [bool(pattern.fullmatch(cell)) for cell in _spelled(text, places[doubtful])]
    return places[np.flatnonzero(is_word)]


@compiled
def _mark_plain_hex(
    data: NDArray[np.uint8], offsets: NDArray[np.int32], places: Integers, among_hex: Mask, is_word: Mask
) -> None:
    """A quick way to most that `_HEX_NUMBER` matches, as one id in twenty is written like a number."""
    for at in range(len(places)):
        start, end = offsets[places[at]], offsets[places[at] + 1]
        is_hex = among_hex[at] and end - start >= 4
        for byte in data[start:end]:
            is_hex &= (_ZERO <= byte <= _ZERO + 9) | (byte | 0x20 == _E)
        is_word[at] |= is_hex


def _spelled(text: pa.StringArray, places: Integers) -> list[str]:
    cells = text.take(to_arrow(places)).view(pa.binary()).to_pylist()
    return [cell.decode(errors="replace").strip() for cell in cells]


def _make_categories(events: Events, found: dict[str, tuple[Integers, pa.StringArray]]) -> None:
    """Put a term in place of each of these cells' numbers, and withdraw the faults that those numbers gave."""
    parts: list[Terms] = [events.terms]
    for name, (rows, text) in found.items():
        places, families = np.arange(len(rows)), families_of([f"{name}="])
        parts.append(entry_terms(text, places, np.zeros_like(places), families, starts_of(rows, len(events)))[0])
        if name in events.names:
            events.numbers[rows, events.names.index(name)] = np.nan
        for at, (names, own, which, values) in enumerate(events.entries):
            if name in names:
                kept = (which != names.index(name)) | ~np.isin(own, rows)
                events.entries[at] = events.entries[at]._replace(rows=own[kept], which=which[kept], values=values[kept])
    events.terms = merge(parts, len(events))
    if events.too_large:
        made = {name: set(rows.tolist()) for name, (rows, _) in found.items()}
        withdrawn = {fault for name, fault in events.too_large if fault.row in made.get(name, ())}
        events.faults = [fault for fault in events.faults if fault not in withdrawn]
