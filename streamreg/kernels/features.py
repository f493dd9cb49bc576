"""One view of the intercept, columns and terms, and the penalty on their weights.

Under a penalty a cell does not hold the weight θ but a free value u, and θ = `shrink(u)`, the proximal step of the
penalty. A step adds stiffness · (u − θ) to the gradient, which is the penalty's own gradient at θ, or where θ is 0 the
part of it that holds θ there. So zeros are exact and stay put, and the fixed point is the penalised optimum.

A term's penalty is divided by the share of events that have the term. That falls while the term is absent, so its
weight shrinks without being touched.
"""

from typing import NamedTuple

from streamreg.kernels import layout as at
from streamreg.kernels.layout import Events, Model, Work, merged_term
from streamreg.kernels.losses import clip
from streamreg.kernels.scaling import TINY
from streamreg.kernels.vector import Pointer, Real, maximum
from streamreg_connectors.compiled import jitable


class Feature(NamedTuple):
    cells: Pointer
    step: int
    """The floats from one output's cell to the next's."""
    inverse: float
    """1 over the scale. Only valid once the event has been observed."""
    size: float
    """The penalty applies to the weight times this."""
    rarity: float
    """The penalty's multiplier: 0 for the intercept, 1 for a column, events over appearances for a term."""


@jitable
def column(model: Model, work: Work, j: int) -> Feature:
    size = model.statistics[at.DEVIATION * model.stride + j] if model.options[at.STANDARDISE] else 1.0
    return Feature(model.weights + j * model.cell, model.stride * model.cell, work.inverse[j], size, 1.0 * (j > 0))


@jitable
def term(model: Model, slot: int) -> Feature:
    s = model.term_statistics + slot * at.TERM_STATISTICS
    size = s[at.TERM_SCALE] if model.options[at.STANDARDISE] else 1.0
    cells = model.term_weights + slot * model.output_stride * model.term_cell
    rarity = model.header[at.EVENTS] / max(s[at.TERM_COUNT], 1.0)
    return Feature(cells, model.term_cell, 1 / size if size > 0 else 0.0, size, rarity)


@jitable
def feature_count(model: Model, events: Events, i: int) -> int:
    return int(model.width + events.starts[i + 1] - events.starts[i])


@jitable
def feature(model: Model, events: Events, work: Work, i: int, j: int) -> tuple[Feature, float, float]:
    """Event i's j-th feature, its value as the weight sees it, and once observed its standardised value."""
    if j < model.width:
        return column(model, work, j), work.centred[j], work.scaled[j]
    t = events.starts[i] + j - model.width
    found = term(model, events.slots[t])
    return found, events.values[t], merged_term(events, work, i, t)[0] * found.inverse


@jitable
def shrinkage(options: Pointer, header: Pointer, size: Real, rarity: Real, stiffness: Real) -> tuple[Real, Real]:
    """The threshold and the factor for `shrink`."""
    strength = header[at.GRADIENT_SCALE] * rarity / stiffness
    return options[at.L1] * strength / maximum(size, TINY), 1 / (1 + 2 * options[at.L2] * strength)


@jitable
def shrink(free: Real, threshold: Real, factor: Real) -> Real:
    return (free - clip(free, threshold)) * factor


@jitable
def penalty(options: Pointer, weight: Real) -> Real:
    """a|θ| + bθ², for a standardised weight."""
    return options[at.L1] * abs(weight) + options[at.L2] * weight * weight


def typical_curvature(task: str) -> float:
    """The stiffness. Any positive value has the same fixed point; one near the loss's curvature gets there soonest."""
    return 1.0 if task == "regression" else 0.125
