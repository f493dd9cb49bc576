"""Bounds what one label can teach a key of a regression.

The global model's bound will not do: it is as wide as the keys differ, and lies around another key's level.
"""

from collections.abc import Callable

from streamreg.learners.base import Event
from streamreg.learners.bounds import followed_error
from streamreg.learners.families import base_margin
from streamreg.learners.influence import ERROR_HORIZON
from streamreg.learners.loop import Recipe
from streamreg.learners.losses import LOSSES, clip, exponential
from streamreg.learners.per_key.state import Scope
from streamreg.learners.scaling import HORIZON, TINY, target_scale
from streamreg_base.compiled import jitable

LEAST_REACH = 4.0


def make_admit(recipe: Recipe) -> Callable[[Scope, Event, float, float], float]:
    log_link = LOSSES[recipe.loss].link == "log"

    @jitable
    def admit(scope: Scope, event: Event, label: float, global_label: float) -> float:
        """The label as the key is to learn it. `global_label` is the same within the global model's bound."""
        predicted = scope.work.margins[0] + base_margin(scope.model, event)
        fallback = predicted + (1 - scope.work.fallback_part) * scope.work.gaps[0]
        if log_link:
            predicted, fallback = exponential(predicted), exponential(fallback)
        scope.model.keyed_error = followed_error(scope.model, scope.model.keyed_error, abs(label - predicted))
        bounded = _bounded(scope, label, _nearer(label, predicted, fallback))
        # A key with rare counts has errors that say little. Under a log link the curvature bounds each step anyway.
        return _nearer(label, bounded, global_label) if log_link else bounded

    return admit


@jitable
def _bounded(scope: Scope, y: float, prediction: float) -> float:
    """As `streamreg.learners.influence.bounded_label`, with each error counted in mean errors of its own key.

    The reach is that of all keys, as one key's few events do not show how heavy the tail is.
    """
    keys, key = scope.keys, scope.key
    scale = max(key.mean_error, 1e-3 * target_scale(scope.model), TINY)
    rate, reach = 1 / min(keys.all_events, HORIZON), max(keys.error_reach, LEAST_REACH)
    error = clip(y - prediction, scale * reach * (1.5 + 16 * rate))
    keys.error_reach = max(abs(error) / scale, reach - reach * rate)
    key.mean_error = scale + (abs(error) - scale) * max(2 / (key.events + 8), 1 / ERROR_HORIZON)
    return y if error == y - prediction else prediction + float(error)


@jitable
def _nearer(label: float, first: float, second: float) -> float:
    return second if abs(second - label) < abs(first - label) else first
