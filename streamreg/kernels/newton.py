"""Online Newton, which for the squared loss is recursive least squares:

    M /= forgetting;  θ −= M z · w g / (1 + w h zᵀM z);  M −= M z zᵀM · w h / (1 + w h zᵀM z)

Classes share one M. The columns and terms that it does not cover keep only their own precision, in a cell's SECOND.
"""

from streamreg.kernels import layout as at
from streamreg.kernels.covariance import coverage, downdate, forget, reframe, whiten
from streamreg.kernels.descent import FREE, SECOND, reader, unscale
from streamreg.kernels.families import Family, Method
from streamreg.kernels.features import Feature, column, feature, feature_count, term
from streamreg.kernels.layout import Events, Model, Work, merged_term, padded
from streamreg.kernels.vector import WIDTH, splat, sqrt, vectors
from streamreg_base.compiled import jitable

PRIOR_VARIANCE = at.OPTIONS_SIZE


@jitable
def _lay_out_terms(model: Model, events: Events, work: Work, i: int) -> None:
    """Write z for the terms that M covers."""
    for v in range(-at.COVERED_TERMS // WIDTH, 0):
        vectors(work.scaled)[v] = splat(0.0)
    for t in range(events.starts[i], events.starts[i + 1]):
        if events.slots[t] < at.COVERED_TERMS:
            work.scaled[-1 - events.slots[t]] += (
                merged_term(events, work, i, t)[0] * term(model, events.slots[t]).inverse
            )


@jitable
def _uncovered(model: Model, events: Events, work: Work, i: int, j: int) -> tuple[Feature, float]:
    """Event i's j-th feature and its z, or 0 if it is a term that M covers."""
    f, _, z = feature(model, events, work, i, j)
    covered = j >= model.width and events.slots[events.starts[i] + j - model.width] < at.COVERED_TERMS
    return f, 0.0 if covered else z


def second_order(family: Family, task: str, name: str, _: bool) -> Method:
    derive, (_weight_of, margins, recentre) = family.derive, reader(task, name, False)

    @jitable
    def update(model: Model, events: Events, work: Work, i: int, y: float, weight: float) -> None:
        retention, prior = model.options[at.FORGETTING], model.options[PRIOR_VARIANCE]
        covered, count, slots = coverage(model), feature_count(model, events, i), min(model.terms, at.COVERED_TERMS)
        first = -padded(slots)
        unscale(model, work)
        recentre(model, work)
        derive(model, work.mixed, work.gradients, work.curvatures, y)
        if model.options[at.STANDARDISE]:
            reframe(model, work.spare, first)
        if retention < 1:
            forget(model, retention, prior, work.spare, first)
        _lay_out_terms(model, events, work, i)
        leverage, information, outside = whiten(model, work, first), 0.0, 0.0
        for k in range(model.outputs):
            curvature, spread = weight * work.curvatures[k], 0.0
            for j in range(covered, count):
                f, z = _uncovered(model, events, work, i, j)
                spread += z * z / (1 + retention * f.cells[k * f.step + SECOND])
            gain = weight * work.gradients[k] / (1 + curvature * (leverage + spread))
            for j in range(-slots, covered):
                f = column(model, work, j) if j >= 0 else term(model, -1 - j)
                f.cells[k * f.step + FREE] -= gain * work.direction[j] * f.inverse
            for j in range(covered, count):
                f, z = _uncovered(model, events, work, i, j)
                if z:
                    cell = f.cells + k * f.step
                    cell[FREE] -= gain * z * f.inverse / (1 + retention * cell[SECOND])
                    cell[SECOND] = retention * cell[SECOND] + curvature * z * z
            information, outside = information + curvature / model.outputs, max(outside, spread)
        root_gain = sqrt(information / (1 + information * (leverage + outside)))
        downdate(model, work.direction, root_gain, work.spare, first)

    return Method(margins, recentre, update, 1)
