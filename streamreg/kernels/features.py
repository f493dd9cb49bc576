"""One view of the intercept, columns and terms, for the methods that treat them alike."""

from typing import NamedTuple

from streamreg.kernels import layout as at
from streamreg.kernels.layout import Events, Model, Work, merged_term
from streamreg.kernels.vector import Pointer
from streamreg_base.compiled import jitable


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
