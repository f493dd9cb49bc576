"""Bins and crosses: those that the options name, and those that `--expand` chooses as events come."""

import logging
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.features.encode.dense import DenseColumns
from streamreg.features.expand.bins import levels_of
from streamreg.features.expand.choice import Choice, Field, column_of
from streamreg.features.expand.crossing import (
    IS,
    MAX_FACTORS,
    MOST_CROSSES,
    WANTS,
    expand_rows,
    scratch_space,
)
from streamreg.features.expand.late import LateLabels, match_labels
from streamreg.features.expand.products import Factor
from streamreg.features.expand.sample import FIRST_REVIEW, RUN, EventSample
from streamreg.features.expand.tables import Tables, family_rules, make_tables
from streamreg.features.read.columns import Identifiers
from streamreg.features.read.events import Accepted
from streamreg.features.read.terms import CROSS, FAMILY, TIMES, Terms, join_families
from streamreg.features.roles import PLAIN, TEXT, Roles, matches
from streamreg_base.rows import Floats, Integers

log = logging.getLogger(__name__)

MAX_BINNED = 128
"""The most numeric columns that `--expand` looks at."""
_PIECE = 1 << 20
"""About this many terms at most are made at a time."""


class Expansion:
    def __init__(self, roles: Roles, dense: DenseColumns, link: str) -> None:
        self._roles, self._settings, self._dense, self._link = roles, roles.settings, dense, link
        self.sample = EventSample()
        self._first_watched = int(roles.settings.offset is not None)
        """Where the columns begin among the sample's numbers: after the offset, if there is one."""
        self.choice = Choice()
        self._late = LateLabels.empty() if roles.settings.expand and roles.settings.id is not None else None
        self.is_due = False
        """Whether `review` has work to do before another event is learned."""
        self.may_choose = True
        """False in a worker, which only adds to the sample."""
        self._tables: Tables | None = None
        self.uncrossed = 0
        """The events so far that had more terms than are crossed. It is not stored."""

    @property
    def until_review(self) -> int | None:
        """The events that may be learned before the next choice is made, if any is to be made."""
        return self.sample.until_review if self._settings.expand or self._settings.bins else None

    def expand(self, terms: Terms, numbers: Floats, index: Integers) -> Iterator[Terms]:
        """The expanded terms of the rows `index`, some rows at a time. `numbers` holds just those rows."""
        derivations, derived, rules, *_ = self.tables()
        families = join_families([terms.families, derived])
        own = self.rules_of(terms.families.prefixes)
        rules, factors = np.concatenate([own, rules]), scratch_space()
        most = int(np.diff(terms.starts).max(initial=0)) + len(derivations.table)
        room, done = min(_PIECE, MOST_CROSSES + 8 * len(index) * most) + most, 0
        while done < len(index):
            piece = Terms.blank(len(index) - done, room, terms.data, families)
            arguments = terms.arrays, numbers[done:], index[done:], derivations, len(own), rules, factors
            count = expand_rows(*arguments, piece.arrays)
            end = piece.starts[count]
            made = Terms(piece.starts[: count + 1], piece.keys[:end], piece.values[:end], piece.spans[:end], *piece[4:])
            if most > MAX_FACTORS:
                self._count_uncrossed(made, rules)
            yield made
            done += count

    def _count_uncrossed(self, terms: Terms, rules: NDArray[np.uint64]) -> None:
        families = terms.spans[:, FAMILY]
        factors = np.flatnonzero(families != CROSS)
        factors = factors[(rules[:, IS] | rules[:, WANTS])[families[factors]] != 0]
        count = int(np.count_nonzero(np.diff(np.searchsorted(factors, terms.starts)) > MAX_FACTORS))
        if count and not self.uncrossed:
            log.warning("An event has more than %d terms to cross. Any past that many are not crossed.", MAX_FACTORS)
        self.uncrossed += count

    def observe(
        self, terms: Terms, numbers: Floats, accepted: Accepted, ids: Identifiers | None, offsets: Floats | None
    ) -> None:
        """Add events that are about to be learned to the sample. They must not go past the next review."""
        due, admitted = self.until_review, np.flatnonzero(accepted.admits)
        if due is None:
            return
        chosen, rows = self.sample.choose(len(admitted))
        chosen, self.is_due = admitted[chosen], len(admitted) == due
        if len(chosen):
            watched = numbers[chosen][:, [self._dense.places[name] for name in self._watched()]]
            if offsets is not None:
                watched = np.column_stack([offsets[accepted.rows[chosen]], watched])
            self.sample.put_numbers(rows, watched, accepted.targets[chosen])
            if self._settings.expand:
                self.sample.put_terms(rows, terms, accepted.rows[chosen], self._may_cross)
        if self._settings.expand and ids and ids.keys.any():  # Under --label-delay, events have ids with no --id.
            self._late = self._late or LateLabels.empty()
        if self._late:
            places = np.full(len(accepted.rows), -1)
            places[chosen] = rows
            keys = ids.keys[accepted.rows] if ids else np.zeros(len(places), np.uint64)
            match_labels(self._late, keys, accepted.targets, places, self.sample.targets)

    def review(self) -> None:
        """Choose bins and crosses, if that is due. Call before the next event, whose batch gives the learners room."""
        if not (self.is_due and self.may_choose):
            return
        sample, bins = self.sample, self.choice.bins
        for name, values in zip(self._watched(), sample.numbers[: len(sample), self._first_watched :].T, strict=False):
            if matches(self._settings.bins, name):
                bins += [level for level in levels_of(name, values, bins) if level not in bins]
        if self._settings.expand:
            self._select()
        self.is_due, self._tables = False, None

    def state(self) -> dict[str, Any]:
        late = self._late and self._late.state()
        return {"sample": self.sample.state(), "late": late, "choice": self.choice.state(), "is_due": self.is_due}

    def restore(self, state: dict[str, Any]) -> None:
        self.sample.restore(state["sample"])
        if state["late"]:
            self._late = LateLabels.from_state(state["late"])
        self.choice, self.is_due, self._tables = Choice.from_state(state["choice"]), state["is_due"], None

    def merge(self, states: Sequence[dict[str, Any]], columns: Sequence[Integers], classes: Sequence[Integers]) -> None:
        """Pool what workers have sampled, and choose for all if that is due. Their columns and classes are merged."""
        if (due := self.until_review) is None:
            return
        sample, names, first = self.sample, list(self._dense.places), self._first_watched
        events, before, late, inputs = sample.events, sample.taken, self._late, set(self._dense.inputs)
        watched = {name: first + place for place, name in enumerate(self._watched())}
        targets = [
            self._merged_classes(state["sample"]["targets"], to) for state, to in zip(states, classes, strict=True)
        ]
        for state, own in zip(states, targets, strict=True):
            sample.fill_in(own, state["sample"]["taken"])
        for state, to_columns, to_classes, own in zip(states, columns, classes, targets, strict=True):
            its_watched = self._watched([names[column] for column in to_columns if names[column] in inputs])
            places = np.array([*range(first), *(watched.get(name, -1) for name in its_watched)], np.int64)
            its_rows, rows = sample.merge(state["sample"] | {"targets": own}, before, places)
            sample.events += state["sample"]["events"] - events
            if self._late and late:
                early = self._merged_classes(state["late"]["early_targets"], to_classes)
                self._late = self._late.merged(state["late"] | {"early_targets": early}, late, its_rows, rows)
        self.is_due |= sample.events - events >= due
        self.review()

    def _merged_classes(self, targets: Floats, classes: Integers) -> Floats:
        if not self._roles.classifies:
            return targets
        merged = np.append(np.where(classes < 0, np.nan, classes), np.nan)
        return merged[np.fmin(targets, len(classes)).astype(np.int64)]

    def warm_start(self, source: "Expansion") -> None:
        """Take on what another has chosen, as far as these options allow. The columns are taken first."""
        settings, places = self._settings, self._dense.places

        def allows(field: Field) -> bool:
            if isinstance(field, str):
                return self._may_cross(field)
            return field.column in places and (settings.expand or matches(settings.bins, field.column))

        self.choice.bins = [bins for bins in source.choice.bins if allows(bins)]
        if settings.expand:
            self.choice.crosses = [cross for cross in source.choice.crosses if all(map(allows, cross))]
            for product in source._dense.products:
                self._dense.add_products([product] if allows(product.first) and allows(product.second) else [])

    def makes(self, factors: Sequence[str], bins: Collection[str]) -> bool:
        """Whether it would make the bin of this name, or the cross of these two. No name in `bins` is a category."""
        derived, rules = self.tables().places, []
        for name in factors:
            column, equals, _ = name.partition("=")
            if name in derived:
                rules.append(self.tables().rules[derived[name]])
            elif name not in bins and self._roles.kind(column) >= PLAIN:
                rules.append(self.rules_of((column + equals,))[0])
        if not len(rules) == len(factors) <= 2:
            return False
        return len(rules) == 1 or bool(rules[0][IS] & rules[1][WANTS] or rules[1][IS] & rules[0][WANTS])

    def made(self, names: Sequence[str]) -> list[bool]:
        """Which of these terms are its bins or crosses."""
        places = self.tables().places
        return [TIMES in name or name in places for name in names]

    @property
    def factors(self) -> list[Factor]:
        """The numbers that are crossed with terms."""
        return self.tables().factors

    def sides(self) -> list[list[dict[str, Any]]]:
        """The terms on both sides of each cross: by their column's `pattern`, their `prefix`, or their `names`."""
        tables = self.tables()

        def declared(pattern: str, rule: int, bit: int) -> dict[str, Any]:
            names = [name for name, family in tables.places.items() if int(tables.rules[family, rule]) >> bit & 1]
            return {"pattern": pattern, "names": names}

        def chosen(field: Field) -> dict[str, Any]:
            if isinstance(field, str):
                return {"prefix": field}
            return {"names": [field.name] if isinstance(field, Factor) else field.names}

        crosses = enumerate(self._settings.crosses)
        return [[declared(first, WANTS, bit), declared(second, IS, bit)] for bit, (first, second) in crosses] + [
            list(map(chosen, cross)) for cross in self.choice.crosses
        ]

    def tables(self) -> Tables:
        if self._tables is None or self._tables.columns != len(self._dense.places):
            self._tables = make_tables(self._settings, self.choice, self._dense.places, self._dense.inputs)
        return self._tables

    def rules_of(self, prefixes: tuple[str, ...]) -> NDArray[np.uint64]:
        return family_rules(prefixes, self._settings.crosses, tuple(self.choice.crosses))

    def _watched(self, inputs: Sequence[str] = ()) -> list[str]:
        """The numeric columns that are sampled, among these inputs or else the model's."""
        automatic, inputs = MAX_BINNED * self._settings.expand, inputs or self._dense.inputs
        return [n for at, n in enumerate(inputs) if at < automatic or matches(self._settings.bins, n)]

    def _may_cross(self, prefix: str) -> bool:
        return PLAIN <= self._roles.kind(column_of(prefix)) != TEXT

    def _select(self) -> None:
        from streamreg.features.expand.selection import Selection, net_of_offsets  # It imports scipy.

        sample, targets = self.sample, self.sample.targets[: len(self.sample)]
        if self._roles.classifies and len(np.unique(targets[~np.isnan(targets)])) == 1:
            targets = np.nan_to_num(targets, nan=-1)  # As with clicks, an event without a label has the other class.
        rows = np.flatnonzero(~np.isnan(targets))
        if len(rows) < FIRST_REVIEW:
            return
        columns = np.ascontiguousarray(sample.numbers[rows].T)
        numbers = dict(zip(self._watched(), columns[self._first_watched :], strict=False))
        terms = {prefix: (sample.keys[rows, at], sample.values[rows, at]) for at, prefix in enumerate(sample.prefixes)}
        products = list(self._dense.products)
        targets, strata = targets[rows], [rows // RUN]
        if self._first_watched:
            targets = net_of_offsets(targets, columns[0], self._link)
            strata.append(np.searchsorted(np.quantile(columns[0], np.linspace(0, 1, 33)[1:-1]), columns[0]))
        Selection(numbers, terms, self.choice, products).choose(targets, strata, self._roles.classifies)
        self._dense.add_products(products)
