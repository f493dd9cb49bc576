"""Chooses the corrections' shares by stacked regression (Breiman, 1996), on what was predicted when an event came.

With a the corrections and x their shares, the margin is the line's plus a·x. Each event's loss is taken as a parabola
about the margin that was served, with slope g and curvature h, and x minimises the sum of those parabolas:

    b += (h a·x − g) a;    H += h a aᵀ;    x = argmin ½ xᵀ(H + D)x − bᵀx,  each share within its limits

The diagonal D favours x = 0, which is the line alone. A cumulative sum (Page, 1954) follows how much more loss the
mixture has than the line. When that grows large, most of b and H is forgotten, so the model soon returns to the line.

A prediction leaves a *memo* for its label: a row with its margin, a·x and a. Under softmax there is a row for each of
the likeliest classes and one for the rest, and the corrections are judged on telling the label from all other classes.
"""

from typing import Any

from streamreg.learners.scaling import TINY
from streamreg.learners.state.access import row
from streamreg.learners.trees.links import IDENTITY, LOG_LABEL, LOGIT, derivatives
from streamreg.learners.trees.state import CORRECTIONS, LIVE, TreesState, TreesWork
from streamreg_base.compiled import jitable
from streamreg_base.vector import Pointer, log

LIVE_MEMORY, LASTING_MEMORY, LOSS_HORIZON = 4096.0, 65536.0, 1024.0
"""In events."""
PRIOR_EVENTS = 5.0
"""D is as if so many events had favoured the line."""
MOST_BEHIND, KEPT = 12.0, 0.25
"""When the mixture has lost so many nats to the line, this part of the evidence is kept. No one event does it."""
PERIOD, SWEEPS = 16, 8
"""The shares are worked out once in so many events, in so many passes of coordinate descent."""
WRONG_CURVATURE = 0.5
"""A sure and wrong prediction has no curvature, so it takes this share of its gradient."""
MAX_NATS, FURTHEST = 32.0, 64.0
"""For one event: a loss counts as at most so many typical ones, and a correction as at most so many typical errors."""

MEMO_CLASSES = 5
_CLASS, _MARGIN, _SERVED, _CORRECTIONS = range(4)
"""A memo's row. Classes count from 1, as 0 marks an empty memo. Under softmax, _MARGIN holds a probability."""
_ROW, _REST = _CORRECTIONS + CORRECTIONS, -1.0


def memo_size(is_multiclass: bool) -> int:
    return _ROW * (MEMO_CLASSES + 1 if is_multiclass else 1)


@jitable
def mix(state: TreesState, work: TreesWork) -> None:
    """Write `work.margins`, by `work.shares`."""
    for k in range(state.outputs):
        added = 0.0
        for c in range(CORRECTIONS):
            added += work.shares[c] * work.corrections[k][c]
        work.margins[k] = work.line[k] + added


@jitable
def write_memo(state: TreesState, work: TreesWork, offset: float, prediction: Pointer, memo: Pointer) -> None:
    if not state.is_multiclass:
        memo[_CLASS], memo[_MARGIN], memo[_SERVED] = 1.0, work.margins[0] + offset, work.margins[0] - work.line[0]
        for c in range(CORRECTIONS):
            memo[_CORRECTIONS + c] = work.corrections[0][c]
        return
    unlisted = work.gradients
    for k in range(state.outputs):
        unlisted[k] = max(prediction[k], TINY)
    for place in range(MEMO_CLASSES + 1):
        own, likeliest = memo + place * _ROW, 0
        for k in range(state.outputs):
            likeliest = k if unlisted[k] > unlisted[likeliest] else likeliest
        first, last = (0, state.outputs) if place == MEMO_CLASSES else (likeliest, likeliest + 1)
        for n in range(_ROW):
            own[n] = 0.0
        for k in range(first, last):
            own[_MARGIN] += unlisted[k]
            own[_SERVED] += unlisted[k] * (work.margins[k] - work.line[k])
            for c in range(CORRECTIONS):
                own[_CORRECTIONS + c] += unlisted[k] * work.corrections[k][c]
            unlisted[k] = 0.0
        for n in range(_SERVED, _ROW):
            own[n] /= max(own[_MARGIN], TINY)
        own[_CLASS] = _REST if place == MEMO_CLASSES or not own[_MARGIN] else likeliest + 1


@jitable
def _read_classes(work: TreesWork, memo: Pointer, y: float) -> tuple[float, float]:
    """The log-odds of all other classes against the label, and a·x for them. Writes a to `work.direction`."""
    own, wrong, served = memo + MEMO_CLASSES * _ROW, 0.0, 0.0
    for place in range(MEMO_CLASSES):
        own = memo + place * _ROW if memo[place * _ROW + _CLASS] == y + 1 else own
    for c in range(CORRECTIONS):
        work.direction[c] = 0.0
    for place in range(MEMO_CLASSES + 1):
        other = memo + place * _ROW
        p = other[_MARGIN] * (other[_CLASS] != own[_CLASS] and own[_MARGIN] > 0)
        wrong, served = wrong + p, served + p * (other[_SERVED] - own[_SERVED])
        for c in range(CORRECTIONS):
            work.direction[c] += p * (other[_CORRECTIONS + c] - own[_CORRECTIONS + c])
    wrong = max(wrong, TINY)
    for c in range(CORRECTIONS):
        work.direction[c] /= wrong
    return log(wrong / max(own[_MARGIN], TINY)), served / wrong


@jitable
def judge(state: TreesState, work: TreesWork, which: int, memo: Pointer, y: float, weight: float) -> None:
    """Take a label's evidence on the prediction that left this memo."""
    if not memo[_CLASS] > 0:
        return
    mixer, a, nats = row(state, which), work.direction, 1.0
    if state.is_multiclass:
        margin, served = _read_classes(work, memo, y)
        y = 0.0
    else:
        margin, served = memo[_MARGIN], memo[_SERVED]
        for c in range(CORRECTIONS):
            a[c] = memo[_CORRECTIONS + c]
    loss, gradient, curvature = derivatives(state.loss, margin, y, state.loss_parameter)
    line_loss = derivatives(state.loss, margin - served, y, state.loss_parameter)[0]
    if state.link in (IDENTITY, LOG_LABEL):
        curvature = 1 / state.gradient_scale
    else:
        curvature = max(curvature, WRONG_CURVATURE * abs(gradient))
    if state.link != LOGIT:
        typical = mixer.typical_loss
        counted = min(loss, 1e3 * typical) if typical > TINY * TINY else loss
        mixer.typical_loss = max(typical + (counted - typical) / min(mixer.judged + 1, LOSS_HORIZON), TINY * TINY)
        nats = 0.5 / max(mixer.typical_loss, loss / MAX_NATS)
    mixer.behind = max(mixer.behind + min((loss - line_loss) * nats * weight, MOST_BEHIND / 2), 0.0)
    _add_parabola(mixer, a, served, gradient, curvature, weight, nats)
    if mixer.behind > MOST_BEHIND:
        mixer.behind = 0.0
        _forget(mixer, KEPT)
        _solve(state, mixer)
    elif int(mixer.judged) % PERIOD == 0:
        memory = min(mixer.judged / 2, LIVE_MEMORY if which == LIVE else LASTING_MEMORY)
        _forget(mixer, 1 - PERIOD / max(memory, 4.0 * PERIOD))
        _solve(state, mixer)


@jitable
def _add_parabola(mixer: Any, a: Pointer, served: float, g: float, h: float, weight: float, nats: float) -> None:
    """The updates of b and H. `served` is a·x as it was, and `nats` turns a loss into a log-likelihood."""
    length = 0.0
    for c in range(CORRECTIONS):
        length += a[c] * a[c]
    factor = weight * min(nats, FURTHEST**2 / max(h * length, TINY * TINY))
    for c in range(CORRECTIONS):
        mixer.slopes[c] += (h * served - g) * a[c] * factor
        for other in range(CORRECTIONS):
            mixer.curvatures[c][other] += h * a[c] * a[other] * factor
    mixer.judged += 1
    mixer.remembered += 1


@jitable
def _forget(mixer: Any, kept: float) -> None:
    mixer.remembered *= kept
    for c in range(CORRECTIONS):
        mixer.slopes[c] *= kept
        for other in range(CORRECTIONS):
            mixer.curvatures[c][other] *= kept


@jitable
def _solve(state: TreesState, mixer: Any) -> None:
    """Coordinate descent for x."""
    x = mixer.shares
    for _ in range(SWEEPS):
        for c in range(CORRECTIONS):
            h, slope = mixer.curvatures[c], mixer.slopes[c]
            for other in range(CORRECTIONS):
                slope -= h[other] * x[other] * (other != c)
            best = slope / (h[c] + 1 + PRIOR_EVENTS * h[c] / mixer.remembered)
            x[c] = min(max(best, state.least_shares[c]), state.most_shares[c]) if best == best else 0.0
