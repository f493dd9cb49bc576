"""What a Python model's calls passed over without an error. A job says the same in its summary."""

import logging
from collections import Counter
from typing import Any

from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.encode.encoder import Encoder
from streamreg_base.errors import printable

log = logging.getLogger(__name__)


class CallTally:
    """The first case of each kind is logged. The counts are in no checkpoint."""

    def __init__(self) -> None:
        self._filtered, self._failed, self._missing_history = 0, Counter[str](), Counter[str]()

    def add_filtered(self, rows: int) -> None:
        if rows and not self._filtered:
            log.warning("Rows that `where` leaves out are not learned. The model's `counts` has their number.")
        self._filtered += rows

    def add_failures(self, failures: Counter[str]) -> None:
        for label, rows in failures.items():
            if label not in self._failed:
                outcome = "are not learned" if label == "where" else "get a missing value"
                log.warning("`%s` fails on some rows, which %s. See the model's `counts`.", printable(label), outcome)
            self._failed[label] += rows

    def add_predictions(self, encoder: Encoder, encoded: EncodedBatch) -> None:
        if not encoder.history:
            return
        for name, rows in encoder.history.missing(encoded.rows.numbers, encoder.columns).items():
            if name not in self._missing_history:
                log.warning("Some predictions lack %s, for want of history. See the model's `counts`.", printable(name))
            self._missing_history[name] += len(rows)

    def counts(self) -> dict[str, Any]:
        return {
            "filtered": self._filtered,
            "failed_by_expression": dict(self._failed),
            "missing_history": dict(self._missing_history),
        }
