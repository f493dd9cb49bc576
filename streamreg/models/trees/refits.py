"""When trees are grown and taken up. Both happen at fixed counts of events, so no result depends on the clock."""

import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamreg.features.encode.batch import EncodedBatch
from streamreg.features.encode.encoder import Encoder
from streamreg.learners.contract import Context, Learner
from streamreg.learners.online import OnlineLearner
from streamreg.learners.per_key.learner import PerKeyLearner
from streamreg.learners.settings import ModelSettings
from streamreg.learners.trees.booster import Booster
from streamreg.learners.trees.forest import OF_MODEL_KEY
from streamreg.learners.trees.growing import grow, lightgbm
from streamreg.learners.trees.inputs import common_keys
from streamreg.learners.trees.sample import SPAN
from streamreg.models.keys.models import KeyedBatch
from streamreg.models.trees.growth import Growth
from streamreg_base.hashing import NAMED, Keys
from streamreg_base.measures import Measure
from streamreg_base.rows import Floats, Rows

log = logging.getLogger(__name__)

FIRST_REFIT, LEAST_INTERVAL = 128, 64
MANY_EVENTS = 16384


def schedule(events: int, is_full: bool) -> tuple[int, int]:
    """For a refit that starts now: after how many more events its trees are taken up, and the next refit starts.

    Refits get rarer as the stream grows, since each gains less and costs more. Once the sample is full, they only
    follow drift.
    """
    if is_full:
        return min(events, SPAN) // 2, min(events, SPAN)
    return max(events // 16, LEAST_INTERVAL // 2), max(events // (8 if events < MANY_EVENTS else 4), LEAST_INTERVAL)


class Refit(NamedTuple):
    """What a refit grows its forest from: the sample's first rows, outputs and columns, and some terms."""

    rows: int
    outputs: int
    columns: int
    keys: Keys
    names: list[str]
    """Of the terms that it may split on."""
    ready_at: int
    """It is taken up after so many events."""


def key_hashes_of(batch: EncodedBatch) -> Keys | None:
    return batch.tags[:, 0].copy() if isinstance(batch, KeyedBatch) else None


class Trees:
    """One learner's trees. Each call that may learn is given the model's encoder, which names the terms."""

    def __init__(self, settings: ModelSettings, memo_start: int) -> None:
        self.booster = Booster(settings, memo_start)
        self.names: list[str] = []
        """Of the forest's keys."""
        self.refits, self.waited = 0, 0.0
        self._next_at = FIRST_REFIT
        self._refit: Refit | None = None
        self._growth: Growth | None = None

    def bind(
        self,
        encoder: Encoder,
        rows: Rows,
        targets: Floats,
        weights: Floats,
        predictions: Floats,
        context: Context,
        key_hashes: Keys | None,
    ) -> Callable[[], None]:
        """Each call of the result replaces the line's predictions, and learns the events that have labels."""
        self.booster.reserve(predictions.shape[1])
        return self.booster.bind(
            rows, targets, weights, predictions, context, key_hashes,
            lambda: encoder.vocabulary.keys, lambda: self._advance(encoder, rows.numbers.shape[1]),
        )  # fmt: skip

    def correct(
        self,
        encoder: Encoder,
        batch: EncodedBatch,
        predictions: Floats,
        context: Context,
        targets: Floats,
        weights: Floats,
    ) -> None:
        """`bind` and one call, for arrays of any layout."""
        plain = np.ascontiguousarray
        rows = Rows(*map(plain, batch.rows, (float, np.int64, np.int32, float)))
        self.bind(
            encoder, rows, plain(targets, float), plain(weights, float), predictions, context, key_hashes_of(batch)
        )()

    def check_can_grow(self) -> None:
        """Before anything is learned."""
        lightgbm()

    def note_terms(self, count: int) -> None:
        """Call when the vocabulary has been renumbered, with the terms that it then has."""
        self.booster.sample.met_slots = count

    def follow_age(self, learner: Learner) -> None:
        """Call after the learner's `set_age`."""
        line = learner.global_model if isinstance(learner, PerKeyLearner) else learner
        assert isinstance(line, OnlineLearner)
        self.booster.struct.freshness = line.struct.freshness

    def measures(self) -> list[Measure]:
        forest = self.booster.forest
        return [
            Measure("trees", "Trees in the model.", len(forest.roots) if forest else 0),
            Measure("tree_refits_total", "Sets of trees that were taken up.", self.refits),
            Measure("tree_wait_seconds_total", "How long learning has waited for trees since the start.", self.waited),
        ]

    def state(self, learns: bool = True) -> dict[str, Any]:
        """A refit that is under way is stored as its start, and done again by whoever learns on."""
        refit = self._refit._asdict() if self._refit and learns else None
        own = {"names": self.names, "refits": self.refits, "next_at": self._next_at, "refit": refit}
        return own | {"booster": self.booster.state(learns)}

    def restore(self, state: dict[str, Any]) -> None:
        self.booster.restore(state["booster"])
        self.names, self.refits, self._next_at = state["names"], state["refits"], state["next_at"]
        self._refit, self._growth, self.booster.struct.due = state["refit"] and Refit(**state["refit"]), None, 0

    def for_serving(self) -> "Trees":
        """Without the sample. It shares the forest, which never changes."""
        twin = Trees(self.booster.settings, self.booster.struct.memo_start)
        twin.restore(self.state(learns=False))
        twin.waited = self.waited
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return Trees, (self.booster.settings, self.booster.struct.memo_start), self.state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.restore(state)

    def _advance(self, encoder: Encoder, columns: int) -> None:
        """Start a refit, or take its trees up. The first event after a restore calls this, to grow them again."""
        events = int(self.booster.struct.events)
        if events >= self._next_at and not self._refit:
            self._refit = self._plan(encoder, events, columns)
        if self._refit and not self._growth:
            self._growth = self._start(self._refit)
        if self._refit and self._growth and events >= self._refit.ready_at:
            self._take_up(self._refit, self._growth)
        self.booster.struct.due = self._refit.ready_at if self._refit else self._next_at

    def _plan(self, encoder: Encoder, events: int, columns: int) -> Refit:
        sample, vocabulary = self.booster.sample, encoder.vocabulary
        sample.thin(events, self.booster.struct.outputs, columns)
        wait, interval = schedule(events, sample.rate < 1)
        self._next_at = events + interval
        keys = common_keys(sample.held)
        known = vocabulary.slots_of(keys[keys >= NAMED])
        known = known[(known >= 0) & (known < sample.met_slots)]
        names = dict(zip(vocabulary.keys[known].tolist(), vocabulary.names(known), strict=True))
        if encoder.expansion:  # Trees make their own bins and crosses.
            made = encoder.expansion.made(list(names.values()))
            names = {key: name for (key, name), is_made in zip(names.items(), made, strict=True) if not is_made}
        by = ",".join(encoder.settings.by or ())
        names |= {key: f"{by}=#{key:x}" for key in keys.tolist() if OF_MODEL_KEY <= key < NAMED}
        keys = keys[[key in names for key in keys.tolist()]]
        listed = [names[key] for key in keys.tolist()]
        return Refit(sample.rows, sample.outputs, sample.columns, keys, listed, events + wait)

    def _start(self, refit: Refit) -> Growth:
        settings, rows = self.booster.settings, self.booster.sample.held.first(refit.rows, refit.outputs, refit.columns)
        numbers: dict[str, int] = {}
        groups = np.array([numbers.setdefault(name.partition("=")[0], len(numbers)) for name in refit.names], np.int64)
        return Growth(lambda is_wanted: grow(settings, rows, refit.keys, groups, is_wanted))

    def _take_up(self, refit: Refit, growth: Growth) -> None:
        began, forest = time.monotonic(), None
        try:
            forest = growth.result()
        except lightgbm().basic.LightGBMError as error:
            log.warning("LightGBM could not grow new trees, so the model goes on with those it has: %s", error)
        self.waited += time.monotonic() - began
        if forest:
            self.booster.take_up(forest, refit.rows)
            names = dict(zip(refit.keys.tolist(), refit.names, strict=True))
            self.names = [names[key] for key in forest.inputs.keys.tolist()]
            self.refits += 1
        self._refit = self._growth = None
