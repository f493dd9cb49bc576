"""Finds the records that are not UTF-8 text."""

import numpy as np
import pyarrow as pa

from streamreg_base.arrays import to_strings
from streamreg_connectors.records import Records


def not_utf8(records: Records) -> list[int]:
    if records.data.max(initial=0) < 0x80:
        return []
    try:
        to_strings(records.data, records.offsets).validate(full=True)
    except pa.ArrowInvalid:
        doubtful = np.flatnonzero(np.maximum.reduceat(records.data, records.offsets[:-1]) >= 0x80)
        return [row for row in doubtful.tolist() if not _is_utf8(records.raw(row))]
    return []


def _is_utf8(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return True
