"""The per-event loop with a companion that predicts and learns for the event's key."""

import functools

from streamreg.kernels import layout as at
from streamreg.kernels.covariance import whiten
from streamreg.kernels.families import make_family
from streamreg.kernels.keys import layout as key
from streamreg.kernels.keys.lanes import IMPLAUSIBLE, correct, restart_lost, step, take_aim
from streamreg.kernels.keys.layout import Keys, block_of, kept_margins, lane_margins, part_of, part_size, unpack_keys
from streamreg.kernels.keys.mixer import judge, nats_per_loss
from streamreg.kernels.lanes import MAX_CREDIT
from streamreg.kernels.layout import Events, Model, Work
from streamreg.kernels.loop import Companion, Loop, Recipe, entry_point, event_loop
from streamreg.kernels.rows import Integers
from streamreg.kernels.vector import floats, maximum, prefetch, splat, total, vectors
from streamreg_connectors.compiled import compiled, jitable

NOISIEST = 256.0
"""A key's mean loss counts as at most this many of the global model's, which is guarded against wild labels."""
AHEAD, MOST_FETCHED = 3, 16


@jitable
def _common(model: Model, work: Work, multiclass: bool) -> float:
    """What all classes' margins share, which means nothing."""
    common = 0.0
    for k in range(model.outputs if multiclass else 0):
        common += work.mixed[k]
    return common / model.outputs


@jitable
def _fetch_ahead(keys: Keys, events: Events, i: int, third: int) -> None:
    """Ask for a third of a coming event's block. All at once would be more than the processor can have under way."""
    block = block_of(keys, keys.seats[min(i + AHEAD, events.rows - 1)])
    size = min((key.HEAD + keys.outputs * part_size(keys.columns, keys.terms) + 2) // 3, MOST_FETCHED)
    for v in range(third * size, (third + 1) * size):
        prefetch(floats(block + v))


def _companion(recipe: Recipe) -> Companion:
    family = make_family(recipe.task, recipe.loss, recipe.log_label)
    predict_from_margins, derive, derive_mixture = family.predict, family.derive, family.derive_mixture
    unit_of, regression, multiclass = family.unit, recipe.task == "regression", recipe.task == "multiclass"
    has_covariance = recipe.method in ("auto", "rls", "newton") and not recipe.penalised

    @jitable
    def predict(model: Model, events: Events, work: Work, table: Integers, i: int) -> None:
        keys = unpack_keys(table)
        seat, kept = keys.seats[i], kept_margins(keys, model)
        _fetch_ahead(keys, events, i, 0)
        block = block_of(keys, seat)
        for v in range(key.HEAD + keys.outputs * part_size(keys.columns, keys.terms) if seat < key.NOBODY else 0):
            block[v] = splat(0.0)
        for k in range(model.outputs):
            kept[k], lane_margins(keys)[k] = work.mixed[k], splat(work.mixed[k])
        if seat != key.NOBODY:
            correct(model, events, work, keys, i, block, _common(model, work, multiclass))
        predict_from_margins(model, work, keys.predictions + i * model.outputs)
        for k in range(model.outputs):
            kept[model.outputs + k], work.mixed[k] = work.mixed[k], kept[k]

    @jitable
    def learn(model: Model, events: Events, work: Work, table: Integers, i: int, y: float, weight: float) -> None:
        keys = unpack_keys(table)
        if keys.seats[i] == key.NOBODY:
            return
        block, margins, kept = block_of(keys, keys.seats[i]), lane_margins(keys), kept_margins(keys, model)
        facts, unit, common = floats(block), unit_of(model), _common(model, work, multiclass)
        outputs, slopes = min(model.outputs, keys.outputs), splat(0.0)
        keys.shared[key.SHARED_EVENTS] += 1
        _fetch_ahead(keys, events, i, 1)
        for k in range(outputs):
            limit = IMPLAUSIBLE * unit + 2 * abs(kept[k] - common)
            restart_lost(keys, part_of(keys, block, k), margins + k, kept[k], limit)
        losses = derive(model, margins, vectors(work.gradients), vectors(work.curvatures), y)
        for k in range(outputs):
            work.mixed[k] = kept[model.outputs + k]
            gradient = derive_mixture(model, work, keys.predictions + i * model.outputs, k, y)[0]
            slopes += gradient * (margins[k] - work.mixed[k])
            work.mixed[k] = kept[k]
        nats = weight
        if regression:
            most = NOISIEST * model.header[at.MEAN_LOSS]
            nats *= nats_per_loss(keys, facts, total(losses * vectors(keys.scratch)[0]), most)
        if facts[key.EVENTS]:
            judge(keys, block, losses * nats, slopes * nats if regression else maximum(slopes * nats, -MAX_CREDIT))
        facts[key.EVENTS] += 1
        facts[key.COHORT] += facts[key.EVENTS] >= 2 << int(facts[key.COHORT]) and facts[key.COHORT] + 1 < key.COHORTS
        if has_covariance:
            whiten(model, work)
        aim = take_aim(model, work, keys, work.direction if has_covariance else work.scaled)
        for k in range(outputs):
            step(model, events, work, keys, i, k, part_of(keys, block, k), weight, kept[k] - common, unit, aim)
        _fetch_ahead(keys, events, i, 2)

    return Companion(predict, learn)


@functools.cache
def make_keyed_loop(recipe: Recipe) -> Loop:
    inner = jitable(event_loop(recipe, _companion(recipe)))

    # Defined here, so that its cached name holds a hash of this file.
    def keyed_loop(model_table: Integers, events_table: Integers, first: int) -> int:
        return inner(model_table, events_table, first)

    return entry_point(compiled(keyed_loop, variant=repr(recipe)))
