"""Bins and crosses: those that the options name, and those that `--expand` chooses as events come."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.features.bins import Edges, bin_names, next_edges
from streamreg.features.crossing import MAX_FACTORS, Derivations, expand_rows
from streamreg.features.dense import DenseColumns
from streamreg.features.hashing import finish
from streamreg.features.interactions import Choice, Field, choose_crosses
from streamreg.features.products import Factor
from streamreg.features.roles import TEXT, Roles, matches
from streamreg.features.sample import Sample
from streamreg.features.settings import MAX_CROSSES
from streamreg.features.terms import Families, Terms, families_of, join_families
from streamreg.kernels.rows import Floats, Integers

MAX_BINNED = 128
"""The columns that `--expand` looks at."""
_PIECE = 1 << 17
"""About this many terms are made at a time, so that they stay in the cache."""
_RAW_NUMBERS = 1
"""The owner of all numbers, since the product of two is a column."""

Rule = tuple[int, int, int]


class Tables(NamedTuple):
    derivations: Derivations
    families: Families
    rules: NDArray[np.uint64]
    columns: int
    """How many there were."""


class Expansion:
    def __init__(self, roles: Roles, dense: DenseColumns) -> None:
        self._roles, self._settings, self._dense = roles, roles.settings, dense
        self.sample = Sample()
        self.levels: dict[str, list[Edges]] = {}
        self.choice = Choice([], [], [])
        self._tables: Tables | None = None

    @property
    def until_review(self) -> int | None:
        """The events that may be learned before the next choice is made, if any is to be made."""
        return self.sample.until_review if self._settings.expand or self._settings.bins else None

    def expand(self, terms: Terms, numbers: Floats, index: Integers) -> Iterator[Terms]:
        """The terms of the rows `index`, whose numbers these are, some rows at a time."""
        if self._tables is None or self._tables.columns != len(self._dense.places):
            self._tables = self._make_tables()
        derivations, derived, rules, _ = self._tables
        families = join_families([terms.families, derived])
        own = _base_rules(
            terms.families.prefixes, self._settings.crosses, tuple(self.choice.fields), tuple(self.choice.pairs)
        )
        rules, factors = np.concatenate([own, rules]), np.empty((MAX_FACTORS, 4), np.uint64)
        room = _PIECE + int(np.diff(terms.starts).max(initial=0)) + len(derivations.table)
        piece, done = Terms.blank(len(index), room, terms.data, families), 0
        while done < len(index):
            count = expand_rows(*terms[:4], numbers[done:], index[done:], *derivations, rules, factors, *piece[:4])  # type: ignore[call-arg]
            end = piece.starts[count]
            yield Terms(piece.starts[: count + 1], piece.keys[:end], piece.values[:end], piece.spans[:end], *piece[4:])
            done += count

    def observe(self, terms: Terms, numbers: Floats, index: Integers, targets: Floats, admitted: Integers) -> None:
        """`admitted` are the places in `index` of the events that count."""
        due = self.until_review
        if due is None:
            return
        chosen, rows = self.sample.choose(len(admitted))
        if len(chosen):
            columns = [self._dense.places[name] for name in self._watched()]
            self.sample.put_numbers(rows, numbers[admitted[chosen]][:, columns], targets[admitted[chosen]])
            if self._settings.expand:
                self.sample.put_categories(rows, terms, index[admitted[chosen]], self._is_category)
        if len(admitted) == due:
            self._review()

    def state(self) -> dict[str, Any]:
        return {"sample": self.sample.state(), "levels": [*self.levels.items()], "choice": self.choice}

    def restore(self, state: dict[str, Any]) -> None:
        self.sample.restore(state["sample"])
        self.levels = {name: list(levels) for name, levels in state["levels"]}
        fields, pairs, products = state["choice"]
        self.choice = Choice([Field(*field) for field in fields], list(map(tuple, pairs)), list(map(tuple, products)))
        self._tables = None

    def _watched(self) -> list[str]:
        automatic = MAX_BINNED * self._settings.expand
        return [n for at, n in enumerate(self._dense.inputs) if at < automatic or matches(self._settings.bins, n)]

    def _is_category(self, prefix: str) -> bool:
        return prefix.endswith("=") and self._roles.kind(prefix[:-1]) != TEXT

    def _review(self) -> None:
        sample = self.sample
        columns = dict(zip(self._watched(), sample.numbers[: len(sample)].T, strict=False))
        for name, values in columns.items():
            if edges := next_edges(values, self.levels.get(name, [])):
                self.levels.setdefault(name, []).append(edges)
        if self._settings.expand:
            categories = dict(zip(sample.prefixes, sample.categories[: len(sample)].T, strict=True))
            products = choose_crosses(
                self.choice, columns, categories, self.levels, sample.targets[: len(sample)], self._roles.classifies
            )
            self._dense.add_products(products)
        self._tables = None

    def _make_tables(self) -> Tables:
        settings, places = self._settings, self._dense.places
        chosen = _chosen_rules(self.choice.fields, self.choice.pairs)
        table, bounds, names, rules = [], list[float](), list[str](), list[Rule]()
        for column, levels in self.levels.items():
            declared = _declared_rule(column, settings.crosses) if matches(settings.bins, column) else (0, 0)
            known = set[str]()
            for level, edges in enumerate(levels):
                table.append((places[column], len(bounds), len(edges), len(names)))
                own = chosen.get(Field(column, level), (0, 0))
                for name in bin_names(column, edges):  # A bin that a coarser level has too must not count twice.
                    names.append("" if name in known else name)
                    rules.append((declared[0] | own[0], declared[1] | own[1], _RAW_NUMBERS + 1 + places[column]))
                    known.add(name)
                bounds += edges
        factors = {
            Factor(column): rule
            for column in (self._dense.inputs if settings.cross else ())
            if any(rule := _declared_rule(column, settings.crosses)) and not matches(settings.bins, column)
        }
        for field, own in chosen.items():
            if field.centre is not None:
                declared = factors.get(factor := Factor(field.name, field.centre), (0, 0))
                factors[factor] = declared[0] | own[0], declared[1] | own[1]
        for factor, rule in factors.items():
            table.append((places[factor.column], len(bounds), 0, len(names)))
            bounds.append(factor.centre)
            names.append(factor.name)
            rules.append((*rule, _RAW_NUMBERS))
        families = families_of(names)
        keys = np.where([bool(name) for name in names], finish(families.seeds), np.uint64(0))  # type: ignore[arg-type]
        derivations = Derivations(np.array(table, np.int64).reshape(-1, 4), np.array(bounds, float), keys)
        return Tables(derivations, families, np.array(rules, np.uint64).reshape(-1, 3), len(places))


def _declared_rule(column: str, crosses: tuple[tuple[str, ...], ...]) -> tuple[int, int]:
    """Each `--cross` has a bit, which its first side wants and its second side is."""
    first, second = (sum(matches((sides[at],), column) << bit for bit, sides in enumerate(crosses)) for at in (0, 1))
    return second, first


def _chosen_rules(fields: Any, pairs: Any) -> dict[Field, tuple[int, int]]:
    """Each chosen field has a bit after those."""
    wants = [0] * len(fields)
    for first, second in pairs:
        wants[first] |= 1 << MAX_CROSSES + second
    return {field: (1 << MAX_CROSSES + at, wants[at]) for at, field in enumerate(fields)}


@functools.lru_cache(maxsize=8)
def _base_rules(prefixes: tuple[str, ...], crosses: Any, fields: Any, pairs: Any) -> NDArray[np.uint64]:
    chosen, rules = _chosen_rules(fields, pairs), []
    for prefix in prefixes:
        declared, own = _declared_rule(prefix.removesuffix("="), crosses), chosen.get(Field(prefix), (0, 0))
        rules.append((declared[0] | own[0], declared[1] | own[1], 0))
    return np.array(rules, np.uint64).reshape(-1, 3)
