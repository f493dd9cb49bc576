"""Names the fields of an event that counted for nothing in its prediction."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from streamreg.features.encode.encoder import Encoder
from streamreg.features.read.columns import rows_of
from streamreg.features.read.events import Events
from streamreg.features.read.terms import FAMILY
from streamreg.features.roles import IGNORED, Roles
from streamreg.server.limits import MAX_UNKNOWN_FIELDS
from streamreg_base.errors import printable
from streamreg_base.rows import Integers


def unknown_fields(encoder: Encoder, events: Events) -> dict[int, list[str]]:
    """By row, the first fields that hold a number, or a word, where the model has never had one."""
    found: dict[int, list[str]] = {}
    for row, names in itertools.chain(_with_numbers(encoder, events), _with_words(encoder, events)):
        listed = found.setdefault(row, [])
        listed += itertools.islice(names, MAX_UNKNOWN_FIELDS - len(listed))
    return {row: names for row, names in found.items() if names}


def ignored_fields(roles: Roles, record: bytes) -> list[str]:
    """The first fields that `--features` or `--ignore` leaves out. The decoder skips them, so this parses again."""
    event = json.loads(record.decode("utf-8-sig"), parse_int=str)
    ignored = (printable(name) for name in _dotted_names(event) if roles.kind(name) == IGNORED)
    return list(itertools.islice(ignored, MAX_UNKNOWN_FIELDS))


def _with_numbers(encoder: Encoder, events: Events) -> Iterator[tuple[int, Iterable[str]]]:
    is_column = encoder.columns.__contains__
    parts = [(names, rows, which) for names, rows, which, _ in events.entries]
    if not all(map(is_column, events.names)):
        rows, which = np.nonzero(~np.isnan(events.numbers))
        parts.insert(0, (events.names, rows, which))
    for names, rows, which in parts:
        chosen = ~np.fromiter(map(is_column, names), np.bool_, len(names))[which]
        for row, own in _by_row(rows[chosen], which[chosen]):
            yield row, itertools.filterfalse(encoder.is_sparse, map(names.__getitem__, own))


def _with_words(encoder: Encoder, events: Events) -> Iterator[tuple[int, Iterable[str]]]:
    terms, vocabulary = events.terms, encoder.vocabulary
    if not len(terms.keys) or vocabulary.is_full:  # Then a column may have only hashed terms.
        return
    unseen = vocabulary.arrays.group_counts[terms.families.groups] == 0
    if unseen.any():
        families = terms.spans[:, FAMILY]
        chosen = unseen[families]
        for row, own in _by_row(rows_of(terms.starts)[chosen], families[chosen]):
            prefixes = map(terms.families.prefixes.__getitem__, dict.fromkeys(own))
            yield row, (prefix[:-1] for prefix in prefixes if prefix.endswith("="))


def _by_row(rows: Integers, values: Integers) -> Iterator[tuple[int, list[int]]]:
    """`rows` is sorted."""
    starts = np.flatnonzero(np.diff(rows, prepend=-1)).tolist()
    for start, stop in itertools.pairwise([*starts, len(rows)]):
        yield int(rows[start]), values[start:stop].tolist()


def _dotted_names(event: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in event.items():
        if isinstance(value, dict):
            yield from _dotted_names(value, f"{prefix}{key}.")
        else:
            yield prefix + key
