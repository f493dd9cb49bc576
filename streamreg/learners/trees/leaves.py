"""The leaves' weights, which are learned one event at a time, and start at 0 with each new forest.

They follow what the mixture gets wrong in each leaf of the plain trees. With g and h the gradient and curvature of the
loss, w the event's weight and n the number of those trees, each leaf that the event reaches takes the step of
normalised least mean squares (Nagumo and Noda, 1967):

    θ −= w g P / (n (1 + w h P))
"""

from typing import Any

from streamreg.learners.families import MAX_CURVATURE, WRONG_CURVATURE
from streamreg.learners.losses import softmax
from streamreg.learners.trees.links import IDENTITY, LOG, LOG_LABEL, derivatives
from streamreg.learners.trees.state import LATE, LEARNED, PLAIN, RESIDUAL, SCALE, TreesState, TreesWork
from streamreg_base.compiled import jitable
from streamreg_base.vector import Pointer

LEAF_VARIANCE = 0.6
"""P: how far the margin is expected to drift, as a multiple of the noise's variance."""
NEGLIGIBLE = 1e-4
"""A class whose gradient is below this is not updated."""


@jitable
def add_up(state: TreesState, work: TreesWork, forest: Any, nodes: Pointer) -> None:
    """Write `work.plain`, and the corrections that do not depend on the line."""
    outputs, first_leaf = forest.outputs, forest.split_count
    for k in range(outputs):
        early, late, residual, learned = forest.base[k], 0.0, 0.0, 0.0
        for tree in range(k, forest.early_trees, outputs):
            leaf = nodes[tree] - first_leaf
            early, learned = early + state.leaf_value[leaf], learned + state.leaf_weight[leaf]
        for tree in range(forest.early_trees + k, forest.plain_trees, outputs):
            leaf = nodes[tree] - first_leaf
            late, learned = late + state.leaf_value[leaf], learned + state.leaf_weight[leaf]
        for tree in range(forest.plain_trees + k, forest.trees, outputs):
            residual += state.leaf_value[nodes[tree] - first_leaf]
        own = work.corrections[k]
        work.plain[k], own[LATE], own[RESIDUAL], own[LEARNED] = early + late, late, residual, learned
    if state.is_multiclass:
        # The line's margins are logarithms of probabilities. These must be too, as a newer class has only the line's.
        common = softmax(work.plain, work.gradients, outputs)
        for k in range(outputs):
            work.plain[k] -= common


@jitable
def compare_with_line(state: TreesState, work: TreesWork, forest: Any) -> None:
    """Write the other corrections."""
    for k in range(forest.outputs):
        work.corrections[k][PLAIN] = work.plain[k] - work.line[k]
        work.corrections[k][SCALE] = work.line[k] - forest.base[k]


@jitable
def learn_leaves(
    state: TreesState, work: TreesWork, forest: Any, nodes: Pointer, offset: float, y: float, weight: float
) -> None:
    """The rule above. g is taken with the leaves' weights in full, or they would learn nothing at a share of 0."""
    outputs, first_leaf, gradients = forest.outputs, forest.split_count, work.gradients
    for k in range(state.outputs):
        gradients[k] = work.margins[k] + (1 - work.shares[LEARNED]) * work.corrections[k][LEARNED]
    if state.is_multiclass:
        softmax(gradients, gradients, state.outputs)
    for k in range(outputs):
        gradient, curvature = _derive(state, gradients[k], offset, y, k)
        if not state.is_multiclass or abs(gradient) > NEGLIGIBLE:
            gain = weight * LEAF_VARIANCE / (1 + weight * curvature * LEAF_VARIANCE)
            step = gain * gradient * outputs / forest.plain_trees
            for tree in range(k, forest.plain_trees, outputs):
                state.leaf_weight[nodes[tree] - first_leaf] -= step


@jitable
def _derive(state: TreesState, margin: float, offset: float, y: float, k: int) -> tuple[float, float]:
    """g and h, on the scale of `streamreg.learners.families`. Under softmax, `margin` is class k's probability."""
    if state.is_multiclass:
        gradient, curvature = margin - (k == y), margin * (1 - margin)
    else:
        _, gradient, curvature = derivatives(state.loss, margin + offset, y, state.loss_parameter)
    if state.link in (IDENTITY, LOG_LABEL):
        return gradient * state.gradient_scale, 1.0
    if state.link != LOG:
        return gradient, max(curvature, WRONG_CURVATURE * abs(gradient))
    curvature = max(curvature, abs(gradient))
    factor = min(MAX_CURVATURE / curvature, state.gradient_scale)
    return gradient * factor, curvature * factor
