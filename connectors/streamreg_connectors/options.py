"""Declares an option once: a dataclass field that is also a flag, a config key and a Python keyword.

A module of settings imports nothing heavy, since `--help` loads them all. The field's annotation picks the parser:
`bool`, `int`, `float`, `str`, `Duration`, a `Literal` of strings, `tuple[str, ...]`, or one of those `| None`.
"""

import dataclasses
import re
from typing import NewType, TypeVar

from streamreg_connectors.errors import UsageError, quoted

T = TypeVar("T")

Duration = NewType("Duration", float)
"""Seconds. Users write `90s`, `5m`, `2h` or `1d`."""

SECONDS_PER = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}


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
