"""`--unwrap`: takes each event out of the record around it."""

import dataclasses
import functools
from collections.abc import Sequence

import pyarrow as pa

from streamreg.features.roles import ENVELOPE
from streamreg.features.shape.columns import Mask, NamedColumn, any_present, fold, masked, renamed
from streamreg_connectors.source import RECORD_PARTS, Reading


class Envelope:
    def __init__(self, path: str, allows_bare: bool) -> None:
        """If it `allows_bare` events, a record with nothing at the path is the event itself."""
        self.path, self.allows_bare = path, allows_bare
        self._folded, self._depth = fold(path), path.count(".") + 1
        self._inner_name = functools.lru_cache(maxsize=4096)(self._find_inner_name)

    def added_to(self, reading: Reading) -> Reading:
        """All of the event is decoded, as whether a record has one must not depend on the columns that are used."""
        named = {fold(name).removeprefix(ENVELOPE) for name in reading.expected}

        def wanted(name: str) -> bool:
            folded = fold(name)
            if self._inner_name(name) is not None or folded in named or self._folded.startswith(f"{folded}."):
                return True
            return reading.wanted(ENVELOPE + name) or (self.allows_bare and reading.wanted(name))

        def verbatim(name: str) -> bool:
            inner = self._inner_name(name)
            return reading.verbatim(inner or (ENVELOPE + name if reading.wanted(ENVELOPE + name) else name))

        def respell(header: Sequence[str]) -> list[str]:
            inners = list(map(self._inner_name, header))
            if not any(inners):
                return reading.respell(header) if self.allows_bare else list(header)
            spelled = iter(reading.respell([inner for inner in inners if inner]))
            pairs = zip(header, inners, strict=True)
            return [own.removesuffix(inner) + next(spelled) if inner else own for own, inner in pairs]

        outer = [name[len(ENVELOPE) :] if fold(name).startswith(ENVELOPE) else name for name in reading.expected]
        expected = (*outer, *(f"{self.path}.{name}" for name in reading.expected))
        return dataclasses.replace(reading, wanted=wanted, verbatim=verbatim, expected=expected, respell=respell)

    def unwrap(self, columns: list[NamedColumn], rows: int) -> tuple[list[NamedColumn], Mask]:
        """The event's columns lose the path, and the others gain `ENVELOPE`. Also gives the rows that have no event."""
        parts = [column for column in columns if column.name.startswith(RECORD_PARTS)]
        columns = [column for column in columns if not column.name.startswith(RECORD_PARTS)]
        # A column whose name is the path itself belongs to the event only if it is a map of sparse features.
        maps = {column.name for column in columns if pa.types.is_map(column.values.type) and not column.is_nested}
        inner = renamed(
            columns, lambda name: self._inner_name(name) if name in maps else self._inner_name(name) or None
        )
        whole = {name for name in maps if self._inner_name(name) == ""}
        outer = renamed(columns, lambda name: None if self._inner_name(name) or name in whole else name)
        bare = ~any_present(inner, rows)
        if self.allows_bare and not inner:
            return parts + outer, bare
        if self.allows_bare and bare.any():
            inner += [column._replace(values=masked(column.values, bare)) for column in outer]
            outer = [column._replace(values=masked(column.values, ~bare)) for column in outer]
        return parts + inner + renamed(outer, ENVELOPE.__add__), bare

    def _find_inner_name(self, name: str) -> str | None:
        """Empty for the path itself, and None for a name outside it."""
        parts = name.split(".", self._depth)
        return "".join(parts[self._depth :]) if fold(".".join(parts[: self._depth])) == self._folded else None
