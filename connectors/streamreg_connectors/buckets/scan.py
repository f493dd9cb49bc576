"""Reads the objects that each listing shows to be new or changed, by the rules for files.

A listing gives a size, and a time in whole seconds, which two versions of an object may share. So the stamp of an
object that was just read also holds its version. That is checked at each listing until the object has *settled*: until
its second is surely over.
"""

import itertools
import logging
import math
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from streamreg_base.errors import UsageError, printable
from streamreg_connectors.buckets.store import Download, Store, WaitEndedError
from streamreg_connectors.files.content import Content, RewrittenError, Stamp
from streamreg_connectors.files.departures import Departures
from streamreg_connectors.files.entry import stamp_of
from streamreg_connectors.files.fingerprint import Fingerprint
from streamreg_connectors.files.scan import Scan
from streamreg_connectors.source import Chunk

logger = logging.getLogger(__name__)

SETTLE_SECONDS = 1.0
"""Once an object has been listed for this long, any later version has a later time."""
_CLOCK_SKEW_SECONDS = 16 * 60
"""S3 refuses a client whose clock is 15 minutes off, so an object that seems older than this has settled."""
_AHEAD, _AHEAD_BYTES = 4, 64 << 20
"""This many of the next objects are downloaded meanwhile, if they are no larger than this."""


@dataclass
class BucketScan(Scan):
    store: Store
    address: str
    pause: float
    _listed: dict[str, Stamp] = field(default_factory=dict, init=False)
    _passed: dict[str, Stamp] = field(default_factory=dict, init=False)
    """The objects that need no further look while they are unchanged, though they may have no entry here."""
    _first_listed: dict[tuple[str, Stamp], float] = field(default_factory=dict, init=False)
    """Of the objects that are too recent to have settled by the clock alone."""

    def chunks(self) -> Iterator[Chunk]:
        entries = self.registry.entries
        # An object without rows is read again while no other has any, as the options may have been corrected.
        finished = [entry for entry in entries.values() if entry["done"] and "gone" not in entry]
        self._passed = {entry["path"]: stamp_of(entry) for entry in finished if self.registry.has_rows}
        self.keep_share(self.owner_by_content)
        self._departures = Departures(self.registry, self.tally)
        if self.registry.resumed:
            yield self.chunk()
        try:
            yield from self._round()
            while self.settings.follow and not self.stop.wait(self.pause):
                yield from self._round()
        except WaitEndedError:
            return

    def open(self, path: str) -> Content:
        return self.store.download(path, self._listed[path]) if path in self._listed else super().open(path)

    def _round(self) -> Iterator[Chunk]:
        listed = self._listed = self.store.listing()
        if not listed and not self.settings.follow:
            raise UsageError(f"no object is at {printable(self.address)}; check the address. --follow waits for some")
        settled = self._check_passed()
        self.unreadable &= listed.keys()
        if self._account_for_gone() or settled:
            yield self.chunk()
        # An object that was begun comes first, so that all of it is known when its copies are compared with it.
        due = sorted((path for path in listed if path not in self._passed), key=lambda path: not self._key_of(path))
        self.tally.behind = not self.unreadable.issuperset(due)
        total, passed = max(sum(listed[path].size for path in due), 1), 0
        for path, download in self._downloads(due):
            for chunk, progress in self._visit(path, download):
                self.tally.progress = None if self.settings.follow else (passed + progress * listed[path].size) / total
                yield chunk
                if self.stop.is_set():
                    return
            passed += listed[path].size
        self.tally.behind, self.tally.progress = False, None if self.settings.follow else 1.0

    def _check_passed(self) -> bool:
        """Keep as passed only the objects that are unchanged, and say whether any of those has now settled."""
        now, listed, settled = time.monotonic(), self._listed, False
        self._first_listed = {
            item: self._first_listed.get(item, now) for item in listed.items() if _is_recent(item[1], now)
        }
        self._passed = {path: stamp for path, stamp in self._passed.items() if listed.get(path) == _as_listed(stamp)}
        for path in [path for path, stamp in self._passed.items() if stamp != listed[path]]:
            if self.store.is_current(path, self._passed[path]):
                settled |= self._settle(path, checked_at=now)
            else:
                del self._passed[path]
        return settled

    def _settle(self, path: str, checked_at: float) -> bool:
        """Drop the version from a passed object's stamp, if it was still current once the object had settled."""
        stamp, entries = self._listed[path], self.registry.entries
        if (
            _is_recent(stamp, checked_at)
            and checked_at < self._first_listed.get((path, stamp), math.inf) + SETTLE_SECONDS
        ):
            return False
        if (key := self.registry.at(path)) and stamp_of(entries[key]) == self._passed[path]:
            self.registry.put(key, {**entries[key], "stamp": list(stamp)})
        self._passed[path] = stamp
        return True

    def _account_for_gone(self) -> bool:
        """Mark the entries whose objects are no longer listed, and say whether there were any."""
        entries, gone = self.registry.entries, self.registry.gone
        absent = [key for key, entry in entries.items() if entry["path"] not in self._listed and key not in gone]
        missing = [key for key in absent if self.store.covers(entries[key]["path"])]
        for key in missing:
            self._mark_gone(key)
        self._departures.forget_oldest(())
        return bool(missing)

    def _mark_gone(self, key: str) -> None:
        self._departures.add(key, may_be_unfinished=bool(self.registry.entries[key]["unread"]))
        self._departures.report(grace=0)

    def _key_of(self, path: str) -> str | None:
        """The entry of the object at this path, also if it had gone and is back unchanged."""
        stamp, entries = self._listed[path], self.registry.entries
        alike = (key for key in self.registry.with_name_and_time(path, stamp) if entries[key]["path"] == path)
        return next((key for key in alike if _as_listed(stamp_of(entries[key])) == stamp), self.registry.at(path))

    def _downloads(self, paths: list[str]) -> Iterator[tuple[str, Future[Download]]]:
        pool, begun = ThreadPoolExecutor(_AHEAD + 1, "download"), dict[str, Future[Download]]()
        try:
            for place, path in enumerate(paths):
                small = (
                    other for other in paths[place + 1 : place + 1 + _AHEAD] if self._listed[other].size <= _AHEAD_BYTES
                )
                for wanted in itertools.chain([path], small):
                    if wanted not in begun:
                        begun[wanted] = pool.submit(self._download, wanted, self._listed[wanted])
                yield path, begun.pop(path)
        finally:
            for download in begun.values():
                download.add_done_callback(_discard)
            pool.shutdown(wait=False)

    def _download(self, path: str, stamp: Stamp) -> Download:
        while True:
            try:
                return self.store.download(path, stamp)
            except RewrittenError:
                stamp = self.store.stamp(path)

    def _visit(self, path: str, download: Future[Download]) -> Iterator[tuple[Chunk, float]]:
        try:
            content = download.result()
        except FileNotFoundError:
            self._report_lost(path)
            return
        except OSError as error:  # It is tried again after the next listing, as a right may have been granted.
            self._give_up(path, error)
            return
        self.unreadable.discard(path)
        self._listed[path], self._passed[path] = _as_listed(content.stamp()), content.stamp()
        with content:
            key, fingerprint = self._recognise(path, content)
            index, count = self.share
            try:
                if count == 1 or key or (self.first_mark(path, content) or 0) % count == index:
                    yield from self.read_to_end(path, content, key, fingerprint, home=path)
            except (UsageError, OSError) as error:
                self._give_up(path, error)
        self._settle(path, content.checked_at)
        yield self.chunk(), 1.0

    def _recognise(self, path: str, content: Download) -> tuple[str | None, Fingerprint]:
        """An object that starts with all the bytes that were read under its name is the same one, perhaps grown."""
        if not (key := self._key_of(path)):
            return None, Fingerprint()
        entry, stamp = self.registry.entries[key], content.stamp()
        if fingerprint := Fingerprint.verified(content, entry):
            read = stamp_of(entry)
            put_again = read.size == stamp.size and read.changed_ns != stamp.changed_ns and read != _as_listed(stamp)
            if not (put_again and self.settings.replaced_files == "read" and entry["rows"]):
                return key, fingerprint
            if self.is_varied(path, content, entry["rows"]):
                return key, fingerprint
        if entry["rows"]:
            self.report_replaced(path)
        self._mark_gone(key)
        return None, Fingerprint()

    def _report_lost(self, path: str) -> None:
        if (key := self.registry.at(path)) and not self.registry.entries[key]["done"]:
            self._mark_gone(key)
        elif not self.share[0]:
            logger.warning("%s was listed, and then removed before it could be read.", printable(path))
            self.tally.lost_files += 1
            read = stamp_of(self.registry.entries[key]).size if key else 0
            self.tally.lost_bytes += max(self._listed[path].size - read, 0)

    def _give_up(self, path: str, error: Exception) -> None:
        alone = len(self._listed) == 1 and not self.settings.follow
        self.give_up(path, error, fatal=alone or not self.registry.has_rows)


def _as_listed(stamp: Stamp) -> Stamp:
    """Without a version."""
    return stamp._replace(changed_ns=0)


def _is_recent(stamp: Stamp, at: float) -> bool:
    """Whether the object's second may not have been over, on the store's clock, at this time of the monotonic one."""
    return time.time() - (time.monotonic() - at) - stamp.modified_ns / 1e9 < _CLOCK_SKEW_SECONDS


def _discard(download: Future[Download]) -> None:
    if not download.exception():
        download.result().file.close()
