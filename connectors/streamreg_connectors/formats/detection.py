"""Tells a text format from the first bytes of a file, whatever its name. Formats are imported when they are met."""

import logging
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from streamreg_base.errors import UsageError, quoted
from streamreg_connectors.formats.cutter import Cutter
from streamreg_connectors.formats.dialect import Hints, sniff
from streamreg_connectors.formats.lines import LineCutter
from streamreg_connectors.formats.sparse_text_detection import looks_like_libsvm, looks_like_vowpal, unsupported_variant
from streamreg_connectors.formats.table_cutter import TableCutter
from streamreg_connectors.records import MAX_RECORD_BYTES
from streamreg_connectors.source import Reading

logger = logging.getLogger(__name__)

_SAMPLE_LINES = 20
_JSON_OBJECT = re.compile(rb'\s*\{\s*["}]')
_JSON_ARRAY = re.compile(rb"\s*\[\s*(?:\{|\]\s*$)")
_JSON_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"')
_ADJOINING_OBJECTS = re.compile(rb"\}\s*\{")
_ARFF_COMMENTS = re.compile(rb"(?:\s*+%[^\r\n]*+)*+\s*+")
_ARFF_START = re.compile(rb"(?i)@(?:relation|attribute)\s")
_ARFF_BELOW_TITLES = re.compile(rb"(?i)[\r\n]@relation\s[^\r\n]*+\s++@attribute\s")
_ARFF_DATA = re.compile(rb"(?i)@data(?![^\s%])[^\r\n]*+(?:\r\n?|\n)")
_NO_TABLES = {
    "JSON below a comment or a Markdown fence, which JSON does not allow; remove that": re.compile(
        rb'(?:(?:#|//|/\*|```)[^\r\n]*+\s++)++(?:\[\s*)?\{\s*"'
    ),
    "JSON whose events are lists, and so have no names; write objects or CSV": re.compile(
        rb'\s*+(?:\[\s*+\[|\[\s*+["\d-][^\]\r\n]*,[^\]\r\n]*+\],?[ \t]*+[\r\n]\s*+\[)'
    ),
    "objects without double quotes around their keys, which is not JSON; write them with json.dumps": re.compile(
        rb"\s*+\[?\s*+\{\s*+(?:'[^'\r\n]*+'|[A-Za-z_$][\w$]*+)\s*+:"
    ),
    "JSON with a prefix before each object; remove that": re.compile(
        rb'(?:[^\r\n{",;\t|]++\{\s*+"[^\r\n]*\}[ \t]*+[\r\n]++){2}'
    ),
    "JSON whose objects are encoded again as strings; decode it with jq -r": re.compile(
        rb'\s*+"\{\s*+\\"[^\r\n]*\}"\s'
    ),
    "XML or HTML; save it as CSV or JSON": re.compile(rb"(?i)\s*+<(?:\?xml|!doctype|html)"),
}
"""Text that would otherwise be split at its commas or spaces as a table."""


class Detected(NamedTuple):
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


def _is_arff(head: Head) -> bool:
    """A stream of only `%` comments counts too, while a header may yet follow them."""
    start = _after_arff_comments(head.lines)
    if start == len(head.lines):
        return head.more and b"%" in head.lines
    return bool(_ARFF_START.match(head.lines, start) or _ARFF_BELOW_TITLES.search(head.lines))


def _after_arff_comments(text: bytes, start: int = 0) -> int:
    return _ARFF_COMMENTS.match(text, start).end()  # type: ignore[union-attr]


def _arff_header_end(text: bytes) -> int:
    """Just past the line of `@data`, or 0 if there is none."""
    for found in _ARFF_DATA.finditer(text):
        if text[max(found.start() - 64, 0) : found.start()].rstrip(b" \t").endswith((b"\n", b"\r")):
            return found.end()
    return 0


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
    return b":" in head.lines and looks_like_libsvm(head.lines, head.hints.expected)


def _is_vowpal(head: Head) -> bool:
    if b"|" not in head.lines:
        return False
    if looks_like_vowpal(head.lines, head.hints.expected, bool(head.hints.earlier)):
        return True
    if head.hints.expected and not head.hints.earlier and looks_like_vowpal(head.lines):
        logger.info("Lines with a | are read as a table, as the options name its columns. If not, add --format vw.")
    return False


def _arff(head: Head) -> Detected | None:
    from streamreg_connectors.formats.arff import ArffCutter
    from streamreg_connectors.formats.arff_header import read_header

    start = _arff_header_end(head.lines)
    first_row = head.text[_after_arff_comments(head.text, start) :][:1]
    if not head.text or (head.more and not (start and first_row)):
        return None
    if not start:
        raise UsageError(f"it has no ARFF header that ends in @data within {MAX_RECORD_BYTES >> 20} MiB")
    cutter = ArffCutter(read_header(head.lines[:start]), first_row == b"{", head.reading)
    return Detected(cutter, min(start, len(head.text)))


def _json_lines(head: Head) -> Detected:
    from streamreg_connectors.formats.json_events import JsonDecoder

    return Detected(LineCutter(JsonDecoder(head.reading), head.reading.batch_size))


def _json(head: Head) -> Detected:
    from streamreg_connectors.formats.json_array import JsonArrayCutter
    from streamreg_connectors.formats.json_events import JsonDecoder

    return Detected(JsonArrayCutter(JsonDecoder(head.reading), head.reading.batch_size))


def _libsvm(head: Head) -> Detected:
    from streamreg_connectors.formats.sparse_text import LibsvmCutter, decode_sparse_text

    return Detected(LibsvmCutter(partial(decode_sparse_text, vowpal=False), head.reading.batch_size))


def _vowpal(head: Head) -> Detected:
    from streamreg_connectors.formats.sparse_text import decode_sparse_text

    return Detected(LineCutter(partial(decode_sparse_text, vowpal=True), head.reading.batch_size))


def _table(head: Head) -> Detected | None:
    dialect = sniff(head.lines, head.hints, head.more, head.reading.verbatim)
    if dialect is None:
        return None
    header = dialect.header if any(dialect.header) else ()
    return Detected(TableCutter(dialect, head.reading), dialect.start, header, dialect.inherits)


_FORMATS: dict[str, tuple[Callable[[Head], bool], Callable[[Head], Detected | None]]] = {
    "arff": (_is_arff, _arff),
    "jsonl": (_is_json_lines, _json_lines),
    "json": (_is_json, _json),
    "libsvm": (_is_libsvm, _libsvm),
    "vw": (_is_vowpal, _vowpal),
    "csv": (lambda head: True, _table),
}


def needs_more_lines(text: bytes) -> bool:
    """Whether a longer start of a file would tell its format better. A JSON array may be all on one line."""
    text = text.removeprefix(BOM_UTF8)
    start = _after_arff_comments(text)
    if start == len(text) or _ARFF_START.match(text, start):
        return not (end := _arff_header_end(text)) or _after_arff_comments(text, end) == len(text)
    if _JSON_OBJECT.match(text):
        from streamreg_connectors.formats.json_envelope import may_be_unfinished_envelope

        if may_be_unfinished_envelope(text):
            return True
    return max(text.count(b"\n"), text.count(b"\r")) < _SAMPLE_LINES and not _JSON_ARRAY.match(text)


def _refuse_envelope(head: Head) -> None:
    from streamreg_connectors.formats.json_envelope import path_to_events

    if path := path_to_events(head.text, head.hints.expected, head.more):
        selector = "".join(f".{key}" if key.isidentifier() and key.isascii() else f".{quoted(key)}" for key in path)
        raise UsageError(
            f"it is one JSON object, with its events in the list {quoted('.'.join(path))}; unwrap them with "
            f"jq -c '{selector}[]', or add --format json if the object is one event"
        )


def _refuse_other_text(head: Head) -> None:
    what = next((what for what, pattern in _NO_TABLES.items() if pattern.match(head.text)), "")
    if not what and re.search(rb" [^\s:]{1,64}:[-\d.]", head.lines[:4096]):
        what = (variant := unsupported_variant(head.lines)) and f"{variant}, which is not supported"
    if what:
        raise UsageError(f"it looks like {what}. If it is a table, add --format csv")


def detect(text: bytes, whole: bool, more: bool, format: str, hints: Hints, reading: Reading) -> Detected | None:
    """How to read a file that starts with `text`, or is all of it if `whole`. None if it shows no record yet."""
    skipped = len(BOM_UTF8) * text.startswith(BOM_UTF8)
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
        if format in ("json", "jsonl"):
            _refuse_envelope(head)
        elif format == "csv" and not hints.delimiter:
            _refuse_other_text(head)
    found = _FORMATS[format][1](head)
    return found and found._replace(start=min(found.start, len(text)) + skipped)
