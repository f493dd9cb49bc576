"""Bounds what one label can teach a key of a regression.

The global model's bound will not do: it is as wide as the keys differ, and lies around another key's level.
"""

from streamreg.learners.influence import ERROR_HORIZON
from streamreg.learners.losses import clip
from streamreg.learners.per_key.state import Scope
from streamreg.learners.scaling import HORIZON, TINY, target_scale
from streamreg_base.compiled import jitable

LEAST_REACH = 4.0


@jitable
def bounded_for_key(scope: Scope, y: float, prediction: float) -> float:
    """As `streamreg.learners.influence.bounded_label`, with each error counted in mean errors of its own key.

    The reach is that of all keys, as one key's few events do not show how heavy the tail is.
    """
    keys, key = scope.keys, scope.key
    scale = max(key.mean_error if key.events else scope.model.mean_error, 1e-3 * target_scale(scope.model), TINY)
    rate, reach = 1 / min(keys.all_events, HORIZON), max(keys.error_reach, LEAST_REACH)
    error = clip(y - prediction, scale * reach * (1.5 + 16 * rate))
    keys.error_reach = max(abs(error) / scale, reach - reach * rate)
    key.mean_error = scale + (abs(error) - scale) * max(2 / (key.events + 8), 1 / ERROR_HORIZON)
    return y if error == y - prediction else prediction + float(error)


@jitable
def nearer(label: float, first: float, second: float) -> float:
    return second if abs(second - label) < abs(first - label) else first
