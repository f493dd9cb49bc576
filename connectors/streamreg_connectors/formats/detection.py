"""Tells a text format from the first bytes of a file, whatever its name. A new format is one line in `_FORMATS`."""

import re
from collections.abc import Callable
from typing import NamedTuple

from streamreg_connectors.errors import UsageError
from streamreg_connectors.formats.cutter import Cutter
from streamreg_connectors.formats.dialect import Hints, comments_end, sniff
from streamreg_connectors.formats.lines import LineCutter
from streamreg_connectors.formats.table import TableCutter
from streamreg_connectors.source import Reading

_BOM = b"\xef\xbb\xbf"
_JSON_OBJECT = re.compile(rb'\s*\{\s*["}]')


class Layout(NamedTuple):
    cutter: Cutter
    start: int = 0
    """The offset of the first record."""


class Head(NamedTuple):
    """The start of a file, after any byte order mark."""

    text: bytes
    lines: bytes
    """The whole lines of `text`."""
    more: bool
    """A live stream may yet add to it."""
    hints: Hints
    reading: Reading


def _json_lines(head: Head) -> Layout | None:
    from streamreg_connectors.formats.json_events import JsonDecoder

    return Layout(LineCutter(JsonDecoder(head.reading), head.reading.batch_size))


def _table(head: Head) -> Layout | None:
    dialect = sniff(head.lines, head.hints, head.more)
    return dialect and Layout(TableCutter(dialect, head.reading), dialect.start)


def _is_json_lines(head: Head) -> bool:
    """One damaged line at the start does not hide the format."""
    lines = head.lines.lstrip().splitlines()[:5]
    return 2 * sum(bool(_JSON_OBJECT.match(line)) for line in lines) >= max(len(lines), 1)


_FORMATS: dict[str, tuple[Callable[[Head], bool], Callable[[Head], Layout | None]]] = {
    "jsonl": (_is_json_lines, _json_lines),
    "csv": (lambda head: True, _table),
}


def detect(text: bytes, whole: bool, more: bool, format: str, hints: Hints, reading: Reading) -> Layout | None:
    """How to read a file that starts with `text`, or is all of it if `whole`. None if it shows no record yet."""
    skipped = len(_BOM) * text.startswith(_BOM)
    text = text[skipped:]
    if text.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise UsageError("it starts like UTF-16 text; add --encoding utf-16")
    if text.startswith(b"PK\x03\x04"):
        raise UsageError("it is a zip archive or a spreadsheet; unpack it, or save it as CSV")
    if b"\0" in text[:256]:
        raise UsageError("it is neither Parquet nor UTF-8 text; if it is text, name its encoding with --encoding")
    lines = text[: max(text.rfind(b"\n"), text.rfind(b"\r")) + 1]
    if whole and lines != text:
        lines = text + b"\n"
    head = Head(text, lines, more, hints, reading)
    if format == "auto":
        format = "csv" if hints.delimiter else next(name for name, (looks, _) in _FORMATS.items() if looks(head))
    layout = _FORMATS[format][1](head)
    return layout and Layout(layout.cutter, min(layout.start, len(text)) + skipped)
