"""The bins and crosses chosen so far. None is ever dropped, so a weight's name keeps its meaning."""

from dataclasses import dataclass, field
from typing import Any, Self

from streamreg.features.expand.bins import Bins
from streamreg.features.expand.products import Factor

Field = str | Bins | Factor
"""What is crossed: a family of terms, by its prefix; a column's bins; or its number."""


@dataclass
class Choice:
    bins: list[Bins] = field(default_factory=list)
    crosses: list[tuple[Field, Field]] = field(default_factory=list)

    @property
    def fields(self) -> list[Field]:
        return list(dict.fromkeys(field for cross in self.crosses for field in cross))

    def state(self) -> dict[str, Any]:
        def stored(field: Field) -> object:
            return self.bins.index(field) if isinstance(field, Bins) else field

        return {"bins": self.bins, "crosses": [list(map(stored, cross)) for cross in self.crosses]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        bins = [Bins(column, level, tuple(edges)) for column, level, edges in state["bins"]]

        def restored(field: Any) -> Field:
            return field if isinstance(field, str) else bins[field] if isinstance(field, int) else Factor(*field)

        return cls(bins, [(restored(first), restored(second)) for first, second in state["crosses"]])


def column_of(field: Field) -> str:
    return field.removesuffix("=") if isinstance(field, str) else field.column
