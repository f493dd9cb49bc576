"""The parts of the lanes that differ under a penalty. `streamreg.kernels.penalties` has the method."""

from collections.abc import Callable

from streamreg.kernels.features import column, feature, feature_count
from streamreg.kernels.layout import Events, Model, Work
from streamreg.kernels.mixer import shares
from streamreg.kernels.penalties import penalty, shrink, shrinkage
from streamreg.kernels.vector import Real, minimum, splat, total, vectors
from streamreg_base.compiled import jitable


def penalised_parts(stiffness: float) -> tuple[Callable[..., Real], ...]:
    @jitable
    def margins(model: Model, events: Events, work: Work, i: int) -> None:
        """The prediction shrinks the mixed free values, so that its zeros are exact whatever the fast lanes do."""
        for k in range(model.outputs):
            vectors(work.margins)[k], work.mixed[k] = splat(0.0), 0.0
        for j in range(feature_count(model, events, i)):
            f, x, _ = feature(model, events, work, i, j)
            threshold, factor = shrinkage(model.options, model.header, f.size, f.rarity, stiffness)
            for k in range(model.outputs):
                free = vectors(f.cells + k * f.step)[0]
                vectors(work.margins)[k] += shrink(free, threshold, factor) * x
                work.mixed[k] += shrink(total(free * shares(model)), threshold, factor) * x

    @jitable
    def recentre(model: Model, work: Work) -> None:
        intercept = column(model, work, 0)
        for j in range(1, model.width):
            f = column(model, work, j)
            threshold, factor = shrinkage(model.options, model.header, f.size, f.rarity, stiffness)
            for k in range(model.outputs):
                weight = shrink(vectors(f.cells + k * f.step)[0], threshold, factor)
                vectors(intercept.cells + k * f.step)[0] += weight * work.shift[j]
            work.shift[j] = 0.0

    @jitable
    def penalties(model: Model, events: Events, work: Work, i: int) -> Real:
        """The event's share of each lane's penalty."""
        cost = splat(0.0)
        for j in range(1, feature_count(model, events, i)):
            f, _, _ = feature(model, events, work, i, j)
            threshold, factor = shrinkage(model.options, model.header, f.size, f.rarity, stiffness)
            for k in range(model.outputs):
                weight = shrink(vectors(f.cells + k * f.step)[0], threshold, factor)
                cost += penalty(model.options, weight * f.size) * f.rarity
        return cost

    @jitable
    def pull(model: Model, events: Events, work: Work, i: int, k: int, damping: Real) -> None:
        """The penalty's part of a step."""
        for j in range(1, feature_count(model, events, i)):
            f, _, _ = feature(model, events, work, i, j)
            cell = vectors(f.cells + k * f.step)
            variance = vectors(model.variances)[j] if j < model.width else cell[1]
            threshold, factor = shrinkage(model.options, model.header, f.size, f.rarity, stiffness)
            weight = shrink(cell[0], threshold, factor)
            cell[0] -= (cell[0] - weight) * minimum(variance * damping * (stiffness * (f.size * f.inverse) ** 2), 1.0)

    return margins, recentre, penalties, pull
