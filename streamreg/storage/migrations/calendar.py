"""In format 2 a date also gives its month. A model of format 1 goes on with the features that it had."""

from typing import Any


def keep_calendar(tree: dict[str, Any]) -> None:
    if model := tree.get("model"):
        model["encoder"]["full_calendar"] = False
