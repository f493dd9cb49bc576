"""Format 2 keeps the errors behind intervals, a fit's standard errors, and what anomalies need. Format 1 had none."""

from typing import Any


def add_intervals(tree: dict[str, Any]) -> None:
    if model := tree.get("model"):
        model["intervals"] = {}
        # Nothing tells whether a fit gave the first weights, in which case the learner's variances are only a guess.
        model["fit"] = {"events": 0, "standard_errors": None}
    if trainer := tree.get("trainer"):
        trainer["counts"]["anomalies"], trainer["anomalies"] = 0, None
