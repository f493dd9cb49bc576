"""Writes a Python mapping as JSON, whatever it holds."""

import contextlib
import datetime
import decimal
import enum
import fractions
import math
from collections.abc import Mapping, Set
from typing import Any

import msgspec
import numpy as np

from streamreg_connectors.formats.json_cells import MAX_DEPTH

_encode = msgspec.json.Encoder().encode
_PLAIN_TYPES = frozenset({str, int, float, bool, type(None)})
_INFINITIES = frozenset({math.inf, -math.inf})


def as_json(event: Mapping[Any, Any]) -> bytes:
    """Raises `RecursionError` if it is nested too deep."""
    if type(event) is dict and _PLAIN_TYPES.issuperset(map(type, event.values())) and {*map(type, event)} == {str}:
        with contextlib.suppress(ValueError):  # Half of a surrogate pair, or an integer of thousands of digits.
            text = _encode(event)
            if b"null" not in text or _INFINITIES.isdisjoint(event.values()):  # msgspec writes null for those.
                return text
    return _encode(plain(event, 0))


def plain(value: Any, depth: int) -> Any:
    """The value as JSON would hold it. A number that must keep its spelling is `Raw`."""
    if depth > MAX_DEPTH + 1:
        raise RecursionError
    match value:
        case None | bool() | msgspec.Raw():
            return value
        case float() | np.floating() | fractions.Fraction():
            number = float(value)
            return msgspec.Raw("Infinity" if number > 0 else "-Infinity") if math.isinf(number) else number
        case enum.Enum():
            return plain(value.value, depth + 1)
        case str():
            return value.encode(errors="replace").decode()
        case int():
            return int(value) if -(2**63) <= value < 2**64 else msgspec.Raw(str(decimal.Decimal(value)))
        case Mapping():
            return {plain(str(key), 0): plain(member, depth + 1) for key, member in value.items()}
        case list() | tuple():
            return [plain(member, depth + 1) for member in value]
        case Set():
            return sorted(plain(str(member), 0) for member in value)
        case np.ndarray():
            return plain(list(value) if value.ndim and value.dtype.kind in "mM" else value.tolist(), depth)
        case np.datetime64():
            return None if np.isnat(value) else str(value)
        case np.timedelta64() | datetime.timedelta():
            return float(value / np.timedelta64(1, "s"))
        case np.generic():
            return plain(value.item(), depth + 1)
        case decimal.Decimal():
            return None if value.is_nan() else msgspec.Raw(str(value))
        case datetime.date() | datetime.time():
            return value.isoformat() if value == value else None  # pandas' NaT is a date that differs from itself.
        case bytes() | bytearray():
            return value.decode(errors="backslashreplace")
    return None if type(value).__name__ == "NAType" else plain(str(value), 0)
