"""Declares an option once: a dataclass field that is also a flag, a config key and a Python keyword.

A module of settings imports nothing heavy, since `--help` loads them all. The field's annotation picks the parser:
`bool`, `int`, `float`, `str`, `Duration`, a `Literal` of strings, `tuple[str, ...]`, or one of those `| None`.
"""

import dataclasses
import decimal
import math
import numbers
import os
import re
import typing
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from types import NoneType
from typing import Any, Literal, NewType, TypeVar, cast

from streamreg_base.errors import UsageError, quoted

T = TypeVar("T")

Duration = NewType("Duration", float)
"""Seconds. Users write `90s`, `5m`, `2h` or `1d`."""

SECONDS_PER = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_LABELS = ("LABEL", "LABELS", "MARKERS")
_PLACES = ("FILE", "DIR", "CHECKPOINT", "SINK", "SOURCE", "URL", "ADDRESS")
"""Metavars. A config file may give a label as true or false, but may not give a place as a number."""


def option(default: T, help: str, *, metavar: str | None = None, fixed: bool = False, commas: bool = True) -> T:
    """An option's field.

    `fixed` options shape what is learned, so a checkpoint stores them and refuses to resume under other values.
    A tuple's flag may be repeated, and is also split at commas unless `commas` is false.
    """
    metadata = {"help": help, "metavar": metavar, "fixed": fixed, "commas": commas}
    return dataclasses.field(default=default, metadata=metadata)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_duration(text: str) -> Duration:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(ms|s|m|h|d)\s*", text)
    if not match:
        raise UsageError(f"{quoted(text)} is not a length of time; write it like 500ms, 10s, 5m, 2h or 1d")
    return Duration(float(match[1]) * SECONDS_PER[match[2]])


def parse_span(name: str, text: str) -> tuple[float, bool]:
    """A count of events or a length of time in seconds, and whether it is the latter. `name` is the option's flag."""
    if re.fullmatch(r"\s*\+?[0-9][0-9_]{0,17}\s*", text):
        return float(text.replace("_", "")), False
    try:
        return parse_duration(text), True
    except UsageError:
        raise UsageError(
            f"{name} is {quoted(text)}, not a time such as 10s, 5m, 2h or 7d, or a count such as 500"
        ) from None


def read_secret(file: str | None, variable: str) -> str | None:
    if file is None:
        return os.environ.get(variable) or None
    try:
        return Path(file).read_text(encoding="utf-8").rstrip("\r\n")
    except OSError as error:
        raise UsageError(f"cannot read the secret in {quoted(file)}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"the secret in {quoted(file)} is not UTF-8 text") from None


def build(group: type[T], values: Mapping[str, object]) -> T:
    """A settings dataclass from those of the values that it declares, as typed on a command line or given in Python."""
    hints = typing.get_type_hints(group)
    return group(**{f.name: _convert(f, hints[f.name], values[f.name]) for f in fields(group) if f.name in values})


def fields(group: object) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(cast(Any, group))


def as_values(settings: object) -> dict[str, Any]:
    """The reverse of `build`."""
    return {f.name: getattr(settings, f.name) for f in fields(settings)}


def without_none(hint: Any) -> Any:
    members = typing.get_args(hint)
    return next(member for member in members if member is not NoneType) if NoneType in members else hint


def refuse_unknown(names: Iterable[str], known: Collection[str], where: str) -> None:
    for name in names:
        if name not in known:
            raise UsageError(f"{where}: there is no option {quoted(name)}{suggestion(name, known)}")


def suggestion(name: str, known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean {quoted(close[0])}?" if close else ""


def _convert(field: dataclasses.Field[Any], hint: Any, value: object) -> object:
    if value is None and field.default is None:
        return None
    hint, name = without_none(hint), flag(field.name)
    if typing.get_origin(hint) is tuple:
        items = [_text(field, item) for item in (value if isinstance(value, list | tuple) else [value])]
        # A list from a file or from Python is already split; the command line splits its own.
        return tuple(split_at_commas(items) if isinstance(value, str) and field.metadata["commas"] else items)
    if typing.get_origin(hint) is Literal:
        choices = typing.get_args(hint)
        if not isinstance(value, str) or value not in choices:
            raise UsageError(f"{name} is {quoted(str(value))}, not one of {', '.join(choices)}")
        return value
    if hint is bool:
        if not isinstance(value, bool):
            raise UsageError(f"{name} is {quoted(str(value))}, not true or false")
        return value
    if hint is str:
        return _text(field, value)
    try:
        number = parse_duration(value) if hint is Duration and isinstance(value, str) else float(str(value))
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (hint is int and number % 1):
        raise UsageError(f"{name} is {quoted(str(value))}, not a {'whole ' if hint is int else ''}number")
    return int(number) if hint is int else number


def split_at_commas(items: Iterable[str]) -> list[str]:
    return [part.strip() for item in items for part in item.split(",") if part.strip()]


def _text(field: dataclasses.Field[Any], value: object) -> str:
    name, kind = flag(field.name), field.metadata["metavar"]
    if isinstance(value, bool) and kind in _LABELS:
        return str(value).lower()
    is_number = isinstance(value, numbers.Real | decimal.Decimal) and not isinstance(value, bool)
    if not (isinstance(value, str | os.PathLike) or (is_number and kind not in _PLACES)):
        raise UsageError(f"{name} is {quoted(str(value))}, of type {type(value).__name__}; give its {kind} as text")
    text = os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
    if kind in _PLACES and not text:
        raise UsageError(f"{name} is empty; give its {kind}, or leave the option out")
    if kind in _PLACES and re.search(r"[\0-\x1f]", text):
        raise UsageError(
            f"{name} is {quoted(text)}, with a control character; in a config file, put a path with \\ in single quotes"
        )
    return text
