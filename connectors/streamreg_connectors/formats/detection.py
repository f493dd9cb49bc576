"""Tells a text format from the first bytes of a file, whatever its name. Formats are imported when they are met."""

import re
from collections.abc import Callable
from typing import NamedTuple

from streamreg_base.errors import UsageError
from streamreg_connectors.formats.cutter import Cutter
from streamreg_connectors.formats.dialect import Hints, sniff
from streamreg_connectors.formats.lines import LineCutter
from streamreg_connectors.formats.table import TableCutter
from streamreg_connectors.source import Reading

_SAMPLE_LINES = 20
_BOM = b"\xef\xbb\xbf"
_JSON_OBJECT = re.compile(rb'\s*\{\s*["}]')
_JSON_ARRAY = re.compile(rb"\s*\[\s*(?:\{|\]\s*$)")
_JSON_BELOW_REMARKS = re.compile(rb'(?:(?:#|//|/\*|```)[^\r\n]*+\s++)++(?:\[\s*)?\{\s*"')
_JSON_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"')
_ADJOINING_OBJECTS = re.compile(rb"\}\s*\{")


class Layout(NamedTuple):
    cutter: Cutter
    start: int = 0
    """The offset of the first record."""
    header: tuple[str, ...] = ()
    inherits: bool = False
    """The header is that of the file before."""


class Head(NamedTuple):
    """The start of a file, after any byte order mark."""

    text: bytes
    lines: bytes
    """The whole lines of `text`."""
    more: bool
    """A live stream may yet add to it."""
    hints: Hints
    reading: Reading


def _is_json_lines(head: Head) -> bool:
    """A few damaged lines at the start do not hide the format."""
    lines = [line.strip() for line in head.lines.lstrip().splitlines()[:10] if line.strip()]
    objects = [line for line in lines if _JSON_OBJECT.match(line) and line.endswith(b"}")]
    if not objects or 2 * len(objects) < len(lines) or _JSON_ARRAY.match(head.text):
        return False
    return len(lines) > 2 or not _ADJOINING_OBJECTS.search(_JSON_STRING.sub(b"", objects[0]))


def _is_json(head: Head) -> bool:
    # Without a whole line, the start of an object may still be the start of JSON Lines.
    return bool(_JSON_ARRAY.match(head.text) or (_JSON_OBJECT.match(head.text) and (head.lines or not head.more)))


def _is_libsvm(head: Head) -> bool:
    if b":" not in head.lines:
        return False
    from streamreg_connectors.formats.sparse_text import looks_like_libsvm

    return looks_like_libsvm(head.lines)


def _is_vowpal(head: Head) -> bool:
    if b"|" not in head.lines:
        return False
    from streamreg_connectors.formats.sparse_text import looks_like_vowpal

    return looks_like_vowpal(head.lines)


def _json_lines(head: Head) -> Layout:
    from streamreg_connectors.formats.json_events import JsonDecoder

    return Layout(LineCutter(JsonDecoder(head.reading), head.reading.batch_size))


def _json(head: Head) -> Layout:
    from streamreg_connectors.formats.json_array import JsonArrayCutter
    from streamreg_connectors.formats.json_events import JsonDecoder

    return Layout(JsonArrayCutter(JsonDecoder(head.reading), head.reading.batch_size))


def _libsvm(head: Head) -> Layout:
    from streamreg_connectors.formats.sparse_text import LibsvmCutter, LibsvmDecoder

    return Layout(LibsvmCutter(LibsvmDecoder(head.reading), head.reading.batch_size))


def _vowpal(head: Head) -> Layout:
    from streamreg_connectors.formats.sparse_text import VowpalDecoder

    return Layout(LineCutter(VowpalDecoder(head.reading), head.reading.batch_size))


def _table(head: Head) -> Layout | None:
    dialect = sniff(head.lines, head.hints, head.more, head.reading.verbatim)
    if dialect is None:
        return None
    header = dialect.header if any(dialect.header) else ()
    return Layout(TableCutter(dialect, head.reading), dialect.start, header, dialect.inherits)


_FORMATS: dict[str, tuple[Callable[[Head], bool], Callable[[Head], Layout | None]]] = {
    "jsonl": (_is_json_lines, _json_lines),
    "json": (_is_json, _json),
    "libsvm": (_is_libsvm, _libsvm),
    "vw": (_is_vowpal, _vowpal),
    "csv": (lambda head: True, _table),
}


def needs_more_lines(text: bytes) -> bool:
    """Whether a longer start of a file would tell its format better. A JSON array may be all on one line."""
    return max(text.count(b"\n"), text.count(b"\r")) < _SAMPLE_LINES and not _JSON_ARRAY.match(text.removeprefix(_BOM))


def detect(text: bytes, whole: bool, more: bool, format: str, hints: Hints, reading: Reading) -> Layout | None:
    """How to read a file that starts with `text`, or is all of it if `whole`. None if it shows no record yet."""
    skipped = len(_BOM) * text.startswith(_BOM)
    text = text[skipped:]
    if text.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise UsageError("it starts like UTF-16 text; add --encoding utf-16")
    if text.startswith(b"PK\x03\x04"):
        raise UsageError("it is a zip archive or a spreadsheet; unpack it, or save it as CSV")
    if text.count(0, 0, 256) > 2:
        raise UsageError("it is neither Parquet nor UTF-8 text; if it is text, name its encoding with --encoding")
    lines = text[: max(text.rfind(b"\n"), text.rfind(b"\r")) + 1]
    if whole and lines != text:
        lines = text + b"\n"
    head = Head(text, lines, more, hints, reading)
    if format == "auto":
        format = "csv" if hints.delimiter else next(name for name, (looks, _) in _FORMATS.items() if looks(head))
        if format == "csv" and not hints.delimiter and _JSON_BELOW_REMARKS.match(text):
            raise UsageError("it is JSON below a comment or a Markdown fence, which JSON does not allow; remove that")
    layout = _FORMATS[format][1](head)
    return layout and layout._replace(start=min(layout.start, len(text)) + skipped)
