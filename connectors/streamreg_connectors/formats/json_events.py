"""JSON objects and Python dicts as rows of flat columns. docs/formats.md gives the rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg_connectors.formats.json_cells import KIND, NAME, flatten
from streamreg_connectors.formats.json_columns import to_columns
from streamreg_connectors.formats.json_layout import lay_out
from streamreg_connectors.formats.json_packing import pack_event, pack_exactly, pack_records
from streamreg_connectors.formats.json_tokens import FLOAT
from streamreg_connectors.records import Decoded, Records
from streamreg_connectors.source import Fault, Reading


class JsonDecoder:
    """Decodes one JSON object from each record."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def __call__(self, records: Records) -> Decoded:
        faults: list[Fault] = []
        packed = pack_records(records, self._reading.verbatim, faults)
        cells = flatten(packed.pieces(), records.rows, packed.keys)
        layout = lay_out(cells, self._reading)
        if layout.rounded.any():  # Only now are the dotted names known, and so which floats must keep their spelling.
            found = np.flatnonzero(layout.rounded[cells.table[:, NAME]] & (cells.table[:, KIND] == FLOAT))
            for row in set(cells.rows_of(found).tolist()):
                packed.others[row] = pack_exactly(records.raw(row), row, faults)
            cells = flatten(packed.pieces(), records.rows, packed.keys)
            layout = lay_out(cells, self._reading)
        return to_columns(cells, layout, faults)


def decode_events(events: Sequence[Any], reading: Reading) -> Decoded:
    """Python dicts as rows, by the rules for JSON objects."""
    faults: list[Fault] = []
    cells = flatten([pack_event(event, row, faults) for row, event in enumerate(events)], len(events))
    return to_columns(cells, lay_out(cells, reading), faults)
