"""Format 1 to 2: the trainer counts every line, and the join tells a weight of 1 from none."""

from typing import Any

import numpy as np


def count_lines(tree: dict[str, Any]) -> None:
    """Format 1 counted no skipped lines, so those counts begin at 0."""
    if (trainer := tree.get("trainer")) is None:
        return
    counts = {name: trainer.pop(name) for name in ("read", "unlabelled", "rejected")}
    accepted = counts["read"] - counts["unlabelled"] - sum(counts["rejected"].values())
    trainer |= {
        "counts": counts | {"repeats": 0, "skipped": {}, "filtered": 0, "failed": {}, "long_texts": 0, "uncrossed": 0},
        "events": tree["model"]["events"] if trainer["join"] else accepted,
        "promotion_test": trainer.pop("referee"),
        "unique": None,
        "label_delay": None,
        "label_filter": None,
        "before_end": None,
    }
    if trainer["join"]:
        _join(trainer["join"], trainer["events"] - accepted)


def _join(join: dict[str, Any], surplus: int) -> None:
    """`surplus` is the events learned, less the records that were accepted with a label."""
    tags = join.pop("tags", None)
    join["carried"] = {} if tags is None else {"tags": tags}
    join["watch"] = {}
    join["index"] = index = join.pop("ledger")
    index["entries"]["weight"] = _stated(index["entries"]["weight"])
    queued = len(join["queue"]["ids"]) if join["queue"] else 0
    *outcomes, held_events, held_labels = index["counts"].tolist()
    joined, joined_early, repeated_label, _, _, expired_label = outcomes
    learned_late = surplus + joined + joined_early + repeated_label + expired_label + held_labels + queued
    index["counts"] = np.array([*outcomes, 0, learned_late, held_events, held_labels], np.int64)
    if queue := join["queue"]:
        times, targets, weights = queue["values"].T
        queue["values"] = np.column_stack([times, targets, _stated(weights), np.arange(queued)])
        nothing = {"serials": [], "places": [], "data": np.empty(0, np.uint8), "offsets": np.zeros(1, np.int32)}
        queue |= {"given": queued, "provenance": nothing}


def _stated(weights: Any) -> Any:
    """Format 1 took a weight of 1 for none."""
    return np.where(weights == 1, np.nan, weights)
