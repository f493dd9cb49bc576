"""Sorts a schema's columns by how they are read, once, so that a batch costs little Python however wide it is."""

import collections
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.read.columns import holds_numbers, holds_sets
from streamreg.features.roles import CATEGORICAL, TEXT, Roles
from streamreg_base.unicode import compose
from streamreg_connectors.source import NESTED, Batch


class Group(NamedTuple):
    """Columns that are read alike. They are sorted, so that their order in a file changes nothing."""

    places: list[int]
    names: list[str]
    declared: NDArray[np.bool_]
    """For each, whether the options declare it categorical or text, so that even a number in it is a term."""
    is_uniform: bool
    """All are already of the type that they are read as: strings, or 64-bit floats."""


class ColumnPlan(NamedTuple):
    roles: dict[str, list[str]]
    """The columns that may hold each role, the best first."""
    typed: Group
    """Columns of a numeric Arrow type."""
    spelled: Group
    """Columns that are read as text, in which each cell may be a number or a category."""
    texts: Group
    sets: Group
    nested: list[int]
    maps: list[int]
    single_valued: dict[str, int]
    """The places of the typed and the spelled columns."""
    dictionaries: frozenset[str]
    """Those among them that the format declares categorical."""
    is_composed: bool
    """Whether all the names are in composed form."""


def order_of(name: str) -> str:
    """Columns are sorted as the prefixes of their terms are."""
    return f"{name}="


def plan_for(batch: Batch, roles: Roles) -> ColumnPlan:
    schema, recent = batch.columns.schema, _recent(roles)
    for known, marked, plan in tuple(recent):
        if marked == batch.roles and known.equals(schema, check_metadata=True):
            return plan
    plan = _plan(schema, batch.roles, roles)
    recent.appendleft((schema, batch.roles, plan))
    return plan


@functools.lru_cache(maxsize=16)
def _recent(_: Roles) -> collections.deque[tuple[pa.Schema, Mapping[str, str], ColumnPlan]]:
    """Not a dict, since Arrow compares schemas quickly and hashes them slowly."""
    return collections.deque(maxlen=4)


def _plan(schema: pa.Schema, marked: Mapping[str, str], roles: Roles) -> ColumnPlan:
    names, types = schema.names, schema.types
    special = {role: [name] for role, name in marked.items() if name in names} | roles.spellings(names)
    features, places = set(roles.layout(names, marked).features), collections.defaultdict(list)
    for place in sorted(range(len(names)), key=lambda place: order_of(names[place])):
        name, kind = names[place], types[place]
        if pa.types.is_map(kind):
            if schema.field(place).metadata == NESTED:
                places["nested"].append(place)
            elif not name or name in features or (roles.is_wanted(name) and not roles.spellings([name])):
                places["maps"].append(place)
        elif name not in features or pa.types.is_null(kind):
            continue
        elif holds_sets(kind):
            places["sets"].append(place)
        elif roles.kind(name) == TEXT:
            places["texts"].append(place)
        else:
            places["typed" if holds_numbers(kind) and roles.kind(name) != CATEGORICAL else "spelled"].append(place)

    def group(name: str, kind: pa.DataType) -> Group:
        own = places[name]
        declared = np.array([roles.kind(names[place]) >= CATEGORICAL for place in own], np.bool_)
        return Group(own, [names[place] for place in own], declared, all(types[place] == kind for place in own))

    groups = group("typed", pa.float64()), *(group(name, pa.string()) for name in ("spelled", "texts", "sets"))
    single = {names[place]: place for place in places["typed"] + places["spelled"]}
    dictionaries = frozenset(
        name
        for name, place in single.items()
        if pa.types.is_dictionary(types[place]) and roles.kind(name) < CATEGORICAL
    )
    is_composed = all(compose(name) == name for name in names)
    return ColumnPlan(special, *groups, places["nested"], places["maps"], single, dictionaries, is_composed)  # type: ignore[call-arg, arg-type]
