"""Format 2 keeps the errors that intervals are made from. A model of format 1 had none."""

from typing import Any


def add_intervals(tree: dict[str, Any]) -> None:
    if model := tree.get("model"):
        model["intervals"] = {}
