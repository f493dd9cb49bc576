"""In format 2 the trainer counts every line, and the join notes partitions and tells a weight of 1 from none."""

from typing import Any

import numpy as np

_UNKNOWN_PARTITION = (1 << 32) - 1
_NEW_COUNTS = "repeats", "filtered", "long_texts", "uncrossed", "no_estimate", "bounded", "anomalies"


def upgrade_trainer(tree: dict[str, Any]) -> None:
    if (trainer := tree.get("trainer")) is None:
        return
    counts = {name: trainer.pop(name) for name in ("read", "unlabelled", "rejected")}
    accepted = counts["read"] - counts["unlabelled"] - sum(counts["rejected"].values())
    trainer |= {
        "counts": counts | dict.fromkeys(_NEW_COUNTS, 0) | {"skipped": {}, "failed": {}},
        "events": tree["model"]["events"] if trainer["join"] else accepted,
        "promotion_test": trainer.pop("referee"),
        "standalone": [name for name in tree["model"]["learners"] if name != "main"],
        "anomalies": None,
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
    join["watch"], join["dormant"] = {}, np.empty(0, np.uint32)
    join["index"] = index = join.pop("ledger")
    entries = index["entries"]
    entries["weight"] = _stated(entries["weight"])
    entries["partition"] = np.full(len(entries["id"]), _UNKNOWN_PARTITION, np.uint32)
    queued = len(join["queue"]["ids"]) if join["queue"] else 0
    *outcomes, held_events, held_labels = index["counts"].tolist()
    joined, joined_early, repeated_label, _, _, expired_label = outcomes
    learned_late = surplus + joined + joined_early + repeated_label + expired_label + held_labels + queued
    index["counts"] = np.array([*outcomes, 0, learned_late, held_events, held_labels], np.int64)
    if queue := join["queue"]:
        times, targets, weights = queue["values"].T
        serials, partitions = np.arange(queued), np.full(queued, _UNKNOWN_PARTITION)
        queue["values"] = np.column_stack([times, targets, _stated(weights), serials, partitions])
        nothing = {"serials": [], "places": [], "data": np.empty(0, np.uint8), "offsets": np.zeros(1, np.int32)}
        queue |= {"given": queued, "gathered": 0, "provenance": nothing}


def _stated(weights: Any) -> Any:
    """Format 1 took a weight of 1 for none."""
    return np.where(weights == 1, np.nan, weights)
