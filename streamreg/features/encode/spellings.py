"""Keeps a column one column when a later file writes its name in another case."""

import collections
from collections.abc import Iterable, Sequence

from streamreg.features.roles import MAX_COLUMNS, fold


class Spellings:
    """One thread may `respell` while another looks at `names`."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = tuple(names)
        """Those of all headers so far, as first spelled."""

    def respell(self, header: Sequence[str]) -> list[str]:
        """Names that differ only in case within one header, as `x` and `X` may, stay apart."""
        known, folded = set(self.names), collections.Counter(map(fold, header))
        firsts = {fold(name): name for name in reversed(self.names)}
        spelled = [name if name in known or folded[fold(name)] > 1 else firsts.get(fold(name), name) for name in header]
        self.names = (*self.names, *(name for name in spelled if name not in known))[: 2 * MAX_COLUMNS]
        return spelled
