"""MongoDB's Extended JSON, which wraps a value in an object to name its type: `{"$numberDecimal": "1.5"}`.

The wrappers are taken off the flattened names, so that events without any pay nothing for them.
"""

import re
from collections.abc import Sequence

import numpy as np

from streamreg_base.cells import read_cells
from streamreg_connectors.formats.json_cells import JsonCells, texts_at
from streamreg_connectors.formats.json_names import ROOT, SETS, VALUES
from streamreg_connectors.formats.json_template import MEMBERS, NAME, START, STOP
from streamreg_connectors.formats.spans import Ints, padded

_MILLISECONDS = {"$date": 1, "$date.$numberLong": 1, "$timestamp.t": 1000}
"""The wrappers of times, and the milliseconds in each one's unit."""
_NO_VALUE = "$undefined", "$minKey", "$maxKey", "$binary.subType"
_AS_SPELLED = "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal", "$oid", "$uuid", "$symbol"
_BINARY = "$binary", "$binary.base64"
_WRAPPER = re.compile(rf"\.({'|'.join(map(re.escape, (*_MILLISECONDS, *_NO_VALUE, *_AS_SPELLED, *_BINARY)))})\Z")
_TIME_PART = re.compile(r"\.(hour|weekday|month)\Z")
_MAX_MILLISECONDS = 2.0**53


def wrapper_of(name: str) -> str:
    """The parts at the end of a dotted name that only tell the value's type, if any."""
    found = _WRAPPER.search(name)
    return found[1] if found else ""


def unwrapped(cells: JsonCells, expected: Sequence[str]) -> JsonCells:
    """The cells with `price.$numberDecimal` named `price`, and with times as ISO 8601 text.

    A wrapper stays if one of the `expected` names spells it out, since that option would then match nothing.
    """
    if not cells.names.any_part_starts_with(ord("$")):
        return cells
    known, table = cells.names.known, cells.table
    kept = tuple(_TIME_PART.sub("", name.strip().casefold()) + "." for name in expected if ".$" in name)
    used = np.flatnonzero(known[:, VALUES] + known[:, SETS])
    renamed, units = np.arange(len(known), dtype=np.int32), np.zeros(len(known), np.int32)
    for name, spelling in zip(used.tolist(), cells.names.spellings(cells.text, used), strict=True):
        if (wrapper := wrapper_of(text := spelling.decode())) and not f"{text.casefold()}.".startswith(kept):
            outer = ROOT if wrapper in _NO_VALUE else cells.names.ancestor(name, 1 + wrapper.count("."))
            renamed[name], units[name] = outer, _MILLISECONDS.get(wrapper, 0)
    moved = used[renamed[used] != used]
    for count in VALUES, SETS:
        amounts, known[moved, count] = known[moved, count], 0
        np.add.at(known[:, count], renamed[moved], amounts)
        known[ROOT, count] = 0
    if units.any():
        cells = _with_times_spelled(cells, units[table[:, NAME]] * (table[:, MEMBERS] == 0))
    table[:, NAME] = renamed[table[:, NAME]]
    return cells


def _with_times_spelled(cells: JsonCells, units: Ints) -> JsonCells:
    """`units` is 0 for a cell that is no time. One that is text already stays."""
    chosen = np.flatnonzero(units).astype(np.int32)
    milliseconds = read_cells(texts_at(cells, chosen)).numbers[:, 0] * units[chosen] if len(chosen) else np.empty(0)
    counted = np.abs(milliseconds) < _MAX_MILLISECONDS
    if not counted.any():
        return cells
    chosen, times = chosen[counted], milliseconds[counted].astype(np.int64).view("datetime64[ms]")
    spelled = np.strings.add(times.astype("S27"), b"Z")
    starts = len(cells.text) + np.arange(len(chosen)) * spelled.itemsize
    cells.table[chosen, START], cells.table[chosen, STOP] = starts, starts + np.strings.str_len(spelled)
    return cells._replace(text=padded(np.concatenate([cells.text, spelled.view(np.uint8)])))
