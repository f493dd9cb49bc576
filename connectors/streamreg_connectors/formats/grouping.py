"""Takes the thousands point out of strings such as "1.234", for `--commas decimal`.

Decoders do it, because afterwards that string cannot be told from the number 1.234.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamreg_connectors.source import Reading

GROUPED = "^([ \t\u00a0]*[+\u2212-]?[1-9][0-9]{0,2})[.]([0-9]{3}[ \t\u00a0]*)$"
"""Any other spelling has one reading, or is an amount, which is read by the decimal mark wherever it comes from."""


def ungrouped(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind not in "OUT":
        return values
    plain = (re.sub(GROUPED, r"\1\2", value) if isinstance(value, str) else value for value in values)
    return np.fromiter(plain, object, len(values))


def ungrouped_column(name: str, array: pa.Array, reading: Reading) -> pa.Array:
    if not reading.decimal_commas or array.type != pa.string() or reading.verbatim(name):
        return array
    import pyarrow.compute as pc

    return pc.replace_substring_regex(array, GROUPED, r"\1\2")
