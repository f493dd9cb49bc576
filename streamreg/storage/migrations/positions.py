"""File positions, from format 1 to 2.

Format 1 had checksums of only the first MiB and the last 4 KiB that were read. They become `spans`, which the source
replaces with a checksum of all the bytes when it next sees the file. The samples of rows go. A file that had been taken
for a revision keeps its `known` rows, so that it is finished as it was begun.
"""

from collections.abc import Iterator
from typing import Any

_HEAD_BYTES, _TAIL_BYTES = 1 << 20, 4096
_DROPPED = "lot", "sample", "alike", "original", "revised"


def upgrade_file_positions(tree: dict[str, Any]) -> None:
    if tree.get("progress"):
        tree["progress"]["trial"] = None
    for entry in file_entries(tree.get("progress") or {}):
        offset, check = entry["offset"], entry.pop("check")
        entry["spans"] = [
            [0, min(offset, max(entry["first"], _HEAD_BYTES)), int(check[:8], 16)],
            [max(offset - _TAIL_BYTES, 0), offset, int(check[8:], 16)],
        ]
        # Neither the time of the last change of status nor that of creation was stored.
        entry["stamp"], entry["born"] = [*entry["stamp"], 0], 0
        if "rows" not in entry:  # The earliest files of format 1 counted only lines.
            entry["rows"] = entry["line"]
        for name in _DROPPED:
            entry.pop(name, None)
        if entry["done"]:
            entry.pop("known", None)


def file_entries(progress: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for holder in progress, progress.get("start") or {}:
        for position in holder.get("positions", {}).values():
            yield from (entry for entry in position.values() if isinstance(entry, dict) and "marks" in entry)
