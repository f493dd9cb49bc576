"""Shares out what the trees add to a margin among the features that they split on.

On the way to a leaf, each split moves the tree's value from one node's mean to its child's, and that move is put down
to the split's feature (Saabas, 2014). A leaf's learned weight goes to its last split.
"""

import numpy as np

from streamreg.features.encode.batch import EncodedBatch
from streamreg.learners.trees.forest import CATEGORY, INPUT, MISSING
from streamreg.learners.trees.state import LEARNED
from streamreg.models.model import Model
from streamreg.models.trees.refits import key_hashes_of
from streamreg.models.trees.rules import input_names
from streamreg_base.rows import Floats


class TreeContributions:
    """For the events of one batch, by a model that has grown trees."""

    def __init__(self, model: Model, batch: EncodedBatch) -> None:
        trees = model.trees[model.serving]
        assert trees.booster.forest
        self._booster, self._forest, self._names = trees.booster, trees.booster.forest, input_names(model, trees)
        self._parents, self._tree_shares = self._forest.parents(), trees.booster.tree_shares()
        self._rows, self._keys, self._sign = batch.rows, model.encoder.vocabulary.keys, model.sign(model.labels)
        self._key_hashes = key_hashes_of(batch)
        self._line, self._context = model.predict_line(model.serving, batch, model.key_slots(batch))

    def added_to(self, row: int, names: list[str], parts: Floats) -> tuple[Floats, list[str], Floats]:
        """From the line's parts, features by outputs: the event's baseline, and the names and parts with the trees'.

        The baseline is what the parts leave of the margin, so it also has what the line lost to its bounds.
        """
        booster, forest, outputs = self._booster, self._forest, len(self._forest.base)
        offsets = self._context.between(row, row + 1).offsets
        event, hashes = self._rows.between(row, row + 1), None if self._key_hashes is None else self._key_hashes[row:]
        margins, walk = booster.trace(event, self._line[row : row + 1], offsets, hashes, self._keys)
        (codes, nodes), moves = walk.result(forest), np.zeros((len(forest.edges), len(margins)))
        trees = np.arange(len(nodes))
        learned = booster.shares[LEARNED] * booster.struct.leaf_weight[nodes - len(forest.splits)]
        while len(inner := np.flatnonzero(self._parents[nodes] >= 0)):
            nodes, trees, splits = nodes[inner], trees[inner], self._parents[nodes[inner]]
            move = (forest.values[nodes] - forest.values[splits]) * self._tree_shares[trees] + learned[inner]
            np.add.at(moves, (forest.splits[splits, INPUT], trees % outputs), move)
            nodes, learned = splits, np.zeros(len(splits))
        used = np.flatnonzero(moves.any(axis=1))
        is_named = (forest.inputs.sources == CATEGORY) & (codes != MISSING)
        names = [*names, *(self._names[j][1 + codes[j] if is_named[j] else 0] for j in used.tolist())]
        # The line alone speaks for a class that is newer than the trees.
        line_shares = np.where(np.arange(len(margins)) < outputs, booster.line_share, 1.0)
        parts = np.vstack([parts * line_shares, self._sign * moves[used]])
        return self._sign * margins - parts.sum(axis=0), names, parts
