"""The parts of the lanes' rule that differ under a penalty. `streamreg.learners.penalties` has the method."""

from collections.abc import Callable

from streamreg.learners.base import Event
from streamreg.learners.experts.state import ExpertsState, ExpertsWork
from streamreg.learners.features import Feature, column, feature, feature_count, weight_entry
from streamreg.learners.penalties import penalty, shrink, shrinkage
from streamreg_base.compiled import jitable
from streamreg_base.vector import Real, floats, minimum, prefetch, splat, total


def penalised_parts(stiffness: float) -> tuple[Callable[..., Real], ...]:
    @jitable
    def weight_of(state: ExpertsState, f: Feature, k: int) -> Real:
        threshold, factor = shrinkage(state, f.size, f.rarity, stiffness)
        return shrink(weight_entry(state, f, k)[0], threshold, factor)

    @jitable
    def margins(state: ExpertsState, event: Event, work: ExpertsWork) -> None:
        """The prediction shrinks the mixed free values, so that its zeros are exact whatever the fast lanes do."""
        for k in range(state.outputs):
            work.lane_margins[k], work.margins[k] = splat(0.0), 0.0
        for t in range(event.terms):
            prefetch(floats(state.term_weights + event.coming_slots[t]))
        for j in range(feature_count(state, event)):
            f, x, _ = feature(state, event, work, j)
            threshold, factor = shrinkage(state, f.size, f.rarity, stiffness)
            for k in range(state.outputs):
                free = weight_entry(state, f, k)[0]
                work.lane_margins[k] += shrink(free, threshold, factor) * x
                work.margins[k] += shrink(total(free * work.shares), threshold, factor) * x

    @jitable
    def recentre(state: ExpertsState, event: Event, work: ExpertsWork) -> None:
        for j in range(1, state.width):
            f = column(state, work, j)
            for k in range(state.outputs):
                state.weights[k][0] += weight_of(state, f, k) * work.shift[j]
            work.shift[j] = 0.0

    @jitable
    def penalties(state: ExpertsState, event: Event, work: ExpertsWork) -> Real:
        """The event's share of each lane's penalty."""
        cost = splat(0.0)
        for j in range(1, feature_count(state, event)):
            f, _, _ = feature(state, event, work, j)
            for k in range(state.outputs):
                cost += penalty(state, weight_of(state, f, k) * f.size) * f.rarity
        return cost

    @jitable
    def pull(state: ExpertsState, event: Event, work: ExpertsWork, k: int, damping: Real) -> None:
        """The penalty's part of a step."""
        for j in range(1, feature_count(state, event)):
            f, _, _ = feature(state, event, work, j)
            free = weight_entry(state, f, k)
            variance = state.term_variances[f.place][k] if f.is_term else state.variances[j]
            rate = minimum(variance * damping * (stiffness * (f.size * f.inverse_scale) ** 2), 1.0)
            free[0] -= (free[0] - weight_of(state, f, k)) * rate

    return weight_of, margins, recentre, penalties, pull
