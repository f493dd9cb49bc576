"""Finds, joins and renames a batch's columns, whether they stand alone or lie in nested maps."""

import collections
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features import roles
from streamreg.features.read.columns import as_exact_text, distinct_keys, entries_of, holds_sets, runs_kept, runs_of
from streamreg_base.arrays import strings, to_arrow, valid_of
from streamreg_connectors.formats.cutter import no_columns
from streamreg_connectors.source import NESTED

Mask = NDArray[np.bool_]

fold = functools.lru_cache(maxsize=4096)(roles.fold)
"""Remembered, as every batch asks for each of its names several times."""


class NamedColumn(NamedTuple):
    name: str
    values: pa.Array
    is_nested: bool = False
    """It is a map whose keys are the full names of more columns."""


class Cells(NamedTuple):
    """What each row has under one name: a single value, a set, or neither. None if no row has one."""

    singles: pa.Array | None
    sets: pa.Array | None

    @classmethod
    def of(cls, values: pa.Array) -> "Cells":
        return cls(None, values) if holds_sets(values.type) else cls(values, None)

    def present(self, rows: int) -> Mask:
        masks = [valid_of(own) for own in self if own is not None]
        return functools.reduce(np.logical_or, masks) if masks else np.zeros(rows, np.bool_)


def split(batch: pa.RecordBatch) -> list[NamedColumn]:
    return [
        NamedColumn(field.name, values, isinstance(values, pa.MapArray) and field.metadata == NESTED)
        for field, values in zip(batch.schema, batch.columns, strict=True)
    ]


def assemble(columns: Sequence[NamedColumn], rows: int) -> pa.RecordBatch:
    """Columns of one name become one, in which a row has the value of the first that has any."""
    groups, flat = collections.defaultdict(list), dict[str, pa.Array]()
    maps = [own.values for own in columns if own.is_nested]
    for own in columns:
        if not own.is_nested:
            groups[own.name].append(own.values)
    for name, group in groups.items():
        singles, sets = _first_of(group) if len(group) > 1 else (group[0], None)
        flat[name] = sets if singles is None else singles
        if singles is not None and sets is not None:
            maps.append(_as_map(name, sets))
    fields = [pa.field(name, values.type) for name, values in flat.items()]
    spare = (name for size in range(len(maps) + len(flat)) if (name := "." * size) not in flat)
    fields += [pa.field(name, values.type, metadata=NESTED) for values, name in zip(maps, spare, strict=False)]
    return pa.RecordBatch.from_arrays([*flat.values(), *maps], schema=pa.schema(fields)) if fields else no_columns(rows)


def find(columns: Sequence[NamedColumn], names: Iterable[str], has_header: bool) -> Cells:
    """In each row, the first of the names that it has. Without a header, each event may spell a name in its own way."""
    parts = []
    for name in names:
        wanted, found = fold(name), []
        for own in columns:
            if not isinstance(own.values, pa.MapArray):
                if fold(own.name) == wanted:
                    found.append((own.name, own.values))
            elif wanted.startswith(fold(prefix := "" if own.is_nested or not own.name else f"{own.name}.")):
                found += _entries_named(own.values, prefix, wanted)
        found.sort(key=lambda pair: (pair[0] != name, pair[0]))
        parts += [values for spelling, values in found if not has_header or spelling == found[0][0]]
    return _first_of(parts)


def renamed(columns: Iterable[NamedColumn], rename: Callable[[str], str | None]) -> list[NamedColumn]:
    """Those to which `rename` gives None are left out."""
    found = []
    for own in columns:
        if own.is_nested:
            starts, places = runs_of(own.values)
            keys, which = distinct_keys(own.values.keys, places)
            names = list(map(rename, keys))
            kept = np.array([name is not None for name in names], np.bool_)[which]
            if kept.any():
                starts, places = runs_kept(starts, places, kept)
                new_keys = strings([name or "" for name in names]).take(to_arrow(which[kept]))
                offsets, items = to_arrow(starts.astype(np.int32)), own.values.items.take(to_arrow(places))
                found.append(own._replace(values=pa.MapArray.from_arrays(offsets, new_keys, items)))
        elif (name := rename(own.name)) is not None:
            found.append(own._replace(name=name))
    return found


def any_present(columns: Iterable[NamedColumn], rows: int) -> Mask:
    present = np.zeros(rows, np.bool_)
    for own in columns:
        present |= np.diff(runs_of(own.values)[0]) > 0 if pa.types.is_map(own.values.type) else valid_of(own.values)
        if present.all():
            break
    return present


def booleans(values: Mask, valid: Mask | None = None) -> pa.BooleanArray:
    bitmaps = [own if own is None else pa.py_buffer(np.packbits(own, bitorder="little")) for own in (valid, values)]
    return pa.Array.from_buffers(pa.bool_(), len(values), bitmaps)


def masked(values: pa.Array, kept: Mask) -> pa.Array:
    """Null in the other rows."""
    return values if kept.all() else values.take(to_arrow(np.arange(len(values)), kept))


def _entries_named(column: pa.MapArray, prefix: str, folded: str) -> list[tuple[str, pa.Array]]:
    rows, places = entries_of(column)
    keys, which = distinct_keys(column.keys, places)
    found = []
    for number, key in enumerate(keys):
        if fold(prefix + key) == folded:
            chosen = np.full(len(column), -1)
            chosen[rows[which == number]] = places[which == number]
            found.append((prefix + key, column.items.take(to_arrow(chosen, chosen >= 0))))
    return found


def _first_of(parts: Sequence[pa.Array]) -> Cells:
    """In each row, the value of the first part that has one."""
    if len(parts) < 2:
        return Cells.of(parts[0]) if parts else Cells(None, None)
    singles, sets, taken = list[pa.Array](), list[pa.Array](), None
    for values in [own for own in parts if own.null_count < len(own)] or parts[:1]:
        (sets if holds_sets(values.type) else singles).append(values if taken is None else masked(values, ~taken))
        if (taken := valid_of(values) | (False if taken is None else taken)).all():
            break
    if len({own.type for own in singles}) > 1 or (len(singles) > 1 and pa.types.is_dictionary(singles[0].type)):
        singles = list(map(as_exact_text, singles))
    return Cells(_overlaid(singles), _overlaid([own.cast(sets[0].type) for own in sets]))


def _overlaid(parts: list[pa.Array]) -> pa.Array | None:
    """No two have a value in the same row."""
    if len(parts) < 2:
        return parts[0] if parts else None
    rows = len(parts[0])
    owners = np.argmax([valid_of(part) for part in parts], axis=0)
    return pa.concat_arrays(parts).take(to_arrow(owners * rows + np.arange(rows)))


def _as_map(name: str, values: pa.Array) -> pa.MapArray:
    valid = valid_of(values)
    rows = np.flatnonzero(valid)
    offsets, keys = np.append(0, np.cumsum(valid)).astype(np.int32), strings([name]).take(to_arrow(rows * 0))
    return pa.MapArray.from_arrays(to_arrow(offsets), keys, values.take(to_arrow(rows)))
