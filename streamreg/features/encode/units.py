"""Names the columns whose units are a problem: amounts that mix them, and numbers that they turn into categories.

It changes no reading, and stores nothing.
"""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence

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
_NUMBER = re.compile(r"\d[\d.,]*")


class UnitWatch:
    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self.units: dict[str, dict[str, str]] = {}
        """For each column that has had a number other than 0, a cell with each of its units, until two clash."""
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

    def _add(self, name: str, units: dict[str, str]) -> None:
        known = self.units.get(name, {})
        if units.keys() <= known.keys() or clash(known) or (not known and len(self.units) >= 2 * MAX_COLUMNS):
            return
        self.units[name] = known = known | {unit: cell for unit, cell in units.items() if unit not in known}
        if "%" in known:
            self.among_percentages.add(name)
            self.revision += 1
        if cells := clash(known):
            self.among_percentages.discard(name)
            if self._may_name(name):
                log.warning(
                    "Column %s has both %s and %s. Units are dropped and nothing is converted, so these are read as "
                    "if they had the same. Write the column in one unit, or convert it with --derive.",
                    *map(quoted, (name, *cells)),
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
