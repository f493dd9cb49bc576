"""Format 2 may hold a second copy of the learners, for `--offset`. Format 1 had no offsets."""

from typing import Any


def add_mirror(tree: dict[str, Any]) -> None:
    if model := tree.get("model"):
        model["mirror"] = None
