"""Decides, event by event, which numbers are columns and which are sparse terms, and numbers the columns."""

import itertools
import logging
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.features.encode.objects import Objects
from streamreg.features.expand.products import Factor, Product, declared_products, multiply
from streamreg.features.read.events import Accepted, Events
from streamreg.features.read.plan import order_of
from streamreg.features.read.terms import Terms, by_family, named_terms, starts_of
from streamreg.features.read.values import Entries
from streamreg.features.roles import MAX_COLUMNS, SPARSE, Roles
from streamreg_base.compiled import compiled
from streamreg_base.errors import listing, quoted
from streamreg_base.rows import Floats, Integers

log = logging.getLogger(__name__)

_QUIET_EVENTS = 100
"""A column that first appears within so many events is not logged."""
_NO_FACTORS = np.empty((0, 3), np.int64), np.empty((0, 6))


class Placed(NamedTuple):
    numbers: Callable[[int, int], Floats]
    """The chosen rows from one to another, by all the columns, with NaN before a column's first event."""
    sparse: list[Terms]
    """For the batch's rows."""
    births: list[int]
    """For each new column, the first of the chosen rows that has it."""


class ColumnChanges(NamedTuple):
    """The columns that some rows added, made sparse or filled with zeros, each with the first row it applies to."""

    births: list[int]
    opened: dict[str, int]
    """By the prefix of the names that are sparse from then on."""
    zeroed: dict[int, int]


class DenseColumns:
    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self.places: dict[str, int] = {}
        self.inputs: list[str] = []
        """The columns that are no products."""
        self.products: list[Product] = []
        self.zero_filled: list[int] = []
        """Columns of an object that proved sparse. They keep their weights, and absent is zero in them."""
        self._made: frozenset[str] = frozenset()
        self._objects = Objects()
        self._factors = _NO_FACTORS

    @property
    def revision(self) -> int:
        return self._objects.found_open

    @property
    def open_prefixes(self) -> tuple[str, ...]:
        return self._objects.open

    @property
    def given(self) -> list[str]:
        """The inputs that events bring, without those that the history makes."""
        return [name for name in self.inputs if name not in self._made] if self._made else self.inputs

    def add_made(self, names: Sequence[str]) -> None:
        """They are columns from the start, so that they are never sparse and have the same places in every job."""
        self._made = frozenset(names)
        for name in names:
            self._add_input(name)

    def place(self, events: Events, accepted: Accepted, seen: int) -> Placed:
        """Arrange the numbers of the accepted rows. `seen` events came before them."""
        index, admits = accepted.rows, accepted.admits
        block = events.numbers if len(index) == len(events) else events.numbers[index]
        changes, sparse = ColumnChanges([], {}, {}), []
        if events.maps and admits.any():  # The same names are then sparse in JSON and in tables too.
            changes.opened.update(dict.fromkeys(self._objects.declare(events.maps), int(admits.argmax())))
        if events.names == self.inputs and not (events.entries or self.products or self.zero_filled):
            return Placed(lambda first, last: block[first:last], [], [])
        places = self._places_of(events.names)
        entries = _gathered(events, index, block, places < 0)
        if entries and admits.any():
            self._admit(entries, events.names, block, places >= 0, admits, changes, seen + np.cumsum(~accepted.late))
            places = self._places_of(events.names)
        if entries:
            own = self._places_of(entries.names)[entries.which]
            sparse = self._sparse_terms(entries, own < 0, changes, index, len(events))
            entries = Entries([], entries.rows[own >= 0], own[own >= 0], entries.values[own >= 0])

        def numbers(first: int, last: int) -> Floats:
            part = np.ascontiguousarray(block[first:last])
            arranged = np.empty((len(part), len(self.places)))
            _arrange(part, places, arranged)
            if entries:
                chosen = slice(*np.searchsorted(entries.rows, (first, last)))
                arranged[entries.rows[chosen] - first, entries.which[chosen]] = entries.values[chosen]
            self._complete(arranged, first, changes, accepted.late[first:last])
            return arranged

        return Placed(numbers, sparse, changes.births)

    def add_products(self, products: Iterable[Product]) -> None:
        for product in products:
            if len(self.places) >= MAX_COLUMNS:
                return
            if product.name not in self.places:
                self.products.append(product)
                self._add(product.name)

    def state(self) -> dict[str, Any]:
        own = {"names": list(self.places), "products": self.products, "zero_filled": self.zero_filled}
        return own | {"objects": self._objects.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.places = {name: column for column, name in enumerate(state["names"])}
        self.products = [Product(name, Factor(*first), Factor(*second)) for name, first, second in state["products"]]
        derived = {product.name for product in self.products}
        self.inputs = [name for name in self.places if name not in derived]
        self.zero_filled = list(state["zero_filled"])
        self._objects.restore(state["objects"])
        self._factors = _NO_FACTORS

    def merge(self, states: Sequence[dict[str, Any]]) -> list[Integers]:
        """Take in the columns that workers met, each in its own order. Returns the number here of each one's own."""
        known, settings = len(self.inputs), self._roles.settings
        names = list(dict.fromkeys(name for state in (self.state(), *states) for name in state["names"]))
        products = {product.name: product for state in (self.state(), *states) for product in state["products"]}
        inputs = [name for name in names if name not in products]
        # Two workers may each have met one side of a cross.
        for at in range(known, len(inputs)) if settings.cross else ():
            for product in declared_products(settings, inputs[at], inputs[:at]):
                if product.name not in products:
                    products[product.name] = product
                    names.append(product.name)
        self._objects.merge([state["objects"] for state in states])
        self.restore(
            {"names": names, "products": products.values(), "zero_filled": (), "objects": self._objects.state()}
        )
        places = [self._places_of(state["names"]) for state in states]
        zeros = {int(own[at]) for state, own in zip(states, places, strict=True) for at in state["zero_filled"]}
        self.zero_filled = sorted(zeros)
        return places

    def warm_start(self, source: "DenseColumns", inputs: Sequence[str]) -> None:
        """Take on these columns of another. Those that are now declared sparse keep their weights."""
        for name in inputs:
            self._add_input(name)
        zeros = set(source.zero_filled)
        self.zero_filled = [
            self.places[name] for name in inputs if source.places[name] in zeros or self._roles.kind(name) == SPARSE
        ]
        self._objects.restore(source._objects.state())

    def _complete(self, numbers: Floats, first: int, changes: ColumnChanges, late: NDArray[np.bool_]) -> None:
        """Add the zeros and the products to the chosen rows from `first` on."""
        if self.zero_filled:
            chosen = numbers[:, self.zero_filled]
            since = np.array([changes.zeroed.get(column, 0) for column in self.zero_filled]) - first
            absent = np.isnan(chosen) & (np.arange(len(numbers))[:, None] >= since)
            absent[late] = False  # A late label must stay featureless, or the join would take it for an event.
            numbers[:, self.zero_filled] = np.where(absent, 0.0, chosen)
        for column, row in enumerate(changes.births, len(self.places) - len(changes.births)):
            if row > first:
                numbers[: row - first, column] = math.nan
        if self.products:
            multiply(numbers, *self.factor_arrays())

    def _places_of(self, names: Sequence[str]) -> Integers:
        return np.fromiter(map(self.places.get, names, itertools.repeat(-1)), np.int64, len(names))

    def factor_arrays(self) -> tuple[Integers, Floats]:
        """For each product: its column and its two factors' columns; and the factors' bounds and centres."""
        if len(self._factors[0]) < len(self.products):
            places = [self._places_of((name, first.column, second.column)) for name, first, second in self.products]
            self._factors = np.array(places), np.array([(*a[1:], *b[1:]) for _, a, b in self.products], float)
        return self._factors

    def is_sparse(self, name: str) -> bool:
        """For a name that is no column. Once it is true, it stays so."""
        return (
            name.startswith(self._objects.open) or len(self.places) >= MAX_COLUMNS or self._roles.kind(name) == SPARSE
        )

    def _admit(
        self,
        entries: Entries,
        block_names: list[str],
        block: Floats,
        known: NDArray[np.bool_],
        admits: NDArray[np.bool_],
        changes: ColumnChanges,
        ordinals: Integers,
    ) -> None:
        """Make each new name a column or sparse, at its first row. `ordinals` numbers the rows among all events."""
        names, firsts = entries.names, np.full(len(entries.names), len(admits))
        np.minimum.at(firsts, entries.which[admits[entries.rows]], entries.rows[admits[entries.rows]])
        arrivals = sorted(
            (row, order_of(name), name)
            for name, row in zip(names, firsts.tolist(), strict=True)
            if row < len(admits) and name not in self.places and not self.is_sparse(name)
        )
        for row, group in itertools.groupby(arrivals, operator.itemgetter(0)):
            new = [name for _, _, name in group if name not in self.places and not self.is_sparse(name)]
            if not new:
                continue
            first, last = np.searchsorted(entries.rows, (row, row + 1))
            held = [names[at] for at in entries.which[first:last].tolist()]
            held += itertools.compress(block_names, known & ~np.isnan(block[row]))
            before = len(self.places)
            for prefix in self._objects.observe(new, held):
                self._open(prefix, row, changes, ordinals[row])
            for name in new:
                if not self.is_sparse(name):
                    self._add_input(name)
            added = [name for name in new if name in self.places]
            if added and ordinals[row] > _QUIET_EVENTS:
                plural = "s" * (len(added) > 1)
                log.info("New column%s %s at event %d, learned from here on.", plural, listing(added), ordinals[row])
            changes.births.extend([row] * (len(self.places) - before))
            if len(self.places) >= MAX_COLUMNS:
                changes.opened.setdefault("", row)

    def _open(self, prefix: str, row: int, changes: ColumnChanges, event: int) -> None:
        what = f"The keys of {quoted(prefix[:-1])}" if prefix else "The events' keys"
        log.info("%s keep changing, so from event %d they are sparse features: absent is zero.", what, event)
        changes.opened[prefix] = row
        fields, zeros = () if prefix else self._objects.steady or (), set(self.zero_filled)
        for name in self.given:
            if name.startswith(prefix) and name not in fields and self.places[name] not in zeros:
                self.zero_filled.append(self.places[name])
                changes.zeroed[self.places[name]] = row

    def _add_input(self, name: str) -> None:
        self._add(name)
        if self._roles.settings.poly or self._roles.settings.cross:
            self.add_products(declared_products(self._roles.settings, name, self.inputs))
        self.inputs.append(name)

    def _add(self, name: str) -> None:
        self.places[name] = len(self.places)
        if len(self.places) == MAX_COLUMNS:
            log.warning(
                "There are %d numeric columns, which is the limit. New ones are learned as sparse features, "
                "where absent is zero, and get no powers or products.",
                MAX_COLUMNS,
            )

    def _sparse_terms(
        self, entries: Entries, placeless: NDArray[np.bool_], changes: ColumnChanges, index: Integers, count: int
    ) -> list[Terms]:
        chosen = np.flatnonzero(placeless & (entries.values != 0))
        if not len(chosen):
            return []

        def since(name: str) -> int:
            """The first row in which the name is sparse. An unlabelled event may bring one that is not yet."""
            if not self.is_sparse(name):
                return len(index)
            earlier = tuple(prefix for prefix in self._objects.open if prefix not in changes.opened)
            if name.startswith(earlier) or self._roles.kind(name) == SPARSE:
                return 0
            return min((row for prefix, row in changes.opened.items() if name.startswith(prefix)), default=0)

        if changes.opened:
            starts = np.fromiter(map(since, entries.names), np.int64, len(entries.names))
        else:
            starts = len(index) * ~np.fromiter(map(self.is_sparse, entries.names), np.bool_, len(entries.names))
        chosen = chosen[entries.rows[chosen] >= starts[entries.which[chosen]]]
        bounds = starts_of(index[entries.rows[chosen]], count)
        return [by_family(named_terms(entries.names, entries.which[chosen], entries.values[chosen], bounds))]


@compiled
def _arrange(numbers: Floats, places: Integers, arranged: Floats) -> None:
    """Column j goes to `places[j]`, unless that is -1. numpy would go column by column, and far slower."""
    for row in range(len(numbers)):
        for place in range(arranged.shape[1]):
            arranged[row, place] = math.nan
        for j in range(len(places)):
            if places[j] >= 0:
                arranged[row, places[j]] = numbers[row, j]


def _gathered(events: Events, index: Integers, block: Floats, unknown: NDArray[np.bool_]) -> Entries | None:
    """The values of the block's unknown columns and of the maps. Their rows are now places in `index`."""
    parts = []
    if unknown.any():
        rows, which = np.nonzero(~np.isnan(chosen := block[:, unknown]))
        parts.append(Entries(list(itertools.compress(events.names, unknown)), rows, which, chosen[rows, which]))
    if events.entries:
        places = np.full(len(events), -1)
        places[index] = np.arange(len(index))
        for names, rows, which, values in events.entries:
            kept = places[rows] >= 0
            parts.append(Entries(names, places[rows[kept]], which[kept], values[kept]))
    parts = [part for part in parts if len(part.rows)]
    if len(parts) < 2:
        return parts[0] if parts else None
    shifts = np.cumsum([0, *(len(part.names) for part in parts)])
    rows = np.concatenate([part.rows for part in parts])
    which = np.concatenate([part.which + shift for part, shift in zip(parts, shifts, strict=False)])
    values, order = np.concatenate([part.values for part in parts]), np.argsort(rows, kind="stable")
    return Entries([name for part in parts for name in part.names], rows[order], which[order], values[order])
