"""Cuts text into one record for each line, whatever the line end."""

from typing import Literal

import numpy as np

from streamreg_connectors.formats.cutter import Cutter, Piece, refused, skipped
from streamreg_connectors.formats.framing import CR, LF, Frames, frame
from streamreg_connectors.formats.spans import Bytes
from streamreg_connectors.records import MAX_RECORD_BYTES, Decoder, Records

_KEPT_BYTES = 1024
_TOO_LARGE = "too_large", f"the line is longer than {MAX_RECORD_BYTES >> 20} MiB; only its start is kept"
_LATE = "partial_line", "this was added to a last line that had already been read without its line end"


class LineCutter(Cutter):
    def __init__(self, decoder: Decoder, max_rows: int) -> None:
        self._decoder = decoder
        self._max_rows = max_rows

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
            return refused(MAX_RECORD_BYTES, 0, data[:_KEPT_BYTES].tobytes(), *_TOO_LARGE)
        return piece

    def _cut_lines(self, data: Bytes, final: bool) -> Piece:
        frames = frame(data, final, self._max_rows)
        return Piece(
            frames.size, frames.line_ends, gather(data, frames), frames.lines, self._decoder, False, frames.skipped
        )

    def _finish_line(self, data: Bytes, after: str) -> Piece:
        """Pass over the rest of a line whose start has been dealt with."""
        length = _line_length(data)
        ended = length < len(data)
        rest = data[: min(length, _KEPT_BYTES)].tobytes()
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


def gather(data: Bytes, frames: Frames) -> Records:
    """The records side by side, which takes a copy only if something was left out between them."""
    starts, ends = frames.starts, frames.ends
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
