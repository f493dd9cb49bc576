"""The text formats of Vowpal Wabbit and LIBSVM. docs/formats.md gives the rules."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_base.arrays import to_arrow, to_strings
from streamreg_base.errors import quoted
from streamreg_connectors.formats.cutter import Piece
from streamreg_connectors.formats.framing import frame
from streamreg_connectors.formats.lines import LineCutter, rows_opening_with
from streamreg_connectors.formats.spans import Bytes, count_bytes, with_slack
from streamreg_connectors.formats.sparse_text_tokens import PROBLEMS, tokenise
from streamreg_connectors.formats.utf8 import not_utf8
from streamreg_connectors.records import Decoded, Records
from streamreg_connectors.source import Fault

_ROLES = {"target": "label", "weight": "weight", "id": "tag"}


def decode_sparse_text(records: Records, vowpal: bool) -> Decoded:
    """Vowpal Wabbit's `1 0.5 tag|namespace:2 feature:0.3 other`, or LIBSVM's `-1 qid:3 1:0.5 7:2 # comment`."""
    text = with_slack(records.data)
    counts = count_bytes(text)
    tokens = tokenise(text, records.offsets, counts.spaces, vowpal)
    keys = to_strings(tokens.keys, tokens.key_offsets)
    columns = {
        "label": _optional_texts(tokens.labels, tokens.label_offsets),
        "": pa.MapArray.from_arrays(to_arrow(tokens.row_offsets), keys, to_arrow(tokens.values)),
    }
    if (weighted := tokens.weights == tokens.weights).any():
        columns["weight"] = to_arrow(tokens.weights, weighted)
    if len(tokens.tags):
        columns["tag"] = _optional_texts(tokens.tags, tokens.tag_offsets)
    garbled = not_utf8(records) if counts.not_ascii else []
    faults = {row: Fault(row, "invalid_text", "the line is not UTF-8 text") for row in garbled}
    for row in np.flatnonzero(tokens.problems[:, 0]).tolist():
        problem, start, stop = tokens.problems[row].tolist()
        reason, detail = PROBLEMS[problem]
        faults.setdefault(row, Fault(row, reason, detail.format(quoted(records.data[start:stop].tobytes()))))
    batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
    return Decoded(batch, sorted(faults.values()), _ROLES)


class LibsvmCutter(LineCutter):
    """Passes over comments."""

    def _cut_lines(self, data: Bytes, final: bool) -> Piece:
        frames = frame(data, final, self._max_rows)
        (comments,) = rows_opening_with(b"#", data, frames)
        return self._piece(data, frames, dict.fromkeys(comments, "comment"))


def _optional_texts(data: Bytes, offsets: NDArray[np.int32]) -> pa.Array:
    return to_strings(data, offsets, offsets[1:] != offsets[:-1])
