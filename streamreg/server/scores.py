"""The scores that Prometheus is given."""

from collections.abc import Iterator

from streamreg.engine.optional_scores import own_loss_name
from streamreg.engine.scorekeeper import SERVED
from streamreg.engine.snapshot import Snapshot
from streamreg_base.measures import Measure

_LOSSES = {
    "mse": "Mean squared error",
    "mae": "Mean absolute error",
    "huber_loss": "Mean Huber loss",
    "pinball_loss": "Mean pinball loss",
    "epsilon_insensitive_loss": "Mean epsilon-insensitive loss",
}
_LOSSES |= {f"log_{name}": f"{meaning} in logarithms" for name, meaning in _LOSSES.items()}
_LOSSES |= {
    "deviance": "Mean deviance",
    "log_loss": "Log-loss",
    "hinge_loss": "Mean hinge loss",
    "perceptron_loss": "Mean perceptron loss",
}
SCORES = {
    **_LOSSES,
    "rmse": "Root mean squared error",
    "r2": "R squared",
    "rss": "Residual sum of squares",
    "tss": "Total sum of squares",
    "beyond_tolerance": "Share of errors larger than --tolerance",
    "coverage": "Share of labels within their intervals",
    "interval_width": "Mean width of the intervals",
    "calibration": "Sum predicted over sum observed",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "roc_auc": "Area under the ROC curve",
    "pr_auc": "Average precision",
    "baseline_mean_mse": "Mean squared error of predicting the running mean",
    "baseline_last_mse": "Mean squared error of predicting the last label",
    "baseline_prior_log_loss": "Log-loss of predicting the classes' shares so far",
    "baseline_last_log_loss": "Log-loss of predicting the last label",
    "baseline_prior_accuracy": "Accuracy of predicting the commonest class so far",
    "baseline_last_accuracy": "Accuracy of predicting the last label",
    **{f"baseline_column_{name}": f"{meaning} of the --baseline column" for name, meaning in _LOSSES.items()},
    "baseline_column_share": "Share of events that have a value for --baseline",
    "baseline_column_skill": "Share of the --baseline column's loss that the model saves",
}
_OF_SEGMENTS = {
    *_LOSSES,
    *("r2", "accuracy", "roc_auc", "pr_auc", "calibration", "coverage", "interval_width"),
    *("baseline_mean_mse", "baseline_prior_log_loss", "baseline_column_skill"),
}
"""The scores that are given by segment. Each makes a series for every segment, so the rest are only at `/model`."""
_SPANS = {"rolling": "over the latest events", "overall": "over all events"}


def score_measures(snapshot: Snapshot, personal: bool) -> Iterator[Measure]:
    """Without `personal` the segments would not be shown, so they are not worked out."""
    yield Measure("window_events", "The events that the rolling scores cover.", snapshot.window)
    if (aim := snapshot.model.settings.interval) is not None:
        yield Measure("interval_probability", "The share of labels that the intervals should hold.", aim)
    for span, scores in snapshot.lasting.items():
        for name, value in scores.items():
            if value is not None:
                yield Measure(f"lasting_{span}_{name}", f"{SCORES[name]} of the lasting weights {_SPANS[span]}.", value)
    compared = (snapshot.loss_name, own_loss_name(snapshot.model.settings))
    for model, spans in snapshot.scores.items():
        prefix, whose, labels = ("", "", ()) if model == SERVED else ("model_", " of one model", (("model", model),))
        if model != SERVED:
            meaning = "The events that one model's overall scores cover, which for a new challenger are few."
            yield Measure("model_scored_events", meaning, snapshot.scored[model], labels)
        for span, scores in spans.items():
            for name, value in scores.items():
                if value is not None and (model == SERVED or name in compared):
                    yield Measure(f"{prefix}{span}_{name}", f"{SCORES[name]}{whose} {_SPANS[span]}.", value, labels)
    for number, row in enumerate(snapshot.reliability, 1):
        own = (("bin", str(number)),)
        yield Measure("reliability_predicted", "The mean prediction in a tenth of the window.", row["predicted"], own)
        yield Measure("reliability_observed", "The mean label in that tenth.", row["observed"], own)
    if personal:
        yield from _segments(snapshot)


def _segments(snapshot: Snapshot) -> Iterator[Measure]:
    for column, segments in snapshot.segments.items():
        for value, own in segments.items():
            labels = (("column", column), ("value", value))
            yield Measure(
                "segment_scored_events", "The events of a segment that were scored.", own["scored"], labels, True
            )
            for span, when in _SPANS.items():
                for name, score in own[span].items():
                    if score is not None and name in _OF_SEGMENTS:
                        yield Measure(
                            f"segment_{span}_{name}", f"{SCORES[name]} of a segment {when}.", score, labels, True
                        )
