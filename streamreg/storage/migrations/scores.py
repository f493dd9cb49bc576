"""Format 2 keeps the baselines apart from the scores, and also scores calibration."""

from typing import Any

import numpy as np


def upgrade_scores(tree: dict[str, Any]) -> None:
    """The scores so far stand. The baselines go on from all the labels, and learn each key's anew."""
    model, trainer = tree["model"], tree.get("trainer")
    if model["keys"]:
        entries = model["keys"]["directory"]["entries"]
        entries["baseline"] = np.full(len(entries["loss"]), np.nan)
    if trainer is None:
        return
    trainer["metrics"]["baseline"] = None
    main = model["learners"]["main"]["settings"]
    other_loss = main["loss"] not in (None, "squared", "log") or main["balance"]
    if other_loss or main["model"] in ("log-linear", "poisson", "gamma", "tweedie"):
        trainer["promotion_test"] = None  # It held squared errors or plain log-losses.
    boards = trainer["scoreboards"]
    known = _baselines(boards[""])
    for board in boards.values():
        _upgrade_board(board, binary=main["model"] == "logistic")
    boards["the baselines"] = {"known": np.array([known], np.float64), "keys": np.zeros(1, np.uint64)}


def _scored(board: dict[str, Any]) -> float:
    block, filled, length = board["curve"][-1, :3]
    return float(block * length + filled)


def _baselines(board: dict[str, Any]) -> list[float]:
    totals = board["totals"]
    if "by_class" not in board:
        return [_scored(board), totals[6], totals[7], totals[0]]
    last, commonest, events, repeats = totals[7:]
    return [events, last, max(commonest, 0), repeats, *board["by_class"][:, 0]]


def _upgrade_board(board: dict[str, Any], binary: bool) -> None:
    """Format 1 summed no predictions, so overall calibration begins at the upgrade.

    A classifier's window has the probabilities. A regression's has only the errors' sizes, so no predictions.
    """
    totals, window = board["totals"], board["window"]
    sums = [_scored(board), totals[0], 0.0, 0.0]
    if (by_class := board.pop("by_class", None)) is None:
        sums += [*totals[1:6], *totals[7:]]
        by_class, unknown = np.zeros((0, 3)), np.full(len(window), np.nan)
        columns = [window[:, 6], window[:, 0], unknown, unknown, window[:, 1:6]]
    else:
        sums, by_class = [*sums, *totals[1:7], 0.0], by_class[:, 1:].copy()
        targets, watched = window[:, 7], np.ones(len(window)) if binary else window[:, 8]
        probabilities = np.pad(window[:, 9:], ((0, 0), (0, 2)))
        predicted = probabilities[np.arange(len(window)), watched.astype(np.int64)]
        columns = [targets, window[:, 0], predicted, targets == watched, window[:, 1:7], window[:, 8:]]
    board["totals"] = {"sums": np.array([sums]), "by_class": by_class[None], "optional": np.zeros((1, 0, 2))}
    board |= {"window": np.column_stack(columns), "optional": [], "columns": [], "by_segment": {}}
