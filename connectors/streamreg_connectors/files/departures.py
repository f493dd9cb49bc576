"""Accounts for files that are gone, and forgets the oldest of them."""

import logging
import time
from collections.abc import Collection

from streamreg_base.errors import printable
from streamreg_connectors.files.content import Stamp
from streamreg_connectors.files.entry import Entry
from streamreg_connectors.files.registry import FileRegistry
from streamreg_connectors.files.scan import Tally

logger = logging.getLogger(__name__)

MAX_GONE = 10_000
"""This many files that are gone are remembered, in case they come back."""
GRACE_SECONDS = 0.5
"""A file that is being renamed or compressed may be missed by one poll."""
SOUGHT_SECONDS = 5.0
"""For this long after it went, a file may still turn up rotated or compressed."""


class Departures:
    def __init__(self, registry: FileRegistry, tally: Tally) -> None:
        self._registry, self._tally = registry, tally
        self._maybe_lost: dict[str, tuple[float, Entry]] = {}

    def add(self, key: str, may_be_unfinished: bool) -> None:
        """A file that was read to its end and then deleted loses nothing. One that was truncated may have."""
        entry = self._registry.entries[key]
        replaced = "home" not in entry and Stamp.of(entry["path"]) is not None
        if may_be_unfinished and (entry["unread"] or replaced):
            self._maybe_lost[key] = time.monotonic(), entry
        self._registry.put(key, {**entry, "gone": time.time(), "unread": 0})

    def recent(self) -> set[str]:
        """The keys of the files that went so lately that they may still turn up."""
        entries, since = self._registry.entries, time.time() - SOUGHT_SECONDS
        return {key for key in self._registry.gone if entries[key]["gone"] > since}

    def report(self, grace: float | None = None) -> None:
        """Count and log the files that have not turned up again."""
        deadline = time.monotonic() - (GRACE_SECONDS if grace is None else grace)
        for key in [key for key, (since, _) in self._maybe_lost.items() if since <= deadline]:
            _, entry = self._maybe_lost.pop(key)
            if key in self._registry.gone:
                self._tally.lost_files += 1
                self._tally.lost_bytes += entry["unread"]
                unread = f"at least {entry['unread']:,} unread bytes are lost"
                unknown = "that was its end when last seen, so only lines added since then can be lost"
                logger.warning(
                    "%s was read to line %d, and then removed, truncated or overwritten; %s",
                    *(printable(entry["path"]), entry["line"], unread if entry["unread"] else unknown),
                )

    def forget_oldest(self, in_use: Collection[str]) -> None:
        registry = self._registry
        if len(registry.gone) > MAX_GONE:
            unused = sorted(
                registry.gone.difference(in_use, self._maybe_lost), key=lambda key: registry.entries[key]["gone"]
            )
            for key in unused[: len(registry.gone) - MAX_GONE + MAX_GONE // 10]:
                registry.forget(key)
            logger.info(
                "Only the last %d files that are gone are remembered; an older one is read again if it returns.",
                MAX_GONE,
            )
