"""The per-event loop: predict, then learn."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from numba import int64

from streamreg.kernels import layout as at
from streamreg.kernels.descent import first_order
from streamreg.kernels.families import make_family
from streamreg.kernels.influence import MAX_WEIGHT, MIN_TRUST, relative_weight
from streamreg.kernels.lanes import mixed_lanes
from streamreg.kernels.layout import Events, Model, unpack
from streamreg.kernels.local import locally_weighted
from streamreg.kernels.newton import second_order
from streamreg.kernels.review import limit_weights, review
from streamreg.kernels.rows import Integers
from streamreg.kernels.scaling import centre, observe_columns, observe_terms
from streamreg.kernels.vector import WIDTH, prefetch
from streamreg_base.compiled import compiled, jitable

Loop = Callable[[Integers, Integers, int], int]
"""`loop(model_table, events_table, first)` goes on from event `first`, until it is done or needs Python's help.

It returns 0 when it is done, and otherwise 4 times the event to go on from, plus the reason.
"""
_DISPATCHERS: list[Any] = []
"""They own the compiled code, so they must outlive its entry points."""


class Recipe(NamedTuple):
    """All that a loop is specialised for. Other settings travel in `Model.options`, and compile nothing."""

    task: str
    loss: str
    log_label: bool
    method: str
    penalised: bool


class Companion(NamedTuple):
    """What learns beside the model. Each part is given the model, the events, the work, their table and the row."""

    predict: Callable[..., None]
    """Sees the model's margins in `work.mixed`."""
    learn: Callable[..., None]
    """Is also given the label and the weight that the model has just learned."""


@jitable
def _nothing(*_: Any) -> None:
    pass


@jitable
def _fits(model: Model, events: Events, i: int, classes: int) -> bool:
    """Whether every index that the event holds is in bounds, which nothing else checks."""
    first, last, y = events.starts[i], events.starts[i + 1], events.targets[i]
    if not 0 <= first <= last <= events.capacity:
        return False
    for t in range(first, last):
        if not 0 <= events.slots[t] < model.terms:
            return False
    return not (classes > 0 and (y < 0 or y >= classes))


@jitable
def _fetch_ahead(model: Model, events: Events, i: int) -> None:
    """Ask for the terms of the next few events, when there are too many terms for the cache to hold."""
    if model.terms > 4096:
        for t in range(events.starts[i] + 32, min(events.starts[i + 1] + 32, events.capacity)):
            prefetch(model.term_statistics + events.slots[t] * at.TERM_STATISTICS)
            prefetch(prefetch(model.term_weights + events.slots[t] * model.output_stride * model.term_cell) + WIDTH)


@functools.cache
def make_loop(recipe: Recipe) -> Loop:
    return entry_point(compiled(event_loop(recipe, Companion(_nothing, _nothing)), variant=repr(recipe)))


def entry_point(dispatcher: Any) -> Loop:
    """The compiled code itself: the types never vary, and looking them up would cost as much as an event."""
    _DISPATCHERS.append(dispatcher)
    return cast(Loop, dispatcher.compile((int64[::1], int64[::1], int64)))


def event_loop(recipe: Recipe, companion: Companion) -> Loop:
    """Not yet compiled."""
    predict_beside, learn_beside = companion
    family = make_family(recipe.task, recipe.loss, recipe.log_label)
    build = {"auto": mixed_lanes, "local": locally_weighted, "rls": second_order, "newton": second_order}
    margins, recentre, update, lanes = build.get(recipe.method, first_order)(
        family, recipe.task, recipe.method, recipe.penalised
    )
    predict, transform, admit, unit = family.predict, family.transform, family.admit, family.unit
    fixed_classes = {"regression": 0, "binary": 2}.get(recipe.task)
    classes_vary, classes = fixed_classes is None, fixed_classes or 0

    def loop(model_table: Integers, events_table: Integers, first: int) -> int:
        model, events, work = unpack(model_table, events_table, not classes_vary)
        if events.width != model.width or events.outputs != model.outputs or model.outputs == 0:
            return at.WRONG_SHAPE
        guarded = model.options[at.STANDARDISE] > 0
        for i in range(first, events.rows):
            if not _fits(model, events, i, model.outputs if classes_vary else classes):
                return 4 * i + at.WRONG_SHAPE
            _fetch_ahead(model, events, i)
            centre(model, events, work, i)
            margins(model, events, work, i)
            for k in range(model.outputs):
                if not math.isfinite(work.mixed[k]):
                    return 4 * i + at.NOT_FINITE
            predict_beside(model, events, work, events_table, i)
            out = events.predictions + i * model.outputs
            predict(model, work, out)
            y, weight = events.targets[i], events.weights[i]
            if math.isnan(y) or not weight > 0:
                continue

            model.header[at.EVENTS] += 1
            trust, notable = observe_columns(model, events, work, i, transform(y))
            trust = min(trust, observe_terms(model, events, work, i))
            weight, trust = (relative_weight(model, weight), trust) if guarded else (weight, 1.0)
            if trust >= MIN_TRUST:
                y, balance = admit(model, work, y, trust)
                weight = min(weight * balance, MAX_WEIGHT) if guarded else weight * balance
                update(model, events, work, i, y, weight * trust * trust)
                learn_beside(model, events, work, events_table, i, y, weight * trust * trust)
            else:
                recentre(model, work)
            if notable or trust < 1:
                if guarded and lanes:
                    limit_weights(model, events, work, i, unit(model), lanes)
                if review(model, work):
                    return 4 * (i + 1) + at.NEEDS_RESTART
        return at.DONE

    return loop
