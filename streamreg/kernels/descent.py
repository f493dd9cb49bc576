"""Learning with one optimizer that the user chose.

Steps are worked out for standardised inputs and a standardised target, and applied in the input's units.
"""

from collections.abc import Callable

from streamreg.kernels import layout as at
from streamreg.kernels.families import Family, Method
from streamreg.kernels.features import Feature, column, feature, feature_count, term
from streamreg.kernels.layout import Events, Model, Work
from streamreg.kernels.optimizers import OPTIMIZERS, Step, ftrl_precision, make_step
from streamreg.kernels.penalties import shrink, shrinkage, typical_curvature
from streamreg.kernels.vector import Pointer, Real, maximum
from streamreg_base.compiled import jitable

FREE, FIRST, SECOND, PENDING = range(4)
"""A cell: the weight (under a penalty, its free value), the rule's state, and the mini-batch's gradient."""
CELL = 4

IN_BATCH, STEPS, LAST_TOUCHED = range(at.HEADER_SIZE, at.HEADER_SIZE + 3)
"""The terms of a mini-batch are a list through TERM_NEXT. A link is a slot plus 2, and 1 ends the list."""


def reader(
    task: str, name: str, penalised: bool
) -> tuple[Callable[..., float], Callable[..., None], Callable[..., None]]:
    """The parts that only read weights: a cell's weight, the margins, and the intercept's share of a shift."""
    typical, proximal = typical_curvature(task), name == "ftrl"

    @jitable
    def weight_of(model: Model, f: Feature, cell: Pointer) -> float:
        if not penalised:
            return float(cell[FREE])
        stiffness = typical
        if proximal:
            stiffness = ftrl_stiffness(cell[SECOND], model.options[at.STEP_SIZE], model.header[STEPS], f.rarity)
        threshold, factor = shrinkage(model.options, model.header, f.size, f.rarity, stiffness)
        return float(shrink(cell[FREE], threshold, factor))

    @jitable
    def margins(model: Model, events: Events, work: Work, i: int) -> None:
        for k in range(model.outputs):
            margin = 0.0
            for j in range(feature_count(model, events, i)):
                f, x, _ = feature(model, events, work, i, j)
                margin += weight_of(model, f, f.cells + k * f.step) * x
            work.mixed[k] = margin

    @jitable
    def recentre(model: Model, work: Work) -> None:
        for k in range(model.outputs):
            moved = 0.0
            for j in range(1, model.width):
                f = column(model, work, j)
                moved += weight_of(model, f, f.cells + k * f.step) * work.shift[j]
            model.weights[k * model.stride * CELL] += moved

    return weight_of, margins, recentre


@jitable
def ftrl_stiffness(squares: Real, step_size: float, steps: float, rarity: Real) -> Real:
    """FTRL's own precision, per step that had the feature, makes `shrink` its closed-form weight."""
    return ftrl_precision(squares, step_size) * maximum(rarity, 1.0) / max(steps, 1.0)


@jitable
def unscale(model: Model, work: Work) -> None:
    """Without standardisation, steps see the values as given."""
    if not model.options[at.STANDARDISE]:
        model.header[at.GRADIENT_SCALE] = 1.0
        for j in range(model.width):
            work.scaled[j], work.inverse[j], work.shift[j] = work.centred[j], 1.0, 0.0


def first_order(family: Family, task: str, name: str, penalised: bool) -> Method:
    derive, unit_of, (rule, lookahead) = family.derive, family.unit, OPTIMIZERS[name]
    looks_ahead, by_momentum, proximal = lookahead != "none", lookahead == "momentum", name == "ftrl"
    stiffness = typical_curvature(task)
    weight_of, margins, recentre = reader(task, name, penalised)

    @jitable
    def apply(model: Model, f: Feature, step: Step, unit: float) -> None:
        for k in range(model.outputs):
            cell = f.cells + k * f.step
            gradient, before = cell[PENDING], cell[SECOND]
            held = cell[FREE] - weight_of(model, f, cell)
            change, cell[FIRST], cell[SECOND] = rule(gradient, cell[FIRST], before, step)
            if proximal and penalised:
                cell[FREE] -= held * (1 - ftrl_precision(before, 1.0) / ftrl_precision(cell[SECOND], 1.0))
            cell[FREE] -= change * (unit * f.inverse)
            cell[PENDING] = 0.0

    @jitable
    def update(model: Model, events: Events, work: Work, i: int, y: float, weight: float) -> None:
        options, header = model.options, model.header
        unscale(model, work)
        recentre(model, work)
        unit = unit_of(model) if options[at.STANDARDISE] else 1.0
        for k in range(model.outputs):
            ahead = 0.0
            for j in range(feature_count(model, events, i) if looks_ahead else 0):
                f, _, z = feature(model, events, work, i, j)
                ahead += f.cells[k * f.step + FIRST] * z
            work.margins[k] = work.mixed[k] - ahead * unit * (options[at.MOMENTUM] if by_momentum else 1.0)
        derive(model, work.margins, work.gradients, work.curvatures, y)

        share = weight / (unit * options[at.MINI_BATCH])
        for k in range(model.outputs):
            gradient = work.gradients[k] * share
            for j in range(feature_count(model, events, i)):
                f, _, z = feature(model, events, work, i, j)
                cell = f.cells + k * f.step
                cell[PENDING] += gradient * z
                if penalised and not proximal:
                    held = cell[FREE] - weight_of(model, f, cell)
                    cell[PENDING] += share * stiffness * held * f.size * (f.size * f.inverse)
        for t in range(events.starts[i], events.starts[i + 1]):
            link = model.term_statistics + (events.slots[t] * at.TERM_STATISTICS + at.TERM_NEXT)
            if link[0] == 0:
                link[0], header[LAST_TOUCHED] = max(header[LAST_TOUCHED], 1.0), events.slots[t] + 2
        header[IN_BATCH] += 1
        if header[IN_BATCH] < options[at.MINI_BATCH]:
            return

        step = make_step(options[at.STEP_SIZE], options[at.STEP_DECAY], options[at.MOMENTUM], header[STEPS] + 1)
        for j in range(model.width):
            apply(model, column(model, work, j), step, unit)
        while header[LAST_TOUCHED] > 1:
            slot = int(header[LAST_TOUCHED]) - 2
            apply(model, term(model, slot), step, unit)
            link = model.term_statistics + (slot * at.TERM_STATISTICS + at.TERM_NEXT)
            header[LAST_TOUCHED], link[0] = link[0], 0.0
        header[IN_BATCH], header[STEPS] = 0.0, header[STEPS] + 1

    return Method(margins, recentre, update, 1)
