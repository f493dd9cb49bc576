"""Format 1 to 2: scores gain calibration, and each key the loss of its baseline."""

from typing import Any

import numpy as np


def add_calibration(tree: dict[str, Any]) -> None:
    """Format 1 summed no predictions, so overall calibration begins at the upgrade.

    A classifier's window has what it takes. A regression's has the sizes of the errors, without their signs.
    """
    model = tree["model"]
    if model["keys"]:
        entries = model["keys"]["directory"]["entries"]
        entries["baseline"] = np.full(len(entries["loss"]), np.nan)
    if (trainer := tree.get("trainer")) is None:
        return
    trainer["metrics"]["baseline"] = None
    binary = model["learners"]["main"]["settings"]["model"] == "logistic"
    for name, board in trainer["scoreboards"].items():
        if name != "the baselines":
            _upgrade(board, binary)


def _upgrade(board: dict[str, Any], binary: bool) -> None:
    (block, filled, length), totals, window = board["curve"][-1, :3], board["totals"], board["window"]
    sums = [block * length + filled, totals[0], 0.0, 0.0, *totals[1:]]
    if (by_class := board.pop("by_class", None)) is None:
        by_class, unknown = np.zeros((0, 3)), np.full(len(window), np.nan)
        columns = [window[:, 6], window[:, 0], unknown, unknown, window[:, 1:6]]
    else:
        sums.append(0.0)
        targets, watched = window[:, 7], np.ones(len(window)) if binary else window[:, 8]
        probabilities = np.pad(window[:, 9:], ((0, 0), (0, 2)))
        predicted = probabilities[np.arange(len(window)), watched.astype(np.int64)]
        columns = [targets, window[:, 0], predicted, targets == watched, window[:, 1:7], window[:, 8:]]
    board["totals"] = {"sums": np.array([sums]), "by_class": by_class[None], "optional": np.zeros((1, 0, 2))}
    board |= {"window": np.column_stack(columns), "optional": [], "columns": [], "by_segment": {}}
