"""Reads files that are not followed, each to its end, in name order."""

import glob
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from streamreg_base.errors import UsageError, printable
from streamreg_connectors.files.content import Content, RewrittenError, Stamp
from streamreg_connectors.files.departures import Departures
from streamreg_connectors.files.entry import Entry, home_of, is_in_place, stamp_of, with_home
from streamreg_connectors.files.fingerprint import Fingerprint
from streamreg_connectors.files.identity import Recognised, is_no_older
from streamreg_connectors.files.location import Location, is_named_as_rotated, rotated_from, uncompressed_name
from streamreg_connectors.files.scan import Scan
from streamreg_connectors.source import Chunk

logger = logging.getLogger(__name__)


@dataclass
class FileScan(Scan):
    location: Location
    files: dict[str, Stamp]

    def chunks(self) -> Iterator[Chunk]:
        found = self._recognise()
        own = self._take_share(found)
        if self.registry.resumed:
            yield self.chunk()
        total, passed = max(sum(self.files[path].size for path in own), 1), 0
        # A file that was begun comes first, so that all of it is known when its copies are compared with it.
        for path in sorted(own, key=lambda path: path not in found):
            size = self.files[path].size
            try:
                for chunk, progress in self._read(path, found.get(path)):
                    self.tally.progress = (passed + progress * size) / total
                    yield chunk
                    if self.stop.is_set():
                        return
            except (UsageError, OSError) as error:
                self.give_up(path, error, fatal=not self.registry.has_rows or len(self.files) == 1)
            except RewrittenError:
                raise UsageError(f"{printable(path)} was rewritten while it was being read; run again") from None
            if self.stop.is_set():
                return
            passed += size
        self.tally.progress = 1.0

    def _recognise(self) -> dict[str, Recognised]:
        """The entry of each file that was read before. The entries whose files are gone are marked so."""
        registry, recogniser = self.registry, self.recogniser()
        recogniser.by_inode(self.files)
        unclaimed = registry.entries.keys() - recogniser.claimed - registry.gone
        missing = {key for key in unclaimed if self._has_left(registry.entries[key])}
        recogniser.by_succession(self.files, missing)
        found = recogniser.found
        for path in [path for path, known in found.items() if self._was_written_anew(path, known)]:
            missing.add(key := found.pop(path).key)
            registry.disown_inode(key)
        departures = Departures(registry, self.tally)
        for key in sorted(missing - {known.key for known in found.values()}):
            entry = registry.entries[key]
            if entry["path"] in self.files and entry["path"] not in found and entry["rows"] and "home" not in entry:
                self.report_replaced(entry["path"])
            departures.add(key, may_be_unfinished=bool(entry["unread"]))
        departures.report(grace=0)
        departures.forget_oldest(recogniser.claimed)
        return found

    def _has_left(self, entry: Entry) -> bool:
        """For an entry that matches no listed file: whether its file is gone, and not merely outside the source."""
        return entry["path"] in self.files or not is_in_place(entry)

    def _was_written_anew(self, path: str, known: Recognised) -> bool:
        """Whether a file was emptied and filled again with rows that are equal by chance.

        The sign is a rotated copy outside the source; or, under --replaced-files read, a new time with the same size.
        """
        entry = self.registry.entries[known.key]
        inode, size, modified_ns, _ = stamp_of(entry)
        stamp = known.stamp
        if not stamp or (entry["path"], inode) != (path, stamp.inode) or stamp.modified_ns == modified_ns:
            return False
        rewritten = self.settings.replaced_files == "read" and stamp.size == size
        try:
            if not entry["rows"] or not (rewritten or self._has_rotated_copy(entry)):
                return False
            with Content(path, self.settings.encoding) as content:
                return not self.is_varied(path, content, entry["rows"])
        except (UsageError, OSError, RewrittenError):  # This is reported when the file's turn comes.
            return False

    def _has_rotated_copy(self, entry: Entry) -> bool:
        file = Path(entry["path"])
        for path in () if self.location.is_folder else map(str, file.parent.glob(f"{glob.escape(file.stem)}*")):
            stamp = Stamp.of(path) if path not in self.files and rotated_from(path) == entry["path"] else None
            if stamp and is_no_older(stamp, entry):
                with Content(path, self.settings.encoding) as content:
                    if Fingerprint.verified(content, entry):
                        return True
        return False

    def _take_share(self, found: dict[str, Recognised]) -> list[str]:
        """Files are dealt out in turn, but one that starts like an earlier one goes with it, to be compared.

        A job that keeps state for each file needs them dealt by their first marks instead, which no listing changes.
        """
        index, count = self.share
        if count == 1:
            return list(self.files)
        entries, turns, owners = self.registry.entries, dict[int, int](), dict[str, int]()
        by_partition = self.reading.by_partition
        for place, path in enumerate(self.files):
            mark = self._first_mark(path, found.get(path)) if self.skips_copies or by_partition else None
            place = mark if by_partition and mark is not None else place
            owners[path] = place % count if mark is None else turns.setdefault(mark, place % count)
        of_key = {known.key: owners[path] for path, known in found.items()}
        self.keep_share(lambda key: of_key.get(key, turns.get(entries[key]["marks"][0], 0)))
        return [path for path in self.files if owners[path] == index]

    def _first_mark(self, path: str, known: Recognised | None) -> int | None:
        if known and (entry := self.registry.entries[known.key])["rows"]:
            return entry["marks"][0]
        try:
            with Content(path, self.settings.encoding) as content:
                return self.first_mark(path, content)
        except (UsageError, OSError, RewrittenError):  # This is reported when the file's turn comes.
            return None

    def _read(self, path: str, known: Recognised | None) -> Iterator[tuple[Chunk, float]]:
        key = known.key if known else None
        old = self.registry.entries[key] if key else None
        # A file without rows is read again while no other has any, as the options may have been corrected.
        trusted = bool(key and self.registry.has_rows)
        unchanged = old and self.registry.at(path) == key and stamp_of(old) == Stamp.of(path)
        if old and trusted and unchanged and old["done"]:
            return
        home = self._home(path, old)
        with Content(path, self.settings.encoding) as content:
            fingerprint = self.confirm(content, known) if known else Fingerprint()
            if old and old["path"] != path:
                logger.info("%s goes on from where %s was left", printable(path), printable(old["path"]))
            if key and trusted and (finished := self.finished(path, content, key, fingerprint)):
                self.registry.put(key, with_home(finished, home))
                yield self.chunk(), 1.0
                return
            yield from self.read_to_end(path, content, key, fingerprint, home)

    def _home(self, path: str, old: Entry | None) -> str:
        """The path that a file was written under: another, if it is named as rotated from that."""
        home = home_of(old) if old else rotated_from(path)
        rotated = home and uncompressed_name(path) != home and is_named_as_rotated(path, home)
        return home if home and rotated and (old or home in self.files) else path
