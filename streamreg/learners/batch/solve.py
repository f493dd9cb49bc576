"""Picks the solver for a model, and turns its answer into what an online learner goes on from."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import threadpoolctl
from numpy.typing import NDArray

from streamreg.learners.batch.descent import descend
from streamreg.learners.batch.design import Design
from streamreg.learners.batch.geometry import Geometry
from streamreg.learners.batch.head_start import head_start
from streamreg.learners.batch.inference import mean_squared_residuals, standard_errors
from streamreg.learners.batch.matrix import Part
from streamreg.learners.batch.newton import TOLERANCE, SeparableError, newton
from streamreg.learners.batch.objective import Iterate, Objective
from streamreg.learners.batch.settings import FitSettings, Solver
from streamreg.learners.coefficients import Coefficients, Summary
from streamreg.learners.losses import LOSSES
from streamreg.learners.settings import ModelSettings
from streamreg_base.errors import UsageError
from streamreg_base.rows import Floats

MAX_DENSE = 2000
"""The most weights for which a Hessian is formed."""
SEPARABLE_RIDGE, RARE_TERM_RIDGE = 0.01, 0.5
"""Divided by the number of events, the ridge that is added if the loss has no minimum (Albert and Anderson, 1984).
The first would overfit rare categories, so where they are the cause the second applies: scikit-learn's C = 1."""
_MAX_SOFTMAX_WORK = 2e10
"""The multiplications in one Hessian beyond which L-BFGS is quicker."""
_SMALL_WORK = 2e7
"""For a Hessian of fewer multiplications, a head start saves nothing."""
_LEAST_SAMPLE, _SAMPLE_PER_WEIGHT = 20_000, 50
_EXACT = ("normal", "newton", "coordinate")


class Solution(NamedTuple):
    summary: Summary
    solver: Solver
    objective: float
    iterations: int
    passes: int
    converged: bool
    ridge: float | None
    """The penalty that was added because the loss had no minimum."""
    collinear: NDArray[np.bool_] | None
    """For the intercept, each column and each term. None if that was not examined, or a penalty settles it."""
    errors: Floats | None
    """Standard errors, of the intercept, columns and terms by outputs."""
    sums_of_squares: tuple[float, float] | None
    """A regression's RSS and TSS."""


def check_solver(settings: ModelSettings, fit: FitSettings) -> None:
    """Refuse, before anything is read, what no solver or not this one can fit."""
    if settings.model == "local":
        raise UsageError("--model local has no weights to fit, only its recent events; use `streamreg run`")
    if settings.loss_name == "perceptron":
        raise UsageError("--loss perceptron is least when all weights are 0; fit --loss hinge, or use `streamreg run`")
    if fit.solver in _EXACT:
        if not LOSSES[settings.loss_name].smooth:
            raise UsageError(
                f"--solver {fit.solver} needs a loss with curvature, and --loss {settings.loss_name} has none; "
                "leave --solver out"
            )
        exact = _exact_solver(settings)
        if fit.solver != exact and (fit.solver, exact) != ("newton", "normal"):
            penalty = "an" if settings.penalties[0] else "no"
            raise UsageError(
                f"--solver {fit.solver} does not fit --model {settings.model} with {penalty} L1 penalty; "
                f"use --solver {exact}, or leave it out"
            )


@contextlib.contextmanager
def _one_blas_thread() -> Iterator[None]:
    """The passes have threads of their own, and BLAS's would spin on the same cores."""
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    # If another fit has set the limit, this one must not restore it after that one has lifted it.
    with blas.limit(limits=1) if any(own["num_threads"] > 1 for own in blas.info()) else contextlib.nullcontext():
        yield


@_one_blas_thread()
def solve(design: Design, fit: FitSettings) -> Solution:
    settings, solver = design.settings, _choose(design, fit.solver)
    penalised, smooth = any(settings.penalties), LOSSES[settings.loss_name].smooth
    worth_head_start = _prepare_head_start(design, solver)
    geometry = Geometry(design, _worst_condition(settings, solver)) if design.size <= MAX_DENSE else None

    def run(objective: Objective) -> Iterate:
        near = Iterate(objective.start(), math.nan, 0, False)
        if geometry and worth_head_start:
            by_class = not _affords_hessian(design.sample or design)
            tolerance = TOLERANCE if solver in _EXACT else TOLERANCE / 10  # No exact step follows.
            near = head_start(objective, geometry, fit.max_iterations - 1, tolerance, by_class)
        left = fit.max_iterations - near.iterations
        if geometry and solver in _EXACT:
            result = newton(objective, geometry, near.theta, left)
        elif near.converged:
            return near
        elif solver == "lbfgs":
            from streamreg.learners.batch.lbfgs import lbfgs

            with _one_blas_thread():  # scipy has brought a BLAS of its own.
                result = lbfgs(objective, near.theta, left)
        else:
            result = descend(objective, fit)
        return result._replace(iterations=near.iterations + result.iterations)

    objective, ridge = Objective(design, settings.penalties), None
    unbounded = objective.may_lack_minimum
    one_sided = unbounded and _has_one_sided_term(design)
    try:
        if one_sided:
            raise SeparableError
        result = run(objective)
        # Only Newton's method notices separable classes. A summed loss below ln 2 leaves no event on the wrong side.
        fits_all = result.value * design.moments.events < math.log(2)
        if unbounded and settings.task != "regression" and result.hessian is None and fits_all:
            raise SeparableError
    except SeparableError:
        ridge = float(f"{(RARE_TERM_RIDGE if one_sided else SEPARABLE_RIDGE) / design.moments.events:.1g}")
        objective = Objective(design, (0.0, ridge))
        result = run(objective)

    theta = geometry.least_norm(result.theta) if geometry and not settings.penalties[0] else result.theta
    if design.outputs > 1:
        shared = slice(1) if settings.penalties[0] else slice(None)
        theta[shared] -= theta[shared].mean(axis=1, keepdims=True)
    mse, pearson = mean_squared_residuals(objective, theta) if settings.task == "regression" else (0.0, 0.0)
    errors, moments = None, design.moments
    likelihood = smooth and result.converged and not (penalised or ridge or settings.balance)
    if geometry and likelihood and _affords_hessian(design):
        errors = standard_errors(objective, geometry, result._replace(theta=theta), pearson)
    # A term that no event with a weight has is left at 0, and is not worth reporting as collinear.
    occurs = np.append(np.ones(1 + len(moments.means)), moments.term_counts) > 0
    squares = mse * moments.weight, moments.label_variance * moments.weight
    return Solution(
        summary=_summary(design, theta, math.sqrt(mse)),
        solver=solver,
        objective=result.value,
        iterations=result.iterations,
        passes=design.passes,
        converged=result.converged,
        ridge=ridge,
        collinear=geometry.collinear & occurs if geometry and not penalised else None,
        errors=errors,
        sums_of_squares=squares if settings.task == "regression" else None,
    )


def _exact_solver(settings: ModelSettings) -> Solver:
    return "coordinate" if settings.penalties[0] else "normal" if settings.loss_name == "squared" else "newton"


def _choose(design: Design, asked: Solver) -> Solver:
    if asked in _EXACT and (weights := design.size * design.outputs) > MAX_DENSE:
        raise UsageError(
            f"--solver {asked} takes at most {MAX_DENSE:,} weights, and this model has {weights:,}; leave --solver out"
        )
    exact = LOSSES[design.settings.loss_name].smooth and _affords_hessian(design)
    return asked if asked != "auto" else _exact_solver(design.settings) if exact else "lbfgs"


def _hessian_work(design: Design) -> float:
    """In multiplications."""
    per_row = design.dense + design.spill.entries / design.spill.events
    return design.spill.events * (design.outputs * (per_row + 8)) ** 2 / 2


def _affords_hessian(design: Design) -> bool:
    quick = design.outputs <= 5 or _hessian_work(design) <= _MAX_SOFTMAX_WORK
    return design.size * design.outputs <= MAX_DENSE and quick


def _prepare_head_start(design: Design, solver: Solver) -> bool:
    """Whether a head start saves time. With many more events than it needs, the design is also given a sample."""
    settings = design.settings
    if settings.loss_name == "squared" or not LOSSES[settings.loss_name].smooth or solver in ("gd", "sgd"):
        return False
    if _hessian_work(design) < _SMALL_WORK or design.outputs * design.size**2 > MAX_DENSE**2:
        return False
    wanted = max(_LEAST_SAMPLE, _SAMPLE_PER_WEIGHT * design.size * design.outputs)
    sampled = 3 * wanted <= design.moments.events
    if settings.penalties[0] and not (sampled and solver == "coordinate"):
        return False
    if sampled:
        design.draw_sample(wanted)
    return True


def _worst_condition(settings: ModelSettings, solver: Solver) -> float:
    """Past this condition number the columns get a new basis; never if a penalty or step acts on each weight alone."""
    if settings.penalties[0] or not settings.standardise or solver in ("gd", "sgd"):
        return math.inf
    return 1e7 if solver in _EXACT else 10.0


def _has_one_sided_term(design: Design) -> bool:
    """Whether some category never has one of the classes, or only counts of 0: the usual way to have no minimum."""
    classes = len(design.moments.class_counts)

    def add(part: Part, signed: Floats, sizes: Floats) -> None:
        labels, counted = part.labels[:, None], np.sign(part.weights)[:, None]
        has = labels == np.arange(classes) if classes else labels > 0
        part.mapped(np.abs).add_sums(np.where(has, counted, 0.0), sizes)
        part.mapped(np.sign).add_sums(counted, signed)

    if design.size == design.dense:
        return False
    signed, sizes = (own[design.dense :] for own in design.total(add, (design.size, 1), (design.size, classes or 1)))
    counts = design.moments.term_counts
    return bool(((counts > 0) & (np.abs(signed[:, 0]) == counts) & (sizes == 0).any(axis=1)).any())


def _summary(design: Design, theta: Floats, residual_deviation: float) -> Summary:
    moments, weights = design.moments, design.in_input_units(theta)
    columns, terms = np.split(weights[1:], [len(moments.means)])
    regression = design.settings.task == "regression"
    return Summary(
        coefficients=Coefficients(weights[0] + design.origin, columns, terms, moments.means),
        deviations=moments.deviations,
        column_evidence=moments.column_counts,
        term_scales=moments.term_scales,
        term_evidence=moments.term_counts,
        class_evidence=moments.class_counts,
        target_mean=moments.target_mean * regression,
        target_deviation=moments.target_deviation * regression,
        residual_deviation=residual_deviation,
        evidence=moments.events,
    )
