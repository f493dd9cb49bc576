"""Tells LIBSVM and Vowpal Wabbit text from tables, by a file's first lines."""

import codecs
import re
from collections.abc import Callable, Sequence

_SNIFFED_LINES = 100

_NUMBER = rb"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+"
_LIBSVM_LINE = re.compile(
    rb"(?P<label>[^\s:|;,]++(?:\s++|$))?+(?:qid:\S++\s*+)?+(?P<pair>\d++:(?:%b|(?i:nan|-?inf))(?:\s++|$))*+" % _NUMBER
)
_VOWPAL_START = re.compile(rb"(?![{[\"])(?:[^\s|,;]++\s++(?:%b\s++){0,2})?[^\s|,;]*+\s*+\|" % _NUMBER)
# A `name:0.5` that is not a time of day.
_VOWPAL_VALUE = re.compile(rb"[\s|](?!\d\d?:\d\d(?![^\s|]))[^\s|:]++:%b(?![^\s|])" % _NUMBER)
_VOWPAL_NAMESPACE = re.compile(rb"\S++\s++\S|\s++\S++\s++\S")
# A label, and then only words between the bars.
_VOWPAL_WORDS = re.compile(rb"[^\s|]++\s[^|]*+\|[^|]*+(?:\|[^\s\d|][^|]*+)*+")
_ONE_TIME = re.compile(rb"(?:\S+\s+)?\d\d?:\d\d")
_TIMES = re.compile(rb"(?:[^\s:]++\s++)?+(?:[012]?\d:[0-5]\d(?::[0-5]\d)?+(?:\s++|$))++")
_VARIANTS = {
    "LIBSVM with several labels on a line": re.compile(rb"(?:\d++(?:,\d++)*+)?+(?:\s*+\d++:%b)++" % _NUMBER),
    "LIBFFM, with fields before its indices": re.compile(rb"%b(?:\s++\d++:\d++:%b)++" % (_NUMBER, _NUMBER)),
    "name:value pairs without Vowpal Wabbit's | after the label": re.compile(
        rb"%b(?:\s++[^\W\d][^\s:|,;]*+:%b)++" % (_NUMBER, _NUMBER)
    ),
}


def looks_like_libsvm(head: bytes, expected: Sequence[str] = ()) -> bool:
    """`expected` are the names in the options. A table of times of day must not pass for `index:value` pairs."""
    lines = _first_lines(head, lambda line: line.partition(b"#")[0])
    matches = [match for line in lines if (match := _LIBSVM_LINE.fullmatch(line))]
    times = _TIMES if _names_a_position(expected) else _ONE_TIME
    paired = [match for match in matches if match["pair"] and not times.fullmatch(match[0])]
    return bool(paired) and _mostly(len(matches), lines) and not _is_header(lines[0], expected)


def looks_like_vowpal(head: bytes, expected: Sequence[str] = (), follows_table: bool = False) -> bool:
    """A table has bars too. `follows_table` says that the file before had a header, which this one may share."""
    lines = _first_lines(head, lambda line: line)
    started = [line for line in lines if _VOWPAL_START.match(line)]
    if not started or not _mostly(len(started), lines) or _is_header(lines[0], expected):
        return False
    evident = [line for line in started if _shows_features(line)]
    is_ragged, starts_with_label = len({line.count(b"|") for line in lines}) > 1, re.match(_NUMBER + rb"\s", lines[0])
    if 3 * len(evident) >= len(started):
        return bool(lines[0] == evident[0] or starts_with_label or is_ragged)
    # `1 | word` fits both. A table without a header is of use only if an option names a column by its position.
    label = lines[0].split()[0]
    lacks_header = starts_with_label or any(line.split()[0] == label for line in lines[1:])
    fits = _mostly(sum(bool(_VOWPAL_WORDS.fullmatch(line)) for line in started), lines)
    return bool(fits and lacks_header) and not (follows_table or _names_a_position(expected))


def unsupported_variant(head: bytes) -> str:
    """What the lines are, if they are like LIBSVM's but cannot be read as such."""
    lines = _first_lines(head, lambda line: line.partition(b"#")[0])
    for variant, pattern in _VARIANTS.items():
        matches = [line for line in lines if pattern.fullmatch(line) and not _TIMES.fullmatch(line)]
        if matches and _mostly(len(matches), lines):
            return variant
    return ""


def _names_a_position(expected: Sequence[str]) -> bool:
    return any(name.strip().isdecimal() for name in expected)


def _is_header(line: bytes, expected: Sequence[str]) -> bool:
    """Whether it has no value, and one of its cells is a name from the options."""
    text = line.decode(errors="replace").casefold()
    cells = {cell.strip(' \t"') for cell in (text.split("|") if "|" in text else text.split())}
    named = any(name.strip().casefold() in cells for name in expected if not name.strip().isdecimal())
    return named and not _VOWPAL_VALUE.search(line) and not re.match(_NUMBER + rb"\s", line)


def _shows_features(line: bytes) -> bool:
    """Whether it has a feature with a value, or else namespaces of bare words where a table would have cells."""
    head, *namespaces = line.split(b"|")
    if not head and not namespaces[-1]:  # A table with a border.
        return False
    if _VOWPAL_VALUE.search(line, len(head)):
        return True
    spaced = not head or head[-1:].isspace() or bool(re.match(_NUMBER + rb"\s", head))
    return spaced and line.count(b"| ") <= 1 and all(map(_VOWPAL_NAMESPACE.match, namespaces))


def _first_lines(head: bytes, content: Callable[[bytes], bytes]) -> list[bytes]:
    """The head may end within a line, so that line's last word is dropped."""
    lines = head.removeprefix(codecs.BOM_UTF8).splitlines()
    if lines and not head.endswith((b"\n", b"\r")) and len(lines[-1].split()) > 2:
        lines[-1] = lines[-1].rsplit(None, 1)[0]
    return [text for line in lines if (text := content(line).strip())][:_SNIFFED_LINES]


def _mostly(count: int, lines: list[bytes]) -> bool:
    return 3 * count >= 2 * len(lines)
