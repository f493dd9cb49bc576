"""What shaping did to a batch."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamreg_base.rows import Integers
from streamreg_connectors.source import Batch


class Shaped(NamedTuple):
    batch: Batch
    """Its rows are the records that were not filtered."""
    records: Batch
    """As they were decoded."""
    kept: Integers
    """The row among the `records` of each row of the `batch`."""
    failed: Mapping[str, Integers]
    """By the label of each expression that failed, the rows among the `records`."""
    without_event: Sequence[int]
    """The rows among the `records` that are rejected for having nothing to unwrap."""
    first_rows: Mapping[str, int]
    """For each column that the records have and an expression reads: its first row with a value, or the row count."""
    names: Sequence[str]
    """The columns that expressions could name."""

    @property
    def filtered(self) -> int:
        return len(self.records) - len(self.batch)

    @property
    def failures(self) -> Counter[str]:
        return Counter({label: len(rows) for label, rows in self.failed.items()})
