"""What all ways of going through files share: the registry, the counts, and opening a file at the right place."""

import contextlib
import dataclasses
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from streamreg_base.errors import UsageError, printable
from streamreg_base.measures import Measure
from streamreg_connectors.files.content import PARQUET, Content, RewrittenError
from streamreg_connectors.files.entry import Entry, home_of, stamp_of, with_home
from streamreg_connectors.files.fingerprint import Fingerprint
from streamreg_connectors.files.identity import Recognised, Recogniser
from streamreg_connectors.files.inodes import birth_time
from streamreg_connectors.files.location import is_named_as_rotated, uncompressed_name
from streamreg_connectors.files.reader import Decode, Reader, no_rows
from streamreg_connectors.files.registry import FileRegistry, Match
from streamreg_connectors.files.settings import FileSettings
from streamreg_connectors.files.text_reader import TextReader
from streamreg_connectors.files.variety import rows_until_varied
from streamreg_connectors.source import Chunk, Reading

logger = logging.getLogger(__name__)

REPLACED = "%s was replaced, so all its rows are new, even any that it had before; --unique NAMES learns each id once."
_MAX_DESCRIPTIONS = 100


@dataclass
class Tally:
    """What the source's status and metrics show."""

    progress: float | None = None
    behind: bool = True
    files: int = 0
    repeated_files: int = 0
    unreadable_files: int = 0
    lost_files: int = 0
    lost_bytes: int = 0

    def measures(self) -> list[Measure]:
        return [
            Measure("files_opened_total", "Files that were opened for reading.", self.files),
            Measure("files_repeated_total", "Files that began with a copy of one that was read.", self.repeated_files),
            Measure("files_unreadable_total", "Files passed over, as they could not be read.", self.unreadable_files),
            Measure("files_lost_total", "Followed files that went before their end was seen.", self.lost_files),
            Measure("file_lost_bytes_total", "Bytes known to be unread in files that went.", self.lost_bytes),
        ]


@dataclass
class Scan(ABC):
    settings: FileSettings
    share: tuple[int, int]
    tally: Tally
    registry: FileRegistry
    reading: Reading
    stop: threading.Event
    unreadable: set[str] = field(default_factory=set, init=False)
    """The paths that were reported as passed over."""
    _descriptions: set[str] = field(default_factory=set, init=False)

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]: ...

    @property
    def skips_copies(self) -> bool:
        return self.reading.learning and self.settings.repeated_files == "skip"

    def keep_share(self, owner: Callable[[str], int]) -> None:
        """Drop the entries of other workers' files. Those of other kinds of source stay with the first worker."""
        for key in [key for key in self.registry.entries if owner(key) != self.share[0]]:
            self.registry.hand_over(key)
        if self.share[0]:
            self.registry.foreign = {}

    def owner_by_content(self, key: str) -> int:
        """The worker that reads an entry's file, whatever that is renamed to."""
        return self.registry.entries[key]["marks"][0] % self.share[1]

    def open(self, path: str) -> Content:
        return Content(path, self.settings.encoding)

    def recogniser(self) -> Recogniser:
        return Recogniser(self.registry, self.settings.encoding, self.is_varied, any_name=self.skips_copies)

    def is_varied(self, path: str, content: Content, rows: int) -> bool:
        """Whether the first `rows` are too varied for another file to have them by chance."""
        return self._rows_until_varied(path, content, rows) is not None

    def first_mark(self, path: str, content: Content, final: bool = True) -> int | None:
        """What a file has in common with its copies, so that one worker gets them all."""
        return self._preview(path, content, batch_size=1).first_mark(final, growing=True)

    def begin(self, path: str, content: Content, counted: int = 0) -> Reader:
        reader = self._reader(path, content, self.reading, Fingerprint())
        reader.counted, reader.may_inherit = counted, self.share[1] == 1
        return reader

    def confirm(self, content: Content, found: Recognised) -> Fingerprint:
        """Check again a file that has changed since it was recognised."""
        stamp = content.stamp()
        entry = self.registry.entries[found.key]
        if found.fingerprint and stamp == found.stamp and found.fingerprint.offset == entry["offset"]:
            return found.fingerprint
        same_inode = stamp and (found.stamp is None or stamp.inode == found.stamp.inode)
        if same_inode and (fingerprint := Fingerprint.verified(content, entry)):
            return fingerprint
        raise RewrittenError

    def finished(self, path: str, content: Content, key: str, fingerprint: Fingerprint) -> Entry | None:
        """The new entry of a file that was read to its end and has at most been renamed. None for any other."""
        entry, stamp = self.registry.entries[key], content.stamp()
        if not (stamp and entry["done"] and stamp.equals_but_for_rename(stamp_of(entry))):
            return None
        moved = entry.copy()
        moved.pop("spans", None)
        moved.pop("gone", None)
        moved.pop("home", None)
        born = birth_time(content.file.fileno())
        return {**moved, **fingerprint.fields, "path": path, "stamp": list(stamp), "born": born}

    def resume(self, path: str, content: Content, key: str, fingerprint: Fingerprint) -> Reader:
        return self._reader(path, content, self.reading, fingerprint, self.registry.entries[key])

    def read_to_end(
        self, path: str, content: Content, key: str | None, fingerprint: Fingerprint, home: str
    ) -> Iterator[tuple[Chunk, float]]:
        """The chunks of a file that will not grow, each with the share of it that is read. A new one has no key."""
        reader = self._reader_from(path, content, key, fingerprint)
        self.tally.files += 1
        entry = None
        for decode in reader.read():
            if entry := reader.entry:
                key = key or self.registry.new_key(entry)
                self.registry.put(key, with_home(entry, home))
            self.describe(reader)
            yield self.chunk(decode, entry), reader.progress
        if key and reader.entry and reader.entry != entry:
            self.registry.put(key, with_home(reader.entry, home))
            yield self.chunk(), 1.0
        if not reader.rows:
            logger.warning("%s holds no events.", printable(path))

    def report_replaced(self, path: str) -> None:
        if self.settings.replaced_files == "refuse" and not self.settings.follow:
            raise UsageError(
                f"{printable(path)} is not the file that this checkpoint read under that name: it was changed or "
                "replaced. To go on, add --replaced-files read: all its rows are then new. If it repeats some, as an "
                "export of the last few days does, also add --unique with the columns that identify an event. To apply "
                "a correction, go back with `streamreg rollback`. To start again, use a new --checkpoint folder, with "
                "--init-from to keep the weights"
            )
        if not self.share[0]:
            logger.warning(REPLACED, printable(path))

    def original_of(self, path: str, content: Content, matches: list[Match]) -> Match | None:
        """Of these matches, the longest that the file is a copy of, and does not merely equal by chance."""
        if not matches:
            return None
        varied_from = self._rows_until_varied(path, content, max(match.entry["rows"] for match in matches))
        unpacked = self.registry.at(uncompressed_name(path)) if uncompressed_name(path) != path else None
        for match in matches:
            varied = varied_from is not None and varied_from <= match.entry["rows"]
            is_copy = varied and (self.skips_copies or is_named_as_rotated(path, home_of(match.entry)))
            if (is_copy or (unpacked in match.keys and self.skips_copies)) and self._has_same_bytes(match):
                return match
        return None

    def skip_copied(self, reader: Reader, original: Match) -> None:
        if not reader.rows:
            self.tally.repeated_files += 1
            names = printable(reader.path), printable(original.entry["path"])
            logger.info("%s repeats bytes that were read from %s; those rows are skipped.", *names)
        reader.known = range(max(original.entry["rows"], reader.known.stop if not reader.known.start else 0))

    def describe(self, reader: Reader) -> None:
        """Log how a file is read, unless an earlier one was read in the same way."""
        if reader.description and reader.description not in self._descriptions:
            if len(self._descriptions) == _MAX_DESCRIPTIONS:
                self._descriptions.clear()
            self._descriptions.add(reader.description)
            name = "standard input" if reader.path == "-" else printable(reader.path)
            logger.info("%s is read as %s", name, reader.description)

    def chunk(self, decode: Decode = no_rows, entry: Entry | None = None) -> Chunk:
        """A chunk with the current position. `entry` stands for the file that its rows are from."""
        partition = entry["marks"][0] if entry else 0
        return Chunk(lambda: dataclasses.replace(decode(), partition=partition), self.registry.position())

    def give_up(self, path: str, error: Exception, fatal: bool) -> None:
        """A file that cannot be read at all stops a job that is just starting, and is passed over by any other."""
        if path in self.unreadable:
            return
        self.unreadable.add(path)
        cause = error.strerror if isinstance(error, OSError) else str(error)
        if fatal:
            raise UsageError(f"cannot read {printable(path)}: {cause}") from None
        logger.error("%s is passed over: %s", printable(path), cause)
        self.tally.unreadable_files += 1

    def _reader_from(self, path: str, content: Content, key: str | None, fingerprint: Fingerprint) -> Reader:
        entry = self.registry.entries[key] if key else None
        offset = entry["offset"] if entry and entry["rows"] else 0
        original = self.original_of(path, content, self.registry.matches(content, offset) if self.skips_copies else [])
        if key and entry and entry["rows"]:
            reader = self.resume(path, content, key, fingerprint)
        else:
            reader = self.begin(path, content, counted=entry["line"] if entry else 0)
        if original:
            self.skip_copied(reader, original)
        return reader

    def _has_same_bytes(self, match: Match) -> bool:
        """Whether a match holds for every byte. If the entry's checksum covers other bytes, its file is read again."""
        if match.whole and "spans" not in match.entry:
            return True
        for entry in map(self.registry.entries.__getitem__, match.keys):
            with (
                contextlib.suppress(OSError, RewrittenError),
                self.open(entry["path"]) as original,
            ):
                if original.regular and Fingerprint.verified(original, entry):
                    start = Fingerprint()
                    return start.read_to(original, match.length) and start.check == match.check
        return match.whole

    def _rows_until_varied(self, path: str, content: Content, most: int) -> int | None:
        reader = self._preview(path, content, batch_size=Reading.batch_size)
        return rows_until_varied((decode() for decode in reader.read(growing=True)), most)

    def _preview(self, path: str, content: Content, batch_size: int) -> Reader:
        """A reader whose rows are not learned, so the job is not shown its header."""
        is_parquet = self._is_parquet(content)  # Text gives its raw records without any column being decoded.
        reading = dataclasses.replace(self.reading, respell=list, batch_size=batch_size, wanted=lambda _: is_parquet)
        return self._reader(path, content, reading, Fingerprint())

    def _reader(
        self, path: str, content: Content, reading: Reading, fingerprint: Fingerprint, entry: Entry | None = None
    ) -> Reader:
        if self._is_parquet(content):
            from streamreg_connectors.files.parquet_reader import ParquetFileReader

            return ParquetFileReader(path, content, self.settings, reading, entry, fingerprint)
        reader = TextReader(path, content, self.settings, reading, entry, fingerprint)
        if not entry:
            reader.earlier_header = self.registry.header
        return reader

    def _is_parquet(self, content: Content) -> bool:
        content.seek(0)
        format = self.settings.format
        return format == "parquet" or (format == "auto" and content.peek(len(PARQUET)) == PARQUET)
