"""Bounds what one label can teach a key of a regression.

The global model's bound will not do: it is as wide as the keys differ, and lies around another key's level.
"""

from streamreg.kernels import layout as at
from streamreg.kernels.keys import layout as key
from streamreg.kernels.keys.layout import Keys
from streamreg.kernels.layout import Model
from streamreg.kernels.losses import clip
from streamreg.kernels.scaling import HORIZON, TINY, target_scale
from streamreg.kernels.vector import Pointer
from streamreg_base.compiled import jitable

LEAST_REACH, ERROR_HORIZON = 4.0, 128.0


@jitable
def bounded_for_key(model: Model, keys: Keys, facts: Pointer, y: float, prediction: float) -> float:
    """As `streamreg.kernels.influence.bounded_label`, with each error counted in mean errors of its own key.

    The reach is that of all keys, as one key's few events do not show how heavy the tail is.
    """
    mean = facts[key.MEAN_ERROR] if facts[key.EVENTS] else model.header[at.MEAN_ERROR]
    scale = max(mean, 1e-3 * target_scale(model), TINY)
    rate, reach = 1 / min(keys.shared[key.SHARED_EVENTS], HORIZON), max(keys.shared[key.ERROR_REACH], LEAST_REACH)
    error = clip(y - prediction, scale * reach * (1.5 + 16 * rate))
    keys.shared[key.ERROR_REACH] = max(abs(error) / scale, reach - reach * rate)
    facts[key.MEAN_ERROR] = scale + (abs(error) - scale) * max(2 / (facts[key.EVENTS] + 8), 1 / ERROR_HORIZON)
    return y if error == y - prediction else prediction + float(error)


@jitable
def nearer(label: float, first: float, second: float) -> float:
    return second if abs(second - label) < abs(first - label) else first
