"""The strongest leaves as rules that a person can read, such as `carat > 1 and clarity in (SI2, I1)`."""

import collections
import json
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.learners.trees.forest import CATEGORY, INPUT, MISSING, RIGHT, Forest, term_key_of
from streamreg.learners.trees.state import LEARNED
from streamreg.models.model import Model
from streamreg.models.trees.refits import Trees
from streamreg_base.rows import Floats

LISTED_RULES, READ_LEAVES = 20, 300
"""Many trees have the same leaf, so the rules are summed from more leaves than are listed."""
_NEAR_ZERO = 1e-34
"""LightGBM splits either side of 0 at 1e-35."""
_PLAIN_CATEGORY = re.compile(r'[^\s,()"]+( [^\s,()"]+)*')


class LeafRule(NamedTuple):
    rule: str
    label: str | None
    """The class, for softmax."""
    effect: float
    """What it adds to the margin where it holds."""
    coverage: float
    """The share of the sample for which it holds."""


def input_names(model: Model, trees: Trees) -> list[list[str]]:
    """For each input, its name, and then any categories' terms by their codes. Those of a column begin `column=`."""
    assert trees.booster.forest
    inputs, columns = trees.booster.forest.inputs, list(model.encoder.columns)
    names = [[columns[source]] if source >= 0 else [] for source in inputs.sources.tolist()]
    keys: dict[int, str] = {}
    if model.keys:  # A key that is no longer in the directory keeps the name that `Trees` made of its hash.
        directory, by = model.keys.directory, ",".join(model.features.by or ())
        known = term_key_of(directory.entries["hash"])
        keys = {
            int(known[slot]): f"{by}={directory.name(slot)}"
            for slot in np.flatnonzero(np.isin(known, inputs.keys)).tolist()
        }
    for term in np.argsort(inputs.numbers, kind="stable").tolist():
        owner, name = inputs.owners[term], keys.get(int(inputs.keys[term]), trees.names[term])
        if inputs.sources[owner] == CATEGORY and not names[owner]:
            names[owner].append(name.partition("=")[0])
        names[owner].append(name)
    return names


def describe_trees(model: Model) -> dict[str, Any]:
    trees = model.trees[model.serving]
    forest, multiclass = trees.booster.forest, model.settings.task == "multiclass"
    rules = [own._asdict() for own in strongest_rules(model)]
    return {
        "count": len(forest.roots) if forest else 0,
        "refits": trees.refits,
        "line_share": trees.booster.line_share,
        "rules": [{name: value for name, value in own.items() if multiclass or name != "label"} for own in rules],
    }


def strongest_rules(model: Model) -> list[LeafRule]:
    """Ranked by how much of the margin's variance each makes."""
    trees = model.trees[model.serving]
    booster, forest = trees.booster, trees.booster.forest
    if forest is None:
        return []
    first_leaf, parents, names = len(forest.splits), forest.parents(), input_names(model, trees)
    roots = np.arange(first_leaf, len(parents))
    while (above := parents[roots]).max() >= 0:
        roots = np.where(above >= 0, above, roots)
    order = np.argsort(forest.roots)
    owners = order[np.searchsorted(forest.roots[order], roots)]
    effects = forest.values[first_leaf:] * booster.tree_shares()[owners]
    effects = model.sign(model.labels) * (effects + booster.shares[LEARNED] * booster.struct.leaf_weight)
    coverages = forest.counts[first_leaf:] / np.maximum(forest.counts[roots], 1)
    strengths = np.abs(effects) * np.sqrt(coverages * (1 - coverages)) * (roots < first_leaf)
    summed: dict[tuple[str, int, float], float] = collections.defaultdict(float)
    for leaf in np.argsort(-strengths, kind="stable")[: min(READ_LEAVES, np.count_nonzero(strengths))].tolist():
        text = " and ".join(_conditions(forest, parents, names, first_leaf + leaf))
        summed[text, owners[leaf] % len(forest.base), float(coverages[leaf])] += float(effects[leaf])
    multiclass = model.settings.task == "multiclass"
    rules = [
        LeafRule(text, model.labels[output] if multiclass else None, effect, coverage)
        for (text, output, coverage), effect in summed.items()
    ]
    return sorted(rules, key=lambda own: -(own.effect**2) * own.coverage * (1 - own.coverage))[:LISTED_RULES]


def _conditions(forest: Forest, parents: NDArray[np.int64], names: list[list[str]], node: int) -> list[str]:
    """One for each input on the way to a node."""
    allowed: dict[int, Any] = {}
    while (split := parents[node]) >= 0:
        j, codes = int(forest.splits[split, INPUT]), forest.right_codes(np.array([split]))[0]
        allowed[j], node = allowed.get(j, True) & (codes == (forest.splits[split, RIGHT] == node)), split
    return [
        _categories(names[j], codes)
        if forest.inputs.sources[j] == CATEGORY
        else _range(names[j][0], codes, forest.edges[j], forest.has_missing[j])
        for j, codes in sorted(allowed.items())
    ]


def _categories(names: list[str], codes: NDArray[np.bool_]) -> str:
    """Any category that the trees do not know goes with the missing ones."""
    column, *terms = names
    listed = [term.partition("=")[2] for term, is_in in zip(terms, codes, strict=False) if is_in != codes[MISSING]]
    if not listed:
        return f"{column} is any"
    return f"{column} {'not in' if codes[MISSING] else 'in'} ({', '.join(map(_category, listed))})"


def _category(text: str) -> str:
    """In quotes if it could be taken for several categories, or for the end of the list."""
    return text if _PLAIN_CATEGORY.fullmatch(text) else json.dumps(text, ensure_ascii=False)


def _range(name: str, codes: NDArray[np.bool_], edges: Floats, has_missing: bool) -> str:
    edges = edges[np.isfinite(edges)]
    allowed = np.flatnonzero(codes[: len(edges) + 1])
    if not len(allowed):
        return f"{name} is missing"
    low, high = (_short(edges, at) if 0 <= at < len(edges) else None for at in (allowed[0] - 1, allowed[-1]))
    if low is None and high is None:
        return f"{name} is not missing"
    text = f"{name} > {low}" if high is None else f"{name} <= {high}" if low is None else f"{low} < {name} <= {high}"
    return f"({text} or missing)" if has_missing and codes[MISSING] else text


def _short(edges: Floats, at: int) -> str:
    """With five digits, or as many more as tell it from its neighbours."""
    edge, gap = edges[at], np.diff(edges[max(at - 1, 0) : at + 2]).min(initial=np.inf)
    if abs(edge) < _NEAR_ZERO:
        return "0" if edge > 0 else f"{edge:.0e}"
    digits = max(5, len(str(int(abs(edge)))) + 1 if abs(edge) < 1e16 else 0)
    return next(text for n in range(digits, 18) if abs(float(text := f"{edge:.{n}g}") - edge) <= gap / 10)
