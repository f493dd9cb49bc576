"""A batch fit as text for people."""

import math

import numpy as np

from streamreg.cli.report import counts_line, join_line, number, segments_tables, table
from streamreg.engine.scorekeeper import SERVED
from streamreg.job.fitted import Fitted, odds_ratio
from streamreg.models.weights import coefficients, feature_names, standardised


def fit_report(fitted: Fitted, count: int) -> str:
    solution = fitted.solution
    outcome = "converged" if solution.converged else "not converged"
    solver = f"solver {solution.solver}: {outcome} at iteration {solution.iterations:,}"
    counts = counts_line(fitted.snapshot) + join_line(fitted.snapshot)
    return "\n\n".join(
        [f"{counts}\n{solver}", _scores(fitted), *segments_tables(fitted.snapshot), _weights(fitted, count)]
    )


def _scores(fitted: Fitted) -> str:
    snapshot = fitted.snapshot
    online = ("baseline_mean", "baseline_prior", "baseline_last")
    scores = {name: own for name, own in snapshot.scores[SERVED]["overall"].items() if not name.startswith(online)}
    if snapshot.model.settings.link == "log-label":
        scores |= {f"{name} of ln y": own for name, own in fitted.sums_of_squares().items()}
    return table([("", "on the same events"), *((name, number(own)) for name, own in scores.items())])


def _weights(fitted: Fitted, count: int) -> str:
    """The intercepts, then the weights of largest effect."""
    model, errors = fitted.snapshot.model, fitted.solution.errors
    found = coefficients(model)
    assert found
    values, effects = np.vstack([found.intercept, found.columns, found.terms]), np.vstack(standardised(model))
    features, outputs = np.divmod(np.argsort(-np.abs(effects), axis=None, kind="stable")[:count], values.shape[1])
    intercepts = np.arange(values.shape[1] * (values.shape[1] <= count))
    places = np.append(0 * intercepts, features + 1), np.append(intercepts, outputs)

    title = "weights" if effects.size <= count else f"largest of {effects.size:,} weights"
    if model.settings.task == "binary":
        title += f", for {model.labels[model.encoder.classes.positive]}"
    columns = {title: ["(intercept)"] * len(intercepts) + feature_names(model, features)}
    if model.settings.task == "multiclass":
        columns["class"] = [model.labels[output] for output in places[1]]
    names = len(columns)
    columns["per unit"] = [f"{value:.8g}" for value in values[places]]
    if errors is not None:
        columns["standard error"] = [number(error if math.isfinite(error) else None) for error in errors[places]]
    if fitted.has_odds:
        columns["odds ratio"] = [number(odds_ratio(value)) for value in values[places]]
    columns["standardised"] = [""] * len(intercepts) + [number(effect) for effect in effects[features, outputs]]
    offset = [[f"{model.features.offset} (offset)", "1", *[""] * (len(columns) - 2)]] if model.features.offset else []
    return table([list(columns), *zip(*columns.values(), strict=True), *offset], left=names)
