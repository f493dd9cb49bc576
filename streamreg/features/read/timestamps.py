"""Puts an hour, a weekday and a month in the place of each category that is a timestamp."""

import functools

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.read.categories import Timely, entry_terms
from streamreg.features.read.terms import FAMILY, FIRST, TermFamilies, Terms, families_of, merge, starts_of
from streamreg.features.read.times import HOUR, NO_TIME, STATUS, UNSETTLED, read_moments
from streamreg.features.roles import PARTS, PLAIN, SPARSE, Roles
from streamreg_base.arrays import strings
from streamreg_base.rows import Integers


def with_calendar(terms: Terms, timely: Timely, roles: Roles) -> tuple[Terms, list[str]]:
    """Returns the new terms, and the columns that held a date which needs `--date-order`."""
    columns = [prefix[:-1] for prefix in terms.families.prefixes]
    undeclared = np.array([roles.kind(column) in (PLAIN, SPARSE) for column in columns])
    spans = terms.spans.take(timely, axis=0)
    parts = read_moments(terms.data, spans[:, FIRST:], roles.settings.date_order).parts
    is_time = (parts[:, STATUS] != NO_TIME) & undeclared[spans[:, FAMILY]]
    if not is_time.any():
        return terms, []
    found = timely[is_time].astype(np.int64)
    parts, rows = parts[is_time], terms.rows()[found]
    timed, which = np.unique(terms.spans[found, FAMILY], return_inverse=True)
    unsettled = [columns[family] for family in timed[np.unique(which[parts[:, STATUS] == UNSETTLED])]]
    added, count = [terms.without(found)], len(terms.starts) - 1
    for place, (part, spellings) in enumerate(PARTS.items(), HOUR):
        kept = np.flatnonzero(
            (parts[:, place] >= 0) & np.array([roles.gives_part(columns[at], part) for at in timed])[which]
        )
        families = families_of([f"{columns[family]}.{part}=" for family in timed])
        added.append(_spelled(spellings, parts[kept, place], which[kept], families, starts_of(rows[kept], count)))
    return merge(added, count), unsettled


def time_terms(parts: NDArray[np.int8], roles: Roles) -> list[Terms]:
    """The features of the `--time` column, from each row's `parts`."""
    found = []
    for place, (part, spellings) in enumerate(PARTS.items(), HOUR):
        if part in roles.time_parts:
            rows, families = np.flatnonzero(parts[:, place] >= 0), families_of([f"{roles.settings.time}.{part}="])
            starts = starts_of(rows, len(parts))
            found.append(_spelled(spellings, parts[rows, place], np.zeros_like(rows), families, starts))
    return found


def _spelled(
    spellings: tuple[str, ...], chosen: NDArray[np.int8], which: Integers, families: TermFamilies, starts: Integers
) -> Terms:
    """Hashes each spelling once for each family, rather than once for each event."""
    size, count = len(spellings), len(families.prefixes)
    every = np.arange(size * count)
    table, _ = entry_terms(_repeated(spellings, count), every, every // size, families, every[:1])
    places = which * size + chosen
    spans = table.spans.take(places, axis=0)
    return Terms(starts, table.keys[places], np.ones(len(places)), spans, table.data, families)


@functools.lru_cache(maxsize=8)
def _repeated(spellings: tuple[str, ...], count: int) -> pa.StringArray:
    return strings(spellings * count)
