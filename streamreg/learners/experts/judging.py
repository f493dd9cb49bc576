"""Judges the lanes on what they predicted when an event came, however much later its label does.

A prediction leaves a *memo*, which the caller holds with the event. It has the experts' margins in the terms of
`streamreg.learners.experts.stacker`. Under softmax it has those of the three likeliest classes and of the rest as one,
and the lanes are judged on telling the label from all other classes.
"""

import math
from collections.abc import Callable
from typing import Any

from streamreg.learners.base import Event
from streamreg.learners.experts.stacker import (
    EARLY,
    FAR,
    NEAR,
    PERIOD,
    add_evidence,
    exchanged,
    forget,
    set_shares,
    solve,
)
from streamreg.learners.experts.state import ExpertsState, ExpertsWork
from streamreg.learners.families import base_margin, family_of
from streamreg.learners.loop import Recipe
from streamreg.learners.losses import LOSSES, clip
from streamreg.learners.scaling import TINY
from streamreg.learners.state.access import row
from streamreg_base.compiled import jitable
from streamreg_base.vector import WIDTH, Pointer, Real, first_of, splat, sqrt, total, vectors, with_first

NEAR_MEMORY, MOST_FAR_MEMORY = 2048.0, 262144.0
"""Events. The first is long enough for errors that come in spells."""
NEAR_PRIOR, FAR_PRIOR = 30.0, 100.0
"""The shares start as if so many events had favoured the steady lane."""
MOST_LEAD = 1.0
"""In nats. For the live shares each of those counts at most this, however far off a change has left the steady lane."""
LUCK, SETTLED = 1.5, 16384.0
"""The nats that the best shares gain by chance. They count from there on, and in full from twice as much. Before
so many events less is asked, as the steady lane is not yet the better guess."""
DECISIVE_GAIN = 0.15
"""The lasting θ is the steady lane's, unless others gain more than this over it, in nats an event. Less may be luck."""
WRONG_CURVATURE = 0.5
"""A sure and wrong prediction has no curvature, so it takes this share of its gradient."""
FURTHEST, MAX_NATS, SURPRISE = 64.0, 32.0, 8.0
"""For one event: an expert counts as at most so many typical errors from the mixture, and a loss as at most so many
typical ones. After a loss of so many, the shares are worked out at once."""
UNLIKELY = math.exp(-SURPRISE / 2)
LIFT_HORIZON = 8192.0
LOSS_HORIZON = DELAY_HORIZON = 1024.0

TOP_CLASSES = 3
# A memo is a vector of figures, then a vector of margins for each class that it has, and under softmax x.
_EVENTS, _MARGIN, _SERVED = 0, 1, 2
_CLASSES, _TOP, _PROBABILITIES = 1, 2, 2 + TOP_CLASSES
_MARGINS, _SHARES = 1, 2 + TOP_CLASSES


def memo_size(task: str) -> int:
    return WIDTH * (_SHARES + 1 if task == "multiclass" else _MARGINS + 1)


@jitable
def mixed(state: ExpertsState, lanes: Real, shares: Real, k: int) -> float:
    constant = (1 - total(shares)) * (state.constants[k] - state.origin)
    return float(total(lanes * shares) + (constant + (1 - first_of(shares)) * state.lift))


@jitable
def _from_steady(state: ExpertsState, lanes: Real, k: int, mixture: float, limit: float) -> Real:
    """a: each expert's margin less the steady lane's."""
    experts = clip(with_first(lanes, state.constants[k] - state.origin) - (mixture - state.lift), limit)
    return experts - clip(first_of(lanes) - mixture, limit)


def _one_output(recipe: Recipe) -> tuple[Callable[..., None], Callable[..., Any]]:
    derivatives, link = LOSSES[recipe.loss].derivatives, LOSSES[recipe.loss].link
    regression, in_label_units, smooth = recipe.task == "regression", link == "identity", LOSSES[recipe.loss].smooth
    is_log_loss = recipe.loss == "log"

    @jitable
    def write(
        state: ExpertsState, event: Event, memo: Pointer, lanes: Pointer, margins: Pointer, _: Pointer, which: int
    ) -> None:
        unit = 1.0
        if in_label_units:  # The typical error, from the mean loss.
            unit = sqrt(2 * state.judged_loss[which] * state.gradient_scale) if state.judged[which] else 1 / TINY
        a = _from_steady(state, lanes[0], 0, margins[0], FURTHEST * unit)
        memo[_EVENTS], memo[_MARGIN] = state.events, margins[0] + base_margin(state, event)
        memo[_SERVED], vectors(memo)[_MARGINS] = total(a * exchanged(state.shares[which])), a

    @jitable
    def read(state: ExpertsState, stacker: Any, memo: Pointer, y: float) -> tuple[Real, float, float, float, bool]:
        """a, a·x, the gradient and the curvature in nats, and whether the loss is a surprise."""
        loss, gradient, curvature = derivatives(memo[_MARGIN], y, state.loss_parameter)
        if not in_label_units:
            curvature = max(curvature, WRONG_CURVATURE * abs(gradient))
        elif not smooth:
            curvature = 1 / state.gradient_scale
        nats, typical = 1.0, stacker.judged_loss
        if regression:
            counted = min(loss, 1e3 * typical) if typical > TINY * TINY else loss
            stacker.judged_loss = max(
                typical + (counted - typical) / min(stacker.judged + 1, LOSS_HORIZON), TINY * TINY
            )
            nats = 0.5 / max(stacker.judged_loss, loss / MAX_NATS)
        # The gradient of the log-loss says the same, and needs no logarithm.
        is_surprise = abs(gradient) > 1 - UNLIKELY if is_log_loss else loss * nats > SURPRISE / 2
        return vectors(memo)[_MARGINS], memo[_SERVED], gradient * nats, curvature * nats, is_surprise

    return write, read


@jitable
def _write_classes(
    state: ExpertsState, event: Event, memo: Pointer, lanes: Pointer, margins: Pointer, p: Pointer, which: int
) -> None:
    first = second = third = -1
    for k in range(state.outputs):
        if first < 0 or p[k] > p[first]:
            first, second, third = k, first, second
        elif second < 0 or p[k] > p[second]:
            second, third = k, second
        elif third < 0 or p[k] > p[third]:
            third = k
    # What an expert's margins share means nothing, so each is counted from that of the likeliest class.
    common, rest, mass = _from_steady(state, lanes[first], first, margins[first], 1 / TINY), splat(0.0), 0.0
    for k in range(state.outputs):
        if k != first and k != second and k != third:
            rest, mass = rest + (_from_steady(state, lanes[k], k, margins[k], 1 / TINY) - common) * p[k], mass + p[k]
    for place, k in enumerate((second, third, first)):
        a = _from_steady(state, lanes[k], k, margins[k], 1 / TINY) - common if k >= 0 else splat(0.0)
        memo[_TOP + place], vectors(memo)[_MARGINS + place] = k, a
        memo[_PROBABILITIES + place] = p[k] if k >= 0 else 0.0
    # The likeliest class's margins are all 0, so their place is free for the mass of the rest.
    vectors(memo)[_MARGINS + 2], vectors(memo)[_MARGINS + TOP_CLASSES] = splat(mass), rest * (1 / max(mass, TINY))
    memo[_EVENTS], memo[_CLASSES], vectors(memo)[_SHARES] = state.events, state.outputs, exchanged(state.shares[which])


@jitable
def _read_classes(state: ExpertsState, stacker: Any, memo: Pointer, y: float) -> tuple[Real, float, float, float, bool]:
    own, others, wrong, is_listed = splat(0.0), splat(0.0), 0.0, False
    for place in range(TOP_CLASSES + 1):
        a = splat(0.0) if place == 2 else vectors(memo)[_MARGINS + place]
        is_rest = place == TOP_CLASSES
        p = first_of(vectors(memo)[_MARGINS + 2]) if is_rest else memo[_PROBABILITIES + place]
        if (not is_listed) if is_rest else memo[_TOP + place] == y:
            own, is_listed = a, True
        else:
            others, wrong = others + a * p, wrong + p
    a, known = clip(others * (1 / max(wrong, TINY)) - own, FURTHEST), 1.0 * (y < memo[_CLASSES])
    curvature = max(wrong * (1 - wrong), WRONG_CURVATURE * wrong)
    return a, total(a * vectors(memo)[_SHARES]), known * wrong, known * curvature, 1 - wrong < UNLIKELY


@jitable
def _choose_shares(state: ExpertsState, work: ExpertsWork, which: int, is_surprise: bool) -> None:
    stacker, is_near = row(state, which), which == NEAR
    is_due = int(stacker.judged) % PERIOD == 0
    if is_due or stacker.judged < EARLY or (is_surprise and is_near):
        eligible, prior, lead = (
            (state.near_eligible, NEAR_PRIOR, MOST_LEAD) if is_near else (state.far_eligible, FAR_PRIOR, 1e9)
        )
        gain = solve(stacker, work, eligible, prior, lead)
        luck = LUCK * min(state.events / SETTLED, 1.0) * stacker.gradient_squares / max(stacker.curvature_sum, TINY)
        set_shares(stacker, gain / max(luck if is_near else DECISIVE_GAIN * stacker.remembered, TINY) - 1)
    if is_due:
        far_memory = min(state.events / 4, MOST_FAR_MEMORY) / max(work.has_frozen, 1.0)
        forget(stacker, min(stacker.judged / 2, NEAR_MEMORY) if is_near else far_memory)


def judging_parts(recipe: Recipe) -> tuple[Callable[..., None], Callable[..., None]]:
    """A rule's `remember`, and the function that judges the lanes once the event's label is admitted."""
    multiclass, family = recipe.task == "multiclass", family_of(recipe)
    write, read = (_write_classes, _read_classes) if multiclass else _one_output(recipe)
    inverse_link, constant_margin, size = family.predict, family.constant, memo_size(recipe.task)

    @jitable
    def remember(state: ExpertsState, event: Event, work: ExpertsWork, prediction: Pointer, is_bounded: bool) -> None:
        """Leave the memo of this prediction in the work, unless the event brings an earlier one."""
        is_late = event.has_memo and event.label == event.label
        if is_late and state.horizon != 0:
            for n in range(size):
                work.memo[n] = event.memo[n]
            if work.memo[_EVENTS] > 0:
                state.label_delay += (state.events - work.memo[_EVENTS] - state.label_delay) / min(
                    state.judged[NEAR] + 1, DELAY_HORIZON
                )
            return
        write(state, event, work.memo, work.lane_margins, work.margins, prediction, NEAR)
        if is_bounded:  # It was not the lanes' margins that were served.
            work.memo[_EVENTS] = 0.0
        if event.has_memo and not is_late:
            for n in range(size):
                event.memo[n] = work.memo[n]
        elif not is_late:
            state.label_delay *= 1 - 1 / DELAY_HORIZON if state.label_delay > 1e-3 else 0.0

    @jitable
    def recall_frozen(state: ExpertsState, event: Event, work: ExpertsWork, which: int) -> None:
        """The memo of a prediction by the frozen lanes."""
        for k in range(state.outputs):
            work.frozen_margins[k] = mixed(state, work.frozen_lanes[k], state.shares[which], k)
        is_bounded = inverse_link(state, event, work.frozen_margins, work, work.frozen_prediction)
        write(state, event, work.memo, work.frozen_lanes, work.frozen_margins, work.frozen_prediction, which)
        work.memo[_EVENTS] = 0.0 if is_bounded else state.frozen_events

    @jitable
    def judge(state: ExpertsState, event: Event, work: ExpertsWork, y: float, weight: float, costs: Real) -> None:
        """`costs` are the lanes' penalties."""
        has_horizon = state.horizon > 0
        for which in range((work.has_frozen > 0 and state.horizon != 0) + (not has_horizon)):
            if which == FAR or has_horizon:
                recall_frozen(state, event, work, which)
            stacker, factor = row(state, which), weight * state.independence if which == FAR else weight
            if not work.memo[_EVENTS] >= 2:
                continue
            a, served, gradient, curvature, is_surprise = read(state, stacker, work.memo, y)
            add_evidence(stacker, work, a, served, gradient * factor, curvature * factor)
            if penalised:
                nats = factor * (0.5 / stacker.judged_loss if regression else 1.0)
                stacker.slopes -= clip((costs - first_of(costs)) * nats, MAX_NATS)
            if keeps_total and which == NEAR and stacker.judged > NEAR_MEMORY:
                # A slow Newton step, until the predictions add up to the labels. The start-up's errors are left out.
                steps = stacker.curvature_sum / stacker.remembered * LIFT_HORIZON
                state.lift -= clip(gradient * factor * (1 - first_of(stacker.shares)) / max(steps, TINY), 0.01)
            _choose_shares(state, work, which, is_surprise)
        if state.events < EARLY or int(state.events) % PERIOD == 0:
            for k in range(state.outputs):
                state.constants[k] = constant_margin(state, k)

    keeps_total = not multiclass and LOSSES[recipe.loss].link != "identity" and not recipe.penalised
    penalised, regression = recipe.penalised, recipe.task == "regression"
    return remember, judge
