"""Shapes the rows of a Python call, whose labels come beside them."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from streamreg.api.batches import with_role
from streamreg.api.labels import as_column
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
