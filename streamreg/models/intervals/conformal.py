"""One learner's intervals."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamreg.learners.contract import LASTING, Context, KeySlots, State
from streamreg.learners.online import HALF_FRESH
from streamreg.learners.settings import ModelSettings
from streamreg.learners.state.fields import Arrays
from streamreg.learners.state.merge import WorkerState, merge_fields
from streamreg.models.intervals.forecast import MEMO_SIZE
from streamreg.models.intervals.loop import answer_events, flag_anomalies, learning_loop, read_reaches
from streamreg.models.intervals.state import (
    FIXED_SIZES,
    GROUP,
    POOLED,
    PRIOR_INFORMATION,
    ROOM,
    ROW,
    SERVED,
    WATCHED,
    IntervalState,
)
from streamreg_base.rows import Floats, Integers

_NO_KEYS, _NO_MEMOS, _NO_ROWS = np.empty(0, np.int32), np.empty((0, MEMO_SIZE)), np.empty(0, np.int64)
_BY_ROW = [name for name, field in IntervalState.stored_fields().items() if field.axes == (ROW,)]


class Intervals:
    """Turns predictions into answers, whose columns are the prediction, `lower` and `upper`.

    The bounds are NaN until an error is known. As for a learner, no bit depends on how a stream is cut into calls.
    """

    memo_size = MEMO_SIZE

    def __init__(self, settings: ModelSettings, coverage: float, has_keys: bool) -> None:
        self._given, self.coverage = (settings, coverage, has_keys), coverage
        self._struct = s = IntervalState()
        s.sides, s.features, s.octaves = FIXED_SIZES.values()
        s.has_keys, s.miss_rate = has_keys, 1 - coverage
        s.is_relative, s.is_count = settings.model in ("gamma", "log-linear"), settings.model in ("poisson", "tweedie")
        s.prior_information = PRIOR_INFORMATION
        self._resize(1, {})
        read_reaches(s.address)

    def reserve(self, keys: int) -> None:
        """Before the first label of each of these keys."""
        s = self._struct
        if keys >= s.capacity[ROW]:
            self._resize(keys + 1, s.arrays(), max(keys + 1, 2 * s.capacity[ROW]))
        elif keys >= s.rows:
            s.rows = keys + 1

    def keep_keys(self, kept: Integers) -> None:
        """These key slots become the first ones, and the others go."""
        arrays, rows = self._struct.arrays(), np.append(POOLED, kept[kept + 1 < self._struct.rows] + 1)
        self._resize(len(rows), arrays | {name: arrays[name][rows] for name in _BY_ROW})

    def _resize(self, rows: int, arrays: Arrays, room: int = 0) -> None:
        self._struct.rows = rows
        self._struct.renew({**ROOM, ROW: max(rows, room)}, arrays)

    def learn(
        self, predictions: Floats, targets: Floats, weights: Floats, context: Context, first: int = 0
    ) -> tuple[Floats, Floats]:
        """Each event's answer as it was made when the event came, and the lasting θ's for the events flagged so.

        The `context` is the one that the learner wrote, but with this object's memos. The events before `first` came
        before the learner had a label, so their errors are not learned.
        """
        answers, lasting = np.empty((len(targets), 3)), np.empty((len(targets), 3))
        plain = functools.partial(np.ascontiguousarray, dtype=float)
        count = self.bind(plain(predictions), plain(targets), plain(weights), context, answers, lasting, first)()
        return answers, lasting[:count]

    def learn_fitted(self, fitted: Floats, targets: Floats, weights: Floats, widening: float) -> None:
        """For a θ that was fitted to these events, whose errors are thus too small by the factor `widening`."""
        predictions, s = fitted[:, None].copy(), self._struct
        with np.errstate(all="ignore"):
            wide = fitted * (targets / fitted) ** widening if s.is_relative else fitted + (targets - fitted) * widening
        # A label keeps its sign, and 0 stays 0, as the lower bound goes by those.
        wide = np.where(targets > 0, np.maximum(wide, targets / 2), np.where(targets < 0, np.minimum(wide, targets), 0))
        context = Context(flags=np.full(len(targets), LASTING, np.int32), lasting=predictions)
        self.learn(predictions, wide, weights, context)

    def bind(
        self,
        predictions: Floats,
        targets: Floats,
        weights: Floats,
        context: Context,
        answers: Floats,
        lasting: Floats,
        first: int = 0,
    ) -> Callable[[], int]:
        """`learn` for buffers that are refilled."""
        keys = _NO_KEYS if context.key_slots is None else context.key_slots
        memos = (_NO_MEMOS, _NO_ROWS) if context.memos is None else (context.memos, context.memo_rows)
        said = predictions, context.lasting, context.flags
        s = self._struct
        loop = learning_loop(bool(s.has_keys), bool(s.is_relative), context.memos is not None)
        return functools.partial(loop, s.address, *said, targets, weights, keys, *memos, first, answers, lasting)

    def answer(
        self, predictions: Floats, key_slots: KeySlots | None, answers: Floats | None = None, interval: int = SERVED
    ) -> Floats:
        """Changes nothing, so threads may share this object."""
        answers = np.empty((len(predictions), 3)) if answers is None else answers
        answer_events(
            self._struct.address, predictions, _NO_KEYS if key_slots is None else key_slots, interval, answers
        )
        return answers

    def flag_anomalies(self, predictions: Floats, key_slots: KeySlots | None, targets: Floats) -> NDArray[np.int32]:
        """The flags of labels that are not learned. Changes nothing."""
        flags = np.zeros(len(targets), np.int32)
        flag_anomalies(self._struct.address, self.answer(predictions, key_slots, interval=WATCHED), targets, flags)
        return flags

    def set_age(self, events: float) -> None:
        """As `Learner.set_age`: `answer` moves from the live θ's errors to the lasting θ's."""
        self._struct.freshness = 1 / (1 + events / (HALF_FRESH * (1 + self._struct.delay)))

    def state(self) -> State:
        return {"coverage": self.coverage, "arrays": self._struct.arrays()}

    def restore(self, state: State) -> None:
        """The errors serve any coverage, so it need not be the stored one."""
        self._resize(len(state["arrays"]["seen"]), state["arrays"])
        if state["coverage"] != self.coverage:
            self._struct.reset(["tilt"])
            read_reaches(self._struct.address)

    def warm_start(self, source: "Intervals") -> None:
        """Take the errors of a model whose lasting θ this one's learner starts from, if they are of the same kind.

        That θ may err more than the live one did. So the running means are widened to match, until new errors tell.
        """
        s, other = self._struct, source._struct
        if (s.has_keys, s.is_relative, s.is_count) != (other.has_keys, other.is_relative, other.is_count):
            return
        self.restore(source.state())
        reaches, centre = [], np.full((1, 1), s.centre[POOLED])
        for age in (math.inf, 0):
            self.set_age(age)
            prediction, _, upper = self.answer(centre, np.full(1, -1, np.int32))[0].tolist()
            reaches.append(math.log(upper / prediction) if s.is_relative and prediction else upper - prediction)
        if reaches[0] > reaches[1] > 0:
            for means in (s.slow_error, s.medium_error, s.fast_error):
                means *= reaches[0] / reaches[1]

    @property
    def knows_errors(self) -> bool:
        return bool(self._struct.labels)

    def fork(self) -> State:
        """The state without the keys' rows."""
        arrays = self._struct.arrays()
        return arrays | {name: arrays[name][: POOLED + 1] for name in _BY_ROW}

    def follow(self, fork: State) -> None:
        """Take on a fork, and keep the keys' rows."""
        for name, values in fork.items():
            if name in _BY_ROW:
                getattr(self._struct, name)[POOLED] = values[POOLED]
            else:
                setattr(self._struct, name, values)

    def merge(self, forks: Sequence[State]) -> None:
        """The workers went on from this state."""
        s, workers = self._struct, []
        for own in forks:
            news = {ROW: np.maximum(own["seen"] - s.seen[POOLED], 0), GROUP: own["errors"] - s.errors}
            workers.append(WorkerState(own, float(own["labels"]) - s.labels, {ROW: np.array([POOLED])}, news))
        merge_fields(s, [worker for worker in workers if worker.events], s.stored_fields())

    def key_rows(self, slots: Integers) -> Arrays:
        self.reserve(int(slots.max(initial=-1)) + 1)
        return {name: getattr(self._struct, name)[slots + 1] for name in _BY_ROW}

    def put_key_rows(self, slots: Integers, rows: Arrays) -> None:
        self.reserve(int(slots.max(initial=-1)) + 1)
        for name, values in rows.items():
            getattr(self._struct, name)[slots + 1] = values

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...], State]:
        return type(self), self._given, self.state()

    def __setstate__(self, state: State) -> None:
        self.restore(state)

    def __deepcopy__(self, _: object) -> Self:
        return copy.copy(self)
