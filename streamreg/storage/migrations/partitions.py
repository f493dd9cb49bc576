"""Format 2 knows which partition each held event and label came from, so that workers can share them out."""

from typing import Any

import numpy as np

_UNKNOWN = (1 << 32) - 1


def add_partitions(tree: dict[str, Any]) -> None:
    if not (join := tree.get("trainer", {}).get("join")):
        return
    entries, join["dormant"] = join["index"]["entries"], np.empty(0, np.uint32)
    entries["partition"] = np.full(len(entries["id"]), _UNKNOWN, np.uint32)
    if queue := join["queue"]:
        queue["values"] = np.column_stack([queue["values"], np.full(len(queue["ids"]), _UNKNOWN)])
        queue["gathered"] = 0
