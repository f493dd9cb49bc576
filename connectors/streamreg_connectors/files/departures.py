"""Accounts for followed files that are gone, and forgets the oldest of them."""

import logging
import time
from collections.abc import Collection

from streamreg_connectors.errors import printable
from streamreg_connectors.files.content import Stamp
from streamreg_connectors.files.ledger import Entry, Ledger
from streamreg_connectors.files.scan import Tally

logger = logging.getLogger(__name__)

MAX_GONE = 1000
"""This many files that are gone are remembered, in case they come back."""
GRACE_SECONDS = 0.5
"""A file that is being renamed or compressed may be missed by one look."""


class Departures:
    def __init__(self, ledger: Ledger, tally: Tally) -> None:
        self._ledger, self._tally = ledger, tally
        self._doubtful: dict[str, tuple[float, Entry]] = {}

    def add(self, key: str, still_open: bool) -> None:
        """An open file can be read to its end though it has no name. One deleted after it was read loses nothing."""
        entry = self._ledger.entries[key]
        replaced = "home" not in entry and Stamp.of(entry["path"]) is not None
        if not still_open and (entry["unread"] or replaced):
            self._doubtful[key] = time.monotonic(), entry
        self._ledger.put(key, {**entry, "gone": time.time(), "unread": 0})

    def report(self, grace: float | None = None) -> None:
        """Count and log the files that have not turned up again."""
        deadline = time.monotonic() - (GRACE_SECONDS if grace is None else grace)
        for key in [key for key, (since, _) in self._doubtful.items() if since <= deadline]:
            _, entry = self._doubtful.pop(key)
            if key in self._ledger.gone:
                self._tally.lost_files += 1
                self._tally.lost_bytes += entry["unread"]
                logger.warning(
                    "%s was read to line %d, and then removed or truncated; %s lost",
                    printable(entry["path"]),
                    entry["line"],
                    f"at least {entry['unread']:,} unread bytes are" if entry["unread"] else "anything after that is",
                )

    def forget_oldest(self, in_use: Collection[str]) -> None:
        ledger = self._ledger
        if len(ledger.gone) > MAX_GONE:
            unused = sorted(ledger.gone.difference(in_use, self._doubtful), key=lambda key: ledger.entries[key]["gone"])
            for key in unused[: len(ledger.gone) - MAX_GONE + MAX_GONE // 10]:
                ledger.remove(key)
