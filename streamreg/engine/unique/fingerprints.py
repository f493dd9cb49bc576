"""Reduces each record's value of the `--unique` columns to a fingerprint of two hashes, the same in every format."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg.features.read.columns import category_span
from streamreg.features.read.times import read_moments
from streamreg.features.roles import Roles, fold
from streamreg.features.shape.named import NamedColumns, text_of
from streamreg_base.arrays import texts_of
from streamreg_base.cells import MISSING, read_cells, trim
from streamreg_base.compiled import compiled, i64, jitable, u64
from streamreg_base.hashing import EMPTY, Keys, absorb, absorb_word, finish
from streamreg_base.rows import Floats
from streamreg_connectors.source import Batch

KEY, CHECK = range(2)
"""A fingerprint's two independent hashes. The KEY is 0 if a value is missing. Checkpoints hold them."""
_ISO_TIME = np.frombuffer(b"0000-00-00T00:00:00.", np.uint8)
_DATE_BYTES, _T, _ZERO, _NINE, _SPACE = 10, *b"T09 "
_IN_TIMES = np.isin(np.arange(256), list(b"0123456789-+:.TZ "))


class UniqueColumns(NamedColumns):
    """Safe on any thread."""

    def __init__(self, names: tuple[str, ...], roles: Roles) -> None:
        super().__init__("--unique", sorted({fold(name): name for name in names}.values(), key=fold))
        self._roles = roles

    def fingerprints(self, batch: Batch) -> Keys:
        """A row for each record."""
        found, whole = np.full((len(batch), 2), EMPTY, np.uint64), np.ones(len(batch), np.bool_)
        for name in self.names:
            text = text_of(batch, name)
            whole &= self._present(name, text)
            if not whole.any():
                break
            (data, offsets), seconds = texts_of(text), np.full(len(text), math.nan)
            timely = whole.copy()
            _keep_iso_times(data, offsets, timely)
            if len(rows := np.flatnonzero(timely)):
                seconds[rows] = read_moments(data, np.column_stack([offsets[rows], offsets[rows + 1]]), None).seconds
            _absorb_column(data, offsets, seconds, found)
        found[~whole] = 0
        return found

    def _present(self, name: str, text: pa.StringArray) -> NDArray[np.bool_]:
        """`NA` and the like are missing, unless the options say that the column holds names."""
        cells = read_cells(text, self._roles.settings.missing, declared=self._roles.holds_names(name))
        return np.asarray(cells.kinds[:, 0] != MISSING)


@compiled
def _keep_iso_times(data: NDArray[np.uint8], offsets: NDArray[np.int32], chosen: NDArray[np.bool_]) -> None:
    """Only this spelling is compared as a time. An id such as 10-3-24 looks like a date, yet differs from 10-03-24."""
    for row in range(len(chosen)):
        start, end = trim(data, i64(offsets[row]), i64(offsets[row + 1]))
        fits, at = chosen[row] and (end - start == _DATE_BYTES or end - start >= 16), 0
        while fits and start + at < end:
            byte, wanted = data[start + at], _ISO_TIME[min(at, 16)]
            if at >= 16:
                fits = _IN_TIMES[byte]
            else:
                fits = _is_digit(byte) if wanted == _ZERO else byte == wanted or (wanted == _T and byte == _SPACE)
            at += 1
        chosen[row] = fits


@compiled
def _absorb_column(data: NDArray[np.uint8], offsets: NDArray[np.int32], seconds: Floats, found: Keys) -> None:
    """A time is its whole seconds and the digits of its fraction, since a float would round nanoseconds."""
    for row in range(len(found)):
        start, end = category_span(data, i64(offsets[row]), i64(offsets[row + 1]))
        frame = u64(end - start)
        if not math.isnan(seconds[row]):
            start, end, fraction = _fraction(data, start, end)
            frame = u64(i64(round(seconds[row] - fraction)) << 8 | 1 << 63 | end - start)
        # The length goes first, so that "1" and "23" differ from "12" and "3".
        found[row, KEY] = finish(absorb(absorb_word(found[row, KEY], frame, 8), data, start, end))
        check = _stir(found[row, CHECK], frame)
        for at in range(start, end):
            check = _stir(check, u64(data[u64(at)]))
        found[row, CHECK] = check


@jitable
def _fraction(data: NDArray[np.uint8], start: int, end: int) -> tuple[int, int, float]:
    """The span of an ISO time's digits after the point, without trailing zeros, and their value."""
    first = last = at = start + len(_ISO_TIME)
    value, unit = 0.0, 0.1
    while at < end and data[first - 1] == _ISO_TIME[-1] and _is_digit(data[at]):
        value, unit, at = value + unit * (data[at] - _ZERO), unit / 10, at + 1
        last = last if data[at - 1] == _ZERO else at
    return first, last, value


@jitable
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _NINE


@jitable
def _stir(state: np.uint64, word: np.uint64) -> np.uint64:
    state = (state ^ word) * u64(0xFF51AFD7ED558CCD)
    return state ^ state >> u64(29)
