"""A batch fit as text for people."""

import math

from streamreg.cli.report import counts_line, join_line, number, segments_tables, table, weights_title
from streamreg.engine.scorekeeper import SERVED
from streamreg.job.fitted import Fitted, odds_ratio
from streamreg.models.weights import coefficients, largest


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
    weights, title = largest(model, count, theta=found), weights_title(model, found, count)
    outputs = range(len(found.intercept) if len(found.intercept) <= count else 0)
    values = [*(found.intercept[output] for output in outputs), *(weight.value for weight in weights)]
    # The standard errors have the intercept in their first row.
    places = [*((0, output) for output in outputs), *((own.place[0] + 1, own.place[1]) for own in weights)]

    columns = {title: ["(intercept)"] * len(outputs) + [weight.name for weight in weights]}
    if model.settings.task == "multiclass":
        columns["class"] = [model.labels[output] for _, output in places]
    names = len(columns)
    columns["per unit"] = [f"{value:.8g}" for value in values]
    if errors is not None:
        columns["standard error"] = [number(errors[at] if math.isfinite(errors[at]) else None) for at in places]
    if fitted.has_odds:
        columns["odds ratio"] = [number(odds_ratio(value)) for value in values]
    columns["standardised"] = [""] * len(outputs) + [number(weight.effect) for weight in weights]
    offset = [[f"{model.features.offset} (offset)", "1", *[""] * (len(columns) - 2)]] if model.features.offset else []
    return table([list(columns), *zip(*columns.values(), strict=True), *offset], left=names)
