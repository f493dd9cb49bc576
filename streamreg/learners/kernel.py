"""Makes a kernel of an update rule, by adding what all rules share: standardisation, the link, and the bounds."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from streamreg.learners.base import Event, Work
from streamreg.learners.contract import BOUNDED
from streamreg.learners.families import family_of
from streamreg.learners.influence import MAX_WEIGHT, MIN_TRUST, relative_weight
from streamreg.learners.loop import DONE, NOT_FINITE, NOT_RESERVED, Kernel, Recipe
from streamreg.learners.review import ReviewState, review_columns
from streamreg.learners.scaling import centre, observe_columns, observe_terms
from streamreg_base.compiled import jitable
from streamreg_base.vector import WIDTH, Pointer, Real, splat


@jitable
def equal_shares(state: Any) -> Real:
    """A plain weight counts as eight equal lanes."""
    return splat(1 / WIDTH)


class Rule(NamedTuple):
    """A way to learn. Each function is given the state, the `Event` and the work."""

    state: type[ReviewState]
    work: type[Work]
    margins: Callable[[Any, Event, Any], None]
    """Write `work.margins`."""
    update: Callable[[Any, Event, Any, Pointer, float, float], None]
    """Learn the event, given its prediction, label and weight. The columns' means have just moved by `work.shift`."""
    recentre: Callable[[Any, Event, Any], None]
    """For an event that is not learned: let the shift of the means change no margin."""
    follow_scales: Callable[[Any, Event, Any], None]
    """Called when a feature's scale may have grown."""
    predict_lasting: Callable[[Any, Event, Any], None]
    """Before an event is learned: see `streamreg.learners.lasting`."""
    remember: Callable[[Any, Event, Any, Pointer, bool], None] = jitable(lambda *_: None)
    """Write or read the memo of an event that has one or has a label, given its prediction and if that is bounded."""
    mixture: Callable[[Any, int], tuple[Real, float, Real]] = jitable(
        lambda state, k: (equal_shares(state), 0.0, equal_shares(state))
    )
    """The lanes' shares in the live θ, what that adds to an output's intercept, and their shares in the lasting θ."""
    whitens: bool = False
    """Whether `update` writes `work.direction`."""


@jitable
def nothing(state: Any, event: Event, work: Any) -> None:
    pass


def kernel_of(recipe: Recipe, make_rule: Callable[[Recipe], Rule]) -> Kernel:
    family, rule = family_of(recipe), make_rule(recipe)
    margins, update, recentre, follow_scales = rule.margins, rule.update, rule.recentre, rule.follow_scales
    predict_lasting, remember = rule.predict_lasting, rule.remember
    inverse_link, target, admit = family.predict, family.target, family.admit
    classifies = recipe.task != "regression"
    least_classes = 2 if recipe.task == "binary" else 0

    @jitable
    def predict(state: ReviewState, event: Event, work: Work, prediction: Pointer) -> int:
        # Nothing else checks these sizes and indices.
        if not (event.columns + 1 == state.width and event.outputs == state.outputs > 0):
            return NOT_RESERVED
        for t in range(event.terms):
            if not 0 <= event.slots[t] < state.terms:
                return NOT_RESERVED
        if classifies and (event.label < 0 or event.label >= max(state.outputs, least_classes)):
            return NOT_RESERVED
        centre(state, event, work)
        margins(state, event, work)
        for k in range(state.outputs):
            if not math.isfinite(work.margins[k]):
                return NOT_FINITE
        is_bounded = inverse_link(state, event, work.margins, work, prediction)
        event.flags[0] = BOUNDED * is_bounded
        if event.weight > 0 if event.label == event.label else event.has_memo:
            remember(state, event, work, prediction, is_bounded)
        return DONE

    @jitable
    def learn(state: ReviewState, event: Event, work: Work, prediction: Pointer) -> tuple[float, float, bool]:
        predict_lasting(state, event, work)
        state.events += 1
        trust, notable = observe_columns(state, event, work, target(event))
        trust, guarded = min(trust, observe_terms(state, event, work)), state.standardise > 0
        weight, trust = (relative_weight(state, event.weight), trust) if guarded else (event.weight, 1.0)
        if trust < MIN_TRUST:
            recentre(state, event, work)
            return math.nan, 0.0, True
        y, balance = admit(state, event, work, trust)
        weight = (min(weight * balance, MAX_WEIGHT) if guarded else weight * balance) * trust * trust
        update(state, event, work, prediction, y, weight)
        return y, weight, notable or trust < 1

    @jitable
    def review(state: ReviewState, event: Event, work: Work) -> bool:
        if state.standardise:
            follow_scales(state, event, work)
        return review_columns(state, work)

    return Kernel(rule.state, rule.work, predict, learn, review)
