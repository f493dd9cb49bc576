"""Chooses the type of each name in a batch, and which names get a column of their own."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg_connectors.formats.json_cells import Cells
from streamreg_connectors.formats.json_names import NAME_END
from streamreg_connectors.formats.json_tokens import CLASH, FLOAT, NUMBER, TEXT
from streamreg_connectors.formats.spans import Ints
from streamreg_connectors.source import Reading

MAX_COLUMNS = 256
"""A column costs memory in every row and time in every batch, so only this many names get one unasked."""

NUMBERS, TEXTS, SETS, UNWANTED = range(4)
MAP_NAMES = ("", ".", "..")
"""For each type, the map that holds its names which have no column."""

_WANTED, _VERBATIM, _EXPECTED = (CLASH << bit for bit in (1, 2, 3))
_MAX_REMEMBERED_BYTES = 32 << 20
_SPARSE = 16
"""Where columns would be mostly empty, a name needs a value in one row out of this many to get one."""
_FEW_CELLS = 1 << 16


class Layout(NamedTuple):
    names: list[bytes]
    types: Ints
    """For each name. One that has sets and also single values takes the type of the single values."""
    columns: tuple[dict[str, int], ...]
    """For each type, the names that get a column, with their indices."""
    rounded: NDArray[np.bool_]
    """Whether a name's spelling matters and yet a cell of it has passed through a float."""


def lay_out(cells: Cells, reading: Reading) -> Layout:
    names = cells.name_data.tobytes().split(bytes([NAME_END]))[:-1]
    traits = np.fromiter(map(_roles_in(reading).__getitem__, names), np.int32, len(names)) | cells.kinds
    types = _TYPES[traits]
    chosen = (types != UNWANTED).nonzero()[0]
    if len(chosen) > MAX_COLUMNS or len(chosen) * cells.rows > _SPARSE * len(cells.table) + _FEW_CELLS:
        counts = cells.counts[chosen]
        frequent = np.flatnonzero(counts * _SPARSE >= cells.rows)
        keep = traits[chosen] & _EXPECTED != 0
        keep[frequent[np.argsort(-counts[frequent], kind="stable")[:MAX_COLUMNS]]] = True
        chosen = chosen[keep]
    columns: tuple[dict[str, int], ...] = ({}, {}, {})
    for index, kind in zip(chosen.tolist(), types[chosen].tolist(), strict=True):
        if (name := names[index].decode()) not in MAP_NAMES:
            columns[kind][name] = index
    return Layout(names, types, columns, traits & (_VERBATIM | FLOAT) == _VERBATIM | FLOAT)


def _type_for(traits: int) -> int:
    if not traits & _WANTED or not traits & (CLASH - 1):
        return UNWANTED
    if traits & NUMBER:
        return TEXTS if traits & (TEXT | _VERBATIM) else NUMBERS
    return TEXTS if traits & TEXT else SETS


_TYPES = np.array([_type_for(traits) for traits in range(2 * _EXPECTED)], np.int32)


class _Roles(dict[bytes, int]):
    """What the job asks of each name. It is remembered, as matching patterns costs more than decoding a cell."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._expected = {name.strip().casefold() for name in reading.expected}
        self._bytes = 0

    def __missing__(self, encoded: bytes) -> int:
        name, role = encoded.decode(), 0
        if self._reading.wanted(name):
            expected = name.strip().casefold() in self._expected
            role = _WANTED | _VERBATIM * self._reading.verbatim(name) | _EXPECTED * expected
        self[encoded] = role
        self._bytes += len(encoded) + 120
        if self._bytes > _MAX_REMEMBERED_BYTES:
            self.clear()
            self._bytes = 0
        return role


_roles_in = functools.lru_cache(maxsize=4)(_Roles)
