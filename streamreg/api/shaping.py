"""Shapes the rows of a Python call, whose labels come beside them."""

import dataclasses
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamreg.api.batches import SCALARS, batch_of, with_role
from streamreg.api.labels import as_column
from streamreg.features.encode.encoder import Encoder
from streamreg.features.roles import fold
from streamreg_connectors.source import Batch

if TYPE_CHECKING:
    from streamreg.features.shape.shaper import Shaper


def shape_in_place(
    shaper: "Shaper", batches: list[Batch], target: str | None, y: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[np.bool_], Counter[str]]:
    """The labels, which rows are filtered, and on how many each expression failed.

    Expressions see `y` under the target's name. So the labels are those given, unless the target is derived from
    itself, as in `price=ln(price)`.
    """
    name = fold(target or "")
    own = (formula for formula in shaper.formulas if name and fold(formula.name) == name)
    remade = next((formula.name for formula in own if name in map(fold, formula.expression.columns)), None)
    filtered, labels, first = np.ones(len(y), np.bool_), list[object](), 0
    failed = Counter[str]()
    for at, batch in enumerate(batches):
        if target:
            batch = with_role(batch, "target", target, as_column(y[first : first + len(batch)]))
        shaped = shaper.shape(batch, filters=False)
        batches[at], filtered[first + shaped.kept] = shaped.batch, False
        labels += shaped.batch.columns.column(remade).to_pylist() if remade else []
        failed += shaped.failures
        first += len(batch)
    return np.array(labels, object) if remade else y, filtered, failed


class DictShaper:
    """Shapes a flat dict as a batch of just the columns that the expressions read."""

    def __init__(self, shaper: "Shaper", encoder: Encoder) -> None:
        self._shaper, self._is_verbatim = shaper, (reading := encoder.call_reading(1)).verbatim
        self._reading = shaper.added_to(dataclasses.replace(reading, wanted=lambda _: False))
        self._names = [own.name for own in shaper.shaping.derive]
        self._derived = set(map(fold, self._names))
        mentioned = self._derived | {fold(need.column) for need in shaper.needs}
        self.is_usable = not shaper.shaping.unwrap and fold(encoder.settings.target or "") not in mentioned
        """Not where expressions see the label, which comes beside the dict."""
        self._last: tuple[str, dict[str, Any] | None, bool] = "", None, False
        """An event is mostly learned just after it was predicted, so the last one's text and outcome are kept."""

    def shape(self, event: Any, learning: bool) -> dict[str, Any] | None:
        """A copy with its derived columns. None if it is not flat, an expression fails, or it may not be learned."""
        if type(event) is not dict or {*map(type, event)} != {str} or not {*map(type, event.values())} <= SCALARS:
            return None
        try:
            text = repr(event)
        except ValueError:  # An integer of thousands of digits.
            return None
        if text != self._last[0]:
            self._last = text, *self._shape(event)
        _, shaped, passes = self._last
        return shaped if passes or not learning else None

    def _shape(self, event: dict[str, Any]) -> tuple[dict[str, Any] | None, bool]:
        shaped = self._shaper.shape(batch_of([event], self._reading), filters=False)
        if shaped.failed or shaped.batch.faults:
            return None, False
        made = {name: shaped.batch.columns.column(name)[0].as_py() for name in self._names}
        # Arrow and JSON spell some floats differently, which matters in an id or a category.
        if any(type(value) is float and self._is_verbatim(name) for name, value in made.items()):
            return None, False
        given = {key: value for key, value in event.items() if fold(key) not in self._derived}
        return given | made, len(shaped.kept) > 0
