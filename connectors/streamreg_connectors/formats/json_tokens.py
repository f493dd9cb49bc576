"""Reads parsed events, in compiled code.

A library parses each event and packs it again as MessagePack, which can be read with no Python object for each
value. Only our own packing is ever read, so its lengths need no checks.
"""

import struct

import msgspec
import numpy as np

from streamreg_connectors.compiled import jitable
from streamreg_connectors.formats.spans import Bytes, i64

# Kinds of value, as bits. WHOLE is an integer or a boolean. The walk turns a LIST of texts into a SET and its MEMBERs,
# and calls a second value for one name in one row a CLASH.
FLOAT, WHOLE, SPELLED, TEXT, SET, MEMBER, CLASH, NULL, LIST, OBJECT = (1 << bit for bit in range(10))
NUMBER = FLOAT | WHOLE | SPELLED


def spelled(number: str) -> msgspec.msgpack.Ext:
    """A number that keeps its spelling beside its value."""
    return msgspec.msgpack.Ext(0, struct.pack(">d", float(number)) + number.encode())


@jitable
def _unsigned(data: Bytes, at: int, width: int) -> int:
    value = 0
    for byte in range(width):
        value = value << 8 | int(data[np.uint64(at + byte)])
    return value


@jitable
def _double(data: Bytes, at: int) -> float:
    return float(np.int64(_unsigned(data, at, 8)).view(np.float64))


@jitable
def token(data: Bytes, at: int) -> tuple[int, float, int, int]:
    """The kind of the value at `at`, its number or its count of members, and its span. NaN, [] and {} are nulls."""
    tag = i64(data[np.uint64(at)])
    if tag == 0xCB:
        number = _double(data, at + 1)
        return FLOAT if number == number else NULL, number, at, at + 9
    if 0xA0 <= tag < 0xC0:
        return TEXT, 0.0, at + 1, at + 1 + tag - 0xA0
    if tag < 0x80 or tag >= 0xE0:
        return WHOLE, float(np.int8(tag)), at, at + 1
    if tag < 0xA0:
        return NULL if tag & 15 == 0 else OBJECT if tag < 0x90 else LIST, float(tag & 15), at, at + 1
    if tag <= 0xC3:
        return NULL if tag == 0xC0 else WHOLE, float(tag & 1), at, at + 1
    if tag == 0xD8:
        return SPELLED, _double(data, at + 2), at + 10, at + 18
    # The rest come in families, in which each next tag doubles the width of the integer that follows it.
    family = 0xD9 if tag >= 0xD9 else 0xD0 if tag >= 0xD0 else 0xCC if tag >= 0xCC else 0xC7
    width = 2 << (tag & 1) if tag >= 0xDC else 1 << (tag - family)
    size, after = _unsigned(data, at + 1, width), at + 1 + width
    if tag >= 0xDC:
        return LIST if tag < 0xDE else OBJECT, float(size), at, after
    if tag >= 0xD9:
        return TEXT, 0.0, after, after + size
    if tag >= 0xD0:
        return WHOLE, float(size << (64 - 8 * width) >> (64 - 8 * width)), at, after
    if tag >= 0xCC:
        return WHOLE, float(np.uint64(size)), at, after
    return SPELLED, _double(data, after + 1), after + 9, after + 1 + size


@jitable
def skip(data: Bytes, at: int) -> int:
    """Where the value at `at` ends."""
    pending = 1
    while pending:
        kind, number, _, at = token(data, at)
        pending += (2 * int(number) if kind == OBJECT else int(number) if kind == LIST else 0) - 1
    return at
