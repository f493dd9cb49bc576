"""From the text in which LightGBM saves its trees to a `Forest`."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.learners.trees.forest import CATEGORY, CODES, MISSING, Forest, Inputs
from streamreg_base.rows import Floats

_IS_CATEGORICAL, _MISSING_GOES_LEFT, _HAS_MET_MISSING = 1, 2, 8
"""Bits of a split's `decision_type`."""
_LINE = re.compile(r"^(\w+)=(.*)$", re.MULTILINE)


class Grown(NamedTuple):
    plain: str
    residual: str
    base: Floats
    unit: float
    """Of the leaves' values."""


def _trees(text: str) -> list[dict[str, str]]:
    return [dict(_LINE.findall(own)) for own in text.partition("end of trees")[0].split("\nTree=")[1:]]


def _joined(trees: list[dict[str, str]], name: str, kind: Any = np.int64) -> NDArray[Any]:
    """Tree by tree, as one long call would keep other threads waiting."""
    return np.concatenate([np.array(tree.get(name, "").split(), kind) for tree in trees])


def forest_of(grown: Grown, inputs: Inputs) -> Forest | None:
    """Only the inputs that are split on are kept. None if there is no split."""
    plain = _trees(grown.plain)
    trees = plain + _trees(grown.residual)
    leaves = _joined(trees, "num_leaves")
    if not (split_count := int((leaves - 1).sum())):
        return None
    first_splits, first_leaves = np.cumsum(leaves - 1) - (leaves - 1), split_count + np.cumsum(leaves) - leaves
    owner = np.repeat(np.arange(len(trees)), leaves - 1)
    left, right = (
        np.where(own >= 0, first_splits[owner] + own, first_leaves[owner] + ~own)
        for own in (_joined(trees, "left_child"), _joined(trees, "right_child"))
    )
    values = np.append(_joined(trees, "internal_value", float), _joined(trees, "leaf_value", float)) * grown.unit
    counts = np.append(_joined(trees, "internal_count", float), _joined(trees, "leaf_count", float))
    used, split_inputs = np.unique(_joined(trees, "split_feature"), return_inverse=True)
    kinds, thresholds = _joined(trees, "decision_type"), _joined(trees, "threshold", float)

    edges, goes_right = np.full((len(used), CODES), np.inf), np.ones((split_count, CODES), np.bool_)
    for j, source in enumerate(inputs.sources[used].tolist()):
        if source == CATEGORY:
            edges[j, : MISSING - 1] = np.arange(MISSING - 1) + 0.5
        else:
            own = np.flatnonzero(split_inputs == j)
            distinct, last_left = np.unique(thresholds[own], return_inverse=True)
            edges[j, : len(distinct)], goes_right[own] = distinct, np.arange(CODES) > last_left[:, None]
    # Where LightGBM has met no missing number it would take one for 0. Here it goes the way that most rows went.
    goes_right[:, MISSING] = np.where(
        kinds & _HAS_MET_MISSING, ~kinds & _MISSING_GOES_LEFT, counts[right] > counts[left]
    )
    _set_categories(trees, np.flatnonzero(kinds & _IS_CATEGORICAL), owner, thresholds, goes_right)

    sets = np.packbits(goes_right, axis=1, bitorder="little").view("<u4")
    splits = np.column_stack([split_inputs, left, right, sets]).astype(np.uint32)
    roots = np.where(leaves > 1, first_splits, first_leaves).astype(np.uint32)
    read = np.isin(inputs.owners, used)
    kept = Inputs(
        inputs.sources[used], inputs.keys[read], np.searchsorted(used, inputs.owners[read]), inputs.numbers[read]
    )
    has_missing = np.isin(np.arange(len(used)), split_inputs[kinds & _HAS_MET_MISSING > 0])
    return Forest(kept, edges, has_missing, splits, roots, values, counts, grown.base, len(plain))


def _set_categories(
    trees: list[dict[str, str]], splits: NDArray[Any], owner: NDArray[Any], thresholds: Floats, goes_right: NDArray[Any]
) -> None:
    """Such a split's threshold numbers one of its tree's sets, which has a bit for each category that goes left."""
    goes_right[splits, MISSING] = True
    for split in splits.tolist():
        tree, number = trees[owner[split]], int(thresholds[split])
        first, last = map(int, tree["cat_boundaries"].split()[number : number + 2])
        words = np.array(tree["cat_threshold"].split()[first:last], "<u4")
        goes_right[split, : 32 * len(words)] = np.unpackbits(words.view(np.uint8), bitorder="little") == 0
