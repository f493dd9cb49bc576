"""The stages that change events after they are read and before they are encoded, and may remember earlier ones."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from streamreg.features.encode.column_types import ColumnTypes
from streamreg.features.read.events import Events
from streamreg.features.roles import Roles


class Stage(Protocol):
    def resolve(self, events: Events, teaches: NDArray[np.bool_] | None) -> None:
        """Change the events in place. Only the rows that `teach` may change the stage; None is for predictions."""

    def copy(self) -> Self: ...

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...

    def merge(self, states: Sequence[dict[str, Any]]) -> None:
        """Take in the states of workers that went on from this one."""


STAGES: dict[str, Callable[[Roles], Stage | None]] = {"types": ColumnTypes}
"""In the order that they run, by their keys in a checkpoint. Each gives None if the options do not ask for it."""
