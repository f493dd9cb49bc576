"""Accounts for files that are gone, and forgets the oldest of them."""

import logging
import time
from collections.abc import Collection

from streamreg_base.errors import printable
from streamreg_connectors.files.content import Stamp
from streamreg_connectors.files.registry import Entry, FileRegistry
from streamreg_connectors.files.scan import Tally

logger = logging.getLogger(__name__)

MAX_GONE = 1000
"""This many files that are gone are remembered, in case they come back."""
GRACE_SECONDS = 0.5
"""A file that is being renamed or compressed may be missed by one look."""


class Departures:
    def __init__(self, ledger: FileRegistry, tally: Tally) -> None:
        self._ledger, self._tally = ledger, tally
        self._doubtful: dict[str, tuple[float, Entry]] = {}

    def add(self, key: str, may_be_unfinished: bool) -> None:
        """A file that was read to its end and then deleted loses nothing. One that was truncated may have."""
        entry = self._ledger.entries[key]
        replaced = "home" not in entry and Stamp.of(entry["path"]) is not None
        if may_be_unfinished and "revised" not in entry and (entry["unread"] or replaced):
            self._doubtful[key] = time.monotonic(), entry
        self._ledger.put(key, {**entry, "gone": time.time(), "unread": 0})

    def revised(self, key: str, wholly: bool) -> None:
        """A file has a revision. Unless that reaches as far as was read, what was unread in the file can be lost."""
        if key in self._doubtful and (wholly or not self._doubtful[key][1]["unread"]):
            del self._doubtful[key]
        if wholly and (entry := self._ledger.entries.get(key)):  # It may yet be moved over the file.
            self._ledger.put(key, {**entry, "revised": True})

    def report(self, grace: float | None = None) -> None:
        """Count and log the files that have not turned up again."""
        deadline = time.monotonic() - (GRACE_SECONDS if grace is None else grace)
        for key in [key for key, (since, _) in self._doubtful.items() if since <= deadline]:
            _, entry = self._doubtful.pop(key)
            if key in self._ledger.gone:
                self._tally.lost_files += 1
                self._tally.lost_bytes += entry["unread"]
                unread = f"at least {entry['unread']:,} unread bytes are lost"
                unknown = "that was its end when last seen, so only lines added since then can be lost"
                logger.warning(
                    "%s was read to line %d, and then removed, truncated or overwritten; %s",
                    *(printable(entry["path"]), entry["line"], unread if entry["unread"] else unknown),
                )

    def forget_oldest(self, in_use: Collection[str]) -> None:
        ledger = self._ledger
        if len(ledger.gone) > MAX_GONE:
            unused = sorted(ledger.gone.difference(in_use, self._doubtful), key=lambda key: ledger.entries[key]["gone"])
            for key in unused[: len(ledger.gone) - MAX_GONE + MAX_GONE // 10]:
                ledger.forget(key)
