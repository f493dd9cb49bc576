"""Follows files as they grow, rotate and arrive.

When a name no longer holds the file that was read there, that file is sought nearby and finished before any new one is
begun. A rotation may come at any moment, so a file is checked again once it is open, and whatever one poll misses, the
watcher reports again. A `key` names a file's entry, and a file's `home` is the path that it was written under.
"""

import contextlib
import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from streamreg_base.errors import UsageError, printable
from streamreg_connectors.files import open_files
from streamreg_connectors.files.content import Content, RewrittenError, Stamp
from streamreg_connectors.files.departures import Departures
from streamreg_connectors.files.entry import Entry, home_of, is_in_place, stamp_of, with_home
from streamreg_connectors.files.identity import Recognised, is_no_older
from streamreg_connectors.files.location import (
    Location,
    is_named_as_rotated,
    rotated_from,
    rotation_order,
    uncompressed_name,
)
from streamreg_connectors.files.open_files import OpenFiles, is_quiet
from streamreg_connectors.files.reader import Reader
from streamreg_connectors.files.registry import Match
from streamreg_connectors.files.scan import REPLACED, Scan
from streamreg_connectors.files.watcher import FolderWatcher
from streamreg_connectors.source import Chunk

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.04
RETRY_SECONDS = 5.0
COPY_SECONDS = 2.0
"""How long a copy may pause while it is made, or wait for its original to be truncated or deleted."""


@dataclass
class FollowScan(Scan):
    location: Location

    def chunks(self) -> Iterator[Chunk]:
        self._watcher = FolderWatcher(self.location)
        self._departures = Departures(self.registry, self.tally)
        self._open = OpenFiles()
        self._since: dict[str, int] = {}
        """For each home, a time in nanoseconds. Its rotated files that are older date from before the job."""
        self._due: dict[str, float] = {}
        """When to look at a file again though it has not changed."""
        self._held: dict[str, tuple[Stamp, float]] = {}
        """New files that may be copies in the making: each one's stamp, and since when it has waited."""
        self._just_gone: set[str] = set()
        """The keys of the files that went in the last poll. They are sought once more in the next."""
        self._links: set[str] = set()
        """Further names of files that are followed under another."""
        self._watch_known_files()
        if self.registry.resumed:
            yield self.chunk()
        try:
            while not self.stop.is_set():
                idle = True
                for chunk in self._round():
                    self.tally.behind, idle = True, False
                    yield chunk
                    if self.stop.is_set():
                        return
                self.tally.behind = not idle or bool(self._held)
                if idle:
                    time.sleep(POLL_SECONDS)
        finally:
            self._departures.report(grace=0)
            for key in list(self._open.readers):
                self._open.close(key)

    def _watch_known_files(self) -> None:
        for path in self._watcher.rotated_outside():
            if (home := rotated_from(path)) and (stamp := Stamp.of(path)):
                self._since[home] = max(self._since.get(home, 0), stamp.modified_ns + 1)
        entries = self.registry.entries
        self._since |= {home_of(entry): entry.get("since", stamp_of(entry).modified_ns) for entry in entries.values()}
        self.keep_share(self.owner_by_content)
        for entry in entries.values():
            if "gone" not in entry and self.location.covers(home_of(entry)):
                self._watcher.add(entry["path"])

    def _round(self) -> Iterator[Chunk]:
        now = self._polled_at = time.monotonic()
        changed = {*self._watcher.poll(), *(path for path, due in self._due.items() if due <= now)}
        for path in list(changed):
            self._due.pop(path, None)
            changed.update(self._originals(path))
        for key, reader in list(self._open.readers.items()):
            watched = reader.path in changed or key in self._open.leaving
            if watched and (stamp := reader.content.stamp()) != reader.stamp:
                same_size = stamp and reader.stamp and stamp.size == reader.stamp.size
                if same_size and key not in self._open.leaving and is_in_place(self.registry.entries[key]):
                    self._open.close(key)  # It was edited, or just touched: it is opened anew and compared.
                else:
                    yield from self._read(key, reader)
        if unknown_paths := sorted(path for path in changed if not self._is_up_to_date(path)):
            yield from self._identify(unknown_paths)
        for key in self._open.quiet():
            yield from self._read(key, self._open.readers[key], final=True)
            self._open.close(key)
        self._open.report_unended()
        self._departures.report()

    def _originals(self, path: str) -> list[str]:
        """The known files that a new one may be a rotated or compressed copy of. They are checked together with it."""
        if self._is_up_to_date(path) or not Stamp.of(path):
            return []
        names = [name for name in (rotated_from(path), uncompressed_name(path)) if name and name != path]
        keys = [key for key in map(self.registry.at, names) if key]
        for key in keys if path not in self._held and not self.registry.at(path) else ():
            # If it was truncated and has already grown past its old length, only a full comparison shows that.
            if is_in_place(self.registry.entries[key]):
                self._open.close(key)
        return [self.registry.entries[key]["path"] for key in keys]

    def _is_up_to_date(self, path: str) -> bool:
        """Whether the path holds a known file that is open, or is finished and unchanged."""
        key, stamp = self.registry.at(path), Stamp.of(path)
        if not key or not stamp:
            return False
        if reader := self._open.readers.get(key):
            return bool(reader.stamp and reader.stamp.inode == stamp.inode)
        return self.registry.entries[key]["done"] and stamp_of(self.registry.entries[key]) == stamp

    def _identify(self, paths: list[str]) -> Iterator[Chunk]:
        """Work out which files these names hold now, and where those went that they held before."""
        registry, recogniser = self.registry, self.recogniser()
        files = _stamps(paths)
        recogniser.by_inode(files)
        before = {key for path in paths if (key := registry.at(path))}
        missing = (before | self._departures.recent()) - recogniser.claimed
        sought, self._just_gone = missing - (registry.gone - self._just_gone), set()
        if sought:
            nearby = _stamps(path for path in self._nearby(sought) if path not in files)
            recogniser.by_inode(nearby)
            files |= nearby
        recogniser.by_succession(files, missing - recogniser.claimed)
        missing -= recogniser.claimed
        for path in sorted(recogniser.found, key=self._age):
            yield from self._visit(path, recogniser.found[path])
        if gone := sorted(missing - registry.gone):
            for key in gone:
                self._mark_gone(key)
            self._departures.forget_oldest(self._open.readers)
            yield self.chunk()
        self._links = (self._links - files.keys()) | recogniser.links
        # A file that changed its name just as it was sought gets a second look, so that it comes before its successor.
        awaited = {home_of(registry.entries[key]) for key in self._just_gone & registry.gone}
        for path in sorted((files.keys() & paths) - recogniser.found.keys() - recogniser.links, key=self._age):
            if awaited and self._home_of_new(path) in awaited:
                self._due[path] = 0
            else:
                yield from self._visit(path, Recognised("", files[path]))
        watched = self._watcher.stamps.keys()
        self.unreadable &= watched
        self._links &= watched
        self._held = {path: held for path, held in self._held.items() if path in watched}

    def _age(self, path: str) -> tuple[str, bool, tuple[int, str]]:
        """Sorts a name's rotated files before it, the oldest first."""
        home = self._home_of_new(path) or path
        return home, home == path, rotation_order(path)

    def _nearby(self, missing: set[str]) -> list[str]:
        """Where else files may be: under a held-back name or a link, or as a recent file beside their old names."""
        entries = [self.registry.entries[key] for key in missing]
        found = [*self._held, *self._links]
        oldest = min(entries, key=lambda entry: stamp_of(entry).modified_ns)
        for folder in {Path(entry["path"]).parent for entry in entries}:
            with contextlib.suppress(OSError):
                unknown = _stamps(path for path in map(str, folder.iterdir()) if not self._is_up_to_date(path))
                found += [path for path, stamp in unknown.items() if is_no_older(stamp, oldest)]
        return found

    def _home_of_new(self, path: str) -> str | None:
        """The name that an unknown file was written under, or None if it is not for this job to read."""
        home, stamp = rotated_from(path), Stamp.of(path)
        if not stamp:
            return None
        if not home or not self.location.covers(home):
            return path if self.location.covers(path) else None
        if self.location.covers(path):
            return home if Stamp.of(home) or self.registry.at(home) else path
        return home if stamp.modified_ns >= self._since.get(home, 0) else None

    def _visit(self, path: str, known: Recognised) -> Iterator[Chunk]:
        """Go on with the file at this path, or begin it if it has no key."""
        content, home = None, path if known.key else self._home_of_new(path)
        if not home:
            return
        try:
            content = Content(path, self.settings.encoding)
            stamp = content.stamp()
            if known.key:
                yield from self._resume(path, content, known)
            elif stamp and known.stamp and stamp.inode == known.stamp.inode:
                yield from self._begin(path, content, stamp, home)
        except (RewrittenError, FileNotFoundError):
            self._due[path] = 0
            if known.key in self.registry.entries and not is_in_place(self.registry.entries[known.key]):
                self._mark_gone(known.key)
        except (UsageError, OSError) as error:
            self._give_up(path, error)
        finally:
            if content and not any(reader.content is content for reader in self._open.readers.values()):
                content.file.close()

    def _resume(self, path: str, content: Content, known: Recognised) -> Iterator[Chunk]:
        key, entry = known.key, self.registry.entries[known.key]
        same_inode = known.stamp and known.stamp.inode == stamp_of(entry).inode
        if same_inode and entry["path"] != path and is_in_place(entry) and entry["path"] in self._watcher.stamps:
            self._links.add(path)
            return
        fingerprint = self.confirm(content, known)
        self._held.pop(path, None)
        was_open = key in self._open.readers
        self._open.close(key)
        if not was_open and (finished := self.finished(path, content, key, fingerprint)):
            self._record(key, finished, home_of(entry))
            yield self.chunk()
        elif entry["rows"]:
            original = self.original_of(path, content, self.registry.matches(content, entry["offset"]))
            yield from self._read(key, self.resume(path, content, key, fingerprint), original=original)
        elif stamp := content.stamp():
            self.registry.forget(key)
            yield from self._begin(path, content, stamp, home_of(entry), counted=entry["line"])

    def _begin(self, path: str, content: Content, stamp: Stamp, home: str, counted: int = 0) -> Iterator[Chunk]:
        # A successor's first bytes show that the writer has left the rotated file.
        content.seek(0)
        for key in list(self._open.leaving) if content.peek(1) else ():
            if home_of(self.registry.entries[key]) == home:
                yield from self._read(key, self._open.readers[key], final=True)
        final = home != path and is_quiet(stamp)
        if home != path and not final:
            self._due[path] = time.monotonic() + open_files.QUIET_SECONDS
        index, count = self.share
        if count > 1 and ((mark := self.first_mark(path, content, final)) is None or mark % count != index):
            return
        matches = self.registry.matches(content)
        if matches and not counted and self._holds_back(path, content, stamp, home, matches):
            return
        self._held.pop(path, None)
        if cut := self._copied_before_truncation(path, stamp, matches):
            yield from self._take_over(cut, self.begin(path, content), home)
            return
        original = self.original_of(path, content, matches)
        reader = self.begin(path, content, counted)
        yield from self._read(None, reader, final, home, original, unmatched=None if matches else stamp)

    def _holds_back(self, path: str, content: Content, stamp: Stamp, home: str, matches: list[Match]) -> bool:
        """Whether to wait before reading a new file that starts like a known one, as it may be a copy being made."""
        now, held = time.monotonic(), self._held.get(path)
        since = now - max(time.time() - stamp.changed_ns / 1e9, 0)
        if home != path or uncompressed_name(path) != path or self._is_varied_start(path, content, matches):
            since, patience = held[1] if held and held[0] == stamp else since, COPY_SECONDS
        elif not matches[0].whole:  # It may be a log that is never quiet, so it waits only once.
            since, patience = held[1] if held else since, COPY_SECONDS / 4
        else:
            return False
        # Judged as of the last poll, not now, so that a change to the original during the wait has been seen.
        if self._polled_at >= since + patience:
            return False
        self._held[path], self._due[path] = (stamp, since), since + patience
        return True

    def _is_varied_start(self, path: str, content: Content, matches: list[Match]) -> bool:
        """Whether a file is a copy, or the start of one, that has nothing new so far."""
        longest = matches[0]
        ahead = longest.whole and content.exceeds(longest.length + longest.entry["unread"])
        return not ahead and self.is_varied(path, content, longest.entry["rows"])

    def _copied_before_truncation(self, path: str, stamp: Stamp, matches: list[Match]) -> str | None:
        """The entry of a file that was read on after this copy was made of it, and then truncated."""
        for match in matches:
            for key in () if match.whole else self._departures.recent().intersection(match.keys):
                entry = self.registry.entries[key]
                just_before = abs(stamp_of(entry).modified_ns - stamp.modified_ns) < COPY_SECONDS * 1e9
                if just_before and not stamp_of(entry).inode and is_named_as_rotated(path, entry["path"]):
                    return key
        return None

    def _take_over(self, key: str, reader: Reader, home: str) -> Iterator[Chunk]:
        """Move an entry to a copy that lacks the last rows read from the original. No line is counted again."""
        reader.known = range(self.registry.entries[key]["rows"])
        for _ in reader.read(growing=True):
            pass
        if entry := reader.entry:
            self._record(key, entry, home)
            yield self.chunk()

    def _read(
        self,
        key: str | None,
        reader: Reader,
        final: bool = False,
        home: str = "",
        original: Match | None = None,
        unmatched: Stamp | None = None,
    ) -> Iterator[Chunk]:
        """Read what has arrived, and keep the file open if more may come.

        `original` is the file that this one is a copy of, if any. `unmatched` is the stamp that this one had when it
        was compared with the known files and started like none.
        """
        keep, home = False, home_of(self.registry.entries[key]) if key else home
        originals = list(original.keys) if original else []
        if original:
            self.skip_copied(reader, original)
        try:
            for decode in reader.read(final, growing=True):
                if key is None and (entry := reader.entry):
                    # A copy that had no record yet when it was compared has to be compared again.
                    if unmatched not in (None, reader.content.stamp()) and self.registry.knows_start(entry):
                        self._due[reader.path] = 0
                        return
                    key = self.registry.new_key(entry)
                    self.tally.files += 1
                    if not original:
                        self._report_replaced(reader.path)
                if key and (entry := reader.entry):
                    self._record(key, entry, home, reader)
                    self.describe(reader)
                    yield self.chunk(decode, entry)
            if key and (entry := reader.entry) and self._record(key, entry, home, reader):
                yield self.chunk()
            # Of a file and its copy only the one that is ahead stays open. The other is compared again when it grows.
            keep = reader.may_grow and (not original or reader.rows > reader.known.stop)
            for other in originals if keep else ():
                self._open.close(other)
        except (UsageError, OSError) as error:
            self._give_up(reader.path, error)
        except RewrittenError:
            self._due[reader.path] = 0
        finally:
            if key and keep:
                self._open.keep(key, reader, rotated=home != reader.path)
            elif key:
                self._open.close(key)

    def _report_replaced(self, path: str) -> None:
        gone = map(self.registry.entries.__getitem__, self._departures.recent())
        if any(entry["path"] == path and "home" not in entry for entry in gone):
            logger.warning(REPLACED, printable(path))

    def _record(self, key: str, entry: Entry, home: str, reader: Reader | None = None) -> bool:
        """Bring a file's entry up to date, and say whether that changed it."""
        old, path = self.registry.entries.get(key), entry["path"]
        entry = with_home({**entry, "since": self._since.get(home, 0)}, home)
        if old and "gone" in old and reader and self._open.readers.get(key) is reader:
            entry["gone"] = old["gone"]
        else:
            self._watcher.add(path)
            if (former := self.registry.at(path)) and former != key:
                self._mark_gone(former)
        self.registry.put(key, entry)
        self.unreadable.discard(path)
        return entry != old

    def _mark_gone(self, key: str) -> None:
        """A file that is still open loses nothing, as it can be read to its end without its name."""
        self._departures.add(key, may_be_unfinished=key not in self._open.readers)
        self._open.leave(key)
        self._just_gone.add(key)

    def _give_up(self, path: str, error: Exception) -> None:
        self.give_up(path, error, fatal=not self.registry.has_rows)
        if isinstance(error, OSError):  # A mount that is back leaves no trace in a file's stamp.
            self._due[path] = time.monotonic() + RETRY_SECONDS


def _stamps(paths: Iterable[str]) -> dict[str, Stamp]:
    return {path: stamp for path in paths if (stamp := Stamp.of(path))}
