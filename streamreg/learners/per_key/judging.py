"""Scores a key's lanes and its fallback on a label, by what they predicted when its event came."""

from collections.abc import Callable

from streamreg.learners.base import Event
from streamreg.learners.families import base_margin
from streamreg.learners.loop import Recipe
from streamreg.learners.losses import LOSSES, softmax
from streamreg.learners.per_key.fallback import judge_fallback
from streamreg.learners.per_key.memo import HELD_CLASSES, has_held_margins, read_memo
from streamreg.learners.per_key.shares import judge_lanes
from streamreg.learners.per_key.state import Scope, shared_outputs
from streamreg.learners.scaling import TINY
from streamreg_base.compiled import jitable
from streamreg_base.vector import Real, maximum, splat, total

MAX_CREDIT = 2.0
"""In nats. A classifier's gradient overstates what a very sure lane gains by being right, so it earns at most this."""
NOISIEST = 256.0
"""A key's mean loss counts as at most this many of the global model's, which is guarded against wild labels."""
LOSS_HORIZON = 128.0


def make_judge(recipe: Recipe) -> Callable[[Scope, Event, float, float, Real], None]:
    derivatives = LOSSES[recipe.loss].derivatives
    regression, multiclass = recipe.task == "regression", recipe.task == "multiclass"

    @jitable
    def judge(scope: Scope, event: Event, y: float, weight: float, losses: Real) -> None:
        """`losses` are those of the lanes as they are now. For a late label, the memo's margins replace them."""
        work, base, parameter = scope.work, base_margin(scope.model, event), scope.model.loss_parameter
        outputs, fallback_part = shared_outputs(scope), work.fallback_part
        lanes, margins, gaps = work.lane_margins, work.margins, work.gaps
        is_judged = scope.key.events > 0 and not (event.has_memo and scope.model.horizon != 0)
        if has_held_margins(scope, event):
            outputs, fallback_part = read_memo(scope, event)
            lanes, margins, gaps = work.held_lanes, work.held_margins, work.held_gaps
            is_judged = scope.key.events > 0
            if multiclass:
                y = min(y, HELD_CLASSES - 1.0)
                is_judged &= y < outputs  # Else the class came after the prediction.
                losses = softmax(lanes, work.buckets, outputs) - lanes[min(int(y), outputs - 1)]
            else:
                losses = derivatives(lanes[0] + base, y, parameter)[0]

        # The slopes of the prediction's loss: in each lane's share, and in the fallback's part.
        share_slopes, part_slope, squared_gap = splat(0.0), 0.0, 0.0
        if multiclass:
            softmax(margins, work.probabilities, outputs)
        for k in range(outputs):
            slope = work.probabilities[k] - (k == y) if multiclass else derivatives(margins[0] + base, y, parameter)[1]
            share_slopes += slope * (lanes[k] - margins[k])
            part_slope += slope * gaps[k]
            squared_gap += gaps[k] * gaps[k]

        nats = weight * _nats_per_loss(scope, total(losses * work.shares)) if regression else weight
        if is_judged:
            share_slopes *= nats
            judge_lanes(scope, losses * nats, share_slopes if regression else maximum(share_slopes, -MAX_CREDIT))
            judge_fallback(scope, losses * nats, fallback_part, squared_gap, part_slope * nats)

    return judge


@jitable
def _nats_per_loss(scope: Scope, loss: float) -> float:
    """Take a loss into the key's mean loss, which starts as that of all keys.

    For normal errors, the negative log-likelihood is the loss over twice that mean.
    """
    keys, key, most = scope.keys, scope.key, NOISIEST * scope.model.mean_loss
    keys.all_mean_loss = min(keys.all_mean_loss, most)
    mean = min(key.mean_loss, most) if key.events else keys.all_mean_loss
    key.mean_loss = max(mean + (loss - mean) / min(key.events + 4, LOSS_HORIZON), TINY * TINY)
    keys.all_mean_loss += (loss - keys.all_mean_loss) / min(keys.all_events, LOSS_HORIZON)
    return 0.5 / float(key.mean_loss)
