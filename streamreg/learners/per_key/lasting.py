"""How much of a key's correction is kept once it no longer learns.

Its drifting lanes follow a level that wanders. That may be worth keeping, as for a shop's sales, or be gone in a few
events, as for the wind; and even its steady lanes may have fitted a passing spell. So all keys share two numbers:

    lasting correction = trust · (the steady lanes' correction) + persistence · (what the drifting lanes add)

Each key keeps a frozen copy of those two parts. Eight pairs of trust and persistence are tried with it, on the events
that the frozen global θ predicts, and are averaged with weights that fall exponentially with their loss.
"""

from collections.abc import Callable

from streamreg.learners.base import Event
from streamreg.learners.families import family_of
from streamreg.learners.lasting import LONGEST, RENEWAL
from streamreg.learners.loop import Recipe
from streamreg.learners.per_key.fallback import fallback_part
from streamreg.learners.per_key.shares import MAX_EVIDENCE, fallback_shares, key_shares
from streamreg.learners.per_key.state import Scope, shared_outputs
from streamreg.learners.scaling import HUGE, TINY
from streamreg_base.compiled import jitable
from streamreg_base.vector import Pointer, Real, exp, least, minimum, total, where

RATE, LEAST_MEMORY = 0.1, 1024.0
"""An event's weight in a pair's score, which is small as neighbours' errors are alike; and the fewest events that a
score remembers. Later it remembers a quarter of the stream."""
PRIOR_TRUST = 12.0
"""In nats. Without evidence against it, a key's steady correction counts in full."""
FREQUENT = 2.0
"""A key with fewer events than this between two renewals hardly changes, so it is copied only when it is scored."""
STEADY, DRIFTING = 0, 1


@jitable
def _parts(scope: Scope) -> tuple[Real, Real]:
    """The lanes' shares in the steady correction, and in what the drifting lanes add."""
    part = fallback_part(scope, 1.0 * (scope.model.horizon >= 0))
    steady = key_shares(scope, 1.0, 0.0) * (1 - part) + fallback_shares(scope, 1.0, 0.0) * part
    return steady, key_shares(scope, 1.0, 1.0) * (1 - part) + scope.key.fallback_shares * part - steady


@jitable
def _copy(weights: Real, steady: Real, drifting: Real, pair: Pointer) -> None:
    weights = where(abs(weights) < HUGE, weights, 0.0)
    pair[STEADY], pair[DRIFTING] = total(weights * steady), total(weights * drifting)


@jitable
def freeze_if_due(scope: Scope) -> None:
    """Before the key learns an event."""
    keys, key, model = scope.keys, scope.key, scope.model
    is_frequent = key.events * min(1 / RENEWAL, LONGEST / model.events) >= FREQUENT
    if key.renewal == model.renewals or not (is_frequent or scope.model_work.has_frozen):
        return
    key.renewal, (steady, drifting) = model.renewals, _parts(scope)
    for k in range(shared_outputs(scope)):
        _copy(key.level[k] + key.gain[k] * (model.origin - key.origin), steady, drifting, key.frozen_level[k])
        _copy(key.gain[k], steady, drifting, key.frozen_gain[k])
        for j in range(keys.columns):
            _copy(key.column_weights[k][j], steady, drifting, key.frozen_columns[k][j])
        for slot in range(keys.own_terms):
            _copy(key.term_weights[k][slot], steady, drifting, key.frozen_terms[k][slot])


@jitable
def _frozen_correction(scope: Scope, event: Event, k: int, m: float, which: int) -> float:
    keys, key = scope.keys, scope.key
    added = key.frozen_level[k][which] + key.frozen_gain[k][which] * m
    for j in range(keys.columns):
        added += key.frozen_columns[k][j][which] * scope.work.numbers[j + 1]
    for t in range(event.terms):
        if event.slots[t] < keys.own_terms:
            added += key.frozen_terms[k][event.slots[t]][which] * event.values[t]
    return float(added)


def make_lasting_step(recipe: Recipe) -> Callable[[Scope, Event, float, float, float], None]:
    family, regression = family_of(recipe), recipe.task == "regression"
    derive, inverse_link = family.derive, family.predict

    @jitable
    def predict_and_judge(scope: Scope, event: Event, y: float, weight: float, class_mean: float) -> None:
        """Write the event's lasting prediction, and score the pairs. The work's held margins serve as scratch."""
        keys, work, model, shares = scope.keys, scope.work, scope.model, _parts(scope)
        for k in range(model.outputs):
            m, steady, drifting = scope.model_work.frozen_margins[k], 0.0, 0.0
            if k < shared_outputs(scope):
                steady = _frozen_correction(scope, event, k, m - class_mean, STEADY)
                drifting = _frozen_correction(scope, event, k, m - class_mean, DRIFTING)
                for t in range(event.terms):  # Pooled weights are not frozen: one key's latest labels barely move them.
                    if keys.own_terms <= event.slots[t] < scope.pooled.terms:
                        added = scope.pooled.weights[event.slots[t]][k] * event.values[t]
                        steady += total(added * shares[STEADY])
                        drifting += total(added * shares[DRIFTING])
            work.held_lanes[k] = m + keys.trusts * steady + keys.persistences * drifting
            work.held_margins[k] = m + keys.trust * steady + keys.persistence * drifting
        inverse_link(model, event, work.held_margins, work, event.lasting)

        losses = derive(model, event, work.held_lanes, work.gradients, work.curvatures, y)
        if not total(losses) < HUGE:
            return
        keys.lasting_loss += (least(losses) - keys.lasting_loss) / min(keys.all_events, LEAST_MEMORY)
        nats = weight * (0.5 / max(keys.lasting_loss, TINY * TINY) if regression else 1.0)
        excess = (losses - least(losses)) * nats
        memory = max(keys.all_events / (4 * scope.model_work.has_frozen), LEAST_MEMORY)
        keys.lasting_scores = keys.lasting_scores * (1 - 1 / memory) + RATE * minimum(excess, MAX_EVIDENCE)
        odds = exp(least(keys.lasting_scores) - keys.lasting_scores + PRIOR_TRUST * keys.trusts)
        keys.trust = total(odds * keys.trusts) / total(odds)
        keys.persistence = total(odds * keys.persistences) / total(odds)

    return predict_and_judge
