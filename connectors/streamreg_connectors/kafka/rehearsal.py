"""Takes a record through the compiled code that writes and reads topics, with no broker."""

import numpy as np
import pyarrow as pa

from streamreg_base.arrays import strings, to_strings
from streamreg_connectors.kafka.batches import Batches, Cursor
from streamreg_connectors.kafka.keys import partitions_of
from streamreg_connectors.kafka.parts import RecordParts
from streamreg_connectors.kafka.producer import batch_of, pack
from streamreg_connectors.kafka.rows import MergedRows
from streamreg_connectors.records import Records
from streamreg_connectors.source import RECORD_PARTS


def rehearse() -> None:
    lines, keys = to_strings(*Records.of([b"{}"])), strings(["key"], np.int64)
    partitions_of(keys, 1)
    batch = batch_of(pack(lines, keys, 64).tobytes(), 1, 0, (0, 0), 0)
    piece = Batches(batch, Cursor(0), 1).take(1 << 10)
    assert piece
    rows, columns = MergedRows([piece], np.zeros(1, np.int64)), pa.RecordBatch.from_arrays([keys], ["key"])
    RecordParts([f"{RECORD_PARTS}key", f"{RECORD_PARTS}headers.name"]).added_to(columns, rows, {})
