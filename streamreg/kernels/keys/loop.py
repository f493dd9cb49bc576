"""The per-event loop with a companion that predicts and learns for the event's key."""

import functools
import math

from streamreg.kernels import layout as at
from streamreg.kernels.families import make_family
from streamreg.kernels.keys import layout as key
from streamreg.kernels.keys.fallback import judge_fallback, reliance, sketch, start_fallback
from streamreg.kernels.keys.influence import bounded_for_key, nearer
from streamreg.kernels.keys.lanes import IMPLAUSIBLE, correction, gains, read_columns, restart_lost, step, take_aim
from streamreg.kernels.keys.layout import (
    Keys,
    block_of,
    block_size,
    kept_for,
    lane_margins,
    lane_shares,
    of_output,
    outputs_of,
    part_of,
    unpack_keys,
)
from streamreg.kernels.keys.mixer import judge, nats_per_loss, shares
from streamreg.kernels.lanes import MAX_CREDIT
from streamreg.kernels.layout import Events, Model, Work
from streamreg.kernels.loop import Companion, Loop, Recipe, entry_point, event_loop
from streamreg.kernels.losses import LOSSES, exponential
from streamreg.kernels.rows import Integers
from streamreg.kernels.scaling import TINY
from streamreg.kernels.vector import Pointer, Real, floats, log, maximum, prefetch, splat, total, vectors, where
from streamreg_base.compiled import compiled, jitable

NOISIEST = 256.0
"""A key's mean loss counts as at most this many of the global model's, which is guarded against wild labels."""
AHEAD, MOST_FETCHED = 3, 16


@functools.cache
def make_keyed_loop(recipe: Recipe) -> Loop:
    inner = jitable(event_loop(recipe, _companion(recipe)))

    # Defined here, so that its cached name holds a hash of this file.
    def keyed_loop(model_table: Integers, events_table: Integers, first: int) -> int:
        return inner(model_table, events_table, first)

    return entry_point(compiled(keyed_loop, variant=repr(recipe)))


def _companion(recipe: Recipe) -> Companion:
    family = make_family(recipe.task, recipe.loss, recipe.log_label)
    predict_from_margins, derive, derive_mixture = family.predict, family.derive, family.derive_mixture
    transform, unit_of = family.transform, family.unit
    regression, multiclass = recipe.task == "regression", recipe.task == "multiclass"
    log_link, has_lanes = LOSSES[recipe.loss].link == "log", recipe.method == "auto"
    has_covariance = recipe.method in ("auto", "rls", "newton") and not recipe.penalised

    @jitable
    def predict(model: Model, events: Events, work: Work, table: Integers, i: int) -> None:
        keys = unpack_keys(table, not multiclass)
        seat = keys.seats[i]
        _fetch_ahead(keys, events, i, 0)
        block = block_of(keys, seat)
        for v in range(block_size(keys) if seat < key.NOBODY else 0):
            block[v] = splat(0.0)
        for k in range(model.outputs):
            kept, lane_margins(keys)[k] = kept_for(keys, model, k), splat(work.mixed[k])
            kept[key.GLOBAL], kept[key.GAP] = work.mixed[k], 0.0
        if seat != key.NOBODY:
            _correct(model, events, work, keys, i, block, _common(model, keys, multiclass))
        predict_from_margins(model, work, keys.predictions + i * model.outputs)
        for k in range(model.outputs):
            kept = kept_for(keys, model, k)
            kept[key.PREDICTED], work.mixed[k] = work.mixed[k], kept[key.GLOBAL]

    @jitable
    def margin_of(model: Model, label: float, m: float) -> float:
        """The margin that would have predicted a label, or m if there is none."""
        if not regression or (log_link and label <= TINY):
            return m
        return float((log(label) if log_link else label) - model.header[at.OFFSET])

    @jitable
    def start(model: Model, events: Events, keys: Keys, i: int, block: Pointer, label: float, common: float) -> bool:
        """Start a new key's lanes, and those that are lost. Returns whether a separate lane was among them."""
        facts, first = floats(block), block + key.HEAD
        if facts[key.OFFSET] != model.header[at.OFFSET] and facts[key.EVENTS]:
            first[key.LEVEL] += gains(keys, first) * (model.header[at.OFFSET] - facts[key.OFFSET])
        facts[key.OFFSET], started = model.header[at.OFFSET], not facts[key.EVENTS]
        for k in range(outputs_of(keys, model)):
            m = kept_for(keys, model, k)[key.GLOBAL]
            wanted, limit = margin_of(model, label, m), IMPLAUSIBLE * unit_of(model) + 2 * abs(m - common)
            if regression and not facts[key.EVENTS]:  # As a separate model does, these count from the first label.
                first[key.LEVEL] = keys.constants[key.SEPARATE] * (wanted - lane_margins(keys)[0])
                lane_margins(keys)[0] += first[key.LEVEL]
            started |= restart_lost(events, keys, i, k, part_of(keys, block, k), m, wanted, limit)
        return bool(started)

    @jitable
    def admit(model: Model, keys: Keys, facts: Pointer, label: float, y: float) -> float:
        """What a regression's key learns of a label, of which the global model learned y."""
        kept = kept_for(keys, model, 0)
        predicted = kept[key.PREDICTED] + model.header[at.OFFSET]
        fallback = predicted + (1 - kept[key.RELIANCE]) * kept[key.GAP]
        if log_link:
            predicted, fallback = exponential(predicted), exponential(fallback)
        bounded = bounded_for_key(model, keys, facts, label, nearer(label, predicted, fallback))
        # Under a log link the errors of a key with rare counts say little, and the curvature bounds each step.
        return nearer(label, bounded, y) if log_link else bounded

    @jitable
    def score(
        model: Model, work: Work, keys: Keys, i: int, block: Pointer, y: float, weight: float, losses: Real
    ) -> None:
        slopes, slope, gap, nats = splat(0.0), 0.0, 0.0, weight
        for k in range(outputs_of(keys, model)):
            kept = kept_for(keys, model, k)
            work.mixed[k] = kept[key.PREDICTED]
            gradient = derive_mixture(model, work, keys.predictions + i * model.outputs, k, y)[0]
            slopes += gradient * (lane_margins(keys)[k] - kept[key.PREDICTED])
            slope, gap = slope + gradient * kept[key.GAP], gap + kept[key.GAP] * kept[key.GAP]
        if regression:
            most = NOISIEST * model.header[at.MEAN_LOSS]
            nats *= nats_per_loss(keys, floats(block), total(losses * lane_shares(keys)[0]), most)
        if floats(block)[key.EVENTS]:
            judge(keys, block, losses * nats, slopes * nats if regression else maximum(slopes * nats, -MAX_CREDIT))
            judge_fallback(keys, block, losses * nats, kept_for(keys, model, 0)[key.RELIANCE], gap, slope * nats)

    @jitable
    def learn(model: Model, events: Events, work: Work, table: Integers, i: int, y: float, weight: float) -> None:
        keys = unpack_keys(table, not multiclass)
        for k in range(outputs_of(keys, model)):
            sketch(model, keys, k, has_lanes)
        if keys.seats[i] == key.NOBODY:
            return
        block, unit, common = block_of(keys, keys.seats[i]), unit_of(model), _common(model, keys, multiclass)
        facts, label = floats(block), transform(events.targets[i])
        keys.shared[key.SHARED_EVENTS] += 1
        _fetch_ahead(keys, events, i, 1)
        started = start(model, events, keys, i, block, label, common)
        if regression and started:
            facts[key.MEAN_ERROR] = model.header[at.MEAN_ERROR]
        elif regression:
            y = admit(model, keys, facts, label, y)
        losses = derive(model, lane_margins(keys), vectors(work.gradients), vectors(work.curvatures), y)
        score(model, work, keys, i, block, y, weight, losses)
        start_fallback(keys, block, unit)
        if regression and not facts[key.EVENTS]:  # The global model's bound may have moved y from the label.
            vectors(work.gradients)[0] *= 1 - keys.constants[key.SEPARATE]
        facts[key.EVENTS] += 1
        facts[key.COHORT] += facts[key.EVENTS] >= 2 << int(facts[key.COHORT]) and facts[key.COHORT] + 1 < key.COHORTS

        aim = take_aim(model, work, keys, block, work.direction if has_covariance else work.scaled, weight)
        for k in range(outputs_of(keys, model)):
            part, m = part_of(keys, block, k), kept_for(keys, model, k)[key.GLOBAL] - common
            step(model, events, work, keys, i, k, part, weight, m, unit, aim)
            if started or not regression or y == label:  # What a wild label did to θ is not the key's to follow.
                part[key.LAST_SKETCH] = vectors(of_output(keys, k) + key.SKETCH)[0]
        _fetch_ahead(keys, events, i, 2)

    return Companion(predict, learn)


@jitable
def _correct(model: Model, events: Events, work: Work, keys: Keys, i: int, block: Pointer, common: float) -> None:
    """Turn the global margins in `work.mixed` into the key's, and keep what learning needs."""
    share, part, facts = shares(keys, block), reliance(keys, block), floats(block)
    lane_shares(keys)[0], kept_for(keys, model, 0)[key.RELIANCE] = share, part
    origin = common + (facts[key.OFFSET] - model.header[at.OFFSET] if facts[key.EVENTS] else 0.0)
    read_columns(model, work, keys)
    for k in range(outputs_of(keys, model)):
        added = correction(model, events, keys, i, k, part_of(keys, block, k), work.mixed[k] - origin)
        lane_margins(keys)[k] = added + work.mixed[k]
        usual = total(where(share > 0, added * share, 0.0))
        gap = total(where(block[key.FALLBACK] > 0, added * block[key.FALLBACK], 0.0)) - usual
        if math.isfinite(gap) and facts[key.EVENTS]:
            work.mixed[k] += usual + part * gap
            kept_for(keys, model, k)[key.GAP] = gap


@jitable
def _common(model: Model, keys: Keys, multiclass: bool) -> float:
    """What all classes' global margins share, which means nothing."""
    common = 0.0
    for k in range(model.outputs if multiclass else 0):
        common += kept_for(keys, model, k)[key.GLOBAL]
    return common / model.outputs


@jitable
def _fetch_ahead(keys: Keys, events: Events, i: int, third: int) -> None:
    """Ask for a third of a coming event's block. All at once would be more than the processor can have under way."""
    block = block_of(keys, keys.seats[min(i + AHEAD, events.rows - 1)])
    size = min((block_size(keys) + 2) // 3, MOST_FETCHED)
    for v in range(third * size, (third + 1) * size):
        prefetch(floats(block + v))
