"""The Python side of the trees' loop: its state, and taking up a new forest."""

import math
from collections.abc import Callable

import numpy as np

from streamreg.learners.base import OUTPUT, PADDED_OUTPUT, POSITION, TERM
from streamreg.learners.contract import Context, State
from streamreg.learners.influence import CLASS
from streamreg.learners.loop import Examples
from streamreg.learners.losses import LOSSES
from streamreg.learners.settings import ModelSettings
from streamreg.learners.state.fields import Arrays
from streamreg.learners.trees.forest import Forest, ForestView, Walk
from streamreg.learners.trees.links import LINKS, MAX_LOG_ODDS
from streamreg.learners.trees.loop import NEEDS_ROOM, run_events
from streamreg.learners.trees.mixing import memo_size
from streamreg.learners.trees.sample import LABEL, NO_ROWS, OFFSET, WEIGHT, SampleRows, TreeSample
from streamreg.learners.trees.state import (
    CORRECTION,
    CORRECTIONS,
    FROZEN,
    LATE,
    LEAF,
    LEAST_SHARES,
    LIVE,
    MEMO,
    MIXER,
    MOST_SHARES,
    PLAIN,
    RESIDUAL,
    SCALE,
    TreesState,
    TreesWork,
)
from streamreg_base.hash_table import table_of
from streamreg_base.hashing import Keys
from streamreg_base.rows import Floats, Rows

MAX_CATCH_UP = 1 << 20
"""The most leaves that a new forest visits to catch up, which holds up the stream."""


class Booster:
    """Corrects a line's predictions. Like a learner, it ends in the same state however the stream is cut into calls."""

    def __init__(self, settings: ModelSettings, memo_start: int) -> None:
        """Its memos follow the line's, which have `memo_start` floats."""
        self.settings, self.struct, self.sample, self._view = settings, TreesState(), TreeSample(), ForestView()
        s = self.struct
        s.loss, s.link = list(LOSSES).index(settings.loss_name), LINKS.index(settings.link)
        s.is_multiclass, s.balance = settings.task == "multiclass", settings.balance
        s.loss_parameter = settings.loss_parameter
        s.standardise, s.horizon = True, (settings.parsed_horizon or (0.0, False))[0]
        s.forest_address, s.sample_address, s.memo_start = self._view.address, self.sample.address, memo_start
        s.width = s.outputs = 1
        self.memo_size = memo_start + memo_size(s.is_multiclass)
        self.sample.load(NO_ROWS)
        self.sample.rate = 1.0
        self._set_forest(None, {})

    @property
    def shares(self) -> Floats:
        """Each correction's, in the next prediction for an event without a label."""
        s = self.struct
        freshness = 0.0 if s.horizon > 0 else s.freshness
        return np.asarray(s.shares[LIVE] * freshness + s.shares[FROZEN] * (1 - freshness))

    def tree_shares(self) -> Floats:
        """By tree, what its leaves' values are multiplied by."""
        assert self.forest
        shares, trees = self.shares, np.arange(len(self.forest.roots))
        plain = shares[PLAIN] + shares[LATE] * (trees >= self.forest.early_trees)
        return np.asarray(np.where(trees < self.forest.plain_trees, plain, shares[RESIDUAL]))

    @property
    def line_share(self) -> float:
        """What the line's margin is multiplied by."""
        return float(1 - self.shares[PLAIN] + self.shares[SCALE])

    def reserve(self, outputs: int) -> None:
        if outputs > self.struct.outputs:
            arrays, self.struct.outputs = self.struct.arrays(), outputs
            self._renew(arrays)

    def bind(
        self,
        rows: Rows,
        targets: Floats,
        weights: Floats,
        predictions: Floats,
        context: Context,
        key_hashes: Keys | None,
        keys: Callable[[], Keys],
        when_due: Callable[[], None],
    ) -> Callable[[], None]:
        """As `Learner.bind`, but `predictions` and the lasting ones hold the line's, which are corrected in place.

        `keys` gives each slot's key. `when_due` is called once `struct.due` events have been learned.
        """
        if predictions.shape[1] != self.struct.outputs:
            raise ValueError("the trees have no room for these outputs")
        examples = Examples(rows, targets, weights, predictions, context, self.memo_size)
        state_address, work = self.struct.address, self._new_work(key_hashes)

        def run() -> None:
            row = 0
            while reason := run_events(state_address, work.address, examples.address, self._table, keys(), row, False):
                row = examples.stopped_at
                if reason == NEEDS_ROOM:
                    self.sample.make_room()
                else:
                    when_due()

        return run

    def trace(
        self, rows: Rows, prediction: Floats, offsets: Floats | None, key_hashes: Keys | None, keys: Keys
    ) -> tuple[Floats, Walk]:
        """One event's margins less its offset, given the line's prediction; and the walk to its leaves."""
        work, unlabelled = self._new_work(key_hashes), np.full(1, math.nan)
        examples = Examples(rows, unlabelled, unlabelled, prediction.copy(), Context(offsets), 0)
        run_events(self.struct.address, work.address, examples.address, self._table, keys, 0, False)
        return work.margins[: self.struct.outputs].copy(), vars(work)["walk"]

    def take_up(self, forest: Forest, unseen: int) -> None:
        """The leaves' weights start at 0, and catch up on the sample's rows from `unseen` on, which are newer."""
        self._set_forest(forest, {name: own for name, own in self.struct.arrays().items() if name != "leaf_weight"})
        first = max(unseen, self.sample.rows - MAX_CATCH_UP // len(forest.roots))
        late = self.sample.held.take(np.arange(first, self.sample.rows))
        margins = np.full((len(late.figures), self.struct.outputs), math.nan)
        margins[:, : late.margins.shape[1]] = late.margins
        labels, weights, offsets = np.ascontiguousarray(late.figures[:, [LABEL, WEIGHT, OFFSET]].T)
        slots = np.arange(len(late.keys), dtype=np.int32)
        rows = Rows(np.ascontiguousarray(late.numbers), late.starts, slots, late.values)
        examples = Examples(rows, labels, weights, np.nan_to_num(margins, nan=-MAX_LOG_ODDS), Context(offsets), 0)
        work = self._new_work()
        run_events(self.struct.address, work.address, examples.address, self._table, late.keys, 0, True)

    def state(self, with_sample: bool = True) -> State:
        return {
            "outputs": self.struct.outputs,
            "arrays": self.struct.arrays(),
            "forest": self.forest and self.forest.state(),
            "sample": (self.sample.held if with_sample else NO_ROWS)._asdict(),
            "rate": self.sample.rate,
            "met_slots": self.sample.met_slots,
        }

    def restore(self, state: State) -> None:
        self.struct.outputs = state["outputs"]
        self.sample.rate, self.sample.met_slots = state["rate"], state["met_slots"]
        self.sample.load(SampleRows(**state["sample"]))
        self._set_forest(state["forest"] and Forest.from_state(state["forest"]), state["arrays"])

    def _set_forest(self, forest: Forest | None, arrays: Arrays) -> None:
        self.forest = forest
        keys = forest.inputs.keys if forest else np.empty(0, np.uint64)
        self._table = table_of(keys, len(keys))
        self.struct.leaves = len(forest.values) - len(forest.splits) if forest else 0
        self._view.trees = 0
        self._renew(arrays)
        if forest:
            self._view.show(forest)

    def _renew(self, arrays: Arrays) -> None:
        s = self.struct
        s.counted_classes = max(s.outputs, 2)
        sizes = {LEAF: s.leaves, MIXER: 2, CORRECTION: CORRECTIONS, CLASS: s.counted_classes}
        s.renew(sizes | {POSITION: 1, TERM: 0, OUTPUT: s.outputs}, arrays)
        s.least_shares, s.most_shares = LEAST_SHARES, MOST_SHARES
        if self.forest:
            s.leaf_value = self.forest.values[len(self.forest.splits) :]

    def _new_work(self, key_hashes: Keys | None = None) -> TreesWork:
        work, walk = TreesWork(), Walk()
        work.allocate({PADDED_OUTPUT: self.struct.outputs, CORRECTION: CORRECTIONS, MEMO: self.memo_size})
        work.walk_address, vars(work)["walk"] = walk.address, walk
        if key_hashes is not None:
            work.key_hashes, work.has_keys, vars(work)["kept_alive"] = key_hashes.ctypes.data, 1, key_hashes
        return work
