"""Arranges named cells as Arrow columns of text or of sets: a column for each common name, and maps for the rest."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import side_by_side, strings, to_arrow, to_lists
from streamreg_base.compiled import compiled, u64
from streamreg_base.errors import quoted
from streamreg_base.grid import NULL_BOUNDS, TextGrid, read_only
from streamreg_base.ragged import gather_runs
from streamreg_connectors.formats.cutter import no_columns
from streamreg_connectors.formats.grid_columns import NOT_IN_GRID, GridColumns
from streamreg_connectors.formats.json_cells import NO_CELL, JsonCells, texts_at
from streamreg_connectors.formats.json_names import SETS, VALUES
from streamreg_connectors.formats.json_template import MEMBERS, NAME, START, STOP
from streamreg_connectors.formats.spans import Ints
from streamreg_connectors.records import Decoded
from streamreg_connectors.source import NESTED, Fault, Reading

MAX_COLUMNS = 256
"""A column costs memory in every row and time in every batch, so only this many names get one unasked."""

_SPARSE = 16
"""Where columns would be mostly empty, a name needs a value in one row out of this many to get one."""
_FEW_CELLS = 1 << 16
_MAP_NAMES = "", "."
"""The maps for the single values, and for the sets, that have no column."""
_MAX_REMEMBERED_BYTES = 32 << 20
_UNWANTED, _WANTED, _EXPECTED = range(3)
_NOWHERE, _IN_MAP = -2, -1


def to_columns(cells: JsonCells, reading: Reading) -> Decoded:
    """The faults are those of rows in which two keys give one dotted name."""
    rows, known = len(cells.verdicts), cells.names.known
    counts = known[:, VALUES] + known[:, SETS]
    used = counts.nonzero()[0]
    spellings = cells.names.spellings(cells.text, used)
    roles = np.fromiter(map(_roles_in(reading).__getitem__, spellings), np.int8, len(used))
    chosen = [at for at in _common(roles, counts[used], rows).tolist() if spellings[at].decode() not in _MAP_NAMES]
    singles = (known[used, VALUES] > 0).tolist()
    chosen.sort(key=lambda at: not singles[at])
    texts = sum(map(singles.__getitem__, chosen))

    places = np.full(len(known), _NOWHERE, np.int32)
    places[used[roles != _UNWANTED]], places[used[chosen]] = _IN_MAP, np.arange(len(chosen))
    schema = _schema_of(tuple(spellings[at] for at in chosen), texts)
    if cells.is_uniform and (grid := _grid_in_place(cells, places, len(chosen))):
        return Decoded(GridColumns(schema, grid, cells.is_ascii))
    bounds, firsts = np.empty((rows, texts, 2), np.int32), np.zeros((len(chosen) - texts, rows), np.int32)
    others, clashes = np.empty(len(cells.table), np.int32), np.zeros(rows, np.int32)
    last_rows = np.full(len(known), -1, np.int32)
    others = others[: _place(cells.table, cells.row_offsets, places, last_rows, bounds, firsts, others, clashes)]

    sets = side_by_side(_sets(cells, firsts.ravel()), len(firsts)) if len(firsts) else []
    maps = dict(_maps(cells, others, used, spellings)) if len(others) else {}
    for name, array in maps.items():
        schema = schema.append(pa.field(name, array.type, metadata=NESTED))
    in_grid = np.arange(0, 2 * len(schema), 2)
    in_grid[texts:] = NOT_IN_GRID
    grid = TextGrid(read_only(cells.text), read_only(bounds.ravel()), in_grid, rows, 2 * texts, 0)
    columns = GridColumns(schema, grid, cells.is_ascii, dict(enumerate([*sets, *maps.values()], texts)))
    twins = {row: quoted(spellings[used.searchsorted(clashes[row])]) for row in clashes.nonzero()[0].tolist()}
    faults = [Fault(row, "duplicate_field", f"two keys have the dotted name {name}") for row, name in twins.items()]
    return Decoded(columns if len(schema) else no_columns(rows), faults)


def _grid_in_place(cells: JsonCells, places: Ints, columns: int) -> TextGrid | None:
    """Where all rows are alike, the table of cells is a grid as it is; unless it has sets, maps or a name twice."""
    table, rows = cells.table[NO_CELL + 1 :], len(cells.verdicts)
    first_row = table[: len(table) // rows]
    own = places[first_row[:, NAME]]
    wanted = np.flatnonzero(own != _NOWHERE)
    if not 0 < len(wanted) == columns or first_row[:, MEMBERS].any():
        return None
    starts = wanted[own[wanted].argsort()] * table.shape[1] + START
    return TextGrid(read_only(cells.text), read_only(table.ravel()), starts, rows, first_row.size, 0)


@functools.lru_cache(maxsize=4)
def _schema_of(names: tuple[bytes, ...], texts: int) -> pa.Schema:
    """Of the columns. Those after the first `texts` hold sets."""
    kinds = [pa.string()] * texts + [pa.list_(pa.string())] * (len(names) - texts)
    return pa.schema(zip(map(bytes.decode, names), kinds, strict=True))


def _common(roles: NDArray[np.int8], counts: NDArray[np.int64], rows: int) -> NDArray[np.intp]:
    """The indices of the names that get a column: all that are wanted or, if too many, the commonest."""
    wanted = roles.nonzero()[0]
    if len(wanted) <= MAX_COLUMNS and len(wanted) * rows <= _SPARSE * counts.sum() + _FEW_CELLS:
        return wanted
    frequent, keep = wanted[counts[wanted] * _SPARSE >= rows], roles == _EXPECTED
    keep[frequent[np.argsort(-counts[frequent], kind="stable")[:MAX_COLUMNS]]] = True
    return np.flatnonzero(keep)


class _KeyRoles(dict[bytes, int]):
    """What the job asks of each name. It is remembered, as matching patterns costs more than decoding a cell."""

    def __init__(self, reading: Reading) -> None:
        self._wanted = reading.wanted
        self._expected = {name.strip().casefold() for name in reading.expected}
        self._bytes = 0

    def __missing__(self, encoded: bytes) -> int:
        name, role = encoded.decode(), _UNWANTED
        if self._wanted(name):
            role = _EXPECTED if name.strip().casefold() in self._expected else _WANTED
        self[encoded] = role
        self._bytes += len(encoded) + 120
        if self._bytes > _MAX_REMEMBERED_BYTES:
            self.clear()
            self._bytes = 0
        return role


_roles_in = functools.lru_cache(maxsize=4)(_KeyRoles)


def _maps(
    cells: JsonCells, others: Ints, used: NDArray[np.intp], spellings: list[bytes]
) -> Iterator[tuple[str, pa.Array]]:
    keys, in_sets = strings(spellings), cells.table[others, MEMBERS] > 0
    key_of = np.zeros(used[-1] + 1, np.int32)
    key_of[used] = np.arange(len(used))
    for name, make, entries in zip(_MAP_NAMES, (texts_at, _sets), (others[~in_sets], others[in_sets]), strict=True):
        if len(entries):
            offsets = to_arrow(entries.searchsorted(cells.row_offsets).astype(np.int32))
            own = keys.take(to_arrow(key_of[cells.table[entries, NAME]]))
            yield name, pa.MapArray.from_arrays(offsets, own, make(cells, entries))


def _sets(cells: JsonCells, chosen: Ints) -> pa.Array:
    """The sets that these cells are the first members of."""
    offsets, members = gather_runs(chosen, cells.table[chosen, MEMBERS])
    return to_lists(texts_at(cells, members.astype(np.int32)), offsets.astype(np.int32), chosen != NO_CELL)


@compiled
def _place(
    table: Ints, offsets: Ints, places: Ints, last_rows: Ints, bounds: Ints, firsts: Ints, others: Ints, clashes: Ints
) -> int:
    """Note the bounds of each cell in a column of text, and the first member of each set; list and count the others."""
    count, texts = 0, bounds.shape[1]
    for row in range(len(clashes)):
        for column in range(texts):
            bounds[row, column, 0], bounds[row, column, 1] = NULL_BOUNDS
        for cell in range(u64(offsets[row]), u64(offsets[row + 1])):
            name, members = np.uint32(table[cell, NAME]), table[cell, MEMBERS]
            place = places[name]
            if members < 0 or place == _NOWHERE:
                continue
            if last_rows[name] == row:
                clashes[row] = name
            elif place == _IN_MAP or (members and place < texts):
                others[u64(count)], count = cell, count + 1
            elif place < texts:
                own = np.uint32(place)
                bounds[row, own, 0], bounds[row, own, 1] = table[cell, START], table[cell, STOP]
            else:
                firsts[place - texts, row] = cell
            last_rows[name] = row
    return count
