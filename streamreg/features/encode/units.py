"""Names the columns whose units are a problem: amounts that mix them, and numbers that they turn into categories.

It changes no reading.
"""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from streamreg.features.encode.column_types import ColumnTypes, first_measure, is_measure, warn_of_measure
from streamreg.features.encode.vocabulary import Vocabulary
from streamreg.features.read.events import Events
from streamreg.features.read.terms import CROSS_GROUP, GROUPS
from streamreg.features.roles import MAX_COLUMNS, PLAIN, SPARSE, Roles
from streamreg_base.errors import quoted
from streamreg_base.rows import Floats

log = logging.getLogger(__name__)

MAX_NAMED = 50
FIRST_CATEGORIES, _MAX_CATEGORIES = 100, 10_000
"""So many different words are looked at, of a column and in all."""
_PLAIN_NUMBERS = "plain numbers"
"""In place of a cell that came before a restart."""
_NUMBER = re.compile(r"\d[\d.,]*")


class UnitWatch:
    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self.units: dict[str, dict[str, str]] = {}
        """For each column that has had a number other than 0, a cell with each of its units. A plain number has ""."""
        self.among_percentages: set[str] = set()
        """The columns in which a plain number would be news."""
        self.revision = 0
        """Rises when `among_percentages` changes."""
        self._plain, self._named = set[str](), set[str]()
        self._slots, self._by_group = 0, np.zeros(GROUPS, np.int64)
        self._words: dict[str, list[str]] = {}

    def observe(self, events: Events) -> None:
        for name, units in events.units.items():
            self._add(name, units)
        self._note_plain(events, events.names, events.numbers)
        if isinstance(events.targets, np.ndarray):
            self._note_plain(events, [self._roles.settings.target or "y"], events.targets[:, None])
        for names, _, which, values in events.entries:
            if self._may_be_news(names):
                largest = np.zeros((1, len(names)))
                np.maximum.at(largest[0], which, np.abs(values))
                self._note_plain(events, names, largest)

    def observe_terms(self, vocabulary: Vocabulary, types: ColumnTypes, numeric: Collection[str]) -> None:
        """Look at the categories that are new since the last call. `ColumnTypes` knows only a column's first words."""
        first, self._slots = self._slots, len(vocabulary)
        if first >= self._slots or self._by_group.sum() >= _MAX_CATEGORIES:
            return
        groups, slots, grown = vocabulary.arrays.groups[first : self._slots], [], set()
        for at in np.flatnonzero((groups > CROSS_GROUP) & (self._by_group[groups] < FIRST_CATEGORIES)).tolist():
            if self._by_group[groups[at]] < FIRST_CATEGORIES:
                self._by_group[groups[at]] += 1
                slots.append(first + at)
        for term in vocabulary.names(np.array(slots, np.int64)):
            name, _, word = term.partition("=")
            self._words.setdefault(name, []).append(word)
            grown |= {name} if is_measure(word) else set()
        for name in sorted(grown - self._named - types.categorical):
            is_open = self._roles.kind(name) in (PLAIN, SPARSE) and name not in numeric
            common = common_measure(self._words[name])
            if common and is_open and not first_measure(types.of(name).words) and self._may_name(name):
                warn_of_measure(name, common)

    def state(self) -> list[tuple[str, list[str]]]:
        """The columns' units. Plain numbers are left out, since single Python calls do not report them."""
        return sorted((name, sorted(filter(None, units))) for name, units in self.units.items() if any(units))

    def restore(self, state: Sequence[tuple[str, Sequence[str]]], numeric: Iterable[str]) -> None:
        """Add to what is known, with no warning. Those `numeric` columns that have had no unit had plain numbers."""
        for name, units in state:
            self._add(name, {unit: unit for unit in units}, warns=False)
        for name in itertools.filterfalse(self.units.__contains__, numeric):
            self._plain.add(name)
            self._add(name, {"": _PLAIN_NUMBERS})

    def merge(self, states: Sequence[Sequence[tuple[str, Sequence[str]]]]) -> None:
        """Each worker may have met just one of a column's units."""
        for name, units in itertools.chain(*states):
            self._add(name, {unit: unit for unit in units})

    def _may_be_news(self, names: Sequence[str]) -> bool:
        is_full = len(self._plain) >= MAX_COLUMNS and not self.among_percentages
        return not (is_full or self._plain.issuperset(names))

    def _note_plain(self, events: Events, names: Sequence[str], numbers: Floats) -> None:
        if not self._may_be_news(names):
            return
        new = [at for at, name in enumerate(names) if name not in self._plain and name not in events.units]
        for at in new:
            has_room = len(self._plain) < MAX_COLUMNS or names[at] in self.units
            if has_room and len(rows := np.flatnonzero(np.abs(numbers[:, at]) > 0)):
                self._plain.add(names[at])
                self._add(names[at], {"": f"{numbers[rows[0], at]:g}"})

    def _add(self, name: str, units: dict[str, str], warns: bool = True) -> None:
        known = self.units.get(name, {})
        if units.keys() <= known.keys() or (not known and len(self.units) >= 2 * MAX_COLUMNS):
            return
        self.units[name] = known | {unit: cell for unit, cell in units.items() if unit not in known}
        cells = clash(self.units[name])
        if "%" in self.units[name]:
            (self.among_percentages.discard if cells else self.among_percentages.add)(name)
            self.revision += 1
        if cells and warns and not clash(known) and self._may_name(name):
            log.warning(
                "Column %s has both %s and %s. Units are dropped and nothing is converted, so these are read as "
                "if they had the same. Write the column in one unit, or convert it with --derive.",
                *(cell if cell == _PLAIN_NUMBERS else quoted(cell) for cell in (name, *cells)),
            )

    def _may_name(self, name: str) -> bool:
        if may_name := len(self._named) < MAX_NAMED:
            self._named.add(name)
        return may_name


def clash(cells: dict[str, str]) -> list[str]:
    """Two cells that are not in the same unit, if any. Plain numbers go well with one currency."""
    found = [cell for unit, cell in cells.items() if unit or "%" in cells]
    return found[:2] if len(found) > 1 else []


def common_measure(words: Sequence[str]) -> str | None:
    """One of these different words, if a quarter of them are numbers with the same unknown unit.

    Among many ids, a few always look like that.
    """
    measures = {word: _NUMBER.sub("0", word) for word in words if is_measure(word)}
    counts = Counter(measures.values())
    return next((word for word, unit in measures.items() if counts[unit] >= max(len(words) / 4, 2)), None)
