"""Leaves out the lines that a format marks by their first character, since a decoder makes a row of every record."""

import numpy as np
from numpy.typing import NDArray

from streamreg_connectors.formats.cutter import Piece
from streamreg_connectors.formats.framing import SPACE, TAB, Frames
from streamreg_connectors.formats.lines import gather
from streamreg_connectors.formats.spans import Bytes
from streamreg_connectors.records import Decoder


def first_marks(data: Bytes, frames: Frames) -> Bytes:
    """Each line's first byte after its indentation."""
    marks: Bytes = data[frames.starts]
    if ((marks == SPACE) | (marks == TAB)).any():
        text = data[: frames.size]
        filled = np.flatnonzero((text != SPACE) & (text != TAB))
        marks = data[filled[filled.searchsorted(frames.starts)]]
    return marks


def piece_without(data: Bytes, frames: Frames, decoder: Decoder, **kinds: NDArray[np.bool_]) -> Piece:
    """Each keyword is a kind of skipped line, and says which of the frames are of it."""
    kept = ~np.logical_or.reduce(list(kinds.values()))
    frames = frames._replace(starts=frames.starts[kept], ends=frames.ends[kept], lines=frames.lines[kept])
    counts = frames.skipped | {kind: int(chosen.sum()) for kind, chosen in kinds.items()}
    return Piece(frames.size, frames.line_ends, gather(data, frames), frames.lines, decoder, skipped=counts)
