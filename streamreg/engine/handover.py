"""The state that belongs to partitions: held events, the keys' models and histories, and the values of `--unique`.

It is far too large to send in every round. So a worker is dealt it once, keeps it, and now and then hands over what it
has changed. The driver puts that into its own trainer, which then makes an ordinary checkpoint.
"""

import copy
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamreg.engine.scorekeeper import BASELINES
from streamreg.engine.trainer import Trainer
from streamreg.features.history import sharing as histories
from streamreg.learners.contract import Places
from streamreg.models.keys.exchange import KeyExchange, KeyTable
from streamreg.models.predictions import interval_name
from streamreg_base.errors import UsageError
from streamreg_base.measures import Measure

log = logging.getLogger(__name__)

State = dict[str, Any]


class PartitionState:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._model = trainer, trainer.model
        self._join, self._unique, self._history = trainer.join, trainer.unique, trainer.model.encoder.history
        self._keys = KeyExchange(trainer.model.keys) if trainer.model.keys else None

    @property
    def exists(self) -> bool:
        return any(part is not None for part in (self._join, self._unique, self._history, self._keys))

    @property
    def _tables(self) -> dict[str, KeyTable]:
        intervals = {interval_name(name): own for name, own in self._model.intervals.items()}
        return {BASELINES: self._trainer.scores.baselines, **intervals}


class WorkerPartitions(PartitionState):
    def __init__(self, trainer: Trainer, common: State, held: State | None) -> None:
        """The trainer is new, and has begun a round. `common` and `held` are from `DriverPartitions`."""
        super().__init__(trainer)
        if self._join and held:
            self._join.restore(copy.deepcopy(held), trainer.note_names)  # Ray's arrays are read-only.
        if self._keys:
            self._keys.receive(common["keys"], self._tables)
        if self._history:
            self._history.restore(common["history"])
        if self._unique:
            self._unique.restore(common["unique"])
        self._marks: State = {}
        self._mark()

    def hand_over(self) -> State:
        """The trainer has begun a round from the latest merge, so its slots and columns are the driver's."""
        handed: State = {}
        if self._join:
            state = self._join.state()
            handed["join"] = state | {
                "index": state["index"] | {"counts": state["index"]["counts"] - self._marks["join"]}
            }
        if self._keys:
            handed["keys"] = self._keys.changes(self._tables)
        if self._history:
            handed["history"] = histories.changes_since(self._history.state(), self._marks["history"])
        if self._unique:
            handed["unique"] = self._unique.changes_since(self._marks["unique"])
        self._mark()
        return handed

    def _mark(self) -> None:
        if self._join:
            self._marks["join"] = self._join.index.counts.copy()
        if self._keys:
            self._keys.mark()
        if self._history:
            self._marks["history"] = histories.mark_of(self._history.state())
        if self._unique:
            self._marks["unique"] = self._unique.state()


class DriverPartitions(PartitionState):
    def __init__(self, trainer: Trainer, workers: int) -> None:
        super().__init__(trainer)
        self._workers, self._missed_repeats, self._warned = workers, 0, set[str]()
        if self._join:
            from streamreg.engine.join.sharing import unplaced

            self._join.watch.astray = 0
            if workers > 1 and (count := unplaced(self._join.state())):
                raise UsageError(
                    f"--workers: the checkpoint holds {count:,} events and labels from an earlier version, which did "
                    "not note their partitions. Run without --workers until they are joined or have expired"
                )

    def common(self) -> State:
        """What every worker starts with. Nothing says which partition a key or a value will come in."""
        return {
            "keys": self._keys and self._keys.changes(self._tables),
            "history": self._history and self._history.state(),
            "unique": self._unique and self._unique.state(),
        }

    def held_by(self, worker: int) -> State | None:
        """The events and labels of its partitions."""
        if not self._join:
            return None
        from streamreg.engine.join.sharing import share_of

        return share_of(self._join.state(), [worker], self._workers)

    def fits(self, places: Sequence[Places]) -> bool:
        """Whether a merge has kept every worker's numbers for columns, classes and the keys' own terms.

        The state that workers keep is laid out by those, and only its other terms can be renumbered.
        """
        own_terms = self._model.key_settings.key_categories if self._keys else 0
        numbers = (own for to in places for own in (to.columns, to.classes, to.slots[:own_terms]))
        return not self.exists or len(places) < 2 or all(np.array_equal(own, np.arange(len(own))) for own in numbers)

    def take_over(self, handed: Mapping[int, State]) -> None:
        """From these workers, by their indexes."""
        if self._join:
            self._take_held({worker: own["join"] for worker, own in handed.items()})
        if self._keys:
            for worker, own in handed.items():
                self._keys.receive(own["keys"], self._tables, worker)
            harm = ", and its lags know of only some" if self._history else ""
            self._warn_once(
                self._keys.shared,
                f"Some keys come to more than one worker. No event is lost, but each worker's model of such a key "
                f"learns from its own share of them{harm}. Partition the events by the --by key.",
            )
        if self._history:
            self._history.restore(histories.updated(self._history.state(), [own["history"] for own in handed.values()]))
        if self._unique:
            self._missed_repeats += self._unique.merge([own["unique"] for own in handed.values()])
            self._warn_once(
                self._missed_repeats,
                "Some repeats came to another worker than their first event, so --unique missed them, and they were "
                "learned again. Partition the events by the --unique columns, or run without --workers.",
            )

    def measures(self) -> list[Measure]:
        measures = []
        if self._keys:
            measures.append(Measure("keys_shared", "Keys that have come to more than one worker.", self._keys.shared))
        if self._unique:
            about = "Repeats that were learned, as they came to another worker than the first event."
            measures.append(Measure("unique_missed_total", about, self._missed_repeats))
        return measures

    def _take_held(self, handed: Mapping[int, State]) -> None:
        from streamreg.engine.join.sharing import astray, gathered

        assert self._join
        state = gathered(self._join.state(), handed, self._workers)
        self._join.restore(state, self._trainer.note_names)
        self._join.watch.note_astray(*astray(state, self._workers) or (0, 0, 0))

    def _warn_once(self, count: int, message: str) -> None:
        if count and message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)
