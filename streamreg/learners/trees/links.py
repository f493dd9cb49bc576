"""Every loss and link behind one number, so that the trees' loop is compiled once for all models."""

import functools
from collections.abc import Callable
from typing import Any

from streamreg.learners.losses import LOSSES, MAX_LOG, Derivatives, clip, exponential, sigmoid, softmax
from streamreg_base.compiled import jitable
from streamreg_base.rows import MAX_MAGNITUDE
from streamreg_base.vector import Pointer, log

LINKS = ("identity", "log", "log-label", "logit")
IDENTITY, LOG, LOG_LABEL, LOGIT = range(4)
MAX_LOG_ODDS = 16.0
"""The line counts as no surer than this. Nearer to 1, a probability has too few digits to give its margin back."""
_LEAST = 1e-300

ByNumber = Callable[[int, float, float, float], Derivatives]


def _with_loss(others: ByNumber, numbered: tuple[int, Any]) -> ByNumber:
    number, own = numbered[0], numbered[1].derivatives
    return jitable(
        lambda loss, m, y, parameter: own(m, y, parameter) if loss == number else others(loss, m, y, parameter)
    )


derivatives: ByNumber = functools.reduce(_with_loss, enumerate(LOSSES.values()), jitable(lambda *_: (0.0, 0.0, 0.0)))
"""`derivatives(loss, margin, y, parameter)`, where `loss` is a place in `LOSSES`."""


@jitable
def margins_of(state: Any, prediction: Pointer, offset: float, margins: Pointer) -> None:
    """Write the margins that gave this prediction, less the offset."""
    for k in range(state.outputs):
        margin = prediction[k]
        if state.link != IDENTITY:
            odds = margin / max(1 - margin, _LEAST) if state.link == LOGIT and not state.is_multiclass else margin
            margin = clip(log(max(odds, _LEAST)), MAX_LOG_ODDS if state.link == LOGIT else MAX_LOG)
        margins[k] = margin - offset


@jitable
def predict(state: Any, margins: Pointer, offset: float, prediction: Pointer) -> None:
    margin = margins[0] + offset
    if state.is_multiclass:
        softmax(margins, prediction, state.outputs)
    elif state.link == LOGIT:
        prediction[0] = sigmoid(margin)
    else:
        prediction[0] = clip(margin if state.link == IDENTITY else exponential(margin), MAX_MAGNITUDE)
