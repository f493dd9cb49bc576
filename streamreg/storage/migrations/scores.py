"""Format 1 to 2: baselines are kept apart from the scores, and what is predicted before any label is no estimate."""

from typing import Any

import numpy as np


def separate_baselines(tree: dict[str, Any]) -> None:
    """The scores so far stand. The baselines go on from all the labels, and learn each key's anew."""
    model, trainer = tree["model"], tree.get("trainer")
    start = tree.get("progress", {}).get("start")
    model["blank_at"] = {} if start and start["options"]["init_from"] else dict.fromkeys(model["learners"], 0)
    if trainer is None:
        return
    trainer["counts"] |= {"no_estimate": 0, "bounded": 0}
    trainer["standalone"] = [name for name in model["learners"] if name != "main"]
    main = model["learners"]["main"]["settings"]
    other_loss = main["loss"] not in (None, "squared", "log") or main["balance"]
    if other_loss or main["model"] in ("log-linear", "poisson", "gamma", "tweedie"):
        trainer["promotion_test"] = None  # It held squared errors or plain log-losses.
    boards = trainer["scoreboards"]
    known = {name: _take_baselines(board) for name, board in boards.items()}[""]
    boards["the baselines"] = {"known": np.array([known], np.float64), "keys": np.zeros(1, np.uint64)}


def _take_baselines(board: dict[str, Any]) -> list[float]:
    totals = board["totals"]
    if "by_class" not in board:
        block, filled, length = board["curve"][-1, :3]
        board["totals"] = np.delete(totals, 6)
        return [block * length + filled, totals[6], totals[7], totals[0]]
    last, commonest, events, repeats = totals[7:]
    counts = board["by_class"][:, 0]
    board["totals"], board["by_class"] = totals[:7], board["by_class"][:, 1:].copy()
    return [events, last, max(commonest, 0), repeats, *counts]
