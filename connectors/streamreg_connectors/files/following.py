"""Follows files as they grow, rotate and arrive.

A name is only where content is looked for. Whenever a name stops holding the content that was read there, that content
is sought nearby and finished, and only then is anything unknown begun. A name may change hands at any moment, so each
decision rests on one open file, and whatever it misses the watcher reports again.
"""

import contextlib
import math
import time
from collections.abc import Generator, Iterator
from pathlib import Path

from streamreg_base.errors import UsageError
from streamreg_connectors.files.content import Content, RewrittenError, Stamp
from streamreg_connectors.files.departures import Departures
from streamreg_connectors.files.location import rotated_from, rotation_order
from streamreg_connectors.files.open_files import OpenFiles, is_quiet
from streamreg_connectors.files.reader import Reader
from streamreg_connectors.files.registry import Entry, Match
from streamreg_connectors.files.scan import Scan
from streamreg_connectors.files.watcher import Watcher
from streamreg_connectors.source import Chunk

POLL_SECONDS = 0.04
RETRY_SECONDS = 5.0


class FollowScan(Scan):
    def chunks(self) -> Iterator[Chunk]:
        self._watcher = Watcher(self.location)
        self._departures = Departures(self.ledger, self.tally)
        self._open = OpenFiles()
        self._copies: dict[str, str] = {}
        """Files that hold nothing new: whose copy each is."""
        self._since: dict[str, int] = {}
        """For a name that rotates, the time before which its rotated files are from before this job."""
        self._unreadable: dict[str, float] = {}
        """When to try each again. What an option must mend is tried only once the file changes."""
        self._starting = not self.ledger.entries and not self.ledger.foreign
        self._take_stock()
        if not self._starting:
            yield self.chunk()
        try:
            while not self.stop.is_set():
                idle = True
                for chunk in self._round():
                    self.tally.behind, idle = True, False
                    yield chunk
                    if self.stop.is_set():
                        return
                self.tally.behind = not idle
                if idle:
                    time.sleep(POLL_SECONDS)
        finally:
            self._departures.report(grace=0)
            for key in list(self._open.readers):
                self._open.close(key)

    def _take_stock(self) -> None:
        for path in self._watcher.rotated_outside():
            if (home := rotated_from(path)) and (stamp := Stamp.of(path)):
                self._since[home] = max(self._since.get(home, 0), stamp.modified_ns + 1)
        entries = self.ledger.entries
        self._since |= {_home(entry): entry.get("since", entry["stamp"][2]) for entry in entries.values()}
        self.keep_share(lambda key: self._owner(entries[key]))
        for entry in entries.values():
            if "gone" not in entry and self.location.covers(_home(entry)):
                self._watcher.add(entry["path"])

    def _round(self) -> Iterator[Chunk]:
        retries = [path for path, due in self._unreadable.items() if due <= time.monotonic()]
        self._unreadable |= dict.fromkeys(retries, math.inf)
        changed = {*self._watcher.poll(), *retries}
        for key, reader in list(self._open.readers.items()):
            watched = reader.path in changed or key in self._open.leaving
            if watched and (stamp := Stamp.of(reader.content.file.fileno())) != reader.stamp:
                if stamp and reader.stamp and stamp.size == reader.stamp.size and key not in self._open.leaving:
                    self._open.close(key)  # It was edited, or just touched: its content has to tell.
                else:
                    yield from self._read(key, reader)
        if unsettled := sorted(path for path in changed if not self._is_settled(path)):
            yield from self._settle(unsettled)
        for key in self._open.quiet():
            yield from self._read(key, self._open.readers[key], final=True)
            self._open.close(key)
        self._open.report_unended()
        self._departures.report()

    def _is_settled(self, path: str) -> bool:
        key, stamp = self.ledger.at(path), self._watcher.stamps.get(path)
        if not key or not stamp:
            return False
        if reader := self._open.readers.get(key):
            return bool(reader.stamp and reader.stamp.inode == stamp.inode)
        return bool(self.ledger.entries[key]["done"] and self.ledger.entries[key]["stamp"] == list(stamp))

    def _settle(self, paths: list[str]) -> Iterator[Chunk]:
        """Work out what these names hold now, and where that went which they held before."""
        sought = {key for path in paths if (key := self.ledger.at(path))}
        unknown: list[tuple[str, str]] = []
        for path in sorted(paths, key=lambda path: not self.ledger.at(path)):
            if not (yield from self._visit(path, sought)) and (home := self._home_of_new(path)):
                unknown.append((path, home))
        for path in self._nearby(sought):
            if sought:
                yield from self._visit(path, sought)
        if gone := sorted(sought - self.ledger.gone):
            for key in gone:
                self._part_with(key)
            self._departures.forget_oldest({*self._copies.values(), *self._open.readers})
            yield self.chunk()
        for path, home in sorted(unknown, key=lambda new: (new[1], new[0] == new[1], rotation_order(new[0]))):
            yield from self._visit(path, set(), home)
        for by_path in self._unreadable, self.reported:
            for path in by_path.keys() - self._watcher.stamps.keys():
                del by_path[path]

    def _nearby(self, sought: set[str]) -> list[str]:
        """Where else content may be: in a known copy, or in a recent file beside its old name."""
        entries = [self.ledger.entries[key] for key in sought]
        found = [path for path, key in self._copies.items() if key in sought]
        # Compressors may keep a file's time only to the second.
        since = min((entry["stamp"][2] for entry in entries), default=0) - 10**9
        for folder in {Path(entry["path"]).parent for entry in entries}:
            with contextlib.suppress(OSError):
                unwatched = (path for path in map(str, folder.iterdir()) if path not in self._watcher.stamps)
                found += [path for path in unwatched if (stamp := Stamp.of(path)) and stamp.modified_ns >= since]
        return found

    def _home_of_new(self, path: str) -> str | None:
        """The name that an unknown file was written under, or None if it is not for this job to read."""
        home, stamp = rotated_from(path), Stamp.of(path)
        if not stamp:
            return None
        if not home or not self.location.covers(home):
            return path if self.location.covers(path) else None
        if self.location.covers(path):
            return home if Stamp.of(home) else path
        return home if stamp.modified_ns >= self._since.get(home, 0) else None

    def _visit(self, path: str, sought: set[str], home: str | None = None) -> Generator[Chunk, None, bool]:
        """Go on with the file at this path if its content is known, and say so. Given its `home`, begin it if not."""
        self._copies.pop(path, None)
        content, known = None, False
        try:
            content = Content(path, self.settings.encoding)
            stamp = Stamp.of(content.file.fileno())
            matches = self.ledger.matches(content) if stamp else ()
            match = max(matches, key=lambda match: (match.whole, match.key == self.ledger.at(path)), default=None)
            if match and match.whole:
                known = True
                yield from self._resume(path, content, match, sought)
            elif home and stamp:
                yield from self._begin(path, content, stamp, home)
            elif match:  # It may be a copy that is still being made.
                self._note_copy(path, match.key)
        except (RewrittenError, FileNotFoundError):
            pass
        except (UsageError, OSError) as error:
            if home or self.ledger.at(path):
                sought.discard(self.ledger.at(path) or "")
                self._give_up_once(path, error)
        finally:
            if content and not any(reader.content is content for reader in self._open.readers.values()):
                content.file.close()
        return known

    def _resume(self, path: str, content: Content, match: Match, sought: set[str]) -> Iterator[Chunk]:
        key, entry = match.key, self.ledger.entries[match.key]
        in_place = key not in sought and key not in self.ledger.gone
        if in_place and not content.exceeds(entry["offset"] + entry["unread"]):
            self._note_copy(path, key)
            if path != entry["path"] and self.location.covers(path):
                self.report_copy(path, entry["path"])
            return
        if in_place and entry["path"] != path:  # The copy has got ahead of the original.
            self._copies[entry["path"]] = key
        sought.discard(key)
        self._open.close(key)
        yield from self._read(key, self.resume(path, content, match))

    def _begin(self, path: str, content: Content, stamp: Stamp, home: str) -> Iterator[Chunk]:
        content.seek(0)
        # A successor's first bytes show that the writer has left the rotated file.
        for key in list(self._open.leaving) if content.peek(1) else ():
            if _home(self.ledger.entries[key]) == home:
                yield from self._read(key, self._open.readers[key], final=True)
        final = home != path and is_quiet(stamp)
        index, count = self.share
        if count > 1 and (lot := self.lot_of(path, content, final, growing=True)) is not None and lot % count != index:
            return
        # A copy may end within a line, which would differ from the original's.
        survey = self.survey(path, content, final=False, growing=True)
        if survey.blank and not final and not content.damage:
            return
        reader = self.begin(path, content, survey)
        if survey.likeness and survey.likeness.repeats:
            self._departures.revised(survey.likeness.key, wholly=reader is not None)
            if reader is None:
                self._note_copy(path, survey.likeness.key)
        if reader:
            yield from self._read(None, reader, final, home, stamp)

    def _note_copy(self, path: str, key: str) -> None:
        self._watcher.add(path)
        self._copies[path] = key

    def _read(
        self, key: str | None, reader: Reader, final: bool = False, home: str = "", judged: Stamp | None = None
    ) -> Iterator[Chunk]:
        """Read what has arrived, and keep the file open if more may come. A new file was `judged` to be unknown."""
        content, keep = reader.content, False
        home = _home(self.ledger.entries[key]) if key else home
        try:
            for decode in reader.read(final, growing=True):
                if key is None and (entry := reader.entry):
                    # A copy that was still empty when it was judged has to be judged again.
                    changed = Stamp.of(content.file.fileno()) != judged
                    if self._owner(entry) != self.share[0] or (changed and self.ledger.knows_start(entry)):
                        return
                    key = self.ledger.new_key(entry)
                    self.tally.files += 1
                if key:
                    self._record(key, reader, home)
                    yield self.chunk(decode)
            if key and self._record(key, reader, home):
                yield self.chunk()
            keep = reader.may_grow
        except (UsageError, OSError) as error:
            self._give_up_once(reader.path, error)
        except RewrittenError:
            pass
        finally:
            if key and keep:
                self._open.keep(key, reader, rotated=home != reader.path)
            elif key:
                self._open.close(key)

    def _record(self, key: str, reader: Reader, home: str) -> bool:
        """Bring a file's entry up to date, and say whether that changed it."""
        old = self.ledger.entries.get(key, {})
        entry = {**(reader.entry or old), "since": self._since.get(home, 0)}
        if home != reader.path:
            entry["home"] = home
        if "gone" in old and self._open.readers.get(key) is reader:
            entry["gone"] = old["gone"]
        else:
            self._watcher.add(reader.path)
            if (former := self.ledger.at(reader.path)) and former != key:
                self._part_with(former)
        self.ledger.put(key, entry)
        self._starting = False
        self._unreadable.pop(reader.path, None)
        self.reported.pop(reader.path, None)
        return entry != old

    def _part_with(self, key: str) -> None:
        """An open file can be read to its end though it has no name."""
        self._departures.add(key, may_be_unfinished=key not in self._open.readers)
        self._open.leave(key)

    def _give_up_once(self, path: str, error: Exception) -> None:
        if path not in self._unreadable:
            self.give_up(path, error, fatal=self._starting)
        # New permissions, or a mount that is back, leave no trace in a file's stamp.
        self._unreadable[path] = time.monotonic() + RETRY_SECONDS if isinstance(error, OSError) else math.inf

    def _owner(self, entry: Entry) -> int:
        """Shares go by content, since names change."""
        return int(entry["lot"]) % self.share[1]


def _home(entry: Entry) -> str:
    return str(entry.get("home", entry["path"]))
