"""The text formats of Vowpal Wabbit and LIBSVM. docs/formats.md gives the rules."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import to_arrow, to_strings
from streamreg_base.errors import quoted
from streamreg_connectors.formats.cutter import Piece
from streamreg_connectors.formats.framing import frame
from streamreg_connectors.formats.lines import LineCutter, gather
from streamreg_connectors.formats.spans import Bytes
from streamreg_connectors.formats.sparse_text_tokens import PROBLEMS, tokenise
from streamreg_connectors.formats.utf8 import not_utf8
from streamreg_connectors.records import Decoded, Records
from streamreg_connectors.source import Fault, Reading

_ROLES = {"target": "label", "weight": "weight", "id": "tag"}
_SNIFFED_LINES = 100

_NUMBER = rb"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+"
_LIBSVM_LINE = re.compile(
    rb"(?P<label>[^\s:|;,]++(?:\s++|$))?+(?:qid:\S++\s*+)?+(?P<pair>\d++:(?:%b|(?i:nan|-?inf))(?:\s++|$))*+" % _NUMBER
)
_VOWPAL_START = re.compile(rb"(?![{[\"])(?:[^\s|,;]++\s++(?:%b\s++){0,2})?[^\s|,;]*+\s*+\|" % _NUMBER)
_VOWPAL_VALUE = re.compile(rb"[\s|](?!\d\d?:\d\d(?![^\s|]))[^\s|:]++:%b(?![^\s|])" % _NUMBER)
_VOWPAL_NAMESPACE = re.compile(rb"\S++\s++\S|\s++\S++\s++\S")


class _SparseDecoder:
    _vowpal: bool

    def __init__(self, reading: Reading) -> None:
        """Every key of these formats is a sparse feature, so `reading` changes nothing."""

    def __call__(self, records: Records) -> Decoded:
        tokens = tokenise(records, self._vowpal)
        keys = to_strings(tokens.keys, tokens.key_offsets)
        columns = {
            "label": _optional_texts(tokens.labels, tokens.label_offsets),
            "": pa.MapArray.from_arrays(to_arrow(tokens.row_offsets), keys, to_arrow(tokens.values)),
        }
        if (weighted := tokens.weights == tokens.weights).any():
            columns["weight"] = to_arrow(tokens.weights, weighted)
        if len(tokens.tags):
            columns["tag"] = _optional_texts(tokens.tags, tokens.tag_offsets)
        faults = {row: Fault(row, "invalid_text", "the line is not UTF-8 text") for row in not_utf8(records)}
        for row in np.flatnonzero(tokens.problems[:, 0]).tolist():
            problem, start, stop = tokens.problems[row].tolist()
            reason, detail = PROBLEMS[problem]
            faults.setdefault(row, Fault(row, reason, detail.format(quoted(records.data[start:stop].tobytes()))))
        batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
        return Decoded(batch, sorted(faults.values()), _ROLES)


class VowpalDecoder(_SparseDecoder):
    """Decodes lines such as `1 0.5 tag|namespace:2 feature:0.3 other`."""

    _vowpal = True


class LibsvmDecoder(_SparseDecoder):
    """Decodes lines such as `-1 qid:3 1:0.5 7:2 # comment`."""

    _vowpal = False


class LibsvmCutter(LineCutter):
    """Leaves out the lines that are comments, since a decoder makes a row of every record."""

    def _cut_lines(self, data: Bytes, final: bool) -> Piece:
        frames = frame(data, final, self._max_rows)
        kept = data[frames.starts] != ord("#")
        frames = frames._replace(starts=frames.starts[kept], ends=frames.ends[kept], lines=frames.lines[kept])
        return Piece(frames.size, frames.line_ends, gather(data, frames), frames.lines, self._decoder)


def looks_like_libsvm(head: bytes) -> bool:
    lines = _first_lines(head, lambda line: line.partition(b"#")[0])
    matches = [match for line in lines if (match := _LIBSVM_LINE.fullmatch(line))]
    # A table whose only other column is a time of day has one pair in each line, and so does one with a header.
    paired = [match for match in matches if match["pair"] and not re.fullmatch(rb"(\S+\s+)?\d\d?:\d\d", match[0])]
    return bool(paired) and _mostly(len(matches), lines)


def looks_like_vowpal(head: bytes) -> bool:
    """A table has bars too, so many lines must also hold what a table's rows do not, and the first is no header."""
    lines = _first_lines(head, lambda line: line)
    started = [line for line in lines if _VOWPAL_START.match(line)]
    telling = [line for line in started if _is_telling(line)]
    if not telling or not _mostly(len(started), lines) or 3 * len(telling) < len(started):
        return False
    has_header = lines[0] != telling[0] and not re.match(_NUMBER + rb"\s", lines[0])
    return not has_header or len({line.count(b"|") for line in lines}) > 1


def _is_telling(line: bytes) -> bool:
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
    lines = head.removeprefix(b"\xef\xbb\xbf").splitlines()
    if lines and not head.endswith((b"\n", b"\r")) and len(lines[-1].split()) > 2:
        lines[-1] = lines[-1].rsplit(None, 1)[0]
    return [text for line in lines if (text := content(line).strip())][:_SNIFFED_LINES]


def _mostly(count: int, lines: list[bytes]) -> bool:
    return 3 * count >= 2 * len(lines)


def _optional_texts(data: Bytes, offsets: NDArray[np.int32]) -> pa.Array:
    return to_strings(data, offsets, offsets[1:] != offsets[:-1])
