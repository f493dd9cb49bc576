"""What format 2 stores of a model and format 1 did not, with the values that leave the model as it was."""

from typing import Any


def add_model_defaults(tree: dict[str, Any]) -> None:
    model, start = tree["model"], tree.get("progress", {}).get("start")
    model["features"] |= {"commas": None, "unwrap": None, "derive": [], "where": None}
    model["encoder"]["full_calendar"] = False  # A date gave no month.
    model["encoder"]["classes"]["lagged"], model["encoder"]["units"] = 1, []
    model["blank_at"] = {} if start and start["options"]["init_from"] else dict.fromkeys(model["learners"], 0)
    model["intervals"], model["mirror"] = {}, None
    # Nothing tells whether a fit gave the first weights, in which case the learner's variances are only a guess.
    model["fit"] = {"events": 0, "standard_errors": None}


def list_key_columns(tree: dict[str, Any]) -> None:
    """`--by` named one column, whose name might hold a comma."""
    features = tree["model"]["features"]
    if features["by"] is not None:
        features["by"] = [features["by"]]
