"""In format 1, `--by` named one column, whose name might hold a comma. It is now a list."""

from typing import Any


def list_key_columns(tree: dict[str, Any]) -> None:
    if (model := tree.get("model")) and model["features"]["by"] is not None:
        model["features"]["by"] = [model["features"]["by"]]
