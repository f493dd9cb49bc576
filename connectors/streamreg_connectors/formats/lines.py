"""Cuts text into one record for each line, whatever the line end."""

from collections import Counter
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from streamreg_connectors.formats.cutter import KEPT_BYTES, Cutter, Piece, refused, skipped
from streamreg_connectors.formats.framing import CR, LF, SPACE, TAB, Frames, frame
from streamreg_connectors.formats.spans import Bytes
from streamreg_connectors.records import MAX_RECORD_BYTES, Records

_TOO_LARGE = "too_large", f"the line is longer than {MAX_RECORD_BYTES >> 20} MiB; only its start is kept"
_LATE = "partial_line", "this was added to a last line that had already been read without its line end"


class LineCutter(Cutter):
    def cut(self, data: Bytes, final: bool) -> Piece:
        if not len(data):
            return skipped(0)
        after = self.state.get("after")
        if after == "cr" and data[0] == LF:
            piece = skipped(1)
        elif after in ("open", "long"):
            return self._finish_line(data, after)
        elif not data[0]:  # A run of NULs may be longer than any line.
            piece = skipped(int(np.argmax(data != 0)) or len(data))
        else:
            unended = final and data[-1] not in (LF, CR)
            piece = self._cut_lines(np.append(data, np.uint8(LF)) if unended else data, final)
        if piece.size > len(data):
            self._set_after("open")
            return piece._replace(size=len(data), line_ends=piece.line_ends - 1)
        if piece.size:
            self._set_after("cr" if data[piece.size - 1] == CR else None)
        elif len(data) > MAX_RECORD_BYTES < _line_length(data[: MAX_RECORD_BYTES + 1]):
            self._set_after("long")
            return refused(MAX_RECORD_BYTES, 0, data[:KEPT_BYTES].tobytes(), *_TOO_LARGE)
        return piece

    def _cut_lines(self, data: Bytes, final: bool) -> Piece:
        return self._piece(data, frame(data, final, self._max_rows), {})

    def _piece(self, data: Bytes, frames: Frames, left_out: dict[int, str]) -> Piece:
        """`left_out` has the row and the kind of each line that is no record, such as a comment."""
        starts, ends, lines, size, line_ends, counts = frames
        if left_out:
            starts, ends, lines = (np.delete(array, list(left_out)) for array in (starts, ends, lines))
            counts = {**counts, **Counter(left_out.values())}
        return Piece(size, line_ends, gather(data, starts, ends), lines, self._decoder, self.has_header, counts)

    def _finish_line(self, data: Bytes, after: str) -> Piece:
        """Pass over the rest of a line whose start has been dealt with."""
        length = _line_length(data)
        ended = length < len(data)
        rest = data[: min(length, KEPT_BYTES)].tobytes()
        late = after == "open" and bool(rest.strip())
        if ended:
            self._set_after("cr" if data[length] == CR else None)
        elif late:
            self._set_after("long")
        size, line_ends = length + ended, int(ended)
        return refused(size, line_ends, rest, *_LATE) if late else skipped(size, line_ends)

    def _set_after(self, after: Literal["cr", "open", "long"] | None) -> None:
        self.state = self.state.copy()
        if after:
            self.state["after"] = after
        else:
            self.state.pop("after", None)


def rows_opening_with(signs: bytes, data: Bytes, frames: Frames) -> list[list[int]]:
    """For each sign, the lines in which it is the first byte after the indentation."""
    firsts = data[frames.starts]
    if ((firsts == SPACE) | (firsts == TAB)).any():
        text = data[: frames.size]
        filled = np.flatnonzero((text != SPACE) & (text != TAB))
        firsts = data[filled[filled.searchsorted(frames.starts)]]
    return [np.flatnonzero(firsts == sign).tolist() for sign in signs]


def gather(data: Bytes, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> Records:
    """The records side by side, which takes a copy only if something was left out between them."""
    if not len(starts):
        return Records.of([])
    offsets = np.zeros(len(starts) + 1, np.int64)
    np.cumsum(ends - starts, out=offsets[1:])
    if offsets[-1] == ends[-1] - starts[0]:
        return Records(data[starts[0] : ends[-1]], offsets)
    gaps = np.flatnonzero(starts[1:] != ends[:-1])
    runs = zip(starts[np.append(0, gaps + 1)].tolist(), ends[np.append(gaps, -1)].tolist(), strict=True)
    memory = data.data
    return Records(np.frombuffer(bytearray().join([memory[start:end] for start, end in runs]), np.uint8), offsets)


def _line_length(data: Bytes) -> int:
    text = data.tobytes()
    return min((index for index in (text.find(LF), text.find(CR)) if index >= 0), default=len(text))
