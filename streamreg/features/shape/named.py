"""Columns that an option reads for its own ends, whether or not the model uses them."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa

from streamreg.features.read.columns import as_exact_text
from streamreg.features.roles import ENVELOPE, fold
from streamreg.features.shape.columns import find, split
from streamreg_base.errors import UsageError, listing, quoted
from streamreg_base.options import suggestion
from streamreg_connectors.source import Batch, Reading


class NamedColumns:
    def __init__(self, option: str, names: Sequence[str]) -> None:
        self.option, self.names = option, list(names)

    def added_to(self, reading: Reading, as_text: bool = True) -> Reading:
        """Has them decoded too. With `as_text`, those that the model does not use keep their spelling."""
        folded = set(map(fold, self.names))
        return dataclasses.replace(
            reading,
            wanted=lambda name: reading.wanted(name) or fold(name) in folded,
            verbatim=lambda name: (
                reading.verbatim(name) or (as_text and fold(name) in folded and not reading.wanted(name))
            ),
            expected=(*reading.expected, *self.names),
        )

    def check_header(self, header: list[str], where: str) -> None:
        known = set(map(fold, header))
        for name in self.names:
            if known.isdisjoint((fold(name), ENVELOPE + fold(name))):
                hint = suggestion(name, header) or "."
                raise UsageError(
                    f"{where} has no column {quoted(name)} for {self.option}{hint} It has: {listing(header)}"
                )


def single_values(batch: Batch, name: str) -> pa.Array:
    """A list counts as missing."""
    found = find(split(batch.columns), (name, ENVELOPE + name), batch.has_header).singles
    return pa.nulls(len(batch), pa.string()) if found is None else found


def text_of(batch: Batch, name: str) -> pa.StringArray:
    return as_exact_text(single_values(batch, name))
