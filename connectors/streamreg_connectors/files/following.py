"""Follows files as they grow, rotate and arrive.

A name is only where content is looked for. Whenever a name stops holding the content that was read there, that content
is sought nearby and finished, and only then is anything unknown begun.
"""

import contextlib
import logging
import time
from collections.abc import Generator, Iterator
from pathlib import Path

from streamreg_connectors.errors import UsageError, printable
from streamreg_connectors.files.content import RewrittenError, Stamp
from streamreg_connectors.files.ledger import Entry
from streamreg_connectors.files.location import rotated_from, rotation_order
from streamreg_connectors.files.readers import Reader, open_content, reader_for
from streamreg_connectors.files.scan import Scan
from streamreg_connectors.files.watcher import Watcher
from streamreg_connectors.source import Chunk

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.04
QUIET_SECONDS = 5.0
"""How long a rotated file's writer may take to notice. Until then, its last line may be half-written."""
MAX_GONE = 1000
"""This many files that are gone are remembered, in case they come back."""
_MAX_OPEN = 32


class FollowScan(Scan):
    def chunks(self) -> Iterator[Chunk]:
        self._watcher = Watcher(self.location)
        self._readers: dict[str, Reader] = {}
        self._leaving: dict[str, float] = {}
        """Open files that have been rotated, and when each last grew."""
        self._copies: dict[str, str] = {}
        """Files that hold nothing new: whose copy each is."""
        self._newest: dict[str, int] = {}
        """For a name that rotates, the time of the latest file that was read from it."""
        self._began = time.time_ns()
        self._starting = not self.ledger.entries and not self.ledger.foreign
        self._take_stock()
        if not self._starting:
            yield self.chunk()
        try:
            while not self.stop.is_set():
                idle = True
                for chunk in self._round():
                    yield chunk
                    idle = False
                    if self.stop.is_set():
                        return
                if idle:
                    time.sleep(POLL_SECONDS)
        finally:
            for key in list(self._readers):
                self._close(key)

    def _take_stock(self) -> None:
        for key, entry in list(self.ledger.entries.items()):
            self._note_time(entry)
            if not self._owns(entry):
                self.ledger.remove(key)
            elif "gone" not in entry and self.location.covers(_home(entry)):
                self._watcher.add(entry["path"])
        if self.share[0]:
            self.ledger.foreign = {}

    def _round(self) -> Iterator[Chunk]:
        changed = self._watcher.poll()
        for key, reader in list(self._readers.items()):
            watched = reader.path in changed or key in self._leaving
            if watched and Stamp.of(reader.content.file.fileno()) != reader.stamp:
                yield from self._read(key, reader)
        if unsettled := [path for path in changed if not self._is_settled(path)]:
            yield from self._settle(sorted(unsettled))
        for key, grew in list(self._leaving.items()):
            if time.monotonic() - grew > QUIET_SECONDS:
                yield from self._read(key, self._readers[key], final=True)
                self._close(key)

    def _is_settled(self, path: str) -> bool:
        key, stamp = self.ledger.at(path), self._watcher.stamps.get(path)
        if not key or not stamp:
            return False
        if reader := self._readers.get(key):
            return bool(reader.stamp and reader.stamp.inode == stamp.inode)
        return bool(self.ledger.entries[key]["done"] and self.ledger.entries[key]["stamp"] == list(stamp))

    def _settle(self, paths: list[str]) -> Iterator[Chunk]:
        """Work out what these names hold now, and where that went which they held before."""
        sought = {key for path in paths if (key := self.ledger.at(path))}
        unknown: list[str] = []
        for path in sorted(paths, key=lambda path: not self.ledger.at(path)):
            if not (yield from self._resume(path, sought)):
                unknown.append(path)
        homes = {_home(self.ledger.entries[key]) for key in sought} | set(unknown)
        for path in self._nearby(homes, sought):
            if not (yield from self._resume(path, sought)):
                unknown.append(path)
        for key in sorted(sought):
            self._lose(key)
        if sought:
            yield self.chunk()
        for path, home in sorted(self._with_homes(unknown), key=_oldest_first):
            if not (yield from self._resume(path, set())):  # It may be the twin of one that was begun just now.
                yield from self._begin(path, home)

    def _nearby(self, homes: set[str], sought: set[str]) -> list[str]:
        """Where rotated content may be: in a known copy, or in a recent file beside these that is not watched."""
        found = [path for path, key in self._copies.items() if key in sought]
        since = min((self.ledger.entries[key]["stamp"][2] for key in sought), default=None)
        for folder in {Path(home).parent for home in homes}:
            with contextlib.suppress(OSError):
                for path in map(str, folder.iterdir()):
                    if path in self._watcher.stamps or (since is None and rotated_from(path) not in homes):
                        continue
                    # Compressors may keep a file's time only to the second.
                    if (stamp := Stamp.of(path)) and stamp.modified_ns + 10**9 >= (since or 0):
                        found.append(path)
        return found

    def _with_homes(self, paths: list[str]) -> Iterator[tuple[str, str]]:
        """Those of these files that are to be read, each with the name that it was written under."""
        for path in dict.fromkeys(paths):
            home, stamp = rotated_from(path), Stamp.of(path)
            rotates = home and self.location.covers(home) and (home in self._newest or Stamp.of(home))
            if stamp and self.location.covers(path):
                yield path, home if home and rotates else path
            elif stamp and home and rotates and stamp.modified_ns >= self._newest.get(home, self._began):
                yield path, home

    def _resume(self, path: str, sought: set[str]) -> Generator[Chunk, None, bool]:
        """Go on with the file at this path, if its content is known; and say whether it is."""
        self._copies.pop(path, None)
        try:
            content = open_content(path, self.settings)
        except OSError:
            return False
        with contextlib.ExitStack() as closing, contextlib.suppress(RewrittenError):
            closing.enter_context(content.file)
            matches = list(self.ledger.matches(content)) if content.regular else []
            match = max(matches, key=lambda match: (match.whole, match.key == self.ledger.at(path)), default=None)
            if match is None:
                return False
            entry = self.ledger.entries[match.key]
            if match.whole and match.key not in sought:
                content.seek(entry["offset"] + entry["unread"])
            if not match.whole or (match.key not in sought and not content.peek(1)):
                self._watcher.add(path)
                self._copies[path] = match.key
                return True
            if match.key not in sought:
                self._copies[entry["path"]] = match.key
            sought.discard(match.key)
            self._close(match.key)
            reader = reader_for(path, content, self.settings, self.reading, entry, match.fingerprint)
            closing.pop_all()
            yield from self._read(match.key, reader)
        return True

    def _begin(self, path: str, home: str) -> Iterator[Chunk]:
        try:
            reader = reader_for(path, open_content(path, self.settings), self.settings, self.reading)
        except (OSError, RewrittenError) as error:
            if not isinstance(error, FileNotFoundError | RewrittenError):
                self.give_up(path, error, self._starting)
            return
        # A successor's first bytes show that the writer has left the rotated file.
        for key in list(self._leaving) if reader.content.peek(1) else ():
            if _home(self.ledger.entries[key]) == home:
                yield from self._read(key, self._readers[key], final=True)
        yield from self._read(None, reader, final=home != path, home=home)

    def _read(self, key: str | None, reader: Reader, final: bool = False, home: str = "") -> Iterator[Chunk]:
        """Read what has arrived, and keep the file open if more may come."""
        content, keep = reader.content, False
        home = _home(self.ledger.entries[key]) if key else home
        try:
            for decode in reader.read(final, growing=True):
                if key is None and reader.entry:
                    if not self._owns(reader.entry):
                        return
                    key = self.ledger.new_key(reader.entry)
                    self.tally.files += 1
                if key:
                    self._record(key, reader, home)
                    yield self.chunk(decode)
            if key and self._record(key, reader, home):
                yield self.chunk()
            keep = bool(key) and not content.damage and (not content.is_compressed or content.is_cut_short)
        except (UsageError, OSError) as error:
            self.give_up(reader.path, error, self._starting)
        except RewrittenError:
            pass  # The watcher reports the change.
        finally:
            if key and keep:
                self._keep_open(key, reader, home)
            else:
                content.file.close()
                self._close(key)

    def _record(self, key: str, reader: Reader, home: str) -> bool:
        """Bring a file's entry up to date, and say whether that changed it."""
        old = self.ledger.entries.get(key, {})
        entry = {**(reader.entry or old), **({"home": home} if home != reader.path else {})}
        if "gone" in old and self._readers.get(key) is reader:
            entry["gone"] = old["gone"]
        else:
            self._watcher.add(reader.path)
        self._note_time(entry)
        self.ledger.put(key, entry)
        self._starting = False
        return entry != old

    def _lose(self, key: str) -> None:
        """Account for a file that is nowhere to be found."""
        entry, reader = self.ledger.entries[key], self._readers.get(key)
        name, successor = printable(entry["path"]), Stamp.of(entry["path"])
        if reader:  # It can be read to its end though it has no name.
            self._leaving[key] = time.monotonic()
        elif entry["unread"] or (successor and "home" not in entry):
            self.tally.lost_files += 1
            self.tally.lost_bytes += entry["unread"]
            lost = f"at least {entry['unread']:,} unread bytes are" if entry["unread"] else "anything added after it is"
            logger.warning("%s was read to line %d, and then removed or truncated; %s lost", name, entry["line"], lost)
        self.ledger.put(key, {**entry, "gone": time.time(), "unread": 0})
        self._forget_old()

    def _forget_old(self) -> None:
        if len(self.ledger.gone) > MAX_GONE:
            unused = self.ledger.gone - {*self._copies.values(), *self._readers}
            for key in sorted(unused, key=lambda key: self.ledger.entries[key]["gone"])[: MAX_GONE // 10 + 1]:
                self.ledger.remove(key)
            homes = set(map(_home, self.ledger.entries.values()))
            self._newest = {home: modified for home, modified in self._newest.items() if home in homes}

    def _keep_open(self, key: str, reader: Reader, home: str) -> None:
        self._readers.pop(key, None)
        self._readers[key] = reader
        if home != reader.path or key in self._leaving:
            self._leaving[key] = time.monotonic()
        if len(self._readers) > _MAX_OPEN:
            self._close(next(iter(self._readers)))

    def _close(self, key: str | None) -> None:
        if key and (reader := self._readers.pop(key, None)):
            reader.content.file.close()
            self._leaving.pop(key, None)

    def _note_time(self, entry: Entry) -> None:
        self._newest[_home(entry)] = max(self._newest.get(_home(entry), 0), entry["stamp"][2])

    def _owns(self, entry: Entry) -> bool:
        """Shares go by content, since names change."""
        return bool(entry["lot"] % self.share[1] == self.share[0])


def _home(entry: Entry) -> str:
    return str(entry.get("home", entry["path"]))


def _oldest_first(found: tuple[str, str]) -> tuple[str, bool, tuple[int, str]]:
    path, home = found
    return home, path == home, rotation_order(path)
