"""Writes a Python mapping as JSON, whatever it holds."""

import datetime
import decimal
import enum
import fractions
import math
from collections.abc import Mapping, Sequence, Set
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from streamreg_connectors.formats.json_cells import MAX_DEPTH


class Vetted(msgspec.Struct, gc=False):
    """An object whose maker has passed through `plain` whatever needs it, so that it is written unchecked."""


class _Digits:
    """A number that keeps its spelling. Unlike a caller's `Raw`, it is known to hold no line end."""

    def __init__(self, text: str) -> None:
        self.raw = msgspec.Raw(text)


_ENCODER = msgspec.json.Encoder(enc_hook=lambda digits: digits.raw)
_PLAIN_TYPES = frozenset({str, int, float, bool, type(None), dict, list, _Digits})
_PLAIN_DEPTH, _PLAIN_VALUES = 8, 1 << 23
"""Limits on the check for plain types, which would never end for an event that holds itself."""


def as_json(event: Mapping[Any, Any] | Vetted) -> bytes:
    """Raises `RecursionError` if it is nested too deep."""
    return _ENCODER.encode(plain(event, 0))


def as_json_lines(events: Sequence[Any]) -> bytes | None:
    """The same for many, a line each and far quicker; or None unless all are dicts that hold only JSON's own types."""
    kinds = set(map(type, events))
    if not all(kind is dict or issubclass(kind, Vetted) for kind in kinds):
        return None
    objects = events if kinds == {dict} else [event for event in events if type(event) is dict]
    lists, levels = list[Any](), list[list[Any]]()
    while objects or lists:
        if len(levels) == _PLAIN_DEPTH or sum(map(len, chain(objects, lists))) > _PLAIN_VALUES:
            return None
        values = [*chain.from_iterable(map(dict.values, objects)), *chain.from_iterable(lists)]
        kinds = set(map(type, values))
        has_plain_keys = {str}.issuperset(map(type, chain.from_iterable(objects)))
        if not (has_plain_keys and kinds <= _PLAIN_TYPES):
            return None
        objects, lists = (
            [one for one in values if type(one) is kind] if kind in kinds else [] for kind in (dict, list)
        )
        levels.append(values)
    try:
        text = _ENCODER.encode_lines(events)
    except ValueError:  # Half of a surrogate pair, or an integer of thousands of digits.
        return None
    # msgspec writes null for an infinity.
    return None if b"null" in text and any(math.inf in own or -math.inf in own for own in levels) else text


def scaled_decimal(unscaled: bytes, scale: int) -> _Digits:
    """A decimal as Avro and Confluent's Protobuf store it: a big-endian integer, and its digits after the point."""
    return _Digits(str(decimal.Decimal(f"{int.from_bytes(unscaled, signed=True)}E{-scale}")))


def plain(value: Any, depth: int) -> Any:
    """The value as JSON would hold it. A number that must keep its spelling is `Raw`."""
    if depth > MAX_DEPTH + 1:
        raise RecursionError
    if (type(value) is float and math.isfinite(value)) or (type(value) is str and value.isascii()):
        return value  # A shortcut for the commonest values.
    match value:
        case None | bool() | msgspec.Raw() | _Digits() | Vetted():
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
